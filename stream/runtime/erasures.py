"""Erasures: a topic that says whom every service must forget, and go on forgetting.

Kafka cannot drop one patient's records, so whoever reads them again skips those that an erasure
covers. Each service removes its own keys, and notes in Redis that it has. A Redis that is restored
from an older copy lacks that note, so the erasure is done again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from hashlib import sha256
from typing import Any, Literal

import msgspec
import structlog
from aiokafka import ConsumerRecord

from stream.runtime.health import OUTAGES
from stream.runtime.kafka import close_quickly, ensure_topics, new_consumer
from stream.runtime.reader import read_to_end
from stream.runtime.redis import reaching_redis
from stream.runtime.settings import Settings
from stream.runtime.small_writes import write_small

log = structlog.get_logger(__name__)

_POLL_MS = 1000


def fingerprint(identifier: str) -> str:
    """What stands for an id on the topic, which is kept for ever."""
    return sha256(identifier.encode(errors="replace")).hexdigest()[:32]


class Erasure(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    until_ms: int  # it covers what was sent up to then, and is known by this time
    encounters: list[str]  # fingerprints, as below
    patients: list[str]


class Erasures:
    def __init__(self, erasures: Iterable[Erasure] = ()) -> None:
        self.by_time: dict[int, Erasure] = {}
        self.newest_ms = 0
        self._encounters: dict[str, int] = {}  # until when each is erased
        self._patients: dict[str, int] = {}
        for erasure in erasures:
            self._add(erasure)

    def _add(self, erasure: Erasure) -> None:
        self.by_time[until_ms := erasure.until_ms] = erasure
        self.newest_ms = max(self.newest_ms, until_ms)
        kinds = (self._encounters, erasure.encounters), (self._patients, erasure.patients)
        for known, fingerprints in kinds:
            known.update({each: max(until_ms, known.get(each, 0)) for each in fingerprints})

    def take(self, record: ConsumerRecord) -> None:
        try:
            self._add(msgspec.json.decode(record.value or b"", type=Erasure))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            log.error("unreadable_erasure", offset=record.offset)

    async def catch_up(self, settings: Settings) -> None:
        async for record in read_to_end(settings, "erasures"):
            self.take(record)

    def covers(self, encounter_id: str | None, patient_id: str | None, sent_ms: int) -> bool:
        """What is sent after an erasure is new: a patient who is still ill must still be seen."""
        if sent_ms > self.newest_ms:
            return False
        return bool(
            (encounter_id and self._encounters.get(fingerprint(encounter_id), -1) >= sent_ms)
            or (patient_id and self._patients.get(fingerprint(patient_id), -1) >= sent_ms)
        )

    def names_encounter(self, encounter_id: str) -> bool:
        return fingerprint(encounter_id) in self._encounters

    def names_patient(self, patient_id: str) -> bool:
        return fingerprint(patient_id) in self._patients


async def read_erasures(settings: Settings) -> Erasures:
    await (erasures := Erasures()).catch_up(settings)
    return erasures


class Ledger:
    """Which erasures have been done to the keys under one prefix. Its methods block."""

    def __init__(self, client: Any, prefix: str) -> None:
        self._client, self._key = client, f"{prefix}erased"

    @reaching_redis()
    def pending(self, erasures: Erasures) -> Erasures | None:
        known = list(erasures.by_time.values())
        done = set(map(int, self._client.smembers(self._key))) if known else set()
        pending = [erasure for erasure in known if erasure.until_ms not in done]
        return Erasures(pending) if pending else None

    @reaching_redis()
    def note_done(self, erasures: Erasures) -> None:
        write_small(self._client, *(("SADD", self._key, time_ms) for time_ms in erasures.by_time))
        log.info("erased", erasures=len(erasures.by_time))


async def watch_erasures(
    settings: Settings, ledger: Ledger, on_pending: Callable[[Erasures], Awaitable[None]]
) -> None:
    """Run for ever, through any outage, calling back about once a second while any is pending."""
    erasures = Erasures()
    while True:
        consumer = new_consumer(settings, fetch_max_wait_ms=_POLL_MS)
        try:
            await ensure_topics(settings, ["erasures"])
            consumer.subscribe([settings.topic("erasures")])
            await consumer.start()
            while True:
                for records in (await consumer.getmany(timeout_ms=_POLL_MS)).values():
                    for record in records:
                        erasures.take(record)
                if erasures.newest_ms and (
                    new := await asyncio.to_thread(ledger.pending, erasures)
                ):
                    await on_pending(new)
        except OUTAGES as error:
            log.warning("cannot_watch_erasures", error=type(error).__name__)
        finally:
            await close_quickly(consumer.stop())
        await asyncio.sleep(_POLL_MS / 1000)
