"""Sepsis-3 (Singer and others, 2016): suspected infection and an acute rise in SOFA."""

import numpy as np
import polars as pl

from cohort.labels.infection import (
    AFTER_MS,
    BEFORE_MS,
    EVIDENCE,
    suspicions,
    why_not_suspected,
)
from cohort.labels.record import Record
from cohort.labels.sofa import ORGANS, Sofa

RISE = 2
COLUMNS = EVIDENCE | {
    "dysfunction_ms": pl.Int64,
    "sofa_baseline": pl.Int8,
    "sofa": pl.Int8,
    **{f"sofa_{organ}": pl.Int8 for organ in ORGANS},
}


def judge(record: Record) -> dict[str, object]:
    if not (suspected := suspicions(record)):
        return {"evidence": why_not_suspected(record)}
    from_zero, times = record.site.conventions.baseline == "zero", record.scored_times()
    # Carried, or a result that has only gone unrepeated would seem to recover and rise again.
    sofa = Sofa(record, carried=not from_zero)
    after = sofa.at(times)
    before = np.zeros_like(after) if from_zero else sofa.at(times - 1)
    if record.facts.get("esrd") and not from_zero:
        before[ORGANS.index("renal")] = after[ORGANS.index("renal")] = 0
    lows, highs = before.sum(axis=0), after.sum(axis=0)
    for suspicion in suspected:
        first = np.searchsorted(times, suspicion.time_ms - BEFORE_MS)
        last = np.searchsorted(times, suspicion.time_ms + AFTER_MS, side="right")
        baselines = np.minimum.accumulate(lows[first:last])
        if len(risen := np.flatnonzero(highs[first:last] - baselines >= RISE)):
            at, baseline = first + risen[0], int(baselines[risen[0]])
            points = dict(zip(ORGANS, after[:, at].tolist(), strict=True))
            organs = ", ".join(f"{organ} {each}" for organ, each in points.items() if each)
            return {
                "onset_ms": min(suspicion.time_ms, int(times[at])),
                "evidence": f"suspected infection; SOFA from {baseline} to {highs[at]} ({organs})",
                **suspicion.evidence(),
                "dysfunction_ms": int(times[at]),
                "sofa_baseline": baseline,
                "sofa": int(highs[at]),
                **{f"sofa_{organ}": each for organ, each in points.items()},
            }
    settings = record.site.conventions.sofa_in
    where = f" in {' or '.join(settings)}" if settings else ""
    return {
        "evidence": f"suspected infection, but SOFA did not rise by {RISE}{where}",
        **suspected[0].evidence(),
    }
