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
from redis import RedisError, from_url

from chart.clock import MINUTE_MS
from scripts.servers import Redis
from tests.support.cluster import INPUTS, Cluster
from tests.support.monitors import monitor
from tests.support.patients import SEPTIC, START_MS, as_message, ward_messages
from tests.support.proxy import moving_address
from tests.support.verdict import assert_undisturbed
from tests.support.waiting import wait_for

EVENTS = int(os.environ.get("SOAK_EVENTS", "30000"))
FAULTS = int(os.environ.get("SOAK_FAULTS", "11"))
HOURS = 48
MONITOR_MINUTES = 1000  # a third of the events come from monitors, whose histories are compacted
JUNK = [b"{", b'{"encounter_id": NaN}', b"[" * 50_000, None]


class Faults:
    def __init__(self, cluster, kafka, redis, ports, noise):
        self.cluster, self.kafka, self.redis, self.noise = cluster, kafka, redis, noise
        self.ports = ports  # the workers' address for Redis leads to the last
        self.workers = [cluster.start_worker() for _ in range(2)]
        self.partitions = cluster.settings.partitions
        self.backup = cluster.folder / "backup"
        shutil.copytree(self.files, self.backup)

    @property
    def files(self):
        return self.redis.folder / "appendonlydir"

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

    def fail_over_redis(self):
        """The old primary goes on answering READONLY for a while, and loses its last writes."""
        wait_for(self._redis_answers)
        old, self.redis = self.redis, Redis(self.cluster.folder / f"redis-{len(self.ports)}")
        self.redis.start()
        primary, replica = from_url(old.url), from_url(self.redis.url)
        primary.config_set("repl-diskless-sync-delay", 0)
        replica.replicaof("127.0.0.1", old.port)
        wait_for(lambda: replica.info()["master_link_status"] == "up", 120)
        replica.replicaof("NO", "ONE")
        self.ports.append(self.redis.port)
        primary.replicaof("127.0.0.1", self.redis.port)
        time.sleep(2)
        old.stop(signal.SIGKILL)
        wait_for(lambda: not replica.info()["aof_rewrite_in_progress"], 120)

    def restore_redis(self):
        """Go back to the last backup, and keep the present as the next."""
        self.redis.stop(signal.SIGKILL)
        present = self.files.rename(self.files.with_name("present"))
        self.backup.rename(self.files)
        present.rename(self.backup)
        self.redis.start()


def hospital(noise):
    """Rounds and monitors, each spread over the whole run. The first monitor's patient is ill."""
    rounds = ward_messages(beds=2 * EVENTS // 3 // (HOURS + 2), hours=HOURS)
    monitors = [
        as_message(event)
        for minute in range(MONITOR_MINUTES)
        for bed in range(-(-EVENTS // 3 // MONITOR_MINUTES))
        for levels in [SEPTIC if bed == 0 and 400 < minute < 500 else None]
        for event in monitor(f"MON-{bed}", [START_MS + minute * MINUTE_MS], noise, levels)
    ]
    spread = [(n / len(feed), each) for feed in (rounds, monitors) for n, each in enumerate(feed)]
    return [message for _, message in sorted(spread, key=lambda item: item[0])]


@pytest.mark.timeout(3600)
def test_random_faults_lose_nothing_and_raise_nothing_twice(own_kafka, own_redis, tmp_path):
    noise = random.Random(int(os.environ.get("SOAK_SEED", "1")))
    messages = hospital(noise)
    scattered = {f"SIM-{bed}" for bed in range(1, 25)}  # as by a producer that sets no key
    kinds = [name for name in vars(Faults) if name[0] != "_" and name != "files"]
    plan = (kinds * FAULTS)[:FAULTS]
    noise.shuffle(plan)

    def partition_of(message):
        name = message["encounter_id"]
        return noise.randrange(4) if name in scattered else zlib.crc32(name.encode()) % 4

    own_kafka.start()
    ports = [own_redis.port]
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(moving_address(ports))
        cluster = stack.enter_context(Cluster(own_kafka.address, url, tmp_path, partitions=4))
        faults = Faults(cluster, own_kafka, own_redis, ports, noise)
        stack.callback(lambda: faults.redis.stop(signal.SIGKILL))
        size = len(messages) // FAULTS + 1
        for number, fault in enumerate(plan):
            part = messages[number * size : (number + 1) * size]
            cluster.send("vitals", part, partition_of=partition_of)
            time.sleep(noise.random() * 0.1)
            getattr(faults, fault)()
        alerts = assert_undisturbed(cluster, messages, reordered=scattered)
        assert all(worker.popen.poll() is None for worker in faults.workers)
        assert cluster.store.load_recent(["MON-0"])["MON-0"].snapshot
        audit = cluster.start("-m", "stream.audit", "MON-0")
        assert audit.popen.wait() == 0, audit.log[-300:]
    print(f"{len(messages)} events, {alerts} alerts, faults: {dict(Counter(plan))}")
