"""Writes a study's files and prints its main table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from replay.evaluation.groups import SMALLEST_GROUP
from replay.study import figures, interpretation
from replay.study.methods import ABLATIONS, FITTED, FIXED, OURS, PAPER
from replay.study.runner import Result
from replay.study.settings import Settings
from replay.study.tables import CASES, as_served, compare, subgroups
from stream.engine.loading import open_engine

_ENOUGH_TESTED = 100  # of the rarer label; an area is then good to about 0.06


def write(folder: Path, results: Sequence[Result], settings: Settings) -> None:
    case2 = results[-1]
    warnings = [
        f"{result.task.name} tests only {rarer} of its rarer label, too few to rank the methods by."
        for result in results
        if (rarer := np.bincount(result.labels).min()) < _ENOUGH_TESTED
    ]
    tables = {
        "auc": compare(results, FIXED | FITTED, OURS),
        "ablations": compare(results, [*ABLATIONS, PAPER], PAPER),
        "subgroups": subgroups(results),
        "shipped": pl.DataFrame([as_served(case2.task, open_engine(device=settings.device))]),
        "figure4": interpretation.by_time(case2.traced, case2.task.labels),
        "figure5": interpretation.by_value(case2.traced, case2.task.labels),
    }
    for name, table in tables.items():
        table.fill_nan(None).write_csv(folder / f"{name}.csv", float_precision=7)
    pages = {
        "figure4.svg": figures.against_time(tables["figure4"]),
        "figure5.svg": figures.against_value(tables["figure5"]),
        "report.md": figures.TEMPLATES.get_template("report.md").render(
            tables=tables,
            results=results,
            warnings=warnings,
            settings=settings,
            paper=PAPER,
            ours=OURS,
            smallest=SMALLEST_GROUP,
            plain=_plain,
        ),
    }
    for name, text in pages.items():
        (folder / name).write_text(text + "\n", encoding="utf-8")
    _show(tables["auc"], warnings, folder)


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[!-/;-@\[-`{-~]|:(?=\S)", r"\\\g<0>", " ".join(text.split()))


def _show(areas: pl.DataFrame, warnings: list[str], folder: Path) -> None:
    table = Table("Method", "Case 1", "Case 2", box=box.SIMPLE_HEAD)
    for row in areas.iter_rows(named=True):
        cells = (f"{row[c]:.3f} ({row[f'{c}_low']:.3f} to {row[f'{c}_high']:.3f})" for c in CASES)
        table.add_row(row["method"] + (" (partial)" if row["partial"] else ""), *cells)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    for warning in warnings:
        console.print(f"Warning: {warning}", soft_wrap=True)
    console.print(f"The report is {folder / 'report.md'}", soft_wrap=True)
