"""Workers that die, freeze, join and leave, each against an undisturbed run."""

import json
import random
import signal
import time

import pytest
from aiokafka.admin import NewPartitions

from tests.support.cluster import INPUTS
from tests.support.patients import WELL, vitals, ward_messages
from tests.support.verdict import assert_undisturbed
from tests.support.waiting import wait_for

FAULTY = "tests.support.faulty_app"
MESSAGES = ward_messages()
FIRST, SECOND = MESSAGES[:400], MESSAGES[400:]


def partitions(*workers):
    return sorted(worker.metric("sepsis_partitions") for worker in workers)


@pytest.mark.parametrize(
    "step",
    ["before_write", "after_write", "during_publish", "after_publish", "before_kafka_commit"],
)
def test_a_kill_at_each_step_of_the_commit_loses_nothing(cluster, step):
    cluster.send("vitals", FIRST)
    doomed = cluster.start_worker(FAULTY, wait=False, FAULT=step)
    assert doomed.popen.wait(timeout=120) == -signal.SIGKILL
    cluster.send("vitals", SECOND)
    cluster.start_worker()
    assert_undisturbed(cluster, MESSAGES)


def test_sigterm_under_load_exits_in_time_and_loses_nothing(cluster):
    messages = ward_messages(beds=1200)
    cluster.send("vitals", messages)
    worker = cluster.start_worker(wait=False)
    wait_for(lambda: cluster.store.open_encounters())
    worker.popen.terminate()
    assert worker.popen.wait(timeout=5) == 0
    cluster.start_worker()
    assert_undisturbed(cluster, messages)


def test_a_message_that_breaks_the_scorer_is_set_aside_alone(cluster):
    poison = vitals("SIM-3", 20, {"HR": 333.3})
    cluster.send("vitals", [*FIRST, poison, *SECOND])
    worker = cluster.start_worker(FAULTY, FAULT="poison")
    assert_undisturbed(cluster, MESSAGES)
    assert [rejection["reason"] for rejection in cluster.read("rejected")] == ["engine_error"]
    assert "scoring_failed" in worker.log
    assert "pulse of 333" not in worker.log


def test_a_scorer_that_fails_on_everything_rejects_nothing_and_is_waited_for(cluster, tmp_path):
    broken = tmp_path / "broken"
    worker = cluster.start_worker(FAULTY, FAULT=f"broken_while:{broken}")
    broken.touch()
    cluster.send("vitals", MESSAGES)
    wait_for(lambda: '"scorer"' in worker.get("/readyz")[1])
    broken.unlink()
    assert_undisturbed(cluster, MESSAGES)
    assert cluster.read("rejected") == []


def test_workers_join_outnumber_the_partitions_and_leave(cluster):
    parts = [MESSAGES[start : start + 250] for start in range(0, len(MESSAGES), 250)]
    workers = [cluster.start_worker()]
    for part in parts[:2]:
        workers.append(cluster.start_worker(wait=False))
        cluster.send("vitals", part)
    wait_for(lambda: partitions(*workers) == [0, 3, 3])
    for worker in workers:
        worker.wait_until_ready()
    for part in parts[2:]:
        workers.pop(0).popen.terminate()
        cluster.send("vitals", part)
    assert_undisturbed(cluster, MESSAGES)


def test_a_rebalance_reloads_only_the_encounters_that_another_worker_has_changed(cluster):
    def send(hour):
        cluster.send("vitals", [vitals(f"bed {bed}", hour, WELL) for bed in range(40)])
        cluster.wait_until_scored()

    def loads(worker, records):
        wait_for(lambda: worker.metric("sepsis_records_total") == records)
        time.sleep(1.5)  # the count is brought up to date every second
        return worker.metric("sepsis_history_loads_total")

    first = cluster.start_worker()
    send(1)
    second = cluster.start_worker()
    wait_for(lambda: partitions(first, second) == [3, 3])
    send(2)
    moved = second.metric("sepsis_records_total")
    assert 0 < moved < 40
    assert (loads(first, 80 - moved), loads(second, moved)) == (0, moved)
    second.popen.terminate()
    second.popen.wait()
    send(3)
    assert loads(first, 120 - moved) == moved
    assert first.metric("sepsis_write_conflicts_total") == 0


def test_a_long_batch_is_reported_as_such_and_is_not_taken_for_a_dead_broker(cluster, tmp_path):
    slow = tmp_path / "slow"
    worker = cluster.start_worker(FAULTY, FAULT=f"slow_while:{slow}")
    cluster.send("vitals", FIRST)
    cluster.wait_until_scored()
    slow.touch()
    cluster.send("vitals", SECOND[:1])
    wait_for(lambda: worker.metric("sepsis_behind_seconds") > 1)
    cluster.send("vitals", SECOND[1:])  # fetched and left lying, so that fetching stops
    wait_for(lambda: worker.get("/healthz")[0] == 503)
    assert json.loads(worker.get("/healthz")[1])["waiting_for"] == "batch"
    wait_for(lambda: worker.metric("sepsis_behind_seconds") > 8)
    slow.unlink()
    assert_undisturbed(cluster, MESSAGES)
    worker.wait_until_ready()
    wait_for(lambda: worker.metric("sepsis_behind_seconds") < 1)
    assert "waiting_for_kafka" not in worker.log
    assert worker.metric("sepsis_history_loads_total") == 0


def test_a_worker_frozen_past_its_group_timeout_does_no_harm_when_it_wakes(cluster):
    messages = ward_messages(beds=240)
    frozen, other = cluster.start_worker(wait=False), cluster.start_worker(wait=False)
    wait_for(lambda: partitions(frozen, other) == [3, 3])
    cluster.send("vitals", messages[:5000])
    frozen.popen.send_signal(signal.SIGSTOP)
    cluster.send("vitals", messages[5000:7000])
    cluster.wait_until_scored()
    frozen.popen.send_signal(signal.SIGCONT)
    cluster.send("vitals", messages[7000:])
    wait_for(lambda: partitions(frozen, other) == [3, 3])
    assert_undisturbed(cluster, messages)


def test_partitions_added_under_a_running_worker_are_read(cluster):
    worker = cluster.start_worker()
    cluster.send("vitals", FIRST)
    cluster.wait_until_scored()
    more = {cluster.settings.topic(topic): NewPartitions(5) for topic in INPUTS}
    cluster.administer(lambda admin: admin.create_partitions(more))
    wait_for(lambda: partitions(worker) == [15])
    cluster.send("vitals", SECOND)
    assert_undisturbed(cluster, MESSAGES)


def test_an_encounter_spread_over_partitions_and_workers_loses_nothing(cluster):
    workers = [cluster.start_worker(wait=False) for _ in range(2)]
    wait_for(lambda: partitions(*workers) == [3, 3])
    noise = random.Random(0)
    for start in range(0, len(MESSAGES), 100):
        part = MESSAGES[start : start + 100]
        cluster.send("vitals", part, partition_of=lambda _: noise.randrange(2))
        time.sleep(0.05)
    assert_undisturbed(
        cluster, MESSAGES, reordered={message["encounter_id"] for message in MESSAGES}
    )
    assert sum(worker.metric("sepsis_write_conflicts_total") for worker in workers) > 0
