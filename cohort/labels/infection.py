"""Suspected infection: a culture and an antibiotic close together (Seymour and others, 2016)."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from chart.antimicrobials import is_no_treatment
from chart.clock import HOUR_MS
from cohort.labels.record import Record

ANTIBIOTIC_WITHIN_MS = 72 * HOUR_MS  # of a culture that came first
CULTURE_WITHIN_MS = 24 * HOUR_MS  # of an antibiotic that came first
# Signs belong to a suspicion from this long before it until this long after.
BEFORE_MS, AFTER_MS = 48 * HOUR_MS, 24 * HOUR_MS
EVIDENCE = {
    "suspected_ms": pl.Int64,
    "culture_ms": pl.Int64,
    "culture_specimen": pl.String,
    "antibiotic_ms": pl.Int64,
    "antibiotic_name": pl.String,
}

Act = tuple[int, str | None]  # its time, and the drug or the specimen


class Suspicion(NamedTuple):
    culture: Act
    antibiotic: Act

    @property
    def time_ms(self) -> int:
        return min(self.culture[0], self.antibiotic[0])

    def evidence(self) -> dict[str, object]:
        return {
            "suspected_ms": self.time_ms,
            "culture_ms": self.culture[0],
            "culture_specimen": self.culture[1],
            "antibiotic_ms": self.antibiotic[0],
            "antibiotic_name": self.antibiotic[1],
        }


def doses(record: Record) -> list[Act]:
    return [dose for dose in record["Antibiotic"].done() if not is_no_treatment(dose[1] or "")]


def cultures(record: Record) -> list[Act]:
    blood = [(time, text or "blood") for time, text in record["BloodCulture"].done()]
    return sorted([*blood, *record["Culture"].done()], key=_time)


def suspicions(record: Record) -> list[Suspicion]:
    """In order of time."""
    given, taken = doses(record), cultures(record)
    found = [Suspicion(*pair) for pair in _followed(taken, given, ANTIBIOTIC_WITHIN_MS)]
    found += [Suspicion(*pair[::-1]) for pair in _followed(given, taken, CULTURE_WITHIN_MS)]
    by_time = {each.time_ms: each for each in reversed(found)}
    return [by_time[time] for time in sorted(by_time)]


def why_not_suspected(record: Record) -> str:
    lacks = [
        name for name, acts in (("culture", cultures), ("antibiotic", doses)) if not acts(record)
    ]
    return f"no {' and no '.join(lacks)}" if lacks else "cultures and antibiotics too far apart"


def _followed(acts: list[Act], others: list[Act], within_ms: int) -> Iterator[tuple[Act, Act]]:
    for act in acts:
        following = bisect_left(others, act[0], key=_time)
        if following < len(others) and others[following][0] - act[0] <= within_ms:
            yield act, others[following]


def _time(act: Act) -> int:
    return act[0]
