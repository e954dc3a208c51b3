"""Servers of the benchmark's own, and ways to load them and to watch a worker."""

import asyncio
import contextlib
import io
import json
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.live.workload import as_message
from chart.events import Measurements
from scripts.servers import Kafka, Redis
from stream.runtime.kafka import Publisher
from tests.support.cluster import Cluster, Process


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kafka, self.redis = Kafka(folder / "kafka"), Redis(folder / "redis")

    @contextlib.contextmanager
    def cluster(self) -> Iterator[Cluster]:
        cluster = Cluster(self.kafka.address, self.redis.url, self.folder, partitions=6)
        try:
            cluster.create_topics()
            yield cluster
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                cluster.__exit__()

    def drain(self, cluster: Cluster, workers: list[Process]) -> dict[str, float]:
        """Rate and CPU per event, from the first batch stored until the backlog is gone."""
        ends = cluster.end_offsets()
        total = sum(ends.values())
        groups = {
            "cpu_us": [worker.popen.pid for worker in workers],
            "redis_cpu_us": [self.redis.pid],
            "kafka_cpu_us": [self.kafka.pid],
        }

        def stored() -> int:
            return sum(offset or 0 for offset in cluster.store.offsets(ends).values())

        def clocks() -> dict[str, float]:
            return {name: sum(map(cpu_seconds, pids)) for name, pids in groups.items()}

        before = stored()
        while (first := stored()) == before:
            time.sleep(0.005)
        started, cpu_before = time.perf_counter(), clocks()
        while stored() < total:
            time.sleep(0.02)
        seconds, events = time.perf_counter() - started, total - first
        cpu = {name: (now - cpu_before[name]) / events * 1e6 for name, now in clocks().items()}
        return {"events_per_s": events / seconds, **cpu}

    def peer(self, cluster: Cluster, name: str, skips: int, times: int) -> dict[str, float]:
        process = cluster.start(
            *("-m", "faust", "-A", "benchmarks.live.peers", "worker", "--without-web"),
            PEER=name,
            PEER_SKIPS=str(skips),
            PEER_TIMES=str(times),
            PEER_FOLDER=str(self.folder / name),
        )
        process.popen.wait(600)
        if "FIGURES " not in process.log:
            raise RuntimeError(f"the {name} agent failed:\n{process.log}")
        return json.loads(process.log.partition("FIGURES ")[2])


@contextlib.contextmanager
def open_rig() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        try:
            rig.redis.start()
            rig.kafka.start()
            yield rig
        finally:
            rig.kafka.stop(signal.SIGKILL)
            rig.redis.stop(signal.SIGKILL)


def load(cluster: Cluster, rows: Iterable[Measurements]) -> None:
    async def send() -> None:
        publisher, topic, rest = (
            Publisher(cluster.settings, 5),
            cluster.settings.topic("vitals"),
            iter(rows),
        )
        while batch := [as_message(topic, row) for row in islice(rest, 10_000)]:
            await publisher.publish(batch)
        await publisher.close()

    asyncio.run(send())


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])
