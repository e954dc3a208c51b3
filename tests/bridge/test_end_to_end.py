"""From a hospital's messages, through Kafka, the worker and the pager, to a webhook."""

import contextlib
import threading
from datetime import UTC, datetime, timedelta

from hl7.client import MLLPClient

from tests.bridge.feeds import HR, adt, bundle, concept, encounter, observation, obx, oru
from tests.bridge.services import send_fhir, send_hl7, start_bridge, start_pager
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
