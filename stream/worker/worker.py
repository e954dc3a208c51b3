"""The live loop: read, score, store, publish, and find the way back after any fault."""

import asyncio
import time
from collections.abc import Sequence

import structlog

from stream.engine.engine import Engine
from stream.engine.loading import probe
from stream.runtime.collector import not_collecting
from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.health import STALL_SECONDS, Health
from stream.runtime.kafka import KAFKA_ERRORS, ensure_topics
from stream.runtime.message import Message
from stream.runtime.reader import Reader
from stream.runtime.settings import FEEDS, Settings
from stream.store.answers import AnswerStore
from stream.store.format import EncounterChangedError, OffsetMovedError, Write
from stream.store.redis import RedisStore
from stream.worker.batches import Batch, Batches
from stream.worker.bookmarks import Bookmarks
from stream.worker.decoder import Decoder
from stream.worker.erasing import Eraser
from stream.worker.metrics import Metrics
from stream.worker.outlet import Outlet
from stream.worker.processor import BatchProcessor
from stream.worker.turns import Turns

log = structlog.get_logger(__name__)

_TRIES_BEFORE_SETTING_ASIDE = 3
_UNSPLIT_RECORDS = 64  # a contested batch is halved down to this, to narrow the race
_REPORT_SECONDS = 1


class ScorerDownError(Exception):
    """The scorer fails whatever it is given, so no message is to blame."""


class Worker:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        store: RedisStore,
        metrics: Metrics,
        health: Health,
    ) -> None:
        self._settings = settings
        self._store = store
        self._metrics = metrics
        self._health = health
        self._processor = BatchProcessor(
            engine, store, settings.topic("alerts"), settings.cache_mb << 20
        )
        self._answers = AnswerStore(settings)
        self._eraser = Eraser(settings, store)
        self._decoder = Decoder(settings, self._eraser.erasures)
        self._outlet = Outlet(settings, self._eraser.erasures)
        self._bookmarks = Bookmarks({})
        self._batches: Batches
        self._reported_at = 0.0
        self._committing: asyncio.Task[None] | None = None

    async def run(self, stop_wanted: asyncio.Event) -> None:
        """Work until asked to stop. Only CannotRunError ends it sooner."""
        while not stop_wanted.is_set():
            reader = Reader(self._settings, [*FEEDS, "actions"], group="worker")
            try:
                await ensure_topics(self._settings)
                await self._outlet.connect()
                await reader.start()
                await self._follow(reader, stop_wanted)
                await reader.commit(self._bookmarks.offsets)
            except KAFKA_ERRORS as error:
                await self._health.wait_out(error)
            finally:
                await asyncio.gather(reader.stop(), self._outlet.close())

    async def _follow(self, reader: Reader, stop_wanted: asyncio.Event) -> None:
        self._batches = Batches(reader, self._decoder, self._turns())
        while not stop_wanted.is_set():
            try:
                if reader.needs_seek and not reader.rebalancing:
                    await self._resume(reader)
                if (batch := await self._batches.next()).records:
                    async with reader.busy:
                        await self._commit(batch)
                if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
                    await self._report(reader)
            except OffsetMovedError:
                reader.needs_seek = True
                log.warning("stored_offsets_moved", effect="reading again from where Redis stands")
            except StoreUnavailableError as error:
                reader.needs_seek = True
                await self._health.wait_out(error)
            except ScorerDownError as error:
                reader.needs_seek = True
                await self._health.wait_out(error.__cause__ or error, "scorer")

    async def _commit(self, batch: Batch, failures: int = 0) -> None:
        """The commit protocol. A crash after any step loses nothing.

        1. Decode the records and score their events.
        2. Write the events, the alert state, the outgoing messages and the offsets to Redis, all
           or nothing, and only if the encounters and offsets there are those that we started from.
        3. Publish the outgoing messages.
        4. Take them out of the outbox. Until then, whoever resumes publishes them again.

        Kafka's own offsets are committed later, by `_report`.
        """
        size, bookmarks = len(batch.records), self._bookmarks.after(batch.records)
        try:
            with self._health.busy_with("batch"), self._metrics.scoring(batch.records):
                version, outgoing = await asyncio.to_thread(
                    self._score_and_store, batch, bookmarks, failures
                )
        except (OffsetMovedError, StoreUnavailableError, CannotRunError):
            raise
        except EncounterChangedError:
            self._metrics.conflicts.inc()
            again = batch.halves() if size > _UNSPLIT_RECORDS else [batch]
        except Exception as error:
            log.error("scoring_failed", records=size, exc_info=error)
            self._metrics.engine_errors.inc()
            await asyncio.to_thread(self._check_scorer)
            again, failures = (batch.halves(), 0) if size > 1 else ([batch], failures + 1)
        else:
            self._bookmarks.note_stored(bookmarks)
            if outgoing:
                await self._publish(version, outgoing)
            return
        for part in again:
            await self._commit(part, failures)

    @not_collecting()
    def _score_and_store(
        self, batch: Batch, bookmarks: dict[str, str], failures: int
    ) -> tuple[bytes, list[Message]]:
        given_up = failures >= _TRIES_BEFORE_SETTING_ASIDE
        decoded = self._decoder.set_aside(batch.records[0]) if given_up else batch.decoded
        write = Write(
            outgoing=list(decoded.rejections),
            rejections=decoded.for_the_board(),
            follows_offsets=self._followed,
            offsets=bookmarks,
            on_sent=self._batches.read_ahead,
        )
        if decoded.answers:  # this brings back any that Redis has lost, or that the pager took
            self._answers.keep(decoded.answers)
        result, _ = self._processor.process(decoded.events, write)
        self._metrics.note_batch(batch.records, decoded, result)
        return write.version, write.outgoing

    def _check_scorer(self) -> None:
        scorer = self._processor.engine.scorer
        try:
            probe(scorer)
        except Exception as error:
            scorer.reset()  # or the probe's risk would be taken for a patient's
            raise ScorerDownError from error

    async def _publish(self, version: bytes, messages: Sequence[Message]) -> None:
        await self._outlet.publish(messages)
        await asyncio.to_thread(self._store.note_published, version)

    async def _resume(self, reader: Reader) -> None:
        """Start from what Redis holds, trusting nothing in memory that differs from it."""
        await self._batches.discard()
        await self._upgrade()
        await asyncio.to_thread(self._store.check)
        await self._eraser.apply()
        for version, messages in (await asyncio.to_thread(self._store.outbox)).items():
            await self._publish(version, messages)
        stored = await asyncio.to_thread(self._store.bookmarks, list(reader.partitions))
        self._bookmarks, cache = Bookmarks(stored), self._processor.cache
        await asyncio.to_thread(cache.resume, await self._outlet.published_alerts())
        unloaded = [
            e for e in await asyncio.to_thread(self._store.open_encounters) if e not in cache
        ]
        moved = await reader.seek(offsets := self._bookmarks.offsets)
        # An upgraded namespace has no offsets for answers, and needs none of the older ones.
        if gaps := [name for name in moved if self._is_feed(name) or offsets[name]]:
            log.critical(
                "kafka_no_longer_holds_needed_events",
                partitions=sorted(gaps),
                effect="reading on from the oldest record; risks may rest on incomplete charts",
            )
            self._metrics.gaps.inc(len(gaps))
        if moved:
            write = Write(follows_offsets=self._followed, offsets=moved)
            await asyncio.to_thread(self._store.write, write)
            self._bookmarks = Bookmarks(stored | {name: str(at) for name, at in moved.items()})
        self._batches.turns = self._turns(unloaded)
        self._reported_at = time.monotonic() - _REPORT_SECONDS / 2  # once brokers have answered

    def _turns(self, unloaded: Sequence[str] = ()) -> Turns:
        return Turns(self._bookmarks, unloaded, self._settings.topic("encounters"))

    async def _upgrade(self) -> None:
        steps, count = self._store.upgrade(), 0
        while taken := await asyncio.to_thread(next, steps, 0):
            count += taken
            self._health.note_progress()
            self._health.waiting_for = "upgrade"
        if count:
            log.info("upgraded_redis", encounters=count)

    @property
    def _followed(self) -> dict[str, int | str | None]:
        """What Redis must still hold for a write to be made."""
        return {**self._bookmarks.stored, **self._eraser.fence}

    def _is_feed(self, partition: str) -> bool:
        return partition.rpartition(":")[0] != self._settings.topic("actions")

    async def _report(self, reader: Reader) -> None:
        self._reported_at = time.monotonic()
        if reader.needs_seek:
            self._health.waiting_for = self._health.waiting_for or "rebalance"
            return
        progress = await reader.progress(batch_in_hand=self._batches.is_ahead)
        waiting, waiting_ms = self._batches.turns.waiting, self._batches.turns.oldest_waiting_ms
        self._metrics.redis_memory.set(await asyncio.to_thread(self._store.memory_share))
        # An empty write: even with no event coming, it notices that Redis has lost its state.
        await asyncio.to_thread(self._store.write, Write(follows_offsets=self._followed))
        as_of_ms = {
            name: min(at_ms, waiting_ms or at_ms)
            for name, at_ms in progress.current_as_of_ms.items()
            if self._is_feed(name)
        }
        await asyncio.to_thread(self._store.note_current, as_of_ms)
        partitions = sum(map(self._is_feed, self._bookmarks.stored))
        self._metrics.note_state(
            progress.lag + waiting, as_of_ms, partitions, self._processor.cache
        )
        if not progress.in_touch:
            self._health.note_outage(TimeoutError())
            if self._health.seconds_since_progress > STALL_SECONDS:
                raise TimeoutError  # connect afresh: the topics themselves may be gone
            return
        if self._health.waiting_for:
            log.info("scoring", partitions=partitions, model=self._processor.engine.model_name)
        self._health.note_progress()
        if self._committing is None or self._committing.done():
            self._committing = asyncio.create_task(reader.commit(self._bookmarks.offsets))
