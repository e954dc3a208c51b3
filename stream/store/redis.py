"""The store on Redis. docs/operations.md lists its keys."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from itertools import compress
from typing import Any

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chart.clock import expiry_seconds, now_ms
from stream.runtime.message import Message
from stream.runtime.settings import Settings
from stream.store.format import (
    LAYOUT_VERSION,
    VERSION_BYTES,
    EncounterChangedError,
    OffsetMovedError,
    Stored,
    StoreUnavailableError,
    UnfitStoreError,
    Write,
    decode,
    encode,
)

_TIMEOUT_SECONDS = 10
_WORDS_A_COMMAND = 2000  # Lua can pass on only so many
_Command = tuple[str | bytes | int, ...]
_decode_outgoing = msgspec.msgpack.Decoder(tuple[int, list[Message]]).decode


@contextmanager
def _reaching_redis() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        # Only the kind: Redis's own text can quote a key, and so an encounter id.
        raise StoreUnavailableError(type(error).__name__) from None


class RedisStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.prefix = f"{settings.namespace}:"
        # No retries in the client: after a write of unknown fate, the worker must read again.
        self.client: Any = redis.Redis.from_url(
            settings.redis.get_secret_value(),
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
        self._script = (files("stream.store") / "write.lua").read_bytes()

    @_reaching_redis()
    def check(self) -> None:
        """Refuse a Redis that would drop histories, or that holds a newer layout."""
        layout = self.client.get(self.prefix + "layout")
        if layout is not None and layout != b"%d" % LAYOUT_VERSION:
            raise UnfitStoreError(
                f"Redis holds layout {layout.decode(errors='replace')}, and this release reads"
                f" layout {LAYOUT_VERSION}; upgrade it, or use another SEPSIS_NAMESPACE"
            )
        memory = self.client.info("memory")
        if memory.get("maxmemory") and memory.get("maxmemory_policy") != "noeviction":
            raise UnfitStoreError("Redis may evict histories; set maxmemory-policy to noeviction")

    @_reaching_redis()
    def load(self, ids: Collection[str], newest: int | None = None) -> dict[str, Stored]:
        ids = list(compress(ids, self.versions(list(ids))))  # a cheap way past the new ones
        pipeline = self.client.pipeline(transaction=True)
        pipeline.mget([self._key("state", name) for name in ids])
        for name in ids:
            pipeline.lrange(self._key("history", name), -(newest or 0), -1)
        states, *histories = pipeline.execute() if ids else [[]]
        found = zip(ids, states, histories, strict=True)
        return {name: decode(state, history) for name, state, history in found if state}

    @_reaching_redis()
    def versions(self, ids: Sequence[str]) -> list[bytes]:
        states = self.client.mget([self._key("state", name) for name in ids]) if ids else []
        return [(state or b"")[:VERSION_BYTES] for state in states]

    @_reaching_redis()
    def write(self, write: Write) -> None:
        follows = {
            name: "" if at is None else str(at) for name, at in write.follows_offsets.items()
        }
        keep_seconds = expiry_seconds(self._settings.idle_days)
        words: list[str | bytes | int] = [self.prefix, LAYOUT_VERSION, keep_seconds]
        words += (json.dumps(follows), len(write.changes))
        for version, state, entry in write.changes:
            words += (
                state.encounter_id,
                version,
                write.version + encode(state),
                encode(entry),
            )
        for command in self._commands(write):
            words += (len(command), *command)
        match self._call(("EVAL", self._script, 0, *words), write.on_sent):
            case b"offsets":
                raise OffsetMovedError
            case b"encounter":
                raise EncounterChangedError
            case b"layout":
                self.check()
                raise OffsetMovedError

    def _call(self, command: _Command, on_sent: Callable[[], None] | None) -> object:
        connection = self.client.connection_pool.get_connection()
        try:
            connection.send_command(*command)
            try:
                if on_sent is not None:
                    on_sent()
            finally:
                answer = connection.read_response()
            return answer
        finally:
            self.client.connection_pool.release(connection)

    def _commands(self, write: Write) -> Iterator[_Command]:
        if write.outgoing:
            yield "HSET", self.prefix + "outbox", write.version, encode((now_ms(), write.outgoing))
        for name, offset in write.offsets.items():
            yield "HSET", self.prefix + "offsets", name, offset
        for _, state, _ in write.changes:
            if state.status != "active":
                name, days = state.encounter_id, self._settings.discharged_days
                yield "EXPIRE", self._key("history", name), expiry_seconds(days)
                days = max(days, self._settings.marker_days)
                yield "EXPIRE", self._key("state", name), expiry_seconds(days)

        # An index member's score is its expiry. The worker lists an encounter anew once a day.
        now, keep_seconds = now_ms() // 1000, expiry_seconds(self._settings.idle_days + 1)
        by_ward: defaultdict[str, list[str]] = defaultdict(list)
        for name, old_ward, new_ward in write.listings:
            if old_ward is not None and old_ward != new_ward:
                yield "ZREM", self._key("ward", old_ward), name
            if new_ward is not None:
                by_ward[new_ward].append(name)
        indexes = {self._key("ward", ward): names for ward, names in by_ward.items()}
        if by_ward:
            indexes[self.prefix + "wards"] = list(by_ward)
        for key, members in indexes.items():
            scored = [word for member in members for word in (str(now + keep_seconds), member)]
            for start in range(0, len(scored), _WORDS_A_COMMAND):
                yield "ZADD", key, *scored[start : start + _WORDS_A_COMMAND]
            yield "ZREMRANGEBYSCORE", key, "-inf", now
            yield "EXPIRE", key, keep_seconds

    @_reaching_redis()
    def offsets(self, partitions: Collection[str]) -> dict[str, int | None]:
        stored = self.client.hgetall(self.prefix + "offsets")
        offsets = {name.decode(): int(offset) for name, offset in stored.items()}
        return {name: offsets.get(name) for name in partitions}

    @_reaching_redis()
    def outbox(self) -> dict[bytes, list[Message]]:
        """What is stored but not known to be published, oldest first, by its write's version."""
        stored = self.client.hgetall(self.prefix + "outbox")
        waiting = [(*_decode_outgoing(packed), version) for version, packed in stored.items()]
        waiting.sort(key=lambda item: item[0])
        return {version: messages for _, messages, version in waiting}

    @_reaching_redis()
    def note_published(self, version: bytes) -> None:
        self.client.hdel(self.prefix + "outbox", version)

    @_reaching_redis()
    def note_current(self, as_of_ms: Mapping[str, int]) -> None:
        if as_of_ms:
            self.client.hset(self.prefix + "current", mapping=as_of_ms)

    @_reaching_redis()
    def current_as_of_ms(self) -> int | None:
        return min(map(int, self.client.hvals(self.prefix + "current")), default=None)

    def wards(self) -> list[str]:
        return sorted(self._members(self.prefix + "wards"))

    def on_ward(self, ward: str) -> list[str]:
        return self._members(self._key("ward", ward))

    @_reaching_redis()
    def _members(self, key: str) -> list[str]:
        return [name.decode() for name in self.client.zrangebyscore(key, now_ms() // 1000, "+inf")]

    def _key(self, kind: str, name: str) -> str:
        return f"{self.prefix}{kind}:{name}"
