import polars as pl
import pytest
from typer.testing import CliRunner

from cohort import read_cohort
from cohort.options import ReadOptions
from model.folder import load_model
from model.train import app
from replay.evaluation.evaluation import Evaluation
from replay.runner import replay
from stream.engine.loading import open_engine
from tests.model.cohorts import write_irregular_cohort
from tests.support.patients import WELL, run_engine, vitals


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_irregular_cohort(tmp_path_factory.mktemp("u") / "u.parquet", 200, 1)


def train(data, out, *options):
    return CliRunner().invoke(app, [str(data), "--out", str(out), *options])


def measure(unseen, setting, folder):
    cohort = read_cohort(unseen, ReadOptions(setting=setting))
    evaluation = Evaluation.of_scored(cohort, replay(cohort, open_engine(folder, "cpu")))
    risks, upper = evaluation.replayed.risk, load_model(folder).settings[setting].policy["upper"]
    return evaluation.outcomes.auroc(risks), evaluation.outcomes.reaching(risks, upper)[1]


@pytest.mark.parametrize("setting", ["ward", "icu"])
def test_a_small_irregular_cohort_gives_a_model_that_works_on_other_stays(
    irregular_file, unseen, setting, tmp_path
):
    assert train(irregular_file, tmp_path, "--epochs", "6", "--setting", setting).exit_code == 0
    model, shipped = load_model(tmp_path).settings, load_model().settings
    assert model[setting].provenance["stays"] == 299  # without the child
    read = set(model[setting].network.features.deciles)
    assert read == {"HR", "Temp", "Resp", "SBP", "GCS", "Magnesium"}
    assert model["emergency"].provenance == shipped["emergency"].provenance
    auroc, falsely_alerted = measure(unseen, setting, tmp_path)
    assert auroc > 0.9
    assert falsely_alerted < 0.3


@pytest.mark.parametrize("setting", ["emergency", "ward", "icu"])
def test_fine_tuning_learns_what_the_shipped_model_lacks(irregular_file, unseen, setting, tmp_path):
    train(
        irregular_file, tmp_path, "--start-from", "shipped", "--epochs", "4", "--setting", setting
    )
    assert load_model(tmp_path).settings[setting].provenance["started_from"] == load_model().name
    assert measure(unseen, setting, tmp_path)[0] > measure(unseen, setting, None)[0] + 0.03


@pytest.mark.parametrize("options", [[], ["--start-from", "shipped"]])
def test_diagnoses_train_each_setting_that_has_enough_stays(irregular_file, options, tmp_path):
    stay = pl.col("encounter_id").str.slice(1).cast(int)
    setting = pl.when(stay < 9).then(pl.lit("ward")).when(stay < 150).then(pl.lit("icu"))
    table = pl.read_parquet(irregular_file).with_columns(
        sepsis=pl.col("onset").is_not_null(), setting=setting.otherwise(pl.lit("emergency"))
    )
    table.drop("onset").write_parquet(data := tmp_path / "diagnoses.parquet")
    result = train(data, tmp_path / "out", "--epochs", "2", *options)
    assert "The ward model is left as it was" in result.output
    model = load_model(tmp_path / "out").settings
    assert [model[name].provenance["stays"] for name in ("icu", "emergency")] == [141, 150]
    assert (model["icu"].outcome, model["emergency"].usual_risk) == (
        "diagnosis",
        pytest.approx(0.2),
    )
    assert model["ward"].policy == load_model().settings["ward"].policy


def test_a_ward_model_that_learns_tests_still_takes_no_fright_at_normal_ones(
    irregular_file, tmp_path
):
    train(irregular_file, tmp_path, "--start-from", "shipped", "--epochs", "2")
    engine = open_engine(tmp_path, "cpu")
    results = [{}, {"Magnesium": 2.2, "GCS": 15}, {"Magnesium": 3}, {"Magnesium": 3.6}]
    without, normal, high, higher = (
        run_engine([vitals("E", 0, WELL | result)], engine=engine)[0][0] for result in results
    )
    assert normal == pytest.approx(without, rel=1e-5)
    assert normal < high < higher


def test_the_seed_decides_the_model(irregular_file, tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        train(irregular_file, tmp_path / name, "--epochs", "1", "--seed", seed)
    a, b, c = (load_model(tmp_path / name).name for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table.drop("onset"), [], "no onsets or diagnoses"),
        (lambda table: table.head(600), [], "at least 5"),
        (lambda table: table.filter(pl.col("onset").is_not_null()), [], "and 0"),
        (lambda table: table.with_columns(age=10), [], "adult"),
        (lambda table: table, ["--start-from", "nowhere"], "not a usable model folder"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(irregular_file, tmp_path, change, options, cause):
    change(pl.read_parquet(irregular_file)).write_parquet(tmp_path / "changed.parquet")
    result = train(tmp_path / "changed.parquet", tmp_path / "out", *options)
    assert isinstance(result.exception, SystemExit)
    assert cause in result.output
