"""The store on Redis. docs/storage.md lists its keys."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib.resources import files

import hiredis
import msgspec

from chart.clock import DAY_MS, expiry_seconds, now_ms
from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.message import Message
from stream.runtime.redis import check_format, reaching_redis
from stream.runtime.settings import Settings
from stream.runtime.worker_view import WorkerView
from stream.store import migration
from stream.store.format import (
    KEPT_REJECTIONS,
    LAYOUT_VERSION,
    EncounterChangedError,
    OffsetMovedError,
    Rejection,
    Write,
    encode,
    offsets_of,
    pack,
)
from stream.store.histories import HistoryReader

_WORDS_A_COMMAND = 2000  # Lua can pass on only so many
_Command = tuple[str | bytes | int, ...]
_decode_outgoing = msgspec.msgpack.Decoder(tuple[int, list[Message]]).decode
_decode_rejection = msgspec.msgpack.Decoder(Rejection).decode


class RedisStore(WorkerView, HistoryReader):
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
    def write(self, write: Write) -> None:
        follows = {
            name: "" if at is None else str(at) for name, at in write.follows_offsets.items()
        }
        keep_seconds = expiry_seconds(self._settings.idle_days)
        words: list[str | bytes | int] = [self.prefix, LAYOUT_VERSION, keep_seconds]
        words += (json.dumps(follows), len(write.changes))
        for change in write.changes:
            state, entry = change.state, change.entry
            packed = pack(write.version, state, entry.end, change.loose)
            words += (state.encounter_id, change.follows, packed, encode(entry))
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
            # The client's own packing takes a microsecond for each word.
            packed = hiredis.pack_command(command)  # type: ignore[arg-type]
            connection.send_packed_command([packed])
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
        yield from self._history_commands(write)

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

    def _history_commands(self, write: Write) -> Iterator[_Command]:
        settings = self._settings
        for encounter_id, (replaced, items) in write.compactions.items():
            key = self._key("history", encounter_id)
            yield "LTRIM", key, 0, -replaced - 1
            for item in items:
                yield "RPUSH", key, item
            yield "EXPIRE", key, expiry_seconds(settings.idle_days)
        # A merged encounter's history lasts as long as its survivor's.
        kept_days: dict[str, float] = {}
        for change in write.changes:
            state = change.state
            if state.status not in ("active", "merged"):
                ids = state.encounter_id, *state.merged_ids
                kept_days |= dict.fromkeys(ids, settings.discharged_days)
            elif state.merged_ids and state.encounter_id in write.listings:
                kept_days |= dict.fromkeys(state.merged_ids, settings.idle_days + 1)
        for encounter_id, days in kept_days.items():
            yield "EXPIRE", self._key("history", encounter_id), expiry_seconds(days)
            days = max(days, settings.marker_days)
            yield "EXPIRE", self._key("encounter", encounter_id), expiry_seconds(days)

    @reaching_redis()
    def bookmarks(self, partitions: Collection[str]) -> dict[str, str | None]:
        stored = self.client.hgetall(self.prefix + "offsets")
        bookmarks = {name.decode(): bookmark.decode() for name, bookmark in stored.items()}
        return {name: bookmarks.get(name) for name in partitions}

    def offsets(self, partitions: Collection[str]) -> dict[str, int | None]:
        """For each, that of the first record that is not stored."""
        return offsets_of(self.bookmarks(partitions))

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
    def encounter_ids(self) -> list[str]:
        """Of all that have a history, closed and merged ones too."""
        start = self._key("history", "").encode()
        keys = self.client.scan_iter(start + b"*", count=10_000)
        return sorted({key.removeprefix(start).decode() for key in keys})

    @reaching_redis()
    def rejections(self) -> list[Rejection]:
        stored = self.client.zrangebyscore(self.prefix + "rejections", now_ms() - DAY_MS, "+inf")
        return list(map(_decode_rejection, stored))

    @reaching_redis()
    def _packed(self, encounter_ids: Collection[str]) -> list[bytes | None]:
        return super()._packed(encounter_ids)

    @reaching_redis()
    def _last_items(self, counts: Mapping[str, int]) -> list[list[bytes]]:
        pipeline = self.client.pipeline(transaction=False)
        for encounter_id, count in counts.items():
            pipeline.lrange(self._key("history", encounter_id), -count, -1)
        return list(pipeline.execute())

    @reaching_redis()
    def erase(self, is_erased: Callable[[str], bool]) -> None:
        """Remove all that is kept of the encounters with such ids. Redis may be full."""
        for prefix in (self._key("encounter", ""), self._key("history", "")):
            for key in self.client.scan_iter(f"{prefix}*", count=1000):
                if is_erased(key.decode().removeprefix(prefix)):
                    self.client.unlink(key)
        for member in self.client.zrange(key := self.prefix + "open", 0, -1):
            if is_erased(member.decode()):
                self.client.zrem(key, member)
        for member in self.client.zrange(key := self.prefix + "rejections", 0, -1):
            if is_erased(_decode_rejection(member).encounter_id or ""):
                self.client.zrem(key, member)

    def _key(self, kind: str, encounter_id: str) -> str:
        return f"{self.prefix}{kind}:{encounter_id}"
