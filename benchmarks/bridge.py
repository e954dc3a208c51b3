"""Times conversion beside libraries that only parse, and the two services.

python -m benchmarks.bridge SIMHOSPITAL.hl7 OBSERVATIONS.ndjson [--services]

--services needs Kafka and Redis (SEPSIS_KAFKA, SEPSIS_REDIS), and uses a namespace of its own.
"""

import io
import json
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hl7
import typer
from fhir.resources.R4B.observation import Observation

from bridge.convert import Converter
from bridge.hl7.message import first, split_messages
from bridge.hl7.subjects import read_ids
from bridge.site import read_site
from bridge.times import parse_birth, parse_time
from stream.runtime.settings import Settings

SITE = Path(__file__).parents[1] / "examples/bridge/simhospital.toml"
REPEATS = 5


def cpu_seconds(work: Callable[[], object], repeats: int = REPEATS) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return sorted(once() for _ in range(repeats))[repeats // 2]


def convert(path: Path) -> None:
    for cached in (parse_time, parse_birth, first, read_ids):  # a real feed's are new
        cached.cache_clear()
    converter = Converter(read_site(SITE), io.BytesIO())
    converter.convert_all([path])
    assert converter.events


def with_other_patients(text: bytes, copies: int) -> bytes:
    numbers = re.compile(rb"\b(?=\d+\^\^\^)")
    return b"\n".join(numbers.sub(b"%d0" % copy, text) for copy in range(1, copies + 1))


def compare(name: str, count: int, ours: float, peer: str, theirs: float) -> None:
    print(f"{name}: {count / ours:,.0f}/s; {peer} {count / theirs:,.0f}/s; {theirs / ours:.1f}x")


def time_files(messages: Path, resources: Path, folder: Path) -> None:
    with messages.open("rb") as file:
        texts = [raw.decode().strip() for raw in split_messages(file)]
    parsing = cpu_seconds(lambda: [hl7.parse(text) for text in texts])
    compare("HL7", len(texts), cpu_seconds(lambda: convert(messages)), "hl7.parse", parsing)
    (large := folder / "large.hl7").write_bytes(with_other_patients(messages.read_bytes(), 50))
    seconds = cpu_seconds(lambda: convert(large), 1)
    compare("HL7, 50 times the patients", 50 * len(texts), seconds, "hl7.parse", 50 * parsing)
    lines = resources.read_bytes().splitlines()
    parsing = cpu_seconds(lambda: [Observation.model_validate_json(line) for line in lines])
    compare("FHIR", len(lines), cpu_seconds(lambda: convert(resources)), "fhir.resources", parsing)


def send_frames(port: int, messages: list[bytes]) -> list[float]:
    waits = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for message in messages:
            started = time.perf_counter()
            connection.sendall(b"\x0b" + message + b"\x1c\r")
            while not connection.recv(65536).endswith(b"\x1c\r"):
                pass
            waits.append(time.perf_counter() - started)
    return waits


def measured(name: str, process: Any, count: int, work: Callable[[], object]) -> None:
    cpu, started = process.metric("process_cpu_seconds_total"), time.perf_counter()
    work()
    wall, cpu = time.perf_counter() - started, process.metric("process_cpu_seconds_total") - cpu
    print(f"{name}: {count / wall:,.0f}/s, {1000 * cpu / count:.2f} ms of its CPU each")


def time_services(messages: Path, resources: Path, folder: Path) -> None:
    from tests.bridge import services
    from tests.support.cluster import Cluster
    from tests.support.waiting import wait_for

    settings = Settings()
    with Cluster(settings.kafka, settings.redis.get_secret_value(), folder) as cluster:
        bridge = services.start_bridge(cluster, "--site", SITE)
        frames = list(split_messages(io.BytesIO(with_other_patients(messages.read_bytes(), 9))))
        each = len(frames) // 9
        port, waits = bridge.mllp_port, []
        measured(
            "MLLP, 1 sender", bridge, each, lambda: waits.extend(send_frames(port, frames[:each]))
        )
        print(f"  median wait for the acknowledgement: {1000 * sorted(waits)[each // 2]:.1f} ms")
        parts = [frames[start : start + each] for start in range(each, 9 * each, each)]
        with ThreadPoolExecutor(8) as pool:
            measured(
                "MLLP, 8 senders",
                bridge,
                8 * each,
                lambda: list(pool.map(send_frames, [port] * 8, parts)),
            )
        entries = [{"resource": json.loads(line)} for line in resources.read_bytes().splitlines()]
        body = json.dumps({"resourceType": "Bundle", "type": "collection", "entry": entries})
        measured("FHIR, one Bundle", bridge, len(entries), lambda: services.send_fhir(bridge, body))

        hook = services.Receiver()
        pager = services.start_pager(cluster, f'fallback = "all"{hook.table("all")}')
        alerts = [services.alert(f"e{number}") for number in range(1000)]

        def page_all() -> None:
            cluster.send("alerts", alerts)
            wait_for(lambda: len(hook.requests) == len(alerts))

        measured("Pages", pager, len(alerts), page_all)
        for process in (bridge, pager):
            process.kill()
        cluster.processes.clear()


def main(messages: Path, resources: Path, services: bool = False) -> None:
    with TemporaryDirectory() as folder:
        time_files(messages, resources, Path(folder))
        if services:
            time_services(messages, resources, Path(folder))


if __name__ == "__main__":
    typer.run(main)
