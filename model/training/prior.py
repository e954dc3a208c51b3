"""The clinical prior: several deranged vital signs at once mean a high risk, tested or not.

In intensive care such a patient has always had tests, so the data alone teaches a model to wait
for them. On a ward they may never come.
"""

import numpy as np

from chart.variables import BY_NAME
from model.training.charts import Charts

# For each system, its variables: values, and the points that they earn. The worst one counts.
_POINTS: list[dict[str, tuple[list[float], list[float]]]] = [
    {"Temp": ([35, 36, 37.6, 39], [1, 0, 0, 1.4])},
    {"HR": ([90, 125], [0, 1])},
    {"Resp": ([20, 30], [0, 1])},
    {"SBP": ([85, 105], [0.8, 0]), "MAP": ([55, 68], [0.8, 0])},
    {"O2Sat": ([89, 95], [0.4, 0])},
]
# Total points, and the least log-odds that they mean, over those of the usual risk.
_FLOOR = ([0, 2.8, 3.3, 4.6], [-3.6, 1.65, 2.3, 2.8])
_VALID_HOURS = 6


def points(charts: Charts) -> np.ndarray:
    total = np.zeros(len(charts))
    for system in _POINTS:
        earned = [
            np.interp(charts.latest(BY_NAME[name].id, _VALID_HOURS), *scale)
            for name, scale in system.items()
        ]
        total += np.nan_to_num(earned).max(axis=0)
    return total


def floor(charts: Charts) -> np.ndarray:
    return np.asarray(np.interp(points(charts), *_FLOOR), np.float32)
