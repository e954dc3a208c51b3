"""How soon patients are scored again after a restart or a kill, and how two workers share."""

import time
from collections.abc import Sequence
from itertools import islice

from benchmarks.live.rig import Rig, load
from benchmarks.live.workload import Stay, hourly_rows, of_length
from tests.support.cluster import Cluster, Process
from tests.support.waiting import wait_for

_OPEN = 5000


def restart(rig: Rig, stays: Sequence[Stay]) -> dict:
    """From starting the process until a new row of each of 5,000 three-day stays is stored."""
    rows = hourly_rows(of_length(stays, 73), _OPEN)
    with rig.cluster() as cluster:
        load(cluster, islice(rows, 72 * _OPEN))
        worker = cluster.start_worker()
        cluster.wait_until_scored()
        worker.popen.terminate()
        stopping = time.perf_counter()
        worker.popen.wait()
        stopped = time.perf_counter()
        load(cluster, islice(rows, _OPEN))
        ends, started = cluster.end_offsets(), time.perf_counter()
        cluster.start_worker(wait=False)
        wait_for(lambda: cluster.store.offsets(ends) == ends)
        return {"stop_s": stopped - stopping, "current_s": time.perf_counter() - started}


def two_workers(rig: Rig, stays: Sequence[Stay], events: int) -> dict:
    """Their shares of a feed; then, from killing one until all its patients are scored again."""
    rows = hourly_rows(stays, _OPEN)
    with rig.cluster() as cluster:
        workers = _pair(cluster)
        load(cluster, islice(rows, events))
        cluster.wait_until_scored()
        counts = [worker.metric("sepsis_records_total") for worker in workers]
        workers[0].kill()
        killed = time.perf_counter()
        load(cluster, islice(rows, _OPEN))
        cluster.wait_until_scored()
        taken_over = time.perf_counter() - killed
        return {"larger_share_percent": 100 * max(counts) / events, "after_kill_s": taken_over}


def _pair(cluster: Cluster) -> list[Process]:
    workers = [cluster.start_worker(wait=False) for _ in range(2)]
    wait_for(lambda: [worker.metric("sepsis_partitions") for worker in workers] == [9, 9])
    return workers
