"""A store in this process's memory, for the demo. It has one writer, and nothing in it expires."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import astuple

from chart.clock import now_ms
from stream.store.format import Rejection, Write, encode, pack
from stream.store.histories import HistoryReader


class MemoryStore(HistoryReader):
    def __init__(self) -> None:
        self._states: dict[str, bytes] = {}
        self._histories: defaultdict[str, list[bytes]] = defaultdict(list)
        self._open: dict[str, bool] = {}

    def write(self, write: Write) -> None:
        for _, state, entry, loose in map(astuple, write.changes):
            self._histories[state.encounter_id].append(encode(entry))
            self._states[state.encounter_id] = pack(write.version, state, entry.end, loose)
        for encounter_id, (replaced, items) in write.compactions.items():
            self._histories[encounter_id][-replaced:] = items
        self._open.update(write.listings)

    def open_encounters(self) -> list[str]:
        return [encounter_id for encounter_id, is_open in list(self._open.items()) if is_open]

    def rejections(self) -> list[Rejection]:
        return []

    def current_as_of_ms(self) -> int | None:
        return now_ms()

    def _packed(self, encounter_ids: Collection[str]) -> list[bytes | None]:
        return [self._states.get(each) for each in encounter_ids]

    def _last_items(self, counts: Mapping[str, int]) -> list[list[bytes]]:
        return [self._histories[each][-count:] for each, count in counts.items()]
