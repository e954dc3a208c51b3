"""Cuts records that span several visits into stays, and gives each stay its onset."""

import numpy as np
import polars as pl

from chart.clock import DAY_MS
from cohort.omissions import Omissions

YEAR_MS = 365.25 * DAY_MS


def cut_at_gaps(
    stays: pl.DataFrame, events: pl.DataFrame, gap_days: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A silence starts a new stay: E1, then E1#2. Each onset goes to the visit that it falls in."""
    gap_ms = gap_days * DAY_MS
    is_first = (pl.col("stay").diff() != 0) | (pl.col("available_ms").diff() > gap_ms)
    events = events.with_columns(record="stay", stay=is_first.fill_null(True).cum_sum() - 1)
    visits = (
        events.group_by("stay", maintain_order=True)
        .agg(pl.col("record").first(), first=pl.col("time_ms").min(), end_ms=pl.max("available_ms"))
        .with_columns(visit=pl.int_range(1, pl.len() + 1).over("record"))
    )
    later = pl.col("visit") > 1
    # An onset between two visits goes to the later one only if it comes shortly before it.
    visits = visits.with_columns(
        since=pl.when(later).then(pl.col("first") - gap_ms / 2).otherwise(-np.inf)
    )
    onsets = (
        stays.select(record="stay", onset="onsets")
        .explode("onset")
        .drop_nulls()
        .with_columns(since=pl.col("onset").cast(pl.Float64))
        .sort("since")
        .join_asof(visits.sort("since"), on="since", by="record", check_sortedness=False)
        .group_by("stay")
        .agg(onsets="onset")
    )
    start = pl.when(later).then("first").otherwise("start_ms")
    cut = (
        visits.hstack(stays.drop("stay", "end_ms", "onsets")[visits["record"]])
        .join(onsets, on="stay", how="left", maintain_order="left")
        .with_columns(
            encounter_id=pl.when(later)
            .then(pl.format("{}#{}", "encounter_id", "visit"))
            .otherwise("encounter_id"),
            age=pl.col("age") + ((start - pl.col("start_ms")) / YEAR_MS).floor(),
            start_ms=start,
        )
    )
    return cut.drop("record", "first", "visit", "since"), events.drop("record")


def first_onsets(stays: pl.DataFrame, omissions: Omissions) -> pl.DataFrame:
    if (stays["onsets"].list.len() > 1).any():
        omissions.note("Where a stay has several onsets, the earliest is used.")
    return stays.with_columns(onset_ms=pl.col("onsets").list.min()).drop("onsets")
