"""Values that other rows withdraw or replace."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.variables import BY_NAME
from cohort.care import NAMED
from cohort.cohort import Cohort
from cohort.grouping import KEYS, Grouped

# Of a variable's values in one event, only those of the highest rank stand.
WITHDRAWN, PRELIMINARY, FINAL, CORRECTED = range(4)

_READING = [*KEYS, "entry"]
_SEVERAL_AT_ONCE = [BY_NAME[name].id for name in NAMED]


def revise(
    pieces: list[Grouped], marked: pl.DataFrame, variable_of: NDArray[np.uint8]
) -> list[Grouped]:
    """The pieces without what `marked` undoes: readings (KEYS, entry) whose status is not FINAL.

    Withdrawn readings are in `marked` alone. Each also takes earlier copies of itself away.
    """
    moments = marked.select("stay", "time_ms").unique()
    readings = [piece.readings().with_row_index() for piece in pieces]
    near = pl.concat(each.join(moments, on=["stay", "time_ms"]) for each in readings)
    is_withdrawn = pl.col("status") == WITHDRAWN
    withdrawals = marked.filter(is_withdrawn).group_by("stay", "time_ms", "entry")
    ranks = marked.filter(~is_withdrawn).group_by(_READING).agg(pl.max("status"))
    near = (
        near.with_columns(variable=variable_of[near["entry"].to_numpy()])
        .join(ranks, on=_READING, how="left")
        .join(
            withdrawals.agg(withdrawn_ms=pl.max("available_ms")),
            on=["stay", "time_ms", "entry"],
            how="left",
        )
        .with_columns(pl.col("status").fill_null(FINAL))
    )
    outranked = pl.col("status") < pl.max("status").over(*KEYS, "variable")
    undone = near.filter(outranked | (pl.col("available_ms") <= pl.col("withdrawn_ms")))
    kept = (each.join(undone, on=_READING, how="anti")["index"] for each in readings)
    return [
        piece.keep(np.bincount(own.to_numpy(), minlength=len(piece.entry_of)) > 0)
        for piece, own in zip(pieces, kept, strict=True)
    ]


def conflicts(cohort: Cohort) -> Iterator[str]:
    """What was made of a variable with two values at one time."""
    if corrected := len(cohort.corrections):
        yield (
            f"Some values ({corrected:,}) arrive after another for the same variable and time."
            " Each replaces the earlier one from then on, as a correction does."
        )
    variables = cohort.entries["variable"].to_numpy()[cohort.entry_of]
    again = (variables[1:] == variables[:-1]) & ~np.isin(variables[1:], _SEVERAL_AT_ONCE)
    again[cohort.offsets[1:-1] - 1] = False
    if again.any():
        yield (
            f"Some values ({again.sum():,}) share their variable and time with another, and both"
            " count. If one corrects the other, give an available_at or a status column."
        )
