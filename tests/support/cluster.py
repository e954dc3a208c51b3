"""A namespace of its own on real Kafka and Redis, and the processes that work in it."""

import asyncio
import contextlib
import json
import os
import secrets
import subprocess
import sys
import urllib.error
import urllib.request
from itertools import count
from pathlib import Path

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from prometheus_client.parser import text_string_to_metric_families

from scripts.servers import free_port
from stream.runtime.backoff import backoff_seconds
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS, ensure_topics, new_consumer
from stream.runtime.reader import read_to_end
from stream.runtime.settings import Settings
from stream.store.redis import RedisStore
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
INPUTS = ("vitals", "labs", "encounters")


async def until_kafka_answers(attempt):
    for failures in count():
        with contextlib.suppress(*KAFKA_ERRORS):
            return await attempt()
        await asyncio.sleep(backoff_seconds(failures))
    return None


class Process:
    def __init__(self, command, env, log_path, port=None, cwd=ROOT):
        self.port, self._log_path = port, log_path
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=cwd)

    @property
    def log(self):
        return self._log_path.read_text()

    def get(self, path):
        """The status and body of a page of its web server, or (None, "") if it is not there."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=20) as page:
                return page.status, page.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def wait_until_ready(self):
        def ready():
            assert self.popen.poll() is None, self.log
            return self.get("/readyz")[0] == 200

        wait_for(ready, 120, "the process to be ready")
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Cluster:
    def __init__(self, kafka, redis, folder, partitions=2):
        self.folder = folder
        self.settings = Settings(
            kafka=kafka, redis=redis, namespace=f"t{secrets.token_hex(5)}", partitions=partitions
        )
        self.env = {name: v for name, v in os.environ.items() if not name.startswith("SEPSIS_")} | {
            "SEPSIS_KAFKA": kafka,
            "SEPSIS_REDIS": redis,
            "SEPSIS_NAMESPACE": self.settings.namespace,
            "SEPSIS_PARTITIONS": str(partitions),
        }
        self.store = RedisStore(self.settings)
        self.processes = []
        self._has_topics = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            print(process.log[-6000:])  # pytest shows it if the test failed
        with contextlib.suppress(Exception):
            for key in self.store.client.scan_iter(f"{self.store.prefix}*", count=10_000):
                self.store.client.unlink(key)
        with contextlib.suppress(*KAFKA_ERRORS):
            topics = [*INPUTS, "alerts", "rejected", "actions", "erasures", "access"]
            self.administer(lambda admin: admin.delete_topics([*map(self.settings.topic, topics)]))

    def start(self, *arguments, port=None, cwd=ROOT, python=sys.executable, **env):
        """Run `python ARGUMENTS` against this namespace, until the test ends."""
        log_path = self.folder / f"{self.settings.namespace}-{len(self.processes)}.log"
        process = Process([python, *map(str, arguments)], self.env | env, log_path, port, cwd)
        self.processes.append(process)
        return process

    def start_worker(self, app="stream.app", wait=True, **options):
        port = free_port()
        command = ("-m", "faust", "-A", app, "worker", "--web-port", port)
        worker = self.start(*command, port=port, **options)
        return worker.wait_until_ready() if wait else worker

    def create_topics(self):
        if not self._has_topics:
            asyncio.run(until_kafka_answers(lambda: ensure_topics(self.settings)))
            self._has_topics = True

    def administer(self, request):
        async def run():
            admin = AIOKafkaAdminClient(**self.settings.kafka_options())
            try:
                await admin.start()
                return await request(admin)
            finally:
                await admin.close()

        return asyncio.run(asyncio.wait_for(run(), 30))

    def send(self, topic, messages, **options):
        self.send_all([(topic, message) for message in messages], **options)

    def send_all(self, messages, partition_of=None, **producer_options):
        """Send (topic, message) pairs. A dict goes as JSON under its encounter id; bytes as is."""
        self.create_topics()

        async def run():
            options = self.settings.kafka_options() | producer_options
            async with AIOKafkaProducer(enable_idempotence=True, **options) as producer:
                sent = []
                for topic, message in messages:
                    key, value = None, message
                    if isinstance(message, dict):
                        key, value = message["encounter_id"].encode(), json.dumps(message).encode()
                    key = b"tombstone" if value is None else key
                    partition = partition_of(message) if partition_of else None
                    name = self.settings.topic(topic)
                    sent.append(await producer.send(name, value, key, partition))
                await asyncio.gather(*sent)

        asyncio.run(run())

    def read(self, topic):
        """Every message on a topic, in order within each partition."""

        async def run():
            return [json.loads(record.value) async for record in read_to_end(self.settings, topic)]

        self.create_topics()
        return asyncio.run(until_kafka_answers(run))

    def end_offsets(self):
        async def run():
            consumer = new_consumer(self.settings)
            consumer.subscribe([*map(self.settings.topic, (*INPUTS, "actions"))])
            async with consumer:
                partitions: list[TopicPartition] = list(consumer.assignment())
                ends = await consumer.end_offsets(partitions)
            return {f"{p.topic}:{p.partition}": end for p, end in ends.items() if end}

        return asyncio.run(until_kafka_answers(run))

    def wait_until_scored(self, seconds=120):
        """Until everything sent so far is stored, and all that it caused is published."""
        ends = self.end_offsets()

        def caught_up():
            with contextlib.suppress(StoreUnavailableError):
                return self.store.offsets(ends) == ends and not self.store.outbox()

        wait_for(caught_up, seconds, "the workers to catch up")
