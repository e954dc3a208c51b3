"""What the engine is sent for a cohort: every stay's first event, then every second, and so on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.events import InputEvent
from cohort.cohort import Cohort, spans
from cohort.history import events_of

BATCH_EVENTS = 16_384


class Batch(NamedTuple):
    events: Sequence[InputEvent]
    rows: NDArray[np.intp]  # of `cohort.events`, at which each one's results count
    is_own: NDArray[np.bool_]  # false for an event that has no row, such as a discharge


def batches(cohort: Cohort) -> Iterator[Batch]:
    if cohort.history is None:
        cohort = replace(cohort, events=_stating_places_once(cohort.events))
        for rows in _in_turn(cohort.events["stay"].to_numpy()):
            yield Batch(cohort.measurements(rows), rows, np.ones(len(rows), bool))
        return
    sent = _with_rows(cohort.history, cohort.events)
    offsets = np.append(cohort.history["event"].is_first_distinct().arg_true(), len(cohort.history))
    rows, is_own = sent["row"].to_numpy().astype(np.intp), sent["is_own"].to_numpy()
    for chosen in _in_turn(sent["stay"].to_numpy()):
        events = list(events_of(cohort.history[spans(offsets, chosen)[0]]))
        yield Batch(events, rows[chosen], is_own[chosen])


def _stating_places_once(events: pl.DataFrame) -> pl.DataFrame:
    """The engine need not be told with every event where a patient is who never moves."""
    has_moved = pl.any_horizontal(pl.col("ward", "setting").n_unique().over("stay") > 1)
    is_news = has_moved | pl.col("stay").is_first_distinct()
    return events.with_columns(pl.when(is_news).then(pl.col("ward", "setting")))


def _in_turn(stay: NDArray[np.uint32]) -> list[NDArray[np.intp]]:
    rows = np.argsort(np.arange(len(stay)) - np.searchsorted(stay, stay), kind="stable")
    # Within a batch a stay's events lie together, which keeps its chart in the processor's cache.
    return [np.sort(rows[i : i + BATCH_EVENTS]) for i in range(0, len(rows), BATCH_EVENTS)]


def _with_rows(history: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """An event with no row of its own counts at the next, so that no alert seems earlier."""
    keys = ["stay", "time_ms", "available_ms"]
    rows = events.select(keys).with_row_index("row")
    sent = history.filter(pl.col("event").is_first_distinct()).select(
        "stay",
        "action",
        time_ms=pl.col("time").cast(pl.Int64),
        available_ms=pl.max_horizontal("time", "available_at").cast(pl.Int64),
    )
    own = sent.join(rows, on=keys, how="left", maintain_order="left")["row"]
    following = (
        sent.with_row_index()
        .sort("available_ms")
        .join_asof(
            rows.sort("available_ms", "row"),
            on="available_ms",
            by="stay",
            strategy="forward",
            check_sortedness=False,
        )
        .sort("index")["row"]
    )
    last = rows.group_by("stay", maintain_order=True).last()["row"].gather(sent["stay"])
    return sent.select(
        "stay",
        row=pl.coalesce(own, following, last),
        is_own=own.is_not_null() & sent["action"].is_null(),
    )
