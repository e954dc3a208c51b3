import pytest

from alerts.screen import LEVELS_BY_SETTING, screen
from alerts.wording import describe_finding
from chart.chart import Chart
from tests.support.patients import WELL, as_event, vitals

SIRS = WELL | {"HR": 104, "Resp": 21}
INFECTED = SIRS | {"Temp": 38.7}
LOW = {"SBP": 84, "DBP": 50}


def finding_of(*sets, setting="ward"):
    """Each set is an hour and its values."""
    chart = Chart()
    for hour, values in sets:
        chart.apply(as_event(vitals("A", hour, values)))
    return screen(chart.timeline, setting, LEVELS_BY_SETTING[setting])


def met(*sets, setting="ward"):
    finding = finding_of(*sets, setting=setting)
    return finding and (finding.level, *finding.organs)


def day_of(values):
    return [(hour, WELL | values) for hour in range(0, 24, 4)]


@pytest.mark.parametrize(
    ("organ", "just_beyond", "at_the_limit"),
    [
        ("pressure", {"SBP": 89, "DBP": 60}, {"SBP": 90, "DBP": 60}),
        ("pressure", {"SBP": 100, "DBP": 46}, {"SBP": 100, "DBP": 48}),
        ("pressure", {"MAP": 64}, {"SBP": 100, "DBP": 40, "MAP": 65}),
        ("lactate", {"Lactate": 2.1}, {"Lactate": 2}),
        ("liver", {"Bilirubin_total": 2.1}, {"Bilirubin_total": 2}),
        ("platelets", {"Platelets": 99}, {"Platelets": 100}),
        ("mind", {"GCS": 14}, {"GCS": 15}),
        ("mind", {"AVPU": 1}, {"AVPU": 0}),
        ("oxygen", {"O2Flow": 1}, {"O2Flow": 0}),
        ("oxygen", {"FiO2": 0.24}, {"FiO2": 0.21}),
        ("oxygen", {"OnOxygen": 1}, {"OnOxygen": 0}),
        ("oxygen", {"O2Sat": 89}, {"O2Sat": 90}),
    ],
)
@pytest.mark.parametrize("before", [[], day_of({"GCS": 15, "Platelets": 210})])
def test_a_failing_organ_counts_with_signs_and_not_without(
    organ, just_beyond, at_the_limit, before
):
    assert met(*before, (24, SIRS | just_beyond)) == ("sepsis", organ)
    assert met(*before, (24, SIRS | at_the_limit)) is None
    assert met(*before, (24, WELL | {"HR": 96} | just_beyond)) is None


@pytest.mark.parametrize(
    ("usual", "much_the_same", "worse"),
    [
        ({"SBP": 88, "DBP": 52}, {"SBP": 84, "DBP": 49}, {"SBP": 74, "DBP": 42}),
        ({"O2Flow": 2}, {"O2Flow": 3}, {"O2Flow": 5}),
        ({"OnOxygen": 1}, {"O2Flow": 2}, {"O2Flow": 8}),
        ({"O2Sat": 89}, {"O2Sat": 88}, {"O2Sat": 82}),
        ({"GCS": 11}, {"GCS": 10}, {"GCS": 8}),
        ({"AVPU": 1}, {"AVPU": 1}, {"AVPU": 3}),
        ({"Platelets": 70}, {"Platelets": 61}, {"Platelets": 30}),
        ({"Bilirubin_total": 3.5}, {"Bilirubin_total": 4}, {"Bilirubin_total": 7}),
        ({"Creatinine": 2.4}, {"Creatinine": 2.8}, {"Creatinine": 3.7}),
        ({"Creatinine": 0.9}, {"Creatinine": 1.3}, {"Creatinine": 1.4}),
    ],
)
def test_what_is_usual_for_the_patient_is_not_new(usual, much_the_same, worse):
    assert met(*day_of(usual), (24, INFECTED | much_the_same)) is None
    assert met(*day_of(usual), (24, INFECTED | worse)) is not None


def test_a_naturally_low_pressure_is_not_taken_for_the_start_of_shock():
    breathless = WELL | {"HR": 110, "Resp": 24, "SBP": 94}
    assert met(*day_of({"SBP": 98}), (24, breathless)) is None
    assert met(*day_of({}), (24, breathless)) == ("sepsis",)


def test_what_began_in_this_stay_is_new_though_it_came_before_the_fever():
    since = [(hour, WELL | {"O2Flow": 3}) for hour in range(24, 40, 4)]
    assert met(*day_of({}), *since, (40, INFECTED | {"O2Flow": 3})) == ("sepsis", "oxygen")


def test_what_a_patient_arrived_with_a_few_hours_ago_is_no_baseline():
    arrived = {"GCS": 13, "Platelets": 60}
    assert {*met((0, WELL | arrived), (5, INFECTED | arrived))} == {"sepsis", "mind", "platelets"}


def test_a_first_creatinine_and_the_swings_of_dialysis_do_not_count():
    assert met((0, INFECTED | {"Creatinine": 6})) is None
    sessions = [(0, {"Creatinine": 8.1}), (24, {"Creatinine": 3.9})]
    assert met(*sessions, (72, INFECTED | {"Creatinine": 8.4})) is None


def test_a_quick_rise_in_creatinine_counts_from_a_high_baseline():
    assert met((0, {"Creatinine": 2}), (40, INFECTED | {"Creatinine": 2.5})) == ("sepsis", "kidney")
    assert met((0, {"Creatinine": 2}), (90, INFECTED | {"Creatinine": 2.5})) is None


@pytest.mark.parametrize(
    ("enough", "not_enough"),
    [
        ({"Temp": 35, "Platelets": 60}, {"Temp": 35.5}),
        ({"HR": 95, "Lactate": 4}, {"Lactate": 3.9}),
        ({"WBC": 19, "Lactate": 4}, {"WBC": 9}),
        ({"HR": 100, "SBP": 88}, {"HR": 99}),
        ({"Resp": 22, "SBP": 88}, {"Resp": 21}),
        ({"Resp": 22, "AVPU": 1}, {"Resp": 20, "HR": 110}),
        ({"Resp": 22, "SBP": 100, "HR": 104}, {"HR": 98}),
    ],
)
def test_a_grave_finding_does_not_wait_for_two_signs_outside_intensive_care(enough, not_enough):
    assert met((0, WELL | enough)) is not None
    assert met((0, WELL | enough | not_enough)) is None
    assert met((0, WELL | enough), setting="icu") is None


@pytest.mark.parametrize("result", [{"Lactate": 3}, {"Neutrophils": 0.2}])
def test_a_fever_that_has_been_brought_down_counts_for_six_hours(result):
    fever = (0, WELL | {"Temp": 38.9})
    finding = finding_of(fever, (1, WELL), (2, WELL | result))
    assert describe_finding(finding)[-1].text == "temperature 38.9 C"
    assert met(fever, (1, WELL), (7, WELL | result)) is None
    assert met(fever, (1, WELL), (2, WELL | result), (3, WELL)) is None  # or nobody could recover


def test_the_newest_word_on_oxygen_decides():
    assert met((0, {"O2Flow": 4}), (2, SIRS | {"OnOxygen": 0})) is None


def test_criteria_must_lie_within_six_hours_of_each_other():
    assert met((0, WELL | {"Lactate": 3}), (6, SIRS)) == ("sepsis", "lactate")
    assert met((0, WELL | {"Lactate": 3}), (7, SIRS)) is None
    assert met((0, SIRS), (7, {"Lactate": 3})) is None


@pytest.mark.parametrize(("comparator", "value", "counts"), [(">", 2, True), ("<", 3, False)])
def test_a_comparator_is_heeded(comparator, value, counts):
    message = vitals("A", 0, SIRS | {"Lactate": value})
    message["observations"][-1]["comparator"] = comparator
    chart = Chart()
    chart.apply(as_event(message))
    assert (screen(chart.timeline, "ward", ["sepsis"]) is not None) == counts


@pytest.mark.parametrize("count", [{"Neutrophils": 0.4}, {"WBC": 0.8}])
def test_neutropenia_counts_with_a_fever_on_the_next_day(count):
    assert met((0, WELL | count), (30, WELL | {"Temp": 38})) == ("sepsis", "neutropenia")
    assert met((0, SIRS | count)) is None


@pytest.mark.parametrize(
    ("sets", "on_a_ward", "in_intensive_care"),
    [
        ([(0, INFECTED | {"Lactate": 4})], "shock", "shock"),
        ([(0, SIRS | {"Lactate": 4})], "sepsis", None),
        ([(0, WELL | {"HR": 104, "WBC": 15, "Lactate": 4})], "shock", None),
        ([(0, SIRS | {"WBC": 15, "Lactate": 4})], "shock", "shock"),
        ([(0, SIRS | LOW | {"Lactate": 4})], "shock", "shock"),
        ([(0, INFECTED | LOW)], "sepsis", None),
        ([(0, INFECTED | LOW), (0.1, LOW)], "sepsis", None),
        ([(0, INFECTED | LOW), (1, LOW)], "shock", None),
        ([(0, INFECTED | LOW), (1, WELL), (2, INFECTED | LOW)], "sepsis", None),
        ([(0, INFECTED | LOW), (1, LOW | {"Lactate": 2.5})], "shock", "shock"),
        ([(0, INFECTED | LOW), (1, {"SBP": 66, "DBP": 38})], "shock", "shock"),
    ],
)
def test_the_levels(sets, on_a_ward, in_intensive_care):
    findings = finding_of(*sets), finding_of(*sets, setting="icu")
    assert [finding and finding.level for finding in findings] == [on_a_ward, in_intensive_care]


def test_the_criteria_are_readings_from_the_chart():
    ill = SIRS | {"SBP": 96, "DBP": 42, "AVPU": 1, "Creatinine": 2.1}
    finding = finding_of((0, {"Creatinine": 0.9}), (10, ill))
    contributors = describe_finding(finding)
    assert [contributor.text for contributor in contributors] == [
        "newly confused",
        "creatinine 2.1 mg/dL, up from 0.9 in 10 h",
        "diastolic pressure 42 mmHg (mean 60)",
        "pulse 104",
        "breathing rate 21",
    ]
    assert all(contributor.value == ill[contributor.variable] for contributor in contributors)


@pytest.mark.parametrize(
    ("grave", "short_of_it"), [({"HR": 130}, {"HR": 129}), ({"Resp": 25}, {"Resp": 24})]
)
def test_on_a_ward_a_fever_with_a_very_fast_pulse_or_breathing_needs_no_organ(grave, short_of_it):
    fever = WELL | {"Temp": 38.4}
    assert met((0, fever | grave)) == ("sepsis",)
    assert met((0, fever | short_of_it)) is None
    assert met((0, WELL | grave)) is None
    assert met((0, fever), (7, grave)) is None
    assert met((0, grave), (7, {"Temp": 38.4})) is None
    assert met((0, fever | grave), setting="emergency") is None


def test_a_failing_circulation_with_abnormal_white_cells_needs_no_other_vital_sign():
    results = {"Lactate": 2.6, "WBC": 21}
    expected = {"sepsis", "pressure", "lactate"}
    assert {*met((0, WELL | LOW), (0.2, results))} == expected
    assert {*met((0, results), (1, WELL | LOW))} == expected
    assert met((0, WELL | LOW | results | {"WBC": 8})) is None
    assert met((0, WELL | LOW | results | {"Lactate": 1.5})) is None
    assert met((0, WELL | results)) is None
