"""What the board says of wards, feeds and the past is so."""

import re

import pytest

from alerts.site import SitePolicy
from chart.clock import HOUR_MS, MINUTE_MS, now_ms
from stream.board.pages.rendering import PAGE_SIZE
from stream.board.queries.rows import trend_of
from tests.board.harness import Client, ago, text_of
from tests.support.patients import SEPTIC, WELL, at, movement, vitals
from tests.support.waiting import wait_for

SHOCK = {"HR": 118, "Temp": 38.9, "Resp": 26, "SBP": 112, "DBP": 70, "O2Sat": 96, "Lactate": 5.5}


def result(hour, code, value, encounter_id="E1", **fields):
    observation = {"code": code, "value": value, **fields}
    return {"encounter_id": encounter_id, "time": at(hour), "observations": [observation]}


def test_a_ward_whose_feed_has_gone_quiet_says_so_and_so_does_the_whole_board(clock, ward):
    ward.feed(vitals("A", ago(3.5), WELL, ward="4B"), vitals("B", ago(0.5), WELL, ward="5C"))
    assert "The feed has gone quiet." in ward.text("/", ward="4B")
    assert "The feed has gone quiet." in ward.text("/patient", id="A")
    assert "gone quiet" not in ward.text("/", ward="5C")
    assert "gone quiet on 4B." in ward.text("/")
    ward.feed(movement("new", ago(0), "admit", ward="4B"))
    assert ward.request("/api/patients", ward="4B").json["ward"]["feed"]["state"] == "quiet"
    clock.minutes = 180
    assert ward.request("/api/patients").json["ward"]["feed"]["state"] == "quiet"


def test_a_feed_that_is_being_rejected_says_so_until_a_message_is_taken(cluster):
    board = Client(cluster.start_worker().port)

    def feeds(*messages):
        cluster.send("vitals", messages)
        cluster.wait_until_scored()
        return lambda: {
            name: board.request("/api/patients", ward=name).json["ward"]["feed"]["state"]
            for name in ("4B", "5C")
        }

    feeds(vitals("A", ago(0.1), WELL, ward="4B"), vitals("B", ago(0.1), WELL, ward="5C"))
    states = feeds(*[vitals("A", ago(0), WELL) | {"time": "02/01/2027 10:00"}] * 2)
    wait_for(lambda: states() == {"4B": "rejected", "5C": "live"})
    assert "The feed is being rejected." in board.text("/", ward="4B")
    assert "The feed is being rejected." in board.text("/")
    feeds(vitals("B", ago(0), WELL))
    wait_for(lambda: "being rejected for 4B." in board.text("/"))
    feeds(b"MSH|not JSON", b"MSH|nor this")
    wait_for(lambda: states() == {"4B": "rejected", "5C": "rejected"})
    feeds(vitals("A", ago(0), WELL), vitals("B", ago(0), WELL))
    wait_for(lambda: states() == {"4B": "live", "5C": "live"})


def test_a_ward_is_the_same_in_any_spelling_and_an_unknown_one_says_so(ward):
    spellings = {"A": "4B", "B": "4B", "C": " 4b"}
    ward.feed(*(vitals(name, ago(2), WELL, ward=each) for name, each in spellings.items()))
    ward.feed(vitals("A", ago(1), WELL, ward="4b"))
    assert set(ward.rows(ward="4B")) == set(ward.rows(ward="4b ")) == set(spellings)
    assert list(ward.request("/api/patients").json["wards"]) == ["4B"]
    assert "No patient is on a ward called “4C”" in ward.text("/", ward="4C")


def test_each_setting_has_its_own_words_and_thresholds(ward):
    engine = ward.processor.engine
    engine.site = SitePolicy(wards={"micu": {"setting": "icu"}, "7": {"threshold": 0.31}})
    places = {"ED": {"setting": "emergency"}, "MICU": {}, "7": {}}
    ward.feed(*(vitals(name, ago(1), WELL, ward=name, **more) for name, more in places.items()))
    for name, setting, words in [
        ("ED", "emergency", "Emergency"),
        ("MICU", "icu", "Intensive care"),
        ("7", "ward", "General ward"),
    ]:
        view = ward.request("/api/patients", ward=name).json
        upper = 0.31 if name == "7" else engine.scales[setting].policy.upper
        assert (view["ward"]["setting"], view["engine"]["upper_threshold"]) == (setting, upper)
        assert view["patients"][0]["scale"]["upper_threshold"] == upper
        is_onset = engine.scales[setting].outcome == "onset"
        for page in (ward.text("/", ward=name), ward.text("/patient", id=name)):
            assert words in page
            assert ("onset within 4 h" in page, "a diagnosis this stay" in page) == (
                is_onset,
                not is_onset,
            )


def test_a_screen_alert_shows_its_source_and_its_criteria_with_values_and_times(ward):
    (alert,) = ward.feed(vitals("E1", ago(1), SHOCK)).alerts
    shown = ward.rows()["E1"]["alert"]
    assert (shown["source"], shown["level"]) == ("screen", "shock")
    for page in (ward.text("/"), ward.text("/patient", id="E1")):
        assert "Shock screen alerted" in page
        assert f"Lactate 5.5 mmol/L at {alert.time:%d %b %H:%M} UTC" in page


def test_an_alert_from_a_late_result_is_dated_when_it_fired(cluster, ward):
    cluster.create_topics()
    drawn = ago(3)
    ward.feed(vitals("E1", drawn, SHOCK | {"Lactate": 2.5}))
    ward.act(ward.rows()["E1"], "acknowledge")
    (alert,) = ward.feed(result(drawn + 0.01, "Lactate", 6)).alerts
    page = ward.text("/")
    assert f"alerted {alert.emitted_at:%d %b %H:}" in page
    assert f"on readings of {alert.time:%d %b %H:%M}" in page
    log = ward.text("/patient", id="E1").partition("Alerts and answers")[2]
    assert re.findall("Escalated|Acknowledged|Raised", log) == [
        "Escalated",
        "Acknowledged",
        "Raised",
    ]


def test_a_merged_patients_page_has_both_histories(cluster, ward):
    cluster.create_topics()
    ward.feed(*(vitals("ED1", ago(h), WELL if h > 4 else SEPTIC) for h in (6, 5, 4)))
    ward.act(ward.rows()["ED1"], "treating")
    ward.feed(movement("ED1", ago(3), "merge", into="OBS1"), vitals("OBS1", ago(2), SEPTIC))
    ward.feed(movement("OBS1", ago(1), "merge", into="IP1"))
    view = ward.patient("IP1")
    assert sorted(view["merged"]) == ["ED1", "OBS1"]
    assert (view["alerts"][0]["kind"], view["actions"][0]["action"]) == ("raised", "treating")
    assert len(view["risks"]) == 4
    assert len(next(s for s in view["series"] if s["variable"] == "HR")["readings"]) == 4
    assert view["patient"]["news2"]["total"] > 5
    assert "in the merged visit ED1" in ward.text("/patient", id="IP1")


def test_a_result_of_one_visit_that_is_corrected_after_its_merge_is_marked(ward):
    hour = ago(2)
    ward.feed(vitals("ED1", hour, WELL), result(hour, "Lactate", 6, "ED1", id="L1"))
    ward.feed(movement("ED1", ago(1), "merge", into="E1"))
    ward.patient("E1")
    ward.feed(result(hour, "Lactate", 1.5, "ED1", id="L1", status="corrected"))
    assert "Lactate 6 mmol/L corrected to 1.5 mmol/L" in ward.text("/patient", id="E1")


def test_corrected_and_withdrawn_readings_are_marked_where_they_were_quoted(ward):
    hour = ago(1)
    (alert,) = ward.feed(vitals("E1", hour, SHOCK)).alerts
    assert {"Temp", "Lactate"} <= {reason.variable for reason in alert.contributors}
    ward.feed(
        result(hour, "Lactate", 1.5, status="corrected"),
        result(hour, "Temp", 38.9, status="retracted"),
    )
    changes = {
        a["variable"]: a["now"] and a["now"]["value"] for a in ward.patient("E1")["amendments"]
    }
    assert changes == {"Lactate": 1.5, "Temp": None}
    page = ward.request("/patient", id="E1").text
    assert "<s>Lactate 5.5 mmol/L</s>" in page
    for words in ("Temperature 38.9 C withdrawn", "Lactate 5.5 mmol/L corrected to 1.5 mmol/L"):
        assert text_of(page).count(words) >= 2  # in the log, and in the list of changes


@pytest.mark.parametrize(
    ("percents_by_hour", "trend"),
    [
        ({0: 0.1, 4.1: 8.2, 7: 0.5}, "falling"),
        ({0: 0.1, 1: 8.2, 3: 0.5}, "falling"),
        ({0: 0.5, 2: 8.2, 3: 7.9}, "rising"),
        ({0: 9, 4: 1, 8: 4}, "rising"),
        ({0: 9, 4: 2, 5: 2.1, 6: 2}, "steady"),
        ({0: 0.1, 1: 0.6}, "steady"),
        ({0: 9, 20: 1}, None),
    ],
)
def test_the_trend_is_that_of_the_last_hours(percents_by_hour, trend):
    risks = [(hour * HOUR_MS, percent / 100) for hour, percent in percents_by_hour.items()]
    assert trend_of(risks, usual_risk=0.01) == trend


def test_a_move_to_intensive_care_is_not_shown_as_a_fall_in_risk(ward):
    ward.feed(*(vitals("E1", ago(hours), SEPTIC, setting="emergency") for hours in (3, 2)))
    ward.feed(movement("E1", ago(1), "update", setting="icu"))
    assert ward.rows()["E1"]["trend"] is None


def test_values_are_flagged_and_worded_as_a_nurse_would(ward):
    ward.feed(
        vitals("E1", ago(2), WELL | {"FiO2": 0.6, "AVPU": 1}),
        result(ago(1), "Lactate", 2, comparator=">"),
        result(ago(1), "Platelets", 150, comparator="<"),
    )
    page = ward.text("/patient", id="E1")
    for words in (">2 mmol/LH", "<150 K/uLL", "60%H", "newly confused!"):
        assert words in page


def test_beds_sort_as_people_count(ward):
    ward.feed(*(movement(f"E{bed}", ago(1), "admit", bed=bed) for bed in ("10", "2", "1")))
    assert [row["bed"] for row in ward.rows().values()] == ["1", "2", "10"]


def test_an_offset_past_the_end_gives_the_last_page(ward):
    ward.feed(*(movement(f"E{n}", ago(1), "admit") for n in range(PAGE_SIZE + 2)))
    assert "51 to 52 of 52" in ward.text("/", offset=500)


def test_a_page_that_names_only_an_episode_leads_to_its_patient(ward):
    (alert,) = ward.feed(vitals("A|1", ago(1), SEPTIC, bed="4", ward="ICU")).alerts
    reply = ward.request("/patient", episode=alert.episode_id)
    assert reply.headers["Location"] == "/patient?id=A%7C1"
    assert "<title>(1) Bed 4, ICU · Sepsis board" in ward.request("/patient", id="A|1").text
    assert "That alert is over" in ward.text("/patient", episode="another")


def test_the_board_is_not_live_while_the_engine_is_behind(ward):
    ward.feed(vitals("E1", ago(1), WELL))
    ward.store.note_current({"all": now_ms() - MINUTE_MS})
    assert "No unanswered alerts" not in ward.text("/")
    assert 'data-trouble="Not live"' in ward.request("/patient", id="E1").text
