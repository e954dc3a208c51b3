"""Upgrades Redis from layout 1, which release 3f4cff4 wrote, to layout 2.

1. `layout` is set to a mark that neither layout has. From then on an older worker's write is
   refused, and that worker exits.
2. Each encounter moves from `state:ID` to `encounter:ID` in one atomic step, with its history.
   What is left to do is thus whatever is still under `state:`, for any worker and after any crash.
3. When nothing is left, `layout` becomes 2.

Offsets, the outbox and the other services' keys are the same in both layouts.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from alerts.record import Alert
from chart.clock import now_ms
from chart.events import AdtEvent, Measurements
from stream.engine.encounter import Encounter, EncounterState, HistoryEvent, MergeEvent
from stream.runtime.worker_view import VERSION_BYTES
from stream.store.format import Entry, Snapshot, decoding, pack
from stream.store.packing import pack_blocks, pack_snapshot

_OLD, _UPGRADING, _NEW = b"1", b"2 (upgrading)", b"2"
ENCOUNTERS_A_STEP = 20  # bounds the memory taken, and how long Redis is held

_SWAP = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end"
# ARGV: the mark, the id, the old value, the new one, the time if it is open, and the history.
_MOVE = """
local layout, old, new, history, open = unpack(KEYS)
if redis.call('GET', layout) ~= ARGV[1] or redis.call('GET', old) ~= ARGV[3] then return end
redis.call('RENAME', old, new)
redis.call('SET', new, ARGV[4], 'KEEPTTL')
local history_ms = redis.call('PTTL', history)
if redis.call('DEL', history) == 1 then
  for i = 6, #ARGV do redis.call('RPUSH', history, ARGV[i]) end
  if history_ms >= 0 then redis.call('PEXPIRE', history, history_ms) end
end
if ARGV[5] ~= '' then
  local seconds = redis.call('TTL', new) + 86400
  redis.call('ZADD', open, ARGV[5] + seconds, ARGV[2])
  redis.call('EXPIRE', open, math.max(seconds, redis.call('TTL', open)))
end
"""


# Layout 1's records, by position. They never change.
class _Detail(Struct, array_like=True):
    result: int
    status: str
    comparator: str | None


class _Measurements(Struct, tag=0, array_like=True):
    encounter_id: str
    time_ms: int
    variables: bytes
    values: list[float]
    details: list[_Detail] | None
    patient_id: str | None
    ward: str | None
    bed: str | None


class _AdtEvent(Struct, tag=1, array_like=True):
    encounter_id: str
    time_ms: int
    action: str
    age: float | None
    sex: str | None
    into: str | None
    patient_id: str | None
    ward: str | None
    bed: str | None


class _Episode(Struct, array_like=True):
    open: bool
    paged_ms: int | None
    paged_risk: float
    low_since_ms: int | None
    recovered_ms: int | None


class _State(Struct, array_like=True):
    encounter_id: str
    clock_ms: int
    status: str
    status_order: tuple[int, int]
    merged_into: str | None
    age: float | None
    age_ms: int
    sex: str | None
    patient_id: str | None
    patient_ms: int
    ward: str | None
    bed: str | None
    place_ms: int
    score: float | None
    measured_ms: int | None
    episode: _Episode
    episode_id: str
    alert_count: int
    decided_until_ms: int


class _MergeEvent(Struct, tag=2, array_like=True):
    encounter_id: str
    time_ms: int
    measurements: list[_Measurements]
    source: _State


class _Entry(Struct, array_like=True):
    model: str
    events: list[_Measurements | _AdtEvent | _MergeEvent]
    risks: list[float | None]
    alerts: list[dict[str, Any]]  # by name already


_decode_state = msgspec.msgpack.Decoder(_State).decode
_decode_entry = msgspec.msgpack.Decoder(_Entry).decode


def upgrade(client: Any, prefix: str) -> Iterator[int]:
    """Does the work step by step, and yields how many encounters each step took."""
    layout = prefix + "layout"
    while client.get(layout) in (_OLD, _UPGRADING):
        client.eval(_SWAP, 1, layout, _OLD, _UPGRADING)
        keys, left = client.scan_iter(f"{prefix}state:*", count=1000), 0
        while some := list(islice(keys, ENCOUNTERS_A_STEP)):
            _move(client, prefix, [key.decode().removeprefix(f"{prefix}state:") for key in some])
            left += len(some)
            yield len(some)
        if not left:
            client.delete(prefix + "wards", *client.scan_iter(f"{prefix}ward:*", count=1000))
            client.eval(_SWAP, 1, layout, _UPGRADING, _NEW)


def _move(client: Any, prefix: str, encounter_ids: Sequence[str]) -> None:
    reading = client.pipeline(transaction=True)  # a history is old only while its state is there
    for encounter_id in encounter_ids:
        reading.get(f"{prefix}state:{encounter_id}")
        reading.lrange(f"{prefix}history:{encounter_id}", 0, -1)
    found, writing = reading.execute(), client.pipeline(transaction=False)
    for encounter_id, old, history in zip(encounter_ids, found[::2], found[1::2], strict=True):
        if old is not None:
            state, entries = _convert(old[VERSION_BYTES:], history)
            items = _compact(state, entries)
            new = pack(
                old[:VERSION_BYTES], state, entries[-1].end if entries else 0, len(items[-1:])
            )
            own = [f"{kind}:{encounter_id}" for kind in ("state", "encounter", "history")]
            keys = [prefix + key for key in ("layout", *own, "open")]
            values = (encounter_id, old, new, now_ms() // 1000 if state.status == "active" else "")
            writing.eval(_MOVE, len(keys), *keys, _UPGRADING, *values, *items)
    writing.execute()


@decoding()
def _convert(packed: bytes, history: Sequence[bytes]) -> tuple[EncounterState, list[Entry]]:
    entries: list[Entry] = []
    for old in map(_decode_entry, history):
        events = [_event(event) for event in old.events]
        alerts = msgspec.convert(old.alerts, list[Alert])
        first = entries[-1].end if entries else 0
        entries.append(Entry(old.model, events, old.risks, alerts, first))
    state = msgspec.convert(_decode_state(packed), EncounterState, from_attributes=True)
    if entries:
        entries[-1].checkpoint = state
    return state, entries


def _compact(state: EncounterState, entries: list[Entry]) -> list[bytes]:
    if not entries:
        return []
    chart = Encounter(state, (event for entry in entries for event in entry.events)).chart
    return [*pack_blocks(entries), pack_snapshot(Snapshot(entries[-1].end, chart.snapshot()))]


def _event(old: _Measurements | _AdtEvent | _MergeEvent) -> HistoryEvent:
    if isinstance(old, _Measurements):
        return msgspec.convert(old, Measurements, from_attributes=True)
    if isinstance(old, _AdtEvent):
        return msgspec.convert(old, AdtEvent, from_attributes=True)
    return msgspec.convert(old, MergeEvent, from_attributes=True)
