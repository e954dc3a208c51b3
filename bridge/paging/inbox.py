"""Reads the alerts and actions topics, whole, from the offsets that Redis holds."""

import asyncio
from collections.abc import Mapping

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from chart.clock import now_ms
from stream.runtime.kafka import REQUEST_SECONDS, close_quickly, ensure_topics, new_consumer
from stream.runtime.settings import Settings
from stream.worker.reader import name_of

_WAIT_MS = 100
_SILENT_BROKER_MS = 10_000


class Inbox:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = {settings.topic("alerts"), settings.topic("actions")}
        self._consumer = new_consumer(settings, fetch_max_wait_ms=_WAIT_MS)
        self._backlog_ends: dict[TopicPartition, int] = {}

    async def open(self, offsets: Mapping[str, int]) -> None:
        await ensure_topics(self._settings)
        consumer = self._consumer
        async with asyncio.timeout(REQUEST_SECONDS):
            consumer.subscribe(list(self._topics))
            await consumer.start()
            partitions = list(consumer.assignment())
            if {partition.topic for partition in partitions} != self._topics:
                raise KafkaError("the topics are not there yet")
            self._backlog_ends = await consumer.end_offsets(partitions)
        for partition, end in self._backlog_ends.items():
            # An offset past the end is of a topic that was made anew.
            if (offset := offsets.get(name_of(partition), end + 1)) <= end:
                consumer.seek(partition, offset)

    async def close(self) -> None:
        await close_quickly(self._consumer.stop())

    async def read(self) -> list[ConsumerRecord]:
        async with asyncio.timeout(REQUEST_SECONDS):
            fetched = await self._consumer.getmany(timeout_ms=_WAIT_MS, max_records=2000)
        if self._consumer.assignment() != self._backlog_ends.keys():
            raise KafkaError("the partitions have changed")
        return [record for records in fetched.values() for record in records]

    def was_waiting(self, record: ConsumerRecord) -> bool:
        """Whether it was published while the pager was away."""
        return bool(record.offset < self._backlog_ends[record.topic, record.partition])

    async def lag(self) -> int:
        """Records still to be read. A partition whose broker is silent holds up no other."""
        lag = 0
        for partition, backlog_end in self._backlog_ends.items():
            end = self._consumer.last_stable_offset(partition)
            async with asyncio.timeout(REQUEST_SECONDS):
                position = await self._consumer.position(partition)
            lag += max(0, (backlog_end if end is None else end) - position)
        return lag

    @property
    def in_touch(self) -> bool:
        answers = map(self._consumer.last_poll_timestamp, self._backlog_ends)
        return all(at is not None and now_ms() - at < _SILENT_BROKER_MS for at in answers)
