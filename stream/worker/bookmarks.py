"""Which records of each partition are stored, where some have been served ahead of others.

A bookmark is the offset of the first record that is not stored. If later ones are, it goes on to
list the offsets that they overtook and the one at which they end.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import cramjam
import numpy as np
from aiokafka import ConsumerRecord, TopicPartition
from numpy.typing import NDArray

from stream.runtime.reader import name_of
from stream.store.format import offsets_of

_NONE = np.empty(0, np.int64)


class Bookmarks:
    def __init__(self, stored: Mapping[str, str | None]) -> None:
        self.stored = dict(stored)  # by partition name
        self._ends: dict[str, int] = {}  # past the newest record that is stored
        self._held: dict[str, NDArray[np.int64]] = {}  # held back and not yet stored, in order
        # Until reading has passed their end again: the end, and what was overtaken.
        self._resumed: dict[str, tuple[int, set[int]]] = {}
        for name, bookmark in stored.items():
            if bookmark is not None:
                self._held[name], self._ends[name] = overtaken, end = _decode(bookmark)
                if len(overtaken):
                    self._resumed[name] = end, set(overtaken.tolist())

    @property
    def offsets(self) -> dict[str, int | None]:
        """Where to read on from."""
        return offsets_of(self.stored)

    def unstored(self, fetched: Sequence[ConsumerRecord]) -> Sequence[ConsumerRecord]:
        return [*filter(self._is_unstored, fetched)] if self._resumed else fetched

    def note_held_back(self, records: Iterable[ConsumerRecord]) -> None:
        for name, offsets in _by_partition(records).items():
            self._held[name] = np.union1d(self._held.get(name, _NONE), offsets)

    def after(self, records: Iterable[ConsumerRecord]) -> dict[str, str]:
        """The bookmarks that change once these are stored."""
        changed = {}
        for name, offsets in _by_partition(records).items():
            end, held = max(max(offsets) + 1, self._ends.get(name, 0)), self._held.get(name, _NONE)
            overtaken = held[(held < end) & ~np.isin(held, offsets)] if len(held) else held
            changed[name] = _encode(overtaken, end)
        return changed

    def note_stored(self, bookmarks: Mapping[str, str]) -> None:
        self.stored.update(bookmarks)
        for name, bookmark in bookmarks.items():
            overtaken, self._ends[name] = _, end = _decode(bookmark)
            if len(held := self._held.get(name, _NONE)):
                self._held[name] = np.concatenate([overtaken, held[held >= end]])

    def _is_unstored(self, record: ConsumerRecord) -> bool:
        if (resumed := self._resumed.get(name := name_of(record))) is None:
            return True
        end, overtaken = resumed
        if record.offset >= end - 1:
            del self._resumed[name]
        return record.offset >= end or record.offset in overtaken


def _by_partition(records: Iterable[ConsumerRecord]) -> dict[str, list[int]]:
    offsets: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for record in records:
        offsets[record.topic, record.partition].append(record.offset)
    return {name_of(TopicPartition(*place)): found for place, found in offsets.items()}


def _encode(overtaken: NDArray[np.int64], end: int) -> str:
    if not len(overtaken):
        return str(end)
    steps = np.diff(overtaken, append=end).astype("<i8")
    return f"{overtaken[0]} {b64encode(cramjam.zstd.compress(steps.tobytes(), level=1)).decode()}"


def _decode(bookmark: str) -> tuple[NDArray[np.int64], int]:
    first, _, packed = bookmark.partition(" ")
    if not packed:
        return _NONE, int(first)
    steps = np.frombuffer(bytes(cramjam.zstd.decompress(b64decode(packed))), "<i8")
    offsets = np.concatenate([[int(first)], steps]).cumsum()
    return offsets[:-1], int(offsets[-1])
