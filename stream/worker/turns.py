"""Chooses each batch's records, so that slow encounters keep no others waiting.

An encounter is slow if it has a long backlog, or is one of many to be loaded after a restart. Its
records wait, in their order, and are served a few at a time between the batches of everyone else.
A flood of merges waits likewise, in one queue with all else of the encounters that they name.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Sequence
from itertools import islice

import msgspec
from aiokafka import ConsumerRecord

from stream.runtime.reader import BATCH_RECORDS, sent_ms
from stream.worker.bookmarks import Bookmarks

# Each of these is about a tenth of a second's work at the worst.
TURN_RECORDS = 256  # of one encounter
_MERGES_TURN_RECORDS = 64
_SHARED_TURN_RECORDS = 4096
_TURN_ENCOUNTERS = 128
_QUICK_MERGES = 32
_MERGES = None  # their queue's key, which is free: a record with no key never waits by itself
_CROWD = 64  # if so many have a backlog alike, the worker is behind and nobody is to blame
_MAX_WAITING_BYTES = 128 * 2**20  # beyond this, nobody is served ahead of those that wait
_RECORD_BYTES = 400  # beside its value


class _Merge(msgspec.Struct):
    into: str


class Turns:
    def __init__(self, bookmarks: Bookmarks, unloaded: Collection[str], merges_topic: str) -> None:
        self._bookmarks = bookmarks
        self._unloaded = {encounter_id.encode() for encounter_id in unloaded}
        self._merges_topic = merges_topic
        self._waiting: OrderedDict[bytes | None, deque[ConsumerRecord]] = OrderedDict()  # by key
        self._merging: set[bytes] = set()  # the keys that wait in the merges' queue
        self._waiting_bytes = 0
        self._is_their_turn = False

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    @property
    def oldest_waiting_ms(self) -> int | None:
        return min((sent_ms(queue[0]) for queue in self._waiting.values()), default=None)

    @property
    def is_owed(self) -> bool:
        """Whether others have been served since the slow encounters' last turn."""
        return bool(self._waiting) and self._is_their_turn

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes > _MAX_WAITING_BYTES

    def of_the_quick(self, fetched: Sequence[ConsumerRecord]) -> Sequence[ConsumerRecord]:
        """Those of newly fetched records that need not wait."""
        records = self._bookmarks.unstored(fetched)
        slow = self._slow_keys(records) if len(records) > _TURN_ENCOUNTERS else set()
        if slow or self._waiting or self._are_many_merges(records):
            records = self._hold_back(records, slow)
        self._is_their_turn = bool(records)
        return records

    def of_the_slow(self) -> list[ConsumerRecord]:
        records: list[ConsumerRecord] = []
        for key in list(islice(self._waiting, _TURN_ENCOUNTERS)):
            count = _MERGES_TURN_RECORDS if key is _MERGES else TURN_RECORDS
            records += self._take(key, BATCH_RECORDS if self.is_full else count)
            if len(records) >= _SHARED_TURN_RECORDS:
                break
        self._is_their_turn = False
        return records

    def _slow_keys(self, records: Sequence[ConsumerRecord]) -> set[bytes]:
        counts = Counter([record.key for record in records])
        usual = len(records) / len(counts) if len(counts) >= _CROWD else 0
        most = max(TURN_RECORDS, 4 * usual)
        slow = {key for key, count in counts.items() if count > most and key}
        if unloaded := self._unloaded.intersection(counts):
            self._unloaded -= unloaded
            if len(unloaded) > _TURN_ENCOUNTERS:
                slow |= unloaded
        return slow

    def _are_many_merges(self, records: Sequence[ConsumerRecord]) -> bool:
        movements = [record for record in records if record.topic == self._merges_topic]
        return sum(_merged_into(record) is not None for record in movements) > _QUICK_MERGES

    def _hold_back(
        self, records: Sequence[ConsumerRecord], slow: set[bytes]
    ) -> list[ConsumerRecord]:
        quick, held = [], []
        for record in records:
            key = record.key
            if record.topic == self._merges_topic and (into := _merged_into(record)):
                queue = self._waiting.setdefault(_MERGES, deque())
                for side in filter(None, (key, into)):  # it must overtake nothing of either
                    queue += self._waiting.pop(side, ())
                    self._merging.add(side)
                queue.append(record)
            elif key in self._merging:
                self._waiting[_MERGES].append(record)
            elif key in slow or (key and key in self._waiting):
                self._waiting.setdefault(key, deque()).append(record)
            else:
                quick.append(record)
                continue
            held.append(record)
        self._waiting_bytes += _weigh(held)
        self._bookmarks.note_held_back(held)
        return quick

    def _take(self, key: bytes | None, count: int) -> list[ConsumerRecord]:
        queue = self._waiting.pop(key)
        taken = [queue.popleft() for _ in range(min(count, len(queue)))]
        if queue:
            self._waiting[key] = queue  # at the back
        elif key is _MERGES:
            self._merging.clear()
        self._waiting_bytes -= _weigh(taken)
        return taken


def _weigh(records: list[ConsumerRecord]) -> int:
    return sum(_RECORD_BYTES + record.serialized_value_size for record in records)


def _merged_into(record: ConsumerRecord) -> bytes | None:
    try:
        return msgspec.json.decode(record.value or b"", type=_Merge).into.encode()
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
