"""Trains the shipped emergency and ward models on NHAMCS visits, and writes them in place."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from chart.variables import BY_NAME
from cohort import read_cohort
from cohort.options import ReadOptions
from model.folder import SHIPPED, load_model, save_model
from model.training.calibrate import calibrate, usual_and_deciles
from model.training.charts import Charts, labelled_adults
from model.training.fit import CONTROLS_ALERTED, Plan, default_policy, fit_model
from model.training.monotone import predict

CREDIT = (
    "National Hospital Ambulatory Medical Care Survey public-use files, CDC/NCHS; for statistical"
    " reporting and analysis only"
)
MEASURED = ("HR", "Temp", "Resp", "SBP", "DBP", "O2Sat")
# Earlier files have fewer places for diagnoses, and record about half as much sepsis.
FIRST_CALIBRATED_YEAR = 2015
# A ward's patients are older, and each is charted several times a day, so it can afford less for
# each set. At this share the default still catches as many at triage as NEWS2 >= 5 does.
WARD_SETS_ALERTED = 0.01


def read_visits(path):
    """The adults with three or more vital signs at triage, their charts, and each one's year."""
    cohort = labelled_adults(read_cohort(path, ReadOptions(setting="emergency", keep=("year",))))
    charts = Charts.of(cohort)
    assert len(charts) == charts.stays, "the data must have one row a visit"
    vitals = charts.values[:, [BY_NAME[name].id for name in MEASURED]]
    kept = np.flatnonzero((~np.isnan(vitals)).sum(axis=1) >= 3)
    cohort = cohort.take(kept)
    return cohort, charts.take(kept)[0], cohort.stays["by year"].cast(int).to_numpy()


def with_triage_models(model, charts, years):
    part = fit_model(charts, Plan("emergency"))
    logits = predict(part.network, charts)
    recent, rows = charts.outcomes.of(years >= FIRST_CALIBRATED_YEAR)
    calibration = calibrate(logits[rows], recent, unseen=False)
    risks = calibration.risk(torch.from_numpy(logits)).numpy()
    usual_risk, deciles = usual_and_deciles(risks[rows], recent)
    part = replace(
        part,
        calibration=calibration,
        usual_risk=usual_risk,
        risk_deciles=deciles,
        provenance=part.provenance | {"credit": CREDIT},
    )
    shares = {"emergency": CONTROLS_ALERTED["emergency"], "ward": WARD_SETS_ALERTED}
    return model.with_settings(
        {
            setting: replace(part, policy=default_policy(charts.outcomes.threshold(risks, share)))
            for setting, share in shares.items()
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the NHAMCS table")
    _, charts, years = read_visits(parser.parse_args().data)
    save_model(with_triage_models(load_model(), charts, years), SHIPPED)
