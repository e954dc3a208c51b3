"""The reading rules that span the values of one time, applied to a whole cohort at once."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart import reading
from chart.codemap import GCS_PARTS
from chart.errors import UnusableError
from chart.meaning import LABORATORY_TEMPERATURE
from chart.terminology import BODY_TEMPERATURE, OXYGEN_SATURATION
from cohort.cohort import Cohort
from cohort.grouping import group
from cohort.omissions import LeftOut
from cohort.values import IDS, PENDING

Positions = NDArray[np.intp]


def reconcile(cohort: Cohort, paired_pressures: bool) -> Cohort:
    """Give each pending reading its variable, and leave out those that do not hold together.

    Pressures are not paired where a row sums up an hour, as PhysioNet's do.
    """
    is_pending = cohort.entries["variable"].is_in(list(PENDING.values())).any()
    if not (paired_pressures or is_pending):
        return cohort
    moments, dropped = _Moments(cohort), {}
    if paired_pressures:
        inverted = moments.only_value("DBP") > moments.only_value("SBP")
        dropped[reading.INVERTED_PRESSURE] = moments.find(["SBP", "DBP"], inverted)
    entries, entry_of = cohort.entries, cohort.entry_of
    if is_pending:
        # Three runs of entries: as read at the bedside, as SaO2, and the coma scores from 0 up.
        at_bedside = {IDS[OXYGEN_SATURATION]: IDS["O2Sat"], IDS[BODY_TEMPERATURE]: IDS["Temp"]}
        runs = [
            entries.with_columns(pl.col("variable").replace(at_bedside)),
            entries.with_columns(variable=IDS["SaO2"]),
            pl.DataFrame({"variable": IDS["GCS"], "value": range(16)}),
        ]
        entries = pl.concat(runs, how="diagonal_relaxed").cast(entries.schema)
        entry_of = entry_of.copy()
        gas = moments.having(reading.BLOOD_GAS) & ~moments.having(reading.VITAL_SIGNS & set(IDS))
        entry_of[moments.find([OXYGEN_SATURATION], gas)] += len(runs[0])
        dropped[LABORATORY_TEMPERATURE] = moments.find([BODY_TEMPERATURE], gas)

        totals = np.sum([moments.only_value(part) for part in GCS_PARTS], axis=0)
        unstated = ~moments.having(["GCS"])
        dropped[reading.PARTIAL_GCS] = moments.find(GCS_PARTS, unstated & np.isnan(totals))
        parts = moments.find(GCS_PARTS, unstated & ~np.isnan(totals))[::-1]
        whole, last = np.unique(moments.of(parts), return_index=True)  # the last part to arrive
        entry_of[parts[last]] = 2 * len(runs[0]) + totals[whole]
    elif not any(map(len, dropped.values())):
        return cohort
    kept = (entries["variable"] < min(PENDING.values())).to_numpy()[entry_of]
    kept[np.concatenate(list(dropped.values()))] = False
    counted = [LeftOut(len(at), "values", why.detail) for why, at in dropped.items() if len(at)]
    left_out = sorted([*cohort.left_out, *counted], key=lambda entry: -entry.count)
    return _keep(replace(cohort, entries=entries, entry_of=entry_of, left_out=left_out), kept)


def _keep(cohort: Cohort, kept: NDArray[np.bool_]) -> Cohort:
    """The marked readings, in order and without repeats, with the events and stays left any."""
    used = np.flatnonzero(np.bincount(cohort.entry_of[kept], minlength=1))
    entries = cohort.entries[used]
    numbers = np.zeros(len(cohort.entries), np.uint32)
    numbers[used] = entries.select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy()
    sizes = np.diff(cohort.offsets)
    event_of = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)[kept]
    _, counts, entry_of = group(cohort.events, event_of, numbers[cohort.entry_of[kept]])
    cohort = replace(
        cohort,
        events=cohort.events.filter(pl.Series(np.bincount(event_of, minlength=len(sizes)) > 0)),
        entries=entries.unique().sort(entries.columns),
        entry_of=entry_of,
        offsets=np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]),
    )
    charted = np.diff(cohort.first_events) > 0
    if not charted.any():
        raise UnusableError("no_value", f"no value is usable: {cohort.left_out[0].reason}")
    return cohort if charted.all() else cohort.select(charted)


class _Moments:
    """Numbers each stay's distinct times. One time is several events where results come late."""

    def __init__(self, cohort: Cohort) -> None:
        events, self._cohort = cohort.events, cohort
        self._variables = cohort.entries["variable"].to_numpy()[cohort.entry_of]
        self._present = set(cohort.entries["variable"])
        self._of_event = np.arange(len(events))
        if (events["time_ms"] != events["available_ms"]).any():
            firsts = pl.int_range(pl.len()).alias("row")
            numbered = events.with_columns(firsts).select(pl.first("row").over("stay", "time_ms"))
            self._of_event = numbered.to_series().to_numpy()

    def of(self, positions: Positions) -> Positions:
        return self._of_event[np.searchsorted(self._cohort.offsets, positions, side="right") - 1]

    def find(self, names: Iterable[str], during: NDArray[np.bool_] | None = None) -> Positions:
        """The readings of these variables, at the marked moments or at any."""
        ids = self._present.intersection(IDS[name] for name in names)
        if not ids or (during is not None and not during.any()):
            return np.empty(0, np.intp)
        positions = np.flatnonzero(np.any([self._variables == each for each in ids], axis=0))
        return positions if during is None else positions[during[self.of(positions)]]

    def having(self, names: Iterable[str]) -> NDArray[np.bool_]:
        return np.bincount(self.of(self.find(names)), minlength=len(self._of_event)) > 0

    def only_value(self, name: str) -> NDArray[np.float64]:
        """A variable's value at each moment: NaN where it has none, or two."""
        positions = self.find([name])
        at, only = self.of(positions), np.full(len(self._of_event), np.nan)
        values = self._cohort.entries["value"].to_numpy()[self._cohort.entry_of[positions]]
        only[at] = values
        only[at[only[at] != values]] = np.nan
        return only
