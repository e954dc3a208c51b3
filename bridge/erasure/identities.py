"""The bridge's part of an erasure: patients, visits, their numbers, and where results went."""

import asyncio
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from bridge.identity.records import (
    KEY_NAMES,
    OrderRecord,
    Patient,
    PatientIndex,
    Record,
    ResultRecord,
    Visit,
    VisitIndex,
)
from stream.runtime.erasures import Erasures, Ledger, watch_erasures
from stream.runtime.redis import reaching_redis, redis_client, scan_values
from stream.runtime.settings import Settings
from stream.runtime.small_writes import OUTLIVE_FULL_REDIS

# Other patients may share a number, and a bridge may be adding one of them just now.
_REPLACE = f"""{OUTLIVE_FULL_REDIS}
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL') end
return 1
"""

_RecordT = TypeVar("_RecordT", bound=Record)


class Identities:
    """All of the bridge's records, by kind. Its methods block."""

    def __init__(self, settings: Settings) -> None:
        self._client: Any = redis_client(settings)
        self._prefix = f"{settings.namespace}:bridge:"
        self.ledger = Ledger(self._client, self._prefix)

    @reaching_redis()
    def every(self, kind: type[_RecordT]) -> list[_RecordT]:
        return [record for _, record in self._scan(kind)]

    @reaching_redis()
    def erase(self, erasures: Erasures) -> None:
        for key, patient in self._scan(Patient):
            if erasures.names_patient(patient.patient_id):
                self._client.unlink(key)
        for kind in (Visit, ResultRecord, OrderRecord):
            records: Iterator[tuple[bytes, Any]] = self._scan(kind)
            for key, record in records:
                if erasures.names_encounter(record.encounter_id):
                    self._client.unlink(key)
        indexes = {PatientIndex: erasures.names_patient, VisitIndex: erasures.names_encounter}
        for index, is_erased in indexes.items():
            for key, found in self._scan(index):
                if names := {name for _, name in found.links if is_erased(name)}:
                    self._unlink_names(key, names)
        self.ledger.note_done(erasures)

    def _unlink_names(self, key: bytes, names: set[str]) -> None:
        while packed := self._client.get(key):
            links = msgspec.msgpack.decode(packed, type=PatientIndex).links
            kept = [link for link in links if link[1] not in names]
            rest = msgspec.msgpack.encode(PatientIndex(kept)) if kept else b""
            if self._client.eval(_REPLACE, 1, key, packed, rest):
                return

    def _scan(self, kind: type[_RecordT]) -> Iterator[tuple[bytes, _RecordT]]:
        decode = msgspec.msgpack.Decoder(kind).decode
        for key, packed in scan_values(self._client, f"{self._prefix}{KEY_NAMES[kind]}:"):
            yield key, decode(packed)


async def erase_identities(settings: Settings) -> None:
    """Run for ever, doing each erasure that Redis has not had."""
    identities = Identities(settings)
    await watch_erasures(
        settings, identities.ledger, lambda pending: asyncio.to_thread(identities.erase, pending)
    )
