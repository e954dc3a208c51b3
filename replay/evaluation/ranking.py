"""How well a score ranks events or stays: ROC, precision and recall, and calibration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from model.measures import Outcomes, Ranked
from replay.evaluation.evaluation import MODEL, Evaluation, Figures, Floats, ratio
from replay.evaluation.resampling import FEWEST_STAYS, Resampler, interval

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


def auroc(ranked: Ranked, stays: int, resampler: Resampler) -> tuple[Ranking, Floats]:
    """The ranking, and its AUROC in each resample, of which there are none for too few stays."""
    ranking = Ranking(ranked.scores, ranked.positive)
    sizes = (len(np.unique(ranked.stay[kind])) for kind in (ranked.positive, ~ranked.positive))
    if min(sizes) < FEWEST_STAYS:
        return ranking, np.empty(0)
    return ranking, ranking.resampled_auroc(ranked.stay, stays, resampler)


def discrimination(evaluation: Evaluation, resampler: Resampler) -> dict[str, Figures]:
    """Each score where it says something, and the model's gain over it on those same events."""
    outcomes, stays = evaluation.outcomes, len(evaluation.septic)

    def describe(ranking: Ranking, resampled: Floats) -> Figures:
        return {
            "auroc": ranking.auroc,
            "auroc_interval": interval(resampled),
            "average_precision": ranking.average_precision,
            "curve": ranking.curves(),
        }

    model = auroc(outcomes.ranked(evaluation.ranked_risk), stays, resampler)
    figures, known = {MODEL: describe(*model)}, np.ones(len(evaluation.risk), bool)
    for name, rival in evaluation.rivals.items():
        scores, rows = rival.scores, rival.known
        if not evaluation.has_onsets:
            scores, rows = rival.peaks, rival.fair
        if not np.array_equal(rows, known):
            known, model = (
                rows,
                auroc(outcomes.ranked(evaluation.ranked_risk, rows), stays, resampler),
            )
        ranking, resampled = auroc(outcomes.ranked(scores, rows), stays, resampler)
        figures[name] = describe(ranking, resampled) | {
            "model_gain": model[0].auroc - ranking.auroc,
            "model_gain_interval": interval(model[1] - resampled),
        }
    return figures


def calibration(evaluation: Evaluation, resampler: Resampler) -> Figures | None:
    """Risks against the outcome that they are the chance of; None if the cohort does not give it.

    Where settings differ in that outcome, it takes the one that most events were scored for.
    """
    outcome, whole = evaluation.main_rules.scale.outcome, evaluation.outcomes
    if outcome == "onset" and not evaluation.has_onsets:
        return None
    rows = evaluation.per_event([r.scale.outcome == outcome for r in evaluation.replayed.rules])
    rows &= ~np.isnan(evaluation.replayed.risk)
    outcomes = (
        Outcomes(whole.stay[rows], whole.hours[rows], whole.onset_hours)
        if outcome == "onset"
        else Outcomes.of_diagnoses(whole.stay[rows], whole.hours[rows], evaluation.septic)
    )
    risk, positive, stay, weights = (
        column[outcomes.judged]
        for column in (evaluation.risk[rows], outcomes.positive, outcomes.stay, outcomes.weights)
    )

    def by_stay(amounts: NDArray[Any]) -> Floats:
        return np.asarray(np.bincount(stay, weights * amounts, len(evaluation.septic)), float)

    tenths = np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    level = np.searchsorted(np.quantile(risk, tenths) if len(risk) else [], risk)
    bins = []
    for number in np.flatnonzero(np.bincount(level)):
        own = level == number
        bins.append(
            {
                "events": own.sum(),
                "predicted": np.average(risk[own], weights=weights[own]),
                **resampler.figure("observed", by_stay(own & positive), by_stay(own)),
            }
        )
    return {
        "outcome": outcome,
        "events": len(risk),
        "positive_events": positive.sum(),
        **resampler.figure("predicted_over_observed", by_stay(risk), by_stay(positive)),
        "bins": bins,
    }


def _area(positives: NDArray[Any], negatives: NDArray[Any]) -> Floats:
    """The chance that a positive event outranks a negative one, a tie counting half."""
    above = positives.cumsum(axis=-1) - positives / 2
    pairs = positives.sum(axis=-1, dtype=float) * negatives.sum(axis=-1)
    return np.asarray(ratio((above * negatives).sum(axis=-1), pairs))
