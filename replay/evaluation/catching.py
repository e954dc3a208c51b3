"""Who is caught, how early and at what cost, under the policy in use and at other thresholds."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alerts.policy import Policy
from replay.evaluation.evaluation import MODEL, RECENT_HOURS, Evaluation, Figures, median, ratio
from replay.evaluation.ranking import thin
from replay.evaluation.resampling import Resampler

LEAD_MARKS_HOURS = (1, 2, 4, 6)
USUAL_CUTOFFS = {"NEWS2": (5, 7), "MEWS": (5,), "SIRS": (2,), "qSOFA": (2,)}

_LEAD_EDGES_HOURS = (0, 1, 2, 4, 6, 12, 24, 48, np.inf)
_THRESHOLD_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2, 3)


def with_interval(
    name: str, part: NDArray[Any], whole: NDArray[Any], resampler: Resampler
) -> Figures:
    return {name: ratio(part.sum(), whole.sum()), f"{name}_interval": resampler.ratio(part, whole)}


def burden(evaluation: Evaluation, resampler: Resampler) -> Figures:
    """The figures that need no onsets."""
    alerted = np.isfinite(evaluation.first_alert_hours)
    return {
        "patient_days": evaluation.days.sum(),
        "pages": evaluation.pages.sum(),
        "stays_alerted": alerted.sum(),
        **with_interval("stays_alerted_share", alerted, np.ones_like(alerted), resampler),
        **with_interval("alerts_per_patient_day", evaluation.pages, evaluation.days, resampler),
    }


def catching(evaluation: Evaluation, resampler: Resampler) -> Figures:
    septic, caught, false = evaluation.septic, evaluation.caught, evaluation.falsely_alerted
    raised = evaluation.alert_events("raised")
    ahead = evaluation.outcomes.hours_to_onset[raised]
    timely = evaluation.per_stay(raised[(ahead > 0) & (ahead <= RECENT_HOURS)])
    return {
        "septic_stays": septic.sum(),
        "control_stays": (~septic).sum(),
        "caught": caught.sum(),
        "alerted_only_after_onset": (
            septic & ~caught & np.isfinite(evaluation.first_alert_hours)
        ).sum(),
        "controls_alerted": false.sum(),
        **with_interval("caught_share", caught, septic, resampler),
        **with_interval("caught_in_last_day_share", evaluation.caught_recently, septic, resampler),
        **with_interval("controls_alerted_share", false, ~septic, resampler),
        **with_interval("ppv", caught, caught | false, resampler),
        **with_interval("episode_ppv", timely, evaluation.per_stay(raised[ahead > 0]), resampler),
        "number_needed_to_evaluate": ratio((caught | false).sum(), caught.sum()),
    }


def lead_time(evaluation: Evaluation, resampler: Resampler) -> Figures:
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
                **with_interval(
                    "share_of_septic", evaluation.lead_hours >= hours, evaluation.septic, resampler
                ),
            }
            for hours in LEAD_MARKS_HOURS
        ],
        "histogram": [
            {"from_hours": low, "to_hours": high, "stays": count}
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ],
    }


def with_threshold(policy: Policy, upper: float) -> Policy:
    """The policy at another threshold, its lower one moved in proportion."""
    return replace(policy, upper=upper, lower=min(upper, policy.lower * (upper / policy.upper)))


def thresholds(evaluation: Evaluation, policy: Policy) -> list[Figures]:
    """What the same policy would have done at other thresholds."""
    rows = []
    for factor in _THRESHOLD_FACTORS:
        if (upper := policy.upper * factor) >= 1:
            break
        first_hours = evaluation.first_hours(evaluation.replayed.risk >= np.float64(upper))
        pages = evaluation.pages_under(with_threshold(policy, upper)).sum()
        row = {
            "threshold": upper,
            "in_use": factor == 1,
            "stays_alerted_share": np.isfinite(first_hours).mean(),
            "alerts_per_patient_day": pages / evaluation.days.sum(),
        }
        if evaluation.cohort.labelled:
            lead_hours = evaluation.lead(first_hours)
            caught, false = (
                (~np.isnan(lead_hours)).sum(),
                np.isfinite(first_hours[~evaluation.septic]).sum(),
            )
            row |= {
                "caught_share": ratio(caught, evaluation.septic.sum()),
                "median_lead_hours": median(lead_hours),
                "controls_alerted_share": ratio(false, (~evaluation.septic).sum()),
                "ppv": ratio(caught, caught + false),
                "number_needed_to_evaluate": ratio(caught + false, caught),
            }
        rows.append(row)
    return rows


def equal_burden(evaluation: Evaluation, policy: Policy, resampler: Resampler) -> Figures:
    """The model beside the bedside scores, inside the window in which controls are observed."""
    outcomes = evaluation.outcomes
    cases, controls = outcomes.cases, outcomes.controls
    if not (cases.any() and controls.any()):
        return {"cases": cases.sum(), "caught_at_10_percent": None, "curves": {}, "cutoffs": []}
    risk = evaluation.replayed.risk
    peaks = {name: outcomes.peaks(scores) for name, scores in evaluation.scores.items()}
    ranked_controls = np.append(np.sort(peaks[MODEL][controls])[::-1], -np.inf)
    in_use = (ranked_controls >= policy.upper).sum()
    nearest = {name: _nearest_cutoff(peaks[name][controls], in_use) for name in USUAL_CUTOFFS}
    shown = [(n, c) for n, usual in USUAL_CUTOFFS.items() for c in sorted({*usual, nearest[n]})]
    cutoffs = []
    for name, cutoff in shown:
        reached = peaks[name] >= cutoff
        # The model may alert on as many controls as the score does, and on no more.
        model_reached = peaks[MODEL] > ranked_controls[(reached & controls).sum()]
        cutoffs.append(
            {
                "score": name,
                "cutoff": cutoff,
                "nearest": cutoff == nearest[name],
                "controls_alerted_share": reached[controls].mean(),
                **with_interval("caught_share", reached & cases, cases, resampler),
                **with_interval("model_caught_share", model_reached & cases, cases, resampler),
            }
        )
    curves = {name: _curve(own[cases], own[controls]) for name, own in peaks.items()}
    return {
        "cases": cases.sum(),
        "caught_at_10_percent": outcomes.caught(risk),
        "curves": curves,
        "cutoffs": cutoffs,
    }


def _nearest_cutoff(control_peaks: NDArray[Any], alerted: int) -> int:
    cutoffs = range(1, int(control_peaks.max(initial=1)) + 1)
    return min(cutoffs, key=lambda cutoff: abs((control_peaks >= cutoff).sum() - alerted))


def _curve(case_peaks: NDArray[Any], control_peaks: NDArray[Any]) -> Figures:
    levels = np.unique([*case_peaks, *control_peaks])[::-1]
    levels = levels[np.isfinite(levels)]
    caught, alerted = (
        1 - np.searchsorted(np.sort(peaks), levels) / len(peaks)
        for peaks in (case_peaks, control_peaks)
    )
    shown = thin(caught + alerted)
    return {"controls_alerted_share": alerted[shown], "caught_share": caught[shown]}
