"""How fast one worker, and its peers, get through the same backlog."""

import random
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import get_args

from benchmarks.live.rig import Rig, load
from benchmarks.live.workload import WARD, Stay, hourly_rows, one_at_a_time, with_late_labs
from chart.clock import DAY_MS, MINUTE_MS, now_ms
from chart.events import CareSetting, Measurements
from tests.support.cluster import Cluster
from tests.support.monitors import monitor

_MONITORS = 1000


def throughput(rig: Rig, stays: Sequence[Stay], events: int) -> Iterator[dict]:
    cases = {
        "hourly rows, 100 open": hourly_rows(stays, 100),
        "hourly rows, 5,000 open": hourly_rows(stays, 5000),
        "hourly rows, 5,000 open, late labs": with_late_labs(hourly_rows(stays, 5000)),
        "hourly rows, 50,000 open": hourly_rows(stays, 50_000),
        "one observation, 5,000 open": one_at_a_time(hourly_rows(stays, 5000)),
        "one observation, 50,000 open": one_at_a_time(hourly_rows(stays, 50_000)),
        "a monitor on 1,000 beds": _monitors(),
    }
    for number, (case, rows) in enumerate(cases.items()):
        with rig.cluster() as cluster:
            load(cluster, islice(rows, events))
            peers = {"empty": rig.peer(cluster, "empty", events // 30, events // 3)}
            if number == 0:  # only with few beds do its histories reach their usual length in time
                peers["plain"] = rig.peer(cluster, "plain", events // 10, 200)
            for setting in get_args(CareSetting):
                ours = _drain(rig, cluster, setting)
                ratios = {
                    f"times_{name}": ours["events_per_s"] / peer["events_per_s"]
                    for name, peer in peers.items()
                }
                yield {"case": case, "setting": setting, **ours, **ratios}


def _drain(rig: Rig, cluster: Cluster, setting: CareSetting) -> dict[str, float]:
    """Afterwards nothing is left of this worker that the next could go on from."""
    policy = rig.folder / "policy.toml"
    policy.write_text(f'[wards.{WARD}]\nsetting = "{setting}"\n')
    worker = cluster.start_worker(wait=False, SEPSIS_POLICY=str(policy))
    figures = rig.drain(cluster, [worker])
    worker.popen.terminate()
    worker.popen.wait()
    cluster.store.client.flushall()
    cluster.administer(lambda admin: admin.delete_topics([cluster.settings.topic("alerts")]))
    return figures


def _monitors() -> Iterator[Measurements]:
    noise, start_ms = random.Random(0), now_ms() - DAY_MS
    for minute in count():
        for bed in range(_MONITORS):
            (event,) = monitor(f"E{bed}", [start_ms + minute * MINUTE_MS], noise)
            event.ward = None if minute else WARD
            yield event
