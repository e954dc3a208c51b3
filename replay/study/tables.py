"""The study's tables: areas under the ROC curve, with 95% intervals from resampling records."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from cohort.splits import is_test
from replay.evaluation.groups import MOST_GROUPS, SMALLEST_GROUP
from replay.evaluation.ranking import Ranking
from replay.evaluation.resampling import Resampler, interval
from replay.runner import replay
from replay.study.methods import OURS, PAPER
from replay.study.runner import Result
from replay.study.tasks import Task
from stream.engine.engine import Engine

CASES = ("case1", "case2")

_AGE_BANDS = {30: "18 to 29", **{age + 10: f"{age} to {age + 9}" for age in range(30, 80, 10)}}
_OLDEST = "80 and over"


def compare(results: Sequence[Result], methods: Iterable[str], reference: str) -> pl.DataFrame:
    """Each method's areas, and its paired lead over the reference."""
    resamplers = [Resampler(len(result.records)) for result in results]
    rows = []
    for name in methods:
        row: dict[str, Any] = {"method": name}
        for case, result, resampler in zip(CASES, results, resamplers, strict=True):
            own, other = (
                _areas(result.scores[n], result.labels, resampler) for n in (name, reference)
            )
            row |= _columns(case, own) | _columns(f"{case}_lead", own - other)
        row["average"] = np.mean([row[case] for case in CASES])
        row["partial"] = ", ".join(results[-1].lacking[name]) or None
        rows.append(row)
    return pl.DataFrame(rows).select("method", *CASES, pl.exclude("method", *CASES))


def subgroups(results: Sequence[Result]) -> pl.DataFrame:
    """A group with too few records of either label is withheld."""
    rows = []
    for case, result in zip(CASES, results, strict=True):
        for group, members in _groups(result.task.records.stays[result.records]):
            labels = result.labels[members]
            if min(labels.sum(), (~labels).sum()) >= SMALLEST_GROUP:
                resampler = Resampler(len(labels))
                for name in (PAPER, OURS):
                    row = {"group": group, "case": case, "method": name, "records": len(labels)}
                    areas = _areas(result.scores[name][members], labels, resampler)
                    rows.append(row | _columns("auc", areas))
    names = ["group", "case", "method", "records", "auc", "auc_low", "auc_high"]
    return pl.DataFrame(rows, schema=None if rows else names)


def as_served(task: Task, engine: Engine) -> dict[str, Any]:
    """The live engine's risk at the end of each record, in the stays that training holds out."""
    held_out = np.array([is_test(name) for name in task.records.stays["encounter_id"]])
    records, labels = task.records.select(held_out), task.labels[held_out]
    row = {"model": engine.model_name, "cases": labels.sum(), "controls": (~labels).sum()}
    if min(labels.sum(), (~labels).sum()) < SMALLEST_GROUP:
        return row | _columns("case2", np.array([np.nan]))
    risks = replay(records, engine).risk[records.first_events[1:] - 1]
    return row | _columns("case2", _areas(risks, labels, Resampler(len(labels))))


def _groups(stays: pl.DataFrame) -> Iterable[tuple[str, np.ndarray]]:
    yield "All", np.ones(len(stays), bool)
    age = pl.coalesce(
        *(pl.when(pl.col("age") < limit).then(pl.lit(band)) for limit, band in _AGE_BANDS.items()),
        pl.when(pl.col("age").is_not_null()).then(pl.lit(_OLDEST)),
    )
    for column in stays.select("sex", age.alias("age"), pl.selectors.matches("^(hospital$|by )")):
        sizes = column.drop_nulls().alias("name").value_counts()
        largest = sizes.sort("count", "name", descending=[True, False])["name"][:MOST_GROUPS]
        for name in largest.sort():
            # A word comes first, so that a spreadsheet cannot take the cell for a formula.
            title = f"By {column.name.removeprefix('by ')}: {name}"
            yield title, column.eq_missing(name).to_numpy()


def _areas(scores: np.ndarray, labels: np.ndarray, resampler: Resampler) -> np.ndarray:
    """The area itself, then that of each resample."""
    ranking = Ranking(scores, labels)
    resampled = ranking.resampled_auroc(np.arange(len(labels)), len(labels), resampler)
    return np.concatenate([[ranking.auroc], resampled])


def _columns(name: str, areas: np.ndarray) -> dict[str, Any]:
    low, high = interval(areas[1:]) or (np.nan, np.nan)
    return {name: float(areas[0]), f"{name}_low": low, f"{name}_high": high}
