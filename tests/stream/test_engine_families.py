"""Families of simulated patients, drawn at random, through the engine with the shipped model.

The ranges are model-labelled. They show behaviour, and give no figure of accuracy.
"""

import random
from itertools import product

import pytest

from tests.support.patients import movement, run_engine, vitals

PATIENTS = 12  # for each family, way of presenting, and choice of mean pressure
TESTS_BACK_HOURS = 1

USUAL = {
    "HR": (62, 86),
    "Temp": (36.4, 37.2),
    "Resp": (13, 18),
    "SBP": (112, 142),
    "O2Sat": (96, 99),
}
NORMAL_TESTS = {
    "Lactate": (0.6, 1.7),
    "WBC": (5, 10),
    "Platelets": (170, 380),
    "Creatinine": (0.7, 1.0),
    "Bilirubin_total": (0.3, 1),
    "Potassium": (3.7, 4.8),
}
NOISE = {"HR": 4, "Temp": 0.2, "Resp": 1.5, "SBP": 4, "O2Sat": 1}
FEVER = {"Temp": (38.3, 39.8)}
COLD_SHOCK = {"HR": (105, 135), "Temp": (36.1, 37.4), "Resp": (23, 32), "SBP": (70, 88)}

# What differs from a well patient: at the bedside, and in the first tests (None if none are sent).
SEPTIC = {
    "shock without fever": (COLD_SHOCK, {"Lactate": (4, 8), "WBC": (14, 26)}),
    "shock without fever or tests": (COLD_SHOCK, None),
    "shock with slow breathing": (COLD_SHOCK | {"Resp": (14, 20)}, None),
    "shock with the pressure kept up": (COLD_SHOCK | {"SBP": (90, 100)}, None),
    "shock under beta blockers": (COLD_SHOCK | {"HR": (60, 88)}, {"Lactate": (3, 7)}),
    "hypothermia with a slow pulse": ({"Temp": (33, 35), "HR": (50, 88)}, {"Lactate": (2.4, 5)}),
    "high lactate with a fast pulse alone": ({"HR": (92, 110)}, {"Lactate": (4, 9)}),
    "confusion without fever": ({"Resp": (22, 28), "AVPU": (1, 1)}, {"WBC": (9, 18)}),
    "slow pulse": (FEVER | {"HR": (55, 85), "Resp": (18, 28), "SBP": (76, 89)}, {}),
    "neutropenic fever": ({"Temp": (38, 39.5), "HR": (80, 120)}, {"WBC": (0.1, 0.9)}),
    "hypothermia": (
        {"Temp": (33.5, 35.6), "HR": (92, 118), "Resp": (18, 28), "SBP": (84, 104)},
        {"Lactate": (2.4, 5)},
    ),
    "high lactate with normal pressure": (
        {"Temp": (37.4, 39), "HR": (95, 120), "Resp": (21, 26)},
        {"Lactate": (4, 9)},
    ),
    "new confusion": (FEVER | {"HR": (80, 112), "Resp": (17, 25), "GCS": (11, 14)}, {}),
    "pneumonia on oxygen": (
        {"Temp": (37.4, 39.4), "HR": (92, 118), "Resp": (22, 32), "O2Flow": (2, 8)},
        {"WBC": (9, 22)},
    ),
    "jaundice with low platelets": (
        FEVER | {"HR": (85, 118)},
        {"Bilirubin_total": (3, 12), "Platelets": (25, 95)},
    ),
}
# What the patient always has, what is new today, and their tests.
QUIET = {
    "normal work-up": ({}, {}, {}),
    "anxiety": ({}, {"HR": (100, 118), "Resp": (21, 26), "O2Sat": (98, 100)}, {}),
    "naturally low pressure": ({"SBP": (88, 98), "HR": (58, 76)}, {}, {}),
    "steady dialysis values": ({}, {}, {"Creatinine": (6, 9), "BUN": (45, 80), "Hgb": (9, 11)}),
}
# With a temperature of 37.3 C or more these are no isolated sign, and some older patients are paged
# for. Each is wholly quiet up to these ages: in the emergency department, and on a ward.
QUIET_UP_TO = {"anxiety": (35, 70), "naturally low pressure": (35, 60)}
FALSE_READINGS = [
    {"HR": (160, 240)},
    {"Resp": (36, 60)},
    {"O2Sat": (55, 82)},
    {"Temp": (25, 34)},
    {"Temp": (39.5, 42)},
    {"SBP": (45, 72)},
]
PRESENTATIONS = ["emergency", "ward", "well day, hourly", "well day, four-hourly"]


class Patient:
    def __init__(self, seed, sends_mean, always=None):
        self.random = random.Random(seed)
        self.name, self.sends_mean = seed, sends_mean
        self.age = self.random.choice([25, 90, *(self.random.randint(25, 90) for _ in range(4))])
        self.usual = self.draw(USUAL | (always or {}))
        self.diastolic_share = self.random.uniform(0.54, 0.62)
        self.messages = []

    def draw(self, ranges):
        return {name: round(self.random.uniform(*ends), 1) for name, ends in ranges.items()}

    def admit(self, setting):
        self.messages.append(movement(self.name, 0, "admit", age=self.age, setting=setting))

    def observe(self, hour, changes=None):
        values = {n: x + self.random.uniform(-NOISE[n], NOISE[n]) for n, x in self.usual.items()}
        values |= self.draw(changes or {})
        values["DBP"] = values["SBP"] * self.diastolic_share
        if self.sends_mean:
            values["MAP"] = (values["SBP"] + 2 * values["DBP"]) / 3
        self.messages.append(vitals(self.name, hour, values, received=hour))

    def test(self, hour, changes):
        results = self.draw(NORMAL_TESTS | changes)
        self.messages.append(vitals(self.name, hour, results, received=hour + TESTS_BACK_HOURS))

    def send_values_one_by_one(self):
        whole, self.messages = self.messages, []
        for message in whole:
            values = message.get("observations", [])
            values = self.random.sample(values, len(values))
            self.messages += [message | {"observations": [value]} for value in values] or [message]

    def begin(self, presentation, usual_tests=None):
        """Returns the hour at which the patient presents."""
        self.admit("emergency" if presentation == "emergency" else "ward")
        if "well day" not in presentation:
            return 0
        self.test(0, usual_tests or {})
        for hour in range(0, 24, 4 if "four" in presentation else 1):
            self.observe(hour)
        return 24


def family_of(label, always=None):
    cases = product(range(PATIENTS), [True, False])
    return [Patient(f"{label} {number} {mean}", mean, always) for number, mean in cases]


def first_pages(patients):
    alerts = run_engine([message for patient in patients for message in patient.messages])[1]
    return {alert.encounter_id: alert for alert in reversed(alerts)}


def needless(patients):
    pages = first_pages(patients)
    return [(p.age, pages[p.name].summary) for p in patients if p.name in pages]


@pytest.mark.parametrize("presentation", PRESENTATIONS)
@pytest.mark.parametrize("family", SEPTIC)
def test_a_septic_patient_is_paged_for_by_the_time_the_first_tests_are_back(family, presentation):
    bedside, tests = SEPTIC[family]
    patients = family_of(f"{family} {presentation}")
    for patient in patients:
        hour = patient.begin(presentation)
        patient.observe(hour, bedside)
        if tests is not None:
            patient.test(hour, tests)
    for patient in patients[::3]:
        patient.send_values_one_by_one()
    pages = first_pages(patients)
    assert [patient.messages[-2:] for patient in patients if patient.name not in pages] == []
    assert {page.time.isoformat() for page in pages.values()} == {patients[0].messages[-1]["time"]}


def not_septic(family, presentation, ages):
    always, today, tests = QUIET[family]
    patients = family_of(f"{family} {presentation}", always)
    for patient in patients:
        patient.age = patient.random.choice([*ages, patient.random.randint(*ages)])
        hour = patient.begin(presentation, tests)
        patient.observe(hour, today)
        patient.test(hour, tests)
        patient.observe(hour + 2, today)
    return patients


@pytest.mark.parametrize("presentation", PRESENTATIONS)
@pytest.mark.parametrize("family", QUIET)
def test_a_patient_who_is_not_septic_is_not_paged_for(family, presentation):
    oldest = QUIET_UP_TO.get(family, (90, 90))[presentation != "emergency"]
    assert needless(not_septic(family, presentation, (25, oldest))) == []


@pytest.mark.parametrize("family", QUIET_UP_TO)
@pytest.mark.parametrize("presentation", PRESENTATIONS)
def test_few_of_the_old_are_paged_for_either(family, presentation):
    patients = not_septic(family, presentation, (60, 90))
    assert len(needless(patients)) <= len(patients) / 4


@pytest.mark.parametrize("setting", ["emergency", "ward", "icu"])
@pytest.mark.parametrize("minutes", [1, 5, 15, 60])
def test_one_false_monitor_reading_pages_nobody(setting, minutes):
    patients = family_of(f"false reading {setting} {minutes}")
    for number, patient in enumerate(patients):
        patient.admit(setting)
        false_turn = patient.random.randint(1, 12)
        for turn in range(16):
            false = FALSE_READINGS[number // 2 % len(FALSE_READINGS)]
            patient.observe(turn * minutes / 60, false if turn == false_turn else None)
    assert needless(patients) == []


@pytest.mark.parametrize("minutes", [1, 15, 60])
def test_a_fall_in_pressure_that_the_next_readings_bear_out_pages(minutes):
    patients = family_of(f"true fall {minutes}", {"HR": (96, 100), "Resp": (23, 24)})
    for patient in patients:
        patient.admit("ward")
        for turn in range(9):
            patient.observe(turn * minutes / 60, {"SBP": (70, 78)} if turn >= 6 else None)
    assert len(first_pages(patients)) == len(patients)


@pytest.mark.parametrize("hours_apart", [0.25, 1, 4])
@pytest.mark.parametrize("family", SEPTIC)
def test_a_patient_who_stays_equally_ill_is_paged_for_twice_a_day_at_most(family, hours_apart):
    bedside, tests = SEPTIC[family]
    patients = family_of(f"equally ill {family}", bedside)[:6]
    for patient in patients:
        patient.admit("ward")
        steady = {name: patient.usual.pop(name) for name in bedside.keys() - NOISE.keys()}
        results = {name: (value, value) for name, value in patient.draw(tests or {}).items()}
        for turn in range(round(48 / hours_apart)):
            hour = turn * hours_apart
            patient.observe(hour, {name: (value, value) for name, value in steady.items()})
            if tests is not None and hour % 24 == 0:
                patient.test(hour, results)
    alerts = run_engine([message for patient in patients for message in patient.messages])[1]
    for patient in patients:
        pages = [a for a in alerts if a.encounter_id == patient.name and a.kind != "cleared"]
        spans = [third.time - first.time for first, third in zip(pages, pages[2:], strict=False)]
        assert all(span.days >= 1 for span in spans), [page.summary for page in pages]
