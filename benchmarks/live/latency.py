"""From sending an event to receiving its alert, at a fixed offered rate."""

import asyncio
import json
import time
from collections.abc import Sequence
from itertools import islice

import numpy as np

from benchmarks.live.rig import Rig
from benchmarks.live.workload import Stay, as_message, hourly_rows
from stream.runtime.kafka import Publisher, new_consumer
from stream.runtime.message import Message
from tests.support.cluster import Cluster
from tests.support.patients import SEPTIC, vitals

_PROBE_EVERY = 100  # one event in this many is a new patient who is plainly septic
_TICK_SECONDS = 0.002
_WARM_SECONDS = 10  # the broker's compiler needs it


def latency(rig: Rig, stays: Sequence[Stay], rate: int = 2000, seconds: int = 30) -> dict:
    with rig.cluster() as cluster:
        cluster.start_worker()
        topic = cluster.settings.topic("vitals")
        rows = islice(hourly_rows(stays, 5000), rate * (_WARM_SECONDS + seconds))
        messages = [as_message(topic, row) for row in rows]
        for number in range(0, len(messages), _PROBE_EVERY):
            name = f"probe-{number}"
            probe = json.dumps(vitals(name, 0, SEPTIC | {"Lactate": 6, "WBC": 24})).encode()
            messages[number] = Message(topic, name.encode(), probe)
        delays = asyncio.run(_offer(cluster, messages, rate))
    timed = [delay for number, delay in delays.items() if number >= rate * _WARM_SECONDS]
    p50, p99, worst = (np.percentile(timed, [50, 99, 100]) * 1000).tolist()
    return {
        "events_per_s": rate,
        "alerts": len(timed),
        "p50_ms": p50,
        "p99_ms": p99,
        "max_ms": worst,
    }


async def _offer(cluster: Cluster, messages: list[Message], rate: int) -> dict[int, float]:
    """Each probe's delay counts from when it was due, so that a stall of the sender shows too."""
    publisher, consumer = Publisher(cluster.settings), new_consumer(cluster.settings)
    consumer.subscribe([cluster.settings.topic("alerts")])
    producer = await publisher.connect()
    await consumer.start()
    await consumer.getmany(timeout_ms=500)
    start, delays = time.perf_counter(), {}

    async def receive() -> None:
        async for record in consumer:
            if record.key.startswith(b"probe-"):
                number = int(record.key[6:])
                delays[number] = time.perf_counter() - (start + number / rate)
                if len(delays) * _PROBE_EVERY >= len(messages):
                    return

    receiving, sent = asyncio.create_task(receive()), 0
    while sent < len(messages):
        due = int((time.perf_counter() - start) * rate) + 1
        for topic, key, value in messages[sent:due]:
            await producer.send(topic, value, key)
        sent = due
        await asyncio.sleep(_TICK_SECONDS)
    await asyncio.wait_for(receiving, 60)
    await asyncio.gather(consumer.stop(), publisher.close())
    return delays
