"""The bedside scores: NEWS2, MEWS, SIRS and qSOFA.

Each takes the latest value of each variable, as a number or as an array of them, and gives the
points of each of its parts. A part is NaN where nothing was measured for it.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

Latest = Mapping[str, ArrayLike]  # by variable name; absent or NaN if unmeasured
Points = NDArray[np.float64]
Parts = dict[str, Points]

# No score says how long a reading stands. NEWS2 asks for a full set at least every 12 hours.
VALID_HOURS = 24
_OXYGEN = ("FiO2", "O2Flow", "OnOxygen")
INPUTS = ("HR", "O2Sat", "Temp", "SBP", "Resp", *_OXYGEN, "GCS", "AVPU", "WBC", "PaCO2")

# A SIRS sign is a value beyond these.
SIRS_PULSE = 90
SIRS_BREATHS = 20
SIRS_TEMPERATURES = (36, 38)
SIRS_WHITE_CELLS = (4, 12)


def news2(latest: Latest, hypercapnic: bool = False) -> Parts:
    """Royal College of Physicians, 2017. `hypercapnic` selects its second saturation scale."""
    oxygen = np.fmax(_over(latest, "FiO2", 0.21), _over(latest, "O2Flow", 0))
    oxygen = np.fmax(oxygen, _over(latest, "OnOxygen", 0))
    saturation = _band(latest, "O2Sat", [91, 93, 95], [3, 2, 1, 0])
    if hypercapnic:
        high = _band(latest, "O2Sat", [92, 94, 96], [0, 1, 2, 3]) * (oxygen == 1)
        saturation = _band(latest, "O2Sat", [83, 85, 87], [3, 2, 1, 0]) + high
    return {
        "breathing rate": _band(latest, "Resp", [8, 11, 20, 24], [3, 1, 0, 2, 3]),
        "oxygen saturation": saturation,
        "supplemental oxygen": 2 * oxygen,
        "systolic pressure": _band(latest, "SBP", [90, 100, 110, 219], [3, 2, 1, 0, 3]),
        "pulse": _band(latest, "HR", [40, 50, 90, 110, 130], [3, 1, 0, 1, 2, 3]),
        "consciousness": 3 * _altered_mind(latest),
        "temperature": _band(latest, "Temp", [35, 36, 38, 39], [3, 1, 0, 1, 2]),
    }


def mews(latest: Latest) -> Parts:
    """Subbe and others, 2001: the version without urine output."""
    responsiveness = _band(latest, "AVPU", [0, 2, 3], [0, 1, 2, 3])
    from_gcs = _band(latest, "GCS", [6, 9, 13], [3, 2, 1, 0])
    return {
        "breathing rate": _band(latest, "Resp", [8, 14, 20, 29], [2, 0, 1, 2, 3]),
        "systolic pressure": _band(latest, "SBP", [70, 80, 100, 199], [3, 2, 1, 0, 2]),
        "pulse": _band(latest, "HR", [40, 50, 100, 110, 129], [2, 1, 0, 1, 2, 3]),
        "consciousness": np.where(np.isnan(responsiveness), from_gcs, responsiveness),
        "temperature": _band(latest, "Temp", [34.9, 38.4], [2, 0, 2]),
    }


def sirs(latest: Latest) -> Parts:
    """Bone and others, 1992, without the share of immature white cells."""
    return {
        "temperature": _outside(latest, "Temp", *SIRS_TEMPERATURES),
        "pulse": _over(latest, "HR", SIRS_PULSE),
        "breathing": np.fmax(_over(latest, "Resp", SIRS_BREATHS), _under(latest, "PaCO2", 32)),
        "white cells": _outside(latest, "WBC", *SIRS_WHITE_CELLS),
    }


def qsofa(latest: Latest) -> Parts:
    """Seymour and others, 2016."""
    return {
        "breathing rate": _band(latest, "Resp", [21], [0, 1]),
        "systolic pressure": _band(latest, "SBP", [100], [1, 0]),
        "consciousness": _altered_mind(latest),
    }


SCORES: dict[str, Callable[[Latest], Parts]] = {
    "NEWS2": news2,
    "MEWS": mews,
    "SIRS": sirs,
    "qSOFA": qsofa,
}


def total(parts: Parts) -> Points:
    """The score. A missing part adds nothing, so show which are missing beside it."""
    return np.asarray(sum(np.nan_to_num(points) for points in parts.values()))


def _value(latest: Latest, name: str) -> Points:
    return np.asarray(latest.get(name, np.nan), np.float64)


def _band(latest: Latest, name: str, tops: list[float], points: list[int]) -> Points:
    """The points of the first band whose top is not under the value, as a paper chart rounds it."""
    value = _value(latest, name)
    charted = np.round(value, 1) if name == "Temp" else np.floor(value + 0.5)
    return np.where(np.isnan(value), np.nan, np.take(points, np.searchsorted(tops, charted)))


def _over(latest: Latest, name: str, limit: float) -> Points:
    value = _value(latest, name)
    return np.where(np.isnan(value), np.nan, value > limit)


def _under(latest: Latest, name: str, limit: float) -> Points:
    value = _value(latest, name)
    return np.where(np.isnan(value), np.nan, value < limit)


def _outside(latest: Latest, name: str, low: float, high: float) -> Points:
    return np.asarray(np.fmax(_under(latest, name, low), _over(latest, name, high)))


def _altered_mind(latest: Latest) -> Points:
    return np.asarray(np.fmax(_over(latest, "AVPU", 0), _under(latest, "GCS", 15)))
