"""How risks are judged against onsets. Training, tuning and replay all use these definitions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chart.clock import HORIZON_HOURS

WINDOW_HOURS = 48  # few records of stays without sepsis run longer
CONTROL_SHARE = 0.1


@dataclass(frozen=True)
class Outcomes:
    """A row for each score: its stay's number, and hours since the start of that stay."""

    stay: np.ndarray
    hours: np.ndarray
    onset_hours: np.ndarray  # for each stay, not each row; infinite for a control

    @cached_property
    def hours_to_onset(self) -> np.ndarray:
        return np.asarray(self.onset_hours[self.stay] - self.hours)

    @cached_property
    def judged(self) -> np.ndarray:
        """The rows on which discrimination and calibration are measured."""
        return (self.hours_to_onset > 0) & (self.hours <= WINDOW_HOURS)

    @cached_property
    def positive(self) -> np.ndarray:
        return (self.hours_to_onset > 0) & (self.hours_to_onset <= HORIZON_HOURS)

    @cached_property
    def controls(self) -> np.ndarray:
        return np.asarray(np.isinf(self.onset_hours))

    @cached_property
    def cases(self) -> np.ndarray:
        """The stays with onset inside the window."""
        return self.onset_hours <= WINDOW_HOURS

    def of(self, stays: np.ndarray) -> tuple["Outcomes", np.ndarray]:
        """The outcomes of the stays that a mask marks, and the mask of their rows."""
        rows = stays[self.stay]
        numbers = (np.cumsum(stays) - 1)[self.stay[rows]]
        return Outcomes(numbers, self.hours[rows], self.onset_hours[stays]), rows

    def auroc(self, scores: np.ndarray) -> float:
        """NaN unless there are rows of both kinds."""
        from sklearn.metrics import roc_auc_score

        positive = self.positive[self.judged]
        if positive.all() or not positive.any():
            return np.nan
        return float(roc_auc_score(positive, scores[self.judged]))

    def calibration_ratio(self, risks: np.ndarray) -> float:
        """Mean predicted risk over the observed rate."""
        observed = self.positive[self.judged].sum()
        return float(risks[self.judged].sum() / observed) if observed else np.nan

    def peaks(self, scores: np.ndarray) -> np.ndarray:
        """Each stay's highest score before onset and inside the window; -inf if it has none."""
        peaks = np.full(len(self.onset_hours), -np.inf)
        np.fmax.at(peaks, self.stay[self.judged], scores[self.judged].astype(float))
        return peaks

    def threshold(self, scores: np.ndarray, share: float = CONTROL_SHARE) -> float:
        """The lowest threshold that at most this share of controls reach."""
        peaks = np.sort(self.peaks(scores)[self.controls])[::-1]
        allowed = int(share * len(peaks))
        return float(np.nextafter(peaks[allowed], np.inf)) if allowed < len(peaks) else np.nan

    def reaching(self, scores: np.ndarray, threshold: float) -> tuple[float, float]:
        """The shares of cases and of controls that reach a threshold."""
        reached = self.peaks(scores) >= threshold
        return _mean(reached[self.cases]), _mean(reached[self.controls])

    def caught(self, scores: np.ndarray, share: float = CONTROL_SHARE) -> float:
        """The share of cases that reach the threshold which this share of controls reach."""
        threshold = self.threshold(scores, share)
        return np.nan if np.isnan(threshold) else self.reaching(scores, threshold)[0]

    def utility(self, alerting: np.ndarray) -> float:
        """The PhysioNet 2019 challenge's score, given one row an hour: 0 for silence, 1 at best."""
        gains = self.utility_gains
        best = gains.clip(min=0).sum()
        return float(gains[alerting].sum() / best) if best else np.nan

    @cached_property
    def utility_gains(self) -> np.ndarray:
        """What an alert earns in each row, over staying silent."""
        since = -self.hours_to_onset
        early = np.maximum((since + 12) / 6, -0.05)
        return np.asarray(np.select([since <= -6, since <= 3], [early, 1 + (since + 6) / 9]))


def _mean(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else np.nan
