import json

import polars as pl
import pytest
from typer.testing import CliRunner

from alerts.site import read_site_policy
from cohort import read_cohort
from model.folder import load_model
from replay.evaluation.evaluation import Evaluation
from replay.runner import replay
from replay.thresholds import evaluate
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
        (["--alerts-per-day", "0.25"], "alerts_per_patient_day", 0.22, 0.25),
        (["--sensitivity", "0.8"], "caught_share", 0.8, 0.82),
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
    assert load_model(tmp_path).settings["ward"].provenance["tuning"]["from"] == load_model().name


def test_diagnoses_tune_each_setting_that_has_enough_stays_and_no_other(site, tmp_path):
    number = pl.col("encounter_id").rank("dense")
    pl.read_parquet(site).with_columns(
        sepsis=pl.col("onset").is_not_null().any().over("encounter_id"),
        setting=pl.when(number < 20).then(pl.lit("icu")).otherwise(pl.lit("emergency")),
    ).drop("onset").write_parquet(data := tmp_path / "diagnoses.parquet")
    result = tune(data, tmp_path, "--controls-alerted", "0.3")
    assert "the icu setting is left as it was" in result.output
    assert "risk is of a sepsis diagnosis" in result.output
    tuned, shipped = load_model(tmp_path).settings, load_model().settings
    for setting in ("ward", "icu"):
        assert tuned[setting].calibration == shipped[setting].calibration
        assert tuned[setting].policy == shipped[setting].policy
    cohort = read_cohort(data)
    evaluation = Evaluation.of_scored(cohort, replay(cohort, open_engine(tmp_path, "cpu")))
    own = evaluation.select((evaluation.cohort.events["setting"] == "emergency").to_numpy())
    assert 0.28 <= own.falsely_alerted[~own.septic].mean() <= 0.3
    assert own.outcomes.calibration_ratio(own.risk) == pytest.approx(1, abs=0.001)
    assert tuned["emergency"].usual_risk == pytest.approx(own.septic.mean())


def test_each_ward_gets_a_threshold_that_meets_the_goal_there(site, tmp_path):
    """The patients of 7B run faster pulses. All is silent, as in a trial before going live."""
    number = pl.col("encounter_id").rank("dense")
    ward = pl.when(number < 20).then(pl.lit("Day unit")).when(number % 2 == 0).then(pl.lit("7B"))
    rows = pl.read_parquet(site).with_columns(ward=ward.otherwise(pl.lit('Bay "A"')))
    faster = pl.when(ward="7B", code="HR").then(12).otherwise(0)
    rows.with_columns(pl.col("value") + faster).write_parquet(data := tmp_path / "wards.parquet")
    given = tmp_path / "given.toml"
    given.write_text("# Our trial\nsilent = true\nthreshold = 0.5\n[wards.7b]\nthreshold = 0.4\n")
    result = tune(data, tmp_path, "--by-ward", "--policy", str(given), "--controls-alerted", "0.2")
    assert "too few stays" in " ".join(result.output.split())
    written = read_site_policy(tmp_path / "policy.toml")
    assert (tmp_path / "policy.toml").read_text().startswith("# Our trial\nsilent = true")
    assert written.for_ward("7B").threshold > written.for_ward('Bay "A"').threshold
    assert written.for_ward("Day unit").threshold is None
    live = written.model_copy(update={"silent": None})
    whole = evaluate(read_cohort(data), load_model(tmp_path), live)
    for name in ("7B", 'Bay "A"'):
        own = whole.select((whole.cohort.events["ward"] == name).to_numpy())
        assert 0.18 <= own.falsely_alerted[~own.septic].mean() <= 0.2


@pytest.mark.parametrize(("goal", "fits"), [(0.3, True), (0.1, False)])
def test_the_screen_counts_in_the_budget(site, tmp_path, goal, fits):
    rows = pl.read_parquet(site)
    controls = rows.filter(pl.col("onset").is_null().all().over("encounter_id"))
    firsts = controls.unique("encounter_id", keep="first", maintain_order=True).gather_every(5)
    signs = {"HR": 92.0, "WBC": 13.0, "Lactate": 2.6}
    added = [firsts.with_columns(code=pl.lit(code), value=value) for code, value in signs.items()]
    others = rows.join(pl.concat(added), on=["encounter_id", "time", "code"], how="anti")
    pl.concat([others, *added]).write_parquet(data := tmp_path / "screened.parquet")
    result = tune(data, tmp_path, "--controls-alerted", str(goal))
    assert ("screen alone is over this budget" in result.output) != fits
    cohort = read_cohort(data)
    evaluation = Evaluation.of_scored(cohort, replay(cohort, open_engine(tmp_path, "cpu")))
    assert evaluation.in_time(evaluation.screened)[~evaluation.septic].mean() > 0.15
    assert (evaluation.falsely_alerted[~evaluation.septic].mean() <= goal) == fits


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
