import polars as pl
import pytest
from typer.testing import CliRunner

from cohort import read_cohort
from model.folder import load_model
from model.train import app
from model.training import recipe
from replay.evaluation.evaluation import Evaluation
from replay.runner import replay
from stream.engine.loading import open_engine
from tests.model.cohorts import write_irregular_cohort


@pytest.fixture(autouse=True)
def few_simulated_stays(monkeypatch):
    monkeypatch.setattr(recipe, "_SIMULATED_STAYS", 200)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return read_cohort(write_irregular_cohort(tmp_path_factory.mktemp("u") / "u.parquet", 200, 1))


def train(data, out, *options):
    return CliRunner().invoke(app, [str(data), "--out", str(out), *options])


def measure(cohort, folder):
    evaluation = Evaluation.of_scored(cohort, replay(cohort, open_engine(folder, "cpu")))
    return evaluation.outcomes.auroc(evaluation.replayed.risk), evaluation.falsely_alerted.mean()


def test_a_small_irregular_cohort_gives_a_model_that_works_on_other_stays(
    irregular_file, unseen, tmp_path
):
    assert train(irregular_file, tmp_path, "--epochs", "6").exit_code == 0
    model = load_model(tmp_path).settings["ward"]
    assert model.provenance["stays"] == 299  # without the child
    assert set(model.network.features.deciles) == {"HR", "Temp", "Resp", "SBP", "GCS", "Magnesium"}
    auroc, falsely_alerted = measure(unseen, tmp_path)
    assert auroc > 0.9
    assert falsely_alerted < 0.3


def test_fine_tuning_learns_what_the_shipped_model_lacks(irregular_file, unseen, tmp_path):
    train(irregular_file, tmp_path, "--start-from", "shipped", "--epochs", "4")
    assert load_model(tmp_path).settings["ward"].provenance["started_from"] == load_model().name
    assert measure(unseen, tmp_path)[0] > measure(unseen, None)[0] + 0.03


def test_the_seed_decides_the_model(irregular_file, tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        train(irregular_file, tmp_path / name, "--epochs", "1", "--seed", seed)
    a, b, c = (load_model(tmp_path / name).name for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table.drop("onset"), [], "no onsets"),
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
