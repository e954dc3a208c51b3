"""From a hospital's messages, through Kafka, the worker and the pager, to a webhook."""

import contextlib
import signal
import threading
from datetime import UTC, datetime, timedelta

from hl7.client import MLLPClient

from scripts.servers import Kafka, free_port
from tests.bridge.feeds import HR, adt, bundle, concept, encounter, observation, obx, oru
from tests.bridge.services import SECRET, alert, send_fhir, send_hl7, start_bridge, start_pager
from tests.support.cluster import ROOT, Cluster
from tests.support.waiting import wait_for

SEPTIC = [
    ("8867-4", 132, "/min"),
    ("8310-5", 103.3, "[degF]"),
    ("9279-1", 32, "/min"),
    ("8480-6", 84, "mm[Hg]"),
    ("8462-4", 45, "mm[Hg]"),
    ("59408-5", 90, "%"),
    ("2524-7", 5.2, "mmol/L"),
]


def ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).replace(microsecond=0)


def hl7_time(minutes_ago):
    return f"{ago(minutes_ago):%Y%m%d%H%M%S%z}"


def start_all(cluster, hook):
    worker = cluster.start_worker(wait=False)
    bridge = start_bridge(cluster)
    pager = start_pager(cluster, f'fallback = "all"{hook.table("all")}')
    worker.wait_until_ready()
    return bridge, pager


def test_hl7_bytes_become_a_page_across_a_kill_of_bridge_and_pager(cluster, hook):
    bridge, pager = start_all(cluster, hook)
    assert send_hl7(bridge, adt("A01", hl7_time(60), place="ICU^^4")) == ["AA"]
    bridge.kill()
    hook.status = 503
    bridge = start_bridge(cluster)
    results = [obx(f"{code}^^LN", value, unit) for code, value, unit in SEPTIC]
    message = oru(*results, visit="", time=hl7_time(0))
    assert send_hl7(bridge, message, message) == ["AA", "AA"]
    wait_for(lambda: hook.requests)
    pager.kill()
    hook.status = 200
    start_pager(cluster, f'fallback = "all"{hook.table("all")}')
    (page,) = hook.wait_for(1)
    assert (page["kind"], page["encounter_id"], page["ward"]) == ("raised", "HOSP|V1", "ICU")
    assert page["contributors"]
    assert send_hl7(bridge, adt("A03", hl7_time(0))) == ["AA"]
    assert [(each["kind"], each["reason"]) for each in hook.wait_for(2)[1:]] == [
        ("cleared", "discharged")
    ]


def test_fhir_becomes_a_page_and_its_retraction_clears_it(cluster, hook):
    bridge, _ = start_all(cluster, hook)
    ward = [{"location": {"display": "Ward 7"}, "physicalType": concept("wa")}]
    visit = encounter(period={"start": ago(60).isoformat()}, location=ward)
    assert send_fhir(bridge, visit, "/fhir/Encounter")[0] == 200
    cluster.wait_until_scored()
    results = [
        observation(*each, id=each[0], effectiveDateTime=ago(0).isoformat()) for each in SEPTIC
    ]
    assert send_fhir(bridge, bundle(*results))[0] == 200
    page = hook.wait_for(1)[0]
    assert (page["kind"], page["encounter_id"], page["ward"]) == (
        "raised",
        "Encounter/e1",
        "Ward 7",
    )
    assert (
        send_fhir(bridge, bundle(*(r | {"status": "entered-in-error"} for r in results)))[0] == 200
    )
    assert hook.wait_for(2)[1]["reason"] == "retracted"
    assert cluster.read("rejected") == []


def test_every_acknowledged_message_survives_a_kill_in_mid_stream(cluster):
    bridge, acknowledged = start_bridge(cluster), []

    def keep_sending(sender):
        with contextlib.suppress(OSError), MLLPClient("127.0.0.1", bridge.mllp_port) as client:
            for number in range(1_000_000):
                name = f"{sender}-{number}"
                if b"|AA|" not in client.send_message(oru(obx(HR, 80), patient=name, visit=name)):
                    return
                acknowledged.append(name)

    senders = [threading.Thread(target=keep_sending, args=(name,)) for name in "abcd"]
    for sender in senders:
        sender.start()
    wait_for(lambda: len(acknowledged) > 300)
    bridge.kill()
    for sender in senders:
        sender.join()
    assert set(acknowledged) <= {event["encounter_id"] for event in cluster.read("vitals")}
    newest = [oru(obx(HR, 99), patient=name, visit="") for name in acknowledged[-20:]]
    assert send_hl7(start_bridge(cluster), *newest) == ["AA"] * 20
    again = [
        e["encounter_id"] for e in cluster.read("vitals") if e["observations"][0]["value"] == 99
    ]
    assert sorted(again) == sorted(acknowledged[-20:])


def test_the_manuals_example_ends_in_a_page(cluster):
    examples, port = ROOT / "examples/bridge", free_port()
    cluster.start_worker(wait=False)
    phone = cluster.start(examples / "webhook.py", port, WEBHOOK_SECRET=SECRET)
    bridge = start_bridge(cluster, "--site", examples / "site.toml")
    routes = (examples / "receivers.toml").read_text().replace("8099", str(port))
    start_pager(cluster, routes.replace("WEBHOOK_SECRET", "HOOK_SECRET"))
    sender = cluster.start(examples / "send.py", bridge.mllp_port)
    sender.popen.wait(90)
    assert sender.log.split() == ["MSA|AA|1", "MSA|AA|2", "MSA|AA|3"]
    wait_for(lambda: "raised: " in phone.log and "Ward 7" in phone.log)
    print(phone.log)


def test_bridge_and_pager_outlast_a_kill_of_kafka(server_addresses, tmp_path, hook):
    kafka = Kafka(tmp_path / "kafka")
    try:
        kafka.start()
        with Cluster(kafka.address, server_addresses[1], tmp_path) as cluster:
            bridge = start_bridge(cluster)
            pager = start_pager(cluster, f'fallback = "all"{hook.table("all")}')
            hook.status = 503
            cluster.send("alerts", [alert("before")])
            wait_for(lambda: hook.requests)
            kafka.stop(signal.SIGKILL)
            hook.status = 200
            hook.wait_for(1)
            assert send_hl7(bridge, oru(obx(HR, 70))) == [None]
            wait_for(lambda: [each.get("/readyz")[0] for each in (bridge, pager)] == [503, 503])
            kafka.start()
            wait_for(lambda: send_hl7(bridge, oru(obx(HR, 70))) == ["AA"])
            cluster.send("alerts", [alert("after")])
            assert [page["id"] for page in hook.wait_for(2)] == ["before-1", "after-1"]
            assert cluster.read("vitals")[-1]["observations"][0]["value"] == 70
    finally:
        kafka.stop(signal.SIGKILL)


def test_a_pager_that_starts_late_pages_the_ward_that_the_patient_went_to(cluster, receivers):
    emergency, ward = receivers(), receivers()
    cluster.start_worker(wait=False)
    bridge = start_bridge(cluster)
    results = [obx(f"{code}^^LN", value, unit) for code, value, unit in SEPTIC]
    send_hl7(bridge, adt("A04", hl7_time(60), setting="E", place="ED^^1"))
    cluster.wait_until_scored()
    send_hl7(bridge, oru(*results, time=hl7_time(2)))
    cluster.wait_until_scored()
    send_hl7(bridge, adt("A01", hl7_time(0), visit="V2^^^HOSP", place="W7^^12"))
    cluster.wait_until_scored()
    start_pager(
        cluster, f'fallback = "ed"\nwards.W7 = "w7"{emergency.table("ed")}{ward.table("w7")}'
    )
    (page,) = ward.wait_for(1)
    assert (page["ward"], page["summary"][:17]) == ("W7", "Now in W7 bed 12.")
    assert send_hl7(bridge, adt("A03", hl7_time(0), visit="V2^^^HOSP")) == ["AA"]
    assert ward.wait_for(2)[1]["kind"] == "cleared"
    assert emergency.requests == []
