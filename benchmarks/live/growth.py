"""Whether cost grows with the length of a stay, and memory with the number of encounters."""

import json
import random
import statistics
import time
from collections.abc import Sequence
from itertools import islice

import psutil

from benchmarks.live.rig import Rig, load
from benchmarks.live.workload import Stay, hourly_rows, of_length
from chart.messages import decode_measurements
from stream.engine.loading import open_engine
from stream.worker.processor import BatchProcessor
from tests.support.patients import WELL, vitals


def long_stay(rig: Rig) -> dict:
    """Decoding, scoring and storing one event, for a monitor that sends once a minute."""
    noise = random.Random(0)

    def payloads(name: str, minutes: range):
        for minute in minutes:
            values = {code: value + noise.uniform(-1, 1) for code, value in WELL.items()}
            yield "vitals", json.dumps(vitals(name, minute / 60, values)).encode()
            if minute % 5 == 0:
                yield "lab", json.dumps(vitals(name, minute / 60 - 2, {"Lactate": 1.1})).encode()

    with rig.cluster() as cluster:
        processor = BatchProcessor(open_engine(device="cpu"), cluster.store)
        starts = {"day 1": 12 * 60, "day 30": (29 * 24 + 12) * 60}
        for name, start in starts.items():
            processor.process([decode_measurements(p)[0] for _, p in payloads(name, range(start))])
        costs: dict[tuple[str, str], list[float]] = {}
        for minute in range(600):  # in turns, so that both meet the same machine
            for name, start in starts.items():
                for kind, payload in payloads(name, range(start + minute, start + minute + 1)):
                    started = time.perf_counter()
                    processor.process([decode_measurements(payload)[0]])
                    costs.setdefault((kind, name), []).append(time.perf_counter() - started)
    cost = {key: statistics.median(seconds) for key, seconds in costs.items()}
    return {
        f"{kind}_day_30_over_day_1": cost[kind, "day 30"] / cost[kind, "day 1"]
        for kind in ("vitals", "lab")
    }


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
