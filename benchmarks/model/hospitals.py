"""Trains at one hospital and tests at the other: as it is, tuned, and fine-tuned."""

import numpy as np
import polars as pl

from benchmarks.model.common import open_stays, risks_of, trained, tree_scores
from benchmarks.model.cross_validate import compare
from model.training.charts import Charts
from replay.thresholds import Goal, tune

LOCAL_STAYS = 2000


def served(model, charts):
    """An hour with only variables that the other hospital never charts keeps the risk before it."""
    risks = risks_of(model.settings["icu"], charts)
    table = pl.DataFrame({"stay": charts.stay, "risk": risks}).fill_nan(None)
    return table.select(pl.col("risk").forward_fill().over("stay").fill_null(0))["risk"].to_numpy()


def main():
    cohort, work = open_stays(__doc__)
    charts, hospital = Charts.of(cohort), cohort.stays["hospital"].to_numpy()
    for home, away in ("AB", "BA"):
        model = trained(work / home, cohort.select(hospital == home))
        trees = tree_scores(work / f"trees{home}.npy", cohort, charts, hospital == home)
        there = np.flatnonzero(hospital == away)
        everyone, _ = charts.take(there)
        print(f"{home} to {away}, all {len(there)} stays")
        rivals = {"Offset LightGBM": trees[0], "LightGBM, late offset": trees[1]}
        compare(everyone.outcomes, {"Model": served(model, everyone), **rivals})

        local, rest = map(
            np.sort, np.split(np.random.default_rng(0).permutation(there), [LOCAL_STAYS])
        )
        sample, (unseen, _) = cohort.take(local), charts.take(rest)
        models = {
            "as is": model,
            "tuned": tune(sample, model, Goal("controls", 0.1)).model,
            "fine-tuned": trained(work / f"{home}{away}", sample, model.settings["icu"].network),
        }
        for name, adapted in models.items():
            risks, outcomes = served(adapted, unseen), unseen.outcomes
            upper = adapted.settings["icu"].policy["upper"]
            reached = np.round(outcomes.reaching(risks, upper), 3)
            print(
                f"  {name}: AUROC {outcomes.auroc(risks):.3f},",
                f"caught {outcomes.caught(risks):.3f},",
                f"cases, controls {reached},",
                f"predicted over observed {outcomes.calibration_ratio(risks):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
