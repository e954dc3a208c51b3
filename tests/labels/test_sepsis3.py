"""Simulated cases, built from the published rules. The papers give no patients of their own."""

import pytest

from chart.errors import UnusableError

SUSPECTED = [(100, "BloodCulture", 1), (101, "Antibiotic", 1, "ceftriaxone IV")]


@pytest.mark.parametrize(
    ("culture", "antibiotic", "onset"),
    [(100, 172, 100), (100, 172.1, None), (124, 100, 100), (124.1, 100, None), (100, 100, 100)],
)
def test_a_culture_and_an_antibiotic_must_be_close(verdict, culture, antibiotic, onset):
    rows = [(culture, "Culture", 1, "urine"), (antibiotic, "Antibiotic", 1), (110, "GCS", 10)]
    assert verdict("sepsis3", rows)["onset"] == onset


@pytest.mark.parametrize(("hour", "onset"), [(51.9, None), (52, 52), (124, 100), (124.1, None)])
def test_sofa_must_rise_from_two_days_before_to_one_day_after(verdict, hour, onset):
    assert verdict("sepsis3", [*SUSPECTED, (hour, "Platelets", 80)])["onset"] == onset


def test_one_point_in_each_of_two_organs_is_enough(verdict):
    one = [*SUSPECTED, (98, "MAP", 65)]
    assert verdict("sepsis3", one)["evidence"] == "suspected infection, but SOFA did not rise by 2"
    found = verdict("sepsis3", [*one, (99, "Creatinine", 1.3)])
    assert found["evidence"] == "suspected infection; SOFA from 0 to 2 (cardiovascular 1, renal 1)"
    assert (found["onset"], found["on_arrival"]) == (99, False)


def test_the_baseline_is_zero_for_a_patient_who_has_just_arrived(verdict):
    found = verdict("sepsis3", [(0, "Creatinine", 2.4), (1, "Culture", 1), (2, "Antibiotic", 1)])
    assert (found["onset"], found["on_arrival"], found["sofa_baseline"]) == (0, True, 0)


def test_known_dysfunction_is_no_rise_even_if_it_is_seldom_measured(verdict):
    cirrhosis = [*SUSPECTED, (1, "Bilirubin_total", 7), (99, "Bilirubin_total", 7.5)]
    assert verdict("sepsis3", cirrhosis)["onset"] is None
    found = verdict("sepsis3", [*cirrhosis, (105, "GCS", 12)])
    assert (found["onset"], found["sofa_baseline"], found["sofa"]) == (100, 3, 5)


@pytest.mark.parametrize(("esrd", "onset"), [("no", 0), ("yes", None)])
def test_end_stage_renal_disease_is_not_acute(verdict, esrd, onset):
    rows = [(0, "Creatinine", 8), (1, "Culture", 1), (2, "Antibiotic", 1)]
    assert verdict("sepsis3", rows, {"esrd": esrd})["onset"] == onset


def test_a_later_infection_is_found_after_a_harmless_one(verdict):
    rows = [(1, "Culture", 1), (2, "Antibiotic", 1), *SUSPECTED, (104, "GCS", 9)]
    assert verdict("sepsis3", rows)["onset"] == 100


@pytest.mark.parametrize("dose", [(1, "gentamicin eye drops"), (0, "ceftriaxone")])
def test_what_is_no_systemic_dose_raises_no_suspicion(verdict, dose):
    rows = [(1, "Culture", 1), (2, "Antibiotic", *dose), (3, "GCS", 9)]
    assert verdict("sepsis3", rows)["evidence"] == "no antibiotic"


def test_a_child_gets_no_label(verdict):
    assert (
        verdict("sepsis3", [*SUSPECTED, (99, "GCS", 9)], {"age": 9})["evidence"] == "not an adult"
    )


@pytest.mark.parametrize(
    ("signs", "onset"),
    [
        ([(99, "HR", 91), (99, "Temp", 38.1)], 100),
        ([(99, "HR", 90), (99, "Temp", 38), (99, "Resp", 20), (99, "WBC", 12)], None),
        ([(102, "PaCO2", 31), (104, "WBC", 3.9)], 104),
        ([(99, "Resp", 24), (99, "PaCO2", 30)], None),  # both are the one sign of breathing
        ([(90, "HR", 120), (92, "HR", 80), (99, "Temp", 35.9)], None),  # not at once
        ([(130, "HR", 120), (130, "Temp", 39)], None),
    ],
)
def test_sepsis2_needs_two_signs_of_sirs_at_once(verdict, signs, onset):
    assert verdict("sepsis2", SUSPECTED + signs)["onset"] == onset


def test_a_cohort_with_care_and_no_labels_is_labelled_by_every_definition(simulated):
    cohort = simulated({"A": [*SUSPECTED, (99, "GCS", 9)]})
    assert (cohort.definition, cohort.outcome) == ("sepsis3", "onset")
    assert cohort.stays.select("^onset_ms .*$").count().row(0) == (1, 0, 0)
    assert any(note.startswith("No stay has any PaO2, FiO2") for note in cohort.notes)


def test_a_files_own_labels_stand_unless_a_definition_is_named(simulated):
    stays, facts = {"A": [(200, "HR", 80)]}, {"onset": "2024-03-04 01:00"}
    assert simulated(stays, facts).stays["sepsis"].all()
    assert not simulated(stays, facts, definition="sepsis3").stays["sepsis"].any()


def test_a_definition_that_the_data_cannot_support_is_refused(simulated):
    with pytest.raises(UnusableError, match="there is no BloodCulture event"):
        simulated({"A": [(1, "Culture", 1)]}, definition="ase", code=["BloodCulture=Culture"])
