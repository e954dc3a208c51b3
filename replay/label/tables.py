"""Writes labels and hourly SOFA scores as CSV."""

import os
from pathlib import Path
from typing import IO
from zoneinfo import ZoneInfo

import polars as pl

from cohort.cohort import Cohort
from cohort.labels.conventions import Site
from cohort.labels.record import records
from cohort.labels.sofa import hourly


def write_labels(path: Path, cohort: Cohort, zone: ZoneInfo | None) -> None:
    labels = cohort.stays.select(
        "encounter_id",
        "onset_ms",
        present_on_arrival="on_arrival",
        definition=pl.lit(cohort.definition),
        stay_began_ms="start_ms",
    ).hstack(cohort.stays["evidence"].struct.unnest())
    with _private(path) as file:
        _for_people(labels, zone).rename({"onset_at": "onset"}).write_csv(file)


def write_sofa(path: Path, cohort: Cohort, zone: ZoneInfo | None) -> None:
    with _private(path) as file:
        for number, record in enumerate(records(cohort, Site(zone))):
            _for_people(hourly(record), zone).write_csv(file, include_header=not number)


def _for_people(table: pl.DataFrame, zone: ZoneInfo | None) -> pl.DataFrame:
    """With times in ISO 8601, and with no text that a spreadsheet would take for a formula."""
    times = pl.selectors.ends_with("_ms")
    local = times.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(str(zone or "UTC"))
    return (
        table.with_columns(pl.selectors.string().str.replace(r"^([=+\-@\t\r])", "'${1}"))
        .with_columns(local.dt.to_string("%FT%T%.f%:z"))
        .rename(lambda name: name.replace("_ms", "_at"))
    )


def _private(path: Path) -> IO[bytes]:
    """It holds patient data."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))
