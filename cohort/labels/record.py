"""One stay's readings, as they stood once every correction had arrived."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date
from typing import Any, NamedTuple, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.clock import to_datetime
from chart.events import DEFAULT_SETTING, CareSetting
from chart.variables import BY_NAME, VARIABLES
from cohort.care import VOLUME_IDS
from cohort.cohort import Cohort
from cohort.labels.conventions import Site

Times = NDArray[np.int64]
Numbers = NDArray[np.float64]

_STAYS_AT_ONCE = 500


class Readings(NamedTuple):
    """Of one variable, in order of time."""

    times: Times
    values: Numbers
    texts: NDArray[np.object_]

    def rows(self) -> Iterator[tuple[int, float, str | None]]:
        return zip(self.times.tolist(), self.values.tolist(), self.texts, strict=True)

    def at(self, times: Times, valid_ms: float = np.inf) -> Numbers:
        """The latest value at each of these times; NaN where there is none so recent."""
        latest = np.searchsorted(self.times, times, side="right") - 1
        age_ms = times - np.append(self.times, 0)[latest]
        is_valid = (latest >= 0) & (age_ms <= valid_ms)
        return np.where(is_valid, np.append(self.values, np.nan)[latest], np.nan)

    def done(self) -> list[tuple[int, str | None]]:
        """The time and text of each act, such as a dose or a culture."""
        return [(time, text) for time, value, text in self.rows() if value]


@dataclass(frozen=True)
class Record:
    facts: dict[str, Any]  # its row of `Cohort.stays`
    site: Site
    block: Readings  # of many stays
    scored: NDArray[np.bool_]  # for each of `block`, whether SOFA is scored where it was made
    firsts: list[int]  # where each variable's readings begin in `block`

    def __getitem__(self, name: str) -> Readings:
        number = BY_NAME[name].id
        own = slice(self.firsts[number], self.firsts[number + 1])
        return Readings(self.block.times[own], self.block.values[own], self.block.texts[own])

    @property
    def start_ms(self) -> int:
        return int(self.facts["start_ms"])

    @property
    def end_ms(self) -> int:
        return int(self.facts.get("discharge_ms") or self.facts["end_ms"])

    def scored_times(self) -> Times:
        """When anything was charted in a care setting where SOFA is scored."""
        own = slice(self.firsts[0], self.firsts[-1])
        return np.unique(self.block.times[own][self.scored[own]])

    def day(self, time_ms: int) -> int:
        """The number of the calendar day on the hospital's clocks."""
        time = to_datetime(time_ms)
        return date.toordinal(time.astimezone(self.site.zone or UTC))


def records(cohort: Cohort, site: Site) -> Iterator[Record]:
    for start in range(0, len(cohort.stays), _STAYS_AT_ONCE):
        some = cohort.take(np.arange(start, min(start + _STAYS_AT_ONCE, len(cohort.stays))))
        readings = some.readings()
        if len(some.corrections):
            newest = pl.max("available_ms").over("stay", "time_ms", "variable", "text")
            adds_up = pl.col("variable").is_in(VOLUME_IDS)
            readings = readings.filter((pl.col("available_ms") == newest) | adds_up)
        key = pl.col("stay").cast(pl.Int64) * len(VARIABLES) + pl.col("variable")
        readings = readings.select("time_ms", "value", "text", "setting", key=key).sort(
            "key", "time_ms", "value", "text"
        )
        block = Readings(*(readings[name].to_numpy() for name in ("time_ms", "value", "text")))
        settings = readings["setting"].fill_null(DEFAULT_SETTING)
        scored = settings.is_in(site.conventions.sofa_in or get_args(CareSetting)).to_numpy()
        keys = np.arange(len(some.stays) * len(VARIABLES) + 1)
        firsts = np.searchsorted(readings["key"].to_numpy(), keys).tolist()
        for number, facts in enumerate(some.stays.iter_rows(named=True)):
            own = firsts[number * len(VARIABLES) : (number + 1) * len(VARIABLES) + 1]
            yield Record(facts, site, block, scored, own)
