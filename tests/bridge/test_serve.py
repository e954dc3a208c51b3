"""The bridge as a process, on real Kafka and Redis."""

import contextlib
import gzip
import json
import select
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.capabilitystatement import CapabilityStatement
from fhir.resources.R4B.operationoutcome import OperationOutcome

from bridge.budget import MAX_UNFINISHED_BYTES
from scripts.servers import Kafka, Redis, free_port, is_listening
from tests.bridge.feeds import (
    HR,
    LACTATE,
    TEMP,
    adt,
    at,
    bundle,
    encounter,
    msh,
    observation,
    obx,
    orm,
    oru,
    ras,
    rxa,
)
from tests.bridge.services import parse_ack, send_fhir, send_hl7, start_bridge
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

MAX_BYTES, MAX_CONNECTIONS = 200_000, 8
PULSE = oru(obx(HR, 80))


@pytest.fixture(scope="module")
def shared(server_addresses, tmp_path_factory):
    with Cluster(*server_addresses, tmp_path_factory.mktemp("bridge")) as cluster:
        limits = {"MAX_BYTES": MAX_BYTES, "MAX_CONNECTIONS": MAX_CONNECTIONS, "READ_SECONDS": 4}
        env = {f"SEPSIS_BRIDGE_{name}": str(limit) for name, limit in limits.items()}
        cluster.bridge = start_bridge(cluster, **env)
        yield cluster


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def framed(message):
    return b"\x0b" + message.encode() + b"\x1c\r"


def read_acks(connection, count=1):
    data = b""
    while data.count(b"\x1c\r") < count:
        more = connection.recv(4096)
        assert more, "the connection was closed"
        data += more
    return [parse_ack(frame + b"\x1c\r") for frame in data.split(b"\x1c\r")[:-1]]


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except (ConnectionError, ssl.SSLError):
        return True


def values(cluster, encounter_id, topic="vitals"):
    own = (event for event in cluster.read(topic) if event["encounter_id"] == encounter_id)
    return [seen.get("value") for event in own for seen in event["observations"]]


def test_frames_are_found_however_the_bytes_are_cut_and_padded(shared):
    messages = [oru(obx(HR, 60 + n), visit="CUT^^^H", control=f"M{n}") for n in range(4)]
    with connect(shared.bridge.mllp_port) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"\0\0\r\n" + framed(messages[0]):
            connection.sendall(bytes([byte]))
        abandoned = framed(PULSE)[:60]
        connection.sendall(b"\0junk".join([b"", *map(framed, messages[1:3]), abandoned]))
        connection.sendall(framed(messages[3]))
        acks = read_acks(connection, 4)
    assert [(ack["MSA.F1"], ack["MSA.F2"]) for ack in acks] == [("AA", f"M{n}") for n in range(4)]
    assert values(shared, "H|CUT") == [60, 61, 62, 63]


def test_each_fault_gets_its_code_and_reason_and_the_connection_stays_open(shared):
    document = obx("PDF", "x" * (MAX_BYTES // 2), kind="ED")
    cases = [
        ("nonsense", "AR", "MSH"),
        (msh(""), "AR", "MSH-9"),
        (msh("ORM^O01"), "AA", ""),
        (oru(document, document, document), "AR", str(MAX_BYTES)),
        (oru(obx(HR, 80), time="202603101000", sent="202603101200"), "AE", "time_zone"),
        (oru(obx(HR, 80), patient="", visit=""), "AE", "PID-3"),
        (oru(obx(TEMP, 98.6, "Cel")), "AE", "Temp must be"),
        (oru(obx(TEMP, 98.6, "Cel"), obx(HR, 80)), "AA", "OBX 1"),
        (oru(document, obx(LACTATE, 4, "mmol/L"), visit="BIG^^^H"), "AA", ""),
    ]
    with connect(shared.bridge.mllp_port) as connection:
        for message, code, cause in cases:
            connection.sendall(framed(message))
            (ack,) = read_acks(connection)
            assert (ack["MSA.F1"], cause in str(ack.segment("MSA"))) == (code, True)
    assert values(shared, "H|BIG", "labs") == [4]
    assert shared.bridge.metric("sepsis_bridge_remarks_total", reason="out_of_range") >= 2
    for private in ("98.6", "HOSP", "Nightingale"):
        assert private not in shared.bridge.log


@pytest.mark.parametrize("port", ["mllp_port", "port"])
def test_silent_and_slow_clients_beyond_the_limit_block_nobody(shared, port):
    bridge = shared.bridge
    with contextlib.ExitStack() as stack:
        regular = stack.enter_context(connect(bridge.mllp_port))
        regular.sendall(framed(PULSE))
        read_acks(regular)
        idlers = [
            stack.enter_context(connect(getattr(bridge, port))) for _ in range(MAX_CONNECTIONS * 3)
        ]
        idlers[-1].sendall(framed(PULSE)[:20] if port == "mllp_port" else b"POST /fhir HT")
        assert is_closed(idlers[0])
        assert send_hl7(bridge, PULSE) == ["AA"]
        assert send_fhir(bridge, observation())[0] == 200
        regular.sendall(framed(PULSE))
        assert read_acks(regular)[0]["MSA.F1"] == "AA"


def test_a_frame_or_a_body_that_never_ends_is_given_up(shared):
    with connect(shared.bridge.mllp_port) as mllp, connect(shared.bridge.port) as web:
        mllp.sendall(framed(PULSE)[:-2])
        web.sendall(b"POST /fhir HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert is_closed(mllp)
        assert b" 408 " in web.recv(4096)


def test_an_order_and_a_dose_are_remembered_until_a_later_message_ends_them(shared):
    dose = rxa("1^Meropenem")
    messages = [
        orm("2^Comfort care"),
        ras(dose),
        ras(f"{dose}|D"),
        orm("", control="DC", clock="1100"),
    ]
    own = [text.replace("P1^", "P77^").replace("V1^", "CARE^") for text in messages]
    assert send_hl7(shared.bridge, *own) == ["AA"] * 4
    events = [*shared.read("vitals"), *shared.read("labs")]
    seen = [
        o for event in events if event["encounter_id"] == "HOSP|CARE" for o in event["observations"]
    ]
    assert [(o.get("code"), o.get("value")) for o in seen] == [
        ("ComfortCare", 1),
        ("Antibiotic", 1),
        ("ComfortCare", 0),
        (None, None),
    ]
    assert (seen[3]["id"], seen[3]["status"]) == (seen[1]["id"], "retracted")


def test_a_transaction_answers_for_each_entry(shared):
    visit = {"encounter": {"reference": "Encounter/tx"}}
    entries = [observation(value=v, id=f"tx{v}", **visit) for v in (71, 900, 72)]
    status, answer = send_fhir(shared.bridge, bundle(*entries, kind="transaction"))
    responses = [entry.response for entry in Bundle.model_validate(answer).entry]
    assert (status, [r.status[:3] for r in responses]) == (200, ["200", "422", "200"])
    assert responses[1].outcome.issue[0].expression == ["Bundle.entry[1]"]
    assert send_fhir(shared.bridge, None, "/fhir/Observation/tx71", "DELETE")[0] == 200
    retraction = {"id": "Observation/tx71", "status": "retracted"}
    assert [retraction] in [event["observations"] for event in shared.read("labs")]
    assert values(shared, "Encounter/tx") == [71, 72]


def test_gzipped_ndjson_is_taken_line_by_line(shared):
    lines = [json.dumps(observation(encounter={"reference": "Encounter/nd"})), "{broken", ""]
    headers = {"Content-Type": "application/fhir+ndjson", "Content-Encoding": "gzip"}
    status, answer = send_fhir(shared.bridge, gzip.compress("\n".join(lines).encode()), **headers)
    assert (status, answer["issue"][0]["expression"]) == (200, ["line 2"])
    assert values(shared, "Encounter/nd") == [80]


@pytest.mark.parametrize(
    ("body", "options", "status"),
    [
        (b"{", {}, 400),
        (b"[]", {}, 400),
        (b"[" * 100_000, {}, 400),
        (b"not zipped", {"Content-Encoding": "gzip"}, 400),
        (observation(), {"path": "/fhir/Patient"}, 400),
        (observation(), {"Origin": "https://elsewhere.example"}, 403),
        (observation(), {"path": "/senders/nobody/fhir"}, 404),
        (None, {"path": "/fhir/Patient/p1", "method": "DELETE"}, 405),
        (b" " * (MAX_BYTES + 1), {}, 413),
        (gzip.compress(b" " * 50 * MAX_BYTES), {"Content-Encoding": "gzip"}, 413),
        (b"<Observation/>", {"Content-Type": "application/fhir+xml"}, 415),
        (observation(value=900), {"path": "/fhir/Observation"}, 422),
    ],
    ids=range(12),
)
def test_a_bad_request_gets_an_operation_outcome(shared, body, options, status):
    answered, outcome = send_fhir(shared.bridge, body, **options)
    assert (answered, OperationOutcome.model_validate(outcome).issue[0].severity) == (
        status,
        "error",
    )


def test_the_capability_statement_is_valid(shared):
    _, statement = send_fhir(shared.bridge, None, "/fhir/metadata", "GET")
    assert CapabilityStatement.model_validate(statement).fhirVersion == "4.0.1"


def test_identity_outlives_the_bridge_and_is_shared_between_bridges(cluster):
    first = start_bridge(cluster)
    assert send_hl7(first, adt("A01", "0800", visit="V1^^^&1.2.3&ISO")) == ["AA"]
    visit = encounter(identifier=[{"system": "urn:oid:1.2.3", "value": "V1"}])
    assert send_fhir(first, visit, "/fhir/Encounter/e1", "PUT")[0] == 200
    first.kill()
    bridges = [start_bridge(cluster), start_bridge(cluster)]
    assert send_hl7(bridges[0], oru(obx(HR, 70), visit="")) == ["AA"]
    assert send_fhir(bridges[1], observation(encounter=None))[0] == 200
    assert values(cluster, "1.2.3|V1") == [70, 80]

    def admit_all(bridge, ward):
        messages = [
            adt("A01", "0800", patient=f"R{n}^^^H", visit=f"{ward}{n}^^^H") for n in range(40)
        ]
        return send_hl7(bridge, *messages)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(admit_all, bridges, "AB")) == [["AA"] * 40] * 2
    leave = [adt("A11", "0900", patient=f"R{n}^^^H", visit=f"A{n}^^^H") for n in range(40)]
    results = [oru(obx(HR, 99), patient=f"R{n}^^^H", visit="", time=at("1000")) for n in range(40)]
    send_hl7(bridges[0], *leave, *results)
    assert {f"H|B{n}" for n in range(40)} < {
        event["encounter_id"] for event in cluster.read("vitals")
    }
    keys = list(cluster.store.client.scan_iter(f"{cluster.store.prefix}bridge:*", count=10_000))
    assert min(map(cluster.store.client.ttl, keys)) > 0


def test_nothing_is_acknowledged_while_kafka_is_away(cluster):
    bridge = start_bridge(cluster, wait=False, SEPSIS_KAFKA=f"127.0.0.1:{free_port()}")
    wait_for(lambda: '"kafka"' in bridge.get("/readyz")[1])
    with connect(bridge.mllp_port) as connection:
        connection.sendall(framed(PULSE))
        assert is_closed(connection)
    assert send_fhir(bridge, observation())[0] == 503


def send_as_mirth_does(bridge, messages, attempts):
    """Any acknowledgement is final. Only a broken connection is tried again."""
    codes = []
    for message in messages:
        while True:
            attempts.append(message)
            with contextlib.suppress(OSError), connect(bridge.mllp_port) as connection:
                connection.sendall(framed(message))
                if answer := connection.recv(4096):
                    codes.append(parse_ack(answer)["MSA.F1"])
                    break
            time.sleep(0.2)
    return codes


def test_a_sender_like_mirth_loses_nothing_across_a_redis_and_a_kafka_outage(tmp_path):
    kafka, redis = Kafka(tmp_path / "kafka"), Redis(tmp_path / "redis")
    with contextlib.ExitStack() as stack:
        for server in (kafka, redis):
            server.start()
            stack.callback(server.stop, signal.SIGKILL)
        cluster = stack.enter_context(Cluster(kafka.address, redis.url, tmp_path))
        bridge, pool = start_bridge(cluster), stack.enter_context(ThreadPoolExecutor())
        for server, pulses in ((redis, (60, 61, 62)), (kafka, (70, 71, 72))):
            messages, attempts = (
                [oru(obx(HR, each), time=at(f"10{each - 50}")) for each in pulses],
                [],
            )
            assert send_as_mirth_does(bridge, messages[:1], []) == ["AA"]
            server.stop(signal.SIGKILL)
            try:
                sending = pool.submit(send_as_mirth_does, bridge, messages[1:], attempts)
                wait_for(lambda attempts=attempts: len(attempts) > 1)
            finally:
                server.start()
            assert (sending.result(), attempts[1]) == (["AA", "AA"], messages[1])
        assert set(values(cluster, "HOSP|V1")) == {60, 61, 62, 70, 71, 72}


def test_an_hl7_message_is_answered_in_the_middle_of_a_large_bundle(cluster):
    bridge = start_bridge(cluster)
    visits = [encounter(f"e{n}", subject={"reference": f"Patient/{n}"}) for n in range(4000)]
    with ThreadPoolExecutor() as pool:
        posting = pool.submit(send_fhir, bridge, bundle(*visits))
        wait_for(lambda: cluster.store.client.exists(f"{cluster.store.prefix}bridge:visitindex:e0"))
        assert send_hl7(bridge, adt("A01", "0800")) == ["AA"]
        assert not cluster.store.client.exists(f"{cluster.store.prefix}bridge:visitindex:e3999")
        assert posting.result()[0] == 200
    assert len({event["encounter_id"] for event in cluster.read("encounters")}) == 4001


def test_unfinished_frames_and_bodies_share_one_budget_and_small_ones_still_pass(cluster):
    bridge, size = start_bridge(cluster), MAX_UNFINISHED_BYTES // 4 - 100_000
    http = b"POST /fhir HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (size + 1)
    with contextlib.ExitStack() as stack:
        small = stack.enter_context(connect(bridge.mllp_port))
        small.sendall(framed(PULSE)[:50])
        large = []
        for port, start in [(bridge.mllp_port, b"\x0bMSH"), (bridge.port, http)] * 4:
            large.append(stack.enter_context(connect(port)))
            large[-1].sendall(start + b" " * size)
        wait_for(lambda: len(select.select(large, [], [], 0)[0]) == 4)  # those that were closed
        small.sendall(framed(PULSE)[50:])
        assert read_acks(small)[0]["MSA.F1"] == "AA"


@pytest.mark.parametrize(("command", "part"), [("serve", "bridge"), ("page", "pager")])
def test_a_newer_stored_format_is_refused(cluster, command, part):
    cluster.store.client.set(f"{cluster.store.prefix}{part}:format", 99)
    process = cluster.start(
        "-m", "bridge", command, "--http-port", free_port(), SEPSIS_MLLP_PORT=str(free_port())
    )
    assert process.popen.wait(90) == 1
    assert "is 99, and this release reads format" in process.log


@pytest.mark.parametrize(
    ("env", "needed"),
    [({}, "SEPSIS_BRIDGE_TOKEN"), ({"SEPSIS_BRIDGE_TOKEN": "t" * 16}, "SEPSIS_MLLP_ALLOW")],
)
def test_it_will_not_leave_loopback_unguarded(cluster, env, needed):
    bridge = start_bridge(cluster, "--host", "0.0.0.0", wait=False, **env)
    assert bridge.popen.wait(90) == 1
    assert needed in bridge.log
    assert "Traceback" not in bridge.log


def test_a_token_and_a_list_of_peers_keep_others_out(cluster):
    token = "t" * 16
    bridge = start_bridge(cluster, SEPSIS_BRIDGE_TOKEN=token, SEPSIS_MLLP_ALLOW="192.0.2.0/24, ::2")
    assert send_fhir(bridge, observation())[0] == 401
    assert send_fhir(bridge, observation(), Authorization="Bearer wrong")[0] == 401
    with connect(bridge.mllp_port) as connection:
        assert is_closed(connection)
    assert send_fhir(bridge, observation(), Authorization=f"Bearer {token}")[0] == 200
    assert len(cluster.read("vitals")) == 1


def test_tls_admits_only_clients_with_a_trusted_certificate(cluster, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "own.pem"
    )
    bridge = start_bridge(
        cluster,
        wait=False,
        SEPSIS_BRIDGE_CERT_FILE=str(tmp_path / "own.pem"),
        SEPSIS_MLLP_CLIENT_CA_FILE=str(tmp_path / "ca.pem"),
    )
    wait_for(lambda: is_listening(bridge.port))

    def connect_as(issuer, port=bridge.mllp_port):
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        if issuer:
            issuer.issue_cert("lab.example").configure_cert(context)
        return context.wrap_socket(connect(port), server_hostname="127.0.0.1")

    for stranger in (None, trustme.CA()):
        with connect_as(stranger) as connection:
            assert is_closed(connection)
    with connect_as(authority) as connection:
        connection.sendall(framed(PULSE))
        assert read_acks(connection)[0]["MSA.F1"] == "AA"
    with connect_as(None, bridge.port) as connection:
        connection.sendall(b"GET /fhir/metadata HTTP/1.1\r\nHost: x\r\n\r\n")
        assert b" 200 " in connection.recv(4096)


def test_it_stops_cleanly_with_connections_open(cluster):
    bridge = start_bridge(cluster, SEPSIS_SITE="")
    with connect(bridge.mllp_port) as mllp, connect(bridge.port):
        mllp.sendall(framed(PULSE))
        read_acks(mllp)
        bridge.popen.terminate()
        assert bridge.popen.wait(60) == 0
    assert "error" not in [json.loads(line)["level"] for line in bridge.log.splitlines()]
