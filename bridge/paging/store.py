"""The pager's state on Redis: its episodes and offsets, written together by one pager at a time."""

import secrets
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import msgspec

from alerts.answers import NO_EPISODE, Answer
from alerts.record import Alert
from alerts.site import fold_ward
from bridge.identity.records import Patient, Visit
from bridge.identity.store import IdentityStore
from bridge.paging.episodes import PagedEpisode, ReceiverQueue
from bridge.paging.identifiers import KnownIds
from chart.clock import expiry_seconds
from stream.runtime.access_log import Access, AccessOutbox, Seen
from stream.runtime.erasures import Erasures, Ledger
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.redis import check_format, reaching_redis, redis_client, scan_values
from stream.runtime.settings import Settings
from stream.runtime.small_writes import OUTLIVE_FULL_REDIS, write_small
from stream.runtime.worker_view import StoredStay, WorkerView

FORMAT_VERSION = 2
LEASE_MS = 5000
MAX_TRIAL_PAGES = 100_000
_CALL_SECONDS = expiry_seconds(7)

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


class _Format1(NamedTuple):
    episode_id: str
    touched_ms: int
    alert: Alert | None
    answer: Answer | None
    treating: bool
    remind_ms: int | None
    queues: dict[str, ReceiverQueue]
    began: datetime | None


_decode_either = msgspec.msgpack.Decoder(PagedEpisode | _Format1).decode


def _decode_episode(packed: bytes) -> PagedEpisode:
    """An episode of format 1 is upgraded as it is read, and so needs no step of its own."""
    old = _decode_either(packed)
    if not isinstance(old, _Format1):
        return old
    is_answered = old.alert and old.answer and old.answer.sequence >= old.alert.sequence
    return PagedEpisode(
        old.episode_id,
        old.touched_ms,
        old.alert,
        old.began,
        answers=[old.answer] if old.answer else [],
        answer=old.answer if is_answered else None,
        queues=old.queues,
        ward=fold_ward((old.alert and old.alert.ward) or ""),
        called_ms=old.touched_ms,
    )


class Call(NamedTuple):
    """What an answer to a page is an answer to."""

    episode_id: str
    encounter_id: str
    sequence: int


class LeaseLostError(Exception):
    """Another pager has taken over, or Redis has lost the state."""


class State(NamedTuple):
    episodes: dict[str, PagedEpisode]
    offsets: dict[str, int]


class PagerStore:
    """Its methods block, and raise StoreUnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self.worker = WorkerView(settings)
        self._identities = IdentityStore(settings)
        self._access = AccessOutbox(settings)
        self._client = redis_client(settings)
        self._prefix = f"{settings.namespace}:pager:"
        self.ledger = Ledger(self._client, self._prefix)
        self._keys = [f"{self._prefix}state", f"{self._prefix}lease"]
        self._seconds = expiry_seconds(settings.marker_days)
        self._terms = [secrets.token_hex(8), LEASE_MS, self._seconds]

    @reaching_redis()
    def claim(self) -> State | None:
        """The state, unless another pager is at work."""
        if self._client.get(key := f"{self._prefix}format") == b"1":
            write_small(self._client, ("SET", key, FORMAT_VERSION))
        check_format(self._client, key, FORMAT_VERSION, self._seconds)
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
        for episode_id, value in episodes.items():
            fields += (_EPISODE + episode_id.encode(), value)
        for name, offset in offsets.items():
            fields += (_OFFSET + name.encode(), offset)
        if not self._run(_SAVE, fields):
            raise LeaseLostError

    def release(self) -> None:
        self._run(_RELEASE)

    @reaching_redis()
    def _run(self, script: str, arguments: Iterable[bytes | int] = ()) -> bool:
        return bool(
            self._client.eval(OUTLIVE_FULL_REDIS + script, 2, *self._keys, *self._terms, *arguments)
        )

    @reaching_redis()
    def note_call(self, receiver: str, reference: str, alert: Alert) -> None:
        """Under a key of its own, so that a pager that is standing by can take an answer too."""
        call = msgspec.msgpack.encode(Call(alert.episode_id, alert.encounter_id, alert.sequence))
        key = f"{self._prefix}call:{receiver}:{reference}"
        write_small(self._client, ("SET", key, call, "EX", _CALL_SECONDS))

    @reaching_redis()
    def call(self, receiver: str, reference: str) -> Call | None:
        packed = self._client.get(f"{self._prefix}call:{receiver}:{reference}")
        return msgspec.msgpack.decode(packed, type=Call) if packed else None

    def log_access(self, answer: Answer) -> None:
        stay = self.worker.stay(answer.encounter_id) or StoredStay(answer.encounter_id)
        seen = [Seen(stay.encounter_id, stay.patient_id, stay.ward)]
        self._access.add(
            Access(action="answer", user=answer.by, detail=answer.action, patients=seen)
        )

    def known_ids(self, patient_id: str | None, encounter_id: str) -> KnownIds:
        cache = self._identities.new_cache()
        patient, visit = cache.get(Patient, patient_id or ""), cache.get(Visit, encounter_id)
        of_visit = (visit.ids, visit.account) if visit else ((), None)
        return KnownIds(patient.ids if patient else (), *of_visit)

    @reaching_redis()
    def record_trial(self, page_id: str, body: bytes, now_ms: int) -> None:
        """Keep what would have been sent, for as long as any other state."""
        key = f"{self._prefix}trial"
        pipeline = self._client.pipeline(transaction=True)
        oldest_ms = max(0, now_ms - 1000 * self._seconds)
        pipeline.xadd(key, {"id": page_id, "body": body}, minid=oldest_ms, approximate=False)
        pipeline.xtrim(key, MAX_TRIAL_PAGES).expire(key, self._seconds).execute()

    @reaching_redis()
    def erase(self, episodes: dict[str, PagedEpisode], erasures: Erasures) -> None:
        """Remove the patients from the state that was claimed, and from all else that is kept."""
        is_erased, changed = erasures.names_encounter, {}
        for episode_id, episode in list(episodes.items()):
            if episode_id == NO_EPISODE:  # its answers are of many patients
                episode.answers = [a for a in episode.answers if not is_erased(a.encounter_id)]
                changed[episode_id] = encode_episode(episode)
            elif any(map(is_erased, episode.encounter_ids)):
                del episodes[episode_id]
                changed[episode_id] = b""
        self.save(changed, {})
        for key, packed in scan_values(self._client, f"{self._prefix}call:"):
            if is_erased(msgspec.msgpack.decode(packed, type=Call).encounter_id):
                self._client.delete(key)
        for entry_id, fields in self._client.xrange(trial := f"{self._prefix}trial"):
            if is_erased(msgspec.json.decode(fields[b"body"])["encounter_id"]):
                self._client.xdel(trial, entry_id)
        self.ledger.note_done(erasures)

    @reaching_redis()
    def trial(self) -> list[bytes]:
        recorded = self._client.xrange(f"{self._prefix}trial")
        return list({fields[b"id"]: fields[b"body"] for _, fields in recorded}.values())


def print_trial(settings: Settings) -> None:
    try:
        sys.stdout.buffer.writelines(body + b"\n" for body in PagerStore(settings).trial())
    except StoreUnavailableError as error:
        raise SystemExit(f"Cannot read Redis at SEPSIS_REDIS: {error}") from None
