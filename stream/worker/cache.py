"""The encounters that a worker holds in memory, within a budget. The store is the truth."""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from alerts.record import Alert
from chart.clock import HOUR_MS
from stream.engine.encounter import Encounter, EncounterState
from stream.engine.engine import Engine
from stream.store.format import NO_VERSION, Recent, Store

_LOADED_AT_ONCE = 200  # bounds the decoded history in memory, and how long Redis is held
_ENCOUNTER_BYTES = 3500  # measured, for one with no readings


@dataclass(slots=True)
class CacheEntry:
    encounter: Encounter
    version: bytes
    event_count: int
    packed_count: int  # of those, how many are in blocks
    loose: int  # how many items follow the blocks
    listed_day: int | None = 0  # when it was last listed as open; None once it is unlisted
    size_bytes: int = 0
    adopted: Sequence[Alert] = ()  # to be put back into history with the next write


class EncounterCache:
    def __init__(self, engine: Engine, store: Store, budget_bytes: int) -> None:
        self._engine = engine
        self._store = store
        self._budget_bytes = budget_bytes
        self._held: OrderedDict[str, CacheEntry] = OrderedDict()
        self._chart_bytes = 0
        self.loads = 0  # of histories from the store
        self._published: Mapping[str, Sequence[Alert]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, encounter_id: str) -> bool:
        return encounter_id in self._held

    @property
    def size_bytes(self) -> int:
        return self._chart_bytes + self._engine.scorer.cached_bytes()

    def resume(self, published: Mapping[str, Sequence[Alert]]) -> None:
        """Keep what the store still agrees with. Catch up with `published` where it lags behind."""
        self._published = published
        for encounter_id, alerts in published.items():
            item = self._held.get(encounter_id)
            if item and alerts[-1].sequence > item.encounter.state.alert_count:
                self.drop([encounter_id])
        self._drop_outdated(list(self._held))

    def fetch(self, ids: Collection[str], verify: bool = False) -> dict[str, CacheEntry]:
        """These encounters, and any that they were merged into."""
        held, found = self._held, {}
        while ids:
            if verify:
                self._drop_outdated([each for each in ids if each in held])
            self._load([each for each in ids if each not in held])
            survivors = set()
            for encounter_id in ids:
                held.move_to_end(encounter_id)
                found[encounter_id] = item = held[encounter_id]
                if into := item.encounter.state.merged_into:
                    survivors.add(into)
            ids = survivors.difference(found)
        return found

    def drop(self, ids: Collection[str]) -> None:
        for encounter_id in ids:
            if item := self._held.pop(encounter_id, None):
                self._chart_bytes -= item.size_bytes
                self._engine.release(item.encounter)

    def trim(self, grown: Collection[CacheEntry]) -> None:
        """Weigh these anew, then drop the least recently used until the rest fit."""
        growth = 0
        for item in grown:
            size_bytes = _ENCOUNTER_BYTES + item.encounter.chart.size_bytes
            growth += size_bytes - item.size_bytes
            item.size_bytes = size_bytes
        self._chart_bytes += growth
        while self._held and self.size_bytes > self._budget_bytes:
            self.drop([next(iter(self._held))])

    def _drop_outdated(self, ids: list[str]) -> None:
        versions = zip(ids, self._store.versions(ids), strict=True)
        self.drop([each for each, version in versions if version != self._held[each].version])

    def _load(self, ids: list[str]) -> None:
        for start in range(0, len(ids), _LOADED_AT_ONCE):
            stored = self._store.load_recent(some := ids[start : start + _LOADED_AT_ONCE])
            self.loads += len(stored)
            self._held.update((each, self._restore(each, stored.get(each))) for each in some)

    def _restore(self, encounter_id: str, recent: Recent | None) -> CacheEntry:
        if recent is None:
            item = CacheEntry(Encounter(EncounterState(encounter_id)), NO_VERSION, 0, 0, 0)
        else:
            version, state, count, snapshot, entries = recent
            encounter, changed_from_ms = recent.restore()
            if not encounter.chart.timeline:  # a marker outlives its history
                state.score = state.measured_ms = None
            if (
                snapshot
                and snapshot.network
                and snapshot.model == self._engine.model_name
                and (snapshot.network.hour + 1) * HOUR_MS <= changed_from_ms
            ):
                self._engine.scorer.restore(encounter.chart.timeline, snapshot.network)
            packed_count = entries[0].first if entries else count
            loose = len(entries) + bool(snapshot)
            item = CacheEntry(encounter, version, count, packed_count, loose)
        if published := self._published.get(encounter_id):
            item.adopted = item.encounter.state.adopt(published)
        return item
