"""Puts each row of an extract in its stay."""

from zoneinfo import ZoneInfo

import polars as pl

from chart.clock import DAY_MS, HOUR_MS

# Samples are often timed before registration, and charting goes on after a discharge.
MARGIN_MS = DAY_MS
MARGIN_BY_PATIENT_MS = 6 * HOUR_MS

OTHER_STAY = "the stay is not one of those listed"
BETWEEN_STAYS = "no encounter_id, and not during a stay of that patient"
OUTSIDE_STAY = "before the stay's arrival or after its discharge"
NO_TIME = "the time is missing or cannot be read"

NEVER_MS = 2**60


class Admissions:
    """The listed stays, with their patients and their limits."""

    def __init__(self, listed: list[pl.DataFrame], zone: ZoneInfo | None) -> None:
        """`listed` have encounter_id, and any of patient_id, arrival_time and discharge_time."""
        limits = {"patient_id": pl.String, "arrival_time": pl.Int64, "discharge_time": pl.Int64}
        stays = pl.concat([pl.DataFrame(schema=limits), *listed], how="diagonal")
        self._zone = zone
        self._stays = stays.group_by("encounter_id", maintain_order=True).agg(
            pl.col("patient_id").first(ignore_nulls=True),
            since=pl.min("arrival_time").fill_null(-NEVER_MS),
            until=pl.max("discharge_time").fill_null(NEVER_MS),
        )

    def place(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows`, with their time and stay settled, `until`, and the `fault` of any to leave out.

        A row with only a date is put in the middle of what its stay covers of that day.
        """
        rows = rows.with_columns(dated=pl.col("time").is_null(), day=day_of("date", self._zone))
        rows = rows.with_columns(time=pl.coalesce("time", pl.col("day") + DAY_MS // 2))
        if rows["encounter_id"].has_nulls() and rows["patient_id"].count():
            rows = rows.with_columns(rows["encounter_id"].fill_null(self._by_patient(rows)))
        rows = rows.drop("patient_id").join(
            self._stays.drop("patient_id"), on="encounter_id", how="left", maintain_order="left"
        )
        start = pl.max_horizontal("day", "since")
        end = pl.min_horizontal(pl.col("day") + DAY_MS, "until")
        overlaps = pl.col("dated") & pl.col("day").is_not_null() & (start <= end)
        middle = (start + end) // 120_000 * 60_000
        rows = rows.with_columns(time=pl.when(overlaps).then(middle).otherwise("time"))
        within = pl.col("time").is_between(pl.col("since") - MARGIN_MS, pl.col("until") + MARGIN_MS)
        fault = (
            pl.when(pl.col("time").is_null())
            .then(pl.lit(NO_TIME))
            .when(pl.col("encounter_id").is_null())
            .then(pl.lit(BETWEEN_STAYS))
            .when(pl.col("since").is_null())
            .then(pl.lit(OTHER_STAY))
            .when(~within)
            .then(pl.lit(OUTSIDE_STAY))
        )
        return rows.with_columns(fault=fault).drop("date", "day")

    def _by_patient(self, rows: pl.DataFrame) -> pl.Series:
        stays = self._stays.filter(pl.col("since") > -NEVER_MS).drop_nulls("patient_id")
        during = (
            rows.select("patient_id", "time", "encounter_id")
            .with_row_index()
            .filter(pl.col("encounter_id").is_null())
            .drop("encounter_id")
            .join(stays, on="patient_id")
            .filter(pl.col("time").is_between(pl.col("since") - MARGIN_BY_PATIENT_MS, "until"))
            .sort(pl.col("time") >= pl.col("since"), "since", "encounter_id")
            .unique("index", keep="last")
        )
        found = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        return found.scatter(during["index"], during["encounter_id"])


def day_of(column: str, zone: ZoneInfo | None) -> pl.Expr:
    """The midnight that begins the local day of each time."""
    local = pl.col(column).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(str(zone or "UTC"))
    clock = local.dt.replace_time_zone(None).dt.epoch("ms") % DAY_MS
    return pl.col(column) - clock
