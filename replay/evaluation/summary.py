"""Gathers every figure of a replay into what summary.json holds."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from cohort.cohort import Cohort
from cohort.exported import ExportFolder
from replay.evaluation import catching, comparison, ranking, reasons, treatment
from replay.evaluation.cautions import cautions
from replay.evaluation.definitions import by_definition
from replay.evaluation.evaluation import MODEL, Evaluation, Figures, SiteScore
from replay.evaluation.groups import groups
from replay.evaluation.resampling import Resampler
from replay.evaluation.review import review
from replay.runner import Replayed
from stream.engine.engine import Engine

VERSION = 1
NO_LABELS = (
    "There is no onset or sepsis column, so replay cannot measure lead time or accuracy. Add one,"
    " give --onsets FILE, or include antibiotics and cultures so that it can label the stays."
)


def summarise(
    cohort: Cohort,
    replayed: Replayed,
    engine: Engine,
    shipped_model: bool,
    site_score: SiteScore | None = None,
    export: ExportFolder | None = None,
) -> Figures:
    """Plain JSON values. A figure that cannot be measured is None or, without its label, absent."""
    evaluation = Evaluation.of_scored(cohort, replayed, site_score)
    scored = len(evaluation.cohort.stays)
    scale = (evaluation if scored else Evaluation(cohort, replayed)).main_rules.scale
    kinds = replayed.alerts["kind"]
    summary: Figures = {
        "version": VERSION,
        "model": engine.model_name,
        "usual_risk": scale.usual_risk,
        "policy": asdict(scale.policy),
        "site_policy": engine.site.name,
        "stays": len(cohort.stays),
        "scored_stays": scored,
        "events": len(cohort.events),
        "values": len(cohort.entry_of),
        "labelled": cohort.outcome == "onset",
        "outcome": cohort.outcome,
        "definition": cohort.definition,
        "alerts": {kind: (kinds == kind).sum() for kind in ("raised", "escalated", "cleared")},
        "warnings": [] if cohort.outcome else [NO_LABELS],
    }
    if scored:
        summary["warnings"] += cautions(evaluation, shipped_model)
        summary |= _measure(evaluation)
        summary["treatment"] = treatment.around_treatment(evaluation, cohort, engine)
        if export:
            summary["review"] = review(export, evaluation, cohort)
    else:
        summary["warnings"].append("Every patient is under 18, and none was scored.")
    summary |= {
        "left_out": [asdict(entry) for entry in cohort.left_out],
        "unknown_codes": dict(cohort.unknown_codes),
        "notes": list(cohort.notes),
    }
    return {name: _plain(value) for name, value in summary.items()}


def _measure(evaluation: Evaluation) -> Figures:
    resampler = Resampler(len(evaluation.cohort.stays))
    figures = catching.burden(evaluation, resampler)
    if evaluation.labelled:
        figures |= _accuracy(evaluation, resampler)
        figures["calibration"] = ranking.calibration(evaluation, resampler)
        figures["clinicians"] = treatment.against_clinicians(evaluation, resampler)
    if evaluation.has_onsets:
        figures |= catching.timing(evaluation, resampler)
    elif evaluation.labelled and (first := evaluation.first_set()) is not evaluation:
        figures["first_set"] = _accuracy(first, resampler)
    return figures | {
        "definitions": by_definition(evaluation, resampler),
        "held": treatment.holds(evaluation),
        "settings": catching.settings(evaluation),
        "sources": catching.sources(evaluation, resampler),
        "thresholds": catching.thresholds(evaluation),
        "groups": groups(evaluation, resampler),
        "importance": reasons.importance(evaluation),
        "examples": reasons.examples(evaluation),
    }


def _accuracy(evaluation: Evaluation, resampler: Resampler) -> Figures:
    discrimination = ranking.discrimination(evaluation, resampler)
    equal_burden = comparison.equal_burden(evaluation, resampler)
    return {
        "verdict": comparison.verdict(evaluation, equal_burden["cutoffs"]),
        **catching.catching(evaluation, resampler),
        "auroc": discrimination[MODEL]["auroc"],
        "auroc_interval": discrimination[MODEL]["auroc_interval"],
        "news2_auroc": discrimination["NEWS2"]["auroc"],
        "news2_auroc_interval": discrimination["NEWS2"]["auroc_interval"],
        "discrimination": discrimination,
        "equal_burden": equal_burden,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
