"""Writes a replay's files and prints its table."""

import json
from pathlib import Path
from typing import get_args

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Column, Table

from alerts.record import Source
from cohort.cohort import Cohort
from cohort.whereabouts import SETTING
from replay.alert_table import IS_PAGE
from replay.evaluation.evaluation import Figures
from replay.report import wording
from replay.report.page import render
from replay.runner import Replayed


def write_scores(folder: Path, cohort: Cohort, replayed: Replayed) -> None:
    pages = replayed.alerts.filter(IS_PAGE).unique("event", keep="last")
    sources = pl.repeat(None, len(cohort.events), dtype=pl.Enum(get_args(Source)), eager=True)
    settings = pl.Series([rules.setting for rules in replayed.rules], dtype=SETTING)
    scores = cohort.events.with_columns(
        risk=replayed.risk,
        alerting=replayed.alerting,
        source=sources.scatter(pages["event"], pages["source"].cast(sources.dtype)).forward_fill(),
        setting=settings.gather(replayed.rule_of),
    )
    scores.lazy().select(
        encounter_id=pl.lit(cohort.stays["encounter_id"]).gather(pl.col("stay")),
        time=pl.col("available_ms").cast(pl.Datetime("ms", "UTC")).dt.cast_time_unit("us"),
        risk=pl.col("risk").fill_nan(None).cast(pl.Float64),
        alerting="alerting",
        source=pl.when("alerting").then("source").cast(pl.String),
        setting=pl.col("setting").cast(pl.String),
    ).sink_parquet(folder / "scores.parquet")
    for name, alerts in (("alerts.jsonl", replayed.alerts), ("held.jsonl", replayed.held)):
        with (folder / name).open("wb") as file:
            file.writelines(line + b"\n" for line in alerts["json"])


def write_summary(folder: Path, summary: Figures) -> None:
    (folder / "summary.json").write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
    (folder / "report.html").write_text(render(summary), encoding="utf-8")


def show(summary: Figures, folder: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    children = summary["stays"] - summary["scored_stays"]
    console.print(
        f"Replayed {wording.counted(summary['events'], 'event')} of"
        f" {wording.counted(summary['stays'], 'stay')}"
        + (f" ({children:,} under 18, not scored)" if children else "")
        + ".",
        soft_wrap=True,
    )
    for sentence in [*wording.scales(summary), *map(" ".join, wording.verdicts(summary))]:
        console.print(sentence, soft_wrap=True)
    for sentence in wording.review(summary) if "review" in summary else ():
        console.print(f"Live: {sentence}", soft_wrap=True)
    table = Table("", Column("Value", justify="right"), "95% interval", box=box.SIMPLE_HEAD)
    for row in wording.key_figures(summary):
        table.add_row(*row)
    console.print(table)
    for warning in summary["warnings"]:
        console.print(f"Warning: {warning}", soft_wrap=True)
    console.print(f"The report is {folder / 'report.html'}", soft_wrap=True)
