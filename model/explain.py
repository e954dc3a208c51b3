"""Traces a risk back to the measurements that raise it."""

import math
import threading
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from chart.clock import HOUR_MS
from chart.contribution import Basis, Contribution
from chart.timeline import Timeline
from chart.variables import VARIABLES
from model.findings import Hours, findings, largest_shares
from model.inputs import DIASTOLIC, MEAN, SYSTOLIC, Inputs
from model.interface import Subject
from model.monotone import MonotoneNetwork
from model.network import StreamingNetwork

_CUDNN_SWITCH = threading.Lock()  # the switch is process-wide, and the ward board explains too

_BASES = get_args(Basis)
_RECENT_STEPS = 10  # read as they are; older hours are folded into blocks to bound the cost
_BLOCK_HOURS = 12
_TRACED_STEPS = 6  # earlier steps reach the logit mostly through the carried features
_PATH = (0.15, 0.5, 0.85)  # the points at which gradients are taken
_TIMELINES_A_PASS = 128


def explain(
    network: MonotoneNetwork | StreamingNetwork, subjects: Sequence[Subject]
) -> list[list[Contribution]]:
    """For each subject, what raises its risk, largest share first."""
    explained: list[list[Contribution]] = [[] for _ in subjects]
    # A pass takes as many steps as its longest chart has hours.
    by_length = sorted(range(len(subjects)), key=lambda number: len(subjects[number].timeline))
    for start in range(0, len(subjects), _TIMELINES_A_PASS):
        numbers = by_length[start : start + _TIMELINES_A_PASS]
        timelines, _, ages = zip(*(subjects[number] for number in numbers), strict=True)
        charts = _known_hours(network.features, timelines)
        if isinstance(network, MonotoneNetwork):
            effects = _occluded_effects(network, charts, [*ages])
        else:
            effects = _traced_effects(network, [_condense(*chart) for chart in charts])
        _credit_derived_means(timelines, effects)
        shares = largest_shares(effects.sum(axis=2).clip(min=0))
        reasons = map(findings, timelines, charts, effects, shares)
        for number, own in zip(numbers, reasons, strict=True):
            explained[number] = own
    return explained


def _known_hours(features: Inputs, timelines: Sequence[Timeline]) -> list[Hours]:
    """Of each chart, what the network reads, and only the hours that have any of it."""
    charted = [dict(timeline.hours()) for timeline in timelines]
    hours = np.array([hour for own in charted for hour in own], np.int64)
    packed = b"".join([row for own in charted for row in own.values()])
    values = np.frombuffer(packed, np.float32).reshape(-1, len(VARIABLES))
    known = np.full_like(values, np.nan)
    known[:, features.read_ids] = values[:, features.read_ids]
    (useful,) = np.nonzero(~np.isnan(known).all(axis=1))
    bounds = useful.searchsorted([0, *accumulate(map(len, charted))]).tolist()
    hours, known = hours[useful], known[useful]
    return [(hours[start:end], known[start:end]) for start, end in pairwise(bounds)]


def _credit_derived_means(timelines: Sequence[Timeline], effects: np.ndarray) -> None:
    """A mean pressure that nobody charted counts for the two that it was derived from."""
    for timeline, own in zip(timelines, effects, strict=True):
        systolic = timeline.latest(SYSTOLIC)
        if systolic and not timeline.has_since(MEAN, systolic.time_ms // HOUR_MS * HOUR_MS):
            own[[SYSTOLIC, DIASTOLIC]] += own[MEAN] / 2
            own[MEAN] = 0


def _condense(hours: np.ndarray, values: np.ndarray) -> Hours:
    old = len(hours) - _RECENT_STEPS
    if old < 2:
        return hours, values
    blocks = (hours[old - 1] - hours[:old]) // _BLOCK_HOURS
    ends = np.flatnonzero(np.diff(blocks, append=-1))
    newest = np.maximum.accumulate(np.where(np.isnan(values[:old]), 0, np.arange(old)[:, None]))
    folded = np.take_along_axis(values, newest[ends], axis=0)
    folded[blocks[newest[ends]] != blocks[ends, None]] = np.nan
    return np.concatenate([hours[ends], hours[old:]]), np.concatenate([folded, values[old:]])


@torch.inference_mode(False)
def _traced_effects(network: StreamingNetwork, charts: list[Hours]) -> np.ndarray:
    """What each [chart, variable, basis] adds to the logit.

    Each feature belongs to one variable and is zero without it. Integrated gradients along the
    path from an empty chart to the real one therefore split the logit among the variables, and
    within each among its level, its trend and the fact that it was measured. Everyone has vital
    signs taken, so that fact is left whole along the path: it would offset a fever's effect.
    """
    features = network.features
    values, gaps, lengths = _stack(charts, features)
    first = np.maximum(lengths - _TRACED_STEPS, 0)
    traced = np.minimum(first + np.arange(_TRACED_STEPS)[:, None], lengths - 1)
    columns = np.arange(len(charts))
    with torch.inference_mode():
        read = features.over_hours(values, gaps)
    points = len(_PATH)
    read = read[traced, columns].repeat(1, points, 1)
    gap_hours = gaps[traced, columns].repeat(1, points)
    gates = read.new_ones(points * len(charts), features.size)
    gated = {
        column: (n, basis)
        for column, (n, basis) in enumerate(features.layout)
        if n >= features.vitals or basis != "ordered"
    }
    gates[:, [*gated]] = read.new_tensor(_PATH).repeat_interleave(len(charts))[:, None]
    # cuDNN has no gradient for an LSTM that is not in training mode.
    with _CUDNN_SWITCH, torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        logits = network(read * gates.requires_grad_(), gap_hours)
        newest = logits[np.tile(lengths - 1 - first, points), np.arange(len(gates))]
        (slopes,) = torch.autograd.grad(newest.sum(), gates)
    by_feature = slopes.view(points, len(charts), -1).mean(0).cpu().numpy()
    effects = np.zeros((len(charts), len(VARIABLES) * len(_BASES)))
    ids = features.ids.tolist()
    slots = [ids[n] * len(_BASES) + _BASES.index(basis) for n, basis in gated.values()]
    np.add.at(effects.T, slots, by_feature.T[[*gated]])
    return effects.reshape(len(charts), len(VARIABLES), len(_BASES))


@torch.inference_mode()
def _occluded_effects(
    network: MonotoneNetwork, charts: list[Hours], ages: list[float | None]
) -> np.ndarray:
    """What each [chart, variable, basis] adds: the fall in the logit were it free of risk."""
    features = network.features
    values, gaps, lengths = _stack(charts, features)
    latest = features.over_hours(values, gaps)[lengths - 1, np.arange(len(charts))]
    # Trial n has input n moved to where its spans start. The last trial has the real values.
    trials = latest.repeat(features.count + 1, 1, 1)
    for position, name in enumerate(features.names):
        low, high = (side[0] if side else None for side in network.spec.edges[name])
        if low is not None or high is not None:
            trials[position, :, position].clamp_(low, high)
    years = latest.new_tensor([math.nan if age is None else age for age in ages])
    logits = network(trials.flatten(0, 1), years.repeat(len(trials))).view(len(trials), -1)
    effects = np.zeros((len(charts), len(VARIABLES), len(_BASES)))
    effects[:, features.read_ids, 0] = (logits[-1] - logits[:-1]).T.cpu().numpy()
    return effects


def _stack(charts: list[Hours], features: Inputs) -> tuple[Tensor, Tensor, np.ndarray]:
    """Values as [steps, charts, every variable], the gap before each step, and each length."""
    lengths = np.array([max(len(hours), 1) for hours, _ in charts])
    values = np.full((lengths.max(), len(charts), len(VARIABLES)), np.nan, np.float32)
    gaps = np.zeros(values.shape[:2], np.float32)
    for column, (hours, charted) in enumerate(charts):
        values[: len(hours), column] = charted
        gaps[1 : len(hours), column] = np.diff(hours)
    device = features.knots.device
    return torch.from_numpy(values).to(device), torch.from_numpy(gaps).to(device), lengths
