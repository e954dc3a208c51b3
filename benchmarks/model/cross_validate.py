"""Five-fold cross-validation by stay, beside LightGBM and NEWS2 on the same folds."""

import numpy as np
from scipy.special import logit

from alerts.episode import count_pages
from alerts.policy import Policy
from benchmarks.model.common import (
    FOLDS,
    every_hours_offset,
    folds_of,
    open_stays,
    risks_of,
    trained,
    tree_scores,
)
from chart.clock import HOUR_MS
from cohort.bedside import bedside_scores
from model.measures import Outcomes
from model.training import augmentation
from model.training.charts import Charts
from replay.evaluation.ranking import Ranking
from replay.evaluation.resampling import Resampler, interval


def main():
    cohort, work = open_stays(__doc__)
    charts, folds = Charts.of(cohort), folds_of(cohort)
    assert len(charts) == len(cohort.events), "the data must have one event an hour"
    ward = augmentation.vitals_only(charts, np.ones(charts.stays, bool))
    ward = augmentation.thinned(ward, np.full(charts.stays, 3))
    risks, ward_risks, uppers = np.empty((3, len(charts)))
    trees = np.empty((2, len(charts)))
    for fold in range(FOLDS):
        model = trained(work / f"fold{fold}", cohort.select(folds != fold)).settings["icu"]
        stays = np.flatnonzero(folds == fold)
        own, rows = charts.take(stays)
        risks[rows], ward_risks[rows] = risks_of(model, own), risks_of(model, ward.take(stays)[0])
        uppers[rows] = model.policy["upper"]
        trees[:, rows] = tree_scores(work / f"trees{fold}.npy", cohort, charts, folds != fold)
        print(f"fold {fold}: AUROC {own.outcomes.auroc(risks[rows]):.3f}", flush=True)

    outcomes = charts.outcomes
    print(f"{charts.stays} stays, {outcomes.cases.sum()} with onset by hour 48")
    news2 = bedside_scores(cohort)["NEWS2"]
    rivals = {"Offset LightGBM": trees[0], "LightGBM, late offset": trees[1], "NEWS2": news2}
    compare(outcomes, {"Model": risks, **rivals})
    for cutoff in (6, 7, 8):
        print(f"NEWS2 >= {cutoff}: cases, controls", np.round(outcomes.reaching(news2, cutoff), 3))
    later = charts.keep(charts.position >= 6).outcomes
    print(f"AUROC without each stay's first 6 hours {later.auroc(risks[charts.position >= 6]):.3f}")
    charted = ~np.isnan(ward_risks)
    print(f"AUROC, 3-hourly vitals {ward.keep(charted).outcomes.auroc(ward_risks[charted]):.3f}")
    print(f"Predicted over observed {outcomes.calibration_ratio(risks):.3f}")
    bands = np.digitize(risks, edges := [0.002, 0.005, 0.01, 0.025, 0.05])
    for band, edge in enumerate([0, *edges]):
        rows = outcomes.judged & (bands == band)
        print(
            f"  from {edge:.1%}: {risks[rows].mean():.2%}, saw {outcomes.positive[rows].mean():.2%}"
        )
    print(f"Utility with the offset {utility(charts, folds, risks):.3f}")
    policies(charts, risks / uppers, model.policy)
    subgroups(cohort, outcomes, risks, risks / uppers)


def resampled_auroc(outcomes, scores, resampler):
    judged = outcomes.judged
    ranking = Ranking(scores[judged], outcomes.positive[judged])
    return ranking.resampled_auroc(outcomes.stay[judged], len(outcomes.cases), resampler)


def compare(outcomes, scores):
    resampler = Resampler(len(outcomes.cases))
    ours = resampled_auroc(outcomes, scores["Model"], resampler)
    for name, own in scores.items():
        aurocs = resampled_auroc(outcomes, own, resampler)
        caught = outcomes.cases & (outcomes.peaks(own) >= outcomes.threshold(own))
        print(
            f"{name}: AUROC {outcomes.auroc(own):.4f} {np.round(interval(aurocs), 3)},",
            f"model's gain {np.round(interval(ours - aurocs), 3)},",
            f"caught {outcomes.caught(own):.3f}",
            np.round(resampler.ratio(caught, outcomes.cases), 3),
        )


def utility(charts, folds, risks):
    """Over every hour, charted or not, with the offset and the threshold from the other folds."""
    first, last = (
        charts.hours[rows] for rows in (charts.first_rows[:-1], charts.first_rows[1:] - 1)
    )
    first = np.minimum(first, charts.onset_hours - 6)
    stay = np.repeat(np.arange(charts.stays), (last - first + 1).astype(int))
    hours = first[stay] + np.arange(len(stay)) - np.searchsorted(stay, stay)
    newest = np.searchsorted(charts.stay * 1e4 + charts.hours, stay * 1e4 + hours, "right") - 1
    logits = np.where(charts.stay[newest] == stay, logit(risks)[newest], -np.inf)
    hourly, alerting = Outcomes(stay, hours, charts.onset_hours), np.zeros(len(stay), bool)
    for fold in range(FOLDS):
        others, rows = hourly.of(folds != fold)
        scores = logits + every_hours_offset(others, hours) * (hours > 40)
        order = np.argsort(-scores[rows])
        best = scores[rows][order[others.utility_gains[order].cumsum().argmax()]]
        alerting[~rows] = scores[~rows] >= best
    return hourly.utility(alerting)


def policies(charts, relative, default):
    """`relative` is each risk over its own model's threshold."""
    outcomes, upper = charts.outcomes, 0.01
    risks, septic = relative * upper, ~outcomes.controls
    cases, controls = outcomes.reaching(relative, 1)
    print(f"Default threshold, first 48 hours: {cases:.3f} of cases, {controls:.3f} of controls")
    crossed = np.bincount(charts.stay, (relative >= 1) & (outcomes.hours_to_onset > 0)) > 0
    print(f"  whole stays: {crossed[septic].mean():.3f}, {crossed[~septic].mean():.3f}")
    late = outcomes.controls[charts.stay] & (charts.hours > 72)
    print(f"  controls' hours past 72 that reach it: {(relative[late] >= 1).mean():.3f}")
    tried = {"bare": Policy(upper, upper, 0, 0, escalation_factor=np.inf)}
    for share, hold in ((0.5, 4), (0.7, 2), (0.7, 4), (0.7, 8), (0.85, 2), (0.85, 4), (1, 4)):
        tried[f"lower {share}, hold {hold}"] = Policy(upper, upper * share, hold, 6)
    lower = upper * default["lower"] / default["upper"]
    tried["default"] = Policy(**default | {"upper": upper, "lower": lower})
    times_ms = (charts.hours * HOUR_MS).astype(int)
    reaching = [slice(*charts.first_rows[n : n + 2]) for n in np.unique(charts.stay[relative >= 1])]
    for name, policy in tried.items():
        pages = sum(count_pages(policy, times_ms[rows], risks[rows]) for rows in reaching)
        print(f"  {name}: {pages} pages, {pages / (charts.gap_hours.sum() / 24):.3f} a day")


def subgroups(cohort, outcomes, risks, relative):
    stays = cohort.stays
    age = stays["age"].to_numpy()
    groups = {"18-49": age < 50, "50-69": (age >= 50) & (age < 70), "70+": age >= 70}
    for column in {"sex", "hospital"} & {*stays.columns}:
        groups |= {name: (stays[column] == name).to_numpy() for name in stays[column].unique()}
    for name, members in sorted(groups.items()):
        own, rows = outcomes.of(members)
        aurocs = resampled_auroc(own, risks[rows], Resampler(members.sum()))
        print(
            f"{name}: {members.sum()} stays, AUROC {own.auroc(risks[rows]):.3f}",
            np.round(interval(aurocs), 3),
            f"cases, controls {np.round(own.reaching(relative[rows], 1), 3)},",
            f"predicted over observed {own.calibration_ratio(risks[rows]):.2f}",
        )


if __name__ == "__main__":
    main()
