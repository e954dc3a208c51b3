"""From labelled charts to a monotone network. It is small enough to learn from the labels."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from chart.events import ADULT_AGE
from chart.variables import BY_NAME
from model.inputs import KNOT_QUANTILES, VITAL_SIGNS, InputSpec
from model.monotone import AGE, TRIAGE, LatestValues, MonotoneNetwork, MonotoneSpec
from model.training.charts import Charts
from model.training.loop import Loss, optimise

_VITAL_EXPIRY_HOURS = 12  # NEWS2 asks for a full set at least this often
# The values that carry no risk. For any other input it is the normal range; but in triage data
# risk starts to rise inside the normal range of a vital sign, on the side to which sepsis moves it.
_RISK_FREE = {
    "HR": (51, 70),
    "O2Sat": (100, 100),
    "Temp": (36.1, 37),
    "SBP": (130, 160),
    "MAP": (100, 110),
    "DBP": (90, 95),
    "Resp": (12, 16),
    "TriageLevel": (5, 5),
    AGE: (ADULT_AGE, ADULT_AGE),
}
# Spans end at these quantiles of the values on one side: finer in the tail, where sepsis is.
_SPAN_QUANTILES = (0.15, 0.35, 0.55, 0.72, 0.85, 0.93, 0.97, 0.99, 0.997)
_LAST_QUANTILE = 0.9995
_LEAST_ROWS_BEYOND = 30  # an edge with fewer values beyond it would fit noise

# How often training hides these inputs, so that the risk is sound without them.
_HIDDEN = {(AGE,): 0.35, TRIAGE: 0.6, ("DBP", "MAP"): 0.05, ("SBP", "DBP"): 0.05}
_MEAN_PRESSURE_SCATTER = 5  # mmHg, between a monitor's own mean and the derived one
_POSITIVES_A_BATCH, _NEGATIVES_A_BATCH = 128, 896
_BATCHES_AN_EPOCH = 100
_LEARNING_RATE = 0.01
_RESTRAINT = 0.08  # over the number of septic stays: the cost of moving away from the start
_HIDDEN_RESTRAINT = 0.1  # of that: a hidden weight also passes through an output weight


def fit_network(
    charts: Charts,
    base: MonotoneNetwork | None,
    epochs: int,
    random: np.random.Generator,
    advance: Callable[[], None],
) -> MonotoneNetwork:
    """Starts from nothing, or from a network to which it adds the inputs that the charts bring."""
    features = _features(charts, base)
    judged = charts.outcomes.judged & charts.steps(features)
    table = _table(charts, features)[judged]
    network = _starting_network(features, table, base)
    anchors = [parameter.detach() * (base is not None) for parameter in network.parameters()]
    positive, weights = charts.outcomes.positive[judged], charts.outcomes.weights[judged]
    restraint = _RESTRAINT / len(np.unique(charts.stay[judged][positive]))
    labels = torch.tensor([1.0] * _POSITIVES_A_BATCH + [0.0] * _NEGATIVES_A_BATCH)
    # A batch is richer in sepsis than the cohort, and the logit is to be over the usual risk.
    enrichment = math.log(_POSITIVES_A_BATCH / _NEGATIVES_A_BATCH)

    def draw(kind: np.ndarray, size: int) -> np.ndarray:
        chances = weights * kind
        return random.choice(len(table), (_BATCHES_AN_EPOCH, size), p=chances / chances.sum())

    def loss(rows: np.ndarray) -> Tensor:
        _constrain(network)
        inputs = _as_from_any_site(table[rows], features.names)
        logits = network(inputs[:, :-1], inputs[:, -1]) + enrichment
        fit = functional.binary_cross_entropy_with_logits(logits, labels)
        return fit + restraint * sum(_distances(network, anchors))

    def losses() -> list[Loss]:
        rows = np.hstack([draw(positive, _POSITIVES_A_BATCH), draw(~positive, _NEGATIVES_A_BATCH)])
        return [partial(loss, batch) for batch in rows]

    for _ in optimise(network, losses, epochs, _LEARNING_RATE, 0, random):
        advance()
    _constrain(network)
    return network.eval().requires_grad_(False)


@torch.no_grad()
def predict(network: MonotoneNetwork, charts: Charts) -> np.ndarray:
    """Each row's logit, as stepping gives it."""
    parts = torch.split(_table(charts, network.features), 1 << 16)
    return torch.cat([network(part[:, :-1], part[:, -1]) for part in parts]).numpy()


def _table(charts: Charts, features: LatestValues) -> Tensor:
    """[rows, inputs and then age]"""
    ages = torch.from_numpy(charts.ages[charts.stay]).float()
    return torch.cat([charts.read(features), ages[:, None]], 1)


def _features(charts: Charts, base: MonotoneNetwork | None) -> LatestValues:
    quantiles = charts.quantiles(KNOT_QUANTILES)
    if base is not None:
        quantiles = (
            dict(zip(base.features.names, base.features.knots.tolist(), strict=True)) | quantiles
        )
    routine = tuple(name for name in (*VITAL_SIGNS, *TRIAGE) if name in quantiles)
    tests = tuple(name for name in quantiles if name not in routine)
    knots = torch.tensor([quantiles[name] for name in (*routine, *tests)])
    spec = InputSpec(routine, tests, vital_expiry_hours=_VITAL_EXPIRY_HOURS)
    return LatestValues(spec, knots, torch.ones(len(knots), dtype=torch.bool))


def _edges(name: str, values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    def side(start: float, sign: int) -> tuple[float, ...]:
        distances = sign * (values[sign * (values - start) > 0] - start)
        if not len(distances):
            return ()
        shares = [q for q in _SPAN_QUANTILES if (1 - q) * len(distances) >= _LEAST_ROWS_BEYOND]
        ends = np.unique([0, *np.quantile(distances, [*shares, _LAST_QUANTILE]).round(3)])
        return tuple((start + sign * ends).round(3).tolist())

    low, high = _RISK_FREE.get(name) or BY_NAME[name].normal
    return side(low, -1), side(high, 1)


@torch.no_grad()
def _starting_network(
    features: LatestValues, table: Tensor, base: MonotoneNetwork | None
) -> MonotoneNetwork:
    columns = zip([*features.names, AGE], table.T.double().numpy(), strict=True)
    edges = {name: _edges(name, values) for name, values in columns}
    spec = (
        MonotoneSpec(edges) if base is None else replace(base.spec, edges=edges | base.spec.edges)
    )
    network = MonotoneNetwork(features, spec)
    is_routine = torch.tensor([name not in features.spec.tests for name, _, _ in spec.spans])
    network.typical.copy_((network.passed(table).nanmean(0) * is_routine).nan_to_num(0.0))
    network.direct.weight.zero_()
    if base is None:
        network.hidden.weight.uniform_(0, 0.2)
        network.hidden.bias.normal_(-1.5, 1)
        network.out.weight.fill_(0.1)
        return network
    places = [_columns(network).index(column) for column in _columns(base)]
    network.typical[places[: len(base.typical)]] = base.typical
    network.out.weight.copy_(base.out.weight)
    for layer, old in ((network.hidden, base.hidden), (network.direct, base.direct)):
        layer.weight.zero_()[:, places] = old.weight
        layer.bias.copy_(old.bias)
    return network


def _columns(network: MonotoneNetwork) -> list[object]:
    """What each column of the first layers stands for."""
    return [*network.spec.spans, *network.flagged_names]


def _as_from_any_site(inputs: Tensor, names: list[str]) -> Tensor:
    is_mean = torch.tensor([name == "MAP" for name in [*names, AGE]])
    inputs = inputs + is_mean * torch.randn(len(inputs), 1) * _MEAN_PRESSURE_SCATTER
    for group, share in _HIDDEN.items():
        columns = torch.tensor([name in group for name in [*names, AGE]])
        inputs = inputs.masked_fill(columns & (torch.rand(len(inputs), 1) < share), math.nan)
    return inputs


def _distances(network: MonotoneNetwork, anchors: list[Tensor]) -> Iterator[Tensor]:
    for (name, parameter), anchor in zip(network.named_parameters(), anchors, strict=True):
        if name.endswith("weight"):
            share = _HIDDEN_RESTRAINT if name.startswith("hidden") else 1
            yield share * (parameter - anchor).square().sum()


@torch.no_grad()
def _constrain(network: MonotoneNetwork) -> None:
    for weight in network.constrained:
        weight.clamp_(min=0)
