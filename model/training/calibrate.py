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
        raise UnusableError(
            "too_few_stays",
            f"this needs at least {times * MIN_CASES} adult stays with a measurement in the"
            f" {HORIZON_HOURS} hours before an onset in their first {WINDOW_HOURS} hours, and"
            f" {times * MIN_CONTROLS} without sepsis; the cohort has {cases} and {controls}",
        )


def calibrate(logits: np.ndarray, outcomes: Outcomes, unseen: bool) -> Calibration:
    """Makes the mean risk equal the observed rate. Only unseen stays can tell the slope."""
    logits, positive = logits[outcomes.judged].astype(float), outcomes.positive[outcomes.judged]
    slope = 1.0
    if unseen and foreseeable_cases(outcomes) >= _CASES_FOR_A_SLOPE:
        fitted = LogisticRegression(C=np.inf, solver="newton-cholesky")
        slope = float(np.clip(fitted.fit(logits[:, None], positive).coef_[0, 0], *_SLOPES))
    intercept = brentq(
        lambda shift: expit(slope * logits + shift).mean() - positive.mean(), -50, 50
    )
    return Calibration(slope, round(intercept, 6))


def usual_and_deciles(risks: np.ndarray, outcomes: Outcomes) -> tuple[float, list[float]]:
    deciles = np.quantile(risks[outcomes.judged], np.arange(1, 10) / 10)
    return float(outcomes.positive[outcomes.judged].mean()), deciles.tolist()
