"""The paper's two tasks. Each cuts at most one record from a stay, and labels it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from chart.clock import HORIZON_HOURS, HOUR_MS
from chart.errors import UnusableError
from cohort.cohort import Cohort, spans
from cohort.splits import fold_of
from cohort.stays import LABEL_LEAD_HOURS
from model.training.charts import Charts, labelled_adults

TENTHS = 10
FEWEST_RECORDS = TENTHS  # of each label

_HORIZON_MS = HORIZON_HOURS * HOUR_MS


@dataclass(frozen=True)
class Split:
    """Record numbers."""

    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    records: Cohort  # a stay for each record, holding only that record's events
    labels: np.ndarray

    @cached_property
    def charts(self) -> Charts:
        return Charts.of(self.records)

    @cached_property
    def last_rows(self) -> np.ndarray:
        return np.asarray(self.charts.first_rows[1:] - 1)

    @cached_property
    def span_hours(self) -> np.ndarray:
        hours = self.charts.hours
        return np.asarray(hours[self.last_rows] - hours[self.charts.first_rows[:-1]])

    def split(self, number: int) -> Split:
        """80/10/10. Only even tenths test and only odd ones validate, in any of the five splits."""
        test, validation = self._tenths == 2 * number, self._tenths == 2 * number + 1
        return Split(*map(np.flatnonzero, (~test & ~validation, validation, test)))

    @cached_property
    def _tenths(self) -> np.ndarray:
        """Dealt in turn within each label, in an order that the ids fix, so none lacks a label."""
        draws = [fold_of(name, 1 << 40) for name in self.records.stays["encounter_id"]]
        tenths = np.empty(len(draws), int)
        tenths[np.lexsort((np.array(draws), self.labels))] = np.arange(len(draws)) % TENTHS
        return tenths


def eligible(cohort: Cohort) -> Cohort:
    """Without children, and without onsets in the first six hours of data.

    Those leave next to no record, and PhysioNet's labels cannot tell them from earlier ones.
    """
    cohort = labelled_adults(cohort)
    too_soon = _onset_ms(cohort) - _first_ms(cohort) <= LABEL_LEAD_HOURS * HOUR_MS
    return cohort.select(~too_soon)


def case1(cohort: Cohort, random: np.random.Generator) -> Task:
    """In a septic stay, the later half of the time up to four hours before onset, or the earlier.

    The halves are equally long, and a reading at the very middle belongs to neither.
    """
    first, end = _first_ms(cohort), _onset_ms(cohort) - _HORIZON_MS
    middle = (first + end) / 2
    earlier, later = _within(cohort, first, middle - 0.25), _within(cohort, middle + 0.25, end)
    labels = random.random(len(cohort.stays)) < 0.5
    stay = cohort.events["stay"].to_numpy()
    # Both halves must have data, or which one has would give the label away.
    both = np.isin(stay, np.intersect1d(stay[earlier], stay[later]))
    return _cut("Case 1", cohort, np.where(labels[stay], later, earlier) & both, labels)


def case2(
    cohort: Cohort, random: np.random.Generator, onset_by_hours: float, controls_each: int
) -> Task:
    """Records up to four hours before onset, against controls cut to the same lengths."""
    first, onset = _first_ms(cohort), _onset_ms(cohort)
    lengths = onset - _HORIZON_MS - first
    is_early = onset - cohort.stays["start_ms"].to_numpy() <= onset_by_hours * HOUR_MS
    cases = np.flatnonzero(is_early)
    # A control must be seen to stay free of sepsis for four hours after its cut.
    room = np.where(np.isnan(onset), cohort.stays["end_ms"].to_numpy() - _HORIZON_MS - first, -1)
    cases, controls = _match(
        cases[np.argsort(-lengths[cases])], lengths, room, controls_each, random
    )
    cut = np.full(len(first), np.nan)
    cut[cases], cut[controls] = lengths[cases], lengths[cases, None]
    return _cut("Case 2", cohort, _within(cohort, first, first + cut), ~np.isnan(onset))


def _match(
    cases: np.ndarray, lengths: np.ndarray, room: np.ndarray, most: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The same number of controls for each case. `cases` are longest first; some may find none."""
    roomiest = np.argsort(-room, kind="stable")
    able = np.searchsorted(-room[roomiest], -lengths[cases], side="right")
    # As many each as nine cases in ten can be given: a few long ones must not hold back the rest.
    affordable = able // np.arange(1, len(cases) + 1)
    each = int(np.clip(np.quantile(affordable, 0.1), 1, most)) if len(cases) else 1
    matched, chosen, pool, pooled = [], [], [], 0
    for case, count in zip(cases, able, strict=True):
        pool += roomiest[pooled:count].tolist()
        pooled = count
        if len(pool) >= each:
            matched.append(case)
            for _ in range(each):
                drawn = random.integers(len(pool))
                pool[drawn], pool[-1] = pool[-1], pool[drawn]
                chosen.append(pool.pop())
    return np.array(matched, int), np.array(chosen, int).reshape(-1, each)


def _first_ms(cohort: Cohort) -> np.ndarray:
    times = cohort.events["time_ms"].to_numpy()
    return np.asarray(np.minimum.reduceat(times, cohort.first_events[:-1]))


def _onset_ms(cohort: Cohort) -> np.ndarray:
    return cohort.stays["onset_ms"].cast(pl.Float64).to_numpy()


def _within(cohort: Cohort, from_ms: np.ndarray, until_ms: np.ndarray) -> np.ndarray:
    """The events taken within their stay's limits, and whose results had arrived by the end."""
    stay, time_ms, available_ms = (
        cohort.events[name].to_numpy() for name in ("stay", "time_ms", "available_ms")
    )
    return np.asarray((time_ms >= from_ms[stay]) & (available_ms <= until_ms[stay]))


def _cut(name: str, cohort: Cohort, wanted: np.ndarray, labels: np.ndarray) -> Task:
    positions, offsets = spans(cohort.offsets, np.flatnonzero(wanted))
    events = cohort.events.filter(wanted)
    stays = np.unique(events["stay"].to_numpy())
    labels = labels[stays]
    if min(labels.sum(), (~labels).sum()) < FEWEST_RECORDS:
        raise UnusableError(
            "too_few_stays",
            f"{name} has {labels.sum()} positive and {(~labels).sum()} negative records, and needs"
            f" {FEWEST_RECORDS} of each. A septic stay counts only if it has data from more than"
            f" {LABEL_LEAD_HOURS} hours before onset, and in case 2 only if a stay without sepsis"
            " runs as long",
        )
    cut = replace(cohort, events=events, entry_of=cohort.entry_of[positions], offsets=offsets)
    return Task(name, cut.take(stays), labels)
