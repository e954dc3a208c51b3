"""What the report says, and does not say, of cohorts that would mislead."""

import re

import pytest

from replay.report import wording
from replay.report.page import render
from tests.replay.by_hand import CALM, HIGH, summary_of


def figures(summary):
    return {name.strip(): value for name, value, _ in wording.key_figures(summary)}


def test_five_stays_give_counts_and_no_figure(cohort_of):
    summary = summary_of(cohort_of([([HIGH] * 4, 3)] + [([CALM] * 4, None)] * 4))
    assert set(figures(summary).values()) == {"too few"}
    assert summary["lead_time"]["median_hours_interval"] is None
    assert summary["discrimination"]["NEWS2"]["model_gain_interval"] is None
    page = render(summary)
    assert "Too few stays for a verdict against NEWS2." in page
    assert "before onset in 1 of 1 septic stay." in page
    assert not re.search('id="(ranking|burden|thresholds)"', page)


@pytest.mark.parametrize("onset", [3, None])
def test_cases_alone_or_controls_alone_give_no_predictive_value(cohort_of, onset):
    summary = summary_of(cohort_of([([HIGH] * 4, onset)] * 20))
    assert summary["ppv"] is None
    assert figures(summary)["PPV, by stay"] == figures(summary)["AUROC"] == "too few"
    assert "<th>PPV</th>" not in render(summary)


def test_hours_with_only_tests_do_not_count_against_news2(read_rows):
    def stays(name, onset, values):
        return [
            {"encounter_id": f"{name}{n}", "time": hour, "onset": onset, **values}
            for n in range(12)
            for hour in range(3)
        ]

    ill, well = {"HR": HIGH, "Resp": 26}, {"HR": 95}
    rows = stays("A", 3, ill) + stays("B", 3, {"Potassium": 4}) + stays("C", None, well)
    summary = summary_of(read_rows(rows))
    assert summary["news2_auroc"] == 1
    assert summary["discrimination"]["NEWS2"]["model_gain"] == 0
    assert (summary["verdict"][0]["cases"], summary["verdict"][0]["caught_share"]) == (12, 1)
    assert any("33% of events have no recent vital sign" in text for text in summary["warnings"])


def test_the_threshold_table_also_gives_the_first_48_hours(cohort_of):
    late = [CALM] * 55 + [HIGH] * 2
    stays = [([HIGH] * 2, 3), (late, 60), (late, None), ([CALM] * 57, None)] * 10
    summary = summary_of(cohort_of(stays))
    (row,) = (row for row in summary["thresholds"] if row["in_use"])
    assert (row["caught_share"], row["controls_alerted_share"]) == (1, 0.5)
    assert row["in_window"] == {"caught_share": 1, "controls_alerted_share": 0}
    assert (summary["on_arrival"]["septic_stays"], summary["later"]["septic_stays"]) == (10, 10)
