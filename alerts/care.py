"""What the clinicians have done, as the chart records it. Nothing here prescribes."""

from collections.abc import Iterable, Iterator
from math import isnan
from typing import Literal, NamedTuple

from alerts.screen.organs import HIGH_LACTATE, LACTATE
from chart.clock import DAY_MS, HOUR_MS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME

ANTIBIOTIC, BLOOD_CULTURE = BY_NAME["Antibiotic"].id, BY_NAME["BloodCulture"].id
_TREATMENTS = (ANTIBIOTIC, BLOOD_CULTURE, BY_NAME["Fluids"].id, BY_NAME["Vasopressor"].id)
_COMFORT_CARE = BY_NAME["ComfortCare"].id

ClockStep = Literal["lactate", "blood_culture", "antibiotic", "repeat_lactate"]

# How long before an episode each still counts as done for it.
_STEPS: dict[ClockStep, tuple[int, int]] = {
    "lactate": (LACTATE, 6 * HOUR_MS),
    "blood_culture": (BLOOD_CULTURE, DAY_MS),
    "antibiotic": (ANTIBIOTIC, DAY_MS),
}
CLOCK_VARIABLES = frozenset(variable for variable, _ in _STEPS.values())
CLOCK_LOOK_BACK_MS = DAY_MS


class Care(NamedTuple):
    """The last time that each treatment was given, and the order for comfort care if it stands."""

    antibiotic: Reading | None = None
    blood_culture: Reading | None = None
    fluids: Reading | None = None
    vasopressor: Reading | None = None
    comfort_care: Reading | None = None

    def since(self, time_ms: int) -> "Care":
        return Care(*(done if done and done.time_ms >= time_ms else None for done in self))

    def given(self, now_ms: int) -> list[Reading]:
        """The treatments of the last day."""
        return [done for done in self.since(now_ms - DAY_MS)[: len(_TREATMENTS)] if done]


NO_CARE = Care()


def read_care(timeline: Timeline) -> Care:
    values, since_ms = timeline.latest_values(), (timeline.newest_ms or 0) - DAY_MS
    if all(isnan(values[variable]) for variable in (*_TREATMENTS, _COMFORT_CARE)):
        return NO_CARE
    given = (
        next((dose for dose in timeline.newest_first(variable, since_ms) if dose.value), None)
        for variable in _TREATMENTS
    )
    order = next(timeline.newest_first(_COMFORT_CARE, timeline.oldest_hour * HOUR_MS), None)
    # Of a start and an end at one time, the end stands: the safe error is to page.
    stands = order and all(same.value for same in timeline.at(order.time_ms, _COMFORT_CARE))
    return Care(*given)._replace(comfort_care=order if stands else None)


class ClockEntry(NamedTuple):
    step: ClockStep
    done: Reading | None  # None while it is still due

    @property
    def label(self) -> str:
        return self.step.replace("_", " ").capitalize()


def treatment_clock(readings: Iterable[Reading], opened_ms: int) -> list[ClockEntry]:
    """What has been done for an episode, and what has not. `readings` may be of any variables.

    What stood when the episode opened counts, or else the first since.
    """
    charted = sorted((r for r in readings if r.variable in CLOCK_VARIABLES), key=_by_time)

    def since(variable: int, since_ms: int) -> Iterator[Reading]:
        return (r for r in charted if r.variable == variable and r.time_ms >= since_ms and r.value)

    entries = []
    for step, (variable, before_ms) in _STEPS.items():
        found = list(since(variable, opened_ms - before_ms))
        before = [reading for reading in found if reading.time_ms <= opened_ms]
        entries.append(ClockEntry(step, before[-1] if before else next(iter(found), None)))
    first = entries[0].done
    if first and (high := next(filter(_is_high, since(LACTATE, first.time_ms)), None)):
        entries.append(ClockEntry("repeat_lactate", next(since(LACTATE, high.time_ms + 1), None)))
    return entries


def _by_time(reading: Reading) -> tuple[int, float]:
    return reading.time_ms, reading.value


def _is_high(lactate: Reading) -> bool:
    if lactate.comparator is None:
        return lactate.value > HIGH_LACTATE
    return lactate.comparator[0] == ">" and lactate.value >= HIGH_LACTATE
