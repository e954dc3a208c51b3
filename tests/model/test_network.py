import numpy as np
import pytest
import torch

from chart.variables import VARIABLES
from cohort import read_cohort
from cohort.options import ReadOptions
from model import reference
from model.folder import load_model
from model.training import monotone, student
from model.training.charts import Charts, labelled_adults
from replay.runner import replay
from stream.engine.loading import open_engine
from tests.support.patients import SEPTIC, WELL, run_engine, vitals


def in_intensive_care(messages):
    return run_engine([message | {"setting": "icu"} for message in messages])


@pytest.mark.parametrize(
    ("setting", "predict"), [("icu", student.predict), ("ward", monotone.predict)]
)
def test_training_reads_an_irregular_cohort_as_the_engine_does(irregular_file, setting, predict):
    cohort = labelled_adults(read_cohort(irregular_file, ReadOptions(setting=setting)))
    model = load_model().settings[setting]
    charts = Charts.of(cohort)
    trained_on = model.calibration.risk(torch.from_numpy(predict(model.network, charts))).numpy()
    served = replay(cohort, open_engine(device="cpu")).risk
    hour = cohort.events["time_ms"].to_numpy() // 3_600_000
    closes_hour = np.diff(cohort.events["stay"].to_numpy() * 1e7 + hour, append=0) != 0
    stepped = ~np.isnan(trained_on)
    assert stepped.mean() > 0.99
    assert served[closes_hour][stepped] == pytest.approx(trained_on[stepped], rel=1e-3)


def test_stepping_equals_the_whole_sequence_for_any_values_and_gaps():
    network, random = load_model().settings["icu"].network, np.random.default_rng(0)
    low, high = np.array([variable.possible for variable in VARIABLES]).T
    values = random.uniform(low, high, (40, 16, len(VARIABLES))).astype(np.float32)
    values[..., 1:][random.random(values[..., 1:].shape) < 0.7] = np.nan
    gaps = random.choice([1, 1, 2, 5, 30, 900], (40, 16)).astype(np.float32)
    gaps[0] = 0
    values, gaps = torch.from_numpy(values), torch.from_numpy(gaps)
    whole = network(network.features.over_hours(values, gaps), gaps)
    state = network.initial_state().repeat(16, 1)
    for hour, gap, expected in zip(values, gaps, whole, strict=True):
        state, logits = network.step(state, hour, gap, None)
        assert logits.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_the_fast_step_equals_the_plain_one():
    network, random = load_model().settings["icu"].network, np.random.default_rng(1)
    low, high = np.array([variable.possible for variable in VARIABLES]).T
    values = random.uniform(low, high, (50, 6, len(VARIABLES))).astype(np.float32)
    values[random.random(values.shape) < random.choice([0.3, 0.9, 1], (50, 6, 1))] = np.nan
    gaps = random.choice([1, 1, 2, 5, 30, 900], (50, 6)).astype(np.float32)
    fast, plain = network.initial_state().repeat(6, 1), [reference.initial_state(network)] * 6
    for hour, gap in zip(torch.from_numpy(values), torch.from_numpy(gaps), strict=True):
        fast, logits = network.step(fast, hour, gap, None)
        stays = zip(plain, hour, gap.tolist(), strict=True)
        plain = [reference.step(network, *stay) for stay in stays]
        assert logits.tolist() == pytest.approx([state.logit for state in plain], abs=1e-3)


def test_hours_with_only_unknown_variables_change_no_risk():
    charted = [vitals("E", 1, WELL), vitals("E", 4, SEPTIC), vitals("E", 9, WELL)]
    others = [vitals("E", hour, {"GCS": 7, "O2Flow": 10}) for hour in (0, 2, 7)]
    plain = in_intensive_care(charted)[0]
    risks, *_ = in_intensive_care([m for pair in zip(others, charted, strict=True) for m in pair])
    assert risks[1::2] == pytest.approx(plain, rel=1e-4)
    assert risks[2::2] == pytest.approx(plain[:2], rel=1e-4)
    assert risks[0] < load_model().settings["icu"].usual_risk


def test_an_old_test_result_expires():
    def risk_at(hour, results):
        rounds = [vitals("E", h, WELL) for h in range(0, hour + 1, 4)]
        return in_intensive_care([vitals("E", 0, results), *rounds])[0][-1]

    bad, good = {"WBC": 30, "Lactate": 8, "BUN": 70}, {"WBC": 7, "Lactate": 1, "BUN": 12}
    assert risk_at(8, bad) > 1.2 * risk_at(8, good)
    assert risk_at(96, bad) < 1.02 * risk_at(96, good)
