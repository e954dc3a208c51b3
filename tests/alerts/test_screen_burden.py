"""How many patients who are not septic meet the screen, on public data."""

import polars as pl

from alerts.screen import LEVELS_BY_SETTING, screen
from chart.chart import Chart
from chart.clock import HOUR_MS
from chart.errors import UnusableError
from chart.timeline import Timeline
from chart.variables import BY_NAME
from cohort import read_cohort
from cohort.options import ReadOptions

TRIAGE = {"hr": "HR", "rr": "Resp", "sbp": "SBP", "dbp": "DBP", "spo2": "O2Sat", "temp_f": "Temp"}


def shares(label, outcomes):
    """`outcomes` says of each patient whether they were septic, and whether they met the screen."""
    table = pl.DataFrame(outcomes, ["septic", "met"], orient="row")
    others, septic = table.group_by("septic").mean().sort("septic")["met"]
    print(f"{label}: {len(table)} patients, {others:.2%} of others, {septic:.2%} of the septic")
    return others, septic


def triage_chart(visit):
    timeline = Timeline()
    for column, name in TRIAGE.items():
        try:
            if visit[column] is not None:
                value = BY_NAME[name].convert(visit[column], "[degF]" if name == "Temp" else None)
                timeline.insert(0, BY_NAME[name].id, value)
        except UnusableError:
            continue
    return timeline


def test_few_other_emergency_visits_meet_it_at_triage(test_data):
    visits = pl.read_parquet(test_data / "nhamcs/development.parquet").filter(pl.col("age") >= 18)
    outcomes = [
        (bool(visit["sepsis"]), bool(screen(chart, "emergency", LEVELS_BY_SETTING["emergency"])))
        for visit in visits.select(*TRIAGE, "sepsis").iter_rows(named=True)
        if len(chart := triage_chart(visit)) >= 3
    ]
    others, septic = shares("NHAMCS", outcomes)
    assert others < 0.008
    assert septic > 10 * others


def test_few_intensive_care_controls_meet_it_in_two_days(test_data):
    path = test_data / "physionet2019/development.parquet"
    cohort = read_cohort(path, ReadOptions(split="train"))
    events, outcomes = cohort.measurements(), []
    for stay, (start_ms, onset_ms) in enumerate(cohort.stays.select("start_ms", "onset_ms").rows()):
        chart, met = Chart(), False
        for event in events[cohort.first_events[stay] : cohort.first_events[stay + 1]]:
            if met or event.time_ms - start_ms >= 48 * HOUR_MS:
                break
            chart.apply(event)
            met = bool(screen(chart.timeline, "icu", LEVELS_BY_SETTING["icu"]))
        outcomes.append((onset_ms is not None, met))
    others, septic = shares("PhysioNet", outcomes)
    assert others < 0.04
    assert septic > 2 * others
