"""Drives the engine through a cohort, as a worker would be driven by its feed."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alerts.record import encode_alert
from alerts.screen import Finding
from chart.clock import to_datetime
from cohort.cohort import Cohort, spans
from stream.engine.encounter import Encounter
from stream.engine.engine import Engine
from stream.engine.rules import Rules

if TYPE_CHECKING:
    from replay.processes import Pool

# The scorer shares a pass between encounters, but needs another for each successive hour.
STAYS_AT_ONCE = 512
BATCH_EVENTS = 8192


@dataclass(frozen=True)
class Replayed:
    risk: NDArray[np.float32]  # after each event of the cohort; NaN where unscored
    alerting: NDArray[np.bool_]
    alerts: pl.DataFrame  # event (the deciding one), kind, source and json, in order of sending
    shares: Counter[tuple[str, str]]  # by variable and basis, summed over the model's raised alerts
    findings: dict[int, Finding]  # the screen's, by event
    rules: Sequence[Rules] = ()
    rule_of: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))  # by event

    def select(self, wanted: NDArray[np.bool_]) -> "Replayed":
        """Of the events that a mask marks, numbered afresh."""
        numbers, deciding = np.cumsum(wanted) - 1, self.alerts["event"].to_numpy()
        return replace(
            self,
            risk=self.risk[wanted],
            alerting=self.alerting[wanted],
            alerts=self.alerts.with_columns(event=numbers[deciding]).filter(wanted[deciding]),
            findings={int(numbers[e]): found for e, found in self.findings.items() if wanted[e]},
            rule_of=self.rule_of[wanted],
        )


def replay(
    cohort: Cohort,
    engine: Engine,
    advance: Callable[[int], None] = lambda _: None,
    pool: "Pool | None" = None,
) -> Replayed:
    """Score every event. `advance` is told how many more are done."""
    risk = np.empty(len(cohort.events), np.float32)
    alerting = np.empty(len(cohort.events), bool)
    alerts: list[pl.DataFrame] = []
    shares: dict[int, Counter[tuple[str, str]]] = {}
    findings: dict[int, Finding] = {}
    longest_first = np.argsort(-np.diff(cohort.first_events), kind="stable")
    groups = [*map(np.sort, np.array_split(longest_first, -(-len(longest_first) // STAYS_AT_ONCE)))]
    parts = map(cohort.take, groups)
    local = partial(replay_together, engine=engine)
    for number, part in pool.share(parts, local) if pool else enumerate(map(local, parts)):
        rows, _ = spans(cohort.first_events, groups[number])
        risk[rows], alerting[rows], shares[number] = part.risk, part.alerting, part.shares
        alerts.append(part.alerts.with_columns(event=rows[part.alerts["event"].to_numpy()]))
        findings |= {int(rows[event]): found for event, found in part.findings.items()}
        advance(len(rows))
    table = pl.concat(alerts)
    table = table.sort(cohort.events["available_ms"][table["event"]], "event")
    summed = sum((shares[number] for number in sorted(shares)), Counter[tuple[str, str]]())
    return Replayed(risk, alerting, table, summed, findings, *_rules_in_force(cohort, engine))


def _rules_in_force(cohort: Cohort, engine: Engine) -> tuple[list[Rules], NDArray[np.intp]]:
    """The distinct rules, and each event's. A late result does not move a patient back."""
    places = cohort.events.select("ward", "setting")
    if not cohort.events["available_ms"].equals(cohort.events["time_ms"], check_names=False):
        is_newest = pl.col("time_ms") == pl.col("time_ms").cum_max().over("stay")
        newest = pl.when(is_newest).then(pl.int_range(pl.len())).forward_fill()
        places = places[cohort.events.select(newest).to_series()]
    distinct, numbers = places.unique(maintain_order=True), dict[Rules, int]()
    own = [numbers.setdefault(engine.rules(*place), len(numbers)) for place in distinct.rows()]
    numbered = distinct.with_columns(rule=pl.Series(own))
    found = places.join(numbered, on=places.columns, nulls_equal=True, maintain_order="left")
    return list(numbers), found["rule"].to_numpy()


def replay_together(cohort: Cohort, engine: Engine) -> Replayed:
    """Replay a few hundred stays, all open at once."""
    risk = np.empty(len(cohort.events), np.float32)
    alerting = np.empty(len(cohort.events), bool)
    arrival_ms = cohort.events["available_ms"].to_numpy()
    alerts: list[tuple[int, str, str, bytes]] = []
    findings: dict[int, Finding] = {}
    shares: Counter[tuple[str, str]] = Counter()
    encounters: dict[str, Encounter] = {}
    with _no_collection():
        engine.process(cohort.admissions(), encounters)
        for rows in _batches(cohort):
            result = engine.process(cohort.measurements(rows), encounters)
            risk[rows] = np.array(result.risks, np.float32)
            alerting[rows] = result.alerting
            findings |= {int(rows[n]): found for n, found in enumerate(result.findings) if found}
            for position, alert in zip(result.deciding, result.alerts, strict=True):
                alert.emitted_at = to_datetime(int(arrival_ms[rows[position]]))
                alerts.append((int(rows[position]), alert.kind, alert.source, encode_alert(alert)))
                if alert.kind == "raised" and alert.source == "model":
                    shares.update({(c.variable, c.basis): c.share for c in alert.contributors})
        for encounter in encounters.values():
            engine.release(encounter)
    schema = {"event": pl.Int64, "kind": pl.String, "source": pl.String, "json": pl.Binary}
    return Replayed(risk, alerting, pl.DataFrame(alerts, schema, orient="row"), shares, findings)


def _batches(cohort: Cohort) -> list[NDArray[np.intp]]:
    """Rows of events: every stay's first, then every stay's second, and so on."""
    turn = np.arange(len(cohort.events)) - cohort.first_events[cohort.events["stay"].to_numpy()]
    rows = np.argsort(turn, kind="stable")
    # Within a batch a stay's events lie together, which keeps its chart in the processor's cache.
    return [np.sort(rows[i : i + BATCH_EVENTS]) for i in range(0, len(rows), BATCH_EVENTS)]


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
