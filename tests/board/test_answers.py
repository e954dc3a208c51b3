from datetime import datetime, timedelta
from urllib.parse import urlencode

import pytest
from pydantic import SecretStr

from scripts.servers import Redis, free_port
from stream.store.redis import RedisStore
from tests.board.harness import PASSWORD, Client, ago, write_users
from tests.support.patients import SEPTIC, WELL, movement, vitals
from tests.support.waiting import wait_for


@pytest.fixture
def own_redis(cluster, tmp_path):
    redis = Redis(tmp_path / "redis")
    redis.start()
    cluster.store = RedisStore(cluster.settings.model_copy(update={"redis": SecretStr(redis.url)}))
    yield redis
    redis.stop()


def alerting(ward, name="E1"):
    ward.feed(vitals(name, ago(1), SEPTIC))
    return ward.rows()[name]


@pytest.mark.parametrize(
    ("action", "state"),
    [("acknowledge", "acknowledged"), ("treating", "treating"), ("snooze", "snoozed")],
)
def test_an_answer_is_kept_published_and_seen_on_every_worker(cluster, serve, action, state):
    cluster.create_topics()
    ward, other = serve(), serve()
    confirmation = ward.act(alerting(ward), action, by="Ana").json
    assert confirmation["action"]["by"] == "Ana (not signed in)"
    assert wait_for(lambda: cluster.read("actions"))[0] == confirmation["action"]
    row = other.rows()["E1"]
    assert (row["alert_state"], row["alert"]["action"]) == (state, confirmation["action"])
    assert other.patient("E1")["actions"] == [confirmation["action"]]
    keys = list(ward.store.client.scan_iter(f"{ward.store.prefix}board:*", count=10_000))
    assert keys
    assert all(ward.store.client.ttl(key) != -1 for key in keys)


def test_a_snooze_expires(cluster, clock, ward):
    cluster.create_topics()
    action = ward.act(alerting(ward), "snooze", minutes=30).json["action"]
    length = datetime.fromisoformat(action["until"]) - datetime.fromisoformat(action["time"])
    assert length == timedelta(minutes=30)
    assert ward.rows()["E1"]["alert_state"] == "snoozed"
    clock.minutes = 31
    assert ward.rows()["E1"]["alert_state"] == "unanswered"
    assert "snooze ended" in ward.request("/").text


def test_an_escalation_breaks_a_snooze_and_outdates_the_old_buttons(cluster, ward):
    cluster.create_topics()
    ward.feed(vitals("E1", ago(4), WELL | {"HR": 108, "Temp": 37.5}))
    seen = ward.rows()["E1"]
    ward.act(seen, "snooze")
    assert [alert.kind for alert in ward.feed(vitals("E1", ago(1), SEPTIC)).alerts] == ["escalated"]
    row = ward.rows()["E1"]
    assert (row["alert_state"], row["alert"]["escalated"]) == ("unanswered", True)
    assert ward.act(seen, "acknowledge").status == 409
    assert ward.rows()["E1"]["alert_state"] == "unanswered"


def test_an_answer_follows_its_episode_through_a_merge_and_ends_with_it(cluster, ward):
    cluster.create_topics()
    ward.act(alerting(ward), "treating")
    ward.feed(movement("E1", ago(0.9), "merge", into="E2"))
    row = ward.rows()["E2"]
    assert row["alert_state"] == "treating"
    ward.feed(movement("E2", ago(0.8), "discharge"))
    assert "no longer open" in ward.act(row, "acknowledge").json["error"]
    ward.feed(movement("E2", ago(0.7), "reopen"))
    assert ward.rows()["E2"]["alert_state"] == "unanswered"


def test_an_answer_that_kafka_missed_is_called_so_and_published_by_another_worker(cluster, serve):
    cluster.create_topics()
    cut_off = serve(kafka=f"127.0.0.1:{free_port()}")
    reply = cut_off.act(alerting(cut_off), "acknowledge")
    assert (reply.status, reply.json["published"]) == (202, False)
    assert "the pager has not been told" in cut_off.request("/").text
    cut_off.stop()
    ward = serve()
    wait_for(lambda: ward.rows()["E1"]["alert"]["action_published"])
    assert cluster.read("actions") == [reply.json["action"]]


def test_an_answer_that_redis_refuses_is_not_reported_as_done(cluster, serve, own_redis):
    ward = serve(redis=own_redis.url)
    row = alerting(ward)
    cluster.store.client.config_set("min-replicas-to-write", 1)
    reply = ward.act(row, "acknowledge")
    assert (reply.status, "may not be saved" in reply.json["error"]) == (503, True)
    cluster.store.client.config_set("min-replicas-to-write", 0)
    assert ward.rows()["E1"]["alert_state"] == "unanswered"
    assert cluster.read("actions") == []
    cluster.store.client.config_set("maxmemory", 1)  # a full one still takes it
    assert ward.act(row, "acknowledge").status == 201
    assert ward.rows()["E1"]["alert_state"] == "acknowledged"


def test_a_bad_answer_is_refused_with_its_cause(ward):
    row = alerting(ward)
    for fields, cause in [
        ({"action": "dismiss"}, "action"),
        ({"action": "snooze", "minutes": 241}, "minutes"),
        ({"action": "snooze", "minutes": 0}, "minutes"),
        ({"action": "snooze", "minute": 5}, "minute"),
        ({"action": "treating", "by": "x" * 65}, "by"),
    ]:
        reply = ward.act(row, **fields)
        assert (reply.status, f'"{cause}"' in reply.json["error"]) == (400, True)
    for body, status in [(b"{", 400), (b"[" * 8000, 400), (b'"\xff"', 400), (b" " * 9000, 413)]:
        assert ward.request("/api/actions", body).status == status
    assert ward.rows()["E1"]["alert_state"] == "unanswered"


def test_an_answer_lapses_and_rings_again_unless_the_patient_is_long_gone(cluster, clock, ward):
    cluster.create_topics()
    ward.act(alerting(ward), "acknowledge")
    for hours, state in [(11.9, "acknowledged"), (12.1, "unanswered"), (240, "lapsed")]:
        clock.minutes = round(60 * hours)
        assert ward.rows()["E1"]["alert_state"] == state


def test_the_newest_answer_stands_and_a_repeat_is_one_answer(cluster, ward):
    cluster.create_topics()
    row = alerting(ward)
    for action, state in [
        *[("treating", "treating")] * 2,
        ("acknowledge", "acknowledged"),
        ("undo", "unanswered"),
    ]:
        assert ward.act(row, action).status == 201
        assert ward.rows()["E1"]["alert_state"] == state
    assert [a["action"] for a in cluster.read("actions")] == ["treating", "acknowledge", "undo"]


def test_an_unanswered_visit_merged_into_a_snoozed_lesser_one_is_unanswered(cluster, ward):
    cluster.create_topics()
    ward.act(alerting(ward, "mild"), "snooze")
    ward.feed(vitals("grave", ago(0.9), SEPTIC | {"Lactate": 7}))
    ward.feed(movement("grave", ago(0.5), "merge", into="mild"))
    assert ward.rows()["mild"]["alert_state"] == "unanswered"


def test_an_acknowledged_visit_merged_into_one_with_an_old_alert_stays_so(cluster, ward):
    cluster.create_topics()
    ward.feed(vitals("old", ago(20), SEPTIC), movement("old", ago(19), "discharge"))
    ward.feed(vitals("old", ago(10), WELL), movement("old", ago(10), "reopen"))
    assert ward.patient("old")["alerts"][-1]["kind"] == "cleared"
    ward.act(alerting(ward), "acknowledge")
    ward.feed(movement("E1", ago(0.5), "merge", into="old"))
    assert ward.rows()["old"]["alert_state"] == "acknowledged"


@pytest.mark.parametrize(("more", "state"), [({}, "treating"), ({"Lactate": 7}, "unanswered")])
def test_treatment_marked_before_any_alert_answers_the_first_unless_it_is_shock(
    cluster, ward, more, state
):
    cluster.create_topics()
    ward.feed(vitals("E1", ago(2), WELL))
    quiet = ward.rows()["E1"]
    assert ward.act(quiet, "acknowledge").status == 409
    assert ward.act(quiet, "treating", by="Ana").status == 201
    assert "Being treated: Ana" in ward.text("/")
    ward.feed(vitals("E1", ago(1), SEPTIC | more))
    assert ward.rows()["E1"]["alert_state"] == state
    assert ward.act(quiet, "treating").status == 409


def test_not_sepsis_needs_a_reason_and_keeps_it(cluster, ward):
    cluster.create_topics()
    row = alerting(ward)
    assert ward.act(row, "not_sepsis", reason=" ").json["error"] == '"Not sepsis" needs a reason.'
    assert ward.act(row, "not_sepsis", reason="GI\nbleed").status == 201
    assert cluster.read("actions")[0]["reason"] == "GI bleed"
    assert ward.rows()["E1"]["alert_state"] == "not_sepsis"


def test_three_answers_come_back_from_the_topic_when_redis_loses_them(cluster):
    board, states = Client(cluster.start_worker().port), ["acknowledged", "treating", "snoozed"]
    cluster.send("vitals", [vitals(state, ago(1), SEPTIC) for state in states])
    cluster.wait_until_scored()
    for state, action in zip(states, ("acknowledge", "treating", "snooze"), strict=True):
        assert board.act(board.patient(state)["patient"], action).status in (201, 202)
    wait_for(lambda: len(cluster.read("actions")) >= 3)
    client = cluster.store.client
    client.delete(*client.scan_iter(f"{cluster.store.prefix}*", count=10_000))
    wait_for(
        lambda: [board.patient(s).get("patient", {}).get("alert_state") for s in states] == states
    )


def test_an_answer_of_ten_days_ago_does_not_hide_a_new_illness(cluster, ward):
    cluster.create_topics()
    ward.feed(vitals("E1", ago(240), SEPTIC))
    old = ward.rows()["E1"]
    assert ward.act(old, "acknowledge").status == 201
    assert alerting(ward)["alert_state"] == "unanswered"
    assert ward.act(old, "acknowledge").status == 409


def test_treating_corrected_to_acknowledged_does_not_answer_an_escalation(cluster, ward):
    cluster.create_topics()
    row = alerting(ward)
    assert [ward.act(row, action).status for action in ("treating", "acknowledge")] == [201, 201]
    ward.feed(vitals("E1", ago(0.5), SEPTIC | {"Lactate": 7}))
    assert ward.rows()["E1"]["alert_state"] == "unanswered"
    assert "being treated" not in ward.text("/")


def test_with_redis_full_people_sign_in_see_open_alerts_and_are_logged(
    cluster, serve, own_redis, tmp_path
):
    ward = serve(redis=own_redis.url, board_users=write_users(tmp_path, "Ana"))
    ward.feed(vitals("E1", ago(1), SEPTIC, bed="4"))
    cluster.store.client.config_set("maxmemory", 1)
    reply = ward.request("/sign-in", urlencode({"name": "Ana", "password": PASSWORD}))
    session = {"Cookie": reply.headers["Set-Cookie"].split(";")[0]}
    for path in ("/", "/wall", "/patient?id=E1"):
        assert "1 unanswered" in ward.text(path, headers=session)
    wait_for(lambda: not cluster.store.client.xlen(f"{cluster.store.prefix}board:access"))
    assert {entry["action"] for entry in cluster.read("access")} == {"sign_in", "list", "view"}
