from datetime import datetime, timedelta

import pytest
from pydantic import SecretStr

from scripts.servers import Redis, free_port
from stream.store.redis import RedisStore
from tests.board.harness import ago
from tests.support.patients import SEPTIC, WELL, movement, vitals
from tests.support.waiting import wait_for

# Alerts on a well patient and escalates on any clear rise, whatever the model's scale.
EAGER = {"upper": 1e-6, "lower": 1e-7, "escalation_factor": 1.2}


def alerting(ward, name="E1"):
    ward.feed(vitals(name, ago(1), SEPTIC))
    return ward.rows()[name]


@pytest.mark.parametrize(
    ("action", "state"),
    [("acknowledge", "acknowledged"), ("treating", "treating"), ("snooze", "snoozed")],
)
def test_an_action_is_kept_published_and_seen_on_every_worker(cluster, serve, action, state):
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


def test_an_escalation_breaks_a_snooze_and_outdates_the_old_buttons(cluster, serve):
    cluster.create_topics()
    ward = serve(EAGER)
    ward.feed(vitals("E1", ago(4), WELL))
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


def test_an_action_that_kafka_missed_is_called_so_and_published_by_another_worker(cluster, serve):
    cluster.create_topics()
    cut_off = serve(kafka=f"127.0.0.1:{free_port()}")
    reply = cut_off.act(alerting(cut_off), "acknowledge")
    assert (reply.status, reply.json["published"]) == (202, False)
    assert "the pager has not been told" in cut_off.request("/").text
    cut_off.stop()
    ward = serve()
    wait_for(lambda: ward.rows()["E1"]["alert"]["action_published"])
    assert cluster.read("actions") == [reply.json["action"]]


def test_an_action_that_redis_refuses_is_not_reported_as_done(cluster, serve, tmp_path):
    redis = Redis(tmp_path / "redis")
    redis.start()
    try:
        cluster.store = RedisStore(
            cluster.settings.model_copy(update={"redis": SecretStr(redis.url)})
        )
        ward = serve(redis=redis.url)
        row = alerting(ward)
        cluster.store.client.config_set("maxmemory", 1)
        reply = ward.act(row, "acknowledge")
        assert (reply.status, "may not be saved" in reply.json["error"]) == (503, True)
        cluster.store.client.config_set("maxmemory", 0)
        assert ward.rows()["E1"]["alert_state"] == "unanswered"
        assert cluster.read("actions") == []
    finally:
        redis.stop()


def test_a_bad_action_is_refused_with_its_cause(ward):
    row = alerting(ward)
    for fields, cause in [
        ({"action": "dismiss"}, "action"),
        ({"action": "snooze", "minutes": 241}, "minutes"),
        ({"action": "snooze", "minutes": 0}, "minutes"),
        ({"action": "snooze", "minute": 5}, "minute"),
        ({"action": "treating", "by": "x" * 65}, "by"),
    ]:
        reply = ward.act(row, **fields)
        assert (reply.status, cause in reply.json["error"]) == (400, True)
    for body, status in [(b"{", 400), (b"[" * 8000, 400), (b'"\xff"', 400), (b" " * 9000, 413)]:
        assert ward.request("/api/actions", body).status == status
    assert ward.rows()["E1"]["alert_state"] == "unanswered"
