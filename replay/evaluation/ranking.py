"""How well a score ranks events: ROC, precision and recall, and calibration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from replay.evaluation.evaluation import MODEL, Evaluation, Figures, Floats, ratio
from replay.evaluation.resampling import Resampler, interval

_LEVELS = 400  # scores are resampled in this many steps, which moves an AUROC by under 0.001
_CURVE_POINTS = 120
_CALIBRATION_BINS = 10


class Ranking:
    """How many positive and negative events have each distinct score, from the highest down."""

    def __init__(self, scores: NDArray[Any], positive: NDArray[np.bool_]) -> None:
        self._scores, self._positive = scores, positive
        levels, counts = np.unique(scores, return_counts=True)
        positives = np.bincount(np.searchsorted(levels, scores[positive]), minlength=len(levels))
        self._levels = levels
        self._positives, self._negatives = positives[::-1], (counts - positives)[::-1]

    @property
    def auroc(self) -> float:
        return float(_area(self._positives, self._negatives))

    @property
    def average_precision(self) -> float:
        return float(ratio(self._positives @ self._precision(), self._positives.sum()))

    def curves(self) -> Figures:
        if np.isnan(self.auroc):
            return {"false_positive_rate": [], "recall": [], "precision": []}
        recall = self._positives.cumsum() / self._positives.sum()
        false_rate = self._negatives.cumsum() / self._negatives.sum()
        shown = thin(recall + false_rate)
        return {
            "false_positive_rate": false_rate[shown],
            "recall": recall[shown],
            "precision": self._precision()[shown],
        }

    def resampled_auroc(self, stay: NDArray[Any], stays: int, resampler: Resampler) -> Floats:
        counts = (self._positives + self._negatives)[::-1]
        edges = self._levels[thin(counts.cumsum(), _LEVELS)]
        level = (len(edges) - 1 - np.searchsorted(edges, self._scores)).astype(np.int32)
        sums = [
            resampler.sums(
                sparse.csr_array(
                    (np.ones(np.count_nonzero(kind), np.float32), (stay[kind], level[kind])),
                    (stays, len(edges)),
                )
            )
            for kind in (self._positive, ~self._positive)
        ]
        return _area(*sums)

    def _precision(self) -> Floats:
        return np.asarray(self._positives.cumsum() / (self._positives + self._negatives).cumsum())


def thin(rising: NDArray[Any], points: int = _CURVE_POINTS) -> NDArray[np.intp]:
    """The positions of a few evenly spread values, the first and the last among them."""
    if len(rising) <= points:
        return np.arange(len(rising))
    spread = np.searchsorted(rising, np.linspace(rising[0], rising[-1], points)[:-1])
    return np.unique([*spread, len(rising) - 1])


def discrimination(evaluation: Evaluation, resampler: Resampler) -> dict[str, Figures]:
    judged = evaluation.outcomes.judged
    positive, stay = evaluation.outcomes.positive[judged], evaluation.outcomes.stay[judged]
    figures: dict[str, Figures] = {}
    resampled = {}
    for name, scores in evaluation.scores.items():
        ranking = Ranking(scores[judged], positive)
        resampled[name] = ranking.resampled_auroc(stay, len(evaluation.septic), resampler)
        figures[name] = {
            "auroc": ranking.auroc,
            "auroc_interval": interval(resampled[name]),
            "average_precision": ranking.average_precision,
            "curve": ranking.curves(),
        }
        if name != MODEL:
            figures[name]["model_gain"] = figures[MODEL]["auroc"] - ranking.auroc
            figures[name]["model_gain_interval"] = interval(resampled[MODEL] - resampled[name])
    return figures


def calibration(evaluation: Evaluation, resampler: Resampler) -> Figures:
    outcomes = evaluation.outcomes
    judged = outcomes.judged
    risk, positive, stay = (
        evaluation.replayed.risk[judged],
        outcomes.positive[judged],
        outcomes.stay[judged],
    )
    tenths = np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    level = np.searchsorted(np.quantile(risk, tenths) if len(risk) else [], risk)
    bins = []
    for number in np.flatnonzero(np.bincount(level)):
        own = level == number
        counts = [
            np.bincount(stay[kind], minlength=len(evaluation.septic))
            for kind in (own & positive, own)
        ]
        bins.append(
            {
                "events": own.sum(),
                "predicted": risk[own].mean(dtype=float),
                "observed": positive[own].mean(),
                "observed_interval": resampler.ratio(*counts),
            }
        )
    return {
        "events": len(risk),
        "positive_events": positive.sum(),
        "predicted_over_observed": outcomes.calibration_ratio(evaluation.replayed.risk),
        "bins": bins,
    }


def _area(positives: NDArray[Any], negatives: NDArray[Any]) -> Floats:
    """The chance that a positive event outranks a negative one, a tie counting half."""
    above = positives.cumsum(axis=-1) - positives / 2
    pairs = positives.sum(axis=-1, dtype=float) * negatives.sum(axis=-1)
    return np.asarray(ratio((above * negatives).sum(axis=-1), pairs))
