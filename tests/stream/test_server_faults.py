"""Kafka and Redis going away or losing data, each against an undisturbed run."""

import json
import shutil
import signal

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.support.cluster import Cluster
from tests.support.patients import SEPTIC, vitals, ward_messages
from tests.support.verdict import assert_undisturbed, distinct_alerts
from tests.support.waiting import wait_for

MESSAGES = ward_messages()
FIRST, SECOND, THIRD = MESSAGES[:200], MESSAGES[200:650], MESSAGES[650:]


def wait_until_waiting_for(worker, what):
    wait_for(lambda: f'"waiting_for": "{what}"' in worker.get("/readyz")[1])
    assert worker.get("/readyz")[0] == 503


def score(cluster, messages):
    cluster.send("vitals", messages)
    cluster.wait_until_scored()


def test_kafka_down_at_start_and_killed_later_is_waited_for(own_kafka, server_addresses, tmp_path):
    with Cluster(own_kafka.address, server_addresses[1], tmp_path) as cluster:
        worker = cluster.start_worker(wait=False)
        wait_until_waiting_for(worker, "kafka")
        own_kafka.start()
        worker.wait_until_ready()
        cluster.send("vitals", FIRST + SECOND)
        own_kafka.stop(signal.SIGKILL)
        wait_until_waiting_for(worker, "kafka")
        own_kafka.start()
        cluster.send("vitals", THIRD)
        assert_undisturbed(cluster, MESSAGES)
        assert len(worker.log.splitlines()) < 60

        own_kafka.stop(signal.SIGKILL)
        worker.popen.terminate()
        assert worker.popen.wait(timeout=5) == 0


def test_redis_down_at_start_killed_and_frozen_is_waited_for(on_own_redis, own_redis):
    cluster = on_own_redis
    own_redis.stop()
    worker = cluster.start_worker(wait=False)
    wait_until_waiting_for(worker, "redis")
    own_redis.start()
    score(cluster, FIRST)
    own_redis.stop(signal.SIGKILL)
    cluster.send("vitals", SECOND)
    wait_until_waiting_for(worker, "redis")
    own_redis.start()
    worker.wait_until_ready()
    own_redis.signal(signal.SIGSTOP)  # the write times out, and takes effect on waking
    cluster.send("vitals", THIRD)
    wait_until_waiting_for(worker, "redis")
    own_redis.signal(signal.SIGCONT)
    assert_undisturbed(cluster, MESSAGES)
    assert len(worker.log.splitlines()) < 20


def test_redis_out_of_memory_stores_no_half_batch_and_the_board_still_shows_alerts(on_own_redis):
    cluster = on_own_redis
    worker = cluster.start_worker()
    score(cluster, FIRST)
    cluster.send("vitals", ill := [vitals("A", 99.9, SEPTIC)])
    cluster.wait_until_scored()
    used = cluster.store.client.info("memory")["used_memory"]
    cluster.store.client.config_set("maxmemory", int(1.2 * used))
    wait_for(lambda: worker.metric("sepsis_redis_memory_ratio") > 0.7)
    cluster.store.client.config_set("maxmemory", 1)
    cluster.send("vitals", SECOND + THIRD)
    wait_until_waiting_for(worker, "redis")
    assert "OutOfMemory" in worker.log
    rows = json.loads(worker.get("/api/patients")[1])["patients"]
    assert [row["alert_state"] for row in rows if row["encounter_id"] == "A"] == ["unanswered"]
    assert worker.get("/patient?id=A")[0] == 200
    assert cluster.store.load(["A"])["A"].entries
    wait_for(lambda: worker.metric("sepsis_behind_seconds") > 2)
    cluster.store.client.config_set("maxmemory", 0)
    assert_undisturbed(cluster, ill + MESSAGES)


def test_redis_emptied_is_refilled_without_waiting_for_an_event_or_paging_again(on_own_redis):
    cluster = on_own_redis
    cluster.start_worker()
    score(cluster, FIRST + SECOND)
    published = cluster.read("alerts")
    cluster.store.client.flushall()
    cluster.wait_until_scored()
    assert cluster.read("alerts") == published
    cluster.send("vitals", THIRD)
    assert_undisturbed(cluster, MESSAGES)


def test_redis_restored_from_an_older_copy_is_caught_up(on_own_redis, own_redis, tmp_path):
    cluster, files = on_own_redis, own_redis.folder / "appendonlydir"
    cluster.start_worker()
    score(cluster, FIRST)
    own_redis.stop()
    shutil.copytree(files, tmp_path / "backup")
    own_redis.start()
    score(cluster, SECOND)
    own_redis.stop()
    shutil.copytree(tmp_path / "backup", files, dirs_exist_ok=True)
    own_redis.start()
    cluster.send("vitals", THIRD)
    assert_undisturbed(cluster, MESSAGES)


def test_events_gone_from_kafka_are_reported_loudly_and_the_episode_is_not_raised_again(
    on_own_redis,
):
    cluster = on_own_redis
    worker = cluster.start_worker()
    score(cluster, [vitals("A", hour, SEPTIC) for hour in range(3)])
    gone = {
        TopicPartition(name.split(":")[0], int(name.split(":")[1])): RecordsToDelete(end)
        for name, end in cluster.end_offsets().items()
    }
    cluster.administer(lambda admin: admin.delete_records(gone))
    cluster.store.client.flushall()
    score(cluster, [vitals("A", hour, SEPTIC) for hour in range(3, 6)])
    assert [alert["kind"] for alert in distinct_alerts(cluster)["A"]].count("raised") == 1
    assert '"kafka_no_longer_holds_needed_events"' in worker.log
    assert worker.metric("sepsis_kafka_gaps_total") == 1


def test_a_redis_that_would_evict_is_refused(on_own_redis):
    on_own_redis.store.client.config_set("maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
    worker = on_own_redis.start_worker(wait=False)
    assert worker.popen.wait(timeout=90) == 2
    assert "noeviction" in worker.log
