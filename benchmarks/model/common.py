"""What the model card's scripts share: the stays, trained models and the trees to beat."""

import argparse
from pathlib import Path

import numpy as np
import torch

from cohort import read_cohort
from cohort.options import ReadOptions
from cohort.splits import fold_of
from model.folder import load_model, save_model
from model.training import teacher
from model.training.charts import Charts, labelled_adults
from model.training.fit import Plan, fit_model
from model.training.offset import hour_offsets
from model.training.student import predict

FOLDS = 5


def open_stays(description):
    """The stays outside the test split, and the folder that keeps trained models between runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the PhysioNet 2019 data")
    parser.add_argument("work", type=Path, help="a folder; empty it to train afresh")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    return labelled_adults(read_cohort(given.data, ReadOptions(split="train"))), given.work


def folds_of(cohort):
    return np.array([fold_of(name, FOLDS) for name in cohort.stays["encounter_id"]])


def trained(folder, cohort, start_from=None):
    """The shipped model, with its intensive care part trained on these stays alone."""
    if not folder.exists():
        part = fit_model(Charts.of(cohort), Plan("icu", start_from=start_from))
        save_model(load_model().with_settings({"icu": part}), folder)
    return load_model(folder)


def risks_of(part, charts):
    return part.calibration.risk(torch.from_numpy(predict(part.network, charts))).numpy()


def every_hours_offset(outcomes, hours, horizon_hours=4):
    """Each hour's own log-odds of onset, over those of all hours."""
    ahead = outcomes.hours_to_onset
    hour = outcomes.hours[ahead > 0].clip(max=72).astype(int)
    positive = ahead[ahead > 0] <= horizon_hours
    odds = positive.sum() / (~positive).sum()
    expected = np.bincount(hour, ~positive, 73) * odds
    offsets = np.log((np.bincount(hour, positive, 73) + 1) / (expected + 1))
    return offsets[hours.clip(max=72).astype(int)]


def tree_scores(file, cohort, charts, fitted):
    """LightGBM on the network's features, age and sex, for the stays that `fitted` leaves out.

    The first row has an offset for every hour; the second has the network's, from hour 40 only.
    """
    if not file.exists():
        train, rows = charts.take(np.flatnonzero(fitted))
        features = train.fit_features()
        stays = cohort.stays
        person = np.column_stack([stays["age"], (stays["sex"] == "male").cast(float)])
        person = person.astype(np.float32)[charts.stay]
        table = np.column_stack([teacher.tabulate(charts, features), person])
        late = hour_offsets(train.outcomes, 4, train.hours)
        starts = (every_hours_offset(train.outcomes, train.hours) - late, np.zeros(len(train)))
        member, random = teacher.Member(1, 4, {}), np.random.default_rng(0)
        trees = [
            teacher.fit_member(member, train, features, table[rows], s, random) for s in starts
        ]
        np.save(file, [predict(table[~fitted[charts.stay]]) for predict in trees])
    return np.load(file)
