"""How fast one worker, and its peers, get through the same backlog."""

from collections.abc import Iterator, Sequence
from itertools import islice

from benchmarks.live.rig import Rig, load
from benchmarks.live.workload import Stay, hourly_rows, one_at_a_time, with_late_labs

SHAPES = {"hourly rows": lambda rows: rows, "one observation": one_at_a_time}
CASES = [(100, False), (5000, False), (50_000, False), (5000, True)]
_PEER_EVENTS = 100_000


def throughput(rig: Rig, stays: Sequence[Stay], events: int, cases=CASES) -> Iterator[dict]:
    for shape, cut in SHAPES.items():
        for open_encounters, late in cases:
            rows = cut(hourly_rows(stays, open_encounters))
            with rig.cluster() as cluster:
                load(cluster, islice(with_late_labs(rows) if late else rows, events))
                empty = rig.peer(cluster, "empty", 5000, min(_PEER_EVENTS, events // 2))
                ours = rig.drain(cluster, [cluster.start_worker(wait=False)])
            yield {
                "messages": shape + (", 5% late labs" if late else ""),
                "open": open_encounters,
                **ours,
                "empty_agent_per_s": empty["events_per_s"],
                "empty_agent_cpu_us": empty["cpu_us"],
                "times_empty_agent": ours["events_per_s"] / empty["events_per_s"],
            }
