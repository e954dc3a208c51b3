"""Puts back what release 3f4cff4 left in Redis and Kafka, as if it had stopped within the hour.

tests/fixtures/3f4cff4/record.py made the recording, and tells each simulated patient's story.
"""

import asyncio
import json
import re
from base64 import b64decode
from datetime import datetime, timedelta

import msgspec
from aiokafka import AIOKafkaProducer

from chart.clock import DAY_MS, HOUR_MS, now_ms
from tests.support.cluster import ROOT

RECORDING = json.loads((ROOT / "tests/fixtures/3f4cff4/recording.json").read_text())
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")


class Restored:
    """Every time moves on by whole hours, which leaves each reading in its hour of the stay."""

    def __init__(self, cluster, move_times=True):
        self._cluster = cluster
        hours = (now_ms() - RECORDING["recorded_ms"]) // HOUR_MS
        self.shift_ms = hours * HOUR_MS if move_times else 0
        self.cookie = RECORDING["cookie"]  # of the user "nurse"
        self.users_file = cluster.folder / "released-users"
        self.users_file.write_text(RECORDING["users"])

    def to_redis(self):
        client = self._cluster.store.client
        for item in RECORDING["redis"]:
            key, value = self._cluster.store.prefix + item["key"], item["value"]
            if item["key"].startswith("state:"):
                stored = b64decode(value)
                client.set(key, stored[:8] + self._moved(stored[8:]))
            elif item["type"] == "string":
                client.set(key, self._moved(b64decode(value)))
            elif item["type"] == "list":
                client.rpush(key, *(self._moved(b64decode(part)) for part in value))
            elif item["type"] == "hash":
                pairs = [map(b64decode, pair) for pair in value]
                client.hset(key, mapping={self._renamed(k): self._moved(v) for k, v in pairs})
            else:  # scored by expiry, which counts from now whatever the other times
                gone_by = (now_ms() - RECORDING["recorded_ms"]) // 1000
                client.zadd(key, {member: at + gone_by for member, at in value.items()})
            if item["ttl_ms"] > 0:
                client.pexpire(key, item["ttl_ms"])
        return self

    def to_kafka(self):
        settings = self._cluster.settings
        self._cluster.create_topics()

        async def send():
            async with AIOKafkaProducer(enable_idempotence=True, **settings.kafka_options()) as out:
                for record in RECORDING["kafka"]:
                    await out.send(
                        settings.topic(record["topic"]),
                        self._moved(record["value"]).encode(),
                        b64decode(record["key"]),
                        record["partition"],
                        self._moved(record["timestamp"]),
                    )

        asyncio.run(send())
        return self

    def _renamed(self, name):
        return name.replace(
            RECORDING["namespace"].encode(), self._cluster.settings.namespace.encode()
        )

    def _moved(self, value):
        shift = timedelta(milliseconds=self.shift_ms)
        match value:
            case datetime():
                return value + shift
            case int() if abs(value - RECORDING["recorded_ms"]) < 100 * DAY_MS:
                return value + self.shift_ms
            case str():
                text = self._renamed(value.encode()).decode()
                return _ISO_TIME.sub(
                    lambda t: (datetime.fromisoformat(t[0]) + shift).isoformat(), text
                )
            case list():
                return [self._moved(part) for part in value]
            case dict():
                return {name: self._moved(part) for name, part in value.items()}
            case bytes() if value.isdigit():
                return b"%d" % self._moved(int(value))
            case bytes() if value.startswith(b'{"'):
                return self._moved(value.decode()).encode()
            case bytes() if value and 0x90 <= value[0] <= 0xDD:  # a MessagePack array
                return msgspec.msgpack.encode(self._moved(msgspec.msgpack.decode(value)))
        return value
