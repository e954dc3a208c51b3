"""Cross-validation by year on NHAMCS visits, through `replay.run`, beside the usual rivals."""

import argparse
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.model.reasons import removals, tell_removals
from benchmarks.model.ship import FIRST_CALIBRATED_YEAR, MEASURED, read_visits, with_triage_models
from chart.variables import BY_NAME
from cohort.bedside import bedside_scores
from model.folder import load_model, save_model
from stream.engine.loading import build_engine

TRIAGE = ["triage_level", "ambulance"]
# Each way of replaying the visits: its setting, and the columns that it goes without.
VIEWS = {
    "Vital signs and age": ("emergency", TRIAGE),
    "No age": ("emergency", [*TRIAGE, "age"]),
    "With triage level and ambulance": ("emergency", []),
    "Ward threshold": ("ward", TRIAGE),
}
TREES = {
    "objective": "binary",
    "learning_rate": 0.04,
    "num_iterations": 300,
    "num_leaves": 6,
    "min_data_in_leaf": 100,
    "lambda_l2": 20,
    "feature_fraction": 0.5,
    "num_threads": 1,
    "verbose": -1,
}
RESAMPLES = 200
RISK_BANDS = (0, 0.01, 0.03, 0.1, 0.3, 0.5, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the NHAMCS table")
    parser.add_argument("work", type=Path, help="a folder; empty it to train afresh")
    given = parser.parse_args()
    cohort, charts, years = read_visits(given.data)
    ids, septic = cohort.stays.select("encounter_id"), charts.outcomes.cases
    visits = pl.read_parquet(given.data).join(ids, left_on="visit_id", right_on="encounter_id")
    drops, random = {"emergency": [], "ward": []}, np.random.default_rng(0)
    parts = {view: [] for view in VIEWS}
    for year in np.unique(years).tolist():
        folder, others = given.work / str(year), np.flatnonzero(years != year)
        if not folder.exists():
            model = with_triage_models(load_model(), charts.take(others)[0], years[others])
            save_model(model, folder)
        for view, (setting, without) in VIEWS.items():
            parts[view].append(replay(visits.filter(year=year).drop(without), setting, folder))
        engine, own = build_engine(load_model(folder), "cpu"), cohort.select(years == year)
        for setting, found in drops.items():
            events = own.events.with_columns(setting=pl.lit(setting))
            found += removals(engine, replace(own, events=events), random)
    for setting, found in drops.items():
        tell_removals(setting, found)
    scores = {
        view: ids.join(pl.concat(own), "encounter_id", "left", maintain_order="left")
        for view, own in parts.items()
    }

    bedside = bedside_scores(cohort)
    news2 = bedside["NEWS2"] >= 5
    trees = tree_scores(charts, years)
    print(f"{len(septic):,} visits, {septic.sum()} septic")
    rows = {
        view: (own["risk"].to_numpy(), own["alerting"].to_numpy()) for view, own in scores.items()
    }
    risk, alerting = rows["Vital signs and age"]
    rows["LightGBM, as many alerts"] = (trees, at_burden(trees, septic, alerting))
    rows["At the burden of NEWS2 >= 5"] = (risk, at_burden(risk, septic, news2))
    for name, cutoff in (("NEWS2", 5), ("SIRS", 2), ("qSOFA", 2)):
        rows[f"{name} >= {cutoff}"] = (bedside[name], bedside[name] >= cutoff)
    for name, (score, alerted) in rows.items():
        print(
            f"{name}: AUROC {estimate(roc_auc_score, septic, score)},",
            f"caught {estimate(lambda s, a: a[s].mean(), septic, alerted)},",
            f"others alerted {alerted[~septic].mean():.4f}",
        )

    age, sex = charts.ages, cohort.stays["sex"].to_numpy()
    bands = [(18, 50), (18, 45), (45, 65), (50, 70), (65, 80), (70, 151), (80, 151)]
    groups = {f"Aged {low} to {high - 1}": (age >= low) & (age < high) for low, high in bands}
    groups |= {name: sex == name for name in ("female", "male")}
    groups |= {str(year): years == year for year in np.unique(years)}
    groups |= {f"From {FIRST_CALIBRATED_YEAR}": years >= FIRST_CALIBRATED_YEAR, "All": years > 0}
    groups |= {
        f"Risk from {low:.0%}": (risk >= low) & (risk < high) for low, high in pairwise(RISK_BANDS)
    }
    died = ids.join(visits, left_on="encounter_id", right_on="visit_id", maintain_order="left")
    groups["Died"] = died["died"].fill_null(False).to_numpy()
    for name, own in groups.items():
        cases, controls = own & septic, own & ~septic
        print(
            f"{name}: {cases.sum()} septic; caught {alerting[cases].mean():.3f}",
            f"(NEWS2 {news2[cases].mean():.3f}), others alerted {alerting[controls].mean():.3f}",
            f"({news2[controls].mean():.3f}),",
            f"risk over observed {risk[own].sum() / cases.sum():.2f}",
        )


def replay(visits, setting, folder):
    visits.write_parquet(data := folder / "visits.parquet")
    options = ["--setting", setting, "--model", folder, "--out", folder / "replay"]
    command = [sys.executable, "-m", "replay.run", data, *options]
    subprocess.run(command, check=True, capture_output=True)
    return pl.read_parquet(folder / "replay/scores.parquet")["encounter_id", "risk", "alerting"]


def tree_scores(charts, years):
    """LightGBM on the vital signs, age, mean pressure and shock index."""
    columns = {name: charts.values[:, BY_NAME[name].id] for name in MEASURED}
    derived = [(columns["SBP"] + 2 * columns["DBP"]) / 3, columns["HR"] / columns["SBP"]]
    table, scores = (
        np.column_stack([*columns.values(), *derived, charts.ages]),
        np.empty(len(years)),
    )
    for year in np.unique(years):
        seen = lightgbm.Dataset(table[years != year], charts.outcomes.cases[years != year])
        scores[years == year] = lightgbm.train(TREES, seen).predict(table[years == year])
    return scores


def at_burden(scores, septic, rival):
    """Alerts at the threshold that no more other visits reach than the rival alerts on."""
    return scores > np.sort(scores[~septic])[-1 - rival[~septic].sum()]


def estimate(measure, *columns):
    draws = np.random.default_rng(0).integers(len(columns[0]), size=(RESAMPLES, len(columns[0])))
    low, high = np.quantile(
        [measure(*(c[rows] for c in columns)) for rows in draws], [0.025, 0.975]
    )
    return f"{measure(*columns):.4f} ({low:.3f} to {high:.3f})"


if __name__ == "__main__":
    main()
