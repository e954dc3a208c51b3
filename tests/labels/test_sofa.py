"""SOFA against the table that the Sepsis-3 paper reprints (Singer and others, 2016, Table 1)."""

import pytest

from chart.clock import HOUR_MS
from cohort.labels.conventions import Site
from cohort.labels.record import records
from cohort.labels.sofa import ORGANS, Sofa


@pytest.fixture
def points(simulated):
    """The organs that score in each of these stays at this hour."""

    def points(stays, hour):
        cohort = simulated({f"{n:03}": [*rows, (99, "HR", 70)] for n, rows in enumerate(stays)})
        scores = [Sofa(r).at([r.start_ms + hour * HOUR_MS])[:, 0] for r in records(cohort, Site())]
        return [{o: p for o, p in zip(ORGANS, s, strict=True) if p} for s in scores[: len(stays)]]

    return points


@pytest.mark.parametrize(
    ("organ", "code", "expected"),
    [
        ("coagulation", "Platelets", {150: 0, 149: 1, 100: 1, 99: 2, 50: 2, 49: 3, 20: 3, 19: 4}),
        ("liver", "Bilirubin_total", {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 5.9: 2, 6: 3, 11.9: 3, 12: 4}),
        ("cns", "GCS", {15: 0, 14: 1, 13: 1, 12: 2, 10: 2, 9: 3, 6: 3, 5: 4}),
        ("renal", "Creatinine", {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 3.4: 2, 3.5: 3, 4.9: 3, 5: 4}),
        ("cardiovascular", "MAP", {70: 0, 69: 1}),
        ("cardiovascular", "DopamineRate", {0: 0, 5: 2, 5.1: 3, 15: 3, 15.1: 4}),
        ("cardiovascular", "DobutamineRate", {1: 2, 20: 2}),
        ("cardiovascular", "NorepinephrineRate", {0.01: 3, 0.1: 3, 0.11: 4}),
        ("cardiovascular", "EpinephrineRate", {0.1: 3, 0.11: 4}),
    ],
)
def test_each_limit_of_the_table(points, organ, code, expected):
    found = points([[(1, code, value)] for value in expected], hour=3)
    assert found == [{organ: each} if each else {} for each in expected.values()]


@pytest.mark.parametrize(
    ("ventilated", "expected"), [(1, [0, 1, 1, 2, 2, 3, 3, 4]), (0, [0, 1, 1, 2, 2, 2, 2, 2])]
)
def test_three_and_four_respiratory_points_need_support(points, ventilated, expected):
    ratios = [400, 399, 300, 299, 200, 199, 100, 99]
    stays = [[(1, "Ventilated", ventilated), (1, "FiO2", 50), (2, "PaO2", r / 2)] for r in ratios]
    assert [each.get("respiration", 0) for each in points(stays, hour=3)] == expected


def test_a_blood_gas_needs_a_recent_fio2_or_room_air(points):
    gas = (6, "PaO2", 60)
    stays = [[gas], [(1, "FiO2", 60), gas], [(5, "OnOxygen", 0), gas], [(5, "O2Flow", 4), gas]]
    assert points(stays, hour=6) == [{}, {}, {"respiration": 2}, {}]


def test_an_organ_scores_its_worst_for_a_day(points):
    stay = [[(1, "GCS", 8), (2, "GCS", 15)]]
    assert [points(stay, hour)[0] for hour in (0, 1, 24, 25)] == [{}, {"cns": 3}, {"cns": 3}, {}]


def test_a_mean_pressure_is_worked_out_only_where_none_is_charted(points):
    cuff = [(1, "SBP", 90), (1, "DBP", 50)]
    assert points([cuff, [*cuff, (1, "MAP", 71)]], hour=2) == [{"cardiovascular": 1}, {}]


def test_vasopressors_with_no_rate_get_their_least_points(points):
    names = ["Levophed 4 mg/250 mL", "dopamine", "", "phenylephrine"]
    found = points([[(1, "Vasopressor", 1, name)] for name in names], hour=3)
    assert [each.get("cardiovascular", 0) for each in found] == [3, 2, 2, 0]


def test_a_dose_counts_only_if_it_runs_for_an_hour(points):
    rate = "NorepinephrineRate"
    brief = [(1, rate, 0.3), (1.5, rate, 0)]
    peak = [(1, rate, 0.05), (2, rate, 0.3), (2.5, rate, 0.05)]
    assert points([brief, peak], hour=5) == [{}, {"cardiovascular": 3}]


def test_the_end_of_one_vasopressor_does_not_end_another(points):
    both = [(1, "Vasopressor", 1, "noradrenaline"), (1, "Vasopressor", 1, "vasopressin")]
    stays = [[*both, (5, "Vasopressor", 0, drug)] for drug in ("vasopressin", "Levophed", "")]
    assert points(stays, hour=40) == [{"cardiovascular": 3}, {}, {}]


def test_urine_is_judged_only_over_a_whole_day(points):
    stays = [[(hour, "UrineOutput", ml) for hour in range(1, 27)] for ml in (8, 20, 21)]
    assert points(stays, hour=24) == [{}, {}, {}]
    assert points(stays, hour=25) == [{"renal": 4}, {"renal": 3}, {}]


def test_urine_that_goes_uncharted_is_not_oliguria(points):
    stay = [(1, "UrineOutput", 100), (2, "UrineOutput", 100), (60, "UrineOutput", 50)]
    assert [points([stay], hour) for hour in (25, 60)] == [[{}], [{}]]
