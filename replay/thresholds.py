"""Fits a model's calibration and thresholds to a site, and measures them on stays not fitted."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from alerts.policy import Policy
from chart.events import DEFAULT_SETTING
from cohort.cohort import Cohort
from model.folder import Calibration, Model, SettingModel
from model.training.calibrate import calibrate, require_enough, usual_and_deciles
from replay.evaluation.catching import with_interval, with_threshold
from replay.evaluation.evaluation import Evaluation, Figures, Floats
from replay.evaluation.resampling import Resampler
from replay.runner import replay
from stream.engine.loading import build_engine

FOLDS = 5
_RISK_LIMITS = (1e-7, 1 - 1e-6)


@dataclass(frozen=True)
class Goal:
    """At most this share of controls or of stays, or pages a day; or at least this sensitivity."""

    measure: Literal["controls", "stays", "pages", "sensitivity"]
    amount: float


@dataclass(frozen=True)
class Tuned:
    model: Model
    before: Figures
    after: Figures  # each stay under the calibration and thresholds of the other folds


def tune(
    cohort: Cohort, model: Model, goal: Goal, advance: Callable[[int], None] = lambda _: None
) -> Tuned:
    engine = build_engine(model, "cpu")
    evaluation = Evaluation.of_scored(cohort, replay(cohort, engine, advance))
    outcomes, stays = evaluation.outcomes, len(evaluation.cohort.stays)
    require_enough(outcomes, times=2)
    logits = logit(evaluation.replayed.risk.astype(float).clip(*_RISK_LIMITS))

    def fit(fitted: np.ndarray) -> tuple[Calibration, Evaluation, Policy]:
        own, rows = outcomes.of(fitted)
        change = calibrate(logits[rows], own, unseen=True)
        risks = expit(change.slope * logits + change.intercept).astype(np.float32)
        rescored = replace(evaluation, replayed=replace(evaluation.replayed, risk=risks))
        return change, rescored, _choose(rescored, fitted, engine.policy, goal)

    # Dealt out in order of kind, so that every fold has its share of the few cases.
    foreseeable = np.bincount(outcomes.stay, outcomes.judged & outcomes.positive, stays) > 0
    folds = np.argsort(np.lexsort([evaluation.septic, foreseeable])) % FOLDS
    crossed = np.zeros((4, stays))
    for fold in range(FOLDS):
        _, rescored, policy = fit(folds != fold)
        crossed[:, folds == fold] = _tally(rescored, policy)[:, folds == fold]
    resampler = Resampler(stays)
    before = _figures(evaluation, _tally(evaluation, engine.policy), resampler)
    after = _figures(evaluation, crossed, resampler)

    change, rescored, policy = fit(np.ones(stays, bool))
    usual_risk, risk_deciles = usual_and_deciles(rescored.replayed.risk, outcomes)
    base = model.settings[DEFAULT_SETTING]
    old = base.calibration
    tuning = {"from": model.name, "stays": stays, "goal": asdict(goal)}
    tuned = SettingModel(
        base.network,
        base.outcome,
        Calibration(change.slope * old.slope, change.slope * old.intercept + change.intercept),
        usual_risk,
        base.policy | {"upper": policy.upper, "lower": policy.lower},
        risk_deciles,
        base.provenance | {"tuning": tuning},
    )
    return Tuned(Model(dict.fromkeys(model.settings, tuned)), before, after)


def _peaks(evaluation: Evaluation, events: np.ndarray | bool = True) -> Floats:
    risks = np.where(events, evaluation.replayed.risk, 0)
    return np.maximum.reduceat(risks, evaluation.cohort.first_events[:-1]).astype(float)


def _choose(evaluation: Evaluation, fitted: np.ndarray, policy: Policy, goal: Goal) -> Policy:
    if goal.measure == "sensitivity":
        peaks = _peaks(evaluation, evaluation.outcomes.hours_to_onset > 0)[
            fitted & evaluation.septic
        ]
    else:
        peaks = _peaks(evaluation)[
            fitted & ~evaluation.septic if goal.measure == "controls" else fitted
        ]
    # A threshold between each two peaks, from the one that no stay reaches downwards.
    levels, counts = (column[::-1] for column in np.unique(peaks, return_counts=True))
    above = np.append(min(levels[0] * 1.02, 1), levels)
    thresholds = ((above + np.append(levels, levels[-1] * 0.98)) / 2).clip(*_RISK_LIMITS).tolist()
    shares = np.append(0, counts.cumsum()) / len(peaks)

    def over_budget(threshold: float) -> bool:
        pages = evaluation.pages_under(with_threshold(policy, threshold))
        return bool(pages[fitted].sum() > goal.amount * evaluation.days[fitted].sum())

    if goal.measure == "sensitivity":
        chosen = int(np.searchsorted(shares, goal.amount))
    elif goal.measure == "pages":
        # Every stay alerted is a page, which rules out the lowest thresholds unasked.
        most = goal.amount * evaluation.days[fitted].mean()
        end = int(np.searchsorted(shares, most, "right"))
        chosen = bisect_left(thresholds, True, 1, end, key=over_budget) - 1
    else:
        chosen = int(np.searchsorted(shares, goal.amount, "right")) - 1
    return with_threshold(policy, thresholds[chosen])


def _tally(evaluation: Evaluation, policy: Policy) -> Floats:
    """For each stay: whether it was alerted, whether before onset, its pages and summed risk."""
    outcomes = evaluation.outcomes
    return np.array(
        [
            _peaks(evaluation) >= policy.upper,
            _peaks(evaluation, outcomes.hours_to_onset > 0) >= policy.upper,
            evaluation.pages_under(policy),
            np.bincount(outcomes.stay, evaluation.replayed.risk * outcomes.judged),
        ]
    )


def _figures(evaluation: Evaluation, tally: Floats, resampler: Resampler) -> Figures:
    alerted, in_time, pages, risk = tally
    outcomes, septic = evaluation.outcomes, evaluation.septic
    observed = np.bincount(outcomes.stay, outcomes.judged & outcomes.positive)
    parts = {
        "caught_share": ((in_time > 0) & septic, septic),
        "controls_alerted_share": ((alerted > 0) & ~septic, ~septic),
        "stays_alerted_share": (alerted > 0, np.ones_like(septic)),
        "alerts_per_patient_day": (pages, evaluation.days),
        "predicted_over_observed": (risk, observed),
    }
    figures: Figures = {}
    for name, (part, whole) in parts.items():
        figures |= with_interval(name, part, whole, resampler)
        figures[name] = float(figures[name])
    return figures
