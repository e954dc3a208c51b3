"""Trains networks that give one logit for a whole history."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from chart.clock import HORIZON_HOURS
from model.features import Features
from model.paper.events import MAX_STEPS, Histories, like_lengths
from model.paper.network import PaperNetwork, PaperSpec
from model.training.charts import Charts
from model.training.loop import optimise
from model.training.offset import hour_offsets

EPOCHS = 24

_PATIENCE = 6
_BATCH = 64
_FEWEST_BATCHES = 8  # in an epoch, or a small cohort would give too few steps to learn in
_LEARNING_RATE = 4e-3  # at a width of 32; wider networks take smaller steps
_WEIGHT_DECAY = 0.05
_NEGATIVES_A_POSITIVE = 3  # drawn afresh for each epoch
_VALIDATION_NEGATIVES_A_POSITIVE = 10

Score = Callable[[np.ndarray], Tensor]  # the logits of the examples with these numbers


@dataclass(frozen=True)
class Examples:
    labels: np.ndarray
    lengths: np.ndarray  # in steps
    training: np.ndarray  # example numbers
    validation: np.ndarray


def fit(
    charts: Charts,
    features: Features,
    random: np.random.Generator,
    width: int = PaperSpec.embedding,
    device: str = "cpu",
    advance: Callable[[], None] = lambda: None,
) -> PaperNetwork:
    """The paper's network, taught at each hour before onset whether it is four hours off."""
    charts = charts.keep(charts.steps(features))
    outcomes, place = charts.outcomes, torch.device(device)
    network = PaperNetwork(features, PaperSpec(width, width)).to(place)
    offsets = torch.from_numpy(hour_offsets(outcomes, HORIZON_HOURS, charts.hours)).to(place)
    # Every tenth septic stay and every tenth control say when to stop.
    order = np.lexsort((random.random(charts.stays), outcomes.controls))
    held_back = np.isin(charts.stay, order[::10])
    before_onset = outcomes.hours_to_onset > 0
    examples = Examples(
        outcomes.positive,
        history_lengths(charts),
        np.flatnonzero(before_onset & ~held_back),
        np.flatnonzero(before_onset & held_back),
    )

    def score(rows: np.ndarray) -> Tensor:
        logits: Tensor = network(histories(charts, rows).to(place))
        return logits + offsets[rows]

    learn(network, score, examples, random, width, EPOCHS, advance)
    return network


def predict(network: PaperNetwork, charts: Charts) -> np.ndarray:
    """Each row's log-odds over the usual, from that row and those before it."""
    useful = charts.steps(deepcopy(network.features).cpu())
    kept, device = charts.keep(useful), network.out.weight.device

    def score(rows: np.ndarray) -> Tensor:
        logits: Tensor = network(histories(kept, rows).to(device))
        return logits

    logits = np.full(len(charts), np.nan, np.float32)
    logits[useful] = evaluate(network, score, history_lengths(kept), np.arange(len(kept)))
    return logits


def history_lengths(charts: Charts) -> np.ndarray:
    return np.asarray(np.minimum(charts.position + 1, MAX_STEPS))


def histories(charts: Charts, rows: np.ndarray) -> Histories:
    """The history that ends at each of these rows."""
    lengths = np.minimum(charts.position[rows] + 1, MAX_STEPS)
    steps = np.arange(lengths.max())[:, None]
    taken = np.minimum(rows - lengths + 1 + steps, rows)
    values = charts.values[taken]
    values[steps >= lengths] = np.nan
    ages = (charts.clock_hour[rows] - charts.clock_hour[taken]).astype(np.float32)
    return Histories(*map(torch.from_numpy, (values, ages, lengths)))


def learn(
    network: nn.Module,
    score: Score,
    examples: Examples,
    random: np.random.Generator,
    width: int,
    epochs: int = EPOCHS,
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Fit by cross-entropy, and keep the weights of the epoch that validates best."""
    labels, lengths = examples.labels, examples.lengths
    validation = _sample(labels, examples.validation, _VALIDATION_NEGATIVES_A_POSITIVE, random)

    def losses() -> list[Callable[[], Tensor]]:
        network.train()
        drawn = _sample(labels, examples.training, _NEGATIVES_A_POSITIVE, random)
        usual = _log_odds(labels[drawn])
        drawn = drawn[np.argsort(lengths[drawn] * random.uniform(1, 1.2, len(drawn)))]
        batches = np.array_split(drawn, max(len(drawn) // _BATCH, min(len(drawn), _FEWEST_BATCHES)))
        return [partial(loss, batch, usual) for batch in batches]

    def loss(batch: np.ndarray, usual: float) -> Tensor:
        return _cross_entropy(score(batch) + usual, labels[batch])

    best, best_epoch, best_weights = np.inf, 0, None
    rate = _LEARNING_RATE * min(1, 32 / width) ** 0.5
    for epoch, _ in enumerate(optimise(network, losses, epochs, rate, _WEIGHT_DECAY, random)):
        logits = evaluate(network, score, lengths, validation) + _log_odds(labels[validation])
        if (found := float(_cross_entropy(torch.from_numpy(logits), labels[validation]))) < best:
            best, best_epoch, best_weights = found, epoch, deepcopy(network.state_dict())
        advance()
        if epoch - best_epoch >= _PATIENCE:
            break
    if best_weights is not None:
        network.load_state_dict(best_weights)


@torch.no_grad()
def evaluate(
    network: nn.Module, score: Score, lengths: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    network.eval()
    logits = np.zeros(len(numbers), np.float32)
    for batch in like_lengths(lengths[numbers], next(network.parameters()).device):
        logits[batch] = score(numbers[batch]).cpu().numpy()
    return logits


def _sample(
    labels: np.ndarray, numbers: np.ndarray, negatives_each: int, random: np.random.Generator
) -> np.ndarray:
    positives, negatives = numbers[labels[numbers]], numbers[~labels[numbers]]
    wanted = negatives_each * max(len(positives), 1)
    return np.concatenate([positives, random.permutation(negatives)[:wanted]])


def _log_odds(labels: np.ndarray) -> float:
    return float(np.log((labels.sum() + 0.5) / ((~labels).sum() + 0.5)))


def _cross_entropy(logits: Tensor, labels: np.ndarray) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, logits.new_tensor(labels))
