"""What the alerts rested on: over the whole cohort, and in a few stays told in full."""

from typing import get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alerts.record import decode_alert
from chart.clock import HOUR_MS
from chart.contribution import Basis
from chart.variables import BY_NAME
from replay.evaluation.evaluation import Evaluation, Figures
from replay.evaluation.ranking import thin

_CHARTED = ("HR", "Temp", "Resp", "SBP")
_HOURS_BEFORE, _HOURS_AFTER = 60, 12
_POINTS = 200
_MOST_ALERTS = 12


def importance(evaluation: Evaluation) -> list[Figures]:
    """Each variable's share of the reasons that the model's raised alerts gave, largest first."""
    shares = evaluation.replayed.shares
    whole = sum(shares.values()) or 1
    rows = []
    for name in sorted({name for name, _ in shares}):
        parts = {basis: shares[name, basis] / whole for basis in get_args(Basis)}
        label, share = BY_NAME[name].label, sum(parts.values())
        rows.append({"variable": name, "label": label, "share": share, "by_basis": parts})
    return sorted(rows, key=lambda row: -row["share"])


def examples(evaluation: Evaluation) -> dict[str, Figures]:
    """A typical stay of each kind, never the best: the one with the middle lead time or length."""
    first_hours, onset_hours = evaluation.first_alert_hours, evaluation.outcomes.onset_hours
    had_warning_time = evaluation.first_hours(evaluation.outcomes.hours_to_onset > 0) < np.inf
    kinds = {"alerted": (np.isfinite(first_hours), evaluation.days, first_hours)}
    if evaluation.labelled:
        kinds = {
            "caught": (evaluation.caught, evaluation.lead_hours, onset_hours),
            "missed": (
                evaluation.septic & ~evaluation.caught & had_warning_time,
                onset_hours,
                onset_hours,
            ),
            "falsely_alerted": (evaluation.falsely_alerted, evaluation.days, first_hours),
        }
    if evaluation.cohort.outcome == "diagnosis":
        kinds["caught"] = (evaluation.caught, evaluation.days, first_hours)
        kinds["missed"] = (kinds["missed"][0], evaluation.days, np.zeros_like(first_hours))
    told = {}
    for kind, (members, measure, focus_hours) in kinds.items():
        if members.any():
            stay = _middle(members, measure)
            told[kind] = _timeline(evaluation, stay, focus_hours[stay])
    return told


def _middle(members: NDArray[np.bool_], measure: NDArray[np.float64]) -> int:
    stays = np.flatnonzero(members)
    return int(stays[np.argsort(measure[stays], kind="stable")[len(stays) // 2]])


def _timeline(evaluation: Evaluation, stay: int, focus_hours: float) -> Figures:
    """Hours count from the stay's start, and it carries no id or date."""
    cohort, all_hours = evaluation.cohort, evaluation.outcomes.hours
    rows = np.arange(cohort.first_events[stay], cohort.first_events[stay + 1])
    start = max(
        0,
        min(
            focus_hours - _HOURS_BEFORE, evaluation.first_alert_hours[stay] - 6, all_hours[rows[-1]]
        ),
    )
    end = max(focus_hours + _HOURS_AFTER, start + _HOURS_BEFORE)
    rows = rows[(all_hours[rows] >= start) & (all_hours[rows] <= end)]
    alerts = evaluation.replayed.alerts.filter(pl.col("event").is_in(rows.tolist()))
    shown = np.union1d(rows[thin(all_hours[rows], _POINTS)], alerts["event"].to_numpy())

    readings = (
        cohort.take(np.array([stay]))
        .readings()
        .with_columns(hours=(pl.col("time_ms") - cohort.stays["start_ms"][stay]) / HOUR_MS)
        .filter(pl.col("hours").is_between(start, end))
        .sort("hours")
    )
    vitals = {}
    for name in _CHARTED:
        own = readings.filter(variable=BY_NAME[name].id)
        if len(own):
            own = own[thin(own["hours"].to_numpy(), _POINTS)]
            vitals[name] = {"hours": own["hours"].to_list(), "values": own["value"].to_list()}
    rules = evaluation.replayed.rule_of[shown]
    return {
        "onset_hours": evaluation.outcomes.onset_hours[stay] if evaluation.has_onsets else None,
        "lead_hours": evaluation.lead_hours[stay] if evaluation.has_onsets else None,
        "upper": [evaluation.policies[own].upper for own in rules],
        "lower": [evaluation.policies[own].lower for own in rules],
        "hours": all_hours[shown],
        "risk": evaluation.risk[shown],
        "alerts": [
            {
                "hours": all_hours[event],
                "kind": kind,
                "source": source,
                "risk": evaluation.risk[event],
                "reasons": [c.text for c in decode_alert(text).contributors[:3]],
            }
            for event, kind, source, text in alerts.head(_MOST_ALERTS)[
                "event", "kind", "source", "json"
            ].rows()
        ],
        "vitals": vitals,
    }
