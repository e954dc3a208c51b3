"""Stores many simulated stays on a monitor in bulk, as copies of what the worker makes of one."""

import random
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from benchmarks.live.rig import Rig
from chart.clock import DAY_MS, MINUTE_MS, now_ms
from chart.events import AdtEvent, CareSetting, Measurements
from stream.runtime.worker_view import VERSION_BYTES
from stream.store.format import Record, decode_entries, decode_record, encode
from stream.store.packing import PACKED_EVERY
from stream.worker.processor import BatchProcessor
from tests.support.cluster import Cluster
from tests.support.monitors import monitor
from tests.support.patients import shared_engine

_MODEL = "bed 0000"
_SINGLY = 3 * 24 * 60  # so many of the newest readings are written one by one, as they are live


def seed(
    rig: Rig, cluster: Cluster, ids: Sequence[str], days: int, setting: CareSetting = "icu"
) -> int:
    """The stays ended in the last hour, at every stage between two compactions. Counts events."""
    stages, prefix, events = _stages(rig, days, setting), cluster.store.prefix, 0
    pipeline = cluster.store.client.pipeline(transaction=False)
    for number, encounter_id in enumerate(ids):
        record, packed, loose = stages[(number * 27 + PACKED_EVERY // 2) % len(stages)]
        entries = decode_entries(loose)
        for entry in entries:
            entry.events[0].encounter_id = encounter_id
        record = replace(record, state=replace(record.state, encounter_id=encounter_id))
        pipeline.set(f"{prefix}encounter:{encounter_id}", b"v" * VERSION_BYTES + encode(record))
        pipeline.rpush(f"{prefix}history:{encounter_id}", *packed, *map(encode, entries))
        pipeline.zadd(f"{prefix}open", {encounter_id: (now_ms() + DAY_MS) // 1000})
        events += record.event_count
        if number % 50 == 0:
            pipeline.execute()
    pipeline.execute()
    return events


def readings(ids: Sequence[str], noise: random.Random) -> list[Measurements]:
    """One from each bed, taken now."""
    return [event for each in ids for event in monitor(each, [now_ms()], noise)]


@cache
def _stages(rig: Rig, days: int, setting: CareSetting) -> list[tuple[Record, list, list]]:
    """After each of one stay's last readings: its record, packed items and loose entries."""
    noise, end_ms = random.Random(0), now_ms() - MINUTE_MS
    times = range(end_ms - days * DAY_MS - PACKED_EVERY // 2 * MINUTE_MS, end_ms, MINUTE_MS)
    events = monitor(_MODEL, [time_ms + noise.randrange(1000) for time_ms in times], noise)
    for event in events:
        event.received_ms = event.time_ms + noise.randrange(200, 3000)
    singly, stages = _SINGLY if days == 3 else 2 * PACKED_EVERY, []
    with rig.cluster() as cluster:
        client, prefix = cluster.store.client, cluster.store.prefix
        processor = BatchProcessor(shared_engine(), cluster.store)
        processor.process([AdtEvent(_MODEL, times[0], "admit", age=64.0, setting=setting)])
        for start in range(0, len(events) - singly, PACKED_EVERY):
            processor.process(events[start : min(start + PACKED_EVERY, len(events) - singly)])
        for left in range(singly, 0, -1):
            processor.process([events[-left]])
            if left <= PACKED_EVERY:
                record = decode_record(client.get(f"{prefix}encounter:{_MODEL}"))
                items = client.lrange(f"{prefix}history:{_MODEL}", 0, -1)
                end = len(items) - record.loose + 1
                stages.append((record, items[:end], items[end:]))
    return sorted(stages, key=lambda stage: stage[0].loose)
