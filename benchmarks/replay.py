"""Times replay on ten stays, on a cohort, and on ten times that cohort.

python -m benchmarks.replay PHYSIONET_TABLE.parquet [--times 10]
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import polars as pl
import typer
from rich.console import Console
from rich.table import Table

from cohort import read_cohort
from replay import results
from replay.evaluation.summary import summarise
from replay.processes import Pool
from replay.runner import replay
from stream.engine.loading import open_engine


def whole_command(data: Path, out: Path) -> tuple[int, float, float, float]:
    """Events, wall seconds, CPU seconds and peak megabytes of `python -m replay.run`."""
    command = [sys.executable, "-m", "replay.run", str(data), "--out", str(out)]
    started, before, peak = time.perf_counter(), os.times(), 0.0
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while child.poll() is None:
        peak = max(peak, resident_mb(child.pid))
        time.sleep(0.05)
    wall, after = time.perf_counter() - started, os.times()
    if child.returncode:
        raise SystemExit(f"failed: {' '.join(command)}")
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return json.loads((out / "summary.json").read_text())["events"], wall, cpu, peak


def resident_mb(pid: int) -> float:
    """Of a process and its children together, on Linux. Shared libraries count in each."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGESIZE") / 2**20 + sum(map(resident_mb, map(int, children)))


def stages(data: Path, out: Path) -> Table:
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started = time.process_time()
        yield
        seconds[name] = time.process_time() - started

    engine = open_engine(device="cpu")
    with timed("Read"):
        cohort = read_cohort(data)
    with timed("Score, decide and explain, in one process"):
        replayed = replay(cohort, engine)
    started = time.perf_counter()
    replay(cohort, engine, pool=Pool(1, partial(open_engine, device="cpu")))
    shared_rate = len(cohort.events) / (time.perf_counter() - started)
    with timed("Write scores and alerts"):
        results.write_scores(out, cohort, replayed)
    with timed("Summary and report"):
        results.write_summary(out, summarise(cohort, replayed, engine, shipped_model=True))
    table = Table("Stage", "CPU s", "Events/s")
    for name, spent in seconds.items():
        table.add_row(name, f"{spent:.1f}", f"{len(cohort.events) / spent:,.0f}")
    table.add_row("Scoring in two processes, by the wall clock", "", f"{shared_rate:,.0f}")
    table.caption = f"report.html: {(out / 'report.html').stat().st_size / 1024:,.0f} KB"
    return table


def main(
    data: Annotated[Path, typer.Argument(help="One Parquet table with a Patient_ID column.")],
    times: Annotated[int, typer.Option(help="How many copies make the large cohort.")] = 10,
) -> None:
    with TemporaryDirectory() as scratch:
        folder, rows, stay = Path(scratch), pl.scan_parquet(data), pl.col("Patient_ID")
        few, many = folder / "few.parquet", folder / "many"
        rows.filter(stay.is_in(stay.unique(maintain_order=True).head(10).implode())).sink_parquet(
            few
        )
        many.mkdir()
        for copy in range(times):
            rows.with_columns(stay + f"-{copy}").sink_parquet(many / f"{copy}.parquet")

        inputs = {"10 stays": few, "The cohort": data, f"{times} times the cohort": many}
        runs = {name: whole_command(path, folder / "out") for name, path in inputs.items()}
        table = Table("Input", "Events", "Wall s", "CPU s", "CPU against the cohort", "Peak MB")
        for name, (events, wall, cpu, peak) in runs.items():
            against = cpu / runs["The cohort"][2]
            table.add_row(
                name, f"{events:,}", f"{wall:.1f}", f"{cpu:.1f}", f"{against:.2f}x", f"{peak:,.0f}"
            )
        Console().print(table, stages(data, folder / "out"))


if __name__ == "__main__":
    typer.run(main)
