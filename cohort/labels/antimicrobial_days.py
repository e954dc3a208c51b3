"""The CDC's qualifying antimicrobial days, which show that an infection was presumed serious."""

import re
from collections import defaultdict
from typing import NamedTuple

from chart.antimicrobials import agents_in
from chart.routes import route_in
from cohort.labels.infection import Act
from cohort.labels.record import Record

ENOUGH_DAYS = 4
NEW_AFTER_DAYS = 2  # a drug is new if it was not given on so many days before

_CUT_SHORT = re.compile(
    r"(?i)\b(died|dead|death|deceased|expired|hospice|comfort|(an)?other hospital)\b"
    r"|^(transfer(red)?|(short.term|acute(.care)?) hospital)$"
)


class _Course(NamedTuple):
    """One drug, from a day on which it was new, with no more than a day between its doses."""

    first_day: int
    last_day: int
    first_dose: Act
    injected_days: frozenset[int]


class Treatment(NamedTuple):
    first_dose: Act
    days: int


class AntimicrobialDays:
    def __init__(self, record: Record) -> None:
        self._courses = _courses(record)
        # Fewer days will do if they run up to one of these, or to the day before it.
        self._final_days = [record.day(time) for time, _ in record["ComfortCare"].done()[:1]]
        if _CUT_SHORT.search(record.facts.get("disposition") or ""):
            self._final_days.append(record.day(record.end_ms))

    def starting_in(self, window: range) -> Treatment | None:
        """The first run of qualifying days that begins on one of these days and is long enough."""
        for number, first in enumerate(self._courses):
            if first.first_day in window:
                last_day, is_injected = first.first_day, False
                for course in self._courses[number:]:
                    if course.first_day > last_day + 1:
                        break
                    last_day = max(last_day, course.last_day)
                    is_injected |= not course.injected_days.isdisjoint(window)
                days = last_day - first.first_day + 1
                to_the_end = any(first.first_day <= day <= last_day + 1 for day in self._final_days)
                if is_injected and (days >= ENOUGH_DAYS or to_the_end):
                    return Treatment(first.first_dose, days)
        return None


def _courses(record: Record) -> list[_Course]:
    """In order of their first doses. A dose whose route is not stated is taken as injected."""
    by_drug: dict[str, list[_Course]] = defaultdict(list)
    for dose in record["Antibiotic"].done():
        day, text = record.day(dose[0]), dose[1] or ""
        injected = frozenset([day] if route_in(text) != "enteral" else [])
        for drug in [agent.name for agent in agents_in(text)] or [_first_word(text)]:
            own = by_drug[drug]
            if own and day - own[-1].last_day <= NEW_AFTER_DAYS:
                own[-1] = own[-1]._replace(
                    last_day=day, injected_days=own[-1].injected_days | injected
                )
            else:
                own.append(_Course(day, day, dose, injected))
    every = (course for own in by_drug.values() for course in own)
    return sorted(every, key=lambda course: course.first_dose[0])


def _first_word(text: str) -> str:
    """A drug that is not listed goes by its first word, so that a change of dose is not new."""
    return next(iter(re.findall(r"[^\W\d_]{4,}", text.lower())), "")
