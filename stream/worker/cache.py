"""The encounters that a worker holds in memory, within a budget. The store is the truth."""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from alerts.record import Alert
from stream.engine.encounter import Encounter, EncounterState
from stream.engine.engine import Engine
from stream.store.format import NO_VERSION, Store, Stored

_LOADED_AT_ONCE = 200  # bounds the decoded history in memory, and how long Redis is held
_ENCOUNTER_BYTES = 3500  # measured, for one with no readings


@dataclass(slots=True)
class CacheEntry:
    encounter: Encounter
    version: bytes
    event_count: int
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

    @property
    def size_bytes(self) -> int:
        return self._chart_bytes + self._engine.scorer.cached_bytes()

    def resume(self, published: Mapping[str, Sequence[Alert]]) -> None:
        """Keep what the store still agrees with. Catch up with `published` where it lags behind."""
        self._published = published
        self.drop(
            [
                name
                for name, item in self._held.items()
                if name in published
                and published[name][-1].sequence > item.encounter.state.alert_count
            ]
        )
        self._drop_outdated(list(self._held))

    def fetch(self, ids: Collection[str], verify: bool = False) -> dict[str, CacheEntry]:
        """These encounters, and any that they were merged into."""
        held, found = self._held, {}
        while ids:
            if verify:
                self._drop_outdated([name for name in ids if name in held])
            missing = [name for name in ids if name not in held]
            for start in range(0, len(missing), _LOADED_AT_ONCE):
                names = missing[start : start + _LOADED_AT_ONCE]
                stored = self._store.load(names)
                self.loads += len(stored)
                held.update((name, self._restore(name, stored.get(name))) for name in names)
            survivors = set()
            for name in ids:
                held.move_to_end(name)
                found[name] = item = held[name]
                if into := item.encounter.state.merged_into:
                    survivors.add(into)
            ids = survivors.difference(found)
        return found

    def drop(self, ids: Collection[str]) -> None:
        for name in ids:
            if item := self._held.pop(name, None):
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
        self.drop([name for name, version in versions if version != self._held[name].version])

    def _restore(self, name: str, stored: Stored | None) -> CacheEntry:
        version, state, entries, event_count = stored or (NO_VERSION, EncounterState(name), [], 0)
        encounter = Encounter(state, (event for entry in entries for event in entry.events))
        if not encounter.chart.timeline:  # a marker outlives its history
            state.score = state.measured_ms = None
        adopted = state.adopt(self._published.get(name, ())) or ()
        return CacheEntry(encounter, version, event_count, adopted=adopted)
