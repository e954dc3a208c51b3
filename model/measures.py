"""How risks are judged against onsets or diagnoses, in training, tuning and replay alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chart.clock import HORIZON_HOURS
from chart.contribution import Outcome

WINDOW_HOURS = 48  # few records of stays without sepsis run longer
CONTROL_SHARE = 0.1
_AFTER_EVERY_ROW_HOURS = 1e9


class Ranked(NamedTuple):
    scores: np.ndarray
    positive: np.ndarray
    stay: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    """A row for each score: its stay's number, and hours since the start of that stay."""

    stay: np.ndarray
    hours: np.ndarray
    onset_hours: np.ndarray  # for each stay, not each row; infinite for a control
    outcome: Outcome = "onset"

    @classmethod
    def of_diagnoses(cls, stay: np.ndarray, hours: np.ndarray, septic: np.ndarray) -> "Outcomes":
        """`septic` marks stays. With no onset known, an alert at any time of one is in time."""
        return cls(stay, hours, np.where(septic, _AFTER_EVERY_ROW_HOURS, np.inf), "diagnosis")

    @cached_property
    def hours_to_onset(self) -> np.ndarray:
        return np.asarray(self.onset_hours[self.stay] - self.hours)

    @cached_property
    def judged(self) -> np.ndarray:
        """The rows on which discrimination and calibration are measured."""
        if self.outcome == "diagnosis":
            return np.ones(len(self.stay), bool)
        return (self.hours_to_onset > 0) & (self.hours <= WINDOW_HOURS)

    @cached_property
    def weights(self) -> np.ndarray:
        """Of each row in calibration. A diagnosis counts once, however many rows its stay has."""
        if self.outcome == "diagnosis":
            return np.asarray(1 / np.bincount(self.stay)[self.stay])
        return self.judged.astype(float)

    @cached_property
    def positive(self) -> np.ndarray:
        if self.outcome == "diagnosis":
            return np.asarray(self.cases[self.stay])
        return (self.hours_to_onset > 0) & (self.hours_to_onset <= HORIZON_HOURS)

    @cached_property
    def controls(self) -> np.ndarray:
        return np.asarray(np.isinf(self.onset_hours))

    @cached_property
    def cases(self) -> np.ndarray:
        """The stays with onset inside the window, or with a diagnosis."""
        return ~self.controls if self.outcome == "diagnosis" else self.onset_hours <= WINDOW_HOURS

    def of(self, stays: np.ndarray) -> tuple["Outcomes", np.ndarray]:
        """The outcomes of the stays that a mask marks, and the mask of their rows."""
        rows = stays[self.stay]
        numbers = (np.cumsum(stays) - 1)[self.stay[rows]]
        own = replace(
            self, stay=numbers, hours=self.hours[rows], onset_hours=self.onset_hours[stays]
        )
        return own, rows

    def ranked(self, scores: np.ndarray, rows: np.ndarray | bool = True) -> Ranked:
        """What an AUROC ranks: the judged rows, or for diagnoses each stay's highest score."""
        if self.outcome == "diagnosis":
            peaks = self.peaks(scores, rows)
            stays = np.flatnonzero(np.bincount(self.stay[self.judged & rows]))
            return Ranked(peaks[stays], self.cases[stays], stays)
        own = self.judged & rows
        return Ranked(scores[own], self.positive[own], self.stay[own])

    def auroc(self, scores: np.ndarray) -> float:
        """NaN unless there are rows of both kinds."""
        from sklearn.metrics import roc_auc_score

        ranked, positive, _ = self.ranked(scores)
        if positive.all() or not positive.any():
            return np.nan
        return float(roc_auc_score(positive, ranked))

    def calibration_ratio(self, risks: np.ndarray) -> float:
        """Mean predicted risk over the observed rate."""
        weights = self.weights[self.judged]
        observed = weights @ self.positive[self.judged]
        return float(weights @ risks[self.judged] / observed) if observed else np.nan

    def peaks(self, scores: np.ndarray, rows: np.ndarray | bool = True) -> np.ndarray:
        """Each stay's highest score in its judged rows; -inf if it has none."""
        peaks, own = np.full(len(self.onset_hours), -np.inf), self.judged & rows
        np.fmax.at(peaks, self.stay[own], scores[own].astype(float))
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
