"""A set of vital signs that comes in several messages. Half a set mixes new and old values."""

from collections.abc import Iterable

from alerts.artefacts import MONITORED
from alerts.episode import SAME_SET_MS
from chart.clock import HOUR_MS
from chart.timeline import Timeline
from chart.variables import VARIABLES

_PREVIOUS_SET_MS = 12 * HOUR_MS


def is_unfinished(timeline: Timeline, vitals_ms: int, variables: Iterable[int]) -> bool:
    """Whether the set of a time still lacks one of these that the set before it had."""
    began_ms = vitals_ms - SAME_SET_MS
    since_ms = began_ms - _PREVIOUS_SET_MS
    earlier = filter(None, (timeline.latest(v, since_ms, began_ms - 1) for v in MONITORED))
    previous_ms = max((reading.time_ms for reading in earlier), default=None)
    return previous_ms is not None and any(
        timeline.has_since(variable, previous_ms - SAME_SET_MS)
        and not timeline.has_since(variable, began_ms)
        for variable in variables
    )


def is_normal(timeline: Timeline, vitals_ms: int) -> bool:
    """Whether all that has come of the set of a time is within its normal range."""
    for variable in MONITORED:
        low, high = VARIABLES[variable].normal
        reading = timeline.latest(variable, vitals_ms - SAME_SET_MS)
        if reading and not low <= reading.value <= high:
            return False
    return True
