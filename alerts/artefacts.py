"""Spots one false monitor reading: a vital sign that leaps while the others stay as they were."""

from msgspec import Struct

from chart.clock import HOUR_MS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME, VARIABLES

# The change between two readings that is more often a loose probe or a bent arm than the patient.
_LEAP_BY_NAME = {"HR": 30, "Resp": 9, "O2Sat": 6, "Temp": 1.5, "SBP": 22, "MAP": 16, "DBP": 18}
_LEAPS = {BY_NAME[name].id: leap for name, leap in _LEAP_BY_NAME.items()}
_ONE_CUFF = frozenset(BY_NAME[name].id for name in ("SBP", "MAP", "DBP"))
_CONFIRMING_SHARE = 0.45  # of a leap, in another vital sign
_COMPARED_MS = 8 * HOUR_MS  # a vital sign that was last taken before this is as if first taken

MONITORED = frozenset(_LEAPS)


class Leap(Struct, frozen=True, gc=False):
    before: Reading
    after: Reading
    size: float  # 1 or more is a leap


def lone_leap(timeline: Timeline, patience_ms: int) -> Leap | None:
    """A leap that nothing bears out, if the next reading is to be expected within `patience_ms`."""
    since_ms = (timeline.newest_ms or 0) - patience_ms
    changes = [c for variable in _LEAPS if (c := _worsening(timeline, variable, since_ms))]
    leap = max(changes, key=lambda change: change.size, default=None)
    if leap is None or leap.size < 1 or leap.after.time_ms - leap.before.time_ms > patience_ms:
        return None
    variable = leap.after.variable
    same_probe = _ONE_CUFF if variable in _ONE_CUFF else {variable}
    borne_out = any(
        other.after.variable not in same_probe
        and other.after.time_ms > leap.before.time_ms
        and other.size >= _CONFIRMING_SHARE
        for other in changes
    )
    return None if borne_out else leap


def _worsening(timeline: Timeline, variable: int, since_ms: int) -> Leap | None:
    """A variable's newest change, if it was recent and led away from the normal range."""
    readings = timeline.newest_first(variable, since_ms - _COMPARED_MS)
    after, (low, high) = next(readings, None), VARIABLES[variable].normal
    if after is None or after.time_ms < since_ms or low <= after.value <= high:
        return None
    before = next(readings, None) or Reading(0, variable, (low + high) / 2)  # a first is trusted
    change = after.value - before.value
    return Leap(before, after, (change if after.value > high else -change) / _LEAPS[variable])
