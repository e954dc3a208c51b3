"""Two workers under load and random faults. SOAK_EVENTS and SOAK_FAULTS set the size."""

import contextlib
import os
import random
import shutil
import signal
import time
import zlib
from collections import Counter

import pytest
from aiokafka.admin import NewPartitions
from redis import RedisError

from tests.support.cluster import INPUTS, Cluster
from tests.support.patients import ward_messages
from tests.support.verdict import assert_undisturbed
from tests.support.waiting import wait_for

EVENTS = int(os.environ.get("SOAK_EVENTS", "30000"))
FAULTS = int(os.environ.get("SOAK_FAULTS", "10"))
HOURS = 48
JUNK = [b"{", b'{"encounter_id": NaN}', b"[" * 50_000, None]


class Faults:
    def __init__(self, cluster, kafka, redis, noise):
        self.cluster, self.kafka, self.redis, self.noise = cluster, kafka, redis, noise
        self.workers = [cluster.start_worker() for _ in range(2)]
        self.partitions = cluster.settings.partitions
        self.backup = cluster.folder / "backup"
        self.files = redis.folder / "appendonlydir"
        shutil.copytree(self.files, self.backup)

    def _replace_worker(self, how):
        worker = self.workers.pop(self.noise.randrange(2))
        assert worker.popen.poll() is None, "a worker died by itself"
        worker.popen.send_signal(how)
        worker.popen.wait()
        self.workers.append(self.cluster.start_worker())

    def _redis_answers(self):
        with contextlib.suppress(RedisError):
            return self.cluster.store.client.ping()

    def kill_worker(self):
        self._replace_worker(signal.SIGKILL)

    def stop_worker(self):
        self._replace_worker(signal.SIGTERM)

    def freeze_worker(self):
        worker = self.noise.choice(self.workers)
        worker.popen.send_signal(signal.SIGSTOP)
        time.sleep(11)
        worker.popen.send_signal(signal.SIGCONT)

    def kill_kafka(self):
        self.kafka.stop(signal.SIGKILL)
        self.kafka.start()

    def add_partitions(self):
        self.partitions += 1
        more = {self.cluster.settings.topic(t): NewPartitions(self.partitions) for t in INPUTS}
        self.cluster.administer(lambda admin: admin.create_partitions(more))

    def send_junk(self):
        self.cluster.send("vitals", JUNK)

    def kill_redis(self):
        self.redis.stop(signal.SIGKILL)
        self.redis.start()

    def fill_redis(self):
        wait_for(self._redis_answers)
        self.cluster.store.client.config_set("maxmemory", 1)
        time.sleep(2)
        self.cluster.store.client.config_set("maxmemory", 0)

    def empty_redis(self):
        wait_for(self._redis_answers)
        self.cluster.store.client.flushall()

    def restore_redis(self):
        """Go back to the last backup, and keep the present as the next."""
        self.redis.stop(signal.SIGKILL)
        present = self.files.rename(self.files.with_name("present"))
        self.backup.rename(self.files)
        present.rename(self.backup)
        self.redis.start()


@pytest.mark.timeout(3600)
def test_random_faults_lose_nothing_and_raise_nothing_twice(own_kafka, own_redis, tmp_path):
    noise = random.Random(int(os.environ.get("SOAK_SEED", "1")))
    messages = ward_messages(beds=EVENTS // (HOURS + 2), hours=HOURS)
    scattered = {f"SIM-{bed}" for bed in range(1, 25)}  # as by a producer that sets no key
    kinds = [name for name in vars(Faults) if not name.startswith("_")]
    plan = (kinds * FAULTS)[:FAULTS]
    noise.shuffle(plan)

    def partition_of(message):
        name = message["encounter_id"]
        return noise.randrange(4) if name in scattered else zlib.crc32(name.encode()) % 4

    own_kafka.start()
    with Cluster(own_kafka.address, own_redis.url, tmp_path, partitions=4) as cluster:
        faults = Faults(cluster, own_kafka, own_redis, noise)
        size = len(messages) // FAULTS + 1
        for number, fault in enumerate(plan):
            part = messages[number * size : (number + 1) * size]
            cluster.send("vitals", part, partition_of=partition_of)
            time.sleep(noise.random() * 0.1)
            getattr(faults, fault)()
        alerts = assert_undisturbed(cluster, messages, reordered=scattered)
        assert all(worker.popen.poll() is None for worker in faults.workers)
    print(f"{len(messages)} events, {alerts} alerts, faults: {dict(Counter(plan))}")
