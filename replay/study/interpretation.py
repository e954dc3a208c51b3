"""What the paper's network rests on, over all test records: its figures 4 and 5."""

import numpy as np
import polars as pl
import torch

from chart.variables import VARIABLES
from model.paper.events import GROUPS, like_lengths
from model.paper.network import PaperNetwork
from model.paper.training import histories, history_lengths
from replay.evaluation.groups import SMALLEST_GROUP
from replay.study.tasks import Task
from replay.study.trial import Findings

TRACED = ("record", "age_hours", "variable", "value", "effect", "rate")

_Z = 1.96


@torch.no_grad()
def trace_records(network: PaperNetwork, task: Task, records: np.ndarray) -> Findings:
    """The columns of a table with a row for each value that the network read."""
    device, rows, parts = network.out.weight.device, task.last_rows[records], []
    for batch in like_lengths(history_lengths(task.charts)[rows], device):
        read = histories(task.charts, rows[batch])
        trace = network.trace(read.to(device))
        where = step, column, variable = np.nonzero(read.values.isfinite().numpy())
        ages = read.age_hours.numpy()[step, column]
        figures = (
            table.cpu().numpy()[where] for table in (read.values, trace.effects, trace.rates)
        )
        parts.append((records[batch][column], ages, variable, *figures))
    return dict(zip(TRACED, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def by_time(traced: pl.DataFrame, labels: np.ndarray) -> pl.DataFrame:
    """The mean contribution rate of a step, among the raised cases that have one that old.

    `even_rate` is what it would be if each record's steps contributed alike. Older steps belong
    to longer records, whose rates are all smaller, so that line rises with no help from a model.
    """
    return (
        _raised_cases(traced, labels)
        .group_by("record", hours_before_end="age_hours", maintain_order=True)
        .agg(pl.col("rate").sum())
        .with_columns(even=pl.col("rate").mean().over("record"))
        .group_by("hours_before_end")
        .agg(*_mean_of("rate"), even_rate=pl.col("even").mean(), records=pl.len())
        .filter(pl.col("records") >= SMALLEST_GROUP)
        .sort("hours_before_end")
    )


def by_value(traced: pl.DataFrame, labels: np.ndarray) -> pl.DataFrame:
    """What a reading adds to the logit, on average, in each tenth of its variable's values.

    A variable's `influence` is its share of the raised cases' absolute contribution rates.
    """
    influence = (
        _raised_cases(traced, labels)
        .group_by("variable")
        .agg(influence=pl.col("rate").abs().sum())
        .with_columns(pl.col("influence") / pl.col("influence").sum())
    )
    tenth = ((pl.col("value").rank() - 1) * GROUPS // pl.len()).over("variable")
    names = {variable.id: variable.name for variable in VARIABLES}
    return (
        traced.with_columns(tenth=tenth)
        .group_by("variable", "tenth", "record", maintain_order=True)
        .agg(pl.col("value", "effect").mean())
        .group_by("variable", "tenth")
        .agg(pl.col("value").median(), *_mean_of("effect"), records=pl.len())
        .filter(pl.col("records") >= SMALLEST_GROUP)
        .join(influence, on="variable")
        .sort("influence", "variable", "tenth", descending=[True, False, False])
        .with_columns(pl.col("variable").replace_strict(names, return_dtype=pl.String))
        .drop("tenth")
    )


def _raised_cases(traced: pl.DataFrame, labels: np.ndarray) -> pl.DataFrame:
    """The cases whose risk is raised. In others, equation 5 may divide by next to nothing."""
    cases = traced.filter(labels[traced["record"].to_numpy()])
    return cases.filter(pl.col("effect").sum().over("record") > 0)


def _mean_of(name: str) -> list[pl.Expr]:
    mean, margin = pl.col(name).mean(), _Z * pl.col(name).std() / pl.len().sqrt()
    return [mean, (mean - margin).alias("low"), (mean + margin).alias("high")]
