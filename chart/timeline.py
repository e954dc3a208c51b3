"""One encounter's readings in time order, and the hourly values that the model reads.

What a timeline holds depends on which observations were sent, not on their order, their
repeats or the way in which they were cut into messages.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Set
from itertools import compress, takewhile
from typing import TYPE_CHECKING, NamedTuple

from chart.clock import HOUR_MS, MINUTE_MS
from chart.variables import VARIABLES

if TYPE_CHECKING:
    from chart.events import Comparator

# Readings this close together come from a monitor. Their median stands for them, so that one
# artefact does not become the hour's value.
BURST_MS = 10 * MINUTE_MS
BURST_READINGS = 5

_BLANK_HOUR = array("f", [math.nan] * len(VARIABLES))
_SCALES = [10**variable.decimals for variable in VARIABLES]


class Reading(NamedTuple):
    time_ms: int
    variable: int
    value: float
    result: int = 0
    comparator: Comparator | None = None
    text: str | None = None


class Timeline:
    """Readings are flat columns, since a worker holds many thousands of timelines.

    Whoever changes it raises `revision` first, so that `as_of` can undo later changes.
    """

    __slots__ = (
        "_comparators",
        "_newest_hour",
        "_removed",
        "_results",
        "_revisions",
        "_texts",
        "_times",
        "_values",
        "_variables",
        "latest_values",
        "removal_revision",
        "revision",
    )

    def __init__(self) -> None:
        self.revision = 0
        self.removal_revision = -1  # the last that corrected or retracted a reading
        # What `latest` gives for each variable, however old, or NaN: a quick first look.
        self.latest_values = _BLANK_HOUR[:]
        self._times = array("q")
        self._variables = bytearray()
        self._values = array("f")
        self._revisions = array("I")
        self._results: array[int] | None = None  # made when the first id comes
        self._texts: list[str | None] | None = None  # likewise
        self._comparators: dict[tuple[int, int, float], Comparator] = {}
        self._removed: list[tuple[Reading, int, int]] = []  # with the revisions that it spanned
        self._newest_hour: array[float] | None = None

    def __len__(self) -> int:
        return len(self._times)

    @property
    def newest_ms(self) -> int | None:
        return self._times[-1] if self._times else None

    @property
    def size_bytes(self) -> int:
        """Roughly, spare room in the columns included."""
        return len(self._times) * (21 if self._results is None else 30) + 200 * len(self._removed)

    @property
    def oldest_hour(self) -> int:
        return self._times[0] // HOUR_MS

    def add(self, time_ms: int, variables: bytes, values: list[float]) -> bool:
        """Add readings that have no id or comparator. False if all were there already."""
        times, count = self._times, len(variables)
        previous_ms = times[-1] if times else time_ms - 2 * HOUR_MS
        if time_ms - previous_ms <= BURST_MS or len(set(variables)) < count:
            if count == 1:
                return self.insert(time_ms, variables[0], values[0])
            added = False
            for variable, value in zip(variables, values, strict=False):
                added |= self.insert(time_ms, variable, value)
            return added
        # The usual case, in bulk: the newest readings, and part of no burst.
        times.fromlist([time_ms] * count)
        self._variables += variables
        self._values.fromlist(values)
        self._revisions.fromlist([self.revision] * count)
        if self._results is not None:
            self._results.fromlist([0] * count)
        if self._texts is not None:
            self._texts += [None] * count
        if time_ms // HOUR_MS > previous_ms // HOUR_MS:
            self._newest_hour = _BLANK_HOUR[:]
        latest = self.latest_values
        hour = self._newest_hour or latest
        for position, variable in enumerate(variables):
            hour[variable] = latest[variable] = values[position]
        return True

    def insert(
        self,
        time_ms: int,
        variable: int,
        value: float,
        result: int = 0,
        comparator: Comparator | None = None,
        text: str | None = None,
    ) -> bool:
        """Add one reading. False if it was there already."""
        times = self._times
        if result and self._results is None:
            self._results = array("Q", [0]) * len(times)
        if text and self._texts is None:
            self._texts = [None] * len(times)
        if comparator:
            self._comparators[time_ms, variable, round(value, VARIABLES[variable].decimals)] = (
                comparator
            )
        position = end = bisect_right(times, time_ms)
        # Values that share a time are kept sorted, so that their arrival order leaves no trace.
        start = bisect_left(times, time_ms, 0, end)
        while (end := self._variables.rfind(variable, start, end)) >= 0:
            (narrowed,) = array("f", [value])
            if self._values[end] > narrowed:
                position = end
            elif self._values[end] < narrowed:
                break
            elif (old := self._reading(end)).result == result and old.text == text:
                return False
            elif (old.text or "") > (text or ""):
                position = end

        hours_ahead = time_ms // HOUR_MS - times[-1] // HOUR_MS if times else 1
        times.insert(position, time_ms)
        self._variables.insert(position, variable)
        self._values.insert(position, value)
        self._revisions.insert(position, self.revision)
        if self._results is not None:
            self._results.insert(position, result)
        if self._texts is not None:
            self._texts.insert(position, text)

        if hours_ahead:
            self._newest_hour = _BLANK_HOUR[:] if hours_ahead > 0 else None
        latest = self._values[self._representative(self._variables.rfind(variable))]
        self.latest_values[variable] = latest
        if self._newest_hour is not None:
            self._newest_hour[variable] = latest
        return True

    def remove(self, reading: Reading) -> None:
        position = next(
            position
            for position in self._positions_at(reading.time_ms, reading.variable)
            if self._reading(position) == reading
        )
        self._removed.append((reading, self._revisions[position], self.revision))
        optional = self._results, self._texts
        for column in (self._times, self._variables, self._values, self._revisions, *optional):
            if column is not None:
                del column[position]
        self._newest_hour, self.removal_revision = None, self.revision
        self._note_latest(reading.variable)

    def latest(
        self, variable: int, since_ms: int | None = None, until_ms: int | None = None
    ) -> Reading | None:
        """A variable's newest reading between two times, or the median of the burst it ends."""
        times = self._times
        start = 0 if since_ms is None else bisect_left(times, since_ms)
        end = len(times) if until_ms is None else bisect_right(times, until_ms, start)
        newest = self._variables.rfind(variable, start, end)
        return None if newest < 0 else self._reading(self._representative(newest))

    def has_since(self, variable: int, since_ms: int) -> bool:
        newest = self._variables.rfind(variable)
        return newest >= 0 and self._times[newest] >= since_ms

    def newest_first(self, variable: int, since_ms: int) -> Iterator[Reading]:
        start, end = self._first_from(since_ms), len(self._times)
        while (end := self._variables.rfind(variable, start, end)) >= 0:
            yield self._reading(end)

    def newest_of(self, variables: Set[int]) -> int | None:
        """The time of the newest reading of any of these."""
        column, newest = self._variables, -1
        if column and column[-1] in variables:
            return self._times[-1]
        for variable in variables:
            if (position := column.rfind(variable, newest + 1)) >= 0:
                newest = position
                if self._times[newest] == self._times[-1]:
                    break
        return None if newest < 0 else self._times[newest]

    def at(self, time_ms: int, variable: int) -> list[Reading]:
        return [self._reading(position) for position in self._positions_at(time_ms, variable)]

    def removed(self) -> list[Reading]:
        """The readings that were corrected or retracted."""
        return [reading for reading, _, _ in self._removed]

    def withdrawn_since(self, revision: int) -> list[tuple[int, float]]:
        """For each reading removed after a revision, from and until when it had been the newest."""
        spans = []
        for reading, _, _ in takewhile(lambda gone: gone[2] > revision, reversed(self._removed)):
            following = self._variables.find(
                reading.variable, self._first_from(reading.time_ms + 1)
            )
            spans.append((reading.time_ms, math.inf if following < 0 else self._times[following]))
        return spans

    def of_result(self, result: int) -> list[Reading]:
        if self._results is None:
            return []
        # A byte search is far quicker than comparing the ids one by one.
        column, wanted = self._results.tobytes(), array("Q", [result]).tobytes()
        found, offset = [], -1
        while (offset := column.find(wanted, offset + 1)) >= 0:
            if offset % len(wanted) == 0:
                found.append(self._reading(offset // len(wanted)))
        return found

    def readings(self, since_ms: int | None = None) -> Iterator[Reading]:
        return map(self._reading, range(self._first_from(since_ms), len(self)))

    def hours(self, since_hour: int | None = None) -> Iterator[tuple[int, array[float]]]:
        """Each UTC clock hour that has readings, with a value per variable (NaN if unmeasured).

        Hours count from 1970. The arrays are only valid until the next change.
        """
        times = self._times
        start = self._first_from(None if since_hour is None else since_hour * HOUR_MS)
        while start < len(times):
            hour = times[start] // HOUR_MS
            if hour == times[-1] // HOUR_MS:
                yield hour, self.newest_hour()
                return
            end = bisect_left(times, (hour + 1) * HOUR_MS, start)
            yield hour, self._summarise(start, end)
            start = end

    def newest_hour(self) -> array[float]:
        if self._newest_hour is None:
            start = self._first_from(self._times[-1] // HOUR_MS * HOUR_MS)
            self._newest_hour = self._summarise(start, len(self))
        return self._newest_hour

    def representative(self, hour: int, variable: int) -> Reading | None:
        """The reading whose value `hours` gives for this hour and variable."""
        return self.latest(variable, hour * HOUR_MS, (hour + 1) * HOUR_MS - 1)

    def as_of(self, revision: int, since_ms: int, until_ms: int | None = None) -> Timeline:
        """A copy as it stood at a revision, with only the readings between two times."""
        past = Timeline()
        past._comparators = dict(self._comparators)
        end = len(self) if until_ms is None else self._first_from(until_ms + 1)
        start, revisions = self._first_from(since_ms), self._revisions
        while end > start and revisions[end - 1] > revision:
            end -= 1
        past._times, past._values = self._times[start:end], self._values[start:end]
        past._variables = self._variables[start:end]
        past._texts = self._texts and self._texts[start:end]
        if max(revisions[start:end], default=0) > revision:  # late readings have come in between
            kept = [added <= revision for added in revisions[start:end]]
            past._times = array("q", compress(past._times, kept))
            past._values = array("f", compress(past._values, kept))
            past._variables = bytearray(compress(past._variables, kept))
            past._texts = past._texts and list(compress(past._texts, kept))
        past._revisions = array("I", [0]) * len(past)
        for variable in set(past._variables):
            past._note_latest(variable)
        for reading, added, removed in self._removed:
            wanted = since_ms <= reading.time_ms <= (math.inf if until_ms is None else until_ms)
            if wanted and added <= revision < removed:
                past.insert(*reading)
        return past

    def _note_latest(self, variable: int) -> None:
        newest = self._variables.rfind(variable)
        value = math.nan if newest < 0 else self._values[self._representative(newest)]
        self.latest_values[variable] = value

    def _first_from(self, time_ms: int | None) -> int:
        return 0 if time_ms is None else bisect_left(self._times, time_ms)

    def _positions_at(self, time_ms: int, variable: int) -> list[int]:
        same_time = range(self._first_from(time_ms), self._first_from(time_ms + 1))
        return [position for position in same_time if self._variables[position] == variable]

    def _reading(self, position: int) -> Reading:
        time_ms, variable = self._times[position], self._variables[position]
        scale = _SCALES[variable]  # rounding undoes the error of keeping a value in 32 bits
        value = round(self._values[position] * scale) / scale
        result = 0 if self._results is None else self._results[position]
        comparators = self._comparators
        comparator = comparators.get((time_ms, variable, value)) if comparators else None
        text = self._texts[position] if self._texts else None
        # In half the time that calling Reading takes.
        return tuple.__new__(Reading, (time_ms, variable, value, result, comparator, text))

    def _summarise(self, start: int, end: int) -> array[float]:
        hour = _BLANK_HOUR[:]
        for variable in set(self._variables[start:end]):
            newest = self._variables.rfind(variable, start, end)
            hour[variable] = self._values[self._representative(newest)]
        return hour

    def _representative(self, newest: int) -> int:
        """The position of the median of the burst that ends at `newest`: always a real reading."""
        times, values, variables = self._times, self._values, self._variables
        variable, since_ms = variables[newest], times[newest] - BURST_MS
        position = variables.rfind(variable, 0, newest)
        if position < 0 or times[position] < since_ms:
            return newest
        burst, last = [newest], newest
        while position >= 0 and times[position] >= since_ms:
            if times[position] != times[last] or values[position] != values[last]:
                burst.append(last := position)
                if len(burst) == BURST_READINGS:
                    break
            position = variables.rfind(variable, 0, position)
        if len(burst) % 2 == 0:
            burst.pop()
        return sorted(burst, key=values.__getitem__)[len(burst) // 2]
