"""A bilstm model folder, from training to the live worker."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from alerts.record import decode_alert
from chart.clock import HOUR_MS
from chart.timeline import Timeline
from chart.variables import BY_NAME
from model.folder import load_model
from model.interface import Subject
from model.paper import runner as scorer_module
from model.paper.events import MAX_STEPS
from model.paper.training import histories, predict
from model.scorer import StreamingScorer
from model.training.charts import Charts
from replay.runner import replay
from stream.engine.loading import open_engine

HR, TEMP, GCS = (BY_NAME[name].id for name in ("HR", "Temp", "GCS"))
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def folder(stays_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("bilstm")
    options = ["--out", out, "--architecture", "bilstm", "--width", "12"]
    subprocess.run([sys.executable, "-m", "model.train", stays_file, *options], check=True)
    return out


@pytest.fixture(params=DEVICES)
def scorer(folder, request):
    return StreamingScorer(load_model(folder), torch.device(request.param))


def chart(pulses):
    timeline = Timeline()
    for hour, pulse in enumerate(pulses):
        timeline.insert(hour * HOUR_MS, HR, pulse)
    return timeline


def from_scratch(scorer, timeline):
    scorer.queue(copy := timeline.as_of(timeline.revision, 0), None)
    scorer.forget(copy)
    return scorer.run()[0]


def test_replay_gives_the_risks_that_training_saw_and_finds_the_onsets(folder, cohort):
    model, stays = load_model(folder), cohort.take(np.arange(1, 60))
    risks, charts = replay(stays, open_engine(folder, "cpu")).risk, Charts.of(stays)
    assert model.name.startswith("bilstm-")
    ward = model.settings["ward"]
    expected = ward.calibration.risk(torch.from_numpy(predict(ward.network, charts))).numpy()
    assert risks == pytest.approx(expected, rel=1e-3)
    assert charts.outcomes.auroc(risks) > 0.9


def test_a_worker_gives_the_same_alerts_as_replay(folder, stays_file, cohort, cluster):
    cluster.start_worker(SEPSIS_MODEL=str(folder))
    feed = cluster.start("-m", "replay.feed", stays_file)
    assert feed.popen.wait(120) == 0, feed.log
    cluster.wait_until_scored()

    replayed = map(decode_alert, replay(cohort, open_engine(folder, "cpu")).alerts["json"])
    expected = {(alert.encounter_id, alert.sequence): alert for alert in replayed}
    live = {(alert["encounter_id"], alert["sequence"]): alert for alert in cluster.read("alerts")}
    assert len(expected) >= 100
    assert live.keys() == expected.keys()
    for key, alert in expected.items():
        assert (live[key]["kind"], live[key]["model"]) == (alert.kind, load_model(folder).name)
        assert live[key]["risk"] == pytest.approx(alert.risk, rel=1e-3)
        shares = {reason["variable"]: reason["share"] for reason in live[key]["contributors"]}
        assert shares == pytest.approx({c.variable: c.share for c in alert.contributors}, abs=0.01)


def test_a_risk_is_of_the_chart_as_it_stood_whatever_comes_later_in_the_batch(scorer, monkeypatch):
    monkeypatch.setattr(scorer_module, "_MAX_QUEUED", 50)
    noise, timeline, past, empty = random.Random(0), Timeline(), [], scorer.cached_bytes()
    for hour in range(MAX_STEPS + 50):
        for kind in ["new", *noise.choices(["late", "retracted", "unknown"], k=hour % 2)]:
            time_ms = (hour if kind == "new" else noise.randint(0, hour)) * HOUR_MS
            if kind == "retracted":
                timeline.remove(reading := noise.choice(list(timeline.readings())))
                time_ms = reading.time_ms
            else:
                variable, value = {"new": (HR, 60), "late": (TEMP, 36), "unknown": (GCS, 3)}[kind]
                timeline.insert(time_ms, variable, value + noise.randint(0, value // 2))
            scorer.queue(timeline, time_ms)
            past.append(timeline.as_of(timeline.revision, 0))
    risks = scorer.run()
    assert risks == pytest.approx([from_scratch(scorer, then) for then in past], rel=1e-4)
    assert len(set(risks)) > 50
    scorer.forget(timeline)
    assert scorer.cached_bytes() == empty


def test_only_the_last_100_steps_are_read(scorer):
    calm = [70] * (MAX_STEPS - 1)
    risk = from_scratch(scorer, chart([70, *calm]))
    assert from_scratch(scorer, chart([150, 70, *calm])) == risk
    assert from_scratch(scorer, chart([150, *calm])) != risk


def test_a_chart_with_nothing_that_the_network_knows_has_next_to_no_risk(scorer):
    timeline = Timeline()
    timeline.insert(0, GCS, 9)
    assert from_scratch(scorer, timeline) < 1e-4
    assert scorer.explain([Subject(timeline, "ward", None)]) == [[]]


def test_the_reasons_are_the_readings_with_the_highest_contribution_rates(scorer, folder, cohort):
    stay, timeline = cohort.select(cohort.stays["encounter_id"] == "S4"), Timeline()
    for event in stay.measurements():
        timeline.add(event.time_ms, event.variables, event.values)
    charts = Charts.of(stay)
    rates = (
        load_model(folder)
        .settings["ward"]
        .network.trace(histories(charts, np.array([len(charts) - 1])))
        .rates
    )
    (reasons,) = scorer.explain([Subject(timeline, "ward", None)])
    assert sum(reason.share for reason in reasons) == pytest.approx(1, abs=0.06)
    for reason in reasons:
        variable, value, share = reason.reading.variable, reason.reading.value, reason.share
        own = rates[:, 0, variable]
        assert share == pytest.approx(own.clamp(min=0).sum().item(), abs=1e-3)
        assert value == pytest.approx(charts.values[int(own.argmax()), variable])
