"""Times the ward board in Chromium, on a real worker with 2,000 simulated patients.

python -m benchmarks.board

It starts a Kafka and a Redis of its own. docs/performance.md describes the load.
"""

import asyncio
import json
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Coroutine
from itertools import count, groupby
from typing import Any

import aiohttp
import typer
from playwright.sync_api import Page, sync_playwright

from benchmarks.live.rig import cpu_seconds, open_rig
from chart.clock import HOUR_MS, MINUTE_MS, now_ms
from chart.events import AdtEvent
from stream.demo.simulation import simulate_ward, simulated_patients
from stream.engine.loading import open_engine
from stream.runtime.kafka import Publisher
from stream.runtime.message import Message
from stream.worker.processor import BatchProcessor
from tests.board.harness import CHROMIUM, Client, ago
from tests.support.cluster import Cluster
from tests.support.patients import SEPTIC, WELL, as_event, vitals

WARDS = 40
HOURS = 48
MONITORS = 50
POLL_SECONDS = 0.35


def fill(cluster: Cluster, patients: int) -> None:
    """Hourly charts; and for some septic patients, so that they fill page one, a monitor."""
    processor = BatchProcessor(open_engine(), cluster.store, cluster.settings.topic("alerts"))
    start_ms = now_ms() - HOURS * HOUR_MS
    arrivals = simulate_ward(simulated_patients(patients - MONITORS), start_ms, HOURS)
    for _, hour in groupby(arrivals, lambda arrival: (arrival[0] - start_ms) // HOUR_MS):
        events = [event for _, event in hour]
        for number, event in enumerate(events):
            if isinstance(event, AdtEvent):
                event.ward = f"Ward {number % WARDS}"
        processor.process(events)
    noise = random.Random(0)
    for minutes in range(HOURS * HOUR_MS // MINUTE_MS, 0, -1):
        values = SEPTIC | {"HR": noise.randint(125, 140)}
        messages = (vitals(f"M{n}", ago(minutes / 60), values, ward="ICU") for n in range(MONITORS))
        processor.process([*map(as_event, messages)])


class Traffic:
    """Events and other viewers, on a thread beside the browser's."""

    def __init__(self, cluster: Cluster, url: str) -> None:
        self._url, self._topic = url, cluster.settings.topic("vitals")
        self._publisher = Publisher(cluster.settings)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self, work: Coroutine[Any, Any, None]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def send(self, *messages: dict[str, Any]) -> None:
        await self._publisher.publish(
            [
                Message(self._topic, m["encounter_id"].encode(), json.dumps(m).encode())
                for m in messages
            ]
        )

    async def chart(self, patients: int) -> None:
        """An event a minute for every patient."""
        ill = {
            p.encounter_id: p.severity(HOURS) > 0 for p in simulated_patients(patients - MONITORS)
        }
        ill |= {f"M{n}": True for n in range(MONITORS)}
        names = random.Random(0).sample(list(ill), len(ill))
        started = time.monotonic()
        for sent in count():
            await asyncio.sleep(started + sent * 60 / patients - time.monotonic())
            name = names[sent % patients]
            await self.send(vitals(name, ago(0), SEPTIC if ill[name] else WELL))

    async def watch(self) -> None:
        """An open board on every ward."""

        async def poll(session: aiohttp.ClientSession, ward: int) -> None:
            etag = '""'
            await asyncio.sleep(ward / WARDS * POLL_SECONDS)
            while True:
                query, headers = {"ward": f"Ward {ward}"}, {"If-None-Match": etag}
                async with session.get(self._url, params=query, headers=headers) as page:
                    await page.read()
                    etag = page.headers["ETag"]
                await asyncio.sleep(POLL_SECONDS)

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(poll(session, ward) for ward in range(WARDS)))

    async def close(self) -> None:
        await self._publisher.close()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(what: str, times: list[float]) -> None:
    print(f"{what}: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")


def share_of_a_core(pid: int) -> str:
    before = cpu_seconds(pid)
    time.sleep(15)
    return f"{(cpu_seconds(pid) - before) / 15:.0%} of a core"


def alert_seconds(page: Page, traffic: Traffic, name: str) -> float:
    """From before the event is sent to Kafka until its row is in the page."""
    time.sleep(random.uniform(0.5, 1))
    shown = f"document.querySelector('#patient-{name}.unanswered')"
    started = time.perf_counter()
    shock = SEPTIC | {"Lactate": 6}  # nothing less would get on to a page full of shock
    traffic.start(traffic.send(vitals(name, ago(0), shock, ward="Ward 0"))).result()
    while not page.evaluate(f"Boolean({shown})"):
        assert time.perf_counter() - started < 60, "the alert never showed"
        time.sleep(0.02)
    return time.perf_counter() - started


def main(patients: int = 2000, alerts: int = 20) -> None:
    with open_rig() as rig, rig.cluster() as cluster:
        fill(cluster, patients)
        worker = cluster.start_worker()
        board, pid = Client(worker.port), worker.popen.pid
        traffic = Traffic(cluster, board.url)
        running = [traffic.start(traffic.chart(patients))]
        time.sleep(60)  # until the worker holds every chart
        print(f"Worker, nobody looking: {share_of_a_core(pid)}")
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(**CHROMIUM).new_page()
            page.goto(f"{board.url}/healthz")
            time.sleep(5)  # Chromium is still busy starting
            first = seconds(lambda: page.goto(board.url))
            rest = seconds(lambda: page.locator(".loading").first.wait_for(state="detached"))
            print(f"First load: {first:.2f} s; with every history: {first + rest:.2f} s")
            report("Later loads", [seconds(page.reload) for _ in range(10)])
            report("Alert", [alert_seconds(page, traffic, f"A{n}") for n in range(alerts)])
            running.append(traffic.start(traffic.watch()))
            time.sleep(10)
            print(f"Worker, {WARDS + 1} boards open: {share_of_a_core(pid)}")
            report("Alert", [alert_seconds(page, traffic, f"B{n}") for n in range(alerts)])
            report("Loads", [seconds(page.reload) for _ in range(10)])
            for name in ("SIM-9", "M0"):
                url = f"{board.url}/patient?id={name}"
                print(f"Patient {name}, first load: {seconds(lambda u=url: page.goto(u)):.2f} s")
        for work in running:
            assert work.cancel(), work.exception()
        report("API, all", [seconds(lambda: board.request("/api/patients")) for _ in range(5)])
        traffic.start(traffic.close()).result()
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    typer.run(main)
