"""Times replay on ten stays, on a cohort, and on ten times that cohort.

python benchmarks/replay.py PHYSIONET_TABLE.parquet [--times 10]
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import polars as pl
import typer
from rich.console import Console
from rich.table import Table

from chart.cohort import read_cohort
from replay import results
from replay.drive import replay
from replay.evaluation.summary import summarise
from stream.loading import open_engine


def whole_command(data: Path, out: Path) -> tuple[int, float, float, float]:
    """Events, wall seconds, CPU seconds and peak megabytes of `python -m replay.run`."""
    command = [sys.executable, "-m", "replay.run", str(data), "--out", str(out)]
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    events = json.loads((out / "summary.json").read_text())["events"]
    wall = time.perf_counter() - started
    return events, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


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
    with timed("Score, decide and explain"):
        replayed = replay(cohort, engine)
    with timed("Write scores and alerts"):
        results.write_scores(out, cohort, replayed)
    with timed("Summary and report"):
        results.write_summary(out, summarise(cohort, replayed, engine, shipped_model=True))
    table = Table("Stage", "CPU s", "Events/s")
    for name, spent in seconds.items():
        table.add_row(name, f"{spent:.1f}", f"{len(cohort.events) / spent:,.0f}")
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
