"""The bedside scores after each event of a cohort, from what had arrived by then."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.clock import HOUR_MS
from chart.scores import INPUTS, SCORES, VALID_HOURS, total
from chart.variables import BY_NAME
from cohort.cohort import Cohort

VITAL_SIGNS = ("HR", "Temp", "Resp", "SBP", "O2Sat")

_STAYS_AT_ONCE = 2000


def bedside_scores(cohort: Cohort) -> dict[str, NDArray[np.int8]]:
    """Each score's name, and its value for each row of `cohort.events`."""
    scores = {name: np.empty(len(cohort.events), np.int8) for name in SCORES}
    for start in range(0, len(cohort.stays), _STAYS_AT_ONCE):
        end = min(start + _STAYS_AT_ONCE, len(cohort.stays))
        latest = _latest(cohort.take(np.arange(start, end)))
        rows = slice(cohort.first_events[start], cohort.first_events[end])
        for name, score in SCORES.items():
            scores[name][rows] = total(score(latest))
    return scores


def has_vital_signs(cohort: Cohort) -> NDArray[np.bool_]:
    """For each event, whether a vital sign still stands. Without one, a score of 0 says nothing."""
    is_vital = cohort.entries["variable"].is_in([BY_NAME[name].id for name in VITAL_SIGNS])
    own = np.logical_or.reduceat(is_vital.to_numpy()[cohort.entry_of], cohort.offsets[:-1])
    newest = pl.when("own").then("time_ms").cum_max().forward_fill().over("stay")
    stands = pl.col("available_ms") - newest <= VALID_HOURS * HOUR_MS
    return (
        cohort.events.with_columns(own=own).select(stands.fill_null(False)).to_series().to_numpy()
    )


def _latest(cohort: Cohort) -> dict[str, NDArray[np.float64]]:
    # Stays are laid end to end on one clock, so far apart that no reading carries over.
    stay = cohort.events["stay"].to_numpy()
    start_ms, end_ms = (cohort.stays[name].to_numpy() for name in ("start_ms", "end_ms"))
    shift_ms = (np.cumsum(end_ms - start_ms + 2 * VALID_HOURS * HOUR_MS) - end_ms)[stay]
    taken_ms = cohort.events["time_ms"].to_numpy() + shift_ms
    now_ms = cohort.events["available_ms"].to_numpy() + shift_ms

    event_of = np.repeat(np.arange(len(stay)), np.diff(cohort.offsets))
    variable_of = cohort.entries["variable"].to_numpy()[cohort.entry_of]
    values = cohort.entries["value"].to_numpy()
    latest = {}
    for name in INPUTS:
        own = np.flatnonzero(variable_of == BY_NAME[name].id)
        if len(own):
            times = taken_ms[event_of[own]]
            own = own[times == np.maximum.accumulate(times)]  # not one that arrives overtaken
            newest = np.full(len(stay), -1)
            np.maximum.at(newest, event_of[own], own)
            newest = np.maximum.accumulate(newest)
            valid = (newest >= 0) & (now_ms - taken_ms[event_of[newest]] <= VALID_HOURS * HOUR_MS)
            latest[name] = np.where(valid, values[cohort.entry_of[newest]], np.nan)
    return latest
