"""Who is caught, how early and at what cost, under the policy in use and at other thresholds."""

from typing import get_args

import numpy as np
from numpy.typing import NDArray

from alerts.record import Source
from chart.events import CareSetting
from cohort.labels.labelling import ON_ARRIVAL_HOURS
from replay.alert_table import IS_PAGE
from replay.evaluation.evaluation import (
    RECENT_HOURS,
    Evaluation,
    Figures,
    Flags,
    median,
    ratio,
)
from replay.evaluation.resampling import FEWEST_STAYS, Resampler

LEAD_MARKS_HOURS = (1, 2, 4, 6)

_LEAD_EDGES_HOURS = (0, 1, 2, 4, 6, 12, 24, 48, np.inf)
_THRESHOLD_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2, 3)


def burden(evaluation: Evaluation, resampler: Resampler) -> Figures:
    """The figures that need no labels."""
    alerted = np.isfinite(evaluation.first_alert_hours)
    return {
        "patient_days": evaluation.days.sum(),
        "pages": evaluation.pages.sum(),
        "stays_alerted": alerted.sum(),
        **resampler.figure("stays_alerted_share", alerted, np.ones_like(alerted)),
        **resampler.figure("alerts_per_patient_day", evaluation.pages, evaluation.days),
    }


def reach(
    evaluation: Evaluation, in_time: Flags, resampler: Resampler, among: Flags | bool = True
) -> Figures:
    """The shares of septic stays and of controls that a mask of stays covers."""
    septic, controls = evaluation.septic & among, ~evaluation.septic & among
    return {
        **resampler.figure("caught_share", in_time & septic, septic),
        **resampler.figure("controls_alerted_share", in_time & controls, controls),
    }


def catching(evaluation: Evaluation, resampler: Resampler) -> Figures:
    septic, caught, false = evaluation.septic, evaluation.caught, evaluation.falsely_alerted
    figures = {
        "septic_stays": septic.sum(),
        "control_stays": (~septic).sum(),
        "caught": caught.sum(),
        "controls_alerted": false.sum(),
        **reach(evaluation, caught | false, resampler),
        **resampler.figure("ppv", caught, caught | false),
        "number_needed_to_evaluate": ratio((caught | false).sum(), caught.sum()),
    }
    if min(septic.sum(), (~septic).sum()) < FEWEST_STAYS:
        figures["ppv_interval"] = None
    if septic.all() or not septic.any():  # it would be 100% or 0% whatever the engine did
        figures["ppv"] = figures["number_needed_to_evaluate"] = None
    return figures


def timing(evaluation: Evaluation, resampler: Resampler) -> Figures:
    """The figures that need onsets."""
    septic, caught, alerted = evaluation.septic, evaluation.caught, evaluation.first_alert_hours
    raised = evaluation.alert_events("raised")
    ahead = evaluation.outcomes.hours_to_onset[raised]
    timely = evaluation.per_stay(raised[(ahead > 0) & (ahead <= RECENT_HOURS)])
    on_arrival = evaluation.on_arrival
    later = septic & ~on_arrival
    return {
        "alerted_only_after_onset": (septic & ~caught & np.isfinite(alerted)).sum(),
        **resampler.figure("caught_in_last_day_share", evaluation.caught_recently, septic),
        **resampler.figure("episode_ppv", timely, evaluation.per_stay(raised[ahead > 0])),
        "lead_time": _lead_time(evaluation, resampler),
        "on_arrival": {
            "as_labelled": "on_arrival" in evaluation.cohort.stays
            and not evaluation.cohort.definition,
            "septic_stays": on_arrival.sum(),
            "alerted_early": (on_arrival & (alerted <= ON_ARRIVAL_HOURS)).sum(),
            **resampler.figure("caught_share", caught & on_arrival, on_arrival),
            **resampler.figure(
                "alerted_early_share", on_arrival & (alerted <= ON_ARRIVAL_HOURS), on_arrival
            ),
        },
        "later": {
            "septic_stays": later.sum(),
            "caught": (caught & later).sum(),
            **resampler.figure("caught_share", caught & later, later),
            "median_lead_hours": median(evaluation.lead_hours[later]),
            "median_lead_hours_interval": resampler.median(
                np.where(later, evaluation.lead_hours, np.nan)
            ),
        },
    }


def _lead_time(evaluation: Evaluation, resampler: Resampler) -> Figures:
    leads = evaluation.lead_hours[evaluation.caught]
    quartiles = np.quantile(leads, [0.25, 0.5, 0.75]) if len(leads) else [np.nan] * 3
    counts, edges = np.histogram(leads, _LEAD_EDGES_HOURS)
    return {
        "median_hours": quartiles[1],
        "median_hours_interval": resampler.median(evaluation.lead_hours),
        "lower_quartile_hours": quartiles[0],
        "upper_quartile_hours": quartiles[2],
        "at_least": [
            {
                "hours": hours,
                "share_of_caught": ratio((leads >= hours).sum(), len(leads)),
                **resampler.figure(
                    "share_of_septic", evaluation.lead_hours >= hours, evaluation.septic
                ),
            }
            for hours in LEAD_MARKS_HOURS
        ],
        "histogram": [
            {"from_hours": low, "to_hours": high, "stays": count}
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ],
    }


def sources(evaluation: Evaluation, resampler: Resampler) -> dict[str, Figures]:
    """Each source's pages, the stays that it was first to page for, and its reach by itself."""
    pages = evaluation.replayed.alerts.filter(IS_PAGE).sort("event")
    stay = evaluation.outcomes.stay[pages["event"].to_numpy()]
    is_first = np.diff(stay, prepend=-1) != 0
    alone = {"model": evaluation.reaching(evaluation.policies), "screen": evaluation.screened}
    alone = {source: meets & evaluation.could_alert for source, meets in alone.items()}
    figures: dict[str, Figures] = {}
    for source in get_args(Source):
        own = (pages["source"] == source).to_numpy()
        first = np.bincount(stay[own & is_first], minlength=len(evaluation.days)) > 0
        reached = np.isfinite(evaluation.first_hours(alone[source]))
        figures[source] = {
            "pages": own.sum(),
            "raised": (own & (pages["kind"] == "raised").to_numpy()).sum(),
            "stays_alerted": first.sum(),
            "alone": resampler.figure("stays_alerted_share", reached, np.ones_like(reached)),
        }
        if evaluation.labelled:
            figures[source]["caught"] = (first & evaluation.caught).sum()
            figures[source]["controls_alerted"] = (first & ~evaluation.septic).sum()
            figures[source]["alone"] |= reach(
                evaluation, evaluation.in_time(alone[source]), resampler
            )
    return figures


def settings(evaluation: Evaluation) -> dict[str, Figures]:
    """What held, and how much was paged, by where patients were at each event."""
    replayed, figures = evaluation.replayed, {}
    events = np.bincount(replayed.rule_of, minlength=len(replayed.rules))
    paging = evaluation.alert_events("raised", "escalated")
    for setting in get_args(CareSetting):
        own = np.array([rules.setting == setting for rules in replayed.rules]) & (events > 0)
        if own.any():
            rows = evaluation.per_event(list(own))
            rules = replayed.rules[int((events * own).argmax())]
            figures[setting] = {
                "outcome": rules.scale.outcome,
                "usual_risk": rules.scale.usual_risk,
                "thresholds": sorted({evaluation.policies[n].upper for n in np.flatnonzero(own)}),
                "screen": list(rules.levels),
                "stays": np.isfinite(evaluation.first_hours(rows)).sum(),
                "events": rows.sum(),
                "pages": rows[paging].sum(),
            }
            if evaluation.labelled:
                figures[setting] |= _paged_in(evaluation, rows, paging)
    return figures


def _paged_in(evaluation: Evaluation, rows: Flags, paging: NDArray[np.int64]) -> Figures:
    here = evaluation.in_time(rows) | rows[evaluation.cohort.first_events[:-1]]
    paged = evaluation.in_time(rows & (np.bincount(paging, minlength=len(rows)) > 0))
    septic = evaluation.septic
    return {
        "septic_stays": (here & septic).sum(),
        "control_stays": (here & ~septic).sum(),
        "caught": (paged & septic).sum(),
        "controls_alerted": (paged & ~septic).sum(),
    }


def thresholds(evaluation: Evaluation) -> list[Figures]:
    """What both sources would have done with every threshold moved in proportion."""
    rows, outcomes, septic = [], evaluation.outcomes, evaluation.septic
    # Risks alone know nothing of holds and doubted readings, so they only say what would change.
    estimated = evaluation.pages_under(evaluation.policies).sum()
    sent_share = evaluation.pages.sum() / estimated if estimated else 1
    for factor in _THRESHOLD_FACTORS:
        if factor * max(policy.upper for policy in evaluation.policies) >= 1:
            break
        alerting, pages = evaluation.replayed.alerting, evaluation.pages.sum()
        if factor != 1:
            policies = [each.with_threshold(factor * each.upper) for each in evaluation.policies]
            alerting = (
                evaluation.reaching(policies) | evaluation.screened
            ) & evaluation.could_alert
            pages = sent_share * evaluation.pages_under(policies).sum()
        first_hours = evaluation.first_hours(alerting)
        row = {
            "threshold": factor * evaluation.main_rules.scale.policy.upper,
            "in_use": factor == 1,
            "stays_alerted_share": np.isfinite(first_hours).mean(),
            "alerts_per_patient_day": pages / evaluation.days.sum(),
        }
        if evaluation.labelled:
            in_time = evaluation.in_time(alerting)
            caught, false = (in_time & septic).sum(), (in_time & ~septic).sum()
            row |= {
                "caught_share": ratio(caught, septic.sum()),
                "controls_alerted_share": ratio(false, (~septic).sum()),
                "alerted_in_time": caught + false,
                "ppv": ratio(caught, caught + false),
                "number_needed_to_evaluate": ratio(caught + false, caught),
            }
        if evaluation.has_onsets:
            early = outcomes.reaching(alerting, 1)
            row |= {
                "caught": caught,
                "median_lead_hours": median(evaluation.lead(first_hours)),
                "in_window": dict(
                    zip(("caught_share", "controls_alerted_share"), early, strict=True)
                ),
            }
        rows.append(row)
    return rows
