import asyncio
import json
import re
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from chart.clock import DAY_MS, now_ms
from model.folder import Calibration, load_model, save_model
from stream.runtime.kafka import ensure_topics
from stream.store.answers import AnswerStore
from tests.support.patients import SEPTIC, WELL, at, movement, vitals, ward_messages
from tests.support.verdict import assert_undisturbed, distinct_alerts
from tests.support.waiting import wait_for


def kinds(cluster, name):
    cluster.wait_until_scored()
    alerts = distinct_alerts(cluster).get(name, [])
    return [alert["reason"] or alert["kind"] for alert in alerts if alert["kind"] != "escalated"]


def test_a_septic_patient_is_alerted_on_and_a_discharge_clears_it(cluster):
    worker = cluster.start_worker()
    cluster.send("encounters", [movement("A", 0, "admit", age=71, ward="ED", bed="12")])
    cluster.wait_until_scored()
    cluster.send("vitals", [vitals("A", hour, SEPTIC) for hour in (1, 2)])
    cluster.send("labs", [vitals("A", 0.5, {"2524-7": 4.5})])
    assert kinds(cluster, "A") == ["raised"]
    (alert, *_) = cluster.read("alerts")
    assert alert["emitted_at"] > alert["time"]
    assert "ED bed 12" in alert["summary"]
    assert {"variable", "value", "unit", "time", "share"} <= alert["contributors"][0].keys()
    assert cluster.store.open_encounters() == ["A"]

    cluster.send("encounters", [movement("A", 3, "discharge")])
    assert kinds(cluster, "A") == ["raised", "discharged"]
    assert cluster.store.open_encounters() == []
    assert worker.metric("sepsis_alerts_total", kind="raised") == 1
    assert worker.metric("sepsis_records_total") == 5
    assert worker.metric("sepsis_drift_samples_total", variable="HR", band="over") == 2
    assert all(json.loads(line)["event"] for line in worker.log.splitlines())


def test_unusable_messages_are_rejected_with_a_reason_and_leak_nowhere(cluster):
    secret = "Zz9marker"
    good = vitals(secret, 1, SEPTIC, patient_id=secret, ward=secret, bed=secret)
    bad = {
        "bad_json": f'{{"encounter_id": "{secret}"'.encode(),
        "too_deep": f'{{"{secret}": {"[" * 90_000}{"]" * 90_000}}}'.encode(),
        "too_large": good | {"note": secret * 50_000},
        "bad_field": good | {"time": secret},
        "time_in_future": good | {"time": at(24 * 3650)},
        "time_too_old": good | {"time": at(-24 * 3650)},
        "unknown_code": good | {"observations": [{"code": secret, "value": 1}]},
        "unknown_unit": good | {"observations": [{"code": "HR", "value": 80, "unit": secret}]},
        "out_of_range": vitals(secret, 2, SEPTIC | {"Lactate": 987654}),
    }
    worker = cluster.start_worker()
    cluster.send("vitals", [*bad.values(), None, good])
    assert kinds(cluster, secret) == ["raised"]
    rejected = cluster.read("rejected")
    assert sorted(rejection["reason"] for rejection in rejected) == sorted(bad)
    assert [r["reason"] for r in rejected if r["partly_used"]] == ["out_of_range"]
    assert all(secret in r["message"] and secret not in str(r["problems"]) for r in rejected)
    assert worker.metric("sepsis_rejections_total") == len(bad)
    noted = {each.reason: (each.encounter_id, each.ward) for each in cluster.store.rejections()}
    assert noted.keys() == bad.keys() - {"out_of_range"}
    assert (noted["unknown_code"], noted["bad_json"]) == ((secret, secret), (None, None))
    for marker in (secret, "987654"):
        assert marker not in worker.log
    assert secret not in worker.get("/metrics")[1]
    assert cluster.store.load([secret])[secret].state.clock_ms < now_ms()


def test_every_compression_and_only_committed_transactions_are_read(cluster):
    messages = ward_messages()
    for part, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        cluster.send("vitals", messages[part * 100 : part * 100 + 100], compression_type=codec)

    async def transact():
        options = cluster.settings.kafka_options()
        async with AIOKafkaProducer(transactional_id=cluster.settings.namespace, **options) as tx:
            aborted = [message | {"time": at(50)} for message in messages[:50]]
            for batch, end in (
                (aborted, tx.abort_transaction),
                (messages[400:500], tx.commit_transaction),
            ):
                await tx.begin_transaction()
                for message in batch:
                    value, key = json.dumps(message).encode(), message["encounter_id"].encode()
                    await tx.send(cluster.settings.topic("vitals"), value, key)
                await end()

    asyncio.run(transact())
    cluster.send("vitals", messages[500:])
    cluster.start_worker()
    assert_undisturbed(cluster, messages)


def test_a_backlog_is_scored_in_the_order_sent_across_topics(cluster):
    cluster.send("vitals", ward_messages(beds=600, hours=24))  # more than one fetch holds
    cluster.send("vitals", [vitals("A", hour, SEPTIC) for hour in (1, 2)])
    cluster.send("encounters", [movement("A", 3, "discharge")])
    cluster.send("labs", [vitals("A", 2.5, {"Lactate": 6})])
    cluster.start_worker()
    assert kinds(cluster, "A") == ["raised", "discharged"]


def test_a_merge_and_a_marker_outlast_a_restart_and_the_history(cluster):
    worker = cluster.start_worker(SEPSIS_DISCHARGED_DAYS="0.00001")
    cluster.send("vitals", [vitals("old", 1, SEPTIC), vitals("old", 2, SEPTIC)])
    cluster.send("vitals", [vitals("gone", 1, WELL)])
    cluster.send("encounters", [movement("old", 3, "merge", into="new")])
    cluster.send("encounters", [movement("gone", 3, "discharge")])
    cluster.wait_until_scored()
    worker.popen.terminate()
    wait_for(lambda: not cluster.store.load(["gone"])["gone"].entries)
    assert cluster.store.load(["old"])["old"].entries  # as long as the stay that took it in
    cluster.start_worker()
    cluster.send("labs", [vitals(name, h, SEPTIC) for name in ("old", "gone") for h in (4, 5)])
    assert [kinds(cluster, name) for name in ("old", "new", "gone")] == [["raised"], [], []]
    assert cluster.store.load(["new"])["new"].state.episode.open
    assert cluster.start("-m", "stream.audit", "new").popen.wait() == 0


def test_everything_about_an_encounter_expires(cluster):
    cluster.start_worker()
    cluster.send("vitals", [vitals("A", 1, SEPTIC, ward="ED"), vitals("B", 1, WELL)])
    cluster.send("encounters", [movement("B", 2, "discharge")])
    cluster.wait_until_scored()
    client, prefix = cluster.store.client, cluster.store.prefix
    days = {
        key.decode().removeprefix(prefix): round(client.ttl(key) / 86_400)
        for key in client.scan_iter(f"{prefix}*", count=10_000)
        if client.ttl(key) >= 0 or not key.endswith((b":layout", b":offsets", b":current"))
    }
    days = {key: left for key, left in days.items() if left}  # notes of the moment aside
    assert days == {
        **{"encounter:A": 30, "history:A": 30, "encounter:B": 90, "history:B": 7},
        "open": 31,
    }


def test_created_topics_keep_records_as_long_as_redis_keeps_an_open_stay(cluster):
    asyncio.run(ensure_topics(cluster.settings.model_copy(update={"idle_days": 45}), ["labs"]))
    topic = ConfigResource(ConfigResourceType.TOPIC, cluster.settings.topic("labs"))

    def settings():  # empty until the broker has heard of the topic
        (answer,) = cluster.administer(lambda admin: admin.describe_configs([topic]))
        return {name: value for name, value, *_ in answer.resources[0][-1]}

    assert int(wait_for(settings)["retention.ms"]) == 45 * DAY_MS


def test_a_cache_too_small_for_the_ward_changes_no_result(cluster):
    worker, messages = cluster.start_worker(SEPSIS_CACHE_MB="1"), ward_messages(beds=300, hours=12)
    for start in range(0, len(messages), 1000):
        cluster.send("vitals", messages[start : start + 1000])
        cluster.wait_until_scored()
    assert_undisturbed(cluster, messages)
    assert 0 < wait_for(lambda: worker.metric("sepsis_cached_encounters")) < 300
    assert worker.metric("sepsis_cached_bytes") <= 2**20


def test_a_new_model_in_mid_stay_raises_no_open_episode_again_and_can_be_audited(cluster, tmp_path):
    shipped = load_model()
    ward = shipped.settings["ward"]
    bolder = Calibration(ward.calibration.slope, ward.calibration.intercept + 0.1)
    save_model(new := shipped.with_settings({"ward": replace(ward, calibration=bolder)}), tmp_path)
    worker = cluster.start_worker()
    cluster.send("vitals", [vitals("A", hour, SEPTIC) for hour in (1, 2)])
    cluster.wait_until_scored()
    worker.popen.terminate()
    cluster.start_worker(SEPSIS_MODEL=str(tmp_path))
    cluster.send("vitals", [vitals("A", 3, SEPTIC), vitals("A", 1.5, {"WBC": 21})])
    assert kinds(cluster, "A") == ["raised"]
    assert cluster.store.load(["A"])["A"].entries[-1].model == new.name

    without = cluster.start("-m", "stream.audit", "A")
    assert without.popen.wait() == 1
    assert new.name in without.log
    audit = cluster.start("-m", "stream.audit", "A", "--model", tmp_path)
    assert audit.popen.wait() == 0, audit.log
    steps = [json.loads(line) for line in audit.log.splitlines() if line.startswith("{")]
    assert [step["time"][:16] for step in steps] == [at(hour)[:16] for hour in (1, 2, 3, 1.5)]
    assert [a["id"] for s in steps for a in s["alerts"]] == [
        a["id"] for a in cluster.read("alerts")
    ]


def test_the_policy_file_decides_and_its_name_is_kept_for_the_audit(cluster, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[wards.micu]\nsetting = "icu"\n[wards.PACU]\nthreshold = 0.999\nscreen = []')
    worker = cluster.start_worker(SEPSIS_POLICY=str(policy))
    cluster.send("vitals", [vitals(ward, 1, SEPTIC, ward=ward) for ward in ("MICU", "PACU")])
    cluster.send("labs", [vitals("MICU", 1.1, {"Lactate": 6})])
    assert (kinds(cluster, "MICU"), kinds(cluster, "PACU")) == (["raised"], [])
    alert, *_ = cluster.read("alerts")
    assert alert["setting"] == "icu"
    assert worker.metric("sepsis_policy_info", policy=alert["policy"]) == 1
    assert worker.metric("sepsis_alerts_total", kind="raised", source=alert["source"]) == 1
    for setting in ("icu", "ward"):
        assert worker.metric("sepsis_drift_samples_total", setting=setting, variable="HR") == 1

    without = cluster.start("-m", "stream.audit", "PACU")
    audit = cluster.start("-m", "stream.audit", "PACU", "--policy", policy)
    policy.with_name("wrong.toml").write_text("[wards.PACU]\ntreshold = 0.1")
    wrong = cluster.start_worker(wait=False, SEPSIS_POLICY=str(policy.with_name("wrong.toml")))
    assert [each.popen.wait(120) for each in (without, audit, wrong)] == [1, 0, 2]
    assert alert["policy"] in without.log
    assert "treshold" in wrong.log


def test_answers_are_kept_and_only_not_sepsis_ends_an_episode(on_own_redis):
    cluster = on_own_redis
    worker = cluster.start_worker()
    cluster.send("vitals", [vitals(name, 1, SEPTIC) for name in "AB"])
    cluster.wait_until_scored()
    episodes = {alert["encounter_id"]: alert["episode_id"] for alert in cluster.read("alerts")}

    def answer(name, action):
        ids = {"id": name, "encounter_id": name, "episode_id": episodes.get(name, "gone")}
        return ids | {
            "action": action,
            "sequence": 1,
            "by": "a nurse",
            "time": at(2),
            "reason": "x",
        }

    answers = [answer("A", "not_sepsis"), answer("B", "acknowledge"), answer("C", "not_sepsis")]
    cluster.send("actions", [*answers, b"{}"])
    for _ in ("as they come", "after Redis is emptied"):
        assert (kinds(cluster, "A"), kinds(cluster, "B")) == (["raised", "not_sepsis"], ["raised"])
        kept = AnswerStore(cluster.settings).of_episodes(episodes.values())
        assert [[each.id for each in kept[episodes[name]]] for name in "AB"] == [["A"], ["B"]]
        stored = cluster.store.states(["A", "B", "C"])
        assert [(s.event_count, s.state.episode.open) for s in stored] == [(2, False), (1, True)]
        assert cluster.store.rejections() == []
        assert cluster.start("-m", "stream.audit", "A").popen.wait() == 0
        cluster.store.client.flushall()
    assert cluster.read("rejected")[0]["reason"] == "bad_answer"
    assert "actions" not in "".join(re.findall("sepsis_feed_silence.*", worker.get("/metrics")[1]))
    wait_for(cluster.store.current_as_of_ms)


def test_sigterm_ends_the_worker_cleanly_with_offsets_committed(cluster, tmp_path):
    workplace = tmp_path / "empty"
    workplace.mkdir()
    worker = cluster.start_worker(cwd=workplace)
    cluster.send("vitals", ward_messages())
    cluster.wait_until_scored()
    worker.popen.terminate()
    assert worker.popen.wait(timeout=5) == 0
    assert list(workplace.iterdir()) == []
    group = f"{cluster.settings.namespace}.worker"
    committed = cluster.administer(lambda admin: admin.list_consumer_group_offsets(group))
    offsets = {f"{p.topic}:{p.partition}": at.offset for p, at in committed.items()}
    assert offsets == cluster.end_offsets()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"SEPSIS_REDIS": "http://user:hunter2@127.0.0.1"}, "SEPSIS_REDIS"),
        ({"SEPSIS_MODEL": "/"}, "model folder"),
        ({}, "layout in Redis is 99"),
    ],
)
def test_a_worker_that_must_not_run_says_why_and_exits(cluster, env, cause):
    cluster.store.client.set(f"{cluster.store.prefix}layout", 99)
    worker = cluster.start_worker(wait=False, **env)
    assert worker.popen.wait(timeout=90) == 2
    assert cause in worker.log
    assert "hunter2" not in worker.log
