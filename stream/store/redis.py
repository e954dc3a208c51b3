"""The store on Redis. docs/operations.md lists its keys."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib.resources import files

import msgspec

from chart.clock import DAY_MS, expiry_seconds, now_ms
from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.message import Message
from stream.runtime.redis import check_format, reaching_redis
from stream.runtime.settings import Settings
from stream.runtime.worker_view import VERSION_BYTES, WorkerView
from stream.store import migration
from stream.store.format import (
    KEPT_REJECTIONS,
    LAYOUT_VERSION,
    EncounterChangedError,
    Entry,
    OffsetMovedError,
    Rejection,
    Stored,
    Write,
    decode,
    decode_entries,
    encode,
    pack,
)

_WORDS_A_COMMAND = 2000  # Lua can pass on only so many
_Command = tuple[str | bytes | int, ...]
_decode_outgoing = msgspec.msgpack.Decoder(tuple[int, list[Message]]).decode
_decode_rejection = msgspec.msgpack.Decoder(Rejection).decode


class RedisStore(WorkerView):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._settings = settings
        self._script = (files("stream.store") / "write.lua").read_bytes()

    def upgrade(self) -> Iterator[int]:
        """Bring an older layout up to date. Yields the count of encounters after each step."""
        with reaching_redis():
            yield from migration.upgrade(self.client, self.prefix)

    @reaching_redis()
    def check(self) -> None:
        """Refuse a Redis that would drop histories, or that holds another layout."""
        check_format(self.client, self.prefix + "layout", LAYOUT_VERSION)
        memory = self.client.info("memory")
        if memory.get("maxmemory") and memory.get("maxmemory_policy") != "noeviction":
            raise CannotRunError("Redis may evict histories; set maxmemory-policy to noeviction")

    @reaching_redis()
    def memory_share(self) -> float:
        """Of `maxmemory`, or of its machine's memory where that is not set."""
        memory = self.client.info("memory")
        limit = memory.get("maxmemory") or memory.get("total_system_memory")
        return float(memory["used_memory"] / limit) if limit else 0.0

    @reaching_redis()
    def load(self, ids: Collection[str]) -> dict[str, Stored]:
        # No MULTI, which a full Redis refuses. What is written between the two reads is left off.
        found = self.states(list(ids))
        pipeline = self.client.pipeline(transaction=False)
        for stored in found:
            pipeline.lrange(self._key("history", stored.state.encounter_id), 0, -1)
        for stored, history in zip(found, pipeline.execute(), strict=True):
            stored.entries.extend(
                e for e in decode_entries(history) if e.first < stored.event_count
            )
        return {stored.state.encounter_id: stored for stored in found}

    @reaching_redis()
    def versions(self, ids: Sequence[str]) -> list[bytes]:
        return [(state or b"")[:VERSION_BYTES] for state in self._packed(ids)]

    @reaching_redis()
    def write(self, write: Write) -> None:
        follows = {
            name: "" if at is None else str(at) for name, at in write.follows_offsets.items()
        }
        keep_seconds = expiry_seconds(self._settings.idle_days)
        words: list[str | bytes | int] = [self.prefix, LAYOUT_VERSION, keep_seconds]
        words += (json.dumps(follows), len(write.changes))
        for version, state, entry in write.changes:
            packed = pack(write.version, state, entry.end)
            words += (state.encounter_id, version, packed, encode(entry))
        for command in self._commands(write):
            words += (len(command), *command)
        match self._call(("EVAL", self._script, 0, *words), write.on_sent):
            case b"offsets":
                raise OffsetMovedError
            case b"encounter":
                raise EncounterChangedError
            case b"layout":
                raise OffsetMovedError  # whoever resumes looks at the layout first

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
        if write.rejections:
            key = self.prefix + "rejections"
            yield "ZADD", key, *(w for r in write.rejections for w in (r.time_ms, encode(r)))
            yield "ZREMRANGEBYRANK", key, 0, -KEPT_REJECTIONS - 1
            yield "ZREMRANGEBYSCORE", key, "-inf", now_ms() - DAY_MS
            yield "PEXPIRE", key, DAY_MS
        for _, state, _ in write.changes:
            if state.status != "active":
                encounter_id, days = state.encounter_id, self._settings.discharged_days
                yield "EXPIRE", self._key("history", encounter_id), expiry_seconds(days)
                days = max(days, self._settings.marker_days)
                yield "EXPIRE", self._key("encounter", encounter_id), expiry_seconds(days)

        # A member's score is its expiry. The worker lists an encounter anew once a day.
        now, keep_seconds = now_ms() // 1000, expiry_seconds(self._settings.idle_days + 1)
        key, scored = self.prefix + "open", []
        for encounter_id, is_open in write.listings.items():
            if is_open:
                scored += [str(now + keep_seconds), encounter_id]
            else:
                yield "ZREM", key, encounter_id
        for start in range(0, len(scored), _WORDS_A_COMMAND):
            yield "ZADD", key, *scored[start : start + _WORDS_A_COMMAND]
        if scored:
            yield "ZREMRANGEBYSCORE", key, "-inf", now
            yield "EXPIRE", key, keep_seconds

    @reaching_redis()
    def offsets(self, partitions: Collection[str]) -> dict[str, int | None]:
        stored = self.client.hgetall(self.prefix + "offsets")
        offsets = {name.decode(): int(offset) for name, offset in stored.items()}
        return {name: offsets.get(name) for name in partitions}

    @reaching_redis()
    def outbox(self) -> dict[bytes, list[Message]]:
        """What is stored but not known to be published, oldest first, by its write's version."""
        stored = self.client.hgetall(self.prefix + "outbox")
        waiting = [(*_decode_outgoing(packed), version) for version, packed in stored.items()]
        waiting.sort(key=lambda item: item[0])
        return {version: messages for _, messages, version in waiting}

    @reaching_redis()
    def note_published(self, version: bytes) -> None:
        self.client.hdel(self.prefix + "outbox", version)

    @reaching_redis()
    def note_current(self, as_of_ms: Mapping[str, int]) -> None:
        if as_of_ms:
            self.client.hset(self.prefix + "current", mapping=as_of_ms)

    @reaching_redis()
    def open_encounters(self) -> list[str]:
        # Half upgraded, it would look like a hospital with fewer patients.
        if self.client.get(self.prefix + "layout") not in (None, b"%d" % LAYOUT_VERSION):
            raise StoreUnavailableError("Redis holds another layout")
        listed = self.client.zrangebyscore(self.prefix + "open", now_ms() // 1000, "+inf")
        return [encounter_id.decode() for encounter_id in listed]

    @reaching_redis()
    def states(self, ids: Sequence[str]) -> list[Stored]:
        return [decode(state) for state in self._packed(ids) if state]

    @reaching_redis()
    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        pipeline = self.client.pipeline(transaction=False)
        for encounter_id in ids:
            pipeline.llen(self._key("history", encounter_id))
        return list(pipeline.execute())

    @reaching_redis()
    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        pipeline = self.client.pipeline(transaction=False)
        for encounter_id, span in spans.items():
            pipeline.lrange(self._key("history", encounter_id), span.start, span.stop - 1)
        return [decode_entries(entries) for entries in pipeline.execute()]

    @reaching_redis()
    def rejections(self) -> list[Rejection]:
        stored = self.client.zrangebyscore(self.prefix + "rejections", now_ms() - DAY_MS, "+inf")
        return list(map(_decode_rejection, stored))

    def _key(self, kind: str, encounter_id: str) -> str:
        return f"{self.prefix}{kind}:{encounter_id}"
