"""A monitor on every bed: memory, a restart, the load in real time, and long stays."""

import random
import statistics
import threading
import time

import numpy as np
import psutil

from benchmarks.live.probing import page_delays, percentiles
from benchmarks.live.rig import Rig, cpu_seconds, load
from benchmarks.live.seeding import readings, seed
from benchmarks.live.workload import as_message
from chart.clock import MINUTE_MS, now_ms
from stream.store.packing import PACKED_EVERY
from stream.worker.processor import BatchProcessor
from tests.support.monitors import monitor
from tests.support.patients import shared_engine


def monitors(rig: Rig, beds: int) -> dict:
    """Stays of three days. After the kill, every bed and then a septic patient send at once."""
    noise, ids = random.Random(1), _beds(beds)
    with rig.cluster() as cluster:
        seed(rig, cluster, ["warm-up"], 3)
        redis_idle = cluster.store.client.info("memory")["used_memory"]
        events = seed(rig, cluster, ids, 3)
        redis = cluster.store.client.info("memory")["used_memory"] - redis_idle
        worker = cluster.start_worker()
        process = psutil.Process(worker.popen.pid)
        load(cluster, readings(["warm-up"], noise))
        page_delays(cluster, [], [0])
        idle = process.memory_info().rss
        for _ in range(5):
            load(cluster, readings(ids, noise))
            cluster.wait_until_scored()
        held = process.memory_info().rss - idle

        worker.kill()
        topic = cluster.settings.topic("vitals")
        timetable = [(0.0, as_message(topic, event)) for event in readings(ids, noise)]
        counts = cluster.store.history_lengths(ids)
        cluster.start_worker()
        ready, delays = time.perf_counter(), []
        sender = threading.Thread(
            target=lambda: delays.extend(page_delays(cluster, timetable, [0]))
        )
        sender.start()
        while ids:
            time.sleep(0.1)
            lengths = zip(
                ids[-200:], cluster.store.history_lengths(ids[-200:]), counts[-200:], strict=True
            )
            if all(now > before for _, now, before in lengths):
                del ids[-200:], counts[-200:]
        return {
            "beds": beds,
            "redis_bytes_an_event": redis / events,
            "worker_kb_a_bed": held / beds / 1000,
            "current_s": time.perf_counter() - ready,
            "paged_s": sender.join() or delays[0],
        }


def real_time(rig: Rig, beds: int, minutes: int = 2) -> dict:
    """Each bed sends once a minute to a worker that has just started, so the first is a reload."""
    noise, ids = random.Random(1), _beds(beds)
    with rig.cluster() as cluster:
        seed(rig, cluster, ids, 3)
        worker, topic, timetable = cluster.start_worker(), cluster.settings.topic("vitals"), []
        for number, encounter_id in enumerate(ids * minutes):
            due = number * 60 / beds
            (event,) = monitor(encounter_id, [now_ms() + round(due * 1000) - MINUTE_MS], noise)
            timetable.append((due, as_message(topic, event)))
        cpu = cpu_seconds(worker.popen.pid)
        delays = page_delays(cluster, timetable, np.arange(0.2, 60 * minutes + 0.1, 0.2))
        return {
            "beds": beds,
            "share_of_a_core": (cpu_seconds(worker.popen.pid) - cpu) / (60 * minutes),
            "worker_mb": psutil.Process(worker.popen.pid).memory_info().rss / 1e6,
            "cached_encounters": worker.metric("sepsis_cached_encounters"),
            "lag": worker.metric("sepsis_lag_records"),
        } | percentiles(delays)


def long_stay(rig: Rig) -> dict:
    """What a stay of 60 days costs over a stay of one: to load, and then for its next readings."""
    noise, costs = random.Random(1), {}
    with rig.cluster() as cluster:
        stays = {days: [f"{days} days {n}" for n in range(2 * PACKED_EVERY)] for days in (1, 60)}
        for days, ids in stays.items():
            seed(rig, cluster, ids, days)
        processor = BatchProcessor(shared_engine(), cluster.store)
        for pair in zip(*stays.values(), strict=True):  # in turns, so both meet the same machine
            for days, encounter_id in zip(stays, pair, strict=True):
                for work in ("load", "first_reading", "next_reading"):
                    events, started = readings([encounter_id], noise), time.perf_counter()
                    if work == "load":
                        processor.cache.fetch([encounter_id])
                    else:
                        processor.process(events)
                    costs.setdefault((work, days), []).append(time.perf_counter() - started)
    cost = {key: statistics.median(seconds) for key, seconds in costs.items()}
    ratios = {f"{work}_60_days_over_1": cost[work, 60] / cost[work, 1] for work, _ in cost}
    return {"load_1_day_ms": cost["load", 1] * 1000} | ratios


def _beds(count: int) -> list[str]:
    return [f"bed {number:04}" for number in range(count)]
