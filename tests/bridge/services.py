"""The bridge and the pager as processes, and stand-ins on loopback for what they talk to."""

import base64
import http.client
import json
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import hl7
from hl7.client import MLLPClient
from standardwebhooks import Webhook

from scripts.servers import free_port
from tests.support.waiting import wait_for

SECRET = base64.b64encode(b"a secret that only tests know...").decode()
ROUTING_KEY = "k" * 32
SECRETS = {"HOOK_SECRET": SECRET, "ROUTING_KEY": ROUTING_KEY, "FHIR_TOKEN": "token"}


def start_bridge(cluster, *options, wait=True, **env):
    port, mllp_port = free_port(), free_port()
    command = ("-m", "bridge", "serve", "--http-port", port, "--mllp-port", mllp_port, *options)
    bridge = cluster.start(*command, port=port, **env)
    bridge.mllp_port = mllp_port
    return bridge.wait_until_ready() if wait else bridge


def start_pager(cluster, receivers=None):
    port, options = free_port(), ()
    if receivers:
        path = cluster.folder / f"receivers-{port}.toml"
        path.write_text(receivers)
        options = ("--receivers", path)
    command = ("-m", "bridge", "page", "--http-port", port, *options)
    return cluster.start(*command, port=port, **SECRETS).wait_until_ready()


def send_hl7(bridge, *messages):
    """The acknowledgement code of each message, sent with the `hl7` package's own client.

    None where the bridge closed the connection instead, as it does in an outage.
    """
    with MLLPClient("127.0.0.1", bridge.mllp_port) as client:
        answers = map(client.send_message, messages)
        return [parse_ack(answer)["MSA.F1"] if answer else None for answer in answers]


def reply(pager, fields, name="all", secret=SECRET, age=0, message_id="m1"):
    body, sent = json.dumps(fields), datetime.now(UTC) - timedelta(seconds=age)
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, sent, body),
    }
    with closing(http.client.HTTPConnection("127.0.0.1", pager.port, timeout=60)) as connection:
        connection.request("POST", f"/answers/{name}", body, headers)
        return connection.getresponse().status


def parse_ack(frame):
    assert frame.startswith(b"\x0b")
    assert frame.endswith(b"\x1c\r")
    return hl7.parse(frame[1:-2].decode())


def send_fhir(bridge, body, path="/fhir", method="POST", **headers):
    """The status and the resource that come back."""
    connection = http.client.HTTPConnection("127.0.0.1", bridge.port, timeout=60)
    try:
        headers = {"Content-Type": "application/fhir+json"} | headers
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


class Received(NamedTuple):
    body: bytes
    headers: dict
    status: int
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers with `script`, a list of (status, headers), and after that with `status`."""

    def __init__(self, tls=None):
        self.answer = lambda: b""
        self.requests, self.script, self.status = [], [], 202
        self.awake = threading.Event()
        self.awake.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.awake.wait()
                status, headers = (
                    receiver.script.pop(0) if receiver.script else (receiver.status, {})
                )
                receiver.requests.append(Received(body, dict(self.headers), status, time.time()))
                self.send_response(status)
                answer = receiver.answer()
                for name, value in (headers | {"Content-Length": str(len(answer))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def taken(self):
        return [request.json for request in self.requests if request.status < 300]

    def wait_for(self, count):
        wait_for(lambda: len(self.taken) >= count, what=f"{count} pages")
        return self.taken

    def table(self, name, kind="webhook"):
        secret = {
            "webhook": 'secret_env = "HOOK_SECRET"',
            "pagerduty": 'routing_key_env = "ROUTING_KEY"',
            "fhir": 'token_env = "FHIR_TOKEN"',
        }
        return f'\n[receivers.{name}]\ntype = "{kind}"\nurl = "{self.url}"\n{secret[kind]}\n'


def alert(episode="e", sequence=1, kind="raised", minutes_ago=0, **fields):
    return {
        "id": f"{episode}-{sequence}",
        "episode_id": episode,
        "sequence": sequence,
        "kind": kind,
        "encounter_id": f"HOSP|V-{episode}",
        "patient_id": "1.2.3|P-secret",
        "time": (datetime.now(UTC) - timedelta(minutes=minutes_ago)).isoformat(),
        "risk": 0.041,
        "threshold": 0.025,
        "usual_risk": 0.01,
        "model": "test",
        "ward": "ICU",
        "bed": "4",
        "summary": "Sepsis risk 4% in ICU bed 4.",
    } | fields


def action(kind="acknowledge", episode="e", sequence=1, **fields):
    return {
        "id": f"{kind}-{episode}-{sequence}",
        "action": kind,
        "episode_id": episode,
        "encounter_id": f"HOSP|V-{episode}",
        "sequence": sequence,
        "by": "a nurse",
        "time": datetime.now(UTC).isoformat(),
    } | fields
