import json
import re
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from alerts.record import decode_alert
from cohort import read_cohort
from replay import runner
from replay.run import app
from stream.engine.loading import open_engine
from tests.support.cluster import ROOT


def run(data, out, *options):
    result = CliRunner().invoke(app, [str(data), "--out", str(out), *map(str, options)])
    assert result.exit_code == 0, result.output
    return json.loads((out / "summary.json").read_text()), result.stdout


@pytest.fixture(scope="module")
def out(ward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay") / "out"
    run(ward, folder, "--by", "ward")
    return folder


def test_scores_have_a_row_for_each_event_at_its_time_of_arrival(ward, out):
    scores = pl.read_parquet(out / "scores.parquet")
    events = pl.read_parquet(ward).select("encounter_id", time=pl.coalesce("available_at", "time"))
    assert scores.columns == ["encounter_id", "time", "risk", "alerting", "source", "setting"]
    assert_frame_equal(
        scores.select("encounter_id", "time"), events.unique(), check_row_order=False
    )
    assert scores.filter(pl.col("risk").is_null())["encounter_id"].unique().to_list() == ["S59"]
    assert scores["risk"].is_between(0, 1).all()


def test_alerts_are_explained_and_emitted_where_the_scores_say(out):
    alerts = [decode_alert(line) for line in (out / "alerts.jsonl").read_text().splitlines()]
    raised = [alert for alert in alerts if alert.kind == "raised"]
    opens = pl.col("alerting") & ~pl.col("alerting").shift(fill_value=False).over("encounter_id")
    opened = pl.read_parquet(out / "scores.parquet").filter(opens).select("encounter_id", "time")
    assert {(alert.encounter_id, alert.emitted_at) for alert in raised} == set(opened.rows())
    assert len(raised) >= 20
    assert all(alert.contributors and alert.summary for alert in raised)
    assert [a.emitted_at for a in alerts] == sorted(a.emitted_at for a in alerts)


def test_the_report_stands_alone_and_keeps_text_as_text(out):
    page = (out / "report.html").read_text()
    assert not re.search(r"<script|<link|<img|src=|url\(|https?:", page)
    assert not re.search(r"\bS\d+\b", page)
    assert "The engine alerted before onset in 20 of 20 septic stays" in page
    assert out.stat().st_mode & 0o077 == 0


def test_markup_in_a_file_stays_text(ward, tmp_path):
    rows = pl.read_parquet(ward).drop("onset")
    rows = pl.concat([rows, rows.head(1).with_columns(code=pl.lit("<script>x</script>"))])
    rows.write_csv(tmp_path / "x.csv")
    summary, printed = run(tmp_path / "x.csv", tmp_path, "--by", "ward")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;1&lt;/b&gt;" in page
    assert "&lt;script&gt;" in page
    assert not re.search("<b>|<script", page)
    assert "cannot measure lead time" in printed
    assert summary["alerts"]["raised"] >= 20


def test_a_lab_changes_no_score_before_it_is_reported(ward, tmp_path):
    out = tmp_path / "with labs"
    run(ward, out, "--setting", "icu")  # where the model reads tests
    rows = pl.read_parquet(ward)
    rows.filter(pl.col("code") != "Lactate").write_parquet(tmp_path / "vitals.parquet")
    run(tmp_path / "vitals.parquet", tmp_path, "--setting", "icu")
    first = rows.group_by("encounter_id").agg(pl.col("available_at").min())
    both = (
        pl.read_parquet(out / "scores.parquet")
        .join(pl.read_parquet(tmp_path / "scores.parquet"), on=["encounter_id", "time"])
        .join(first, on="encounter_id")
        .group_by(reported=pl.col("time") >= pl.col("available_at"))
        .agg((pl.col("risk") - pl.col("risk_right")).abs().max())
    )
    difference = dict(both.rows())
    assert difference[False] < 1e-6 < difference[True]


def test_batching_changes_nothing(ward, monkeypatch):
    cohort, engine = read_cohort(ward), open_engine(device="cpu")
    whole = runner.replay(cohort, engine)
    monkeypatch.setattr(runner, "STAYS_AT_ONCE", 7)
    monkeypatch.setattr("replay.batches.BATCH_EVENTS", 23)
    cut = runner.replay(cohort, engine)
    assert cut.risk == pytest.approx(whole.risk, rel=1e-4, nan_ok=True)
    assert cut.alerts.drop("json").equals(whole.alerts.drop("json"))


def test_several_processes_give_the_same_files(ward, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "STAYS_AT_ONCE", 7)
    for jobs in "12":
        run(ward, tmp_path / jobs, "--jobs", jobs, "--hold-hours", "1", "--threshold", "0.01")
    for name in ("alerts.jsonl", "summary.json"):
        assert (tmp_path / "1" / name).read_text() == (tmp_path / "2" / name).read_text()


def test_the_threshold_table_foretells_a_run_at_that_threshold(ward, out, tmp_path):
    row = json.loads((out / "summary.json").read_text())["thresholds"][0]
    summary, printed = run(ward, tmp_path, "--threshold", row["threshold"])
    for name in ("caught_share", "controls_alerted_share", "alerts_per_patient_day"):
        assert summary[name] == pytest.approx(row[name], rel=0.1)
    assert summary["lead_time"]["median_hours"] == row["median_lead_hours"]
    assert "AUROC of NEWS2" in printed


def test_the_command_line_overrules_the_policy_file_for_its_settings_alone(ward, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(
        'threshold = 0.2\nscreen = []\n[wards."<B>1</B>"]\nsetting = "icu"\n'
    )
    summary, printed = run(ward, tmp_path, "--policy", policy, "--threshold", "icu=0.01")
    thresholds = {name: own["thresholds"] for name, own in summary["settings"].items()}
    assert thresholds == {"ward": [0.2], "icu": [0.01]}
    assert summary["sources"]["screen"]["pages"] == 0
    assert (
        "Intensive care: the risk is of sepsis onset within 4 hours. It pages at 1.00%" in printed
    )
    scores = pl.read_parquet(tmp_path / "scores.parquet")
    assert set(scores.filter(encounter_id="S3")["setting"]) == {"icu"}


def test_scores_name_the_source_of_an_open_episode(ward, tmp_path):
    summary, _ = run(ward, tmp_path, "--threshold", "0.999999")
    scores = pl.read_parquet(tmp_path / "scores.parquet")
    assert set(scores.select("alerting", "source").rows()) == {(False, None), (True, "screen")}
    assert summary["sources"]["screen"]["caught"] == summary["caught"] == 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--threshold", "2"], "thresholds must"),
        (["--threshold", "theatre=0.1"], "The settings are"),
        (["--threshold", "5%"], "such as 0.03"),
        (["--policy", "nowhere.toml"], "nowhere.toml"),
        (["--hold-hours", "-1"], "negative"),
        (["--model", "nowhere"], "not a usable model folder"),
        (["--onsets", "nowhere"], "no such file"),
        (["--gap-days", "0"], "above 0"),
    ],
)
def test_a_wrong_option_ends_with_its_cause(ward, tmp_path, options, cause):
    result = CliRunner().invoke(app, [str(ward), "--out", str(tmp_path / "out"), *options])
    assert isinstance(result.exception, SystemExit)
    assert cause in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["run", "feed", "download"])
def test_help_loads_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"replay.{command}", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(torch|polars|numpy|aiohttp|pydantic)$", done.stderr, re.MULTILINE)


def test_the_mimic_emergency_extract(test_data, tmp_path):
    summary, _ = run(test_data / "mimic-iv-ed-demo/vitalsign.csv", tmp_path, "--unit", "Temp=F")
    assert (summary["stays"], summary["events"]) == (206, 1022)


def test_the_mimic_events_extract(test_data, tmp_path):
    site = ROOT / "examples/replay/mimic-iv.toml"
    data = test_data / "mimic-iv-events-demo/events.parquet"
    summary, _ = run(data, tmp_path, "--site", site, "--gap-days", "2")
    assert (summary["stays"], summary["events"]) == (732, 25_947)
    assert set(summary["groups"]) == {"sex", "age"}
