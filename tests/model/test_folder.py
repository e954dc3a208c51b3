import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from chart.clock import MINUTE_MS
from chart.timeline import Timeline
from chart.variables import BY_NAME
from model.folder import SHIPPED, Calibration, ModelFolderError, load_model, save_model
from model.scorer import StreamingScorer

FIXTURES = Path(__file__).parents[1] / "fixtures/models"
RELEASED = json.loads((FIXTURES / "expected.json").read_text())


def risks_of(folder, setting):
    scorer, timeline = StreamingScorer(load_model(folder), torch.device("cpu")), Timeline()
    for minute, values in RELEASED["chart"]:
        timeline.add(minute * MINUTE_MS, bytes(BY_NAME[n].id for n in values), [*values.values()])
        scorer.queue(timeline, minute * MINUTE_MS, setting, 70)
    return scorer.run()


def edit(folder, path, value):
    file = folder / "model.json"
    table = description = json.loads(file.read_text())
    *parents, last = path.split(".")
    for key in parents:
        table = table[int(key) if isinstance(table, list) else key]
    table[last] = value
    file.write_text(json.dumps(description))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "model")


def test_saving_what_was_loaded_gives_the_same_files(tmp_path):
    save_model(load_model(), tmp_path)
    for name in ("model.json", "weights.safetensors"):
        assert (tmp_path / name).read_bytes() == (SHIPPED / name).read_bytes()


def test_the_shipped_model_is_small_and_credits_its_data():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 5_000_000
    assert "PhysioNet" in load_model().settings["icu"].provenance["credit"]


def test_the_name_follows_the_weights_and_the_calibration():
    model, other = load_model(), load_model()
    other.settings["icu"].network.out.bias += 1
    ward = model.settings["ward"]
    recalibrated = model.with_settings({"ward": replace(ward, calibration=Calibration(2))})
    assert len({model.name, other.name, recalibrated.name}) == 3
    lowered = replace(ward, policy=ward.policy | {"lower": 0.001})
    assert model.with_settings({"ward": lowered}).name == model.name


def test_a_constant_in_the_folder_decides_the_risk_and_the_name(folder):
    edit(folder, "networks.-1.features.vital_expiry_hours", 25)
    assert load_model(folder).name != load_model().name
    assert risks_of(folder, "icu") != pytest.approx(risks_of(SHIPPED, "icu"), rel=1e-3)


@pytest.mark.parametrize("setting", ["emergency", "ward", "icu"])
@pytest.mark.parametrize("kind", RELEASED["models"])
def test_a_folder_of_format_1_keeps_its_name_and_its_risks(kind, setting, tmp_path):
    expected, model = RELEASED["models"][kind], load_model(FIXTURES / kind)
    assert model.name == expected["name"]
    save_model(model, tmp_path)
    for folder in (FIXTURES / kind, tmp_path):
        assert risks_of(folder, setting) == pytest.approx(expected["risks"], rel=1e-4)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("version", 3, "version 3"),
        ("format", "onnx", "not written by"),
        ("settings", {}, "lacks 'emergency'"),
        ("networks.0.architecture", "transformer", "no architecture"),
        ("networks.0.features.tests", ["Pupils"], "variables.*Pupils"),
        ("networks.0.features.wake_hours", 3, "unknown field"),
        ("settings.ward.policy", {"upper": 0.01, "lower": 0.02}, "thresholds"),
        ("settings.ward.policy", {}, "lacks"),
        ("settings.icu.calibration.slope", -1, "slope"),
        ("networks.-1.layers.hour", 7, "size mismatch"),
    ],
)
def test_a_description_that_cannot_be_served_is_refused_with_its_cause(folder, path, value, cause):
    edit(folder, path, value)
    with pytest.raises(ModelFolderError, match=cause):
        load_model(folder)


@pytest.mark.parametrize(
    ("name", "cause"), [("model.json", "not JSON"), ("weights.safetensors", "damaged")]
)
def test_a_cut_or_missing_file_is_refused(folder, name, cause):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(ModelFolderError, match=cause):
        load_model(folder)
    (folder / name).unlink()
    with pytest.raises(ModelFolderError, match=f"cannot read {name}"):
        load_model(folder)
