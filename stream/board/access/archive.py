"""Moves the access log's entries from Redis to their topic, and searches both."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated

import msgspec
import structlog
from msgspec import Meta, Struct
from msgspec.structs import replace

from chart.clock import DAY_MS, now_ms, to_ms
from stream.board.access.users import fold_name
from stream.board.queries.wards import Wards, is_within
from stream.board.threads import ask
from stream.runtime.access_log import Access, AccessOutbox, decode_access
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS, Publisher, ensure_topics
from stream.runtime.message import Message
from stream.runtime.reader import read_to_end
from stream.runtime.settings import Settings

log = structlog.get_logger(__name__)

MAX_DAYS = 36_500

_RETRY_SECONDS = 10
_AT_ONCE = 200
_TURN_SECONDS = 0.002


class Search(Struct):
    patient: str = ""  # a patient's id or an encounter's
    user: str = ""  # a name, or the provider's subject
    days: Annotated[int, Meta(ge=1, le=MAX_DAYS)] = 30

    def match(self, access: Access, wards: Wards) -> Access | None:
        """The part of an entry that was asked for, on these wards."""
        user, patient = fold_name(self.user), self.patient.strip()
        if user and user not in (fold_name(access.user), fold_name(access.subject or "")):
            return None
        patients = [
            seen
            for seen in access.patients
            if is_within(seen.ward, wards)
            and (not patient or patient in (seen.encounter_id, seen.patient_id))
        ]
        is_narrowed = patient or wards is not None
        return replace(access, patients=patients) if patients or not is_narrowed else None


class AccessArchive:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.outbox = AccessOutbox(settings)
        self._publisher = Publisher(settings)  # its own, so that its failures delay no answer
        self._has_topic = False
        self._retry_at = 0.0

    async def publish(self) -> None:
        topic = self._settings.topic("access")
        try:
            while time.monotonic() >= self._retry_at and (
                waiting := await ask(self.outbox.waiting, _AT_ONCE)
            ):
                await self._ensure_topic()
                await self._publisher.publish([Message(topic, None, v) for v in waiting.values()])
                await ask(self.outbox.note_published, list(waiting))
        except StoreUnavailableError:
            pass
        except KAFKA_ERRORS as error:
            self._has_topic, self._retry_at = False, time.monotonic() + _RETRY_SECONDS
            log.warning("access_log_waits_in_redis", topic=topic, error=type(error).__name__)

    async def search(self, search: Search, wards: Wards = None) -> AsyncGenerator[Access, None]:
        """In no order. Raises one of KAFKA_ERRORS if the topic cannot be read."""
        since_ms = max(0, now_ms() - search.days * DAY_MS)
        quoted = msgspec.json.encode(search.patient.strip())[1:-1]
        found: set[str] = set()  # an entry may have been published twice
        rests_at = time.monotonic()
        async for encoded in self._entries(since_ms):
            if time.monotonic() > rests_at:  # the worker shares this loop
                await asyncio.sleep(0)
                rests_at = time.monotonic() + _TURN_SECONDS
            try:
                access = search.match(decode_access(encoded), wards) if quoted in encoded else None
            except msgspec.DecodeError:
                continue
            if access and to_ms(access.time) >= since_ms and access.id not in found:
                found.add(access.id)
                yield access

    async def close(self) -> None:
        await self._publisher.close()

    async def _ensure_topic(self) -> None:
        if not self._has_topic:
            await ensure_topics(self._settings, ["access"])
            self._has_topic = True

    async def _entries(self, since_ms: int) -> AsyncIterator[bytes]:
        """Redis first: an entry leaves it only once the topic has it."""
        after = b"0"
        while waiting := await ask(self.outbox.waiting, _AT_ONCE, after):
            for encoded in waiting.values():
                yield encoded
            after = list(waiting)[-1]
        await self._ensure_topic()
        async for record in read_to_end(self._settings, "access", since_ms):
            yield record.value or b""
