"""The methods that see a record only as a row of summary figures."""

import lightgbm
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from chart.clock import HOUR_MS
from chart.scores import INPUTS, SCORES, Parts, total
from chart.variables import BY_NAME, VARIABLES
from model.training.charts import Charts
from replay.study.tasks import Task
from replay.study.trial import Findings, Trial

WORST_OF_HOURS = 24

_PENALTIES = (0.003, 0.01, 0.03, 0.1)  # scikit-learn's C
_OUTLIER = 5  # standard deviations


def worst_parts(task: Task, score: str) -> Parts:
    """A bedside score's points for each record, each part at its worst in the last 24 hours."""
    readings = task.records.readings()
    record, time_ms, variable, value = (
        readings[name].to_numpy() for name in ("stay", "time_ms", "variable", "value")
    )
    newest_ms = np.maximum.reduceat(time_ms, np.searchsorted(record, np.arange(len(task.labels))))
    recent = newest_ms[record] - time_ms < WORST_OF_HOURS * HOUR_MS
    # Points only rise away from the normal range, so the worst value is one of the two extremes.
    points = []
    for extreme in (np.fmin, np.fmax):
        table = np.full((len(task.labels), len(VARIABLES)), np.nan)
        extreme.at(table, (record[recent], variable[recent]), value[recent])
        points.append(SCORES[score]({name: table[:, BY_NAME[name].id] for name in INPUTS}))
    return {part: np.fmax(low, points[1][part]) for part, low in points[0].items()}


def bedside(score: str, trial: Trial) -> Findings:
    parts = worst_parts(trial.task, score)
    lacking = [part for part, points in parts.items() if np.isnan(points).all()]
    return {"scores": total(parts)[trial.split.test], "lacking": np.array(lacking, str)}


def record_length(trial: Trial) -> Findings:
    return {"scores": trial.task.span_hours[trial.split.test]}


def aggregates(charts: Charts) -> np.ndarray:
    """Each record's counts, means, minima, maxima and standard deviations, a block of each."""
    starts, values = charts.first_rows[:-1], charts.values.astype(float)
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=float)
    divisors = np.where(counts > 0, counts, np.nan)
    means = np.add.reduceat(np.nan_to_num(values), starts) / divisors
    variances = np.add.reduceat(np.nan_to_num(values - means[charts.stay]) ** 2, starts) / divisors
    extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return np.hstack([counts, means, *extremes, np.sqrt(variances)])


def logistic_regression(trial: Trial) -> Findings:
    split, labels = trial.split, trial.task.labels
    table = aggregates(trial.task.charts)
    scale = make_pipeline(_imputer(), StandardScaler()).fit(table[split.training])
    table = scale.transform(table).clip(-_OUTLIER, _OUTLIER)
    fitted = [
        LogisticRegression(C=penalty, max_iter=500).fit(
            table[split.training], labels[split.training]
        )
        for penalty in _PENALTIES
    ]
    validation = table[split.validation]
    best = min(
        fitted, key=lambda m: log_loss(labels[split.validation], m.predict_proba(validation))
    )
    return {"scores": best.decision_function(table[split.test])}


def random_forest(trial: Trial) -> Findings:
    split, table = trial.split, aggregates(trial.task.charts)
    forest = RandomForestClassifier(
        trial.settings.trees, min_samples_leaf=5, max_samples=0.5, random_state=trial.seed
    )
    fitted = make_pipeline(_imputer(), forest)
    fitted.fit(table[split.training], trial.task.labels[split.training])
    return {"scores": fitted.predict_proba(table[split.test])[:, 1]}


def boosted_trees(trial: Trial) -> Findings:
    split, table = trial.split, aggregates(trial.task.charts)
    training, validation = (
        lightgbm.Dataset(table[records], trial.task.labels[records])
        for records in (split.training, split.validation)
    )
    settings = {
        "objective": "binary",
        "learning_rate": 0.05,
        "feature_fraction": 0.2,
        "lambda_l2": 10,
        "max_bin": 63,
        "seed": trial.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }
    stop = lightgbm.early_stopping(50, verbose=False)
    trees = lightgbm.train(settings, training, trial.settings.trees, [validation], callbacks=[stop])
    return {"scores": np.asarray(trees.predict(table[split.test]))}


def _imputer() -> SimpleImputer:
    return SimpleImputer(strategy="median", keep_empty_features=True)
