"""A site's own warning score, as it stood at each event."""

import numpy as np
import polars as pl

from chart.clock import HOUR_MS
from chart.errors import UnusableError
from chart.scores import VALID_HOURS
from cohort.cells import as_name, as_yes_or_no
from cohort.omissions import Omissions
from cohort.tables import ROW, Table


class SiteScore:
    def __init__(self, name: str, omissions: Omissions) -> None:
        self.name, self._omissions = name, omissions
        self._stated: list[pl.DataFrame] = []

    def learn(self, rows: pl.DataFrame, cells: pl.Series, table: Table) -> None:
        """`rows` has ROW, stay and available_ms. A flag for an alert is a score of 0 or 1."""
        text = as_name(cells)
        number = text.str.replace(",", ".").str.strip_suffix("%").cast(pl.Float64, strict=False)
        number = number.set(~number.is_finite(), None).fill_null(
            as_yes_or_no(text).cast(pl.Float64)
        )
        if (wrong := text.is_not_null() & number.is_null()).any():
            place = table.locate(rows[ROW].filter(wrong)[0])
            self._omissions.add(int(wrong.sum()), "values", f"{self.name} is not a number", place)
        stated = rows.select(record="stay", stated_ms="available_ms", score=number)
        self._stated.append(stated.drop_nulls())

    def attach(self, events: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
        """`events`, with `score` as it stood then, and `score_peak` until the next event.

        A score that changes between events loses nothing by that. The peak stops at an onset.
        """
        if not any(map(len, self._stated)):
            raise UnusableError(
                "bad_option", f"--score: no column or code {self.name!r} has numbers"
            )
        stated = pl.concat(self._stated).sort("stated_ms", "score")
        rows = (
            events.select("available_ms")
            .hstack(stays.select("record", "onset_ms")[events["stay"]])
            .with_row_index()
            .sort("available_ms", "index")
        )
        valid_ms = VALID_HOURS * HOUR_MS
        standing = rows.join_asof(
            stated,
            left_on="available_ms",
            right_on="stated_ms",
            by="record",
            tolerance=valid_ms,
            check_sortedness=False,
        ).sort("index")["score"]
        before, after = (
            stated.join_asof(
                rows,
                left_on="stated_ms",
                right_on="available_ms",
                by="record",
                strategy=way,
                tolerance=valid_ms,
                check_sortedness=False,
            )
            for way in ("backward", "forward")
        )
        in_time = pl.col("stated_ms") < pl.col("onset_ms").fill_null(np.iinfo(np.int64).max)
        between = pl.concat([before, after.filter(before["index"].is_null())]).filter(
            pl.col("index").is_not_null()
            & (in_time | (pl.col("available_ms") >= pl.col("onset_ms")))
        )
        peaks = standing.to_numpy().copy()
        np.fmax.at(peaks, between["index"].to_numpy(), between["score"].to_numpy())
        return events.with_columns(score=standing, score_peak=pl.Series(peaks, nan_to_null=True))
