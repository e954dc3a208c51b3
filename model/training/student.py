"""Teaches the network its teacher's log-odds, on charts as good and poor feeds would send them.

Each objective is a function that draws one epoch's batches from labelled charts.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from model.network import StreamingNetwork
from model.training import augmentation
from model.training.charts import Charts
from model.training.loop import Loss

_STAYS_A_BATCH = 48
_ROWS_A_BATCH = 30 * _STAYS_A_BATCH  # roughly; a constant, so that every row counts the same
_PEAK_WEIGHT = 100.0
_PEAK_PIVOT = 1.8  # about where the threshold will lie
_CASES_A_CONTROL = 1.8  # what 1% more controls alerted buys there, in % of cases caught
_OPEN_HOUR_WEIGHT = 4.0
_MEAN_OPENING_STEPS = 3.5


@dataclass(frozen=True)
class Labelled:
    charts: Charts
    targets: np.ndarray  # for each row, log-odds over the usual

    def draw(self, chances: np.ndarray | float, random: np.random.Generator) -> "Labelled":
        charts, rows = self.charts.take(np.flatnonzero(random.random(self.charts.stays) < chances))
        return Labelled(charts, self.targets[rows])

    def errors(self, logits: Tensor, rows: Tensor) -> Tensor:
        targets = torch.from_numpy(self.targets)[rows].float()
        weights = (targets.clamp(-1.5, 2) / 2).exp()  # an error matters most near the threshold
        return weights * (logits - targets) ** 2


@dataclass(frozen=True)
class _Feed:
    """Charts ready for the network. `sources` gives the row that each row was made from."""

    network: StreamingNetwork
    charts: Charts
    features: Tensor
    sources: Tensor

    @classmethod
    def of(cls, network: StreamingNetwork, charts: Charts) -> "_Feed":
        sources = np.flatnonzero(charts.steps(network.features))
        charts = charts.keep(sources)
        return cls(network, charts, charts.read(network.features), torch.from_numpy(sources))

    def score(self, stays: np.ndarray) -> tuple[Tensor, Tensor]:
        """The logits of these stays' rows, and the rows' sources."""
        rows, real = self.charts.padded(stays)
        logits = self.network(self.features[rows], self.charts.gap_hours[rows])
        return logits[real], self.sources[rows[real]]


@torch.no_grad()
def predict(network: StreamingNetwork, charts: Charts) -> np.ndarray:
    """Each row's logit, as stepping gives it; NaN for a row with nothing that the network reads."""
    feed = _Feed.of(network, charts)
    logits = torch.full((len(charts),), torch.nan)
    for stays in feed.charts.batches(128):
        scored, sources = feed.score(stays)
        logits[sources] = scored
    return logits.numpy()


def any_feed(
    network: StreamingNetwork, labelled: Labelled, random: np.random.Generator
) -> list[Loss]:
    """Follow the teacher. Where outcomes are known, also cross the threshold only in cases."""
    feed = _Feed.of(network, augmentation.as_from_any_feed(labelled.charts, random))
    outcomes = labelled.charts.outcomes
    a_control = _CASES_A_CONTROL * outcomes.cases.sum() / max(outcomes.controls.sum(), 1)
    costs = torch.from_numpy(a_control * outcomes.controls - outcomes.cases).float()
    stay, judged = torch.from_numpy(outcomes.stay), torch.from_numpy(outcomes.judged)

    def loss(stays: np.ndarray) -> Tensor:
        logits, rows = feed.score(stays)
        numbers, own = torch.unique(stay[rows], return_inverse=True)
        sharpened = (5 * logits.clamp(max=6)).exp() * judged[rows]
        peaks = torch.full((len(numbers),), 1e-9).index_add(0, own, sharpened).log() / 5
        crossings = costs[numbers] @ torch.sigmoid(3 * (peaks - _PEAK_PIVOT))
        return (labelled.errors(logits, rows).sum() + _PEAK_WEIGHT * crossings) / _ROWS_A_BATCH

    return [partial(loss, stays) for stays in feed.charts.batches(_STAYS_A_BATCH)]


def open_hours(
    network: StreamingNetwork, labelled: Labelled, random: np.random.Generator
) -> list[Loss]:
    """Do not take fright at a half-filled hour. Early in a stay it is most of the chart."""
    steps = random.geometric(1 / _MEAN_OPENING_STEPS, labelled.charts.stays)
    kept = labelled.charts.position < steps[labelled.charts.stay]
    charts, targets = labelled.charts.keep(kept), labelled.targets[kept]
    is_open = np.diff(charts.stay, append=-1) != 0
    awaited = is_open * random.random(len(charts))
    charts = augmentation.patchy(charts, awaited, random)
    before = np.minimum(targets, np.where(charts.position > 0, np.roll(targets, 1), -1))
    targets = targets + awaited * (before - targets)
    opening, feed = Labelled(charts, targets), _Feed.of(network, charts)

    def loss(stays: np.ndarray) -> Tensor:
        logits, rows = feed.score(stays)
        too_high = torch.from_numpy(is_open)[rows] & (logits > torch.from_numpy(targets)[rows])
        weights = torch.where(too_high, _OPEN_HOUR_WEIGHT, 1)
        return (weights * opening.errors(logits, rows)).sum() / _ROWS_A_BATCH

    return [partial(loss, stays) for stays in feed.charts.batches(6 * _STAYS_A_BATCH)]
