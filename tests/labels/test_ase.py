"""Simulated cases, each built from one rule of the CDC's toolkit. None is the toolkit's own."""

import pytest


def on(day, hour=12):
    return 24 * (day - 1) + hour


def given(drug, *days):
    return [(on(day), "Antibiotic", 1, drug) for day in days]


CULTURE = (on(6, 10), "BloodCulture", 1)
LACTATE = (on(6, 11), "Lactate", 2.0)
PRESUMED = [CULTURE, *given("cefepime IV", 6, 7, 8, 9)]


@pytest.mark.parametrize(
    ("doses", "days"),
    [
        pytest.param(given("cefepime IV", 6, 7, 8, 9), 4, id="four days"),
        pytest.param(given("cefepime IV", 6, 7, 8), None, id="three days"),
        pytest.param(given("cefepime IV", 4, 5, 6, 7), 4, id="from two days before"),
        pytest.param(given("cefepime IV", 8, 9, 10, 11), 4, id="from two days after"),
        pytest.param(given("cefepime IV", 9, 10, 11, 12), None, id="too late"),
        pytest.param(given("cefepime IV", *range(3, 12)), None, id="not new"),
        pytest.param(given("cefepime IV", 3, 6, 7, 8, 9), 4, id="new after two days without"),
        pytest.param(given("cefepime IV", 3, 5, 6, 7, 8), None, id="not new after one"),
        pytest.param(given("vancomycin IV", 6, 8, 10), 5, id="every other day"),
        pytest.param(given("vancomycin IV", 6, 9, 10), None, id="a gap of two days"),
        pytest.param(given("Zosyn IV", 6, 7) + given("Cipro PO", 8, 9), 4, id="stepped down"),
        pytest.param(given("Zosyn IV", 6, 7) + given("Cipro PO", 9, 10), None, id="a gap between"),
        pytest.param(given("levofloxacin PO", 6, 7, 8, 9), None, id="only by mouth"),
        pytest.param(
            given("Cipro PO", 5, 6) + given("ceftriaxone IM", 7, 8), 4, id="then injected"
        ),
        pytest.param(
            given("levofloxacin PO", 2, 3, 4, 5) + given("Levaquin IV", 6, 7, 8, 9),
            None,
            id="another route is not another drug",
        ),
        pytest.param(
            given("vancomycin PO", 2, 3, 4, 5) + given("vancomycin IV", 6, 7, 8, 9),
            4,
            id="but for vancomycin",
        ),
        pytest.param(
            given("cefazolin IV", *range(1, 12)) + given("meropenem IV", 6, 7),
            None,
            id="an old drug does not prolong a new one",
        ),
    ],
)
def test_qualifying_antimicrobial_days(verdict, doses, days):
    found = verdict("ase", [CULTURE, LACTATE, *doses])
    assert (found["antimicrobial_days"], found["onset"] is None) == (days, days is None)


@pytest.mark.parametrize(
    ("disposition", "day", "is_event"),
    [
        ("Expired", 7, True),
        ("hospice", 8, True),
        ("acute care hospital", 8, True),
        ("died", 9, False),
        ("home", 7, False),
        ("long term acute care hospital", 7, False),
    ],
)
def test_fewer_days_do_if_they_last_until_care_ends(verdict, disposition, day, is_event):
    facts = {"disposition": disposition, "discharge_time": f"2024-03-{3 + day:02} 15:00"}
    found = verdict("ase", [CULTURE, LACTATE, *given("cefepime IV", 6, 7)], facts)
    assert (found["onset"] is not None) == is_event


def test_comfort_care_ends_care_too(verdict):
    found = verdict("ase", [CULTURE, LACTATE, *given("cefepime", 6), (on(7), "ComfortCare", 1)])
    assert found["evidence"] == "blood culture; 1 antimicrobial day, to the end of care; lactate"


def pressor(drug, start, end):
    return [(start, "Vasopressor", 1, drug), (end, "Vasopressor", 0, drug)]


def ventilated(start, end):
    return [(start, "Ventilated", 1), (end, "Ventilated", 0)]


def changes(code, first, second):
    return [(on(5), code, first), (on(7), code, second)]


@pytest.mark.parametrize(
    ("rows", "dysfunction"),
    [
        ([(on(8, 23), "Lactate", 2)], "lactate"),
        ([(on(9, 0), "Lactate", 9), (on(6), "Lactate", 1.9)], None),
        (pressor("phenylephrine", on(7), on(8)), "vasopressor"),
        (pressor("dobutamine", on(7), on(8)), None),
        (pressor("Levophed", on(2), on(3)) + pressor("norepinephrine", on(4), on(5)), None),
        (pressor("Levophed", on(2), on(9)) + pressor("vasopressin", on(6), on(7)), "vasopressor"),
        (ventilated(on(1), on(4)) + ventilated(on(6), on(9)), "ventilation"),
        (ventilated(on(1), on(5)) + ventilated(on(6), on(9)), None),
        (changes("Creatinine", 0.9, 1.8), "creatinine"),
        (changes("Creatinine", 1, 1.9), None),
        (changes("Bilirubin_total", 1, 2), "bilirubin"),
        (changes("Bilirubin_total", 0.5, 1.9), None),
        (changes("Bilirubin_total", 3, 5), None),
        (changes("Platelets", 198, 99), "platelets"),
        (changes("Platelets", 400, 100), None),
        (changes("Platelets", 99, 20), None),
    ],
)
def test_organ_dysfunction(verdict, rows, dysfunction):
    assert verdict("ase", PRESUMED + rows)["dysfunctions"] == dysfunction


def test_creatinine_does_not_count_in_end_stage_renal_disease(verdict):
    found = verdict("ase", PRESUMED + changes("Creatinine", 3, 8), {"esrd": 1})
    assert found["evidence"] == "presumed infection, but no organ dysfunction"


def test_a_community_onset_takes_its_baseline_from_the_whole_stay(verdict):
    rows = [(on(1, 9), "Creatinine", 2.2), (on(1, 10), "BloodCulture", 1), (on(9), "Creatinine", 1)]
    found = verdict("ase", rows + given("cefepime IV", 1, 2, 3, 4))
    assert (found["onset"], found["community_onset"]) == (9, True)


def test_a_hospital_onset_takes_its_baseline_from_the_window(verdict):
    rows = [*PRESUMED, (on(1), "Creatinine", 1), *changes("Creatinine", 2, 2.4)]
    assert verdict("ase", rows)["onset"] is None
    found = verdict("ase", [*rows, (on(5, 3), "Lactate", 4)])
    assert (found["onset"], found["community_onset"]) == (on(5, 3), False)


@pytest.mark.parametrize(("zone", "days"), [("UTC", 4), ("America/Chicago", None)])
def test_days_are_those_of_the_hospitals_clocks(verdict, zone, days):
    doses = [*given("cefepime IV", 6, 7, 8), (on(9, 2), "Antibiotic", 1, "cefepime IV")]
    found = verdict("ase", [CULTURE, LACTATE, *doses], timezone=zone)
    assert found["antimicrobial_days"] == days
