"""A cohort in memory: its stays, and their events in order of arrival."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.contribution import Outcome
from chart.errors import UnusableError
from chart.events import PLAIN, AdtEvent, Detail, Measurements
from cohort.care import VOLUME_IDS
from cohort.omissions import LeftOut
from cohort.options import Definition

Indexes = NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Cohort:
    """Times are milliseconds since 1970. Every stay has at least one event."""

    # stay (its row number), encounter_id, start_ms, end_ms, age, sex, onset_ms (null for a
    # control), sepsis (has an onset or a diagnosis; null where there is no `outcome`), and the
    # other columns that were kept. Sorted by encounter_id.
    stays: pl.DataFrame
    # stay, time_ms, available_ms, and the setting and ward at time_ms (null where unknown).
    # With a site's own score, also `score` and `score_peak`: see cohort/site_score.py.
    # Sorted by stay, available_ms and time_ms.
    events: pl.DataFrame
    # The distinct readings: variable, value, comparator, and a care event's text.
    entries: pl.DataFrame
    # Event i has the entries numbered in entry_of[offsets[i]:offsets[i + 1]].
    entry_of: NDArray[np.uint32]
    offsets: NDArray[np.int64]
    outcome: Outcome | None  # what is known of sepsis: its onsets, only its diagnoses, or nothing
    left_out: Sequence[LeftOut] = ()
    notes: Sequence[str] = ()
    unknown_codes: Sequence[tuple[str, int]] = ()  # the commonest, with their counts
    # Of messages or an export: all that was sent, by stay. See cohort/history.py.
    history: pl.DataFrame | None = None
    definition: Definition | None = None  # by which cohort/labels found the onsets, if it did

    @cached_property
    def first_events(self) -> NDArray[np.int64]:
        """Stay i has the events from first_events[i] up to first_events[i + 1]."""
        return self._firsts(self.events)

    def _firsts(self, rows: pl.DataFrame) -> NDArray[np.int64]:
        return (
            rows["stay"]
            .search_sorted(pl.int_range(len(self.stays) + 1, dtype=pl.UInt32, eager=True))
            .to_numpy()
            .astype(np.int64)
        )

    @cached_property
    def corrections(self) -> NDArray[np.int64]:
        """Where in `entry_of` a value arrives after another for its variable and time."""
        if self.events["available_ms"].equals(self.events["time_ms"], check_names=False):
            return np.empty(0, np.int64)
        rows = np.flatnonzero(self.events.select("stay", "time_ms").is_duplicated())
        positions, offsets = spans(self.offsets, rows)
        entries = self.entry_of[positions]
        readings = (
            self.events[np.repeat(rows, np.diff(offsets))]
            .with_columns(*self.entries["variable", "text"][entries], position=positions)
            .with_columns(entry=entries)
            .filter(~pl.col("variable").is_in(VOLUME_IDS))  # these add up
        )
        result = ("stay", "time_ms", "variable", "text")
        versions = readings.with_columns(version=pl.col("available_ms").rank("dense").over(result))
        repeated = versions.with_columns(pl.col("version") + 1)
        later = versions.filter(pl.col("version") > 1)
        changed = later.join(repeated, on=["stay", "time_ms", "entry", "version"], how="anti")
        return changed["position"].to_numpy()

    def readings(self) -> pl.DataFrame:
        """A row per reading: its event's columns, then variable, value, comparator and text."""
        event = np.repeat(np.arange(len(self.events), dtype=np.uint32), np.diff(self.offsets))
        return self.events[event].hstack(self.entries[self.entry_of])

    def measurements(self, rows: Indexes | None = None) -> list[Measurements]:
        """These rows of `events`, or all of them, as the engine takes them."""
        rows = np.arange(len(self.events)) if rows is None else rows
        positions, offsets = spans(self.offsets, rows)
        entry_of = self.entry_of[positions]
        variables = self.entries["variable"].to_numpy()[entry_of].tobytes()
        values = self._values[entry_of].tolist()
        chosen = self.events[rows]
        ids = self._encounter_ids[chosen["stay"].to_numpy()].tolist()
        columns = (chosen[n].to_list() for n in ("time_ms", "ward", "setting", "available_ms"))
        events = [
            Measurements(
                encounter_id,
                time_ms,
                variables[start:end],
                values[start:end],
                ward=ward,
                setting=setting,
                received_ms=available_ms,
            )
            for encounter_id, (start, end), time_ms, ward, setting, available_ms in zip(
                ids, pairwise(offsets.tolist()), *columns, strict=True
            )
        ]
        corrected = np.isin(positions, self.corrections)
        marked = np.flatnonzero(self._has_detail[entry_of] | corrected)
        numbers = np.searchsorted(offsets, marked, side="right") - 1
        for number, place, is_correction, (sign, text) in zip(
            numbers.tolist(),
            (marked - offsets[numbers]).tolist(),
            corrected[marked].tolist(),
            self.entries["comparator", "text"][entry_of[marked]].iter_rows(),
            strict=True,
        ):
            event = events[number]
            event.details = event.details or [PLAIN] * len(event.values)
            event.details[place] = (
                Detail(0, "corrected", sign, event.received_ms, text)
                if is_correction
                else Detail(comparator=sign, text=text)
            )
        return events

    def admissions(self, stays: Indexes | None = None) -> list[AdtEvent]:
        """An admission for each of these stays, or of all, whose age or sex is known."""
        chosen = self.stays if stays is None else self.stays[stays]
        columns = chosen.select("encounter_id", "start_ms", "age", "sex")
        return [
            AdtEvent(encounter_id, start_ms, "admit", age, sex, received_ms=start_ms)
            for encounter_id, start_ms, age, sex in columns.iter_rows()
            if age is not None or sex is not None
        ]

    def select(self, wanted: Sequence[bool] | NDArray[np.bool_] | pl.Series) -> "Cohort":
        """The stays that a mask marks, numbered afresh."""
        return self.take(np.flatnonzero(np.asarray(wanted)))

    def of_month(self, month: str, zone: ZoneInfo | None) -> "Cohort":
        """The stays that began in it, so that each stay belongs to one month."""
        start = self.stays["start_ms"].cast(pl.Datetime("ms", "UTC"))
        wanted = (
            start.dt.convert_time_zone(zone.key if zone else "UTC").dt.strftime("%Y-%m") == month
        )
        if not wanted.any():
            raise UnusableError("no_value", f"no stay began in {month}")
        return self.select(wanted)

    def take(self, stays: Indexes) -> "Cohort":
        """The stays with these numbers, which must ascend, numbered afresh."""
        rows, first_events = spans(self.first_events, stays)
        positions, offsets = spans(self.offsets, rows)
        numbers = np.arange(len(stays), dtype=np.uint32)
        history = self.history
        if history is not None:
            sent, firsts = spans(self._firsts(history), stays)
            history = history[sent].with_columns(stay=np.repeat(numbers, np.diff(firsts)))
        return replace(
            self,
            history=history,
            stays=self.stays[stays].with_columns(stay=numbers),
            events=self.events[rows].with_columns(stay=np.repeat(numbers, np.diff(first_events))),
            entry_of=self.entry_of[positions],
            offsets=offsets,
        )

    def select_events(self, wanted: NDArray[np.bool_]) -> "Cohort":
        """The events that a mask marks, and the stays that have any, numbered afresh."""
        positions, offsets = spans(self.offsets, np.flatnonzero(wanted))
        events = self.events.filter(pl.Series(wanted))
        own = replace(self, events=events, entry_of=self.entry_of[positions], offsets=offsets)
        return own.select(np.diff(own.first_events) > 0)

    @cached_property
    def _has_detail(self) -> NDArray[np.bool_]:
        return (
            self.entries["comparator"].is_not_null() | self.entries["text"].is_not_null()
        ).to_numpy()

    @cached_property
    def _values(self) -> NDArray[np.object_]:
        """As Python's own numbers, which all events then share."""
        return self.entries["value"].to_numpy().astype(object)

    @cached_property
    def _encounter_ids(self) -> NDArray[np.object_]:
        return np.array(self.stays["encounter_id"].to_list(), dtype=object)


def spans(offsets: Indexes, chosen: Indexes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The positions that these items cover, end to end, and the items' offsets among them."""
    starts = offsets[chosen].astype(np.int64)
    lengths = offsets[chosen + 1] - starts
    own = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    positions = np.repeat(starts - own[:-1], lengths)
    positions += np.arange(len(positions))
    return positions, own
