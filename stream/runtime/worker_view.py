"""The little that other services may read of what the workers keep in Redis."""

from collections.abc import Collection
from typing import Literal

import msgspec

from chart.contribution import Outcome
from chart.events import DEFAULT_SETTING, CareSetting
from stream.runtime.redis import reaching_redis, redis_client, scan_values
from stream.runtime.settings import Settings

VERSION_BYTES = 8  # a stored encounter starts with its version
_AT_ONCE = 1000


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


class StoredStay(Whereabouts):
    patient_id: str | None = None
    other_patient_ids: tuple[str, ...] = ()
    merged_ids: tuple[str, ...] = ()
    status: str = "active"
    setting: CareSetting = DEFAULT_SETTING
    age: float | None = None
    score: float | None = None
    merged_into: str | None = None
    episode: _Episode = msgspec.field(default_factory=_Episode)
    episode_id: str = ""


class _Record(msgspec.Struct):
    state: StoredStay


_decode_record = msgspec.msgpack.Decoder(_Record).decode


def _decode(packed: bytes) -> StoredStay:
    return _decode_record(packed[VERSION_BYTES:]).state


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
            for asked, state in ((a, _decode(p)) for a, p in stored if p):
                if state.merged_into:
                    wanted[asked] = state.merged_into
                    continue
                place, episode = (state.encounter_id, state.ward, state.bed), state.episode
                open_id = state.episode_id if episode.open else None
                found[asked] = Whereabouts(
                    *place, state.measured_ms, open_id, episode.level, episode.amended
                )
        return found

    @reaching_redis()
    def stay(self, encounter_id: str) -> StoredStay | None:
        (packed,) = self._packed([encounter_id])
        return _decode(packed) if packed else None

    @reaching_redis()
    def open_stays(self) -> list[StoredStay]:
        ids = [each.decode() for each in self.client.zrange(self.prefix + "open", 0, -1)]
        parts = (ids[start : start + _AT_ONCE] for start in range(0, len(ids), _AT_ONCE))
        return [_decode(packed) for part in parts for packed in self._packed(part) if packed]

    @reaching_redis()
    def every_stay(self) -> list[StoredStay]:
        return [_decode(each) for _, each in scan_values(self.client, f"{self.prefix}encounter:")]

    @reaching_redis()
    def outcomes(self) -> dict[CareSetting, Outcome]:
        """What the risk is of in each setting. Empty unless a worker is running."""
        stored = self.client.get(self.prefix + "outcomes") or b"{}"
        return msgspec.json.decode(stored, type=dict[CareSetting, Outcome])

    def _packed(self, encounter_ids: Collection[str]) -> list[bytes | None]:
        keys = [f"{self.prefix}encounter:{encounter_id}" for encounter_id in encounter_ids]
        return self.client.mget(keys) if keys else []
