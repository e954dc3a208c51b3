"""The memory that many short stays take."""

import time
from collections.abc import Sequence
from itertools import islice

import psutil

from benchmarks.live.rig import Rig, load
from benchmarks.live.workload import Stay, hourly_rows, of_length


def memory(rig: Rig, stays: Sequence[Stay], encounters: int = 50_000, hours: int = 44) -> dict:
    with rig.cluster() as cluster:
        worker = cluster.start_worker()
        process = psutil.Process(worker.popen.pid)
        idle = peak = process.memory_info().rss
        redis_idle = cluster.store.client.info("memory")["used_memory"]
        rows = hourly_rows(of_length(stays, hours), encounters)
        for _ in range(hours):
            load(cluster, islice(rows, encounters))
            peak = max(peak, process.memory_info().rss)
        ends = cluster.end_offsets()
        while cluster.store.offsets(ends) != ends:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        redis = cluster.store.client.info("memory")["used_memory"] - redis_idle
        return {
            "idle_mb": idle / 1e6,
            "peak_above_idle_mb": (peak - idle) / 1e6,
            "cached_encounters": worker.metric("sepsis_cached_encounters"),
            "estimated_mb": worker.metric("sepsis_cached_bytes") / 1e6,
            "redis_bytes_an_event": redis / encounters / hours,
        }
