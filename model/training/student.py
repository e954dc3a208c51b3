"""Teaches the network its teacher's log-odds, on charts as good and poor feeds would send them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from model.network import StreamingNetwork
from model.training import feeds
from model.training.charts import Charts
from model.training.loop import Exercise, optimise

Kind = Literal["real", "lookalike", "simulated"]

_STAYS_A_BATCH = 48
_ROWS_A_BATCH = 30 * _STAYS_A_BATCH  # roughly; a constant, so that every row counts the same
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_PEAK_WEIGHT = 100.0
_PEAK_PIVOT = 1.8  # about where the threshold will lie
_CASES_A_CONTROL = 1.8  # what 1% more controls alerted buys there, in % of cases caught
_STEADINESS = 1.0  # the weight of agreeing between two feeds of one simulated patient


@dataclass(frozen=True)
class Lesson:
    charts: Charts
    targets: np.ndarray  # for each row, log-odds over the usual
    chances: np.ndarray  # for each stay, of being drawn for an epoch
    kind: Kind


@dataclass(frozen=True)
class _Feed:
    """Charts ready for the network. `sources` gives the row that each row was made from."""

    charts: Charts
    features: Tensor
    sources: Tensor

    @classmethod
    def of(cls, charts: Charts, network: StreamingNetwork) -> "_Feed":
        sources = np.flatnonzero(charts.steps(network.features))
        charts = charts.keep(sources)
        return cls(charts, charts.read(network.features), torch.from_numpy(sources))

    def score(self, network: StreamingNetwork, stays: np.ndarray) -> tuple[Tensor, Tensor]:
        """The logits of these stays' rows, and the rows' sources."""
        rows, real = self.charts.padded(stays)
        logits = network(self.features[rows], self.charts.gap_hours[rows])
        return logits[real], self.sources[rows[real]]


def teach(
    network: StreamingNetwork, lessons: Sequence[Lesson], epochs: int, random: np.random.Generator
) -> Iterator[int]:
    def exercises() -> list[Exercise]:
        return [one for lesson in lessons for one in _exercises(network, lesson, random)]

    return optimise(network, exercises, epochs, _LEARNING_RATE, _WEIGHT_DECAY, random)


@torch.no_grad()
def predict(network: StreamingNetwork, charts: Charts) -> np.ndarray:
    """Each row's logit, as stepping gives it; NaN for a row with nothing that the network reads."""
    feed = _Feed.of(charts, network)
    logits = torch.full((len(charts),), torch.nan)
    for stays in feed.charts.batches(128):
        scored, sources = feed.score(network, stays)
        logits[sources] = scored
    return logits.numpy()


def _exercises(
    network: StreamingNetwork, lesson: Lesson, random: np.random.Generator
) -> list[Exercise]:
    drawn = random.random(lesson.charts.stays) < lesson.chances
    charts, rows = lesson.charts.take(np.flatnonzero(drawn))
    targets = torch.from_numpy(lesson.targets[rows]).float()
    weights = (targets.clamp(-1.5, 2) / 2).exp()  # an error matters most near the threshold
    simulated = lesson.kind == "simulated"
    degrade = feeds.as_on_rounds if simulated else feeds.as_from_any_feed
    poor = _Feed.of(degrade(charts, random), network)
    clean = _Feed.of(charts, network) if simulated else None
    peak_loss = _peak_loss(charts) if lesson.kind == "real" else None

    def error(logits: Tensor, sources: Tensor) -> Tensor:
        return (weights[sources] * (logits - targets[sources]) ** 2).sum()

    def loss(stays: np.ndarray) -> Tensor:
        logits, sources = poor.score(network, stays)
        if clean is None:
            peaks = 0 if peak_loss is None else peak_loss(logits, sources)
            return (error(logits, sources) + peaks) / _ROWS_A_BATCH
        hourly, own = clean.score(network, stays)
        same_hours = targets.index_put((own,), hourly)[sources]
        apart = functional.smooth_l1_loss(logits, same_hours, reduction="sum", beta=0.05)
        errors = (error(logits, sources) + error(hourly, own)) / 2
        return (errors + _STEADINESS * apart) / _ROWS_A_BATCH

    return [partial(loss, stays) for stays in poor.charts.batches(_STAYS_A_BATCH)]


def _peak_loss(charts: Charts) -> Callable[[Tensor, Tensor], Tensor]:
    """One crossing of the threshold pages, so reward it in cases and punish it in controls."""
    outcomes = charts.outcomes
    a_control = _CASES_A_CONTROL * outcomes.cases.sum() / max(outcomes.controls.sum(), 1)
    costs = torch.from_numpy(a_control * outcomes.controls - outcomes.cases).float()
    stay, judged = torch.from_numpy(charts.stay), torch.from_numpy(outcomes.judged)

    def loss(logits: Tensor, sources: Tensor) -> Tensor:
        stays, own = stay[sources].unique(return_inverse=True)
        sharpened = (5 * logits.clamp(max=6)).exp() * judged[sources]
        peaks = torch.full((len(stays),), 1e-9).index_add(0, own, sharpened).log() / 5
        return _PEAK_WEIGHT * (costs[stays] * torch.sigmoid(3 * (peaks - _PEAK_PIVOT))).sum()

    return loss
