"""The ward default's burden on real serial charts, beside NEWS2 >= 5. Neither has ward labels."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from cohort import read_cohort
from cohort.bedside import bedside_scores
from cohort.options import ReadOptions
from model.inputs import VITAL_SIGNS
from replay.runner import replay
from stream.engine.loading import open_engine

ROUND_HOURS = 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("physionet", type=Path, help="the PhysioNet 2019 table")
    parser.add_argument("emergency", type=Path, help="vitalsign.csv of the MIMIC-IV-ED demo")
    parser.add_argument("work", type=Path, help="a folder for the thinned charts")
    given = parser.parse_args()
    for setting in ("ward", "emergency"):
        stays = read_cohort(given.emergency, ReadOptions(unit=["Temp=F"], setting=setting))
        compare(f"MIMIC-IV-ED as {setting}", stays)
    given.work.mkdir(parents=True, exist_ok=True)
    for name, with_tests in (("vital signs", False), ("vital signs, and tests", True)):
        on_rounds(given.physionet, with_tests).write_parquet(file := given.work / "rounds.parquet")
        compare(f"PhysioNet controls, four-hourly {name}", read_cohort(file, ReadOptions()))


def on_rounds(physionet, with_tests):
    """Stays without sepsis. A round charts the newest value of each vital sign since the last."""
    rows = pl.read_parquet(physionet).fill_nan(None).sort("Patient_ID", "ICULOS")
    rows = rows.filter(pl.col("SepsisLabel").max().over("Patient_ID") == 0)
    tests = ["WBC", "Lactate", "Creatinine", "Bilirubin_total", "Platelets"] * with_tests
    newest = pl.col(VITAL_SIGNS).forward_fill(ROUND_HOURS - 1).over("Patient_ID")
    return rows.select(
        pl.when(pl.col("ICULOS") % ROUND_HOURS == 0).then(newest),
        *tests,
        encounter_id="Patient_ID",
        time=pl.datetime(2020, 1, 1) + pl.duration(hours="ICULOS"),
        age="Age",
    )


def compare(name, cohort):
    alerts = replay(cohort, open_engine(device="cpu")).alerts.filter(pl.col("kind") != "cleared")
    stay = cohort.events["stay"].to_numpy()

    def share(rows):
        return f"{len(np.unique(stay[rows])) / len(cohort.stays):.1%}"

    days = (cohort.stays["end_ms"] - cohort.stays["start_ms"]).sum() / 86_400_000
    print(
        f"{name}: {len(cohort.stays):,} stays; paged {share(alerts['event'].to_numpy())},",
        f"by the model {share(alerts.filter(source='model')['event'].to_numpy())},",
        f"{len(alerts) / days:.2f} pages a day; NEWS2 >= 5",
        share(bedside_scores(cohort)["NEWS2"] >= 5),
    )


if __name__ == "__main__":
    main()
