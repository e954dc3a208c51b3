"""The real worker, with the fault that FAULT names planted in it."""

import os
import signal
import time
from pathlib import Path

from chart.variables import BY_NAME
from model.scorer import StreamingScorer
from stream.app import app
from stream.runtime import health
from stream.runtime.kafka import Publisher
from stream.store import migration
from stream.store.redis import RedisStore
from stream.worker import worker

__all__ = ["app"]

FAULT = os.environ["FAULT"]
POISON_PULSE = 333.3

write, publish, note_published = RedisStore.write, Publisher.publish, RedisStore.note_published
upgrade = RedisStore.upgrade
queue, run = StreamingScorer.queue, StreamingScorer.run


def die_at(step):
    if step == FAULT:
        os.kill(os.getpid(), signal.SIGKILL)


def faulty_write(self, batch):
    if batch.outgoing:
        die_at("before_write")
    write(self, batch)
    if batch.outgoing:
        die_at("after_write")


async def faulty_publish(self, messages):
    if FAULT == "during_publish":
        await publish(self, messages[: len(messages) // 2 + 1])
        die_at(FAULT)
    await publish(self, messages)
    die_at("after_publish")


def faulty_note_published(self, version):
    note_published(self, version)
    die_at("before_kafka_commit")


def faulty_upgrade(self):
    for count in upgrade(self):
        die_at("during_upgrade")
        yield count


def faulty_queue(self, timeline, *rest):
    queue(self, timeline, *rest)
    pulse = timeline.newest_hour()[BY_NAME["HR"].id]
    if FAULT == "poison" and round(pulse, 1) == POISON_PULSE:
        raise RuntimeError(f"cannot score a pulse of {POISON_PULSE}")


def faulty_run(self):
    while FAULT.startswith("slow_while:") and Path(FAULT.partition(":")[2]).exists():
        time.sleep(0.05)
    if FAULT.startswith("broken_while:") and Path(FAULT.partition(":")[2]).exists():
        raise RuntimeError("the device fell off the bus")
    return run(self)


RedisStore.write, RedisStore.note_published = faulty_write, faulty_note_published
StreamingScorer.queue, StreamingScorer.run = faulty_queue, faulty_run
Publisher.publish, RedisStore.upgrade = faulty_publish, faulty_upgrade
migration.ENCOUNTERS_A_STEP = 5
if FAULT.startswith("slow_while:"):
    health.STALL_SECONDS = worker.STALL_SECONDS = 7
