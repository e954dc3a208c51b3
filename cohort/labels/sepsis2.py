"""Sepsis-2, as Zhang and others (2021) use it: suspected infection and two signs of SIRS."""

import numpy as np
import polars as pl

from chart.clock import HOUR_MS
from chart.scores import VALID_HOURS, sirs, total
from cohort.labels.infection import (
    AFTER_MS,
    BEFORE_MS,
    EVIDENCE,
    suspicions,
    why_not_suspected,
)
from cohort.labels.record import Record

SIGNS = 2
INPUTS = ("Temp", "HR", "Resp", "PaCO2", "WBC")
COLUMNS = EVIDENCE | {"sirs_ms": pl.Int64, "sirs_signs": pl.String}


def judge(record: Record) -> dict[str, object]:
    if not (suspected := suspicions(record)):
        return {"evidence": why_not_suspected(record)}
    times = np.unique(np.concatenate([record[name].times for name in INPUTS]))
    parts = sirs({name: record[name].at(times, VALID_HOURS * HOUR_MS) for name in INPUTS})
    met = np.flatnonzero(total(parts) >= SIGNS)
    met_ms = times[met]
    for suspicion in suspected:
        first = np.searchsorted(met_ms, suspicion.time_ms - BEFORE_MS)
        if first < len(met) and met_ms[first] <= suspicion.time_ms + AFTER_MS:
            signs = ", ".join(name for name, points in parts.items() if points[met[first]] == 1)
            return {
                "onset_ms": max(suspicion.time_ms, int(met_ms[first])),
                "evidence": f"suspected infection; SIRS ({signs})",
                **suspicion.evidence(),
                "sirs_ms": int(met_ms[first]),
                "sirs_signs": signs,
            }
    return {
        "evidence": f"suspected infection, but never {SIGNS} signs of SIRS at once",
        **suspected[0].evidence(),
    }
