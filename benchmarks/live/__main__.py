"""python -m benchmarks.live DATA [--only NAME]..."""

import logging
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.live import latency, memory, monitors, recovery, throughput
from benchmarks.live.rig import open_rig
from benchmarks.live.workload import read_stays


def main(
    data: Path,
    only: Annotated[list[str] | None, typer.Option(help="Run just these.")] = None,
    events: Annotated[int, typer.Option(help="The length of each backlog.")] = 200_000,
    beds: Annotated[int, typer.Option(help="With a monitor; 5 times as many in real time.")] = 2000,
) -> None:
    """Time the worker and its peers on the stays of a cohort, with a Kafka and Redis of its own."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    stays = read_stays(data)
    with open_rig() as rig:
        measures = {
            "throughput": lambda: throughput.throughput(rig, stays, events),
            "latency": lambda: [latency.latency(rig, stays)],
            "restart": lambda: [recovery.restart(rig, stays)],
            "two-workers": lambda: [recovery.two_workers(rig, stays, events // 2)],
            "monitors": lambda: [monitors.monitors(rig, beds)],
            "real-time": lambda: [monitors.real_time(rig, 5 * beds)],
            "long-stay": lambda: [monitors.long_stay(rig)],
            "odd-patients": lambda: chain(*(latency.odd_patients(rig, s) for s in ("icu", "ward"))),
            "memory": lambda: [memory.memory(rig, stays)],
        }
        if unknown := set(only or ()) - measures.keys():
            raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(measures)}")
        for name in only or measures:
            for figures in measures[name]():
                print(f"{name}:", *(f"{k}={_show(v)}" for k, v in figures.items()), flush=True)


def _show(figure: object) -> str:
    if isinstance(figure, float):
        return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
    return repr(figure)


typer.run(main)
