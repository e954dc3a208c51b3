"""Suspected infection: a culture and an antibiotic close together (Seymour and others, 2016)."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import polars as pl

from chart.clock import HOUR_MS
from cohort.labels.conventions import Order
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
    has_hour: bool = True  # of the antibiotic, whose date alone cannot show that it came first

    @property
    def time_ms(self) -> int:
        return min(self.culture[0], self.antibiotic[0]) if self.has_hour else self.culture[0]

    def evidence(self) -> dict[str, object]:
        return {
            "suspected_ms": self.time_ms,
            "culture_ms": self.culture[0],
            "culture_specimen": self.culture[1],
            "antibiotic_ms": self.antibiotic[0],
            "antibiotic_name": self.antibiotic[1],
        }


def cultures(record: Record) -> list[Act]:
    blood = [(time, text or "blood") for time, text in record["BloodCulture"].done()]
    return sorted([*blood, *record["Culture"].done()], key=_time)


def suspicions(record: Record) -> list[Suspicion]:
    """In order of time, with one for each time."""
    given = _antibiotics(record)
    found: dict[int, Suspicion] = {}
    for culture in cultures(record):
        first = bisect_left(given, culture[0] - CULTURE_WITHIN_MS, key=_time)
        last = bisect_right(given, culture[0] + ANTIBIOTIC_WITHIN_MS, key=_time)
        for time_ms, drug, has_hour in given[first:last]:
            suspicion = Suspicion(culture, (time_ms, drug or None), has_hour)
            found.setdefault(suspicion.time_ms, suspicion)
    return [found[time] for time in sorted(found)]


def why_not_suspected(record: Record) -> str:
    acts = {"culture": cultures(record), "antibiotic": _antibiotics(record)}
    lacks = [name for name, own in acts.items() if not own]
    return f"no {' and no '.join(lacks)}" if lacks else "cultures and antibiotics too far apart"


def _antibiotics(record: Record) -> list[Order]:
    if record.site.conventions.suspect_from == "orders":
        return record.site.orders.get(record.facts["encounter_id"], [])
    return [Order(time_ms, drug or "", True) for time_ms, drug in record["Antibiotic"].done()]


def _time(act: Act | Order) -> int:
    return act[0]
