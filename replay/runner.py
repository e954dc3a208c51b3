"""Drives the engine through a cohort, as a worker would be driven by its feed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alerts.record import Alert
from alerts.screen import Finding
from chart.clock import to_datetime
from cohort.cohort import Cohort, spans
from replay.alert_table import alert_table
from replay.batches import batches
from stream.engine.encounter import Encounter, MergeEvent
from stream.engine.engine import Engine
from stream.engine.rules import Rules
from stream.runtime.collector import not_collecting

if TYPE_CHECKING:
    from replay.processes import Pool

# The scorer shares a pass between encounters, but needs another for each successive hour.
STAYS_AT_ONCE = 1024


@dataclass(frozen=True)
class Replayed:
    risk: NDArray[np.float32]  # after each event of the cohort; NaN where unscored
    alerting: NDArray[np.bool_]
    isolated: NDArray[np.bool_]  # the risk rests on an isolated sign, and pages only if far higher
    alerts: pl.DataFrame  # as `alert_table` gives, with event (the deciding one), as they were sent
    held: pl.DataFrame  # likewise, the decisions that paged nobody
    shares: Counter[tuple[str, str]]  # by variable and basis, summed over the model's raised alerts
    findings: dict[int, Finding]  # the screen's, by event
    rules: Sequence[Rules] = ()
    rule_of: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))  # by event

    def select(self, wanted: NDArray[np.bool_]) -> "Replayed":
        """Of the events that a mask marks, numbered afresh."""
        numbers = np.cumsum(wanted) - 1

        def own(alerts: pl.DataFrame) -> pl.DataFrame:
            deciding = alerts["event"].to_numpy()
            return alerts.with_columns(event=numbers[deciding]).filter(wanted[deciding])

        return replace(
            self,
            risk=self.risk[wanted],
            alerting=self.alerting[wanted],
            isolated=self.isolated[wanted],
            alerts=own(self.alerts),
            held=own(self.held),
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
    alerting, isolated = np.empty((2, len(cohort.events)), bool)
    alerts: list[pl.DataFrame] = []
    shares: dict[int, Counter[tuple[str, str]]] = {}
    findings: dict[int, Finding] = {}
    longest_first = np.argsort(-np.diff(cohort.first_events), kind="stable")
    groups = [*map(np.sort, np.array_split(longest_first, -(-len(longest_first) // STAYS_AT_ONCE)))]
    parts = map(cohort.take, groups)
    local = partial(replay_together, engine=engine)
    for number, part in pool.share(parts, local) if pool else enumerate(map(local, parts)):
        rows, _ = spans(cohort.first_events, groups[number])
        risk[rows], alerting[rows], isolated[rows] = part.risk, part.alerting, part.isolated
        shares[number] = part.shares
        decided = pl.concat([part.alerts, part.held])
        alerts.append(decided.with_columns(event=rows[decided["event"].to_numpy()]))
        findings |= {int(rows[event]): found for event, found in part.findings.items()}
        advance(len(rows))
    table = pl.concat(alerts).sort("emitted_ms", "event", "sequence")
    summed = sum((shares[number] for number in sorted(shares)), Counter[tuple[str, str]]())
    return Replayed(
        risk,
        alerting,
        isolated,
        *_sent_and_held(table),
        summed,
        findings,
        *_rules_in_force(cohort, engine),
    )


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


@not_collecting()
def replay_together(cohort: Cohort, engine: Engine) -> Replayed:
    """Replay up to about a thousand stays, all open at once."""
    risk = np.full(len(cohort.events), np.nan, np.float32)
    alerting, isolated = np.zeros((2, len(cohort.events)), bool)
    arrival_ms = cohort.events["available_ms"].to_numpy()
    alerts: list[Alert] = []
    deciding: list[int] = []
    findings: dict[int, Finding] = {}
    shares: Counter[tuple[str, str]] = Counter()
    encounters: dict[str, Encounter] = {}
    if cohort.history is None:
        engine.process(cohort.admissions(), encounters)
    for events, rows, is_own in batches(cohort):
        result = engine.process(events, encounters)
        steps = result.steps
        if result.merges:  # a merge has a step in each encounter
            is_sent = np.array([type(step.event) is not MergeEvent for step in steps])
            sent = np.cumsum(is_sent) - is_sent
            rows, is_own = rows[sent], is_own[sent]
        risk[rows[is_own]] = np.array(result.risks, np.float32)[is_own]
        isolated[rows[is_own]] = np.array([step.isolated for step in steps])[is_own]
        alerting[rows[np.array(result.alerting) & is_own]] = True
        findings |= {int(rows[n]): step.finding for n, step in enumerate(steps) if step.finding}
        for position, alert in zip(result.deciding, result.alerts, strict=True):
            row = int(rows[position])
            received_ms = steps[position].event.received_ms
            alert.emitted_at = to_datetime(received_ms or int(arrival_ms[row]))
            alerts.append(alert)
            deciding.append(row)
            if alert.kind != "cleared" and not alert.held:
                alerting[row] = True
                if alert.kind == "raised" and alert.source == "model":
                    shares.update({(c.variable, c.basis): c.share for c in alert.contributors})
    for encounter in encounters.values():
        engine.release(encounter)
    table = alert_table(alerts).with_columns(event=pl.Series(deciding, dtype=pl.Int64))
    return Replayed(risk, alerting, isolated, *_sent_and_held(table), shares, findings)


def _sent_and_held(alerts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    return alerts.filter(pl.col("held").is_null()), alerts.drop_nulls("held")
