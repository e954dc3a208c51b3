"""Batches of records. In a backlog, the next is fetched and decoded while Redis writes the last."""

import asyncio
import contextlib
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property

from aiokafka import ConsumerRecord

from stream.runtime.reader import Reader
from stream.worker.decoder import Decoded, Decoder
from stream.worker.turns import Turns

# After a turn of the slow encounters, the others have this share of its time. One batch is too few:
# a fetch brings only what had come when it was sent, early in that turn.
_OTHERS_SHARE = 0.4
_BRIEF_WAIT_MS = 2


class Batch:
    def __init__(self, records: Sequence[ConsumerRecord], decoder: Decoder) -> None:
        self.records = records
        self._decoder = decoder

    @cached_property
    def decoded(self) -> Decoded:
        return self._decoder.decode(self.records)

    def halves(self) -> list["Batch"]:
        half = len(self.records) // 2
        return [Batch(part, self._decoder) for part in (self.records[:half], self.records[half:])]


class Batches:
    def __init__(self, reader: Reader, decoder: Decoder, turns: Turns) -> None:
        self.turns = turns
        self._reader = reader
        self._decoder = decoder
        self._loop = asyncio.get_running_loop()
        self._ahead: Future[Batch] | None = None
        self._slow_since: float | None = None
        self._next_turn_at = 0.0

    @property
    def is_ahead(self) -> bool:
        return self._ahead is not None

    async def next(self) -> Batch:
        """The next batch, which is empty after a short silence."""
        if self._ahead is None:
            return await self._read()
        ahead, self._ahead = self._ahead, None
        batch = await asyncio.wrap_future(ahead)
        # If the batch before it was not stored, storing this one would skip that one for good.
        return Batch([], self._decoder) if self._reader.needs_seek else batch

    def read_ahead(self) -> None:
        """Start on the next batch. The thread that scores may call this."""
        if self._ahead is None and self._reader.has_more:
            self._ahead = asyncio.run_coroutine_threadsafe(self._read_and_decode(), self._loop)

    async def discard(self) -> None:
        """Drop what was read ahead, as must be done before a seek."""
        if self._ahead is not None:
            await self.next()

    async def _read(self) -> Batch:
        reader, turns, now = self._reader, self.turns, self._loop.time()
        if self._slow_since is not None:
            self._next_turn_at = now + _OTHERS_SHARE * (now - self._slow_since)
            self._slow_since = None
        if reader.needs_seek or not (
            turns.is_full or (turns.is_owed and now >= self._next_turn_at)
        ):
            fetching = (
                reader.next_batch(_BRIEF_WAIT_MS) if turns.has_waiting else reader.next_batch()
            )
            records = turns.of_the_quick(await fetching)
            # Others may lie behind the backlog in its partition, so fetching comes first.
            if records or reader.has_more or reader.needs_seek or now < self._next_turn_at:
                return Batch(records, self._decoder)
        if turns.has_waiting:
            self._slow_since = self._loop.time()
        return Batch(turns.of_the_slow(), self._decoder)

    async def _read_and_decode(self) -> Batch:
        batch = await self._read()
        with contextlib.suppress(Exception):  # it will be raised again in this batch's own turn
            _ = batch.decoded
        return batch
