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
        known = [each for each in ids if each in self._states]
        return {each: decode(self._states[each], self._histories[each]) for each in known}

    def versions(self, ids: Sequence[str]) -> list[bytes]:
        return [self._states.get(each, b"")[:VERSION_BYTES] for each in ids]

    def write(self, write: Write) -> None:
        for _, state, entry in write.changes:
            self._histories[state.encounter_id].append(encode(entry))
            self._states[state.encounter_id] = pack(write.version, state, entry.end)
        self._open.update(write.listings)

    def open_encounters(self) -> list[str]:
        return [encounter_id for encounter_id, is_open in list(self._open.items()) if is_open]

    def states(self, ids: Sequence[str]) -> list[Stored]:
        return [decode(self._states[each]) for each in ids if each in self._states]

    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        return [len(self._histories[encounter_id]) for encounter_id in ids]

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        return [
            decode_entries(self._histories[encounter_id][span.start : span.stop])
            for encounter_id, span in spans.items()
        ]

    def rejections(self) -> list[Rejection]:
        return []

    def current_as_of_ms(self) -> int | None:
        return now_ms()
