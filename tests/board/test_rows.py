import pytest

from alerts.site import SitePolicy
from chart.clock import MINUTE_MS, now_ms
from stream.board.pages.rendering import PAGE_SIZE
from stream.engine.loading import open_engine
from tests.board.harness import ago
from tests.support.patients import SEPTIC, WELL, movement, vitals


def test_alerts_come_first_then_risks_then_the_unknown(ward):
    ward.feed(
        movement("admitted", ago(1), "admit", age=60),
        vitals("stale", ago(6), WELL),
        vitals("well", ago(1), WELL),
        vitals("warm", ago(1), WELL | {"HR": 88, "Temp": 37.5}),
        vitals("septic", ago(1), SEPTIC),
    )
    rows = ward.rows()
    assert [row["group"] for row in rows.values()] == [
        "alerting",
        *["scored"] * 2,
        *["unknown"] * 2,
    ]
    risks = [row["risk"] for row in rows.values()][:3]
    assert risks == sorted(risks, reverse=True)
    counts = {"patients": 5, "alerting": 1, "unanswered": 1, "unknown": 2, "held": 0}
    assert ward.request("/api/patients").json["counts"] == counts
    assert list(ward.rows(group="unknown")) == ["stale", "admitted"]


def test_a_row_has_the_engines_own_risk_and_reasons(serve):
    ward = serve(open_engine(device="cpu"))
    ward.processor.engine.site = SitePolicy(screen=[])
    (alert,) = ward.feed(vitals("E1", ago(0.5), SEPTIC, bed="4", patient_id="P1")).alerts
    row = ward.rows()["E1"]
    assert (row["risk"], row["bed"], row["patient_id"]) == (alert.risk, "4", "P1")
    assert [reason["text"] for reason in row["reasons"]] == [c.text for c in alert.contributors]
    assert row["reasons"]
    assert row["alert"]["episode_id"] == alert.episode_id
    assert row["data_age_minutes"] in (30, 31)


@pytest.mark.parametrize(
    ("messages", "data", "words"),
    [
        (lambda: [vitals("E1", ago(5), WELL)], "stale", "Stale data"),
        (lambda: [movement("E1", ago(1), "admit")], "no_data", "No data"),
        (
            lambda: [movement("E1", ago(2), "admit", age=9), vitals("E1", ago(1), WELL)],
            "under_18",
            "Under 18",
        ),
        (lambda: [vitals("E1", ago(1), {"HR": 70})], "thin", "Thin data"),
        (
            lambda: [vitals("E1", ago(9), WELL), vitals("E1", ago(1), {"Hgb": 14})],
            "stale",
            "Stale data",
        ),
    ],
)
def test_doubtful_data_is_never_shown_as_low_risk(ward, messages, data, words):
    ward.feed(*messages())
    row = ward.rows()["E1"]
    assert row["data"] == data
    assert data == "thin" or row["risk"] is None
    for page in (ward.request("/").text, ward.request("/patient", id="E1").text):
        assert words in page
        assert "No alert<" not in page
        assert "under the usual" not in page


def test_an_alert_stays_on_top_when_its_data_goes_stale(ward):
    ward.feed(vitals("well", ago(1), WELL), vitals("septic", ago(30), SEPTIC))
    first = next(iter(ward.rows().values()))
    assert (first["alert_state"], first["data"], first["risk"]) == ("unanswered", "stale", None)
    assert first["news2"] is None


def test_a_row_ages_and_goes_stale_with_no_new_event(clock, ward):
    ward.feed(vitals("E1", ago(3), WELL))
    for minutes, data in [(0, "current"), (30, "current"), (61, "stale")]:
        clock.minutes = minutes
        row = ward.rows()["E1"]
        assert (row["data"], row["data_age_minutes"]) == (data, pytest.approx(180 + minutes, abs=1))


def test_news2_names_its_missing_parts_and_ignores_old_readings(ward):
    ward.feed(vitals("E1", ago(30), {"GCS": 9}), vitals("E1", ago(1), SEPTIC))
    score = ward.rows()["E1"]["news2"]
    assert score["total"] == 3 + 3 + 3 + 3 + 2  # breathing, saturation, pressure, pulse, fever
    assert score["missing"] == ["supplemental oxygen", "consciousness"]
    ward.feed(vitals("E1", ago(0.5), {"GCS": 14, "O2Flow": 2}))
    assert ward.rows()["E1"]["news2"]["total"] == 19
    assert ward.rows()["E1"]["news2"]["missing"] == []


def test_the_trend_follows_the_risk(ward):
    for hours in range(8, 0, -1):
        ward.feed(
            vitals("worse", ago(hours), SEPTIC if hours <= 3 else WELL),
            vitals("same", ago(hours), WELL),
        )
    rows = ward.rows()
    assert (rows["worse"]["trend"], rows["same"]["trend"]) == ("rising", "steady")
    assert len(rows["worse"]["recent_risks"]) == 8
    assert rows["worse"]["recent_risks"][-1]["risk"] == rows["worse"]["risk"]


def test_patients_follow_transfers_discharges_and_merges(ward):
    ward.feed(*(vitals(name, ago(3), WELL, ward="ED") for name in "ABC"), vitals("D", ago(3), WELL))
    assert set(ward.rows(ward="ED")) == {"A", "B", "C"}
    ward.feed(
        movement("A", ago(2), "update", ward="ICU & <1>"),
        movement("B", ago(2), "discharge"),
        vitals("C", ago(2), {"Lactate": 1.1}),
        movement("C", ago(1), "merge", into="A"),
    )
    assert ward.rows(ward="ED") == {}
    assert set(ward.rows(ward="ICU & <1>")) == {"A"}
    assert set(ward.rows(ward="")) == {"D"}
    survivor = ward.patient("C")
    assert survivor["patient"]["encounter_id"] == "A"
    assert "Lactate" in [series["variable"] for series in survivor["series"]]
    assert "Discharged" in ward.request("/patient", id="B").text


def test_pages_reach_every_patient_once(ward):
    ward.feed(*(vitals(f"E{n}", ago(1), WELL | {"HR": 60 + n % 9}) for n in range(PAGE_SIZE + 5)))
    assert [*ward.rows(limit=20), *ward.rows(offset=20)] == list(ward.rows())
    first, second = ward.request("/").text, ward.request("/", offset=PAGE_SIZE).text
    assert (first.count('id="patient-'), second.count('id="patient-')) == (PAGE_SIZE, 5)
    assert f"?offset={PAGE_SIZE}" in first


def test_unanswered_alerts_come_first_with_shock_and_then_the_newest_on_top(cluster, ward):
    cluster.create_topics()
    for name, more in [("answered", {"Lactate": 9}), ("shock", {"Lactate": 5}), ("old", {})]:
        ward.feed(vitals(name, ago(1), SEPTIC | more))
    ward.act(ward.rows()["answered"], "acknowledge")
    ward.feed(vitals("new", ago(2), SEPTIC))
    assert list(ward.rows()) == ["shock", "new", "old", "answered"]
    waiting = ward.request("/api/patients", limit=1).json["unanswered"]
    assert [each["encounter_id"] for each in waiting] == ["new", "old", "shock"]


def test_a_patients_page_has_the_chart_and_the_alerts(ward):
    ward.feed(vitals("a/../b?", ago(90), {"HR": 50}), vitals("a/../b?", ago(5), WELL))
    for hours in (4, 3, 2, 1):
        ward.feed(vitals("a/../b?", ago(hours), SEPTIC | {"Lactate": 4}))
    view = ward.patient("a/../b?")
    series = {item["variable"]: [r["value"] for r in item["readings"]] for item in view["series"]}
    assert series["HR"] == [WELL["HR"], *[SEPTIC["HR"]] * 4]
    assert len(view["risks"]) == 5
    assert view["alerts"][0]["kind"] == "raised"
    page = ward.request("/patient", id="a/../b?").text
    for part in ("trace upper", "trace lower", "trace event raised", "trace ring", "Lactate"):
        assert part in page


def test_the_board_says_when_the_engine_is_behind(ward):
    assert "has not caught up" in ward.request("/").text
    ward.store.note_current({"a": now_ms() + MINUTE_MS, "b": now_ms() - 10 * MINUTE_MS})
    assert "The engine is 10 min behind" in ward.request("/").text
    assert ward.request("/api/patients").json["engine"]["state"] == "behind"
    ward.store.note_current({"b": now_ms() + MINUTE_MS})
    assert 'id="behind"' not in ward.request("/").text


def test_without_redis_there_is_an_error_and_no_empty_ward(serve, tmp_path):
    ward = serve(redis=f"unix://{tmp_path}/none")
    for path in ("/", "/api/patients", "/patient?id=E1"):
        reply = ward.request(path)
        assert (reply.status, "cannot reach Redis" in reply.text) == (503, True)


def test_alerts_stay_on_the_board_when_the_scorer_fails(ward):
    ward.feed(vitals("E1", ago(1), SEPTIC))
    ward.processor.engine.scorer.explain = lambda _: 1 / 0
    row = ward.rows()["E1"]
    assert (row["alert_state"], row["reasons"]) == ("unanswered", [])


def test_an_unchanged_page_is_not_sent_again(ward):
    ward.feed(movement("E1", ago(1), "admit"))
    ward.rows()
    seen = {"If-None-Match": ward.request("/").headers["ETag"]}
    assert ward.request("/", headers=seen).status == 304
    ward.feed(movement("E2", ago(1), "admit"))
    assert ward.request("/", headers=seen).status == 200


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/patients?offset=-1", 400, "offset"),
        ("/api/patients?limit=many", 400, "limit"),
        ("/api/patients?group=sick", 400, "group"),
        ("/api/patient", 400, "id"),
        ("/api/patient?id=nobody", 404, "no such encounter"),
        ("/api/patient?id=%ff%00", 404, "no such encounter"),
    ],
)
def test_a_bad_query_names_its_cause(ward, path, status, cause):
    reply = ward.request(path)
    assert (reply.status, cause in reply.json["error"]) == (status, True)
    assert "`" not in reply.text  # as in a parser's own words
