import numpy as np
import pytest
from scipy.special import expit

from model.measures import Outcomes
from model.training.calibrate import calibrate, usual_and_deciles
from replay.evaluation.evaluation import SiteScore
from replay.report import wording
from replay.report.page import render
from tests.replay.by_hand import CALM, HIGH, summary_of

FEVER = {"HR": 95, "Temp": 39.0, "Resp": 22, "SBP": 120, "Lactate": 3.0}  # meets the screen
BREATHLESS = {"HR": CALM, "Resp": 26, "O2Sat": 90}  # NEWS2 of 6


def visits(*kinds):
    """Each kind is a count, whether it is septic, and its hourly sets of values."""
    stays = [(septic, sets) for count, septic, *sets in kinds for _ in range(count)]
    return [
        {"encounter_id": f"V{n:03}", "time": hour, "sepsis": septic, "sex": "F", **values}
        for n, (septic, sets) in enumerate(stays)
        for hour, values in enumerate(sets)
    ]


def test_diagnoses_worked_out_by_hand(read_rows, no_doubts):
    calm, high = {"HR": CALM}, {"HR": HIGH}
    rows = visits(
        (8, True, high, high),
        (4, True, calm, high),
        (3, True, FEVER),
        (5, True, BREATHLESS),
        (2, False, calm, high),
        (4, False, BREATHLESS),
        (34, False, calm),
    )
    summary = summary_of(read_rows(rows, setting="emergency"), "diagnosis")
    assert (summary["outcome"], summary["labelled"]) == ("diagnosis", False)
    assert "lead_time" not in summary
    assert (summary["caught_share"], summary["controls_alerted_share"]) == (15 / 20, 2 / 40)
    assert summary["ppv"] == 15 / 17
    assert {name: own["caught"] for name, own in summary["sources"].items()} == {
        "model": 12,
        "screen": 3,
    }
    # By each stay's highest pulse: 12 cases tie with 2 controls, 3 beat 38, and 5 tie with 38.
    assert summary["auroc"] == pytest.approx((12 * 39 + 3 * 38 + 5 * 19) / (20 * 40))
    mean_risks = 8 * 0.13 + 6 * 0.095 + 3 * 0.095 + 43 * 0.06
    assert summary["calibration"]["predicted_over_observed"] == pytest.approx(mean_risks / 20)
    first = summary["first_set"]
    assert (first["caught_share"], first["controls_alerted_share"]) == (11 / 20, 0)

    (verdict,) = summary["verdict"]
    assert (verdict["cutoff"], verdict["controls_alerted_share"]) == (5, 4 / 40)
    assert (verdict["caught_share"], verdict["engine_caught_share"]) == (5 / 20, 15 / 20)
    assert verdict["result"] == "better"  # 15 that only we catch, against 5
    (women,) = summary["groups"]["sex"]["shown"]
    assert (women["caught_share"], women["news2"]["caught_share"]) == (15 / 20, 5 / 20)
    assert "risk is of a sepsis diagnosis in this stay" in render(summary)


@pytest.mark.parametrize(
    ("septic", "words"),
    [
        ({"HR": CALM}, "No clear difference from NEWS2."),
        ({"HR": HIGH}, "Better than NEWS2."),
        (BREATHLESS, "Worse than NEWS2."),
    ],
)
def test_the_report_opens_with_the_verdict(read_rows, septic, words):
    summary = summary_of(read_rows(visits((12, True, septic), (12, False, {"HR": CALM}))))
    assert wording.verdicts(summary)[0][0] == words
    page = render(summary)
    assert page.index(words) < page.index("The engine alerted")
    assert summary["calibration"] is None  # this engine's risk is of an onset


def test_a_screen_over_budget_is_left_out_of_the_verdict_and_that_is_said(read_rows):
    mild = FEVER | {"Temp": 38.5, "Resp": 16}
    rows = visits((12, True, {"HR": HIGH}), (6, False, mild), (6, False, {"HR": CALM}))
    assert "without the screen" in wording.verdicts(summary_of(read_rows(rows)))[0][1]


@pytest.mark.parametrize(("cutoff", "shown", "result"), [(50, 50, "unclear"), (None, 70, "better")])
def test_a_sites_own_score_gets_a_verdict_too(read_rows, cutoff, shown, result):
    rows = visits(
        (12, True, {"HR": HIGH, "Index": 50}),
        (2, False, {"HR": HIGH, "Index": 70}),
        (1, False, {"HR": CALM, "Index": 50}),
        (12, False, {"HR": CALM, "Index": 10}),
        (5, True, {"HR": HIGH}),  # which the score never saw
    )
    summary = summary_of(read_rows(rows, score="index"), site_score=SiteScore("index", cutoff))
    own = summary["verdict"][1]
    assert (own["score"], own["cases"]) == ("Your index", 12)
    assert (own["cutoff"], own["result"]) == (shown, result)


def test_each_setting_is_judged_by_its_own_threshold(read_rows):
    ward, icu = ({"HR": HIGH, "setting": setting} for setting in ("ward", "icu"))
    rows = visits((11, True, ward), (11, True, icu), (11, False, icu, ward), (11, False, ward))
    summary = summary_of(read_rows(rows))
    assert {name: (own["stays"], own["pages"]) for name, own in summary["settings"].items()} == {
        "ward": (33, 33),
        "icu": (22, 0),
    }
    by_start = {row["name"]: row["caught_share"] for row in summary["groups"]["setting"]["shown"]}
    assert by_start == {"icu": 0, "ward": 1}
    assert summary["thresholds"][0]["caught_share"] == 1  # at half of each


def test_a_diagnosis_counts_once_however_long_its_stay():
    stay = np.array([0] * 97 + [1, 2, 3])
    outcomes = Outcomes.of_diagnoses(stay, np.arange(100.0), np.array([True, False, False, False]))
    fitted = calibrate(np.zeros(100), outcomes, unseen=True)
    assert expit(fitted.intercept) == pytest.approx(0.25, abs=1e-5)
    assert usual_and_deciles(np.zeros(100), outcomes)[0] == pytest.approx(0.25)
    # The septic stay's one high score, on its fourth day, outranks two of three controls.
    assert outcomes.auroc(np.array([0] * 96 + [2, 1, 1, 3])) == pytest.approx(2 / 3)
