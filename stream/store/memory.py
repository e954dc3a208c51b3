"""A store in this process's memory, for the demo. It has one writer, and nothing in it expires."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from chart.clock import now_ms
from stream.runtime.worker_view import VERSION_BYTES
from stream.store.format import (
    Entry,
    Rejection,
    Stored,
    Write,
    decode,
    decode_entries,
    encode,
    pack,
)


class MemoryStore:
    def __init__(self) -> None:
        self._states: dict[str, bytes] = {}
        self._histories: defaultdict[str, list[bytes]] = defaultdict(list)
        self._open: dict[str, bool] = {}

    def load(self, ids: Collection[str]) -> dict[str, Stored]:
        return {
            name: decode(self._states[name], self._histories[name])
            for name in ids
            if name in self._states
        }

    def versions(self, ids: Sequence[str]) -> list[bytes]:
        return [self._states.get(name, b"")[:VERSION_BYTES] for name in ids]

    def write(self, write: Write) -> None:
        for _, state, entry in write.changes:
            self._histories[state.encounter_id].append(encode(entry))
            self._states[state.encounter_id] = pack(write.version, state, entry.end)
        self._open.update(write.listings)

    def open_encounters(self) -> list[str]:
        return [name for name, is_open in list(self._open.items()) if is_open]

    def states(self, ids: Sequence[str]) -> list[Stored]:
        return [decode(self._states[name]) for name in ids if name in self._states]

    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        return [len(self._histories[name]) for name in ids]

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        return [
            decode_entries(self._histories[name][span.start : span.stop])
            for name, span in spans.items()
        ]

    def rejections(self) -> list[Rejection]:
        return []

    def current_as_of_ms(self) -> int | None:
        return now_ms()
