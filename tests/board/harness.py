"""A board in this process on real Redis and Kafka, fed through the real engine.

Unless a test gives it another, that engine has the scripted scorer.
"""

import asyncio
import html
import json
import re
import shutil
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode

from chart.clock import HOUR_MS, now_ms
from stream.board.access.users import hash_password, user_line
from stream.board.server import worker_application
from stream.board.settings import BoardSettings
from stream.runtime.listening import listen
from stream.worker.processor import BatchProcessor
from tests.support.patients import START_MS, as_event
from tests.support.scripted import scripted_engine

PASSWORD = "a long password"
CHROMIUM = {
    "executable_path": shutil.which("chromium") or shutil.which("chromium-browser"),
    "args": [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ],
}


def ago(hours):
    """The hour to give `patients.vitals` for a time this long before now."""
    return (now_ms() - START_MS) / HOUR_MS - hours


def aside(call, *arguments):
    """Playwright holds this thread's event loop, so a Kafka client needs another thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *arguments).result()


def write_users(folder, *names):
    hashed = hash_password(PASSWORD)
    (folder / "users").write_text("".join(user_line(name, hashed) for name in names))
    return folder / "users"


def basic(name, password=PASSWORD):
    return {"Authorization": "Basic " + b64encode(f"{name}:{password}".encode()).decode()}


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page)).split())


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def request(self, path, body=None, headers=None, **query):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            target = f"{path}?{urlencode(query)}" if query else path
            connection.request("GET" if body is None else "POST", target, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, dict(reply.headers), reply.read().decode())
        finally:
            connection.close()

    def text(self, path, **query):
        return text_of(self.request(path, **query).text)

    def patient(self, encounter_id, headers=None):
        return self.request("/api/patient", headers=headers, id=encounter_id).json

    def act(self, row, action, headers=None, **fields):
        seen = {name: row["alert"][name] for name in ("episode_id", "sequence") if row["alert"]}
        body = {"encounter_id": row["encounter_id"], **seen, "action": action, **fields}
        return self.request("/api/actions", json.dumps(body), headers)


class Served(Client):
    def __init__(self, cluster, engine=None, port=0, **settings):
        self.store = cluster.store
        self.processor = BatchProcessor(engine or scripted_engine(), cluster.store)
        settings = BoardSettings(**cluster.settings.model_dump() | settings)
        application = worker_application(settings, self.processor.engine)
        self.routes = {(r.method, r.resource.canonical) for r in application.router.routes()}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        serving = listen(application, "127.0.0.1", port, tls=settings.board_tls())
        self._runner = asyncio.run_coroutine_threadsafe(serving, self._loop).result()
        super().__init__(self._runner.addresses[0][1])

    def stop(self):
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def feed(self, *messages):
        events = [as_event(message) for message in messages]
        for event in events:
            event.received_ms = now_ms()
        result, _ = self.processor.process(events)
        self.store.note_current({"all": now_ms() + HOUR_MS})
        return result

    def rows(self, **query):
        patients = self.request("/api/patients", **query).json["patients"]
        return {row["encounter_id"]: row for row in patients}
