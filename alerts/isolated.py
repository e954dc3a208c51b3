"""An isolated sign: one system is off, and all else speaks against an infection.

Fast atrial fibrillation, hyperventilation and a naturally low pressure look like this. The risk
that they give has to be well over the threshold before it pages.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from alerts.screen.organs import (
    BEDSIDE,
    HR,
    PRESSURE,
    SBP,
    TESTS,
    WINDOW_MS,
    Baselines,
    abnormal,
    if_new,
    reaches_limit,
    split_limits,
)
from alerts.screen.signs import FEW_CELLS, MANY_CELLS, NEUTROPHILS, RESP, TEMP, WBC
from chart.scores import SIRS_BREATHS, SIRS_PULSE
from chart.timeline import Timeline
from chart.variables import BY_NAME, VARIABLES

ODDS_FACTOR = 3

_SATURATION = BY_NAME["O2Sat"].id
_FEW_NEUTROPHILS = VARIABLES[NEUTROPHILS].normal[0]
_OTHER_ORGANS = split_limits([rule for rule in BEDSIDE + TESTS if rule not in PRESSURE])

_Risk = TypeVar("_Risk", float, NDArray[np.float64])


def discount(risk: _Risk) -> _Risk:
    """What is compared with the threshold in place of an isolated sign's risk."""
    return risk / (ODDS_FACTOR - (ODDS_FACTOR - 1) * risk)


def reaches(risk: float, is_isolated: bool, threshold: float) -> bool:
    return (discount(risk) if is_isolated else risk) >= threshold


def has_isolated_sign(timeline: Timeline, baselines: Baselines | None = None) -> bool:
    """True of a patient with no sign at all, too, so that getting worse never pages less."""
    values = timeline.latest_values()
    pulse, breaths, systolic = values[HR], values[RESP], values[SBP]
    # A vital sign that is missing fails its comparison. The extremes are those of MEWS.
    if not (
        36 <= values[TEMP] < 37.25
        and values[_SATURATION] >= 95
        and 40 < pulse < 130
        and 8 < breaths < 30
        and (systolic > 100 or (systolic > 80 and pulse <= SIRS_PULSE and breaths <= SIRS_BREATHS))
    ):
        return False
    cells = values[WBC]
    if cells < FEW_CELLS or cells > MANY_CELLS or values[NEUTROPHILS] < _FEW_NEUTROPHILS:
        return False
    since_ms = (timeline.newest_ms or 0) - WINDOW_MS
    if reaches_limit(values, _OTHER_ORGANS) or not timeline.has_since(TEMP, since_ms):
        return False
    if systolic >= PRESSURE[0].limit:
        return True
    low = (
        if_new(timeline, *found, baselines) for found in abnormal(timeline, PRESSURE[:1], since_ms)
    )
    return not any(met and met.baseline for met in low)  # it has fallen from the patient's own
