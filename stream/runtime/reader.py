"""Reads topics in the order of sending, from offsets that the caller keeps."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import NamedTuple

from aiokafka import ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError

from chart.clock import now_ms
from stream.runtime.backlog import Backlog
from stream.runtime.kafka import KAFKA_ERRORS, REQUEST_SECONDS, close_quickly, new_consumer
from stream.runtime.settings import Settings, Topic

BATCH_RECORDS = 32_768  # in a backlog; the more of them share an encounter, the fewer writes
_FETCH_BYTES = 2 * 2**20  # of a partition
_IDLE_MS = 200
_PATIENCE_SECONDS = 1  # how long a partition that is behind and brings nothing holds up the rest
_HANDOVER_SECONDS = 3
_SILENT_BROKER_MS = 5000
_AWAY_MS = 2000


class Progress(NamedTuple):
    lag: int  # records that Kafka holds and that have not been handed out
    current_as_of_ms: dict[str, int]  # by partition, where known: all before it is handed out
    in_touch: bool  # every partition's broker has answered lately


class Reader(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: Settings, topics: Sequence[Topic], group: str = "") -> None:
        """Members of a group share the partitions. Without one, it reads them all.

        Of records sent in one millisecond, those of an earlier topic here come first.
        """
        self._topics = [settings.topic(name) for name in topics]
        self._group = group = f"shadow.{settings.shadow}" if group and settings.shadow else group
        # Range assignment gives one worker the same partition number of each topic.
        self._consumer = new_consumer(
            settings,
            group_id=f"{settings.namespace}.{group}" if group else None,
            partition_assignment_strategy=[RangePartitionAssignor],
            auto_offset_reset="none",
            fetch_max_wait_ms=100,
            max_partition_fetch_bytes=_FETCH_BYTES,
        )
        self.busy = asyncio.Lock()  # held while a batch is in flight
        self.rebalancing = True
        self.needs_seek = True  # nothing is handed out until `seek` has run
        self.partitions: dict[str, TopicPartition] = {}
        self._assignments = 0
        self._backlog: Backlog[TopicPartition] = Backlog([])
        self._heard_at: dict[TopicPartition, float] = {}
        self._ends_at_seek: dict[TopicPartition, int] = {}
        self._as_of_ms: dict[str, int] = {}
        self._asked_ms = self._asking_since_ms = self._last_batch_ms = 0
        self.has_more = False  # than the last batch, here or at the broker
        self._has_fetched_more = False

    async def start(self) -> None:
        self._consumer.subscribe(self._topics, listener=self)
        await self._consumer.start()
        await self._notice_partitions()

    async def stop(self) -> None:
        await close_quickly(self._consumer.stop())

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self.rebalancing = self.needs_seek = True
        self._assignments += 1
        # The conditional write makes any handover safe. Waiting only saves doing a batch twice.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HANDOVER_SECONDS), self.busy:
                pass

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        ordered = sorted(assigned, key=lambda p: (self._topics.index(p.topic), p.partition))
        self.partitions = {name_of(partition): partition for partition in ordered}
        self.rebalancing, self.needs_seek = False, True
        self._assignments += 1

    async def _notice_partitions(self) -> None:
        """Outside a group, no listener is told of them."""
        if not self._group and (now := self._consumer.assignment()) != {*self.partitions.values()}:
            await self.on_partitions_assigned(now)

    async def seek(self, offsets: Mapping[str, int | None]) -> dict[str, int]:
        """Go to the stored offsets, whatever Kafka's own commits say.

        Returns where it went instead, for each partition that no longer holds its offset.
        """
        assignments, partitions = self._assignments, list(self.partitions.values())
        async with asyncio.timeout(REQUEST_SECONDS):
            firsts = await self._consumer.beginning_offsets(partitions)
            ends = await self._consumer.end_offsets(partitions)
        changed = assignments != self._assignments or offsets.keys() != self.partitions.keys()
        if self.rebalancing or changed:
            return {}
        moved: dict[str, int] = {}
        for name, partition in self.partitions.items():
            wanted = offsets[name] or 0
            if not firsts[partition] <= wanted <= ends[partition]:
                wanted = moved[name] = firsts[partition]
            self._consumer.seek(partition, wanted)
        self._backlog, self._ends_at_seek = Backlog(partitions), ends
        self._heard_at = dict.fromkeys(partitions, time.monotonic())
        self._as_of_ms, self._asking_since_ms = {}, now_ms()
        self.needs_seek = False
        return moved

    async def offsets_at(self, time_ms: int) -> dict[str, int | None]:
        """Of each partition's first record since then, or of its end."""
        if time_ms <= 0:
            return dict.fromkeys(self.partitions)
        partitions = list(self.partitions.values())
        async with asyncio.timeout(REQUEST_SECONDS):
            ends = await self._consumer.end_offsets(partitions)
            found = await self._consumer.offsets_for_times(dict.fromkeys(partitions, time_ms))
        return {name_of(p): found[p].offset if found.get(p) else ends[p] for p in partitions}

    async def next_batch(self, wait_ms: int = _IDLE_MS) -> list[ConsumerRecord]:
        """Whatever has come, without waiting for more; empty after a short silence."""
        consumer, wait_ms = self._consumer, 0 if self._has_fetched_more else wait_ms
        self.has_more = self._has_fetched_more = False
        self._note_asking()
        try:
            async with asyncio.timeout(1):  # during a rebalance, getmany ignores its own limit
                fetched = await consumer.getmany(timeout_ms=wait_ms)
        except (NoOffsetForPartitionError, OffsetOutOfRangeError):
            self.needs_seek = True
        except TimeoutError:
            return []
        await self._notice_partitions()
        if self.needs_seek:
            return []
        now = time.monotonic()
        for partition, records in fetched.items():
            self._backlog.add(partition, records)
            self._heard_at[partition] = now
        expecting = [
            partition
            for partition, heard_at in self._heard_at.items()
            if now - heard_at < _PATIENCE_SECONDS and await self._may_have_more(partition)
        ]
        batch = self._backlog.take(BATCH_RECORDS, expecting)
        if batch:
            self._last_batch_ms = sent_ms(batch[0])
        waiting = [p for p in self._heard_at if self._backlog.oldest(p) is not None]
        self.has_more = bool(batch and (waiting or expecting))
        self._has_fetched_more = bool(batch and waiting and not expecting)
        self._heard_at.update(dict.fromkeys(waiting, now))
        full = {partition for partition in waiting if self._backlog.is_full(partition)}
        if full != (paused := consumer.paused()):
            consumer.resume(*(paused - full))
            consumer.pause(*full)
        return batch

    def _note_asking(self) -> None:
        """While a long batch keeps the caller away, fetching stops: that silence is our own."""
        if now_ms() - self._asked_ms > _AWAY_MS:
            self._asking_since_ms = now_ms()
        self._asked_ms = now_ms()

    def was_waiting(self, record: ConsumerRecord) -> bool:
        """Whether it was there before the last seek."""
        return bool(record.offset < self._ends_at_seek[record.topic, record.partition])

    async def has_caught_up(self) -> bool:
        """Whether all that is known of has been handed out. A silent broker holds up nothing."""
        for each in self.partitions.values():
            if self.needs_seek or self._backlog.oldest(each) or await self._may_have_more(each):
                return False
        return not self.needs_seek

    async def progress(self, batch_in_hand: bool = False) -> Progress:
        """With `batch_in_hand`, the last batch that was handed out counts as still waiting."""
        if self.needs_seek:
            return Progress(0, {}, in_touch=False)
        self._note_asking()
        lag, in_touch = 0, True
        for name, partition in self.partitions.items():
            oldest = self._backlog.oldest(partition)
            position = oldest.offset if oldest else await self._consumer.position(partition)
            lag += (behind := max(0, (self._consumer.highwater(partition) or 0) - position))
            answered_ms = self._consumer.last_poll_timestamp(partition) or 0
            if oldest is not None:
                self._as_of_ms[name] = min(sent_ms(oldest), now_ms())
                continue
            if answered_ms and not behind:  # else it stands, as behind an open transaction
                self._as_of_ms[name] = answered_ms
            in_touch &= now_ms() - max(answered_ms, self._asking_since_ms) <= _SILENT_BROKER_MS
        until_ms = self._last_batch_ms if batch_in_hand else now_ms()
        as_of_ms = {name: min(at, until_ms) for name, at in self._as_of_ms.items()}
        return Progress(lag, as_of_ms, in_touch)

    async def commit(self, offsets: Mapping[str, int | None]) -> None:
        """Tell Kafka, for the sake of lag tools. Nothing depends on it."""
        known = {p: at for name, p in self.partitions.items() if (at := offsets.get(name))}
        if known and not self.needs_seek:
            with contextlib.suppress(*KAFKA_ERRORS):
                await asyncio.wait_for(self._consumer.commit(known), REQUEST_SECONDS)

    async def _may_have_more(self, partition: TopicPartition) -> bool:
        end = self._consumer.last_stable_offset(partition)
        end = self._ends_at_seek[partition] if end is None else end
        return bool(await self._consumer.position(partition) < end)


async def read_to_end(
    settings: Settings, topic: Topic, since_ms: int = 0
) -> AsyncIterator[ConsumerRecord]:
    """Every record that a topic holds now, from each partition's first one since that time."""
    reader = Reader(settings, [topic])
    try:
        await reader.start()
        await reader.seek(await reader.offsets_at(since_ms))
        heard_at = time.monotonic()
        while not await reader.has_caught_up():
            if reader.needs_seek or time.monotonic() - heard_at > REQUEST_SECONDS:
                raise KafkaError("the topic has changed, or its broker is silent")
            for record in await reader.next_batch():
                yield record
                heard_at = time.monotonic()
    finally:
        await reader.stop()


def sent_ms(record: ConsumerRecord) -> int:
    timestamp: int | None = record.timestamp
    return timestamp if timestamp and timestamp > 0 else now_ms()


def name_of(place: TopicPartition | ConsumerRecord) -> str:
    return f"{place.topic}:{place.partition}"
