"""Drives the engine through a cohort, as a worker would be driven by its feed."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alerts.record import Alert, encode_alert
from chart.clock import to_datetime, to_ms
from chart.cohort.cohort import Cohort, spans
from chart.events import Measurements
from stream.encounter import Encounter
from stream.engine import Engine, Outcome

# The scorer shares a pass between encounters, but needs another for each successive hour.
STAYS_AT_ONCE = 512
BATCH_EVENTS = 8192


@dataclass(frozen=True)
class Replayed:
    risk: NDArray[np.float32]  # after each event of the cohort; NaN where unscored
    alerting: NDArray[np.bool_]
    alerts: pl.DataFrame  # event (the deciding one), kind and json, in the order of sending
    shares: Counter[tuple[str, str]]  # by variable and basis, summed over the raised alerts


def replay(
    cohort: Cohort, engine: Engine, advance: Callable[[int], None] = lambda _: None
) -> Replayed:
    """Score every event. `advance` is told of each batch's size."""
    risk = np.empty(len(cohort.events), np.float32)
    alerting = np.empty(len(cohort.events), bool)
    arrival_ms = cohort.events["available_ms"].to_numpy()
    alerts: list[tuple[int, int, str, bytes]] = []
    shares: Counter[tuple[str, str]] = Counter()
    by_length = np.argsort(np.diff(cohort.first_events), kind="stable")
    for stays in np.array_split(by_length, -(-len(by_length) // STAYS_AT_ONCE)):
        encounters: dict[str, Encounter] = {}
        with _no_collection():
            engine.process(cohort.admissions(stays), encounters)
            for rows in _batches(cohort, stays):
                events = cohort.measurements(rows)
                outcome = engine.process(events, encounters)
                risk[rows] = np.array(outcome.risks, np.float32)
                alerting[rows] = outcome.alerting
                for position, alert in _deciding(outcome, events, arrival_ms[rows]):
                    row, sent_ms = int(rows[position]), int(arrival_ms[rows[position]])
                    alert.emitted_at = to_datetime(sent_ms)
                    alerts.append((sent_ms, row, alert.kind, encode_alert(alert)))
                    if alert.kind == "raised":
                        shares.update({(c.variable, c.basis): c.share for c in alert.contributors})
                advance(len(rows))
            for encounter in encounters.values():
                engine.release(encounter)
    schema = {"sent_ms": pl.Int64, "event": pl.Int64, "kind": pl.String, "json": pl.Binary}
    table = pl.DataFrame(alerts, schema, orient="row").sort("sent_ms", "event")
    return Replayed(risk, alerting, table.drop("sent_ms"), shares)


def _batches(cohort: Cohort, stays: NDArray[np.intp]) -> list[NDArray[np.int64]]:
    """Rows of events: every stay's first, then every stay's second, and so on."""
    rows, offsets = spans(cohort.first_events, stays)
    turn = np.arange(len(rows)) - np.repeat(offsets[:-1], np.diff(offsets))
    rows = rows[np.argsort(turn, kind="stable")]
    # Within a batch a stay's events lie together, which keeps its chart in the processor's cache.
    return [np.sort(rows[i : i + BATCH_EVENTS]) for i in range(0, len(rows), BATCH_EVENTS)]


def _deciding(
    outcome: Outcome, events: list[Measurements], arrival_ms: NDArray[np.int64]
) -> Iterator[tuple[int, Alert]]:
    """Each alert, with the position of the event that decided it."""
    position = -1
    for alert in outcome.alerts:
        while True:
            position = outcome.risks.index(alert.risk, position + 1)
            if (
                events[position].encounter_id == alert.encounter_id
                and arrival_ms[position] >= to_ms(alert.time)
                and outcome.alerting[position] == (alert.kind != "cleared")
            ):
                yield position, alert
                break


@contextmanager
def _no_collection() -> Iterator[None]:
    """A batch makes many short-lived objects and no cycles, so collecting only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
