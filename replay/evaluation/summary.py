"""Gathers every figure of a replay into what summary.json holds."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from chart.cohort.cohort import Cohort
from replay.drive import Replayed
from replay.evaluation import catching, ranking, reasons
from replay.evaluation.cautions import cautions
from replay.evaluation.course import MODEL, Course, Figures
from replay.evaluation.groups import groups
from replay.evaluation.resampling import Resampler
from stream.engine import Engine

VERSION = 1
NO_ONSETS = (
    "There is no onset column, so replay cannot measure lead time or accuracy. Add the column,"
    " or give --onsets FILE."
)


def summarise(cohort: Cohort, replayed: Replayed, engine: Engine, shipped_model: bool) -> Figures:
    """Plain JSON values. A figure that cannot be measured is None or, without onsets, absent."""
    course = Course.of_scored(cohort, replayed)
    kinds = replayed.alerts["kind"]
    summary: Figures = {
        "version": VERSION,
        "model": engine.model_name,
        "usual_risk": engine.usual_risk,
        "policy": asdict(engine.policy),
        "stays": len(cohort.stays),
        "scored_stays": len(course.cohort.stays),
        "events": len(cohort.events),
        "values": len(cohort.entry_of),
        "labelled": cohort.labelled,
        "alerts": {kind: (kinds == kind).sum() for kind in ("raised", "escalated", "cleared")},
        "warnings": [] if cohort.labelled else [NO_ONSETS],
    }
    if len(course.cohort.stays):
        summary["warnings"] += cautions(course, shipped_model)
        summary |= _measure(course, engine)
    else:
        summary["warnings"].append("Every patient is under 18, and none was scored.")
    summary |= {
        "left_out": [asdict(entry) for entry in cohort.left_out],
        "unknown_codes": dict(cohort.unknown_codes),
        "notes": list(cohort.notes),
    }
    return {name: _plain(value) for name, value in summary.items()}


def _measure(course: Course, engine: Engine) -> Figures:
    resampler = Resampler(len(course.cohort.stays))
    figures = catching.burden(course, resampler)
    if course.cohort.labelled:
        discrimination = ranking.discrimination(course, resampler)
        figures |= {
            **catching.catching(course, resampler),
            "lead_time": catching.lead_time(course, resampler),
            "auroc": discrimination[MODEL]["auroc"],
            "auroc_interval": discrimination[MODEL]["auroc_interval"],
            "news2_auroc": discrimination["NEWS2"]["auroc"],
            "news2_auroc_interval": discrimination["NEWS2"]["auroc_interval"],
            "discrimination": discrimination,
            "calibration": ranking.calibration(course, resampler),
            "equal_burden": catching.equal_burden(course, engine.policy, resampler),
        }
    return figures | {
        "thresholds": catching.thresholds(course, engine.policy),
        "groups": groups(course, resampler),
        "importance": reasons.importance(course),
        "examples": reasons.examples(course),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
