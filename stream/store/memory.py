"""A store in this process's memory, for the demo. It has one writer, and nothing in it expires."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from chart.clock import now_ms
from stream.store.format import VERSION_BYTES, Stored, Write, decode, encode


class MemoryStore:
    def __init__(self) -> None:
        self._states: dict[str, bytes] = {}
        self._histories: defaultdict[str, list[bytes]] = defaultdict(list)
        self._wards: dict[str, str] = {}

    def load(self, ids: Collection[str], newest: int | None = None) -> dict[str, Stored]:
        return {
            name: decode(self._states[name], self._histories[name][-(newest or 0) :])
            for name in ids
            if name in self._states
        }

    def versions(self, ids: Sequence[str]) -> list[bytes]:
        return [self._states.get(name, b"")[:VERSION_BYTES] for name in ids]

    def write(self, write: Write) -> None:
        for _, state, entry in write.changes:
            self._histories[state.encounter_id].append(encode(entry))
            self._states[state.encounter_id] = write.version + encode(state)
        for name, _, ward in write.listings:
            if ward is None:
                self._wards.pop(name, None)
            else:
                self._wards[name] = ward

    def wards(self) -> list[str]:
        return sorted(set(self._wards.values()))

    def on_ward(self, ward: str) -> list[str]:
        return [name for name, place in list(self._wards.items()) if place == ward]

    def current_as_of_ms(self) -> int | None:
        return now_ms()
