"""The commands that the README gives, as a user runs them."""

import json
import re
import subprocess
import sys
import zipfile
from datetime import datetime

import polars as pl
import pytest

from tests.support.cluster import ROOT
from tests.support.patients import ward_messages
from tests.support.verdict import assert_undisturbed


def run(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_demo_shows_an_explained_alert_and_says_that_it_is_simulated():
    shown = run("-m", "stream.demo", timeout=120)
    assert "simulated" in shown
    raised = next(line for line in shown.splitlines() if "RAISED" in line)
    assert any(sign in raised for sign in ("temperature", "pulse", "breathing"))
    assert "CLEARED" in shown


def test_400_real_stays_through_a_worker_give_exactly_replays_alerts(cluster, test_data, tmp_path):
    table = pl.scan_parquet(test_data / "physionet2019" / "development.parquet")
    stays = table.select("Patient_ID").unique().collect().sort("Patient_ID").sample(400, seed=0)
    cohort = tmp_path / "cohort.parquet"
    # PhysioNet's rows sum up an hour, so only a live feed takes these for an impossible pair.
    table = table.filter((pl.col("DBP") <= pl.col("SBP")).fill_null(True))
    table.join(stays.lazy(), on="Patient_ID", how="semi").sink_parquet(cohort)
    run("-m", "replay.run", cohort, "--out", tmp_path / "out")
    replayed = [*map(json.loads, (tmp_path / "out" / "alerts.jsonl").read_text().splitlines())]

    cluster.start_worker()
    run("-m", "replay.feed", cohort, env=cluster.env)
    cluster.wait_until_scored()
    live = cluster.read("alerts")

    assert len(live) == len(replayed) > 30
    assert cluster.read("rejected") == []
    shifts = set()  # the feed moves the cohort to the present, and ids derive from times
    for alerts in (live, replayed):
        alerts.sort(key=lambda alert: (alert["encounter_id"], alert["sequence"]))
    for ours, theirs in zip(live, replayed, strict=True):
        for field in ("encounter_id", "sequence", "kind", "reason", "threshold", "source"):
            assert ours[field] == theirs[field]
        # The feed sends past days all at once, so a live page also says how old its readings are.
        assert ours["summary"].startswith(theirs["summary"].partition(":")[0].removesuffix("."))
        # That may crowd out its last reasons, and changes nothing else.
        undated = re.sub(r", as of \d+ \w+ ago", "", ours["summary"])
        assert theirs["summary"].startswith(undated.removesuffix("."))
        assert ours["risk"] == pytest.approx(theirs["risk"], rel=1e-4)
        assert [c["text"] for c in ours["contributors"]] == [
            c["text"] for c in theirs["contributors"]
        ]
        shifts.add(datetime.fromisoformat(ours["time"]) - datetime.fromisoformat(theirs["time"]))
    assert len(shifts) == 1


def test_the_wheel_alone_runs_replay_and_the_worker_from_another_directory(cluster, tmp_path):
    run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 5_000_000
    zipfile.ZipFile(wheel).extractall(installed := tmp_path / "installed")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    place = {"cwd": elsewhere, "env": cluster.env | {"PYTHONPATH": str(installed)}}
    assert run("-c", "import stream; print(stream.__file__)", **place).startswith(str(installed))

    (elsewhere / "stays.csv").write_text("encounter_id,time,HR,Temp\nA,2027-01-02T10:00,130,39.5\n")
    run("-m", "replay.run", "stays.csv", "--out", "out", **place)
    assert pl.read_parquet(elsewhere / "out" / "scores.parquet")["risk"].item() > 0

    worker = cluster.start_worker(cwd=elsewhere, PYTHONPATH=str(installed))
    cluster.send("vitals", messages := ward_messages())
    assert_undisturbed(cluster, messages)
    assert worker.get("/")[0] == 200
