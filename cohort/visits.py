"""Cuts records that span several visits into stays."""

import numpy as np
import polars as pl

from chart.clock import DAY_MS
from chart.errors import UnusableError

YEAR_MS = 365.25 * DAY_MS


def cut_at_gaps(
    stays: pl.DataFrame, events: pl.DataFrame, gap_days: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A silence starts a new stay: E1, then E1#2. Each onset goes to the visit that it falls in."""
    gap_ms = gap_days * DAY_MS
    is_first = (pl.col("stay").diff() != 0) | (pl.col("available_ms").diff() > gap_ms)
    events = events.with_columns(whole="stay", stay=is_first.fill_null(True).cum_sum() - 1)
    visits = (
        events.group_by("stay", maintain_order=True)
        .agg(pl.col("whole").first(), first=pl.col("time_ms").min(), end_ms=pl.max("available_ms"))
        .with_columns(visit=pl.int_range(1, pl.len() + 1).over("whole"))
    )
    later = pl.col("visit") > 1
    # An onset between two visits goes to the later one only if it comes shortly before it.
    visits = visits.with_columns(
        since_ms=pl.when(later).then(pl.col("first") - gap_ms / 2).otherwise(-np.inf)
    )
    if (
        (visits["visit"] > 1)
        .filter((stays["sepsis"] & (stays["diagnoses"].list.len() == 0)).gather(visits["whole"]))
        .any()
    ):
        raise UnusableError(
            "bad_label",
            "--gap-days cuts a septic patient's record into visits, and the --stays file does not"
            " say which had sepsis. Put the sepsis column beside the observations",
        )

    def of_visits(times: str) -> pl.DataFrame:
        return (
            stays.select(times, whole="stay")
            .explode(times)
            .drop_nulls()
            .with_columns(since_ms=pl.col(times).cast(pl.Float64))
            .sort("since_ms")
            .join_asof(visits.sort("since_ms"), on="since_ms", by="whole", check_sortedness=False)
            .group_by("stay")
            .agg(times)
        )

    start = pl.when(later).then("first").otherwise("start_ms")
    facts = stays.drop("stay", "end_ms", "since_ms", "onsets", "diagnoses")
    cut = (
        visits.hstack(facts[visits["whole"]])
        .join(of_visits("onsets"), on="stay", how="left", maintain_order="left")
        .join(of_visits("diagnoses"), on="stay", how="left", maintain_order="left")
        .with_columns(
            encounter_id=pl.when(later)
            .then(pl.format("{}#{}", "encounter_id", "visit"))
            .otherwise("encounter_id"),
            age=pl.col("age") + ((start - pl.col("start_ms")) / YEAR_MS).floor(),
            sepsis=pl.when(pl.len().over("whole") > 1)
            .then(pl.col("diagnoses").is_not_null())
            .otherwise("sepsis"),
            start_ms=start,
        )
    )
    return cut.drop("whole", "first", "visit"), events.drop("whole")
