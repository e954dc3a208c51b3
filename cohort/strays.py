"""Times that cannot be meant: a mistyped year, or a date that stands for none."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.clock import DAY_MS, to_datetime, to_ms
from chart.errors import UnusableError

STRAY_DAYS = 27  # a day and a month that changed places move a date by 28 days or more

_FAR_ONSET_DAYS = 300
_REAL_MS = to_ms(datetime(1970, 1, 3, tzinfo=UTC)), to_ms(datetime(2900, 1, 1, tzinfo=UTC))
_VISITS_SHARE, _VISITS_COUNT = 0.1, 5  # with more long silences than both, ids name patients


def find_strays(events: pl.DataFrame, onsets: pl.DataFrame) -> tuple[NDArray[np.bool_], int]:
    """The events in a small cluster weeks away from their stay, and how many stays still have gaps.

    `onsets` has stay and onset_ms. A cluster with an onset in it is a visit of its own.
    """
    far_ms, time = STRAY_DAYS * DAY_MS, pl.col("time_ms")
    stray = np.zeros(len(events), bool)
    spans = events.group_by("stay").agg(span=time.max() - time.min())
    long = spans.filter(pl.col("span") > far_ms)["stay"]
    rows = (
        events.select("stay", "time_ms")
        .with_row_index()
        .filter(pl.col("stay").is_in(long.implode()))
        .sort("stay", "time_ms")
        .with_columns(cluster=(time.diff().fill_null(0) > far_ms).cum_sum())
    )
    clusters = rows.group_by("stay", "cluster").agg(
        "index", size=time.n_unique(), start=time.min(), end=time.max()
    )
    is_real = pl.col("start").is_between(*_REAL_MS)
    is_stray = ~is_real & is_real.any().over("stay")
    silent = clusters.filter(pl.len().over("stay") > 1)["stay"].n_unique()
    if silent < max(_VISITS_COUNT, _VISITS_SHARE * len(spans)):
        is_stray |= 2 * pl.col("size") <= (pl.col("size") * is_real).max().over("stay")
    found = clusters.filter(is_stray)
    visits = found.join(onsets, on="stay").filter(
        pl.col("onset_ms").is_between(pl.col("start") - DAY_MS, pl.col("end") + DAY_MS)
    )
    found = found.join(visits, on=["stay", "cluster"], how="anti")
    stray[found["index"].explode().drop_nulls().to_numpy()] = True
    rest = clusters.join(found, on=["stay", "cluster"], how="anti")["stay"]
    return stray, rest.filter(rest.is_duplicated()).n_unique()


def check_times_have_dates(events: pl.DataFrame) -> None:
    times = events["time_ms"].to_numpy()
    first, last = int(times.min()), int(times.max())
    if first < last < min(first + DAY_MS, _REAL_MS[0]):
        raise UnusableError(
            "ambiguous",
            f"every time is on {to_datetime(first):%F}, a placeholder date. Name the column that"
            " has the dates with --column date=NAME",
        )


def check_onsets(onsets: pl.DataFrame, events: pl.DataFrame | None) -> None:
    """A placeholder would make a case of each control. `onsets` has stay, onset_ms and place.

    Without `events`, only the date itself is judged.
    """
    onset = pl.col("onset_ms")
    days = pl.when(onset.is_between(*_REAL_MS)).then(0).otherwise(np.inf)
    if events is not None:
        extents = events.group_by("stay").agg(start=pl.min("time_ms"), end=pl.max("time_ms"))
        onsets = onsets.join(extents, on="stay", maintain_order="left")
        days = pl.max_horizontal(pl.col("start") - onset, onset - pl.col("end")) / DAY_MS
    far = onsets.with_columns(days=days).filter(pl.col("days") > STRAY_DAYS)
    is_shared = pl.col("stay").n_unique().over("onset_ms") > 1
    for onset_ms, place in far.filter(is_shared | ~onset.is_between(*_REAL_MS))[
        "onset_ms", "place"
    ].iter_rows():
        raise UnusableError(
            "bad_label",
            f"{place}: the onset {to_datetime(onset_ms):%F} is a placeholder date, far from the"
            " stay. For a control, leave it empty",
        )
    for place in far.filter(pl.col("days") > _FAR_ONSET_DAYS)["place"]:
        raise UnusableError(
            "bad_label",
            f"{place}: the onset is over {_FAR_ONSET_DAYS} days from the stay's observations, as a"
            " placeholder date or a wrong year would be. For a control, leave it empty",
        )
