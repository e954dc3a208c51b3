"""Turns a network's logits into probabilities that match a cohort."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from chart.clock import HORIZON_HOURS
from chart.errors import UnusableError
from model.folder import Calibration
from model.measures import WINDOW_HOURS, Outcomes

MIN_CASES = 5
MIN_CONTROLS = 20
_CASES_FOR_A_SLOPE = 100  # with fewer, a fitted slope is mostly noise
_SLOPES = (0.5, 2)


def foreseeable_cases(outcomes: Outcomes) -> int:
    return len(np.unique(outcomes.stay[outcomes.judged & outcomes.positive]))


def require_enough(outcomes: Outcomes, times: int = 1) -> None:
    cases = foreseeable_cases(outcomes)
    controls = len(np.unique(outcomes.stay[outcomes.controls[outcomes.stay]]))
    if cases < times * MIN_CASES or controls < times * MIN_CONTROLS:
        septic = (
            "sepsis"
            if outcomes.outcome == "diagnosis"
            else f"a measurement in the {HORIZON_HOURS} hours before an onset in their first"
            f" {WINDOW_HOURS} hours"
        )
        raise UnusableError(
            "too_few_stays",
            f"this needs at least {times * MIN_CASES} adult stays with {septic}, and"
            f" {times * MIN_CONTROLS} without sepsis; the cohort has {cases} and {controls}",
        )


def calibrate(logits: np.ndarray, outcomes: Outcomes, unseen: bool) -> Calibration:
    """Makes the mean risk equal the observed rate. Only unseen stays can tell the slope."""
    logits, positive = logits[outcomes.judged].astype(float), outcomes.positive[outcomes.judged]
    weights, slope = outcomes.weights[outcomes.judged], 1.0
    if unseen and foreseeable_cases(outcomes) >= _CASES_FOR_A_SLOPE:
        fitted = LogisticRegression(C=np.inf, solver="newton-cholesky")
        fitted.fit(logits[:, None], positive, sample_weight=weights)
        slope = float(np.clip(fitted.coef_[0, 0], *_SLOPES))
    intercept = brentq(lambda shift: weights @ (expit(slope * logits + shift) - positive), -50, 50)
    return Calibration(slope, round(intercept, 6))


def usual_and_deciles(risks: np.ndarray, outcomes: Outcomes) -> tuple[float, list[float]]:
    deciles = np.quantile(risks[outcomes.judged], np.arange(1, 10) / 10)
    return float(np.average(outcomes.positive, weights=outcomes.weights)), deciles.tolist()
