"""Treatment, and decisions that were held back, as the board shows them."""

import json

import pytest

from alerts.answers import decode_answer, ending_event
from tests.board.harness import ago
from tests.support.patients import SEPTIC, WELL, at, movement, vitals
from tests.support.scripted import scripted_engine

FEBRILE = {"HR": 104, "Temp": 38.6, "Resp": 22, "SBP": 128, "DBP": 76, "O2Sat": 97}


def done(hour, code, value=1, **fields):
    observation = {"code": code, "value": value, **fields}
    return {"encounter_id": "E1", "time": at(hour), "observations": [observation]}


def steps(ward):
    return {
        item["step"]: item["done"] and (item["done"]["text"] or item["done"]["value"])
        for item in ward.patient("E1")["clock"]["items"]
    }


def test_the_clock_starts_with_an_episode_and_shows_what_is_done_and_what_is_not(ward):
    start = ago(3)
    ward.feed(vitals("E1", start - 1, WELL), done(start - 0.5, "BloodCulture"))
    assert ward.patient("E1")["clock"] is None
    ward.feed(vitals("E1", start, SEPTIC))
    assert steps(ward) == {"lactate": None, "blood_culture": 1, "antibiotic": None}

    dose = done(start + 0.75, "Antibiotic", text="<b>meropenem", id="dose")
    ward.feed(done(start + 0.5, "Lactate", 3.1), dose)
    expected = {"lactate": 3.1, "blood_culture": 1, "antibiotic": "<b>meropenem"}
    assert steps(ward) == expected | {"repeat_lactate": None}
    page = ward.text("/patient", id="E1")
    for words in ("30 min before", "45 min after", "Repeat lactate Still due", "3 h 0"):
        assert words in page
    assert "Antibiotic given: <b>meropenem" in page
    assert "Has had antibiotic (<b>meropenem)" in ward.text("/")

    ward.feed(done(start + 2, "Lactate", 1.8))
    ward.feed(done(start + 0.75, "Antibiotic", id="dose", status="retracted"))
    assert steps(ward) == expected | {"antibiotic": None, "repeat_lactate": 1.8}
    assert "Antibiotic given withdrawn" in ward.text("/patient", id="E1")


def test_what_was_done_before_a_merge_counts_after_it(ward):
    ward.feed(vitals("ED1", ago(3), SEPTIC), vitals("ED1", ago(2.5), {"Antibiotic": 1}))
    ward.feed(movement("ED1", ago(2), "merge", into="E1"))
    assert steps(ward)["antibiotic"] == 1
    assert [each["variable"] for each in ward.rows()["E1"]["given"]] == ["Antibiotic"]


def test_care_is_listed_by_its_changes_and_is_no_vital_sign_and_no_new_risk(ward):
    ward.feed(vitals("E1", ago(6), WELL))
    for hours, on in ((5, 0), (4, 1), (3, 1), (2, 0), (1, 0)):
        ward.feed(vitals("E1", ago(hours), {"Vasopressor": on, "Antibiotic": on}))
    view = ward.patient("E1")
    assert [(each["variable"], each["done"]["value"]) for each in view["care"]] == [
        ("Antibiotic", 1),
        ("Vasopressor", 1),
        ("Antibiotic", 1),
        ("Vasopressor", 0),
    ]
    assert {series["variable"] for series in view["series"]} == set(WELL)
    assert (len(view["risks"]), view["patient"]["data"]) == (1, "stale")


def test_an_end_that_names_no_drug_is_listed(ward):
    ward.feed(done(ago(3), "Vasopressor", text="noradrenaline"), done(ago(1), "Vasopressor", 0))
    page = ward.text("/patient", id="E1")
    assert 0 < page.index("Vasopressor stopped") < page.index("Vasopressor started: noradrenaline")


@pytest.mark.parametrize(
    ("care", "place", "held", "words"),
    [
        ({"ComfortCare": 1}, "4B", "comfort_care", "under comfort care"),
        ({"BloodCulture": 1, "Antibiotic": 1}, "4B", "treated", "an antibiotic are charted"),
        ({"Fluids": 250}, "PACU", "silent_ward", "ward is silent"),
    ],
)
def test_a_held_decision_is_shown_with_its_reason_and_rings_nowhere(
    serve, care, place, held, words
):
    ward = serve(scripted_engine(wards={"pacu": {"silent": True}}))
    ward.feed(vitals("E1", ago(2), care, ward=place, bed="1"), vitals("E1", ago(1), FEBRILE))
    ward.feed(vitals("E2", ago(1), WELL, ward=place, bed="2"))
    view = ward.request("/api/patients", ward=place).json
    row = view["patients"][0]
    assert (row["group"], row["alert_state"], row["alert"]["held"]) == ("held", "held", held)
    assert (view["unanswered"], view["counts"]["alerting"], view["counts"]["held"]) == ([], 0, 1)
    assert view["ward"]["silent"] == (held == "silent_ward")
    for page in (ward.text("/", ward=place), ward.text("/patient", id="E1")):
        assert "Not paged" in page
        assert words in page
        assert "Acknowledge" not in page
        assert ("Silent ward" in page) == (held == "silent_ward")
    assert "1 △ Not paged" in ward.text("/wall")
    assert ward.act(row, "acknowledge").status == 409


def test_a_patient_who_leaves_a_silent_ward_is_unanswered_with_both_in_the_log(serve):
    ward = serve(scripted_engine(wards={"pacu": {"silent": True}}))
    ward.feed(vitals("E1", ago(0.5), SEPTIC, ward="PACU"))
    ward.feed(movement("E1", ago(0), "update", ward="4B"))
    assert ward.rows()["E1"]["alert_state"] == "unanswered"
    log = ward.text("/patient", id="E1").partition("Alerts and answers")[2]
    assert 0 < log.index("Raised by") < log.index("Not paged, because this ward is silent")


def test_worsening_that_treatment_held_back_is_shown_beside_the_answer(cluster, ward):
    cluster.create_topics()
    ward.feed(vitals("E1", ago(3), FEBRILE))
    ward.act(ward.rows()["E1"], "acknowledge")
    ward.feed(vitals("E1", ago(2), {"BloodCulture": 1, "Antibiotic": 1}))
    ward.feed(vitals("E1", ago(1), FEBRILE | {"Lactate": 3}))
    assert ward.rows()["E1"]["alert_state"] == "acknowledged"
    assert "Worse since, and not paged: a blood culture" in ward.text("/")
    assert ward.act(ward.rows()["E1"], "treating").status == 201


def test_a_risk_over_the_threshold_with_no_alert_says_why(cluster, ward):
    cluster.create_topics()
    ward.feed(vitals("E1", ago(1), WELL | {"HR": 116}), vitals("E2", ago(1), FEBRILE))
    answer = ward.act(ward.rows()["E2"], "not_sepsis", reason="Transfusion").json["action"]
    ward.feed(ending_event(decode_answer(json.dumps(answer).encode())))
    causes = {name: (row["alert"], row["no_alert_because"]) for name, row in ward.rows().items()}
    assert causes == {"E1": (None, "isolated_sign"), "E2": (None, "not_sepsis")}
    for words in ("Not paged: an isolated sign", "A clinician answered"):
        assert words in ward.text("/")


def test_comfort_care_is_shown_however_long_ago_it_was_ordered(ward):
    ward.feed(vitals("E1", ago(95), {"ComfortCare": 1}))
    for hours in range(94, 0, -1):
        ward.feed(vitals("E1", ago(hours), WELL))
    for page in (ward.text("/"), ward.text("/patient", id="E1")):
        assert "Comfort care since" in page
    ward.feed(vitals("E1", ago(0.5), {"ComfortCare": 0}))
    assert "Comfort care since" not in ward.text("/")
