"""The results by sex, age, setting, hospital and any other column, with small groups withheld."""

import numpy as np
import polars as pl

from replay.evaluation.catching import reach
from replay.evaluation.evaluation import USUAL_CUTOFFS, Evaluation, Figures, Flags, median
from replay.evaluation.ranking import auroc
from replay.evaluation.resampling import Resampler, interval

SMALLEST_GROUP = 11  # stays, or where sepsis is known, both septic stays and controls
MOST_GROUPS = 30

_AGE_BANDS = {45: "Under 45", 65: "45 to 64", 80: "65 to 79"}
_OLDEST = "80 and over"
_POOLED = "Smaller groups together"


def groups(evaluation: Evaluation, resampler: Resampler) -> dict[str, Figures]:
    stays = evaluation.cohort.stays
    age = pl.coalesce(
        *(pl.when(pl.col("age") < limit).then(pl.lit(band)) for limit, band in _AGE_BANDS.items()),
        pl.when(pl.col("age").is_not_null()).then(pl.lit(_OLDEST)),
    )
    columns = stays.select("sex", age.alias("age"), pl.selectors.matches("^(hospital$|by )"))
    first = evaluation.replayed.rule_of[evaluation.cohort.first_events[:-1]]
    setting = pl.Series("setting", [rules.setting for rules in evaluation.replayed.rules])[first]
    if setting.n_unique() > 1:
        columns.insert_column(0, setting)
    return {
        column.name.removeprefix("by "): _by(column.fill_null("Unknown"), evaluation, resampler)
        for column in columns
        if column.count()
    }


def _by(column: pl.Series, evaluation: Evaluation, resampler: Resampler) -> Figures:
    sizes = (
        pl.DataFrame({"name": column, "septic": evaluation.septic})
        .group_by("name")
        .agg(pl.len(), pl.col("septic").sum())
        .sort("len", "name", descending=[True, False])
    )
    shown = [name for name, *counts in sizes.rows() if _is_large(evaluation, *counts)][:MOST_GROUPS]
    bands = [*_AGE_BANDS.values(), _OLDEST]
    shown.sort(key=lambda name: (bands.index(name) if name in bands else len(bands), name))
    members = [(name, (column == name).to_numpy()) for name in shown]
    rest, withheld = ~column.is_in(shown).to_numpy(), len(sizes) - len(shown)
    if _is_large(evaluation, rest.sum(), evaluation.septic[rest].sum()):
        members, withheld = [*members, (_POOLED, rest)], 0
    return {
        "shown": [{"name": name, **_figures(own, evaluation, resampler)} for name, own in members],
        "withheld": withheld,
    }


def _is_large(evaluation: Evaluation, stays: int, septic: int) -> bool:
    return (min(septic, stays - septic) if evaluation.labelled else stays) >= SMALLEST_GROUP


def _figures(own: Flags, evaluation: Evaluation, resampler: Resampler) -> Figures:
    figures = {
        "stays": own.sum(),
        "stays_alerted_share": np.isfinite(evaluation.first_alert_hours[own]).mean(),
        **resampler.figure("alerts_per_patient_day", evaluation.pages * own, evaluation.days * own),
    }
    if not evaluation.labelled:
        return figures
    ranked = evaluation.outcomes.ranked(evaluation.ranked_risk, own[evaluation.outcomes.stay])
    ranking, resampled = auroc(ranked, len(own), resampler)
    news2 = evaluation.in_time(evaluation.rivals["NEWS2"].scores >= USUAL_CUTOFFS["NEWS2"][0])
    figures |= {
        "septic_stays": (evaluation.septic & own).sum(),
        **reach(evaluation, evaluation.caught | evaluation.falsely_alerted, resampler, own),
        "news2": reach(evaluation, news2, resampler, own),
        "auroc": ranking.auroc,
        "auroc_interval": interval(resampled),
    }
    if evaluation.has_onsets:
        figures["median_lead_hours"] = median(evaluation.lead_hours[own])
        figures["median_lead_hours_interval"] = resampler.median(
            np.where(own, evaluation.lead_hours, np.nan)
        )
    return figures
