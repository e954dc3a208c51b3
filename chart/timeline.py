"""One encounter's readings in time order, and the hourly values that the model reads.

What a timeline holds depends on which observations were sent, not on their order, their
repeats or the way in which they were cut into messages.
"""

from __future__ import annotations

import math
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Set
from functools import lru_cache
from math import floor
from operator import itemgetter

from msgspec import Struct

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


class Reading(Struct, frozen=True, order=True, array_like=True, gc=False):
    time_ms: int
    variable: int
    value: float
    result: int = 0
    comparator: Comparator | None = None
    text: str | None = None


class Columns(Struct, frozen=True, gc=False):
    """Readings in time order. They are flat, since a worker holds many thousands of timelines."""

    times: array[int]
    variables: bytearray
    values: array[float]
    results: array[int]  # empty until the first id comes
    comparators: dict[tuple[int, int, float], Comparator]  # by time, variable and value
    texts: list[str | None]  # empty until the first text comes

    def part(self, start: int, end: int | None = None) -> Columns:
        """A copy."""
        rows = slice(start, end)
        return Columns(
            self.times[rows],
            self.variables[rows],
            self.values[rows],
            self.results[rows],
            self.comparators.copy(),
            self.texts[rows],
        )

    def delete(self, position: int, count: int) -> None:
        for column in (self.times, self.variables, self.values, self.results, self.texts):
            del column[position : position + count]

    def put_back(self, position: int, reading: Reading) -> None:
        if self.results or (reading.result and not self.times):
            self.results.insert(position, reading.result)
        if self.texts or (reading.text and not self.times):
            self.texts.insert(position, reading.text)
        self.times.insert(position, reading.time_ms)
        self.variables.insert(position, reading.variable)
        self.values.insert(position, reading.value)


# A revision, a position, and how many readings were added there, the one that was removed, or the
# columns that were replaced.
_Change = tuple[int, int, int | Reading | Columns]
_REVISION = itemgetter(0)


class Timeline:
    """Whoever changes it raises `revision` first, so that `as_of` can undo later changes."""

    __slots__ = (
        "_changes",
        "_comparators",
        "_latest_values",
        "_newest_hour",
        "_results",
        "_rewrite_revision",
        "_texts",
        "_times",
        "_values",
        "_variables",
        "newest_ms",
        "removal_revision",
        "revision",
    )

    def __init__(self, columns: Columns | None = None) -> None:
        self.revision = 0
        self.removal_revision = -1  # the last that corrected or retracted a reading
        self._rewrite_revision = -1  # the last that did more than add readings at the end
        self._changes: list[_Change] = []
        self._adopt(columns or Columns(array("q"), bytearray(), array("f"), array("Q"), {}, []))

    def _adopt(self, columns: Columns) -> None:
        self._times, self._variables = columns.times, columns.variables
        self._values, self._results = columns.values, columns.results
        self._comparators, self._texts = columns.comparators, columns.texts
        self.newest_ms: int | None = self._times[-1] if self._times else None
        # These two are worked out when first asked for, and kept up from then on.
        self._newest_hour: array[float] | None = None
        self._latest_values: array[float] | None = None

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
        return Columns(
            self._times,
            self._variables,
            self._values,
            self._results,
            self._comparators,
            self._texts,
        )

    def replace(self, columns: Columns) -> None:
        self._changes.append((self.revision, 0, self.columns))
        self._rewrite_revision = self.revision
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
        if time_ms <= previous_ms or (pack_values := _packer_if_distinct(variables)) is None:
            if count == 1 and not results:
                return self.insert(time_ms, variables[0], values[0])
            added = False
            for reading in zip(variables, values, results or bytes(count), strict=False):
                added |= self.insert(time_ms, *reading)
            return added
        # The usual case, in bulk: the newest readings.
        start, latest = len(times), self.latest_values()
        self._changes.append((self.revision, start, count))
        self.newest_ms = time_ms
        times.frombytes(_pack_time(time_ms) * count)
        self._variables += variables
        self._values.frombytes(pack_values(*values))
        if results or self._results:
            self._results = self._results or array("Q", [0]) * start
            self._results.fromlist(results or [0] * count)
        if self._texts:
            self._texts += [None] * count
        if time_ms // HOUR_MS > previous_ms // HOUR_MS:
            self._newest_hour = _BLANK_HOUR[:]
        if time_ms - previous_ms <= BURST_MS:
            values = self._medians(start, start + count)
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
        if position < len(times):
            self._rewrite_revision = self.revision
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
        if self._latest_values is not None:
            self._latest_values[variable] = latest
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
        self.columns.delete(position, 1)
        self.newest_ms = self._times[-1] if self._times else None
        self._newest_hour = None
        self.removal_revision = self._rewrite_revision = self.revision
        if self._latest_values is not None:
            self._latest_values[reading.variable] = self._latest_value(reading.variable)

    def latest_values(self) -> array[float]:
        """What `latest` gives for each variable, however old, or NaN: a quick first look."""
        if self._latest_values is None:
            self._latest_values, rest = _BLANK_HOUR[:], bytes(self._variables)
            while rest:
                self._latest_values[rest[0]] = self._latest_value(rest[0])
                rest = rest.translate(None, rest[:1])
        return self._latest_values

    def latest(
        self, variable: int, since_ms: int | None = None, until_ms: int | None = None
    ) -> Reading | None:
        """A variable's newest reading between two times, or the median of the burst it ends."""
        times, variables = self._times, self._variables
        if until_ms is None:
            newest = variables.rfind(variable)
        else:
            newest = variables.rfind(variable, 0, bisect_right(times, until_ms))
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
        position = self._variables.rfind(variable)
        while position >= 0 and self._times[position] >= since_ms:
            yield self._reading(position)
            position = self._variables.rfind(variable, 0, position)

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
        first = self._first_change_after(revision)
        if revision < self._rewrite_revision:
            columns = _undone(columns, changes[first:])
            end = len(columns.times)
        else:
            end = changes[first][1] if first < len(changes) else len(columns.times)
        if until_ms is not None:
            end = bisect_right(columns.times, until_ms, 0, end)
        return Timeline(columns.part(bisect_left(columns.times, since_ms, 0, end), end))

    def _first_change_after(self, revision: int) -> int:
        return bisect_right(self._changes, revision, key=_REVISION)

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

    def _latest_value(self, variable: int) -> float:
        newest = self._variables.rfind(variable)
        return math.nan if newest < 0 else self._values[self._representative(newest)]

    def _first_from(self, time_ms: int | None) -> int:
        return 0 if time_ms is None else bisect_left(self._times, time_ms)

    def _positions_at(self, time_ms: int, variable: int) -> list[int]:
        same_time = range(self._first_from(time_ms), self._first_from(time_ms + 1))
        return [position for position in same_time if self._variables[position] == variable]

    def _reading(self, position: int) -> Reading:
        time_ms, variable = self._times[position], self._variables[position]
        scale = _SCALES[variable]  # rounding undoes the error of keeping a value in 32 bits
        value, comparators = floor(self._values[position] * scale + 0.5) / scale, self._comparators
        return Reading(
            time_ms,
            variable,
            value,
            self._results[position] if self._results else 0,
            comparators.get((time_ms, variable, value)) if comparators else None,
            self._texts[position] if self._texts else None,
        )

    def _summarise(self, start: int, end: int) -> array[float]:
        hour, times, variables = _BLANK_HOUR[:], self._times, self._variables
        last = bisect_left(times, times[end - 1], start, end)
        if _packer_if_distinct(done := bytes(variables[last:end])):
            is_burst = last and times[last] - times[last - 1] <= BURST_MS
            values = self._medians(last, end) if is_burst else self._values[last:end]
            for position, variable in enumerate(done):
                hour[variable] = values[position]
            if last == start:
                return hour
        else:
            done = b""
        for variable in set(variables[start:end].translate(None, done)):
            newest = variables.rfind(variable, start, end)
            hour[variable] = self._values[self._representative(newest)]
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


@lru_cache(maxsize=4096)
def _packer_if_distinct(variables: bytes) -> Callable[..., bytes] | None:
    count = len(variables)
    return struct.Struct(f"{count}f").pack if len(set(variables)) == count else None


def _undone(columns: Columns, changes: list[_Change]) -> Columns:
    """A copy from before these changes."""
    for number, (_, _, change) in enumerate(changes):
        if isinstance(change, Columns):
            columns, changes = change, changes[:number]
            break
    columns = columns.part(0)
    for _, position, change in reversed(changes):
        if isinstance(change, Reading):
            columns.put_back(position, change)
        elif isinstance(change, int):
            columns.delete(position, change)
    return columns
