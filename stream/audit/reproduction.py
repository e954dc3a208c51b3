"""Runs a stored history through the engine again, and compares the results."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict, replace

from alerts.record import Alert
from alerts.site import SitePolicy
from chart.clock import to_datetime
from chart.events import ANY_VARIABLE, PLAIN, AdtEvent, Measurements, NotSepsisEvent
from chart.variables import VARIABLES
from stream.engine.encounter import Encounter, HistoryEvent
from stream.engine.engine import Engine
from stream.store.format import Entry, Stored

_ROUNDING = 1e-3  # relative; batches of other sizes add up floats in another order


@dataclass
class Reproduction:
    steps: list[dict[str, Any]] = field(default_factory=list)
    stored_alerts: int = 0
    inherited_alerts: int = 0  # beside those
    differing_risks: int = 0
    differing_alerts: int = 0


def reproduce(
    entries: Sequence[Entry],
    engines: Sequence[Engine],
    sites: Sequence[SitePolicy],
    merged: Iterable[Stored] = (),
) -> Reproduction:
    """`merged` are the encounters that this one took in, in the order of its `merged_ids`."""
    by_model = {engine.model_name: engine for engine in engines}
    if missing := {entry.model for entry in entries} - by_model.keys():
        raise ValueError(f"it was scored by {', '.join(missing)}; give that folder with --model")
    by_policy = {site.name: site for site in (SitePolicy(), *sites)}
    if missing := {entry.policy for entry in entries} - by_policy.keys():
        raise ValueError(
            f"it was under the policy {', '.join(missing)}; give that file with --policy"
        )
    result = Reproduction()
    encounters: dict[str, Encounter] = {}
    for source in merged:
        history = (event for entry in source.entries for event in entry.events)
        encounters[source.state.encounter_id] = Encounter(source.state, history, encounters)
    alerts: list[Alert] = []
    engine = engines[0]
    engine.scorer.reset()
    # Up to a checkpoint, an earlier release's rules decided the alerts: only risks can be compared.
    inherited = max((n for n, entry in enumerate(entries, 1) if entry.checkpoint), default=0)
    for number, entry in enumerate(entries):
        if engine is not by_model[entry.model]:
            engine = by_model[entry.model]
            engine.scorer.reset()
        engine.site = by_policy[entry.policy]
        # The other side of a merge has a history of its own.
        alone = [replace(e, into=None) if isinstance(e, AdtEvent) else e for e in entry.events]
        outcome = engine.process(alone, encounters)
        by_position = defaultdict(list)
        for position, alert in zip(outcome.deciding, outcome.alerts, strict=True):
            by_position[position].append(alert)
        for position, (event, stored_risk) in enumerate(
            zip(entry.events, entry.risks, strict=True)
        ):
            decided = by_position[position] if number >= inherited else []
            alerts += decided
            risk = outcome.risks[position]
            result.differing_risks += not _agree(risk, stored_risk)
            scores = {
                "model": entry.model,
                "policy": entry.policy,
                "stored_risk": stored_risk,
                "risk": risk,
            }
            result.steps.append(
                {"sequence": entry.first + position}
                | _describe(event)
                | scores
                | {"alerts": decided}
            )
        if number < inherited:
            result.steps[-1]["alerts"] = entry.alerts
            result.inherited_alerts += len(entry.alerts)
        if (state := entry.checkpoint) is not None:
            encounter = encounters[state.encounter_id]
            encounter.state, encounter.situation = state, None
    stored = _decisions([alert for entry in entries[inherited:] for alert in entry.alerts])
    result.stored_alerts = len(stored)
    reproduced = _decisions(alerts)
    result.differing_alerts = max(len(stored - reproduced), len(reproduced - stored))
    return result


def _agree(risk: float | None, stored: float | None) -> bool:
    if risk is None or stored is None:
        return risk is stored
    return math.isclose(risk, stored, rel_tol=_ROUNDING)


def _decisions(alerts: Sequence[Alert]) -> set[str]:
    # Whether a merge clears an episode or carries it on depends on the other encounter.
    return {alert.id for alert in alerts if alert.reason != "merged"}


def _describe(event: HistoryEvent) -> dict[str, Any]:
    described: dict[str, Any] = {"time": to_datetime(event.time_ms)}
    if event.received_ms is not None:
        described["received"] = to_datetime(event.received_ms)
    if isinstance(event, Measurements):
        details = event.details or [PLAIN] * len(event.variables)
        described["observations"] = [
            {
                "code": None if variable == ANY_VARIABLE else VARIABLES[variable].name,
                "value": value,
                "status": detail.status,
                "comparator": detail.comparator,
            }
            | ({"text": detail.text} if detail.text else {})
            for variable, value, detail in zip(event.variables, event.values, details, strict=True)
        ]
    elif isinstance(event, NotSepsisEvent):
        described |= {"action": "not_sepsis", "episode_id": event.episode_id}
    elif isinstance(event, AdtEvent):
        described |= {k: v for k, v in asdict(event).items() if v is not None and k[-3:] != "_ms"}
    else:
        described["merged_from"] = event.source.encounter_id
        if event.measurements:
            described["measurements"] = [_describe(part) for part in event.measurements]
    return described
