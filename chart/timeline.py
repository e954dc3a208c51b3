"""One encounter's readings in time order, and the hourly values that the model reads.

What a timeline holds depends on which observations were sent, not on their order, their
repeats or the way in which they were cut into messages.
"""

from __future__ import annotations

import math
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Set
from copy import copy
from operator import itemgetter
from typing import NamedTuple

from chart.clock import HOUR_MS, MINUTE_MS
from chart.events import Comparator
from chart.variables import CARE_IDS, VARIABLES

# Readings this close together come from a monitor. Their median stands for them, so that one
# artefact does not become the hour's value.
BURST_MS = 10 * MINUTE_MS
BURST_READINGS = 5

_MIDDLE = BURST_READINGS // 2
_pack_time = struct.Struct("q").pack
_BLANK_HOUR = array("f", [math.nan] * len(VARIABLES))
_SCALES = [10.0**variable.decimals for variable in VARIABLES]


class Reading(NamedTuple):
    time_ms: int
    variable: int
    value: float
    result: int = 0
    comparator: Comparator | None = None
    text: str | None = None


class Columns(NamedTuple):
    """Readings in time order. They are flat, since a worker holds many thousands of timelines."""

    times: array[int]
    variables: bytearray
    values: array[float]
    results: array[int]  # empty until the first id comes
    comparators: dict[tuple[int, int, float], Comparator]  # by time, variable and value
    texts: list[str | None]  # empty until the first text comes


# A revision, a position, and how many readings were added there, the one that was removed, or the
# columns that were replaced.
_Change = tuple[int, int, int | Reading | Columns]


class Timeline:
    """Whoever changes it raises `revision` first, so that `as_of` can undo later changes."""

    __slots__ = (
        "_changes",
        "_comparators",
        "_newest_hour",
        "_results",
        "_texts",
        "_times",
        "_values",
        "_variables",
        "latest_values",
        "newest_ms",
        "removal_revision",
        "revision",
    )

    def __init__(self, columns: Columns | None = None) -> None:
        self.revision = 0
        self.removal_revision = -1  # the last that corrected or retracted a reading
        self._changes: list[_Change] = []
        self._adopt(columns or Columns(array("q"), bytearray(), array("f"), array("Q"), {}, []))

    def _adopt(self, columns: Columns) -> None:
        self._times, self._variables, self._values = columns[:3]
        self._results, self._comparators, self._texts = columns[3:]
        self.newest_ms: int | None = self._times[-1] if self._times else None
        self._newest_hour: array[float] | None = None
        # What `latest` gives for each variable, however old, or NaN: a quick first look.
        self.latest_values = _BLANK_HOUR[:]
        rest = bytes(self._variables)
        while rest:
            self._note_latest(rest[0])
            rest = rest.translate(None, rest[:1])

    def __len__(self) -> int:
        return len(self._times)

    @property
    def size_bytes(self) -> int:
        """Roughly, spare room in the columns included."""
        return 15 * len(self._times) + 9 * (len(self._results) + len(self._texts))

    @property
    def oldest_hour(self) -> int:
        return self._times[0] // HOUR_MS

    @property
    def columns(self) -> Columns:
        """Its own, to be read and not changed."""
        required = self._times, self._variables, self._values
        return Columns(*required, self._results, self._comparators, self._texts)

    def replace(self, columns: Columns) -> None:
        self._changes.append((self.revision, 0, self.columns))
        self._adopt(columns)

    def settle(self) -> None:
        """Forget the changes so far: no earlier revision will be asked for."""
        self._changes.clear()

    def add(
        self, time_ms: int, variables: bytes, values: list[float], results: list[int] | None = None
    ) -> bool:
        """Add readings that have no comparator or text. False if all were there already."""
        times, count, previous_ms = self._times, len(variables), self.newest_ms
        if previous_ms is None:
            previous_ms = time_ms - 2 * HOUR_MS
        if time_ms <= previous_ms or len(set(variables)) < count:
            if count == 1 and not results:
                return self.insert(time_ms, variables[0], values[0])
            added = False
            for reading in zip(variables, values, results or bytes(count), strict=False):
                added |= self.insert(time_ms, *reading)
            return added
        # The usual case, in bulk: the newest readings.
        start = len(times)
        self._changes.append((self.revision, start, count))
        self.newest_ms = time_ms
        times.frombytes(_pack_time(time_ms) * count)
        self._variables += variables
        self._values.fromlist(values)
        if results or self._results:
            self._results = self._results or array("Q", [0]) * start
            self._results.fromlist(results or [0] * count)
        if self._texts:
            self._texts += [None] * count
        if time_ms // HOUR_MS > previous_ms // HOUR_MS:
            self._newest_hour = _BLANK_HOUR[:]
        if time_ms - previous_ms <= BURST_MS:
            values = self._medians(start, start + count)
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
        times, results, texts = self._times, self._results, self._texts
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
        self._changes.append((self.revision, position, 1))
        if result or results:
            results = self._results = results or array("Q", [0]) * len(times)
            results.insert(position, result)
        if text or texts:
            texts = self._texts = texts or [None] * len(times)
            texts.insert(position, text)
        times.insert(position, time_ms)
        self._variables.insert(position, variable)
        self._values.insert(position, value)
        self.newest_ms = times[-1]

        if hours_ahead:
            self._newest_hour = _BLANK_HOUR[:] if hours_ahead > 0 else None
        newest = self._variables.rfind(variable)
        if times[newest] - time_ms > BURST_MS:
            return True
        latest = self._values[self._representative(newest)]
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
        self._changes.append((self.revision, position, reading))
        _delete(self.columns, slice(position, position + 1))
        self.newest_ms = self._times[-1] if self._times else None
        self._newest_hour, self.removal_revision = None, self.revision
        self._note_latest(reading.variable)

    def latest(
        self, variable: int, since_ms: int | None = None, until_ms: int | None = None
    ) -> Reading | None:
        """A variable's newest reading between two times, or the median of the burst it ends."""
        times, variables = self._times, self._variables
        end = len(times) if until_ms is None else bisect_right(times, until_ms)
        newest = variables.rfind(variable, 0, end)
        if newest < 0 or (since_ms is not None and times[newest] < since_ms):
            return None
        previous = variables.rfind(variable, 0, newest)
        if previous >= 0 and times[newest] - times[previous] <= BURST_MS:
            newest = self._representative(newest)
        return self._reading(newest)

    def has_since(self, variable: int, since_ms: int) -> bool:
        newest = self._variables.rfind(variable)
        return newest >= 0 and self._times[newest] >= since_ms

    def count_since(self, since_ms: int) -> int:
        return len(self._times) - self._first_from(since_ms)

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
        """The readings that were corrected or retracted since it was last settled."""
        return [change for _, _, change in self._changes if isinstance(change, Reading)]

    def withdrawn_since(self, revision: int) -> list[tuple[int, float]]:
        """For each reading removed after a revision, from and until when it had been the newest."""
        spans = []
        for _, _, gone in self._changes[self._first_change_after(revision) :]:
            if isinstance(gone, Reading):
                after = self._variables.find(gone.variable, self._first_from(gone.time_ms + 1))
                spans.append((gone.time_ms, math.inf if after < 0 else self._times[after]))
        return spans

    def of_result(self, result: int) -> list[Reading]:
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
        changes, columns = self._changes, self.columns
        first = end = self._first_change_after(revision)
        while end < len(changes):
            if isinstance(replaced := changes[end][2], Columns):
                columns = replaced
                break
            end += 1
        columns = Columns(*map(copy, columns))  # type: ignore[arg-type]
        for _, position, change in reversed(changes[first:end]):
            if isinstance(change, Reading):
                _put_back(columns, position, change)
            elif isinstance(change, int):
                _delete(columns, slice(position, position + change))
        if until_ms is not None:
            _delete(columns, slice(bisect_right(columns.times, until_ms), None))
        _delete(columns, slice(bisect_left(columns.times, since_ms)))
        return Timeline(columns)

    def _first_change_after(self, revision: int) -> int:
        return bisect_right(self._changes, revision, key=itemgetter(0))

    def _medians(self, start: int, end: int) -> list[float]:
        """What stands for each reading of one time, all of different variables."""
        times, values, count = self._times, self._values, end - start
        variables, first = self._variables[start:end], end - BURST_READINGS * count
        # A monitor sends the same set each time, so a variable's burst lies at equal steps.
        if (
            self._variables.endswith(variables * BURST_READINGS, 0, end)
            and times[start] - times[first] <= BURST_MS
            and (starts := times[first:end:count]) == times[first + count - 1 : end : count]
            and len(set(starts)) == BURST_READINGS
            and CARE_IDS.isdisjoint(variables)
        ):
            burst = values[first:end].tolist()
            return [sorted(burst[n::count])[_MIDDLE] for n in range(count)]
        return [values[self._representative(n)] for n in range(start, end)]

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
        value = (self._values[position] * scale + 0.5) // 1 / scale
        result = self._results[position] if self._results else 0
        comparators = self._comparators
        comparator = comparators.get((time_ms, variable, value)) if comparators else None
        text = self._texts[position] if self._texts else None
        # In half the time that calling Reading takes.
        return tuple.__new__(Reading, (time_ms, variable, value, result, comparator, text))

    def _summarise(self, start: int, end: int) -> array[float]:
        hour, variables = _BLANK_HOUR[:], self._variables
        last = bisect_left(self._times, self._times[end - 1], start, end)
        if len(set(done := variables[last:end])) == len(done):
            for variable, value in zip(done, self._medians(last, end), strict=True):
                hour[variable] = value
        else:
            done.clear()
        for variable in set(variables[start:end].translate(None, bytes(done))):
            hour[variable] = self._values[
                self._representative(variables.rfind(variable, start, end))
            ]
        return hour

    def _representative(self, newest: int) -> int:
        """The position of the median of the burst that ends at `newest`: always a real reading."""
        times, values, variables = self._times, self._values, self._variables
        variable, since_ms = variables[newest], times[newest] - BURST_MS
        position = variables.rfind(variable, 0, newest)
        if position < 0 or times[position] < since_ms or variable in CARE_IDS:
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


def _delete(columns: Columns, part: slice) -> None:
    times, variables, values, results, _, texts = columns
    del times[part], variables[part], values[part], results[part], texts[part]


def _put_back(columns: Columns, position: int, reading: Reading) -> None:
    times, variables, values, results, _, texts = columns
    if results or (reading.result and not times):
        results.insert(position, reading.result)
    if texts or (reading.text and not times):
        texts.insert(position, reading.text)
    times.insert(position, reading.time_ms)
    variables.insert(position, reading.variable)
    values.insert(position, reading.value)
