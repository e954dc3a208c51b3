"""What the clinicians have done, as the chart records it. Nothing here prescribes."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from alerts.screen.organs import HIGH_LACTATE, LACTATE
from chart.clock import DAY_MS, HOUR_MS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME

ANTIBIOTIC, BLOOD_CULTURE = BY_NAME["Antibiotic"].id, BY_NAME["BloodCulture"].id
_ACTS = (ANTIBIOTIC, BLOOD_CULTURE, BY_NAME["Fluids"].id)
_STATES = tuple(BY_NAME[name].id for name in ("Vasopressor", "ComfortCare"))
_EVER_MS = -(2**62)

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
    """The last time that each thing was done, and what is still going on."""

    antibiotic: Reading | None = None
    blood_culture: Reading | None = None
    fluids: Reading | None = None
    vasopressor: Reading | None = None
    comfort_care: Reading | None = None


def read_care(timeline: Timeline) -> Care:
    since_ms = (timeline.newest_ms or 0) - DAY_MS
    acts = (next((r for r in timeline.newest_first(v, since_ms) if r.value), None) for v in _ACTS)
    states = (next(timeline.newest_first(variable, _EVER_MS), None) for variable in _STATES)
    return Care(*acts, *(state if state and state.value else None for state in states))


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
