"""How fast one worker, and its peers, get through the same backlog."""

from collections.abc import Iterator, Sequence
from itertools import islice

from benchmarks.live.rig import Rig, load
from benchmarks.live.workload import Stay, hourly_rows, one_at_a_time, with_late_labs

SHAPES = {"hourly rows": lambda rows: rows, "one observation": one_at_a_time}
CASES = [(100, False), (5000, False), (50_000, False), (5000, True)]


def throughput(rig: Rig, stays: Sequence[Stay], events: int) -> Iterator[dict]:
    for shape, cut in SHAPES.items():
        for open_encounters, late in CASES:
            rows = cut(hourly_rows(stays, open_encounters))
            with rig.cluster() as cluster:
                load(cluster, islice(with_late_labs(rows) if late else rows, events))
                peers = {"empty": rig.peer(cluster, "empty", events // 30, events // 3)}
                # Only with few beds do its histories reach their usual length in a bearable time.
                if open_encounters == CASES[0][0]:
                    peers["plain"] = rig.peer(cluster, "plain", events // 10, 500)
                ours = rig.drain(cluster, [cluster.start_worker(wait=False)])
            figures = {"messages": shape, "open": open_encounters, "late_labs": late, **ours}
            for name, peer in peers.items():
                figures |= {f"{name}_{figure}": value for figure, value in peer.items()}
                figures[f"times_{name}"] = ours["events_per_s"] / peer["events_per_s"]
            yield figures
