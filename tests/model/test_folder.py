import json
import shutil
from dataclasses import replace

import pytest

from model.folder import SHIPPED, Calibration, ModelFolderError, load_model, save_model


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "model")


def test_saving_what_was_loaded_gives_the_same_files(tmp_path):
    save_model(load_model(), tmp_path)
    for name in ("model.json", "weights.safetensors"):
        assert (tmp_path / name).read_bytes() == (SHIPPED / name).read_bytes()


def test_the_shipped_model_is_small_and_credits_its_data():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 5_000_000
    assert "PhysioNet" in load_model().provenance["credit"]


def test_the_name_follows_the_weights_and_the_calibration():
    model, other = load_model(), load_model()
    other.network.out.bias += 1
    assert len({model.name, other.name, replace(model, calibration=Calibration()).name}) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"format": "onnx"}, "not written by"),
        ({"architecture": "transformer"}, "no architecture"),
        ({"variables": ["HR", "Pupils"]}, "variables"),
        ({"policy": {"upper": 0.01, "lower": 0.02}}, "thresholds"),
        ({"policy": {}}, "lacks"),
        ({"calibration": {"slope": -1}}, "slope"),
        ({"widths": {"hour": 7}}, "size mismatch"),
    ],
)
def test_a_description_that_cannot_be_served_is_refused_with_its_cause(folder, change, cause):
    file = folder / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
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
