"""Reads histories, from whichever store holds their items."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from chart.chart import Chart
from stream.runtime.worker_view import VERSION_BYTES
from stream.store.format import Entry, Recent, Record, Stored, decode_entries, decode_record
from stream.store.packing import (
    BLOCK,
    PACKED_EVERY,
    SNAPSHOT,
    span_of,
    unpack_block,
    unpack_snapshot,
)

ALL_ITEMS = 2**40


class HistoryReader(ABC):
    """No read uses MULTI, which a full Redis refuses. See `Store` for what each gives."""

    @abstractmethod
    def _packed(self, encounter_ids: Collection[str]) -> list[bytes | None]: ...

    @abstractmethod
    def _last_items(self, counts: Mapping[str, int]) -> list[list[bytes]]:
        """By encounter, up to so many items from the end of its history."""

    def versions(self, ids: Sequence[str]) -> list[bytes]:
        return [(packed or b"")[:VERSION_BYTES] for packed in self._packed(ids)]

    def states(self, ids: Sequence[str]) -> list[Stored]:
        return [
            Stored(packed[:VERSION_BYTES], record.state, [], record.event_count)
            for packed in filter(None, self._packed(ids))
            for record in [decode_record(packed)]
        ]

    def load(self, ids: Collection[str]) -> dict[str, Stored]:
        found = {stored.state.encounter_id: stored for stored in self.states(list(ids))}
        histories = self._last_items(dict.fromkeys(found, ALL_ITEMS))
        for stored, items in zip(found.values(), histories, strict=True):
            stored.entries.extend(_entries(items, range(stored.event_count))[0])
        return found

    def load_recent(self, ids: Collection[str]) -> dict[str, Recent]:
        found = [(packed, decode_record(packed)) for packed in filter(None, self._packed(ids))]
        counts = {record.state.encounter_id: record.loose for _, record in found if record.loose}
        histories = dict(zip(counts, self._last_items(counts), strict=True))
        loaded, overtaken = {}, []
        for packed, record in found:
            encounter_id = record.state.encounter_id
            recent = _recent(packed[:VERSION_BYTES], record, histories.get(encounter_id, []))
            if recent is None:
                overtaken.append(encounter_id)
            else:
                loaded[encounter_id] = recent
        return loaded | self.load_recent(overtaken) if overtaken else loaded

    def charts(self, ids: Collection[str]) -> dict[str, Chart]:
        return {each: recent.restore()[0].chart for each, recent in self.load_recent(ids).items()}

    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        return [decode_record(packed).event_count if packed else 0 for packed in self._packed(ids)]

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        found: dict[str, list[Entry]] = {each: [] for each in spans}
        counts = {
            each: min(len(span), 2 * PACKED_EVERY + len(span) // PACKED_EVERY)
            for each, span in spans.items()
            if span
        }
        while counts:
            for (each, count), items in zip(
                [*counts.items()], self._last_items(counts), strict=True
            ):
                found[each], is_whole = _entries(items, spans[each])
                counts[each] *= 4
                if is_whole or len(items) < count:
                    del counts[each]
        return list(found.values())


def _recent(version: bytes, record: Record, items: list[bytes]) -> Recent | None:
    """None if the encounter was written again after its record was read."""
    snapshot = unpack_snapshot(items[0]) if items and items[0][:1] == SNAPSHOT else None
    loose = items[1:] if snapshot else items
    if any(item[:1] in (BLOCK, SNAPSHOT) for item in loose):
        return None
    entries = decode_entries(loose)
    if (entries[-1].end if entries else snapshot.end if snapshot else 0) > record.event_count:
        return None
    return Recent(version, record.state, record.event_count, snapshot, entries)


def _entries(items: Sequence[bytes], span: range) -> tuple[list[Entry], bool]:
    """Those whose last event is in a span, and whether the items reach back to its start."""
    found: list[Entry] = []
    for item in reversed(items):
        kind = item[:1]
        if kind == SNAPSHOT or (kind == BLOCK and span_of(item).start >= span.stop):
            continue
        entries = unpack_block(item) if kind == BLOCK else decode_entries([item])
        found += [entry for entry in reversed(entries) if entry.end - 1 in span]
        if entries[0].first <= span.start:
            return found[::-1], True
    return found[::-1], False
