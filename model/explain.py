"""Traces a risk back to the measurements that raise it.

Each feature belongs to one variable and is zero without it. Integrated gradients along the path
from an empty chart to the real one therefore split the logit among the variables, and within each
among its level, its trend and the fact that it was measured.
"""

import threading
from collections.abc import Sequence
from typing import get_args

import numpy as np
import torch

from chart.contribution import Basis, Contribution
from chart.timeline import Reading, Timeline
from chart.variables import VARIABLES, Variable
from model.features import VITAL_SIGNS
from model.interface import Subject
from model.network import StreamingNetwork

MIN_SHARE = 0.02

_CUDNN_SWITCH = threading.Lock()  # the switch is process-wide, and the ward board explains too

_BASES = get_args(Basis)
_RECENT_STEPS = 10  # read as they are; older hours are folded into blocks to bound the cost
_BLOCK_HOURS = 12
_TRACED_STEPS = 6
_PATH = (0.15, 0.5, 0.85)
_TIMELINES_A_PASS = 64
_LOOK_BACK_HOURS = 12
_NOTABLE_CHANGE = 0.5  # of the width of the normal range

Hours = tuple[np.ndarray, np.ndarray]  # clock hours, and the values of each


def explain(network: StreamingNetwork, subjects: Sequence[Subject]) -> list[list[Contribution]]:
    """For each subject, what raises its risk, largest share first."""
    explained, timelines = [], [subject.timeline for subject in subjects]
    for start in range(0, len(timelines), _TIMELINES_A_PASS):
        batch = timelines[start : start + _TIMELINES_A_PASS]
        charts = [_known_hours(network, timeline) for timeline in batch]
        effects = _effects(network, [_condense(*chart) for chart in charts])
        explained += list(map(_contributions, batch, charts, effects))
    return explained


def _known_hours(network: StreamingNetwork, timeline: Timeline) -> Hours:
    charted = dict(timeline.hours())
    values = np.frombuffer(b"".join(charted.values()), np.float32).reshape(-1, len(VARIABLES))
    values = np.where(np.isin(np.arange(len(VARIABLES)), network.features.read_ids), values, np.nan)
    useful = ~np.isnan(values).all(axis=1)
    return np.array(list(charted), np.int64)[useful], values[useful]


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
def _effects(network: StreamingNetwork, charts: list[Hours]) -> np.ndarray:
    """What each [chart, variable, basis] adds to the logit."""
    features = network.features
    device = features.knots.device
    lengths = np.array([max(len(hours), 1) for hours, _ in charts])
    values = np.full((lengths.max(), len(charts), len(VARIABLES)), np.nan, np.float32)
    gaps = np.zeros(values.shape[:2], np.float32)
    for column, (hours, charted) in enumerate(charts):
        values[: len(hours), column] = charted
        gaps[1 : len(hours), column] = np.diff(hours)
    first = np.maximum(lengths - _TRACED_STEPS, 0)
    traced = np.minimum(first + np.arange(_TRACED_STEPS)[:, None], lengths - 1)
    columns = np.arange(len(charts))
    with torch.inference_mode():
        read = features.over_hours(
            torch.from_numpy(values).to(device), torch.from_numpy(gaps).to(device)
        )
    points = len(_PATH)
    read = read[traced, columns].repeat(1, points, 1)
    gap_hours = torch.from_numpy(gaps[traced, columns]).to(device).repeat(1, points)
    gates = read.new_ones(points * len(charts), features.size)
    gates[:, : len(features.layout)] = read.new_tensor(_PATH).repeat_interleave(len(charts))[
        :, None
    ]
    # cuDNN has no gradient for an LSTM that is not in training mode.
    with _CUDNN_SWITCH, torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        logits = network(read * gates.requires_grad_(), gap_hours)
        newest = logits[np.tile(lengths - 1 - first, points), np.arange(len(gates))]
        (slopes,) = torch.autograd.grad(newest.sum(), gates)
    by_feature = slopes.view(points, len(charts), -1).mean(0).cpu().numpy()
    effects = np.zeros((len(charts), len(VARIABLES) * len(_BASES)))
    slots = [
        features.inputs[n].id * len(_BASES) + _BASES.index(basis) for n, basis in features.layout
    ]
    np.add.at(effects.T, slots, by_feature.T[: len(slots)])
    return effects.reshape(len(charts), len(VARIABLES), len(_BASES))


def largest_shares(raised: np.ndarray) -> list[tuple[int, float]]:
    """The variables worth naming, with their shares of all that raises the risk, largest first."""
    shares = raised / max(raised.sum(), 1e-9)
    ranked = np.argsort(-shares, kind="stable").tolist()
    return [
        (index, round(float(shares[index]), 3)) for index in ranked if shares[index] >= MIN_SHARE
    ]


def _contributions(timeline: Timeline, chart: Hours, effects: np.ndarray) -> list[Contribution]:
    found = []
    for index, share in largest_shares(effects.sum(axis=1).clip(min=0)):
        if finding := _finding(timeline, chart, VARIABLES[index], effects[index]):
            found.append(finding._replace(share=share))
    return found


def _finding(
    timeline: Timeline, chart: Hours, variable: Variable, effects: np.ndarray
) -> Contribution | None:
    """What a nurse can find in the chart for a variable, or None if it all looks normal."""
    column = chart[1][:, variable.id]
    measured = ~np.isnan(column)
    hours, values = chart[0][measured].tolist(), column[measured].tolist()
    if not hours:
        return None

    def reading(position: int) -> Reading:
        found = timeline.representative(hours[position], variable.id)
        assert found is not None
        return found

    newest = reading(-1)
    low, high = variable.normal
    side = (newest.value > high) - (newest.value < low)
    recent = [i for i in range(len(hours) - 1) if hours[-1] - hours[i] <= _LOOK_BACK_HOURS]
    if side:
        if variable.name not in VITAL_SIGNS and len(hours) > 1:
            recent = [len(hours) - 2]
        start = min(reversed(recent), key=lambda i: side * values[i], default=None)
        notable = _NOTABLE_CHANGE * (high - low or 0.3 * high)
        if start is None or side * (newest.value - values[start]) < notable:
            return Contribution(newest, 0)
        by_value, by_trend, _ = effects
        return Contribution(newest, 0, "trend" if by_trend > by_value else "value", reading(start))
    if variable.name not in VITAL_SIGNS:
        return None if variable.bedside else Contribution(newest, 0, "ordered")
    # The newest value is normal, so the reason is an earlier one: a fever that has broken.
    worst = max(recent, key=lambda i: max(values[i] - high, low - values[i]), default=None)
    if worst is not None and not low <= (earlier := reading(worst)).value <= high:
        return Contribution(earlier, 0)
    return None
