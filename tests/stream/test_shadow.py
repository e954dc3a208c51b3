"""A shadow worker beside a live one, and live workers that disagree."""

import json

from stream.store.redis import RedisStore
from tests.bridge.services import start_bridge
from tests.support.patients import run_engine, ward_messages
from tests.support.waiting import wait_for


def policy(cluster, text):
    (path := cluster.folder / "policy.toml").write_text(text)
    return str(path)


def stored_alerts(store):
    stays = store.load(store.open_encounters()).values()
    return [alert for stay in stays for entry in stay.entries for alert in entry.alerts]


def test_a_shadow_decides_for_itself_and_leaves_the_live_alerts_as_they_were(cluster):
    eager, messages = policy(cluster, "threshold = 0.002"), ward_messages()
    live = cluster.start_worker(wait=False)
    shadow = cluster.start_worker(SEPSIS_SHADOW="eager", SEPSIS_POLICY=eager)
    live.wait_until_ready()
    cluster.send("vitals", [*messages, b"not JSON"])
    cluster.wait_until_scored()
    store = RedisStore(cluster.settings.model_copy(update={"shadow": "eager"}))
    ends = cluster.end_offsets()
    wait_for(lambda: store.offsets(ends) == ends and not store.outbox())

    alone = sorted(alert.id for alert in run_engine(messages)[1])
    assert sorted(alert["id"] for alert in cluster.read("alerts")) == alone
    assert sorted(alert.id for alert in stored_alerts(cluster.store)) == alone
    assert len(cluster.read("rejected")) == 1
    decided = stored_alerts(store)
    assert len(decided) > len(alone) > 0
    assert {alert.policy[:5] for alert in decided} == {"site-"}

    assert live.metric("sepsis_partitions") == shadow.metric("sepsis_shadow_partitions") == 6
    assert "sepsis_ready" not in shadow.get("/metrics")[1]
    assert shadow.get("/api/patients")[0] == 404
    assert live.metric("sepsis_workers_disagree") == 0
    assert "warnings" not in live.get("/healthz")[1]


def test_a_shadow_gives_way_before_the_live_workers_redis_is_full(on_own_redis):
    shadow, client = on_own_redis.start_worker(SEPSIS_SHADOW="eager"), on_own_redis.store.client
    client.setrange("ballast", 20 * 2**20, "x")
    on_own_redis.store.note_current({"vitals:0": 1})
    client.config_set("maxmemory", int(client.info("memory")["used_memory"] / 0.9))
    assert shadow.popen.wait(90) == 2
    assert "live workers need the rest" in shadow.log


def test_a_bridge_refuses_to_be_a_shadow(cluster):
    bridge = start_bridge(cluster, wait=False, SEPSIS_SHADOW="eager")
    assert bridge.popen.wait(90) != 0
    assert "SEPSIS_SHADOW is only for a worker" in bridge.log


def test_live_workers_that_go_on_disagreeing_say_so_and_keep_scoring(cluster):
    patient = cluster.start_worker(wait=False)
    eager = policy(cluster, "threshold = 0.002")
    loud = cluster.start_worker(SEPSIS_POLICY=eager, SEPSIS_ROLLOUT_MINUTES="0.02")
    patient.wait_until_ready()
    wait_for(lambda: loud.metric("sepsis_workers_disagree") == 1)
    status, body = loud.get("/healthz")
    assert (status, json.loads(body)["warnings"]) == (200, ["workers_disagree"])
    (line, *_) = (line for line in loud.log.splitlines() if "workers_disagree" in line)
    assert [each.split()[-1][:4] for each in json.loads(line)["running"]] == ["defa", "site"]
    assert "workers_disagree" not in patient.log  # to it, this may still be a rolling restart
    patient.kill()
    wait_for(lambda: loud.metric("sepsis_workers_disagree") == 0)
