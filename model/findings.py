"""Turns what each variable adds to a logit into readings that a nurse can find in the chart."""

from bisect import bisect_left
from operator import itemgetter

import numpy as np

from chart.contribution import Basis, Contribution
from chart.timeline import Reading, Timeline
from chart.variables import VARIABLES, Variable
from model.inputs import VITAL_SIGNS

MIN_SHARE = 0.02

_LOOK_BACK_HOURS = 12
_NOTABLE_CHANGE = 0.5  # of the width of the normal range

Hours = tuple[np.ndarray, np.ndarray]  # clock hours, and every variable's value in each
Shares = list[tuple[int, float]]  # variables' shares of all that raises a risk, largest first
_VALUE = itemgetter(1)


def largest_shares(raised: np.ndarray) -> list[Shares]:
    """For each row of [chart, variable], the variables worth naming."""
    shares = raised / np.maximum(raised.sum(axis=1, keepdims=True), 1e-9)
    charts, variables = np.nonzero(shares >= MIN_SHARE)
    order = np.argsort(-(named := shares[charts, variables]), kind="stable")
    found: list[Shares] = [[] for _ in shares]
    for chart, variable, share in zip(
        charts[order].tolist(), variables[order].tolist(), named[order].tolist(), strict=True
    ):
        found[chart].append((variable, round(share, 3)))
    return found


def findings(
    timeline: Timeline, chart: Hours, effects: np.ndarray, shares: Shares
) -> list[Contribution]:
    """`effects` is [variable, basis]. A value that looks normal is named only if all of them do."""
    found, normal, hours = [], [], chart[0].tolist()
    for index, share in shares:
        column = zip(hours, chart[1][:, index].tolist(), strict=True)
        if not (series := [each for each in column if each[1] == each[1]]):
            continue
        if finding := _finding(timeline, series, VARIABLES[index], effects[index].tolist(), share):
            found.append(finding)
        elif newest := timeline.representative(series[-1][0], index):
            normal.append(Contribution(newest, share))
    return found or normal


def _finding(
    timeline: Timeline,
    series: list[tuple[int, float]],
    variable: Variable,
    effects: list[float],
    share: float,
) -> Contribution | None:
    """What a nurse can find in a variable's hourly values, or None if they all look normal."""

    def reading(hour: int) -> Reading:
        found = timeline.representative(hour, variable.id)
        assert found is not None
        return found

    *earlier, (hour, _) = series
    newest, (low, high), (by_value, by_trend, by_order) = reading(hour), variable.normal, effects
    side = (newest.value > high) - (newest.value < low)
    is_vital_sign = variable.name in VITAL_SIGNS
    if is_vital_sign:
        recent = earlier[bisect_left(earlier, (hour - _LOOK_BACK_HOURS,)) :]
    else:  # a test is compared with the one before it, however old
        recent = earlier[-1:]
    if side:
        start = (min if side > 0 else max)(reversed(recent), key=_VALUE) if recent else None
        notable = _NOTABLE_CHANGE * (high - low or 0.3 * high)
        if start is None or side * (newest.value - start[1]) < notable:
            return Contribution(newest, share)
        basis: Basis = "trend" if by_trend > by_value else "value"
        return Contribution(newest, share, basis, reading(start[0]))
    if not is_vital_sign:
        return None if variable.bedside else Contribution(newest, share, "ordered")
    if not (recent and (by_trend or by_order)):  # a network may have no memory of earlier values
        return None
    # The newest value is normal, so the reason is an earlier one: a fever that has broken.
    worst = reading(max(recent, key=lambda each: max(each[1] - high, low - each[1]))[0])
    return None if low <= worst.value <= high else Contribution(worst, share)
