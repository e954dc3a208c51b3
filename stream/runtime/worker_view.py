"""The little that other services may read of what the workers keep in Redis."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from stream.runtime.redis import reaching_redis, redis_client
from stream.runtime.settings import Settings

VERSION_BYTES = 8  # a stored encounter starts with its version


class Place(NamedTuple):
    ward: str
    bed: str | None


class _Whereabouts(msgspec.Struct):
    """These fields of an encounter's stored state keep their names."""

    merged_into: str | None = None
    ward: str | None = None
    bed: str | None = None


class _Record(msgspec.Struct):
    state: _Whereabouts


_decode = msgspec.msgpack.Decoder(_Record).decode


class WorkerView:
    """Its methods block, and raise StoreUnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self.client = redis_client(settings)
        self.prefix = f"{settings.namespace}:"

    @reaching_redis()
    def current_as_of_ms(self) -> int | None:
        """The time up to which every input partition has been scored."""
        return min(map(int, self.client.hvals(self.prefix + "current")), default=None)

    @reaching_redis()
    def places(self, encounter_ids: Collection[str]) -> dict[str, Place]:
        """Where these patients are now, through any merges, for those whose ward is known."""
        places, survivors = {}, {}
        for encounter_id, packed in zip(encounter_ids, self._packed(encounter_ids), strict=True):
            found = _decode(packed[VERSION_BYTES:]).state if packed else _Whereabouts()
            if found.merged_into:
                survivors[encounter_id] = found.merged_into
            elif found.ward:
                places[encounter_id] = Place(found.ward, found.bed)
        later = self.places(set(survivors.values())) if survivors else {}
        return places | {old: later[new] for old, new in survivors.items() if new in later}

    def _packed(self, encounter_ids: Collection[str]) -> list[bytes | None]:
        keys = [f"{self.prefix}encounter:{encounter_id}" for encounter_id in encounter_ids]
        return self.client.mget(keys) if keys else []
