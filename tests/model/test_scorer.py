import random
from itertools import permutations

import pytest
import torch

from chart.clock import HOUR_MS
from chart.timeline import Timeline
from model import stepping
from model.folder import load_model
from model.interface import Subject
from model.scorer import StreamingScorer

LACTATE = 22
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def new_scorer(device="cpu"):
    return StreamingScorer(load_model(), torch.device(device))


def score(scorer, timeline, hour, variable=0, value=90, setting="icu"):
    timeline.insert(round(hour * HOUR_MS), variable, value)
    scorer.queue(timeline, round(hour * HOUR_MS), setting, 70)


def random_risks(scorer, setting="icu", stays=20, hours=60):
    noise, timelines = random.Random(0), [Timeline() for _ in range(stays)]
    for hour in range(hours):
        for timeline in timelines:
            score(scorer, timeline, hour, value=noise.randint(60, 150), setting=setting)
            if noise.random() < 0.2:
                score(
                    scorer, timeline, noise.uniform(0, hour), LACTATE, noise.randint(1, 9), setting
                )
    return scorer.run(), timelines


def test_a_late_result_of_any_age_gives_the_risk_of_scoring_from_scratch():
    risks, timelines = random_risks(running := new_scorer())
    fresh = new_scorer()
    for timeline in timelines:
        running.queue(timeline, None, "icu", 70)
        fresh.queue(timeline, None, "icu", 70)
    assert running.run() == pytest.approx(fresh.run(), rel=1e-4)
    assert len(set(risks)) > 100


def test_a_plan_that_outgrows_its_limit_and_its_pool_gives_the_same_risks(monkeypatch):
    expected, _ = random_risks(new_scorer())
    monkeypatch.setattr(stepping, "_MAX_PLANNED_STEPS", 7)
    assert random_risks(new_scorer())[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("hours_late", "steps"), [(0, 1), (2, 3)])
def test_the_work_of_an_event_does_not_grow_with_the_stay(hours_late, steps, monkeypatch):
    model, timeline, stepped = load_model(), Timeline(), []
    network = model.settings["icu"].network
    scorer, step = StreamingScorer(model, torch.device("cpu")), network.step
    for hour in range(720):
        score(scorer, timeline, hour)
    scorer.run()
    monkeypatch.setattr(network, "step", lambda *a: stepped.append(len(a[0])) or step(*a))
    score(scorer, timeline, 719.5 - hours_late, LACTATE, 4)
    scorer.run()
    assert sum(stepped) == steps


def test_forgetting_timelines_frees_their_states():
    _, timelines = random_risks(scorer := new_scorer())
    held = scorer.cached_bytes()
    for timeline in timelines:
        scorer.forget(timeline)
    assert scorer.cached_bytes() < held / 50


# The CPU is among them so that these tests are kept working where there is no GPU.
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])


@on_each_device
@pytest.mark.parametrize("setting", ["icu", "emergency"])
@pytest.mark.parametrize(("stays", "hours"), [(20, 60), (600, 3)])
def test_a_device_gives_the_risks_and_reasons_of_the_cpu(device, setting, stays, hours):
    cpu, other = new_scorer(), new_scorer(device)
    risks, timelines = random_risks(cpu, setting, stays, hours)
    assert random_risks(other, setting, stays, hours)[0] == pytest.approx(risks, rel=1e-4)
    subjects = [Subject(timeline, setting, 70) for timeline in timelines]
    reasons = cpu.explain(subjects)
    assert any(reasons)
    for ours, theirs in zip(reasons, other.explain(subjects), strict=True):
        assert [c.share for c in theirs] == pytest.approx([c.share for c in ours], abs=0.01)


@on_each_device
def test_a_state_saved_on_one_device_goes_on_on_another(device):
    for first, second in permutations([new_scorer(), new_scorer(device)]):
        _, (timeline,) = random_risks(first, stays=1)
        second.restore(timeline, first.save(timeline))
        for scorer in (first, second):
            score(scorer, timeline, 61, value=140)
        assert second.run() == pytest.approx(first.run(), rel=1e-4)
