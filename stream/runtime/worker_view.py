"""The little that other services may read of what the workers keep in Redis."""

from collections.abc import Collection
from typing import Literal

import msgspec

from stream.runtime.redis import reaching_redis, redis_client
from stream.runtime.settings import Settings

VERSION_BYTES = 8  # a stored encounter starts with its version


class Whereabouts(msgspec.Struct):
    """What the pager needs to know of a patient. It stores this too."""

    encounter_id: str  # after any merges
    ward: str | None = None
    bed: str | None = None
    measured_ms: int | None = None
    open_episode_id: str | None = None
    level: Literal["sepsis", "shock"] | None = None
    amended: bool = False  # a reading behind the episode's newest alert has been changed


# These fields of an encounter's stored state keep their names.
class _Episode(msgspec.Struct):
    open: bool = False
    level: Literal["sepsis", "shock"] | None = None
    amended: bool = False


class _State(Whereabouts):
    merged_into: str | None = None
    episode: _Episode = msgspec.field(default_factory=_Episode)
    episode_id: str = ""


class _Record(msgspec.Struct):
    state: _State


_decode = msgspec.msgpack.Decoder(_Record).decode


class WorkerView:
    """Its methods block, and raise StoreUnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self.client = redis_client(settings)
        self.prefix = settings.key_prefix

    @reaching_redis()
    def current_as_of_ms(self) -> int | None:
        """The time up to which every input partition has been scored."""
        return min(map(int, self.client.hvals(self.prefix + "current")), default=None)

    @reaching_redis()
    def whereabouts(self, encounter_ids: Collection[str]) -> dict[str, Whereabouts]:
        """Of those that are stored, through any merges."""
        found, wanted = {}, {encounter_id: encounter_id for encounter_id in encounter_ids}
        while wanted:
            stored, wanted = zip(list(wanted), self._packed(wanted.values()), strict=True), {}
            for asked, state in ((a, _decode(p[VERSION_BYTES:]).state) for a, p in stored if p):
                if state.merged_into:
                    wanted[asked] = state.merged_into
                    continue
                place, episode = (state.encounter_id, state.ward, state.bed), state.episode
                open_id = state.episode_id if episode.open else None
                found[asked] = Whereabouts(
                    *place, state.measured_ms, open_id, episode.level, episode.amended
                )
        return found

    def _packed(self, encounter_ids: Collection[str]) -> list[bytes | None]:
        keys = [f"{self.prefix}encounter:{encounter_id}" for encounter_id in encounter_ids]
        return self.client.mget(keys) if keys else []
