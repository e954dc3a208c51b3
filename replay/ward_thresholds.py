"""A threshold for each ward, so that each meets the goal by itself, and a policy file of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

from alerts.site import SitePolicy, fold_ward, group_spellings
from cohort.cohort import Cohort
from model.folder import Model
from replay.evaluation.evaluation import Evaluation, Figures
from replay.evaluation.resampling import Resampler
from replay.thresholds import (
    Goal,
    as_if_live,
    counted_stays,
    evaluate,
    meet_goal,
    scored_in,
    screen_fits,
)

# A threshold is placed between two stays' peaks. With fewer on either side, chance would set it.
FEWEST_EACH_SIDE = 10


@dataclass(frozen=True)
class TunedWard:
    name: str
    stays: int
    threshold: float | None = None  # None where it keeps its setting's
    why_not: str = ""
    figures: Figures | None = None


def tune_wards(cohort: Cohort, model: Model, goal: Goal, site: SitePolicy) -> list[TunedWard]:
    site = as_if_live(site, keep_thresholds=False)
    whole = evaluate(cohort, model, site)
    wards = whole.cohort.events["ward"].cast(pl.String)
    tuned = []
    for names in group_spellings(wards.drop_nulls().unique()):
        own = scored_in(whole, wards.is_in(names).fill_null(False).to_numpy())
        stays = len(own.cohort.stays)
        if why_not := _obstacle(own, goal):
            tuned.append(TunedWard(names[0], stays, why_not=why_not))
            continue
        setting = own.main_rules.setting
        policy = meet_goal(own, model, site, setting, goal)
        threshold = float(f"{policy.upper:.4g}")
        served = evaluate(own.cohort, model, site.model_copy(update={"threshold": threshold}))
        tuned.append(TunedWard(names[0], stays, threshold, figures=_figures(served)))
    return tuned


def _obstacle(own: Evaluation, goal: Goal) -> str:
    if not len(own.cohort.stays):
        return "too few stays"
    stays = counted_stays(own, goal).sum()
    alerted = goal.amount * (own.days.sum() if goal.measure == "pages" else stays)
    if min(alerted, stays if goal.measure == "pages" else stays - alerted) < FEWEST_EACH_SIDE:
        return "too few stays"
    if len({own.replayed.rules[n].setting for n in np.unique(own.replayed.rule_of)}) > 1:
        return "its patients are in several settings; give it one in the policy file"
    if not screen_fits(own, own.main_rules.scale.policy, goal):
        return "the screen alone is over the budget"
    return ""


def _figures(served: Evaluation) -> Figures:
    figure, septic = Resampler(len(served.septic)).figure, served.septic
    return (
        figure("caught_share", served.caught, septic)
        | figure("controls_alerted_share", served.falsely_alerted, ~septic)
        | figure("alerts_per_patient_day", served.pages, served.days)
    )


def write_policy(wards: list[TunedWard], given: Path | None, out: Path) -> None:
    """The given file, comments and all, with these thresholds in place of any that it had.

    The old ones would not do: they were on the scale of the model before it was recalibrated.
    """
    policy = tomlkit.parse(given.read_text("utf-8-sig") if given else "")
    policy.pop("threshold", None)
    tables = policy.setdefault("wards", tomlkit.table(is_super_table=True))
    spelt = {fold_ward(name): name for name in tables}
    for name in spelt.values():
        tables[name].pop("threshold", None)
    for ward in wards:
        if ward.threshold is not None:
            name = spelt.get(fold_ward(ward.name), ward.name)
            tables.setdefault(name, {})
            tables[name]["threshold"] = ward.threshold
    out.write_text(tomlkit.dumps(policy), "utf-8")
