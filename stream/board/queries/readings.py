"""A chart's readings as a patient's page lists them."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from alerts.care import CLOCK_LOOK_BACK_MS, treatment_clock
from alerts.episode import Episode
from chart.chart import Chart
from chart.clock import to_datetime
from chart.timeline import Reading
from chart.variables import CARE_IDS, VARIABLES
from stream.board.queries.history import History
from stream.board.queries.views import (
    Amendment,
    CareEvent,
    ClockItem,
    Measured,
    Point,
    Series,
    TreatmentClock,
)

_MEASUREMENT = attrgetter("time_ms", "variable", "value")
_MAX_AMENDMENTS = 100
_CHARTED_EACH_TIME = ("Antibiotic", "BloodCulture", "Culture", "Fluids")


class Record(NamedTuple):
    risks: list[Point]
    series: list[Series]
    amendments: list[Amendment]
    care: list[CareEvent]
    clock: TreatmentClock | None


def record_of(episode: Episode, histories: Sequence[History], since_ms: int) -> Record:
    """One chart is made of all the histories, since a correction may follow a merge."""
    chart = Chart()
    for history in histories:
        for event in history.measurements:
            chart.apply(event)
    readings = list(chart.timeline.readings(since_ms))
    removed = [reading for reading in chart.timeline.removed() if reading.time_ms >= since_ms]
    risks = {at: risk for history in histories for at, risk in history.risks if at >= since_ms}
    return Record(
        [Point(to_datetime(at), risk) for at, risk in sorted(risks.items())],
        _series(readings),
        _amendments(removed, readings),
        _care_events(readings),
        _clock(episode, readings, since_ms),
    )


def _care_events(readings: Sequence[Reading]) -> list[CareEvent]:
    """Each dose and culture, and each change in what goes on, however often that is charted."""
    events = []
    going_on: defaultdict[int, dict[str | None, float]] = defaultdict(dict)  # each by its drug
    for reading in sorted((r for r in readings if r.variable in CARE_IDS), key=_MEASUREMENT):
        name, standing = VARIABLES[reading.variable].name, going_on[reading.variable]
        before = standing.copy()
        if reading.value:
            standing[reading.text] = reading.value
        elif standing.pop(reading.text, None) is None and (not reading.text or None in standing):
            standing.clear()  # the start or the end names no drug
        if reading.value if name in _CHARTED_EACH_TIME else standing != before:
            events.append(CareEvent(name, _measured(reading)))
    return events


def _clock(episode: Episode, readings: Sequence[Reading], since_ms: int) -> TreatmentClock | None:
    """None if readings from `since_ms` on could not show all that was done."""
    opened_ms = episode.raised_on.time_ms if episode.raised_on else episode.paged_ms
    if not episode.open or opened_ms is None or opened_ms - CLOCK_LOOK_BACK_MS < since_ms:
        return None
    items = [
        ClockItem(entry.step, entry.label, _measured(entry.done) if entry.done else None)
        for entry in treatment_clock(readings, opened_ms)
    ]
    return TreatmentClock(to_datetime(opened_ms), items)


def _series(readings: Sequence[Reading]) -> list[Series]:
    measured: defaultdict[int, list[Measured]] = defaultdict(list)
    for reading in readings:
        measured[reading.variable].append(_measured(reading))
    return [
        Series(v.name, v.label, v.unit, v.bedside, v.normal, measured[v.id])
        for v in VARIABLES
        if v.id in measured and not v.care
    ]


def _amendments(removed: Sequence[Reading], current: Sequence[Reading]) -> list[Amendment]:
    """A reading that is gone was corrected if another has its id or its time, else withdrawn."""
    if not removed:
        return []
    by_result = {(r.variable, r.result): r for r in current if r.result}
    by_time = {(r.variable, r.time_ms): r for r in current}
    amendments = []
    distinct = {_MEASUREMENT(reading): reading for reading in removed}
    for was in sorted(distinct.values(), key=_MEASUREMENT)[-_MAX_AMENDMENTS:]:
        now = by_result.get((was.variable, was.result)) or by_time.get((was.variable, was.time_ms))
        if now is None or _MEASUREMENT(now) != _MEASUREMENT(was):  # else it was corrected back
            name = VARIABLES[was.variable].name
            amendments.append(Amendment(name, _measured(was), _measured(now) if now else None))
    return amendments


def _measured(reading: Reading) -> Measured:
    return Measured(to_datetime(reading.time_ms), reading.value, reading.comparator, reading.text)
