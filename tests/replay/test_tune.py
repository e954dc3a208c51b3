import json

import polars as pl
import pytest
from typer.testing import CliRunner

from cohort import read_cohort
from model.folder import load_model
from replay.evaluation.evaluation import Evaluation
from replay.runner import replay
from replay.tune import app
from stream.engine.loading import open_engine
from tests.model.cohorts import write_irregular_cohort


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_irregular_cohort(tmp_path_factory.mktemp("site") / "site.parquet", 600)


def tune(data, out, *options):
    return CliRunner().invoke(app, [str(data), "--out", str(out), *options])


@pytest.mark.parametrize(
    ("options", "figure", "least", "most"),
    [
        ([], "controls_alerted_share", 0.095, 0.1),
        (["--controls-alerted", "0.3"], "controls_alerted_share", 0.29, 0.3),
        (["--stays-alerted", "0.2"], "stays_alerted_share", 0.19, 0.2),
        (["--alerts-per-day", "0.25"], "alerts_per_patient_day", 0.24, 0.25),
        (["--sensitivity", "0.8"], "caught_share", 0.8, 0.81),
    ],
)
def test_the_engine_meets_the_goal_with_the_tuned_model(
    site, tmp_path, options, figure, least, most
):
    assert tune(site, tmp_path, *options).exit_code == 0
    cohort = read_cohort(site)
    evaluation = Evaluation.of_scored(cohort, replay(cohort, open_engine(tmp_path, "cpu")))
    served = {
        "controls_alerted_share": evaluation.falsely_alerted[~evaluation.septic].mean(),
        "stays_alerted_share": (evaluation.pages > 0).mean(),
        "alerts_per_patient_day": evaluation.pages.sum() / evaluation.days.sum(),
        "caught_share": evaluation.caught[evaluation.septic].mean(),
    }
    assert least <= served[figure] <= most
    assert evaluation.outcomes.calibration_ratio(evaluation.replayed.risk) == pytest.approx(
        1, abs=0.001
    )
    after = json.loads((tmp_path / "tuning.json").read_text())["after"]
    assert after[figure] == pytest.approx(served[figure], abs=0.03)
    assert after["predicted_over_observed"] != pytest.approx(1, abs=1e-5)  # other stays fitted it
    assert load_model(tmp_path).provenance["tuning"]["from"] == load_model().name


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sensitivity", "80"], "between 0 and 1"),
        (["--alerts-per-day", "nan"], "above 0"),
        (["--sensitivity", "0.5", "--stays-alerted", "0.1"], "only one goal"),
        (["--model", "nowhere"], "not a usable model folder"),
    ],
)
def test_a_goal_or_a_model_that_makes_no_sense_is_refused(site, tmp_path, options, cause):
    assert cause in tune(site, tmp_path / "out", *options).output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop("onset"), "no onsets"),
        (lambda table: table.head(2000), "at least 10"),
        (lambda table: table.with_columns(age=10), "adult"),
    ],
)
def test_a_cohort_that_cannot_tune_is_refused(site, tmp_path, change, cause):
    change(pl.read_parquet(site)).write_parquet(tmp_path / "changed.parquet")
    assert cause in tune(tmp_path / "changed.parquet", tmp_path / "out").output
