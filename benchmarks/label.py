"""Compares labels with MIT-LCP's on the MIMIC-III demo, and times many copies of that extract.

python -m benchmarks.label agreement MIMIC_III_DEMO
python -m benchmarks.label scale MIMIC_III_DEMO [--times 100]

The folder holds `tables/`, and `reference/` with sofa.parquet and sepsis3.csv.
"""

import gzip
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import polars as pl
import typer
from rich.console import Console
from rich.table import Table

from chart.clock import HOUR_MS
from cohort import read_cohort
from cohort.labels.conventions import Site
from cohort.labels.record import records
from cohort.labels.sofa import FIO2_VALID_HOURS, ORGANS
from cohort.options import ReadOptions

SITE = Path(__file__).parents[1] / "examples" / "replay" / "mimic-iii.toml"
ID_STEP = 1_000_000  # above every id of MIMIC-III

app = typer.Typer(add_completion=False)


def label(tables: Path, *options: str | Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of `python -m replay.label`."""
    command = [sys.executable, "-m", "replay.label", tables, "--site", SITE, *options]
    _, status, used = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        raise SystemExit("labelling failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def read_times(path: Path) -> pl.DataFrame:
    table = pl.read_csv(path, try_parse_dates=True)
    return table.with_columns(pl.selectors.datetime().dt.replace_time_zone(None))


def mended(reference: pl.DataFrame) -> pl.DataFrame:
    """The reference's total, from its own hourly inputs, without two departures from SOFA.

    It compares a part of a day's urine with the limits for a whole day, and gives a ventilated
    patient no points for a PaO2/FiO2 from 200 to 399.
    """
    urine, stay = pl.col("urineoutput"), "icustay_id"
    first_hour = pl.col("hr").filter(urine.is_not_null()).min().over(stay)
    a_day = urine.rolling_sum(24, min_samples=1).over(stay)
    oliguria = pl.when(pl.col("hr") >= first_hour + 24).then(3 * (a_day < 500) + (a_day < 200))
    creatinine = pl.sum_horizontal(pl.col("creatinine_max") >= at for at in (1.2, 2, 3.5, 5))
    ventilated = pl.sum_horizontal(pl.col("pao2fio2ratio_vent") < at for at in (400, 300))
    hourly = reference.sort(stay, "hr").with_columns(
        renal=pl.max_horizontal(creatinine, oliguria),
        respiration=pl.max_horizontal("respiration", ventilated),
    )
    renal, respiration = (
        pl.col(each).fill_null(0).rolling_max(25, min_samples=1).over(stay)
        - pl.col(f"{each}_24hours")
        for each in ("renal", "respiration")
    )
    whole_days = pl.col("sofa_24hours") + renal
    return hourly.with_columns(whole_days=whole_days, mended=whole_days + respiration)


def pure_oxygen_hours(tables: Path) -> pl.DataFrame:
    """The day after each blood gas on an FiO2 of 100%, a value that the reference discards."""
    cohort, rows = read_cohort(tables, ReadOptions(site=SITE)), set()
    for record in records(cohort, Site()):
        times = record["PaO2"].times
        for time in times[record["FiO2"].at(times, FIO2_VALID_HOURS * HOUR_MS) == 1].tolist():
            first = -(-time // HOUR_MS)
            rows |= {(int(record.facts["encounter_id"]), (first + n) * HOUR_MS) for n in range(24)}
    hours = pl.DataFrame(list(rows), ["hadm_id", "endtime"], orient="row")
    endtime = pl.from_epoch("endtime", "ms").cast(pl.Datetime("us"))
    return hours.with_columns(endtime, pure_oxygen=True)


def compare(demo: Path, labels: Path, sofa: Path) -> tuple[dict[str, pl.Series], pl.DataFrame]:
    """For each measure whether each hour or stay agrees, and the stays that do not."""
    stays = pl.read_csv(demo / "tables" / "icustays.csv.gz").select("icustay_id", "hadm_id")
    hours = (
        mended(pl.read_parquet(demo / "reference" / "sofa.parquet"))
        .join(stays, on="icustay_id")
        .join(pure_oxygen_hours(demo / "tables"), on=["hadm_id", "endtime"], how="left")
        .join(
            read_times(sofa),
            left_on=["hadm_id", "endtime"],
            right_on=["encounter_id", "hour_ends_at"],
            how="left",
            suffix="_ours",
        )
    )
    outside = pl.max_horizontal(
        pl.col("onset_earlier") - pl.col("onset"), pl.col("onset") - pl.col("onset_later")
    )
    both = (
        read_times(demo / "reference" / "sepsis3.csv")
        .join(read_times(labels), left_on="hadm_id", right_on="encounter_id", how="left")
        .with_columns(
            same=pl.col("onset").is_null() == pl.col("onset_earlier").is_null(),
            near=outside <= pl.duration(hours=12),
        )
    )

    def within_one(ours: str, theirs: str) -> pl.Series:
        return ((hours[ours] - hours[theirs]).abs() <= 1).fill_null(False)

    measures = {
        "Hourly SOFA within one point": within_one("sofa", "sofa_24hours"),
        "  with its part-day urine mended": within_one("sofa", "whole_days"),
        "  and its ventilated ratios too": within_one("sofa", "mended"),
        "  and hours on pure oxygen set aside": within_one("sofa", "mended").filter(
            hours["pure_oxygen"].is_null()
        ),
        **{f"  {each} alone": within_one(f"{each}_ours", f"{each}_24hours") for each in ORGANS},
        "The same Sepsis-3 label": both["same"],
        "Onset within 12 h of the two times": both["near"].drop_nulls(),
    }
    differing = both.filter(~pl.col("same") | ~pl.col("near").fill_null(True)).sort("same")
    return measures, differing.select("hadm_id", "onset_earlier", "onset", "evidence")


@app.command()
def agreement(demo: Path) -> None:
    with TemporaryDirectory() as scratch:
        labels, sofa = Path(scratch, "labels.csv"), Path(scratch, "sofa.csv")
        label(demo / "tables", "--out", labels, "--sofa", sofa)
        measures, differing = compare(demo, labels, sofa)
    summary, details = Table("Measure", "Agree", "Of", "Share"), Table(*differing.columns)
    for name, agrees in measures.items():
        count = int(agrees.sum())
        summary.add_row(name, f"{count:,}", f"{len(agrees):,}", f"{count / len(agrees):.1%}")
    for row in differing.cast(pl.String).fill_null("control").rows():
        details.add_row(*(cell.removesuffix(":00.000000") for cell in row))
    Console().print(summary, details)


def write_copies(tables: Path, folder: Path, times: int) -> None:
    """Each table as one packed file, in which every copy of a patient has ids of its own."""
    for path in tables.iterdir():
        table = pl.read_csv(path, infer_schema=False)
        ids = pl.selectors.by_name("subject_id", "hadm_id", "icustay_id", require_all=False)
        with gzip.open(folder / path.name, "wb", compresslevel=1) as file:
            for copy in range(times if "subject_id" in table else 1):
                moved = table.with_columns(ids.cast(pl.Int64) + copy * ID_STEP)
                file.write(moved.write_csv(include_header=not copy).encode())


@app.command()
def scale(
    demo: Path, times: Annotated[int, typer.Option(help="How many copies to label.")] = 100
) -> None:
    table = Table("Copies", "Stays", "Septic", "CPU s", "CPU s a copy", "Peak MB")
    for copies in (1, max(2, times // 10), times):
        with TemporaryDirectory() as tables, TemporaryDirectory() as out:
            write_copies(demo / "tables", Path(tables), copies)
            cpu, peak = label(Path(tables), "--out", path := Path(out, "labels.csv"))
            onsets = pl.read_csv(path)["onset"]
        counts = (f"{count:,}" for count in (copies, len(onsets), onsets.count()))
        table.add_row(*counts, f"{cpu:.1f}", f"{cpu / copies:.2f}", f"{peak:,.0f}")
    Console().print(table)


if __name__ == "__main__":
    app()
