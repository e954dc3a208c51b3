"""Fits a model's calibration and thresholds to a site, and measures them on stays not fitted."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from alerts.policy import Policy
from alerts.site import SitePolicy
from chart.errors import UnusableError
from chart.events import CareSetting
from cohort.cohort import Cohort
from model.folder import Calibration, Model, SettingModel
from model.training.calibrate import calibrate, require_enough, usual_and_deciles
from replay.evaluation.evaluation import Evaluation, Figures, Flags, Floats
from replay.evaluation.resampling import Resampler
from replay.runner import replay
from stream.engine.engine import Engine
from stream.engine.loading import build_engine

FOLDS = 5
_RISK_LIMITS = (1e-7, 1 - 1e-6)
_CHECKS = 8
_NEAR_ENOUGH = 0.97  # of a budget
_SLACK = 1e-12  # for rounding, where a share meets the goal exactly


@dataclass(frozen=True)
class Goal:
    """At most this share of controls or of stays, or pages a day; or at least this sensitivity."""

    measure: Literal["controls", "stays", "pages", "sensitivity"]
    amount: float


@dataclass(frozen=True)
class TunedSetting:
    part: SettingModel
    before: Figures
    after: Figures  # each stay under the calibration and thresholds of the other folds
    screen_fits: bool  # if the screen alone is over budget, the goal is met by the model alone


@dataclass(frozen=True)
class Tuned:
    model: Model
    settings: dict[CareSetting, TunedSetting]  # the one with most events first
    skipped: dict[CareSetting, str]  # those of the cohort's that were left alone, and why

    @property
    def before(self) -> Figures:
        return next(iter(self.settings.values())).before

    @property
    def after(self) -> Figures:
        return next(iter(self.settings.values())).after


def tune(
    cohort: Cohort,
    model: Model,
    goal: Goal,
    advance: Callable[[int], None] = lambda _: None,
    site: SitePolicy | None = None,
) -> Tuned:
    """Each setting that the cohort has meets the goal by itself, on the events scored there."""
    site = as_if_live(site or SitePolicy(), keep_thresholds=True)
    whole = evaluate(cohort, model, site, advance)
    if not len(whole.cohort.stays):
        raise UnusableError("no_adults", "the cohort has no adults, and only adults are scored")
    rules = whole.replayed.rules
    rows = {
        name: whole.per_event([own.setting == name for own in rules]) for name in model.settings
    }
    tuned, skipped = {}, {}
    for setting in sorted(rows, key=lambda name: -rows[name].sum()):
        if not rows[setting].any():
            continue
        own = scored_in(whole, rows[setting])
        try:
            require_enough(own.outcomes, times=2)
        except UnusableError as error:
            skipped[setting] = str(error)
        else:
            tuned[setting] = _tune(own, model, site, setting, goal)
    for setting, cause in () if tuned else skipped.items():
        raise UnusableError("too_few_stays", f"to tune the {setting} setting, {cause}")
    parts = {setting: own.part for setting, own in tuned.items()}
    return Tuned(model.with_settings(parts), tuned, skipped)


def scored_in(whole: Evaluation, rows: Flags) -> Evaluation:
    """The events of one place. A stay that came after its onset could not be caught there."""
    late = ~whole.in_time(rows) & ~rows[whole.cohort.first_events[:-1]]
    return whole.select(rows & ~late[whole.outcomes.stay])


def as_if_live(site: SitePolicy, keep_thresholds: bool) -> SitePolicy:
    """With no ward silent: a site tunes during its silent trial, for the day that it ends."""
    stated = site.model_dump(exclude_defaults=True)
    for table in (stated, *stated.get("wards", {}).values()):
        if table.get("silent"):
            del table["silent"]
        if not keep_thresholds:
            table.pop("threshold", None)
    return SitePolicy.model_validate(stated)


def evaluate(
    cohort: Cohort,
    model: Model,
    site: SitePolicy,
    advance: Callable[[int], None] = lambda _: None,
) -> Evaluation:
    base = build_engine(model, "cpu")
    engine = Engine(base.scorer, base.scales, base.model_name, site)
    return Evaluation.of_scored(cohort, replay(cohort, engine, advance))


def _tune(
    evaluation: Evaluation, model: Model, site: SitePolicy, setting: CareSetting, goal: Goal
) -> TunedSetting:
    outcomes, stays, base = evaluation.outcomes, len(evaluation.septic), model.settings[setting]
    logits = logit(evaluation.risk.astype(float).clip(*_RISK_LIMITS))
    unscored = np.isnan(evaluation.replayed.risk)
    fits = screen_fits(evaluation, Policy(**base.policy), goal)

    def fit(fitted: Flags) -> tuple[Calibration, Evaluation, Policy]:
        own, rows = outcomes.of(fitted)
        scored = ~unscored[rows]
        own = replace(own, stay=own.stay[scored], hours=own.hours[scored])
        change = calibrate(logits[rows][scored], own, unseen=True)
        risks = np.where(unscored, 0, expit(change.slope * logits + change.intercept))
        replayed = replace(evaluation.replayed, risk=risks.astype(np.float32))
        counted = replayed if fits else replace(replayed, findings={})
        policy = _choose(replace(evaluation, replayed=counted), fitted, Policy(**base.policy), goal)
        return change, replace(evaluation, replayed=replayed), policy

    # Dealt out in order of kind, so that every fold has its share of the few cases.
    foreseeable = np.bincount(outcomes.stay, outcomes.judged & outcomes.positive, stays) > 0
    folds = np.argsort(np.lexsort([evaluation.septic, foreseeable])) % FOLDS
    crossed = np.zeros((4, stays))
    for fold in range(FOLDS):
        _, rescored, policy = fit(folds != fold)
        policies = _everywhere(rescored, policy)
        alerting = rescored.reaching(policies) | rescored.screened
        tally = _tally(rescored, alerting, rescored.pages_under(policies))
        crossed[:, folds == fold] = tally[:, folds == fold]
    resampler = Resampler(stays)
    before = _figures(
        evaluation, _tally(evaluation, evaluation.replayed.alerting, evaluation.pages), resampler
    )
    if base.outcome != outcomes.outcome:  # its risks were of something else
        before |= {"predicted_over_observed": None, "predicted_over_observed_interval": None}

    change, rescored, policy = fit(np.ones(stays, bool))
    usual_risk, risk_deciles = usual_and_deciles(rescored.risk, outcomes)
    old = base.calibration
    tuning = {"from": model.name, "stays": stays, "goal": asdict(goal)}
    part = SettingModel(
        base.network,
        outcomes.outcome,
        Calibration(change.slope * old.slope, change.slope * old.intercept + change.intercept),
        usual_risk,
        base.policy,
        risk_deciles,
        base.provenance | {"tuning": tuning},
    )
    if fits:
        policy = meet_goal(rescored, model.with_settings({setting: part}), site, setting, goal)
    part = _with_policy(part, policy)
    return TunedSetting(part, before, _figures(evaluation, crossed, resampler), fits)


def meet_goal(
    evaluation: Evaluation, model: Model, site: SitePolicy, setting: CareSetting, goal: Goal
) -> Policy:
    """The policy with which the engine itself meets the goal. `evaluation` has the model's risks.

    Risks alone promise too many alerts, since the engine waits on a lone doubtful reading and
    holds pages during treatment. So each choice is replayed, and the aim is moved by the miss.
    """
    part, site = model.settings[setting], as_if_live(site, keep_thresholds=False)
    everyone, aim, kept = np.ones(len(evaluation.septic), bool), goal.amount, None
    is_floor = goal.measure == "sensitivity"
    for _ in range(_CHECKS):
        policy = _choose(evaluation, everyone, Policy(**part.policy), replace(goal, amount=aim))
        served = model.with_settings({setting: _with_policy(part, policy)})
        reached = _measure(evaluation, served, site, policy, goal)
        if is_floor:
            if reached >= goal.amount - _SLACK or aim > 1:
                break
            aim += max(goal.amount - reached, 1 / evaluation.septic.sum())
            continue
        if reached <= goal.amount + _SLACK:
            if kept == policy or reached >= _NEAR_ENOUGH * goal.amount:
                return policy
            kept = policy
        aim *= min(2, (1 + _NEAR_ENOUGH) / 2 * goal.amount / (reached or _SLACK))
    return kept or policy


def _measure(
    evaluation: Evaluation, model: Model, site: SitePolicy, policy: Policy, goal: Goal
) -> float:
    """Only the stays that might be alerted need replaying."""
    among = counted_stays(evaluation, goal)
    meets = evaluation.reaching(_everywhere(evaluation, policy)) | evaluation.screened
    candidates = among & np.isfinite(evaluation.first_hours(meets))
    if not candidates.any():
        return 0
    own = evaluate(evaluation.cohort.select(candidates), model, site)
    if goal.measure == "pages":
        return float(own.pages.sum() / evaluation.days.sum())
    alerted = own.caught if goal.measure == "sensitivity" else np.isfinite(own.first_alert_hours)
    return float(alerted.sum() / among.sum())


def counted_stays(evaluation: Evaluation, goal: Goal) -> Flags:
    stays = {"sensitivity": evaluation.septic, "controls": ~evaluation.septic}
    return stays.get(goal.measure, np.ones_like(evaluation.septic))


def _with_policy(part: SettingModel, policy: Policy) -> SettingModel:
    return replace(part, policy=part.policy | {"upper": policy.upper, "lower": policy.lower})


def _everywhere(evaluation: Evaluation, policy: Policy) -> list[Policy]:
    return [policy] * len(evaluation.policies)


def screen_fits(evaluation: Evaluation, policy: Policy, goal: Goal) -> bool:
    if goal.measure == "pages":
        never = _everywhere(evaluation, policy.with_threshold(_RISK_LIMITS[1]))
        return bool(evaluation.pages_under(never).sum() < goal.amount * evaluation.days.sum())
    alerted = np.isfinite(evaluation.first_hours(evaluation.screened))
    counted = alerted[~evaluation.septic] if goal.measure == "controls" else alerted
    return goal.measure == "sensitivity" or bool(counted.mean() < goal.amount)


def _choose(evaluation: Evaluation, fitted: Flags, policy: Policy, goal: Goal) -> Policy:
    counts = evaluation.outcomes.hours_to_onset > 0 if goal.measure == "sensitivity" else True
    among = fitted & counted_stays(evaluation, goal)
    peaks, screened = (
        np.maximum.reduceat(column * counts, evaluation.cohort.first_events[:-1])[among]
        for column in (evaluation.paging_risk.astype(float), evaluation.screened)
    )
    # A threshold between each two peaks, from the one that no stay reaches downwards.
    levels = np.unique(peaks)[::-1]
    above = np.append(min(levels[0] * 1.02, 1), levels)
    thresholds = ((above + np.append(levels, levels[-1] * 0.98)) / 2).clip(*_RISK_LIMITS)
    # The screen's stays are alerted at any threshold.
    shares = 1 - np.searchsorted(np.sort(peaks[~screened]), thresholds) / len(peaks)

    def over_budget(threshold: float) -> bool:
        pages = evaluation.pages_under(_everywhere(evaluation, policy.with_threshold(threshold)))
        return bool(pages[fitted].sum() > goal.amount * evaluation.days[fitted].sum())

    if goal.measure == "sensitivity":
        chosen = min(int(np.searchsorted(shares, goal.amount - _SLACK)), len(shares) - 1)
    elif goal.measure == "pages":
        # Every stay alerted is a page, which rules out the lowest thresholds unasked.
        most = goal.amount * evaluation.days[fitted].mean()
        end = max(1, int(np.searchsorted(shares, most + _SLACK, "right")))
        chosen = bisect_left(thresholds.tolist(), True, 1, end, key=over_budget) - 1
    else:
        chosen = max(0, int(np.searchsorted(shares, goal.amount + _SLACK, "right")) - 1)
    return policy.with_threshold(float(thresholds[chosen]))


def _tally(evaluation: Evaluation, alerting: Flags, pages: ArrayLike) -> Floats:
    """For each stay: whether it was alerted, whether before onset, its pages and summed risk."""
    return np.array(
        [
            np.isfinite(evaluation.first_hours(alerting)),
            evaluation.in_time(alerting),
            pages,
            np.bincount(evaluation.outcomes.stay, evaluation.risk * evaluation.outcomes.weights),
        ]
    )


def _figures(evaluation: Evaluation, tally: Floats, resampler: Resampler) -> Figures:
    alerted, in_time, pages, risk = tally
    outcomes, septic = evaluation.outcomes, evaluation.septic
    observed = np.bincount(outcomes.stay, outcomes.weights * outcomes.positive)
    parts = {
        "caught_share": ((in_time > 0) & septic, septic),
        "controls_alerted_share": ((alerted > 0) & ~septic, ~septic),
        "stays_alerted_share": (alerted > 0, np.ones_like(septic)),
        "alerts_per_patient_day": (pages, evaluation.days),
        "predicted_over_observed": (risk, observed),
    }
    figures: Figures = {}
    for name, (part, whole) in parts.items():
        figures |= resampler.figure(name, part, whole)
        figures[name] = float(figures[name])
    return figures
