"""The summary's figures, on cases worked out by hand and against scikit-learn."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from replay.evaluation import ranking
from replay.evaluation.evaluation import Evaluation
from replay.evaluation.ranking import Ranking
from replay.evaluation.resampling import Resampler, interval
from replay.runner import replay
from tests.replay.by_hand import CALM, HIGH, HIGHER, engine, summary_of


def test_a_cohort_worked_out_by_hand(cohort_of):
    stays = [
        ([CALM] * 2 + [HIGH] * 3 + [HIGHER] * 8, 8),  # caught 6 h ahead, then escalated
        ([CALM] * 7 + [HIGH] * 6, 8),  # caught 1 h ahead
        ([CALM] * 8 + [HIGH] * 5, 8),  # alerted at onset, which is too late
        ([CALM] * 13, 8),  # missed
        ([HIGH, CALM, CALM, CALM, HIGH] + [CALM] * 8, None),  # raised and cleared twice
        *[([CALM] * 13, None)] * 4,
        ([HIGHER] * 13, 8),  # a child
    ]
    summary = summary_of(cohort_of(stays, age=[50] * 9 + [12]))
    assert (summary["stays"], summary["scored_stays"], summary["septic_stays"]) == (10, 9, 4)
    assert summary["alerts"] == {"raised": 5, "escalated": 1, "cleared": 2}
    assert (summary["caught_share"], summary["alerted_only_after_onset"]) == (2 / 4, 1)
    assert summary["controls_alerted_share"] == 1 / 5
    assert summary["alerts_per_patient_day"] == 6 / (9 * 0.5)
    assert (summary["ppv"], summary["episode_ppv"]) == (2 / 3, 2 / 4)
    assert summary["number_needed_to_evaluate"] == 1.5
    lead = summary["lead_time"]
    assert [lead[f"{n}_hours"] for n in ("lower_quartile", "median", "upper_quartile")] == [
        2.25,
        3.5,
        4.75,
    ]
    assert [mark["share_of_septic"] for mark in lead["at_least"]] == [0.5, 0.25, 0.25, 0.25]
    assert [mark["share_of_caught"] for mark in lead["at_least"]] == [1, 0.5, 0.5, 0.5]
    # 16 positive events: 3 HIGHER, 2 HIGH, 11 CALM. 81 negative: 4 HIGH, 77 CALM.
    assert summary["auroc"] == pytest.approx((3 * 81 + 2 * (77 + 2) + 11 * 77 / 2) / (16 * 81))

    by_threshold = {round(row["threshold"], 3): row for row in summary["thresholds"]}
    for name in ("caught_share", "controls_alerted_share", "ppv", "alerts_per_patient_day"):
        assert by_threshold[0.1][name] == summary[name]
    assert (by_threshold[0.2]["caught_share"], by_threshold[0.2]["median_lead_hours"]) == (0.25, 3)
    # A pulse of 130 gives one SIRS point; with no more controls alerted, the model catches two.
    sirs = next(row for row in summary["equal_burden"]["cutoffs"] if row["score"] == "SIRS")
    assert (sirs["cutoff"], sirs["controls_alerted_share"]) == (1, 0.2)
    assert (sirs["caught_share"], sirs["model_caught_share"]) == (0.5, 0.5)
    assert set(summary["examples"]) == {"caught", "missed", "falsely_alerted"}


def test_an_alert_that_cleared_days_before_onset_is_told_apart(cohort_of):
    summary = summary_of(cohort_of([([HIGH] + [CALM] * 70, 70), ([HIGH], 70)]))
    assert (summary["caught_share"], summary["caught_in_last_day_share"]) == (1, 0.5)


@pytest.mark.parametrize(
    "stays",
    [
        [([CALM], None)],
        [([HIGH], None)],
        [([HIGH], 2)],
        [([CALM], -5), ([HIGH], 500)],
        [([CALM] * 3, 2), ([CALM], None)],
    ],
)
def test_cohorts_too_small_to_measure_still_get_a_report(cohort_of, stays):
    summary = summary_of(cohort_of(stays))
    assert any("too small" in warning for warning in summary["warnings"])


def test_a_cohort_of_children_gets_a_report(cohort_of):
    assert summary_of(cohort_of([([HIGH], 2)], age=[3]))["scored_stays"] == 0


def test_short_control_records_are_warned_of(cohort_of):
    def warned(control_hours):
        stays = [([CALM] * 40, 30)] * 5 + [([CALM] * control_hours, None)] * 40
        return any("end much earlier" in text for text in summary_of(cohort_of(stays))["warnings"])

    assert warned(10)
    assert not warned(40)


def test_small_groups_are_neither_shown_nor_named(cohort_of):
    stays = [([CALM, HIGH], 3), ([CALM, CALM], None)] * 22
    wards = ["Large"] * 22 + ["Tiny"] * 20 + ["Rare"] * 2
    summary = summary_of(cohort_of(stays, ward=wards, team=["Red"] * 42 + ["Rare"] * 2))
    ward, team = summary["groups"]["ward"], summary["groups"]["team"]
    assert [row["name"] for row in ward["shown"]] == ["Large", "Smaller groups together"]
    assert ([row["stays"] for row in team["shown"]], team["withheld"]) == ([42], 1)
    assert "Rare" not in str(summary)


@pytest.mark.parametrize("decimals", [0, 6])
def test_ranking_agrees_with_scikit_learn(decimals):
    random = np.random.default_rng(1)
    positive = random.random(5000) < 0.1
    scores = (random.normal(size=5000) + positive).round(decimals)
    ranked = Ranking(scores, positive)
    assert ranked.auroc == pytest.approx(roc_auc_score(positive, scores))
    assert ranked.average_precision == pytest.approx(average_precision_score(positive, scores))
    curve = ranked.curves()
    theirs = set(zip(*roc_curve(positive, scores, drop_intermediate=False)[:2], strict=True))
    assert set(zip(curve["false_positive_rate"], curve["recall"], strict=True)) <= theirs


def test_calibration_and_auroc_agree_with_their_other_sources(cohort_of):
    random = np.random.default_rng(2)
    stays = [(random.uniform(40, 200, 60).round(1), 45 if n % 2 else None) for n in range(40)]
    cohort = cohort_of(stays)
    evaluation = Evaluation(cohort, replay(cohort, engine()))
    outcomes, risk = evaluation.outcomes, evaluation.replayed.risk
    bins = ranking.calibration(evaluation, Resampler(40))["bins"]
    observed, predicted = calibration_curve(
        outcomes.positive[outcomes.judged], risk[outcomes.judged], n_bins=10, strategy="quantile"
    )
    assert [row["observed"] for row in bins] == pytest.approx(observed, abs=1e-3)
    assert [row["predicted"] for row in bins] == pytest.approx(predicted, abs=1e-3)
    assert summary_of(cohort)["auroc"] == pytest.approx(outcomes.auroc(risk))


def test_intervals_resample_stays_and_not_events():
    random = np.random.default_rng(3)
    positive = np.arange(400) < 100
    scores, resampler = random.normal(size=400) + positive, Resampler(400)

    def bounds(copies):
        stay = np.repeat(np.arange(400), copies)
        return interval(Ranking(scores[stay], positive[stay]).resampled_auroc(stay, 400, resampler))

    draws = random.integers(400, size=(300, 400))
    plain = interval(np.array([roc_auc_score(positive[d], scores[d]) for d in draws]))
    assert bounds(1) == pytest.approx(plain, abs=0.015)
    assert bounds(20) == pytest.approx(bounds(1))


def test_intervals_of_shares_and_medians():
    resampler, everyone = Resampler(400), np.ones(400, bool)
    # The binomial's own: 25% give or take 1.96 * sqrt(0.25 * 0.75 / 400).
    assert resampler.ratio(np.arange(400) < 100, everyone) == pytest.approx(
        [0.208, 0.292], abs=0.01
    )
    assert resampler.ratio(~everyone, everyone) == pytest.approx([0, 0.0092], abs=1e-4)
    assert resampler.median(np.arange(400.0)) == pytest.approx([180, 219], abs=4)
