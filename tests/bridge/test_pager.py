"""The pager as a process, on real Kafka and Redis, with stand-in receivers."""

import hmac
import json
import socket
import time
from datetime import UTC, datetime

from fhir.resources.R4B.bundle import Bundle
from standardwebhooks import Webhook

from chart.clock import HOUR_MS, now_ms
from stream.runtime.access_log import AccessOutbox, decode_access
from tests.board.harness import Client, ago
from tests.bridge.feeds import bundle
from tests.bridge.services import (
    ROUTING_KEY,
    SECRET,
    SECRETS,
    action,
    alert,
    reply,
    send_fhir,
    start_bridge,
    start_pager,
)
from tests.support.patients import movement, vitals
from tests.support.released import RECORDING, Restored
from tests.support.waiting import wait_for

EPISODE = [("raised", 1), ("escalated", 2), ("cleared", 3)]


def only(receiver, kind="webhook", keys=""):
    return f'fallback = "all"\n{keys}\n{receiver.table("all", kind)}'


def episode(name="e", **fields):
    return [alert(name, sequence, kind, **fields) for kind, sequence in EPISODE]


def ids(pages):
    return [page["id"] for page in pages]


def as_if_a_worker_had_caught_up(cluster):
    cluster.store.note_current({"vitals:0": now_ms() + HOUR_MS})


def wait_until_idle(pager, records):
    wait_for(lambda: pager.metric("sepsis_pager_records_total") >= records)
    time.sleep(1.5)  # the gauge below is set once a second
    wait_for(lambda: pager.metric("sepsis_pager_waiting") == 0)


def test_a_webhook_is_signed_routed_retried_and_in_order(cluster, receivers):
    icu, rest = receivers(), receivers()
    icu.script = [(500, {}), (307, {"Location": rest.url}), (429, {"Retry-After": "3"})]
    pager = start_pager(
        cluster, f'fallback = "rest"\nwards.icu = "icu"{icu.table("icu")}{rest.table("rest")}'
    )
    cluster.send("alerts", [b"{not an alert", *episode(), *episode(), alert("lost", ward="Annex")])
    assert ids(icu.wait_for(3)) == ["e-1", "e-2", "e-3"]
    assert ids(rest.wait_for(1)) == ["lost-1"]
    assert icu.requests[3].at - icu.requests[2].at >= 3
    for request in icu.requests:
        assert (
            Webhook(SECRET).verify(request.body, request.headers)["id"]
            == request.headers["webhook-id"]
        )
    assert pager.metric("sepsis_pager_records_total", outcome="unreadable") == 1
    assert "HOSP" not in pager.log + pager.get("/metrics")[1]


def test_a_dead_receiver_holds_up_no_other_and_loses_nothing_even_to_a_kill(cluster, receivers):
    dead, alive = receivers(), receivers()
    dead.status = 503
    dead.awake.clear()
    routes = f'fallback = ["dead", "alive"]{dead.table("dead")}{alive.table("alive")}'
    pager = start_pager(cluster, routes)
    alerts = [each for number in range(20) for each in episode(f"e{number}")[:2]]
    cluster.send("alerts", alerts)
    alive.wait_for(40)
    wait_for(lambda: pager.metric("sepsis_pager_sent_total") == 40)
    pager.kill()
    dead.awake.set()
    wait_for(lambda: len(dead.requests) >= 16)
    dead.status = 200
    pager = start_pager(cluster, routes)
    cluster.send("alerts", alerts)
    assert sorted(ids(dead.wait_for(40)), key=lambda name: int(name[1:-2])) == ids(alerts)
    wait_until_idle(pager, 40)
    assert len(alive.taken) == 40


def test_after_an_outage_only_a_patient_still_at_risk_is_paged_and_once(fragile, hook):
    cluster, _ = fragile
    cluster.send("alerts", [*episode("over"), *episode("open", minutes_ago=180)[:2], alert("seen")])
    cluster.send("actions", [action(episode="seen")])
    as_if_a_worker_had_caught_up(cluster)
    pager = start_pager(cluster, only(hook, keys="settle_seconds = 0.5"))
    (page,) = hook.wait_for(1)
    assert (page["id"], page["summary"][-16:]) == ("open-2", "(As of 3 h ago.)")
    wait_until_idle(pager, 7)
    cluster.store.client.flushall()
    as_if_a_worker_had_caught_up(cluster)
    hook.wait_for(2)
    wait_until_idle(pager, 14)
    assert ids(hook.taken) == ["open-2", "open-2"]


def test_old_alerts_wait_for_a_worker_that_is_still_catching_up(cluster, hook):
    pager = start_pager(cluster, only(hook, keys="settle_seconds = 0"))
    cluster.store.note_current({"vitals:0": now_ms() - HOUR_MS})
    time.sleep(2)
    over = episode("over", minutes_ago=60)
    cluster.send("alerts", [over[0], alert("open", minutes_ago=60), alert("fresh")])
    assert ids(hook.wait_for(1)) == ["fresh-1"]
    cluster.send("alerts", over[1:])
    wait_for(lambda: pager.metric("sepsis_pager_records_total") == 5)
    cluster.store.note_current({"vitals:0": now_ms() + 10_000})
    wait_until_idle(pager, 5)
    assert ids(hook.taken) == ["fresh-1", "open-1"]


def test_a_standby_takes_over_and_reminds_only_of_what_nobody_answered(cluster, hook):
    routes = only(hook, keys="remind_minutes = 0.04")
    first, second = start_pager(cluster, routes), start_pager(cluster, routes)
    assert [pager.metric("sepsis_pager_active") for pager in (first, second)] == [1, 0]
    cluster.send_all(
        [
            ("actions", action(episode="seen")),
            ("alerts", alert("seen")),
            ("alerts", alert("missed")),
        ]
    )
    wait_for(lambda: first.metric("sepsis_pager_sent_total") >= 2)
    first.kill()
    reminder = hook.wait_for(3)[2]
    assert (reminder["kind"], reminder["alert_id"]) == ("reminder", "missed-1")
    assert reminder["id"] != "missed-1"
    assert {page["episode_id"] for page in hook.wait_for(4)[2:]} == {"missed"}


def check_pagerduty_event(event):
    """The Events API v2 contract, as PagerDuty documents it."""
    assert event["routing_key"] == ROUTING_KEY
    assert 0 < len(event["dedup_key"]) <= 255
    assert event["event_action"] in ("trigger", "acknowledge", "resolve")
    assert event.keys() <= {"routing_key", "event_action", "dedup_key", "payload", "links"}
    if event["event_action"] == "trigger":
        payload = event["payload"]
        assert 0 < len(payload["summary"]) <= 1024
        assert payload["source"]
        assert payload["severity"] in ("critical", "error", "warning", "info")
        assert datetime.fromisoformat(payload["timestamp"]).tzinfo


def test_pagerduty_gets_a_new_key_for_an_escalation_and_no_identifiers(cluster, hook):
    start_pager(cluster, only(hook, "pagerduty"))
    raised, *later = episode(summary="x" * 2000)
    cluster.send("alerts", [raised])
    hook.wait_for(1)
    cluster.send("actions", [action()])
    hook.wait_for(2)
    cluster.send("alerts", later)
    events = hook.wait_for(5)
    for event in events:
        check_pagerduty_event(event)
    keys = list(dict.fromkeys(event["dedup_key"] for event in events))
    assert [(event["event_action"], keys.index(event["dedup_key"])) for event in events] == [
        *(("trigger", 0), ("acknowledge", 0), ("trigger", 1)),
        *(("resolve", 0), ("resolve", 1)),
    ]
    assert "secret" not in json.dumps(events)
    assert "HOSP" not in json.dumps(events)


def test_a_fhir_server_gets_valid_assessments_and_one_flag_an_episode(cluster, hook):
    start_pager(cluster, only(hook, "fhir"))
    unknown = alert("u", patient_id=None, encounter_id="Encounter/e1", summary="")
    cluster.send("alerts", episode())
    hook.wait_for(3)
    cluster.send("alerts", [unknown])
    bundles = [
        [entry.resource for entry in Bundle.model_validate(b).entry] for b in hook.wait_for(4)
    ]
    assessments, flags = zip(*bundles, strict=True)
    assert [flag.status for flag in flags] == ["active", "active", "inactive", "active"]
    assert (len({flag.id for flag in flags[:3]}), len({each.id for each in assessments})) == (1, 4)
    assert float(assessments[0].prediction[0].probabilityDecimal) == 4.1
    subject = assessments[0].subject.identifier
    assert (subject.system, subject.value) == ("urn:oid:1.2.3", "P-secret")
    assert flags[3].encounter.reference == "Encounter/e1"
    assert hook.requests[0].headers["Authorization"] == "Bearer token"


def test_the_silent_trial_records_and_its_end_pages_those_still_at_risk(cluster, hook):
    pager = start_pager(cluster)
    cluster.send("alerts", [*episode("over"), alert("open")])
    wait_for(lambda: pager.metric("sepsis_pager_sent_total") == 4)
    pager.popen.terminate()
    assert pager.popen.wait(60) == 0
    assert (pager.log.count("would_have_sent"), "HOSP" in pager.log) == (4, False)
    trial = cluster.start("-m", "bridge", "trial")
    trial.popen.wait(60)
    assert sorted(ids(map(json.loads, trial.log.splitlines()))) == [
        "open-1",
        "over-1",
        "over-2",
        "over-3",
    ]
    as_if_a_worker_had_caught_up(cluster)
    wait_until_idle(start_pager(cluster, only(hook)), 0)
    assert ids(hook.wait_for(1)) == ["open-1"]


def test_a_page_that_is_told_to_wait_delays_no_other(cluster, hook):
    start_pager(cluster, only(hook))
    hook.script = [(400, {"Retry-After": "600"})]
    cluster.send("alerts", [alert("bad")])
    wait_for(lambda: hook.requests)
    cluster.send("alerts", [alert("next")])
    assert ids(hook.wait_for(1)) == ["next-1"]


def test_pages_that_hang_delay_no_other(cluster, hook):
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        pager = start_pager(cluster, only(hook).replace(hook.url, url))
        cluster.send("alerts", [alert(f"e{number}") for number in range(60)])
        silent.settimeout(60)
        hanging = [silent.accept()[0] for _ in range(60)]
        assert pager.metric("sepsis_pager_failures_total") == 0  # none waited for a time-out
        for connection in hanging:
            connection.close()


def test_pagerduty_is_not_sent_again_what_it_refused_nor_anything_soon_after_429(
    cluster, receivers
):
    duty, rest = receivers(), receivers()
    duty.status = 400
    routes = f'fallback = "rest"\nwards.ICU = "duty"{duty.table("duty", "pagerduty")}'
    pager = start_pager(cluster, routes + rest.table("rest"))
    cluster.send("alerts", [alert()])
    assert rest.wait_for(1)[0]["alert_id"] == "e-1"
    wait_for(lambda: pager.metric("sepsis_pager_refused_total") == 2)  # the page and a reminder
    duty.status = 429
    cluster.send("alerts", [alert("throttled")])
    wait_for(lambda: pager.metric("sepsis_pager_failures_total") == 1)
    time.sleep(1.5)  # any other failure is tried again sooner than this
    assert len({request.json["dedup_key"] for request in duty.requests}) == len(duty.requests) == 3


def test_a_webhook_receiver_answers_only_its_own_pages_and_only_when_signed(cluster, receivers):
    hook, other = receivers(), receivers()
    routes = only(hook) + other.table("other")
    pager, standby = start_pager(cluster, routes), start_pager(cluster, routes)
    cluster.send("alerts", [alert()])
    fields = {"page_id": hook.wait_for(1)[0]["id"], "action": "snooze", "minutes": 120, "by": "Ana"}
    assert Client(pager.port).request("/answers/all", json.dumps(fields)).status == 401
    assert reply(pager, fields, secret="QUJDREVGR0hJSktMTU5PUA==") == 401
    assert reply(pager, fields, age=600) == 401
    assert reply(pager, fields, name="nobody") == 401
    assert reply(pager, fields, name="other") == 404
    assert reply(pager, fields | {"action": "not_sepsis"}) == 400
    assert cluster.read("actions") == []
    assert reply(standby, fields) == 202
    (answer,) = cluster.read("actions")
    assert (answer["episode_id"], answer["sequence"]) == ("e", 1)
    assert (answer["action"], answer["by"]) == ("snooze", "Ana (through all)")
    (entry,) = map(decode_access, AccessOutbox(cluster.settings).waiting(9).values())
    assert (entry.user, entry.patients[0].encounter_id) == (answer["by"], "HOSP|V-e")


def test_an_acknowledgement_in_pagerduty_comes_back(cluster, hook):
    pager = start_pager(cluster, only(hook, "pagerduty") + 'webhook_secret_env = "FHIR_TOKEN"')
    cluster.send("alerts", [alert("keyed"), alert("titled")])
    triggers = {t["payload"]["custom_details"]["alert_id"]: t for t in hook.wait_for(2)}

    def send(data, agent="user_reference", kind="incident.acknowledged", key=SECRETS["FHIR_TOKEN"]):
        event = {"id": str(data), "event_type": kind, "occurred_at": datetime.now(UTC).isoformat()}
        event |= {"agent": {"type": agent, "summary": "Dr Osei"}, "data": data}
        body = json.dumps({"event": event}).encode()
        signature = f"v1=of-an-old-secret,v1={hmac.digest(key.encode(), body, 'sha256').hex()}"
        headers = {"X-PagerDuty-Signature": signature}
        return Client(pager.port).request("/answers/all", body, headers).status

    keyed = {"incident_key": triggers["keyed-1"]["dedup_key"], "title": "Renamed"}
    assert send(keyed, key="another secret") == 401
    assert send(keyed, agent="inbound_integration_reference") == 202
    assert send(keyed, kind="incident.escalated") == 202
    assert send({"incident_key": None, "title": "A disk is full"}) == 202
    assert cluster.read("actions") == []
    titled = {"incident_key": None, "title": triggers["titled-1"]["payload"]["summary"]}
    assert [send(keyed), send(titled)] == [202, 202]
    assert {(a["episode_id"], a["action"], a["by"]) for a in cluster.read("actions")} == {
        (episode_id, "acknowledge", "Dr Osei (through all)") for episode_id in ("keyed", "titled")
    }
    assert [event["event_action"] for event in hook.wait_for(4)[2:]] == ["acknowledge"] * 2


def test_fhir_out_uses_the_resource_id_that_came_in_with_a_patient(cluster, hook):
    numbered = {"system": "urn:oid:1.2.3", "value": "P-secret"}
    patient = {"resourceType": "Patient", "id": "p9", "identifier": [numbered]}
    assert send_fhir(start_bridge(cluster), bundle(patient))[0] == 200
    start_pager(cluster, only(hook, "fhir"))
    cluster.send("alerts", [alert()])
    assert hook.wait_for(1)[0]["entry"][0]["resource"]["subject"] == {"reference": "Patient/p9"}


def test_a_full_redis_does_not_stop_a_page(fragile, hook):
    cluster, _ = fragile
    cluster.store.client.config_set("maxmemory", 1)
    start_pager(cluster, only(hook))
    cluster.send("alerts", [alert()])
    assert ids(hook.wait_for(1)) == ["e-1"]


def test_what_release_3f4cff4_queued_is_sent_and_what_it_delivered_is_not(cluster, hook):
    old = Restored(cluster).to_redis().to_kafka()
    worker = cluster.start_worker(SEPSIS_BOARD_USERS=str(old.users_file))
    cluster.wait_until_scored()
    pager = start_pager(cluster, only(hook, keys="settle_seconds = 0\nremind_minutes = 0.01"))

    def paged(kind):
        return {page["encounter_id"] for page in hook.taken if page["kind"] == kind}

    wait_for(lambda: paged("raised") >= {"queued", "outbox"} and "unanswered" in paged("reminder"))
    assert not set(ids(hook.taken)) & set(RECORDING["delivered"])
    assert not paged("reminder") & {"acknowledged", "snoozed", "treating", "discharged"}
    assert pager.metric("sepsis_pager_records_total", outcome="unreadable") == 0
    board = Client(worker.port)
    for state in ("unanswered", "acknowledged", "snoozed", "treating"):
        assert board.patient(state, {"Cookie": old.cookie})["patient"]["alert_state"] == state


def test_reminders_follow_merges_and_answers_also_after_redis_is_lost(fragile, receivers):
    (cluster, _), emergency, ward = fragile, receivers(), receivers()
    (policy := cluster.folder / "policy.toml").write_text("threshold = 0.99")  # the screen alone
    worker = cluster.start_worker(SEPSIS_POLICY=str(policy))
    board, rung_seconds = Client(worker.port), 0.3
    routes = f'fallback = "w"\nwards.ED = "ed"\nremind_minutes = {rung_seconds / 60}'
    start_pager(cluster, f"{routes}\nsettle_seconds = 0{emergency.table('ed')}{ward.table('w')}")

    def send(topic, *messages):
        cluster.send(topic, messages)
        cluster.wait_until_scored()

    def ill(name, hours, lactate=2.6, **fields):
        signs = {"HR": 104, "Temp": 38.6, "Resp": 22, "Lactate": lactate}
        return vitals(name, ago(hours), signs, **fields)

    def check_only_grave_is_called():
        wait_for(lambda: cluster.store.current_as_of_ms())
        for _ in range(2):  # the first three calls may have been on their way
            before = len(emergency.taken), len(ward.taken)
            ward.wait_for(before[1] + 3)
        assert {page["encounter_id"] for page in ward.taken[before[1] :]} == {"grave"}
        assert len(emergency.taken) == before[0]
        states = {name: board.patient(name)["patient"]["alert_state"] for name in ("mild", "old")}
        assert states == {"mild": "unanswered", "old": "acknowledged"}

    send("vitals", ill("old", 20))
    send("encounters", movement("old", ago(19), "discharge"), movement("old", ago(10), "reopen"))
    send("vitals", ill("mild", 0.05), ill("seen", 0.05), ill("treated", 0.05))
    send("vitals", ill("grave", 0.05, lactate=7, ward="ED"))
    emergency.wait_for(1)
    for name, answer in {"mild": "snooze", "seen": "acknowledge", "treated": "treating"}.items():
        assert board.act(board.patient(name)["patient"], answer).status < 300
    merges = {"grave": "mild", "seen": "old"}
    send("encounters", *(movement(a, ago(0.03), "merge", into=b) for a, b in merges.items()))
    send("encounters", movement("mild", ago(0.02), "update", ward="W7"))
    check_only_grave_is_called()

    told = len(emergency.taken), len(ward.taken)
    cluster.store.client.flushall()
    wait_for(lambda: "raised" in [page["kind"] for page in ward.taken[told[1] :]])
    check_only_grave_is_called()
    assert {page["encounter_id"] for page in ward.taken[told[1] :]} == {"grave"}
    assert len(emergency.taken) == told[0]
