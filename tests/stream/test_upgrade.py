"""Today's services on what release 3f4cff4 left behind."""

import json
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from chart.clock import now_ms, to_datetime
from chart.events import AdtEvent, Measurements, NotSepsisEvent
from stream.engine.encounter import MergeEvent
from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.worker_view import WorkerView
from tests.bridge.feeds import obx, oru
from tests.bridge.services import Receiver, send_hl7, start_bridge, start_pager
from tests.support.cluster import ROOT
from tests.support.patients import SEPTIC, vitals
from tests.support.released import RECORDING, Restored
from tests.support.verdict import distinct_alerts
from tests.support.waiting import wait_for

RELEASED_MODEL = ROOT / "tests/fixtures/models/shipped"
IDS = [item["key"][6:] for item in RECORDING["redis"] if item["key"].startswith("state:")]
OPEN = sorted(set(IDS) - {"discharged", "merged"})
ALERTING = ["unanswered", "acknowledged", "snoozed", "treating", "survivor", "queued", "outbox"]
STATE_FIELDS = (
    *("encounter_id", "clock_ms", "status", "status_order", "merged_into", "age", "age_ms", "sex"),
    *("patient_id", "patient_ms", "ward", "bed", "place_ms", "score", "measured_ms", "episode"),
    *("episode_id", "alert_count", "decided_until_ms"),
)
EPISODE_FIELDS = ("open", "paged_ms", "paged_risk", "low_since_ms", "recovered_ms")
PLACE_FIELDS = ("patient_id", "ward", "bed")
FIELDS = {
    "EncounterState": STATE_FIELDS,
    "Episode": EPISODE_FIELDS,
    "Entry": ("model", "events", "risks", "alerts"),
    "Detail": ("result", "status", "comparator"),
    "Measurements": ("encounter_id", "time_ms", "variables", "values", "details", *PLACE_FIELDS),
    "AdtEvent": ("encounter_id", "time_ms", "action", "age", "sex", "into", *PLACE_FIELDS),
    "MergeEvent": ("encounter_id", "time_ms", "measurements", "source"),
}


def assert_holds(new, old):
    """`old` is layout 1 as plain MessagePack, read with none of the migration's code."""
    if isinstance(new, msgspec.Struct):
        if not isinstance(old, dict):
            names = FIELDS[type(new).__name__]
            old = dict(zip(names, old[-len(names) :], strict=True))  # past an event's tag
        for name, value in old.items():
            assert_holds(getattr(new, name), value)
    elif isinstance(new, list | tuple):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old or (new != new and old != old)


def layout_1(store):
    def read(name):
        state = store.client.get(f"{store.prefix}state:{name}")
        history = store.client.lrange(f"{store.prefix}history:{name}", 0, -1)
        return msgspec.msgpack.decode(state[8:]), list(map(msgspec.msgpack.decode, history))

    return {name: read(name) for name in IDS}


def assert_whole(store, before):
    loaded = store.load(IDS)
    for name, (state, history) in before.items():
        assert_holds(loaded[name].state, state)
        assert_holds(loaded[name].entries, history)
        assert loaded[name].event_count == sum(len(entry[1]) for entry in history)


def days_left(store):
    keys = store.client.scan_iter(f"{store.prefix}*", count=10_000)
    days = {key.decode(): round(store.client.ttl(key) / 86_400) for key in keys}
    return {key.removeprefix(store.prefix): left for key, left in days.items()}


def write_as_released(store):
    script = (ROOT / "tests/fixtures/3f4cff4/write.lua").read_text()
    return store.client.eval(script, 0, store.prefix, 1, 60, "{}", 0)


def test_the_upgrade_keeps_every_field_and_expiry_and_fences_off_old_workers(cluster, monkeypatch):
    monkeypatch.setattr("stream.store.migration.ENCOUNTERS_A_STEP", 3)
    store = cluster.store
    Restored(cluster).to_redis()
    before, days, outbox = layout_1(store), days_left(store), store.outbox()
    assert write_as_released(store) == b"ok"
    steps = store.upgrade()
    next(steps)
    assert write_as_released(store) == b"layout"
    with pytest.raises(StoreUnavailableError):  # rather than a board with three patients
        store.open_encounters()
    assert sum(steps) == len(IDS) - 3

    store.check()
    assert_whole(store, before)
    assert (sorted(store.open_encounters()), store.outbox()) == (OPEN, outbox)
    kept = {k.replace("state:", "encounter:"): v for k, v in days.items() if k[:4] != "ward"}
    assert days_left(store) == kept | {"open": 31}
    assert write_as_released(store) == b"layout"
    assert list(store.upgrade()) == []
    places = WorkerView(cluster.settings).whereabouts(["merged", "queued", "never seen"])
    assert {n: (p.ward, p.bed) for n, p in places.items()} == {
        "merged": ("ED", "2"),
        "queued": ("ED", "3"),
    }


def test_events_keep_their_tags_and_the_positions_of_their_fields():
    later = ("setting", "received_ms")
    for tag, kind, fields in (
        (0, Measurements, (*FIELDS["Measurements"], *later)),
        (1, AdtEvent, (*FIELDS["AdtEvent"], *later)),
        (2, MergeEvent, FIELDS["MergeEvent"]),
        (3, NotSepsisEvent, ("encounter_id", "time_ms", "episode_id", "sequence", "received_ms")),
    ):
        assert (kind.__struct_config__.tag, kind.__struct_fields__[: len(fields)]) == (tag, fields)


def test_several_workers_may_upgrade_at_once(cluster, monkeypatch):
    monkeypatch.setattr("stream.store.migration.ENCOUNTERS_A_STEP", 1)
    Restored(cluster).to_redis()
    before = layout_1(cluster.store)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: list(cluster.store.upgrade()), range(4)))
    cluster.store.check()
    assert_whole(cluster.store, before)


def test_a_full_redis_is_upgraded_once_it_has_room(on_own_redis):
    store = on_own_redis.store
    Restored(on_own_redis).to_redis()
    before, steps = layout_1(store), store.upgrade()
    store.client.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailableError):
        list(steps)
    store.client.config_set("maxmemory", 0)
    list(store.upgrade())
    assert_whole(store, before)


def test_all_services_carry_on_after_a_kill_in_mid_upgrade_and_page_nobody_twice(cluster):
    old = Restored(cluster).to_redis().to_kafka()
    aged = [r["partition"] for r in RECORDING["kafka"] if r["topic"] == "actions"]
    topic = cluster.settings.topic("actions")  # the released worker kept no offsets for it
    gone = {TopicPartition(topic, p): RecordsToDelete(aged.count(p)) for p in aged}
    cluster.administer(lambda admin: admin.delete_records(gone))
    store, before, published = cluster.store, layout_1(cluster.store), cluster.read("alerts")
    doomed = cluster.start_worker("tests.support.faulty_app", wait=False, FAULT="during_upgrade")
    assert doomed.popen.wait(120) == -signal.SIGKILL
    assert 0 < len(store.states(IDS)) < len(IDS)

    with closing(Receiver()) as hook:
        worker = cluster.start_worker(wait=False, SEPSIS_BOARD_USERS=str(old.users_file))
        bridge = start_bridge(cluster)
        start_pager(cluster, f'fallback = "all"\nsettle_seconds = 0{hook.table("all")}')
        worker.wait_until_ready()
        cluster.wait_until_scored()
        assert_whole(store, before)
        assert store.load(["unread"])["unread"].event_count == 1
        assert worker.metric("sepsis_kafka_gaps_total") == 0

        def alert_state(name):
            url = f"http://127.0.0.1:{worker.port}/api/patient?id={quote(name)}"
            request = urllib.request.Request(url, headers={"Cookie": old.cookie})
            with urllib.request.urlopen(request) as page:
                return json.load(page)["patient"]["alert_state"]

        states = {name: name for name in ALERTING[:4]} | {"survivor": "unanswered", "well": "none"}
        assert {name: alert_state(name) for name in states} == states

        # Each is as ill as before. The result names no visit: the bridge must remember it.
        now = {"time": to_datetime(now_ms()).isoformat()}
        names = ["merged", *ALERTING, "discharged"]
        cluster.send("vitals", [vitals(name, 0, SEPTIC) | now for name in names])
        time = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}"
        result = oru(obx("8867-4^^LN", SEPTIC["HR"], "/min"), visit="", time=time, order="F2")
        assert send_hl7(bridge, result) == ["AA"]
        cluster.wait_until_scored()
        assert store.load(["HOSP|V1"])["HOSP|V1"].entries[-1].events[-1].values == [SEPTIC["HR"]]
        assert all(stored.state.episode.open for stored in store.states([*ALERTING, "HOSP|V1"]))
        known = {alert["id"] for alert in published}
        new = [a for out in distinct_alerts(cluster).values() for a in out if a["id"] not in known]
        assert [(a["encounter_id"], a["kind"]) for a in new] == [("outbox", "raised")]
        assert {name: alert_state(name) for name in states} == states

        def paged():
            return sorted(p["encounter_id"] for p in hook.taken if p["kind"] == "raised")

        wait_for(lambda: len(paged()) >= 2)
        assert paged() == ["outbox", "queued"]
        assert not {page["id"] for page in hook.taken} & set(RECORDING["delivered"])


def test_an_upgraded_stay_can_be_audited(cluster):
    Restored(cluster).to_redis()
    cluster.store.client.delete(cluster.store.prefix + "offsets")
    cluster.start_worker()
    now = {"time": to_datetime(now_ms()).isoformat()}
    cluster.send("vitals", [vitals("survivor", 0, SEPTIC) | now])
    cluster.send("encounters", [{"encounter_id": "survivor", "action": "discharge"} | now])
    cluster.wait_until_scored()
    for name, alerts in (("survivor", ["cleared"]), ("recovered", ["raised", "cleared"])):
        audit = cluster.start("-m", "stream.audit", name, "--model", RELEASED_MODEL)
        assert audit.popen.wait() == 0, audit.log
        steps = [json.loads(line) for line in audit.log.splitlines() if line.startswith("{")]
        assert [alert["kind"] for step in steps for alert in step["alerts"]] == alerts
        assert [step["sequence"] for step in steps] == list(range(len(steps)))
        assert ("received" in steps[0], "received" in steps[-1]) == (False, name == "survivor")


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("encounter", lambda record: record.update(snapshot=1), "snapshot"),
        ("encounter", lambda record: record["state"].update(isolation=True), "isolation"),
        ("encounter", lambda record: record["state"].update(status="on leave"), "on leave"),
        ("history", lambda entry: entry.update(summaries=[]), "summaries"),
        ("history", lambda entry: entry["events"][0].__setitem__(0, 99), "99"),
        ("history", lambda entry: entry["events"][0].extend([None] * 20), "length"),
        ("history", lambda entry: entry["events"][0].__setitem__(3, b"\xfe"), "254"),
        ("history", lambda entry: entry["events"][0].__setitem__(5, [{"site": "arm"}]), "site"),
    ],
)
def test_what_a_later_release_has_written_is_refused_by_name(cluster, kind, change, cause):
    store = cluster.store
    Restored(cluster).to_redis()
    list(store.upgrade())
    rewrite(store, kind, change)
    with pytest.raises(CannotRunError, match=cause) as refusal:
        store.load(["nowhere"])
    assert "nowhere" not in str(refusal.value)


def rewrite(store, kind, change):
    key = f"{store.prefix}{kind}:nowhere"
    if kind == "history":
        (first, *_) = store.load(["nowhere"])["nowhere"].entries
        change(entry := msgspec.msgpack.decode(msgspec.msgpack.encode(first)))
        store.client.rpush(key, msgspec.msgpack.encode(entry))
    else:
        packed = store.client.get(key)
        change(record := msgspec.msgpack.decode(packed[8:]))
        store.client.set(key, packed[:8] + msgspec.msgpack.encode(record))


def test_a_record_that_it_cannot_read_halts_the_worker_and_rejects_nothing(cluster):
    store = cluster.store
    Restored(cluster).to_redis()
    store.client.delete(store.prefix + "offsets")
    list(store.upgrade())
    rewrite(store, "encounter", lambda record: record["state"].update(isolation=True))
    cluster.send("vitals", [vitals("nowhere", 1, SEPTIC)])
    worker = cluster.start_worker(wait=False)
    assert worker.popen.wait(120) == 2
    assert "unknown field `isolation`" in worker.log
    assert cluster.read("rejected") == []
    assert set(store.offsets(cluster.end_offsets()).values()) == {None}
