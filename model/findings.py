"""Turns what each variable adds to a logit into readings that a nurse can find in the chart."""

import numpy as np

from chart.contribution import Contribution
from chart.timeline import Reading, Timeline
from chart.variables import VARIABLES, Variable
from model.inputs import VITAL_SIGNS

MIN_SHARE = 0.02

_LOOK_BACK_HOURS = 12
_NOTABLE_CHANGE = 0.5  # of the width of the normal range

Hours = tuple[np.ndarray, np.ndarray]  # clock hours, and every variable's value in each


def largest_shares(raised: np.ndarray) -> list[tuple[int, float]]:
    """The variables worth naming, with their shares of all that raises the risk, largest first."""
    shares = raised / max(raised.sum(), 1e-9)
    ranked = np.argsort(-shares, kind="stable").tolist()
    return [
        (index, round(float(shares[index]), 3)) for index in ranked if shares[index] >= MIN_SHARE
    ]


def findings(timeline: Timeline, chart: Hours, effects: np.ndarray) -> list[Contribution]:
    """`effects` is [variable, basis]. A value that looks normal is named only if all of them do."""
    found, normal = [], []
    for index, share in largest_shares(effects.sum(axis=1).clip(min=0)):
        measured = ~np.isnan(chart[1][:, index])
        own = chart[0][measured].tolist(), chart[1][measured, index].tolist()
        if not measured.any():
            continue
        if finding := _finding(timeline, *own, VARIABLES[index], effects[index]):
            found.append(finding._replace(share=share))
        elif newest := timeline.representative(own[0][-1], index):
            normal.append(Contribution(newest, share))
    return found or normal


def _finding(
    timeline: Timeline,
    hours: list[int],
    values: list[float],
    variable: Variable,
    effects: np.ndarray,
) -> Contribution | None:
    """What a nurse can find in the chart for a variable, or None if it all looks normal."""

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
    if not effects[1:].any():  # the network has no memory of earlier values
        return None
    # The newest value is normal, so the reason is an earlier one: a fever that has broken.
    worst = max(recent, key=lambda i: max(values[i] - high, low - values[i]), default=None)
    if worst is not None and not low <= (earlier := reading(worst)).value <= high:
        return Contribution(earlier, 0)
    return None
