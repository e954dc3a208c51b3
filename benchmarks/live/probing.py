"""Sends messages on a timetable, among new septic patients whose pages are timed."""

import asyncio
import json
import secrets
import time
from collections.abc import Iterable, Sequence

import numpy as np

from chart.clock import now_ms, to_datetime
from stream.runtime.kafka import Publisher, new_consumer
from stream.runtime.message import Message
from tests.support.cluster import Cluster
from tests.support.patients import SEPTIC, vitals

_TICK_SECONDS = 0.002


def page_delays(
    cluster: Cluster, timetable: Iterable[tuple[float, Message]], probes: Sequence[float]
) -> list[float]:
    """Seconds from when each probe was due until its page, so that a stall of the sender shows."""
    names = [f"probe {secrets.token_hex(6)}" for _ in probes]
    signs, topic = SEPTIC | {"Lactate": 6, "WBC": 24}, cluster.settings.topic("vitals")
    now = {"time": to_datetime(now_ms()).isoformat()}
    septic = [
        Message(topic, n.encode(), json.dumps(vitals(n, 0, signs) | now).encode()) for n in names
    ]
    timetable = sorted([*timetable, *zip(probes, septic, strict=True)], key=lambda item: item[0])
    paged = asyncio.run(_send(cluster, timetable, {message.key for message in septic}))
    return [paged[message.key] - due for due, message in zip(probes, septic, strict=True)]


def percentiles(delays: Sequence[float]) -> dict[str, float]:
    p50, p99, worst = (np.percentile(delays, [50, 99, 100]) * 1000).tolist()
    return {"pages": len(delays), "p50_ms": p50, "p99_ms": p99, "max_ms": worst}


async def _send(
    cluster: Cluster, timetable: list[tuple[float, Message]], awaited: set[bytes]
) -> dict[bytes, float]:
    publisher, consumer = Publisher(cluster.settings), new_consumer(cluster.settings)
    consumer.subscribe([cluster.settings.topic("alerts")])
    producer = await publisher.connect()
    await consumer.start()
    while await consumer.getmany(timeout_ms=300):
        pass
    start, paged = time.perf_counter(), {}

    async def receive() -> None:
        while len(paged) < len(awaited):
            if (record := await consumer.getone()).key in awaited:
                paged.setdefault(record.key, time.perf_counter() - start)

    receiving = asyncio.create_task(receive())
    for due, (topic, key, value) in timetable:
        while time.perf_counter() - start < due:
            await asyncio.sleep(_TICK_SECONDS)
        await producer.send(topic, value, key)
    await producer.flush()
    await asyncio.wait_for(receiving, 120)
    await asyncio.gather(consumer.stop(), publisher.close())
    return paged
