"""Holds fetched records, and hands them out in the order in which they were sent.

Kafka orders records only within a partition. Read as they come, a backlog would put one topic
hours ahead of another: discharges before the vitals that preceded them, and every lab late.
"""

from bisect import bisect_right
from collections.abc import Collection, Hashable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

from aiokafka import ConsumerRecord

_Partition = TypeVar("_Partition", bound=Hashable)


class _Queue:
    def __init__(self) -> None:
        self.records: list[ConsumerRecord] = []
        self.times: list[int] = []  # a running maximum, so that sorting keeps a partition's order
        self.newest_ms = 0
        self.last_fetch_size = 0


class Backlog(Generic[_Partition]):
    def __init__(self, partitions: Sequence[_Partition]) -> None:
        """Of records sent in one millisecond, those of an earlier partition here come first."""
        self._queues = {partition: _Queue() for partition in partitions}

    def add(self, partition: _Partition, records: Sequence[ConsumerRecord]) -> None:
        queue = self._queues[partition]
        times = [record.timestamp or 0 for record in records]
        if queue.records:
            times[0] = max(times[0], queue.newest_ms)
        queue.records += records
        queue.times += times if times == sorted(times) else accumulate(times, max)
        queue.newest_ms = queue.times[-1]
        queue.last_fetch_size = len(records)

    def oldest(self, partition: _Partition) -> ConsumerRecord | None:
        records = self._queues[partition].records
        return records[0] if records else None

    def is_full(self, partition: _Partition) -> bool:
        # Counted in fetches, whose size in bytes is bounded.
        queue = self._queues[partition]
        return len(queue.records) > 2 * queue.last_fetch_size

    def take(self, size: int, expecting: Collection[_Partition]) -> list[ConsumerRecord]:
        """About `size` records, none newer than what the `expecting` partitions may yet bring."""
        queues = [queue for queue in self._queues.values() if queue.records]
        busy = sum(len(queue.records) * len(queues) > size for queue in queues)
        share = max(1, size // max(1, busy))
        limits = [self._queues[partition].newest_ms for partition in expecting]
        limits += [queue.times[share - 1] for queue in queues if len(queue.times) > share]
        until_ms = min(limits, default=2**63)
        records: list[ConsumerRecord] = []
        times: list[int] = []
        for queue in queues:
            count = min(share, bisect_right(queue.times, until_ms))
            records += queue.records[:count]
            times += queue.times[:count]
            del queue.records[:count], queue.times[:count]
        return [records[index] for index in sorted(range(len(times)), key=times.__getitem__)]
