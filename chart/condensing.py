"""Which readings the engine keeps at hand, so that a chart's size does not follow a stay's length.

Recent hours are kept whole. An older hour is kept as its summary: the last burst of each variable,
which decides the hour's value. So hourly values are what they would be with every reading, and a
late reading or a correction changes them in the same way. History keeps all that is left out here.
"""

from array import array
from itertools import compress

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from chart.clock import HOUR_MS
from chart.timeline import BURST_READINGS, Columns
from chart.variables import BY_NAME

WHOLE_HOURS = 2  # before the newest
# Counted in hours that have readings. By then a network has forgotten, and no rule looks as far.
KEPT_HOURS = 192
NO_HORIZON_MS = -(2**62)
_BURST_TIMES = BURST_READINGS + 1  # with one to spare, for a retraction

# Each of these is an act or an amount, which a later one does not stand for.
_ACTS = ("Antibiotic", "BloodCulture", "Culture", "Fluids", "UrineOutput")
_IS_ACT = np.isin(np.arange(256), [BY_NAME[name].id for name in _ACTS])


def condense(columns: Columns) -> tuple[Columns, int]:
    """What is to be kept, and the time before which only each variable's last burst is."""
    times, variables, values, results, comparators, texts = astuple(columns)
    all_times, all_values = np.frombuffer(times, np.int64), np.frombuffer(values, np.float32)
    all_variables, hours = np.frombuffer(variables, np.uint8), all_times // HOUR_MS
    series: NDArray[np.integer] = all_variables
    if texts:  # each drug runs and stops by itself
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        series = np.array([numbers[text] for text in texts]) * 256 + all_variables

    order = np.argsort(series, kind="stable")
    new_series = _differs(series[order])
    distinct = new_series | _differs(all_times[order])
    in_summary, is_newest = np.empty((2, len(order)), bool)
    in_summary[order] = _ends_group(new_series | _differs(hours[order]), distinct)
    is_newest[order] = _ends_group(new_series, distinct)

    charted, horizon_ms = hours[_differs(hours)], NO_HORIZON_MS
    if len(charted) >= KEPT_HOURS:
        horizon_ms = int(charted[-KEPT_HOURS]) * HOUR_MS
    kept = in_summary | (hours >= hours[-1] - WHOLE_HOURS) | _IS_ACT[all_variables]
    kept = (kept & (all_times >= horizon_ms)) | is_newest
    if kept.all():
        return columns, horizon_ms
    condensed = Columns(
        array("q", all_times[kept].tobytes()),
        bytearray(all_variables[kept].tobytes()),
        array("f", all_values[kept].tobytes()),
        array("Q", np.frombuffer(results, np.uint64)[kept].tobytes() if results else b""),
        comparators,
        list(compress(texts, kept.tolist())) if texts else [],
    )
    return condensed, horizon_ms


def _differs(column: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Whether each item differs from the one before it."""
    differs = np.ones(len(column), bool)
    np.not_equal(column[1:], column[:-1], out=differs[1:])
    return differs


def _ends_group(starts_group: NDArray[np.bool_], distinct: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each reading is at one of its group's last _BURST_TIMES times."""
    groups = np.cumsum(starts_group[distinct])
    last = np.ones(len(groups), bool)
    np.not_equal(groups[_BURST_TIMES:], groups[:-_BURST_TIMES], out=last[:-_BURST_TIMES])
    return last.take(np.cumsum(distinct) - 1)
