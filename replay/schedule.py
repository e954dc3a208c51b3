"""When each event of a cohort is sent, and how its times are moved to the present."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chart.clock import DAY_MS, HOUR_MS
from chart.errors import UnusableError
from chart.messages import MAX_OBSERVATION_AGE_MS
from cohort.cohort import Cohort

# A day is kept in hand for rounding to hours and for a feed that falls behind.
MAX_LAG_MS = MAX_OBSERVATION_AGE_MS - DAY_MS


@dataclass(frozen=True)
class Schedule:
    rows: NDArray[np.intp]  # of the cohort's events, in the order of sending
    due_ms: NDArray[np.int64]  # for each of those, by the wall clock
    shift_ms: NDArray[np.int64]  # for each stay; whole hours, since the model steps by clock hour
    aligned: bool  # whether the stays were moved to start together
    too_long: int  # stays that are not sent


def plan(cohort: Cohort, speed: float, now_ms: int) -> Schedule:
    """No event lies in the future when it is sent, nor further back than a worker accepts.

    A speed of 0 sends everything at once.
    """
    pace = 1 / speed if speed else 0.0  # wall time for each unit of the cohort's
    start_ms, end_ms = (cohort.stays[name].to_numpy() for name in ("start_ms", "end_ms"))

    def lag_ms(span_ms: NDArray[np.int64]) -> NDArray[np.floating]:
        return span_ms * abs(1 - pace)

    aligned = bool(lag_ms(end_ms.max() - start_ms.min()) > MAX_LAG_MS)
    offset_ms = -(start_ms // HOUR_MS * HOUR_MS) if aligned else np.zeros_like(start_ms)
    sent = lag_ms(end_ms - start_ms) <= MAX_LAG_MS
    if not sent.any():
        raise UnusableError(
            "too_long",
            f"every stay lasts over {MAX_LAG_MS // DAY_MS} days, and a worker would reject its"
            " first events as too old. If the ids name patients, give --gap-days 2",
        )
    stay = cohort.events["stay"].to_numpy()
    rows = np.flatnonzero(sent[stay])
    arrival_ms = cohort.events["available_ms"].to_numpy()[rows] + offset_ms[stay[rows]]
    order = np.argsort(arrival_ms, kind="stable")
    rows, arrival_ms = rows[order], arrival_ms[order]
    due_ms = now_ms + ((arrival_ms - arrival_ms[0]) * pace).astype(np.int64)
    shift_ms = (due_ms - arrival_ms).min() // HOUR_MS * HOUR_MS
    return Schedule(rows, due_ms, offset_ms + shift_ms, aligned, int((~sent).sum()))
