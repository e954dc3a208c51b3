"""The pager's state on Redis: its episodes and offsets, written together by one pager at a time."""

import secrets
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from bridge.paging.episodes import PagedEpisode
from chart.clock import expiry_seconds
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.redis import check_format, reaching_redis
from stream.runtime.settings import Settings
from stream.runtime.worker_view import WorkerView

FORMAT_VERSION = 1
LEASE_MS = 5000
MAX_TRIAL_PAGES = 100_000

_CLAIM = """
if not redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2]) then
  if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
end
redis.call('HSET', KEYS[1], 'owner', ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1
"""
# The owner is kept with the state, so that losing the state also ends the pager's turn.
_SAVE = """
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
for i = 4, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1
"""
_RELEASE = "if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end"
_EPISODE, _OFFSET = b"episode:", b"offset:"

encode_episode = msgspec.msgpack.Encoder().encode
_decode_episode = msgspec.msgpack.Decoder(PagedEpisode).decode


class LeaseLostError(Exception):
    """Another pager has taken over, or Redis has lost the state."""


class State(NamedTuple):
    episodes: dict[str, PagedEpisode]
    offsets: dict[str, int]


class PagerStore:
    """Its methods block, and raise StoreUnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self.worker = WorkerView(settings)
        self._client = self.worker.client
        self._prefix = f"{settings.namespace}:pager:"
        self._keys = [f"{self._prefix}state", f"{self._prefix}lease"]
        self._seconds = expiry_seconds(settings.marker_days)
        self._terms = [secrets.token_hex(8), LEASE_MS, self._seconds]

    @reaching_redis()
    def claim(self) -> State | None:
        """The state, unless another pager is at work."""
        check_format(self._client, f"{self._prefix}format", FORMAT_VERSION, self._seconds)
        if not self._run(_CLAIM):
            return None
        state = State({}, {})
        for name, value in self._client.hscan_iter(self._keys[0], count=1000):
            if name.startswith(_EPISODE):
                state.episodes[name.removeprefix(_EPISODE).decode()] = _decode_episode(value)
            elif name.startswith(_OFFSET):
                state.offsets[name.removeprefix(_OFFSET).decode()] = int(value)
        return state

    def save(self, episodes: Mapping[str, bytes], offsets: Mapping[str, int]) -> None:
        """Store encoded episodes, deleting those given as empty, and renew the lease."""
        fields: list[bytes | int] = []
        for name, value in episodes.items():
            fields += (_EPISODE + name.encode(), value)
        for name, offset in offsets.items():
            fields += (_OFFSET + name.encode(), offset)
        if not self._run(_SAVE, fields):
            raise LeaseLostError

    def release(self) -> None:
        self._run(_RELEASE)

    @reaching_redis()
    def _run(self, script: str, arguments: Iterable[bytes | int] = ()) -> bool:
        return bool(self._client.eval(script, 2, *self._keys, *self._terms, *arguments))

    @reaching_redis()
    def record_trial(self, page_id: str, body: bytes, now_ms: int) -> None:
        """Keep what would have been sent, for as long as any other state."""
        key = f"{self._prefix}trial"
        pipeline = self._client.pipeline(transaction=True)
        oldest_ms = max(0, now_ms - 1000 * self._seconds)
        pipeline.xadd(key, {"id": page_id, "body": body}, minid=oldest_ms, approximate=False)
        pipeline.xtrim(key, MAX_TRIAL_PAGES).expire(key, self._seconds).execute()

    @reaching_redis()
    def trial(self) -> list[bytes]:
        recorded = self._client.xrange(f"{self._prefix}trial")
        return list({fields[b"id"]: fields[b"body"] for _, fields in recorded}.values())


def print_trial(settings: Settings) -> None:
    try:
        sys.stdout.buffer.writelines(body + b"\n" for body in PagerStore(settings).trial())
    except StoreUnavailableError as error:
        raise SystemExit(f"Cannot read Redis at SEPSIS_REDIS: {error}") from None
