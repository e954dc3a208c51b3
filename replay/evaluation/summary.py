"""Gathers every figure of a replay into what summary.json holds."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from cohort.cohort import Cohort
from replay.evaluation import catching, ranking, reasons
from replay.evaluation.cautions import cautions
from replay.evaluation.evaluation import MODEL, Evaluation, Figures
from replay.evaluation.groups import groups
from replay.evaluation.resampling import Resampler
from replay.runner import Replayed
from stream.engine.engine import Engine

VERSION = 1
NO_ONSETS = (
    "There is no onset column, so replay cannot measure lead time or accuracy. Add the column,"
    " or give --onsets FILE."
)


def summarise(cohort: Cohort, replayed: Replayed, engine: Engine, shipped_model: bool) -> Figures:
    """Plain JSON values. A figure that cannot be measured is None or, without onsets, absent."""
    evaluation = Evaluation.of_scored(cohort, replayed)
    kinds = replayed.alerts["kind"]
    summary: Figures = {
        "version": VERSION,
        "model": engine.model_name,
        "usual_risk": engine.usual_risk,
        "policy": asdict(engine.policy),
        "stays": len(cohort.stays),
        "scored_stays": len(evaluation.cohort.stays),
        "events": len(cohort.events),
        "values": len(cohort.entry_of),
        "labelled": cohort.labelled,
        "alerts": {kind: (kinds == kind).sum() for kind in ("raised", "escalated", "cleared")},
        "warnings": [] if cohort.labelled else [NO_ONSETS],
    }
    if len(evaluation.cohort.stays):
        summary["warnings"] += cautions(evaluation, shipped_model)
        summary |= _measure(evaluation, engine)
    else:
        summary["warnings"].append("Every patient is under 18, and none was scored.")
    summary |= {
        "left_out": [asdict(entry) for entry in cohort.left_out],
        "unknown_codes": dict(cohort.unknown_codes),
        "notes": list(cohort.notes),
    }
    return {name: _plain(value) for name, value in summary.items()}


def _measure(evaluation: Evaluation, engine: Engine) -> Figures:
    resampler = Resampler(len(evaluation.cohort.stays))
    figures = catching.burden(evaluation, resampler)
    if evaluation.cohort.labelled:
        discrimination = ranking.discrimination(evaluation, resampler)
        figures |= {
            **catching.catching(evaluation, resampler),
            "lead_time": catching.lead_time(evaluation, resampler),
            "auroc": discrimination[MODEL]["auroc"],
            "auroc_interval": discrimination[MODEL]["auroc_interval"],
            "news2_auroc": discrimination["NEWS2"]["auroc"],
            "news2_auroc_interval": discrimination["NEWS2"]["auroc_interval"],
            "discrimination": discrimination,
            "calibration": ranking.calibration(evaluation, resampler),
            "equal_burden": catching.equal_burden(evaluation, engine.policy, resampler),
        }
    return figures | {
        "thresholds": catching.thresholds(evaluation, engine.policy),
        "groups": groups(evaluation, resampler),
        "importance": reasons.importance(evaluation),
        "examples": reasons.examples(evaluation),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
