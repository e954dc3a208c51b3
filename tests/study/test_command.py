from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from replay.study import runner
from replay.study.__main__ import app
from replay.study.interpretation import by_time, by_value
from replay.study.methods import FITTED, METHODS, OURS, PAPER
from replay.study.settings import Settings
from replay.study.tables import compare

SMALL = Settings(width=4, epochs=1, trees=5, splits=1)


def study(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def out(stays_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out") / "study"
    result = study(stays_file, "--out", folder, "--quick", "--splits", 2, "--by", "ward")
    assert result.exit_code == 0, result.output
    return folder


def test_every_method_is_run_and_those_that_learn_find_a_plain_signal(out):
    areas = {row["method"]: row for row in pl.read_csv(out / "auc.csv").iter_rows(named=True)}
    assert len(areas) == 14
    assert pl.read_csv(out / "auc.csv").columns[:3] == ["method", "case1", "case2"]
    for row in areas.values():
        assert row["case1_low"] <= row["case1"] <= row["case1_high"]
    assert all(areas[name][case] > 0.8 for name in FITTED for case in ("case1", "case2"))
    assert areas["Record length"]["case2_low"] < 0.5 < areas["Record length"]["case2_high"]
    assert areas["qSOFA"]["partial"] == "consciousness"
    assert areas[OURS]["partial"] is None
    assert "too few to rank the methods" in (out / "report.md").read_text()
    assert pl.read_csv(out / "ablations.csv")["case1"][-1] == areas[PAPER]["case1"]


def test_small_groups_are_withheld_and_a_groups_name_stays_text(out):
    groups = set(pl.read_csv(out / "subgroups.csv")["group"])
    assert {group for group in groups if "small" in group or "=" in group} == {"By ward: =1+1|<b>"}
    assert r"| By ward: \=1\+1\|\<b\> |" in (out / "report.md").read_text()
    assert out.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["figure4.svg", "figure5.svg"])
def test_a_figure_is_an_svg_file_with_points(out, name):
    assert len(ElementTree.parse(out / name).findall(".//{*}circle")) > 10


def test_an_interrupted_study_resumes_to_the_same_results(cohort, tmp_path, monkeypatch):
    task, ran = runner.build_tasks(cohort, SMALL)[0], []
    whole = runner.run_task(task, SMALL, tmp_path / "whole", lambda _: None)
    for name, method in list(METHODS.items()):
        monkeypatch.setitem(METHODS, name, lambda t, m=method, n=name: ran.append(n) or m(t))

    def interrupt(_):
        if len(ran) == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runner.run_task(task, SMALL, tmp_path / "cut", interrupt)
    (half_written,) = (tmp_path / "cut").glob("*/9-0.npz")
    half_written.write_bytes(half_written.read_bytes()[:100])
    ran.clear()
    resumed = runner.run_task(task, SMALL, tmp_path / "cut", lambda _: None)
    assert ran == list(METHODS)[9:]
    assert all(np.array_equal(resumed.scores[name], whole.scores[name]) for name in METHODS)

    ran.clear()
    other = runner.build_tasks(cohort.take(np.arange(400)), SMALL)[0]
    runner.run_task(other, SMALL, tmp_path / "cut", lambda _: None)
    assert ran == list(METHODS)

    row = compare([whole, whole], ["SIRS"], "MEWS").row(0, named=True)
    sirs, mews = (roc_auc_score(whole.labels, whole.scores[name]) for name in ("SIRS", "MEWS"))
    assert (row["case1"], row["case1_lead"]) == pytest.approx((sirs, sirs - mews))


def test_the_figures_average_over_records():
    rows = [
        (record, age, variable, 60.0 + 40 * age, effect, effect / 2 * (1 if record < 20 else 9))
        for record in range(40)
        for age, variable, effect in [(0, 0, 1.0), (0, 2, 0.5), (1, 0, 0.5)]
    ]
    rows[:3] = [(0, 0, 1, 90.0, -1.0, -1000.0)]  # a missed case, whose rates have no bound
    names = ["record", "age_hours", "variable", "value", "effect", "rate"]
    traced, labels = pl.DataFrame(rows, names, orient="row"), np.arange(40) < 20
    assert by_time(traced, labels).select("rate", "even_rate").rows() == [(0.75, 0.5), (0.25, 0.5)]
    assert by_value(traced, labels).select("variable", "value", "effect", "influence").rows() == [
        ("HR", 60, 1, 0.75),
        ("HR", 100, 0.5, 0.75),
        ("Temp", 60, 0.5, 0.25),
    ]


def test_a_cohort_without_onsets_is_refused(stays_file, tmp_path):
    pl.read_parquet(stays_file).drop("onset").write_parquet(tmp_path / "bare.parquet")
    result = study(tmp_path / "bare.parquet", "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "no onsets" in result.output
    assert not (tmp_path / "out").exists()
