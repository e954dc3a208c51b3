"""Spares a long run of late or amended readings a rerun of the network for each message.

A message is passed over only if all that it changed has expired or has newer readings in its
place, and another late one of that encounter follows in the batch. It is charted and screened like
any other, and keeps the risk from before it. The last of the run gets one rerun for them all.
A long chain of merges likewise gets one, for the encounter that is left.
"""

from collections.abc import Sequence
from functools import cached_property

from chart.clock import HOUR_MS
from chart.events import ANY_VARIABLE, AdtEvent, Measurements
from chart.timeline import Timeline
from stream.engine.encounter import HistoryEvent

# Until an encounter's reruns in one batch have gone over so many readings, none is put off.
_FREE_READINGS = 4096
_EXPIRED_MS = 73 * HOUR_MS  # no shipped network holds a value for longer


class Reruns:
    def __init__(self, events: Sequence[HistoryEvent]) -> None:
        self._events = events
        self._reread: dict[Timeline, int] = {}
        self.owed: dict[Timeline, int] = {}  # the earliest time that changed

    def put_off(
        self,
        position: int,
        timeline: Timeline,
        changed_from_ms: int,
        withdrawn: Sequence[tuple[int, float]],
    ) -> bool:
        """Whether the event at a position in the batch goes without a risk of its own."""
        event, open_hour_ms = self._events[position], _hour_of(timeline.newest_ms or 0)
        if changed_from_ms >= open_hour_ms:
            return False
        reread = self._reread.get(timeline, 0) + timeline.count_since(changed_from_ms)
        self._reread[timeline] = reread
        if reread <= _FREE_READINGS:
            return False
        following = self._following[position]
        if type(event) is not Measurements:
            return type(following) is AdtEvent and following.into is not None
        if not _is_late(following, open_hour_ms):
            return False
        expired_ms, later_ms = open_hour_ms - _EXPIRED_MS, _hour_of(event.time_ms) + HOUR_MS
        if any(at_ms >= expired_ms and until_ms >= open_hour_ms for at_ms, until_ms in withdrawn):
            return False
        return event.time_ms < expired_ms or all(
            variable == ANY_VARIABLE or timeline.has_since(variable, later_ms)
            for variable in event.variables
        )

    def note_merge(self, source: Timeline, target: Timeline) -> None:
        self._reread[target] = self._reread.get(target, 0) + self._reread.get(source, 0)
        self.owed.pop(source, None)

    @cached_property
    def _following(self) -> list[HistoryEvent | None]:
        """For each event, its encounter's next; for a merge, that of the encounter that is left."""
        following, nearest = [], dict[str, HistoryEvent]()
        for event in reversed(self._events):
            into = event.into if type(event) is AdtEvent else None
            following.append(nearest.get(into or event.encounter_id))
            nearest[event.encounter_id] = event
        return following[::-1]


def _is_late(event: HistoryEvent | None, open_hour_ms: int) -> bool:
    return type(event) is Measurements and (
        event.time_ms < open_hour_ms or any(d.status != "final" for d in event.details or ())
    )


def _hour_of(time_ms: int) -> int:
    return time_ms - time_ms % HOUR_MS
