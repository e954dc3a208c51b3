"""A feed's events as a table that loses nothing: a row for each reading or movement.

An ordinary cohort has only values and their times. A history also has the corrections, discharges,
merges and answers, in the order in which they came, so the engine can be given just what it had.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, get_args

import polars as pl

from chart.events import (
    ANY_VARIABLE,
    PLAIN,
    AdtEvent,
    CareSetting,
    Comparator,
    Detail,
    InputEvent,
    Measurements,
    NotSepsisEvent,
    Status,
)
from chart.variables import BY_NAME, VARIABLES
from cohort.omissions import Omissions

ABSORB, NOT_SEPSIS = "absorb", "not_sepsis"  # actions, beside those of the encounters topic

_TIME = pl.Datetime("ms", "UTC")
_OF_EVENT: dict[str, Any] = {
    "encounter_id": pl.String,
    "sequence": pl.Int64,  # rows that share it with their encounter are one event
    "time": _TIME,
    "available_at": _TIME,  # when it was received
    "action": pl.String,  # null for observations
    **dict.fromkeys(("patient_id", "ward", "bed", "setting"), pl.String),
    "age": pl.Float64,
    "sex": pl.String,
    "outpatient": pl.Boolean,
    "other_id": pl.String,  # the other encounter of a merge, or the episode that is not sepsis
    "alert_sequence": pl.Int64,
}
_OF_READING: dict[str, Any] = {
    "code": pl.String,
    "value": pl.Float64,
    "result_id": pl.UInt64,
    "status": pl.Enum(get_args(Status)),
    "comparator": pl.Enum(get_args(Comparator)),
    "issued": _TIME,
    "text_value": pl.String,
}
_NAMES = {variable.id: variable.name for variable in VARIABLES} | {ANY_VARIABLE: None}
_UNITS = {variable.name: variable.unit for variable in VARIABLES}


class HistoryWriter:
    def __init__(self) -> None:
        self._events: list[tuple[Any, ...]] = []
        self._event_of: list[int] = []
        self._readings: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return len(self._readings)

    def add(self, sequence: int, event: InputEvent) -> None:
        head = event.encounter_id, sequence, event.time_ms, event.received_ms
        if isinstance(event, NotSepsisEvent):
            self._add((*head, NOT_SEPSIS, *[None] * 7, event.episode_id, event.sequence))
            return
        place = event.patient_id, event.ward, event.bed, event.setting
        if isinstance(event, AdtEvent):
            facts = event.age, event.sex, event.outpatient, event.into
            self._add((*head, event.action, *place, *facts))
            return
        details = event.details or [PLAIN] * len(event.values)
        readings = [
            (_NAMES[variable], value, d.result or None, d.status, d.comparator, d.issued_ms, d.text)
            for variable, value, d in zip(event.variables, event.values, details, strict=True)
        ]
        self._add((*head, None, *place), readings)

    def add_merge(self, sequence: int, time_ms: int, survivor_id: str, merged_id: str) -> None:
        """Marks the place in a survivor's history at which another encounter joined it."""
        self._add((survivor_id, sequence, time_ms, None, ABSORB, *[None] * 7, merged_id))

    def table(self) -> pl.DataFrame:
        events = _frame(self._events, _OF_EVENT)[self._event_of]
        return events.hstack(_frame(self._readings, _OF_READING)).fill_nan(None)

    def _add(self, fields: tuple[Any, ...], readings: list[Any] | None = None) -> None:
        readings = readings or [(None,) * len(_OF_READING)]
        self._event_of += [len(self._events)] * len(readings)
        self._events.append(fields + (None,) * (len(_OF_EVENT) - len(fields)))
        self._readings += readings


def _frame(rows: list[tuple[Any, ...]], schema: dict[str, Any]) -> pl.DataFrame:
    plain = {name: pl.Int64 if kind == _TIME else kind for name, kind in schema.items()}
    return pl.DataFrame(rows, plain, orient="row").cast(pl.Schema(schema))


def by_stay(history: pl.DataFrame) -> pl.DataFrame:
    """In an order that the engine can take, with `stay_id`: the encounter that each row ended in.

    `event` numbers the events afresh, since an encounter's own sequence may have started again.
    """
    begins = pl.any_horizontal(
        pl.col(name).ne_missing(pl.col(name).shift())
        for name in ("encounter_id", "sequence", "time")
    )
    history = history.select(*_OF_EVENT, *_OF_READING, event=begins.cum_sum())
    ended_in = survivors(history.filter(action="merge")["encounter_id", "other_id"].rows())
    history = history.with_columns(stay_id=pl.col("encounter_id").replace(ended_in))
    # A merged encounter's events all go just before the merge, wherever they were stored.
    paths: dict[str, list[int]] = {}
    joined = {
        merged_id: (survivor_id, event)
        for merged_id, survivor_id, event in history.filter(action=ABSORB)[
            "other_id", "encounter_id", "event"
        ].rows()
    }
    for merged_id in joined:
        paths[merged_id], encounter_id = [], merged_id
        while encounter_id in joined and len(paths[merged_id]) <= len(joined):
            encounter_id, event = joined[encounter_id]
            paths[merged_id].insert(0, event)
    history = history.filter(pl.col("action").ne_missing(ABSORB))
    if paths:
        is_merged = pl.col("stay_id").is_in(list(ended_in.values()))
        path = pl.col("encounter_id").replace_strict(
            paths, default=[], return_dtype=pl.List(pl.UInt32)
        )
        merged = history.filter(is_merged).sort(pl.concat_list(path, "event"), maintain_order=True)
        history = pl.concat([history.filter(~is_merged), merged])
    return history.sort("stay_id", maintain_order=True)


def survivors(merges: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each encounter that was merged away, the one that it ended up in."""
    into: dict[str, str] = {}

    def survivor(encounter_id: str) -> str:
        passed = []
        while encounter_id in into:
            passed.append(encounter_id)
            encounter_id = into[encounter_id]
        into.update(dict.fromkeys(passed, encounter_id))
        return encounter_id

    for encounter_id, other_id in merges:
        merged, kept = survivor(encounter_id), survivor(other_id)
        if merged != kept:
            into[merged] = kept
    return {merged: survivor(merged) for merged in list(into)}


def as_cohort(history: pl.DataFrame, omissions: Omissions) -> pl.DataFrame:
    """A long table of each result as it finally stood, for labels and for the bedside scores."""
    rows = history.with_row_index("row").filter(pl.col("action").ne_missing(NOT_SEPSIS))
    is_reading = pl.col("code").is_not_null() & (pl.col("status") != "retracted")
    rows = rows.with_columns(stands=is_reading & ~pl.col("row").is_in(_overruled(rows).implode()))
    # A stay needs a value to be replayed at all, and one that was withdrawn may have paged.
    rows = rows.with_columns(
        stands=pl.col("stands") | (is_reading & ~pl.col("stands").any().over("stay_id"))
    )
    undone = rows.select((is_reading & ~pl.col("stands")).sum()).item()
    omissions.add(undone, "values", "a later message corrected or retracted it")
    return rows.select(
        pl.when("stands").then(pl.col("code", "value", "comparator", "text_value")),
        *("time", "setting", "ward", "age", "sex"),
        available_at=pl.max_horizontal("time", "available_at"),
        encounter_id="stay_id",
        unit=pl.col("code").replace_strict(_UNITS, default=None, return_dtype=pl.String),
    )


def _overruled(rows: pl.DataFrame) -> pl.Series:
    """The rows that an amendment withdraws or replaces, whichever of the two came first."""
    keys = ("row", "stay_id", "result_id", "time", "code", "value", "status", "issued")
    named = pl.col("result_id").is_not_null()
    readings = rows.select(keys).filter(pl.col("status") != "retracted")
    amendments = rows.select(keys).filter(pl.col("status") != "final")
    pairs = pl.concat(
        [
            readings.join(amendments.filter(named), on=["stay_id", "result_id"]),
            readings.join(amendments.filter(~named), on=["stay_id", "time", "code"]),
        ],
        how="diagonal",
    )
    own, other = pl.col("issued"), pl.col("issued_right")
    is_later = (
        pl.when(own != other)
        .then(other > own)
        .otherwise((pl.col("status") == "final") | (pl.col("row_right") > pl.col("row")))
    )
    is_withdrawn = (pl.col("value_right") == pl.col("value")).fill_null(True)
    amended = pairs.filter(
        (pl.col("code_right") == pl.col("code")).fill_null(True),
        pl.when(pl.col("status_right") == "retracted").then(is_withdrawn).otherwise(is_later),
    )
    # A second value under one id and time is a preliminary result becoming final.
    newest = pl.col("value").last().over("stay_id", "result_id", "time", "code", "status")
    return pl.concat(
        [amended["row"], readings.filter(named).filter(pl.col("value") != newest)["row"]]
    )


def of_stays(
    history: pl.DataFrame, stays: pl.DataFrame, setting: CareSetting | None
) -> pl.DataFrame | None:
    """The rows of these stays, with their numbers; None if one was read under another id."""
    own = history.join(
        stays["encounter_id", "stay"],
        left_on="stay_id",
        right_on="encounter_id",
        maintain_order="left",
    )
    if own["stay"].n_unique() < len(stays):
        return None
    is_unplaced = pl.col("setting").is_null().all().over("stay")
    return own.drop("stay_id").with_columns(
        setting=pl.when(is_unplaced).then(pl.lit(setting, pl.String)).otherwise("setting")
    )


def events_of(history: pl.DataFrame) -> Iterator[InputEvent]:
    """One for each distinct `event`, in order."""
    rows = history.select("event", *_OF_EVENT, *_OF_READING).cast({_TIME: pl.Int64})
    for _, grouped in groupby(rows.iter_rows(), key=lambda row: row[0]):
        own = list(grouped)
        encounter_id, _, time_ms, received_ms, action, *rest = own[0][1 : len(_OF_EVENT) + 1]
        patient_id, ward, bed, setting, age, sex, outpatient, other_id, alert_sequence = rest
        known = patient_id, ward, bed, setting, received_ms
        if action == NOT_SEPSIS:
            yield NotSepsisEvent(encounter_id, time_ms, other_id, alert_sequence, received_ms)
        elif action:
            yield AdtEvent(encounter_id, time_ms, action, age, sex, other_id, *known, outpatient)
        else:
            readings = [row[-len(_OF_READING) :] for row in own]
            details = [Detail(result or 0, *others) for _, _, result, *others in readings]
            yield Measurements(
                encounter_id,
                time_ms,
                bytes(BY_NAME[code].id if code else ANY_VARIABLE for code, *_ in readings),
                [float("nan") if value is None else value for _, value, *_ in readings],
                details if any(detail != PLAIN for detail in details) else None,
                *known,
            )
