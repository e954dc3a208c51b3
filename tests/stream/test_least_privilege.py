"""Each service with only the rights on Kafka and Redis that docs/operations.md lists."""

import asyncio
import json
import re
import signal
import urllib.request
from contextlib import closing
from datetime import UTC, datetime

from aiokafka.protocol.admin import CreateAclsRequest

from scripts.servers import Redis, free_port
from stream.runtime.kafka import ensure_topics
from tests.bridge.feeds import adt, obx, oru
from tests.bridge.services import Receiver, reply, send_hl7, start_bridge, start_pager
from tests.support.cluster import ROOT, Cluster
from tests.support.hl7 import SEPTIC
from tests.support.waiting import wait_for

DOCS = (ROOT / "docs" / "operations.md").read_text()
SERVICES = ("worker", "bridge", "pager", "shadow", "eraser")
TOPIC, GROUP, LITERAL, READ, WRITE, ALLOW = 2, 3, 3, 3, 4, 3  # Kafka's own numbers


def documented_rights(service):
    cells = re.search(rf"^\| {service.title()} \|(.*)\|$", DOCS, re.MULTILINE)[1].split("|")
    columns = ((TOPIC, READ), (TOPIC, WRITE), (GROUP, READ))
    for (kind, operation), cell in zip(columns, cells, strict=True):
        for name in re.findall(r"`(?:sepsis\.)?([\w.]+)`", cell):
            yield kind, name, operation


def test_the_documented_rights_are_enough_from_hl7_to_an_answer_and_an_erasure(own_kafka, tmp_path):
    port, users = free_port(), " ".join(f'user_{name}="{name}"' for name in SERVICES)
    own_kafka.properties["listeners"] += f",SASL_PLAINTEXT://127.0.0.1:{port}"
    own_kafka.properties |= {
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": "org.apache.kafka.common.security"
        f".plain.PlainLoginModule required {users};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the test itself, on the plain port
    }
    own_kafka.start()
    rule = re.search(r"^~sepsis:\* (.*)", DOCS, re.MULTILINE)[1]
    redis = Redis(tmp_path / "redis", f"--user sepsis on >secret ~t*:* {rule}".split())
    redis.start()

    def log_in_as(service):
        for kind, name, operation in documented_rights(service):
            resource = f"{cluster.settings.namespace}.{name}"
            acl = CreateAclsRequest(
                kind, resource, LITERAL, f"User:{service}", "*", operation, ALLOW
            )
            cluster.administer(lambda admin, acl=acl: admin._send_request(acl))
        cluster.env |= {"SEPSIS_KAFKA_USERNAME": service, "SEPSIS_KAFKA_PASSWORD": service}

    try:
        with (
            Cluster(own_kafka.address, redis.url, tmp_path) as cluster,
            closing(Receiver()) as hook,
        ):
            cluster.create_topics()
            asyncio.run(ensure_topics(cluster.settings, ["access"]))
            cluster.env |= {
                "SEPSIS_KAFKA": f"127.0.0.1:{port}",
                "SEPSIS_KAFKA_SASL": "PLAIN",
                "SEPSIS_KAFKA_TLS": "false",
                "SEPSIS_REDIS": redis.url.replace("//", "//sepsis:secret@"),
            }
            log_in_as("worker")
            worker = cluster.start_worker(wait=False)
            log_in_as("shadow")
            shadow = cluster.start_worker(wait=False, SEPSIS_SHADOW="NAME")
            log_in_as("bridge")
            bridge = start_bridge(cluster)
            log_in_as("pager")
            pager = start_pager(cluster, f'fallback = "all"{hook.table("all")}')

            time = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}"
            lactate = oru(obx("2524-7^^LN", 1.2, "mmol/L"), time=time, order="F2")
            sent = (adt("A01", time), lactate, oru(*SEPTIC, time=time))
            assert send_hl7(bridge, *sent) == ["AA"] * 3
            page, *_ = hook.wait_for(1)
            cluster.send("vitals", [b"not JSON"])
            cluster.wait_until_scored()
            (alert,) = cluster.read("alerts")
            answer = {name: alert[name] for name in ("encounter_id", "episode_id", "sequence")}
            body = json.dumps(answer | {"action": "acknowledge"}).encode()
            url, headers = f"http://127.0.0.1:{worker.port}", {"Content-Type": "application/json"}
            urllib.request.urlopen(urllib.request.Request(f"{url}/api/actions", body, headers))
            wait_for(lambda: pager.metric("sepsis_pager_records_total") == 2)
            assert (page["kind"], len(cluster.read("rejected"))) == ("raised", 1)
            assert reply(pager, {"page_id": page["id"], "action": "treating"}) == 202
            wait_for(lambda: len(cluster.read("access")) >= 2)
            wait_for(lambda: shadow.metric("sepsis_shadow_alerts_total") == 1)
            assert cluster.store.outcomes()
            log_in_as("eraser")
            eraser = cluster.start("-m", "bridge", "erase", "--yes", alert["patient_id"])
            assert eraser.popen.wait(180) == 0
            assert not any("Authorization" in process.log for process in cluster.processes)
    finally:
        redis.stop(signal.SIGKILL)
