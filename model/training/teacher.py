"""The teacher: boosted trees and an additive model, which overfit far less than a network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from chart.variables import BY_NAME
from model.features import Features
from model.training.charts import Charts
from model.training.offset import hour_offsets

Predictor = Callable[[np.ndarray], np.ndarray]

TREES: dict[str, Any] = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_iterations": 300,
    "num_leaves": 40,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.15,
    "lambda_l2": 100,
    "max_bin": 63,
    "extra_trees": True,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_NEGATIVES_A_POSITIVE = 12
_RATIOS = (("HR", "SBP"), ("BUN", "Creatinine"), ("O2Sat", "FiO2"), ("DBP", "SBP"))
_BENDS = torch.tensor([-2, -1.2, -0.6, 0, 0.6, 1.2, 2])
_ADDITIVE_STEPS = 3000
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Member:
    weight: float
    horizon_hours: float
    trees: dict[str, Any] | None  # what differs from TREES; None for the additive model


MEMBERS = (
    Member(0.3, 4, {}),
    Member(0.35, 4, {"extra_trees": False, "num_leaves": 32, "feature_fraction": 0.08}),
    Member(0.35, 12, None),
)


def tabulate(charts: Charts, features: Features) -> np.ndarray:
    """The network's features, and ratios that trees are slow to find."""

    def latest(name: str) -> np.ndarray:
        return charts.latest(BY_NAME[name].id, 48)

    ratios = [latest(upper) / latest(lower) for upper, lower in _RATIOS]
    return np.column_stack([charts.read(features).numpy(), *ratios])


def fit_member(
    member: Member,
    charts: Charts,
    features: Features,
    table: np.ndarray,
    start: np.ndarray,
    random: np.random.Generator,
) -> Predictor:
    """Learns its share of what to add to `start`, each row's log-odds as known so far."""
    ahead = charts.outcomes.hours_to_onset
    positive, negative = (ahead > 0) & (ahead <= member.horizon_hours), ahead > member.horizon_hours
    share = min(1, _NEGATIVES_A_POSITIVE * positive.sum() / negative.sum())
    rows = np.flatnonzero(positive | (negative & (random.random(len(charts)) < share)))
    base = start + hour_offsets(charts.outcomes, member.horizon_hours, charts.hours)
    base = base[rows] + np.log(positive.sum() / np.exp(base[negative]).sum() / share)
    if member.trees is None:
        additive = _fit_additive(table[rows], positive[rows], base, features, random)
        return lambda table: member.weight * additive(table)
    settings = TREES | member.trees | {"seed": int(random.integers(1 << 30))}
    trees = lightgbm.train(settings, lightgbm.Dataset(table[rows], positive[rows], init_score=base))
    return lambda table: member.weight * np.asarray(trees.predict(table, raw_score=True))


def _fit_additive(
    table: np.ndarray,
    positive: np.ndarray,
    base: np.ndarray,
    features: Features,
    random: np.random.Generator,
) -> Predictor:
    """Logistic regression, piecewise linear in each value, held back by dropout and decay."""

    def expand(table: np.ndarray) -> Tensor:
        own = torch.from_numpy(table[:, : features.size])
        bent = (own[:, None, : features.count] - _BENDS[:-1, None]) / _BENDS.diff()[:, None]
        return torch.cat([own, bent.clamp(0, 1).flatten(1)], 1)

    sample = expand(table[random.integers(len(table), size=_ROWS_AT_ONCE)])
    centre, spread = sample.mean(0), sample.std(0) + 0.15
    weights, bias = torch.zeros_like(centre, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.AdamW([weights, bias], weight_decay=1)
    labels, offsets = torch.from_numpy(positive).float(), torch.from_numpy(base).float()
    steps = min(_ADDITIVE_STEPS, len(table) // 100 + 1)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * (1 - step / steps)
        rows = random.integers(len(table), size=1024)
        logits = (expand(table[rows]) - centre) @ (functional.dropout(weights, 0.2) / spread) + bias
        loss = functional.binary_cross_entropy_with_logits(logits + offsets[rows], labels[rows])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()

    @torch.no_grad()
    def predict(table: np.ndarray) -> np.ndarray:
        parts = np.array_split(table, len(table) // _ROWS_AT_ONCE + 1)
        return torch.cat([(expand(p) - centre) @ (weights / spread) + bias for p in parts]).numpy()

    return predict
