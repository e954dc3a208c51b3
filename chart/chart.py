"""An encounter's chart: its timeline, with corrections and retractions applied.

An amendment may overtake the observation that it amends, and that observation may be sent
again afterwards. So each amendment is remembered, and bars what it has overruled.
"""

import math
from collections.abc import Hashable

from chart.events import ANY_VARIABLE, PLAIN, Detail, Measurements, Status
from chart.timeline import Reading, Timeline


class Chart:
    __slots__ = ("_amendments", "_barred", "timeline")

    def __init__(self) -> None:
        self.timeline = Timeline()
        self._amendments: list[tuple[Status, Reading]] = []  # and, as final, what was replaced
        self._barred: set[Hashable] = set()

    @property
    def size_bytes(self) -> int:
        """Roughly."""
        return self.timeline.size_bytes + 250 * len(self._barred)

    def apply(self, event: Measurements) -> int | None:
        """Take an event in. Returns the earliest time whose readings changed, if any did."""
        timeline, time_ms = self.timeline, event.time_ms
        timeline.revision += 1
        if event.details is None and not self._barred:
            return time_ms if timeline.add(time_ms, event.variables, event.values) else None
        changed: list[Reading] = []
        details = event.details or [PLAIN] * len(event.variables)
        for variable, value, detail in zip(event.variables, event.values, details, strict=True):
            reading = Reading(time_ms, variable, value, detail.result, detail.comparator)
            if detail.status == "final":
                changed += self._add(reading)
            elif self._is_new_amendment(detail.status, reading):
                amend = self._correct if detail.status == "corrected" else self._retract
                changed += amend(reading)
        return min((reading.time_ms for reading in changed), default=None)

    def export(self, encounter_id: str) -> list[Measurements]:
        """Events that bring all that this chart knows into another."""
        known = self._amendments.copy()
        known += [("final", reading) for reading in self.timeline.readings()]
        return [
            Measurements(
                encounter_id,
                reading.time_ms,
                bytes([reading.variable]),
                [reading.value],
                None if detail == PLAIN else [detail],
            )
            for status, reading in known
            for detail in [Detail(reading.result, status, reading.comparator)]
        ]

    def _is_new_amendment(self, status: Status, reading: Reading) -> bool:
        time_ms, variable, value, result, _ = reading
        key = (status, time_ms, variable, None if math.isnan(value) else value, result)
        is_new = key not in self._barred
        self._barred.add(key)
        return is_new

    def _add(self, reading: Reading) -> list[Reading]:
        time_ms, variable, value, result, _ = reading
        if self._barred and (
            self._is_retracted(reading)
            or ("corrected id", result, variable) in self._barred
            or ("time", time_ms, variable) in self._barred
            or (not result and ("time without id", time_ms, variable) in self._barred)
            or ("replaced", time_ms, variable, value, result) in self._barred
        ):
            return []
        # A second value under one id is a preliminary result becoming final.
        same_time = self.timeline.at(time_ms, variable) if result else []
        replaced = [old for old in same_time if old.result == result and old.value != value]
        self._barred.update(("replaced", *old[:4]) for old in replaced)
        self._amendments += [("final", old) for old in replaced]
        return self._replace(replaced, reading)

    def _correct(self, reading: Reading) -> list[Reading]:
        time_ms, variable, _, result, _ = reading
        self._amendments.append(("corrected", reading))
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
        time_ms, variable, value, result, _ = reading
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
            return [gone for old in candidates for gone in self._retract(old._replace(result=0))]
        self._amendments.append(("retracted", reading))
        return self._replace([old for old in candidates if self._is_retracted(old)], None)

    def _is_retracted(self, reading: Reading) -> bool:
        time_ms, variable, value, result, _ = reading
        return (
            ("retracted id", result, variable) in self._barred
            or ("retracted id", result, ANY_VARIABLE) in self._barred
            or ("value", time_ms, variable, value) in self._barred
        )

    def _replace(self, old: list[Reading], new: Reading | None) -> list[Reading]:
        for reading in old:
            self.timeline.remove(reading)
        return [*old, new] if new and self.timeline.insert(*new) else old
