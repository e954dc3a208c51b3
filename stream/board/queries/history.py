"""Follows the recent end of stored histories, reading each entry once however long a stay is."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from alerts.record import Alert
from chart.clock import HOUR_MS, MINUTE_MS
from chart.events import AdtEvent, CareSetting, Measurements
from chart.scores import VALID_HOURS
from chart.variables import CARE_IDS
from stream.engine.encounter import EncounterState, HistoryEvent, MergeEvent
from stream.store.format import Entry, Store, encode

_FIRST_READ = 96  # events
_LARGEST_READ = 1536
_ENTRIES_THAT_SHOW_AGE = 16  # one old entry may only be a late result
_ENOUGH_EVENTS = 1500
_ADDED_BEFORE_REREADING = 500  # which lets go of what has left the window


class HistoryWindow(NamedTuple):
    """How much of a history is wanted, counted back from its newest reading."""

    hours: float
    risk_step_ms: int = MINUTE_MS
    sketch: bool = False  # it keeps no readings, and may stop after a day of a monitor


class Placement(NamedTuple):
    """What decides the scale of a risk, and from when."""

    since_ms: int = 0
    ward: str | None = None
    setting: CareSetting | None = None


class History:
    def __init__(self, window: HistoryWindow, state: EncounterState) -> None:
        self.window = window
        self.newest_ms = state.measured_ms or state.clock_ms
        self.measurements: list[Measurements] = []  # in the window, and all amendments
        self.alerts: list[Alert] = []
        self.merged: list[EncounterState] = []  # as each stood when it was merged into this one
        self.placements = [Placement()]
        self.length = 0
        self._first_length = 0
        self._last_entry = b""
        self._clock_ms = 0
        self._risks: dict[int, tuple[int, float]] = {}

    @property
    def risks(self) -> list[tuple[int, float]]:
        """Times and risks. As for an alert, the time is that of the newest reading until then."""
        return list(self._risks.values())

    def can_grow_to(self, length: int) -> bool:
        return 0 < self.length <= length <= self._first_length + _ADDED_BEFORE_REREADING

    def ends_with(self, entry: Entry) -> bool:
        return encode(entry) == self._last_entry

    def reaches_back(self, entries: Sequence[Entry]) -> bool:
        """Whether these, the newest entries, are all that is needed."""
        short = self.window.sketch and sum(len(e.events) for e in entries) >= _ENOUGH_EVENTS
        since_ms = self.newest_ms - (VALID_HOURS if short else self.window.hours) * HOUR_MS
        return all(
            event.time_ms < since_ms
            for entry in entries[:_ENTRIES_THAT_SHOW_AGE]
            for event in entry.events
        ) and any(e.time_ms >= self.newest_ms for entry in entries[::-1] for e in entry.events)

    def add(self, entries: Sequence[Entry], length: int) -> None:
        """Take in the entries that bring it to this length."""
        self._first_length, self.length = self._first_length or length, length
        if not entries:
            return
        self._last_entry = encode(entries[-1])
        since_ms = self.newest_ms - self.window.hours * HOUR_MS
        if not self.window.sketch:
            self.measurements += (
                m for m in _measurements(entries) if m.time_ms >= since_ms or _amends(m)
            )
        for entry in entries:
            self.alerts += entry.alerts
            for scored, risk in zip(entry.events, entry.risks, strict=True):
                self._note(scored)
                if risk is not None and self._clock_ms >= max(since_ms, 1):
                    self._risks[self._clock_ms // self.window.risk_step_ms] = self._clock_ms, risk

    def _note(self, event: HistoryEvent) -> None:
        if isinstance(event, MergeEvent):
            self.merged.append(event.source)
            self._clock_ms = max(self._clock_ms, event.source.measured_ms or 0)
        elif isinstance(event, Measurements) and not CARE_IDS.issuperset(event.variables):
            self._clock_ms = max(
                self._clock_ms, min(event.time_ms, event.received_ms or event.time_ms)
            )
        if isinstance(event, Measurements | AdtEvent) and (event.ward or event.setting):
            _, ward, setting = self.placements[-1]
            now = event.ward or ward, event.setting or setting
            if now != (ward, setting):
                self.placements.append(Placement(self._clock_ms, *now))


def catch_up(
    store: Store,
    states: Sequence[EncounterState],
    known: dict[str, History],
    window: HistoryWindow,
) -> None:
    """Bring the histories in `known` up to date, and add those that it lacks."""
    ids = [state.encounter_id for state in states]
    lengths = dict(zip(ids, store.history_lengths(ids), strict=True))
    spans = {
        encounter_id: range(known[encounter_id].length - 1, length)
        for encounter_id, length in lengths.items()
        if encounter_id in known and known[encounter_id].can_grow_to(length)
    }
    for encounter_id, entries in zip(spans, store.history(spans), strict=True):
        # The overlap shows whether Redis has lost this history and written another since.
        if entries and known[encounter_id].ends_with(entries[0]):
            known[encounter_id].add(entries[1:], lengths.pop(encounter_id))
    anew = {s.encounter_id: History(window, s) for s in states if s.encounter_id in lengths}
    _read_backwards(store, anew, lengths)
    known.update(anew)


def _read_backwards(store: Store, histories: dict[str, History], lengths: dict[str, int]) -> None:
    read: dict[str, list[Entry]] = {encounter_id: [] for encounter_id in histories}
    ends, count = {each: length for each, length in lengths.items() if length}, _FIRST_READ
    while ends:
        spans = {each: range(max(0, end - count), end) for each, end in ends.items()}
        for (encounter_id, span), entries in zip(spans.items(), store.history(spans), strict=True):
            read[encounter_id][:0] = entries
            ends[encounter_id] = span.start
            if not span.start or histories[encounter_id].reaches_back(read[encounter_id]):
                histories[encounter_id].add(read.pop(encounter_id), lengths[encounter_id])
                del ends[encounter_id]
        count = min(2 * count, _LARGEST_READ)


def _measurements(entries: Iterable[Entry]) -> Iterator[Measurements]:
    for entry in entries:
        for event in entry.events:
            if isinstance(event, Measurements):
                yield event
            elif isinstance(event, MergeEvent):
                yield from event.measurements


def _amends(event: Measurements) -> bool:
    return event.details is not None and any(d.status != "final" for d in event.details)
