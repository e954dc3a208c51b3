"""Runs events through the engine and keeps the result, in one conditional write."""

from collections.abc import Sequence
from operator import attrgetter

from alerts.record import encode_alert
from chart.chart import Chart
from chart.clock import DAY_MS, now_ms, to_datetime
from chart.events import AdtEvent, InputEvent, NotSepsisEvent
from stream.engine.engine import BatchResult, Engine
from stream.runtime.message import Message
from stream.store.format import (
    Change,
    Compaction,
    EncounterChangedError,
    Entry,
    Snapshot,
    Store,
    Write,
)
from stream.store.packing import PACKED_EVERY, pack_blocks, pack_snapshot
from stream.worker.cache import CacheEntry, EncounterCache

# A conflict costs a whole batch. After one, versions are checked beforehand for this many.
_WARY_BATCHES = 200
_GROUPED_FROM = 2000  # events; a smaller batch fits the processor's cache in any order
_SPARE_COMPACTIONS = 8  # in a batch, beyond twice the share that its events call for


class BatchProcessor:
    def __init__(
        self, engine: Engine, store: Store, alerts_topic: str = "alerts", cache_bytes: int = 2**29
    ) -> None:
        self.engine = engine
        self.cache = EncounterCache(engine, store, cache_bytes)
        self._store = store
        self._alerts_topic = alerts_topic
        self._wary_batches = 0

    def process(
        self, events: Sequence[InputEvent], write: Write | None = None
    ) -> tuple[BatchResult, Write]:
        """Score a batch and store it, together with whatever `write` already holds.

        A large batch is taken encounter by encounter, and so is its result. After any exception
        the events can be given again, with a new write.
        """
        write = write or Write()
        ids = {event.encounter_id for event in events}
        targets = {event.into for event in events if type(event) is AdtEvent and event.into}
        held = self.cache.fetch(ids | targets, verify=self._wary_batches > 0)
        self._wary_batches -= 1
        if NotSepsisEvent in map(type, events):
            events = _of_known_encounters(events, held)
        if len(events) >= _GROUPED_FROM and not (
            targets or any(item.encounter.state.merged_into for item in held.values())
        ):
            events = sorted(events, key=attrgetter("encounter_id"))
        try:
            result = self._run_engine(events, held)
            self._fill(write, result, held)
            self._compact(write, result, held)
            self._store.write(write)
        except BaseException as error:
            self.cache.drop(held)
            if isinstance(error, EncounterChangedError):
                self._wary_batches = _WARY_BATCHES
            raise
        self.cache.trim(held.values())
        return result, write

    def _run_engine(self, events: Sequence[InputEvent], held: dict[str, CacheEntry]) -> BatchResult:
        try:
            return self.engine.process(events, {n: item.encounter for n, item in held.items()})
        except Exception:
            self.engine.scorer.reset()  # it may hold half a plan
            raise

    def _fill(self, write: Write, result: BatchResult, held: dict[str, CacheEntry]) -> None:
        time_ms = now_ms()
        today, model, policy = time_ms // DAY_MS, self.engine.model_name, self.engine.site.name
        entries: dict[str, Entry] = {}
        for step, risk in zip(result.steps, result.risks, strict=True):
            encounter_id = (event := step.event).encounter_id
            if (entry := entries.get(encounter_id)) is not None:
                entry.events.append(event)
                entry.risks.append(risk)
                continue
            item = held[encounter_id]
            state = item.encounter.state
            entries[encounter_id] = entry = Entry(
                model, [event], [risk], [*item.adopted], item.event_count, policy
            )
            item.adopted = ()
            write.changes.append(Change(item.version, state, entry, item.loose + 1))
            item.version, item.loose = write.version, item.loose + 1
            if (day := today if state.status == "active" else None) != item.listed_day:
                write.listings[encounter_id], item.listed_day = day is not None, day
        for encounter_id, entry in entries.items():
            held[encounter_id].event_count += len(entry.events)
        for alert in result.alerts:
            alert.emitted_at = to_datetime(time_ms)
            entries[alert.encounter_id].alerts.append(alert)
            if alert.held is None:
                key = alert.encounter_id.encode()
                write.outgoing.append(Message(self._alerts_topic, key, encode_alert(alert)))

    def _compact(self, write: Write, result: BatchResult, held: dict[str, CacheEntry]) -> None:
        """Pack the loose entries of those that have enough. Beds that fall due together take turns.

        A merge's survivor is packed at once, since only a snapshot holds the charts as one.
        """
        due = [each for each, i in held.items() if i.event_count - i.packed_count >= PACKED_EVERY]
        due.sort(key=lambda each: held[each].packed_count - held[each].event_count)
        chosen = set(due[: _SPARE_COMPACTIONS + 2 * len(result.steps) // PACKED_EVERY])
        for merge in result.merges:
            source, target = held[merge.source.encounter_id], held[merge.encounter_id]
            self.engine.release(source.encounter)
            source.encounter.chart = Chart()
            if source.packed_count:  # to be rid of its snapshot
                chosen.add(merge.source.encounter_id)
            if not target.encounter.state.merged_into:
                chosen.add(merge.encounter_id)
            if target.listed_day:  # which keeps the source's history as long
                write.listings[merge.encounter_id] = True
        if not chosen:
            return
        changes = {c.state.encounter_id: c for c in write.changes if c.state.encounter_id in chosen}
        spans = {each: range(held[each].packed_count, c.entry.first) for each, c in changes.items()}
        for change, entries in zip(changes.values(), self._store.history(spans), strict=True):
            item = held[change.state.encounter_id]
            items = [*pack_blocks([*entries, change.entry])]
            item.loose = 0 if change.state.merged_into else 1
            if item.loose:
                items.append(self._snapshot(item))
            item.packed_count = item.event_count
            write.compactions[change.state.encounter_id] = Compaction(change.loose, items)
            change.loose = item.loose

    def _snapshot(self, item: CacheEntry) -> bytes:
        chart, engine = item.encounter.chart, self.engine
        network = engine.scorer.save(chart.timeline)
        return pack_snapshot(
            Snapshot(item.event_count, chart.snapshot(), engine.model_name, network)
        )


def _of_known_encounters(
    events: Sequence[InputEvent], held: dict[str, CacheEntry]
) -> list[InputEvent]:
    """An answer about a stay that has expired must not open it anew."""
    known = {encounter_id for encounter_id, item in held.items() if item.version}
    known.update(event.encounter_id for event in events if type(event) is not NotSepsisEvent)
    return [event for event in events if event.encounter_id in known]
