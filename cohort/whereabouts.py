"""The care setting and the ward that a patient was in at each event."""

from collections.abc import Callable
from typing import get_args

import polars as pl

from chart.events import DEFAULT_SETTING, CareSetting
from chart.messages import MAX_TEXT_LENGTH
from cohort.cells import as_name, as_word
from cohort.layout import Layout
from cohort.omissions import Omissions
from cohort.tables import ROW

SETTING = pl.Enum(get_args(CareSetting))

_SPELLINGS = {
    "emergency": "emergency emergencydepartment emergencyroom emer ed er e ae",
    "ward": "ward generalward inpatient floor",
    "icu": "icu itu intensivecare intensivecareunit criticalcare",
}
_SETTINGS = {word: setting for setting, words in _SPELLINGS.items() for word in words.split()}
_ALWAYS_MS = -(2**62)  # the time of what is stated for a whole stay


class Whereabouts:
    """What a row states holds from that row's time until another row states something else."""

    def __init__(self, default: CareSetting | None, omissions: Omissions) -> None:
        self._default, self._omissions = default, omissions
        self._stated: dict[str, list[pl.DataFrame]] = {"setting": [], "ward": []}

    def learn(
        self, chunk: pl.DataFrame, keys: pl.DataFrame, layout: Layout, locate: Callable[[int], str]
    ) -> None:
        """`keys` has each row's stay and, unless the row is about the whole stay, its time_ms."""
        if "time_ms" not in keys:
            keys = keys.with_columns(time_ms=_ALWAYS_MS)
        if "ward" in layout.roles:
            wards = as_name(chunk[layout.roles["ward"]]).str.slice(0, MAX_TEXT_LENGTH)
            self._add(keys, "ward", wards.cast(pl.Categorical))
        if "setting" in layout.roles:
            self._add(keys, "setting", self._settings(chunk, layout.roles["setting"], locate))
        elif layout.is_physionet and self._default is None:
            stays = keys.select(pl.col("stay").unique(), time_ms=_ALWAYS_MS)
            self._add(stays, "setting", pl.repeat("icu", len(stays), dtype=SETTING, eager=True))

    def place(self, events: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
        """`events`, with setting and ward.

        `stays` has `record`, the stay's number when it was read, and `since_ms`, before which a
        row is about an earlier visit of the same patient.
        """
        placed = events.with_columns(
            setting=pl.lit(None, SETTING), ward=pl.lit(None, pl.Categorical)
        )
        for name, frames in self._stated.items():
            if frames:
                placed = placed.with_columns(_in_force(pl.concat(frames), name, events, stays))
        return placed.with_columns(pl.col("setting").fill_null(pl.lit(self._default, SETTING)))

    def _add(self, keys: pl.DataFrame, name: str, values: pl.Series) -> None:
        rows = keys.select(record="stay", stated_ms=pl.col("time_ms").cast(pl.Int64))
        self._stated[name].append(rows.with_columns(values.alias(name)).drop_nulls().unique())

    def _settings(
        self, chunk: pl.DataFrame, column: str, locate: Callable[[int], str]
    ) -> pl.Series:
        words = as_word(chunk[column])
        settings = words.replace_strict(_SETTINGS, default=None, return_dtype=SETTING)
        unknown = words.is_not_null() & settings.is_null()
        if unknown.any():
            reason = f"{column} is not emergency, ward or icu, so it is taken as {DEFAULT_SETTING}"
            self._omissions.add(
                int(unknown.sum()), "values", reason, locate(chunk[ROW].filter(unknown)[0])
            )
        return settings.scatter(unknown.arg_true(), DEFAULT_SETTING)


def _in_force(
    stated: pl.DataFrame, name: str, events: pl.DataFrame, stays: pl.DataFrame
) -> pl.Series:
    # Of two statements at one time the last by name stands, whatever the order of the rows.
    stated = stated.sort("stated_ms", pl.col(name).cast(pl.String))
    found = (
        events.select("time_ms")
        .hstack(stays.select("record", "since_ms")[events["stay"]])
        .with_row_index()
        .sort("time_ms")
        .join_asof(
            stated, left_on="time_ms", right_on="stated_ms", by="record", check_sortedness=False
        )
        .sort("index")
    )
    stated_ms = pl.col("stated_ms")
    is_own = (stated_ms == _ALWAYS_MS) | (stated_ms >= pl.col("since_ms"))
    return found.select(pl.when(is_own).then(name)).to_series()
