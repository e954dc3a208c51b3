"""An encounter's chart: its timeline, with corrections and retractions applied.

An amendment may overtake the observation that it amends, and that observation may be sent
again afterwards. So each amendment is remembered, and bars what it has overruled.
"""

import math
import sys
from array import array
from copy import copy
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from chart.clock import MINUTE_MS
from chart.condensing import NO_HORIZON_MS, condense
from chart.events import ANY_VARIABLE, PLAIN, Comparator, Detail, Measurements, Status
from chart.timeline import Columns, Reading, Timeline
from chart.variables import VARIABLES

CLOCK_SKEW_MS = MINUTE_MS  # a reading stamped further ahead is charted when it was received
_CONDENSED_EVERY = 512  # readings
# An hour that was let go of and comes back lengthens every rerun, so it counts as so many.
_OLD_HOUR_READINGS = 32

_Key = tuple[Any, ...]
_Amendment = tuple[Status, Reading, int | None]


class ChartSnapshot(Struct, forbid_unknown_fields=True):
    """All that a chart holds, its columns as little-endian bytes. Part of the stored format."""

    times: bytes
    variables: bytes
    values: bytes
    results: bytes
    comparators: dict[tuple[int, int, float], Comparator]
    texts: list[str | None]
    amendments: list[_Amendment]
    barred: set[_Key]
    issued: dict[_Key, int]
    charted_early: dict[int, int]
    room: int  # for readings, before it is condensed again
    horizon_ms: int
    amended_until_ms: int


class Chart:
    __slots__ = (
        "_amended_until_ms",
        "_amendments",
        "_barred",
        "_charted_early",
        "_issued",
        "_room",
        "horizon_ms",
        "timeline",
    )

    def __init__(self, condensed: bool = False) -> None:
        """A condensed chart keeps a bounded part of its readings, as chart.condensing says."""
        self.timeline = Timeline()
        self.horizon_ms = NO_HORIZON_MS  # hours before it have been let go of
        self._room = _CONDENSED_EVERY if condensed else sys.maxsize
        # With their issue times; and, as final, the values that a later final one replaced.
        self._amendments: list[_Amendment] = []
        self._barred: set[_Key] = set()
        self._amended_until_ms = NO_HORIZON_MS  # no later reading is barred by its time
        self._issued: dict[_Key, int] = {}  # of the newest version of a result
        self._charted_early: dict[int, int] = {}  # from a stamp that was ahead to its receipt

    @property
    def size_bytes(self) -> int:
        """Roughly."""
        notes = len(self._barred) + len(self._issued)
        return self.timeline.size_bytes + 250 * notes + 100 * len(self._charted_early)

    def apply(self, event: Measurements) -> int | None:
        """Take an event in. Returns the earliest time whose readings changed, if any did."""
        timeline, time_ms, received_ms = self.timeline, event.time_ms, event.received_ms
        timeline.revision += 1
        if self._room <= 0:
            self._condense()
        self._room -= len(event.variables)
        if time_ms < self.horizon_ms:
            self._room -= _OLD_HOUR_READINGS
        early_ms = None
        if received_ms is not None and time_ms - received_ms > CLOCK_SKEW_MS:
            time_ms = self._charted_early.setdefault(time_ms, received_ms)
        elif self._charted_early:
            early_ms = self._charted_early.get(time_ms)
        if early_ms is None and time_ms > self._amended_until_ms:
            if event.details is None:
                return time_ms if timeline.add(time_ms, event.variables, event.values) else None
            if results := self._only_ids(event, time_ms):
                timeline.add(time_ms, event.variables, event.values, results)
                return time_ms
        changed: list[Reading] = []
        details = event.details or [PLAIN] * len(event.variables)
        for variable, value, detail in zip(event.variables, event.values, details, strict=True):
            reading = Reading(
                time_ms, variable, value, detail.result, detail.comparator, detail.text
            )
            if early_ms is not None and self._refers_to(early_ms, detail.status, reading):
                reading = replace(reading, time_ms=early_ms)
            changed += self._enter(detail.status, reading, detail.issued_ms)
        if self._amendments:
            self._amended_until_ms = max(self._amended_until_ms, time_ms, early_ms or time_ms)
        return min((reading.time_ms for reading in changed), default=None)

    def absorb(self, other: "Chart") -> int | None:
        """Take in all that another chart knows. Returns what `apply` does."""
        changes: list[int | None] = []
        if other.size_bytes > self.size_bytes:  # so the work is that of the smaller chart
            events = self._as_events()
            self.restore(other.snapshot())
            changes += self.timeline.columns.times[:1]
        else:
            events = other._as_events()
        changes += map(self.apply, events)
        return min((time_ms for time_ms in changes if time_ms is not None), default=None)

    def snapshot(self) -> ChartSnapshot:
        """It is only valid until the next change."""
        times, variables, values, results, comparators, texts = astuple(self.timeline.columns)
        return ChartSnapshot(
            *(bytes(times), bytes(variables), bytes(values), bytes(results), comparators, texts),
            *(self._amendments, self._barred, self._issued, self._charted_early),
            *(self._room, self.horizon_ms, self._amended_until_ms),
        )

    def restore(self, saved: ChartSnapshot) -> None:
        self.timeline.revision += 1
        self.timeline.replace(
            Columns(
                array("q", saved.times),
                bytearray(saved.variables),
                array("f", saved.values),
                array("Q", saved.results),
                copy(saved.comparators),
                copy(saved.texts),
            )
        )
        self._amendments, self._barred = copy(saved.amendments), copy(saved.barred)
        self._issued, self._charted_early = copy(saved.issued), copy(saved.charted_early)
        self._room, self.horizon_ms = saved.room, saved.horizon_ms
        self._amended_until_ms = saved.amended_until_ms

    def _condense(self) -> None:
        self._room = _CONDENSED_EVERY
        if not self.timeline:
            return
        columns, self.horizon_ms = condense(self.timeline.columns)
        if len(columns.times) < len(self.timeline):
            self.timeline.replace(columns)
            if early := self._charted_early:
                kept = set(columns.times)
                self._charted_early = {stamp: at for stamp, at in early.items() if at in kept}

    def _as_events(self) -> list[Measurements]:
        known = self._amendments.copy()
        known += [("final", r, self._issued.get(_version(r))) for r in self.timeline.readings()]
        stamps = {received_ms: stamp_ms for stamp_ms, received_ms in self._charted_early.items()}
        return [
            Measurements(
                "",
                stamps.get(reading.time_ms, reading.time_ms),
                bytes([reading.variable]),
                [reading.value],
                None if detail == PLAIN else [detail],
                received_ms=reading.time_ms if reading.time_ms in stamps else None,
            )
            for status, reading, issued_ms in known
            for detail in [
                Detail(reading.result, status, reading.comparator, issued_ms, reading.text)
            ]
        ]

    def _only_ids(self, event: Measurements, time_ms: int) -> list[int] | None:
        """The ids of a new set of bedside readings, if it can neither amend nor be overruled."""
        variables, details = event.variables, event.details or ()
        if time_ms <= (self.timeline.newest_ms or 0) or len(set(variables)) < len(variables):
            return None
        for variable, detail in zip(variables, details, strict=True):
            if detail.status != "final" or detail.comparator or detail.text:
                return None
            if detail.issued_ms is not None and not VARIABLES[variable].bedside:
                return None
            if self._barred and self._is_id_amended(detail.result, variable):
                return None
        return [detail.result for detail in details]

    def _is_id_amended(self, result: int, variable: int) -> bool:
        return (
            ("corrected id", result, variable) in self._barred
            or ("retracted id", result, variable) in self._barred
            or ("retracted id", result, ANY_VARIABLE) in self._barred
        )

    def _refers_to(self, early_ms: int, status: Status, reading: Reading) -> bool:
        """Whether it repeats or amends what was charted early, or is new and shares the stamp."""
        early = self.timeline.at(early_ms, reading.variable)
        if status == "final":
            return any(old.value == reading.value for old in early)
        return bool(early) and not self.timeline.at(reading.time_ms, reading.variable)

    def _enter(self, status: Status, reading: Reading, issued_ms: int | None) -> list[Reading]:
        if status == "final":
            if issued_ms is None or not reading.result:
                return self._add(reading)
            if issued_ms <= self._issued.get(_correction(reading), issued_ms):
                return self._add_version(reading, issued_ms)
            status = "corrected"  # it was issued after a correction, so it overrules that
        if not self._is_new_amendment(status, reading, issued_ms):
            return []
        if status == "retracted":
            return self._retract(reading)
        if issued_ms is not None:
            if issued_ms < self._issued.get(_correction(reading), issued_ms):
                return []
            self._issued[_correction(reading)] = issued_ms
        self._amendments.append(("corrected", reading, issued_ms))
        return self._correct(reading)

    def _is_new_amendment(self, status: Status, reading: Reading, issued_ms: int | None) -> bool:
        time_ms, variable, value, result, *_ = astuple(reading)
        key = (status, time_ms, variable, None if math.isnan(value) else value, result, issued_ms)
        is_new = key not in self._barred
        self._barred.add(key)
        return is_new

    def _add_version(self, reading: Reading, issued_ms: int) -> list[Reading]:
        newest_ms = self._issued.get(_version(reading), issued_ms)
        if issued_ms < newest_ms:
            return []
        if issued_ms > newest_ms:
            self._barred.discard(("replaced", *astuple(reading)[:4]))
        changed = self._add(reading)
        # A monitor's readings are many and seldom reissued, so theirs is kept only once one is.
        if len(changed) > 1 or not VARIABLES[reading.variable].bedside:
            self._issued[_version(reading)] = issued_ms
        return changed

    def _add(self, reading: Reading) -> list[Reading]:
        time_ms, variable, value, result, *_ = astuple(reading)
        if self._barred and (
            self._is_id_amended(result, variable)
            or ("value", time_ms, variable, value) in self._barred
            or ("time", time_ms, variable) in self._barred
            or (not result and ("time without id", time_ms, variable) in self._barred)
            or ("replaced", time_ms, variable, value, result) in self._barred
        ):
            return []
        # A second value under one id is a preliminary result becoming final.
        same_time = self.timeline.at(time_ms, variable) if result else []
        replaced = [old for old in same_time if old.result == result and old.value != value]
        self._barred.update(("replaced", *astuple(old)[:4]) for old in replaced)
        self._amendments += [("final", old, self._issued.get(_version(old))) for old in replaced]
        return self._replace(replaced, reading)

    def _correct(self, reading: Reading) -> list[Reading]:
        time_ms, variable, _, result, *_ = astuple(reading)
        replaced = self.timeline.at(time_ms, variable)
        if result:
            self._barred.add(("corrected id", result, variable))
            self._barred.add(("time without id", time_ms, variable))
            replaced = [old for old in replaced if not old.result]
            replaced += [old for old in self.timeline.of_result(result) if old.variable == variable]
        else:
            self._barred.add(("time", time_ms, variable))
        return self._replace(replaced, None if self._is_retracted(reading) else reading)

    def _retract(self, reading: Reading) -> list[Reading]:
        time_ms, variable, value, result, *_ = astuple(reading)
        candidates = (
            self.timeline.of_result(result) if result else self.timeline.at(time_ms, variable)
        )
        if result:
            self._barred.add(("retracted id", result, variable))
        elif not math.isnan(value):
            self._barred.add(("value", time_ms, variable, value))
        elif not candidates:
            self._barred.add(("time", time_ms, variable))
        else:  # only the values that are there: the right one may be entered anew
            return [gone for old in candidates for gone in self._retract(replace(old, result=0))]
        self._amendments.append(("retracted", reading, None))
        return self._replace([old for old in candidates if self._is_retracted(old)], None)

    def _is_retracted(self, reading: Reading) -> bool:
        time_ms, variable, value, result, *_ = astuple(reading)
        return (
            ("retracted id", result, variable) in self._barred
            or ("retracted id", result, ANY_VARIABLE) in self._barred
            or ("value", time_ms, variable, value) in self._barred
        )

    def _replace(self, old: list[Reading], new: Reading | None) -> list[Reading]:
        for reading in old:
            self.timeline.remove(reading)
        return [*old, new] if new and self.timeline.insert(*astuple(new)) else old


def _version(reading: Reading) -> _Key:
    """What the final values of one result share."""
    return reading.time_ms, reading.variable, reading.result


def _correction(reading: Reading) -> _Key:
    """What the corrections of one result share: with an id, they may change its time."""
    return (reading.variable, reading.result) if reading.result else _version(reading)
