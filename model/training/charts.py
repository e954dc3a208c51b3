"""Many stays' hourly values in one table, as training reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from chart.clock import HOUR_MS
from chart.contribution import Outcome
from chart.errors import UnusableError
from chart.events import ADULT_AGE, DEFAULT_SETTING, CareSetting
from chart.timeline import Timeline
from chart.variables import VARIABLES
from cohort.cohort import Cohort, spans
from model.features import Features, FeatureSpec
from model.inputs import KNOT_QUANTILES, MEAN, VITAL_SIGNS, Inputs, mean_pressure
from model.measures import Outcomes

_STAYS_AT_ONCE = 1024
_STAYS_TO_KNOW_A_VARIABLE = 20


def labelled_adults(cohort: Cohort) -> Cohort:
    if cohort.outcome is None:
        raise UnusableError(
            "no_onsets",
            "the cohort has no onsets or diagnoses: add an onset or a sepsis column,"
            " or give --onsets FILE",
        )
    adults = (cohort.stays["age"] >= ADULT_AGE).fill_null(True)
    if not adults.any():
        raise UnusableError("no_adults", "the cohort has no adults, and only adults are scored")
    return cohort.select(adults)


@dataclass(frozen=True, eq=False)
class Charts:
    """A row for each clock hour that has data, in order of stay and time."""

    values: np.ndarray  # [rows, variables]; NaN where unmeasured
    stay: np.ndarray
    clock_hour: np.ndarray
    hours: np.ndarray  # from the stay's start to the row's newest reading
    onset_hours: np.ndarray  # for each stay; infinite for a control
    ages: np.ndarray  # for each stay; NaN where unknown
    outcome: Outcome = "onset"

    @classmethod
    def of(cls, cohort: Cohort) -> "Charts":
        """The values come from the timelines that the live engine would hold."""
        values, rows = bytearray(), []
        for first in range(0, len(cohort.stays), _STAYS_AT_ONCE):
            part = cohort.take(np.arange(first, min(first + _STAYS_AT_ONCE, len(cohort.stays))))
            events = part.measurements()
            for stay in range(len(part.stays)):
                timeline, newest_ms = Timeline(), {}
                own = events[part.first_events[stay] : part.first_events[stay + 1]]
                for event in sorted(own, key=lambda event: event.time_ms):
                    timeline.add(event.time_ms, event.variables, event.values)
                    newest_ms[event.time_ms // HOUR_MS] = event.time_ms
                for hour, charted in timeline.hours():
                    values += charted
                    rows += [first + stay, newest_ms[hour]]
        stays, time_ms = np.array(rows, np.int64).reshape(-1, 2).T
        start_ms = cohort.stays["start_ms"].to_numpy()
        hours = (time_ms - start_ms[stays]) / HOUR_MS
        if cohort.outcome == "diagnosis":
            outcomes = Outcomes.of_diagnoses(stays, hours, cohort.stays["sepsis"].to_numpy())
        else:
            onset_hours = (cohort.stays["onset_ms"].to_numpy() - start_ms) / HOUR_MS
            outcomes = Outcomes(stays, hours, np.nan_to_num(onset_hours, nan=np.inf))
        return cls(
            np.frombuffer(values, np.float32).reshape(-1, len(VARIABLES)),
            stays,
            time_ms // HOUR_MS,
            hours,
            outcomes.onset_hours,
            cohort.stays["age"].to_numpy(),
            outcomes.outcome,
        )

    def __len__(self) -> int:
        return len(self.stay)

    @property
    def stays(self) -> int:
        return len(self.onset_hours)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Stay i has the rows from first_rows[i] up to first_rows[i + 1]."""
        return np.searchsorted(self.stay, np.arange(self.stays + 1))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.first_rows)

    @cached_property
    def position(self) -> np.ndarray:
        """Each row's number within its stay."""
        return np.asarray(np.arange(len(self)) - self.first_rows[self.stay])

    @cached_property
    def gap_hours(self) -> Tensor:
        gaps = np.diff(self.clock_hour, prepend=0) * (self.position > 0)
        return torch.from_numpy(gaps.astype(np.float32))

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.stay, self.hours, self.onset_hours, self.outcome)

    def keep(self, rows: np.ndarray) -> "Charts":
        """Only these rows. Stays keep their numbers, even if no row of theirs is left."""
        columns = (self.values, self.stay, self.clock_hour, self.hours)
        values, stay, clock_hour, hours = (column[rows] for column in columns)
        return replace(self, values=values, stay=stay, clock_hour=clock_hour, hours=hours)

    def take(self, stays: np.ndarray) -> tuple["Charts", np.ndarray]:
        """These stays, numbered afresh, and the rows that they had."""
        rows, _ = spans(self.first_rows, stays)
        numbers = np.repeat(np.arange(len(stays)), self.lengths[stays])
        onset_hours, ages = self.onset_hours[stays], self.ages[stays]
        return replace(self.keep(rows), stay=numbers, onset_hours=onset_hours, ages=ages), rows

    def in_setting(self, cohort: Cohort, setting: CareSetting) -> "Charts":
        """The rows that were charted in one setting, given the cohort that they were made of."""
        settings = cohort.events.select("stay", "setting", hour=pl.col("time_ms") // HOUR_MS)
        rows = pl.DataFrame({"stay": self.stay, "hour": self.clock_hour}).cast({"stay": pl.UInt32})
        newest = settings.unique(["stay", "hour"], keep="last")
        found = rows.join(newest, on=["stay", "hour"], how="left", maintain_order="left")["setting"]
        own = self.keep((found.fill_null(DEFAULT_SETTING) == setting).to_numpy())
        return own.take(np.flatnonzero(own.lengths))[0]

    def latest(self, variable: int, within_hours: float | np.ndarray) -> np.ndarray:
        """For each row, the variable's newest value; NaN if it has none that recent."""
        column = self.values[:, variable]
        newest = np.maximum.accumulate(np.where(np.isnan(column), 0, np.arange(len(self))))
        valid = (self.stay[newest] == self.stay) & (self.hours - self.hours[newest] <= within_hours)
        return np.where(valid, column[newest], np.nan)

    def fit_features(self) -> Features:
        """Features scaled to these charts. They ignore variables that too few stays have."""
        quantiles = self.quantiles(KNOT_QUANTILES)
        tests = tuple(name for name in quantiles if name not in VITAL_SIGNS)
        names, blank = (*VITAL_SIGNS, *tests), [0] * len(KNOT_QUANTILES)
        knots = torch.tensor([quantiles.get(name, blank) for name in names], dtype=torch.float32)
        known = torch.tensor([name in quantiles for name in names])
        return Features(FeatureSpec(VITAL_SIGNS, tests), knots, known)

    def quantiles(self, shares: Sequence[float]) -> dict[str, list[float]]:
        """Of each variable that enough stays have. Treatment would give the label away."""
        columns = [*self.values.T]
        columns[MEAN] = mean_pressure(torch.from_numpy(self.values)).numpy()
        return {
            variable.name: np.quantile(column[measured], shares).tolist()
            for variable, column in zip(VARIABLES, columns, strict=True)
            if not variable.care
            and len(np.unique(self.stay[measured := ~np.isnan(column)]))
            >= _STAYS_TO_KNOW_A_VARIABLE
        }

    def steps(self, features: Inputs) -> np.ndarray:
        """Which rows have anything that these features read."""
        return np.asarray(~np.isnan(self.values[:, features.read_ids]).all(axis=1))

    def read(self, features: Inputs) -> Tensor:
        """Each row's features."""
        table = torch.empty(len(self), features.size)
        values = features.prepare(torch.from_numpy(self.values))
        longest_first = np.argsort(-self.lengths, kind="stable")
        for start in range(0, self.stays, _STAYS_AT_ONCE):
            stays = longest_first[start : start + _STAYS_AT_ONCE]
            state = features.initial_state()[:, None].repeat(1, len(stays))
            for step in range(self.lengths[stays[0]]):
                rows = torch.from_numpy(self.first_rows[stays[self.lengths[stays] > step]] + step)
                new = values[rows].T.contiguous()
                state, read = features.step(
                    state[:, : len(rows)].contiguous(), new, self.gap_hours[rows]
                )
                table.index_copy_(0, rows, read.T.contiguous())
        return table

    def padded(self, stays: np.ndarray) -> tuple[Tensor, Tensor]:
        """The rows of these stays as [steps, stays], and which of them are not padding."""
        lengths = self.lengths[stays]
        steps = np.arange(lengths.max())[:, None]
        rows = self.first_rows[stays] + np.minimum(steps, lengths - 1)
        return torch.from_numpy(rows), torch.from_numpy(steps < lengths)

    def batches(self, size: int) -> list[np.ndarray]:
        """The stays that have rows, in groups of like length."""
        stays = np.argsort(self.lengths, kind="stable")[np.count_nonzero(self.lengths == 0) :]
        return np.array_split(stays, -(-len(stays) // size)) if len(stays) else []
