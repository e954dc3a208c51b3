"""One pager's turn at work: it reads, remembers, and only then sends."""

import asyncio
import math
import time
from collections import Counter as Tally
from collections.abc import Mapping

import msgspec
import structlog
from aiokafka import ConsumerRecord
from prometheus_client import CollectorRegistry, Counter, Gauge

from alerts.answers import Answer, decode_answer
from alerts.record import decode_alert
from bridge.paging.episodes import PagedEpisode
from bridge.paging.notifier import MAX_BACKOFF_SECONDS, Notifier
from bridge.paging.pages import Page
from bridge.paging.routes import Routing
from bridge.paging.store import PagerStore, State, encode_episode
from chart.clock import DAY_MS, MINUTE_MS, now_ms
from stream.runtime.backoff import backoff_seconds
from stream.runtime.health import Health
from stream.runtime.reader import Reader, name_of
from stream.runtime.settings import Settings

log = structlog.get_logger(__name__)

MAX_HOLD_MS = 10 * MINUTE_MS
_WORKER_STOPPED_SECONDS = 30
_HANDOVER_MS = 2000  # for what the worker has decided to reach the pager
_HOLD_POLL_SECONDS = 0.2


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"sepsis_pager_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"sepsis_pager_{name}", text, labels, registry=registry)

        self.records = counter("records", "Alerts and actions read", "outcome")
        self.sent = counter("sent", "Pages delivered", "receiver", "kind")
        self.failures = counter("failures", "Deliveries to be tried again", "receiver")
        self.dropped = counter("dropped", "Late pages that were no longer needed", "receiver")
        self.waiting = gauge("waiting", "Pages not yet delivered", "receiver")
        self.oldest = gauge("oldest_waiting_seconds", "The longest wait among them", "receiver")
        self.lag = gauge("lag", "Alerts and actions not yet read")
        self.active = gauge("active", "1 for the pager at work, 0 for one standing by")
        self.silent = gauge("silent_trial", "1 while no receiver is configured")


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        routes: Routing,
        store: PagerStore,
        state: State,
        notifiers: Mapping[str, Notifier],
        metrics: Metrics,
    ) -> None:
        self._settings, self._routes, self._store = settings, routes, store
        self._episodes, self._offsets = state
        self._notifiers, self._metrics = notifiers, metrics
        self._busy: set[str] = set()  # episodes with something queued or a reminder to come
        self._unsaved: set[str] = set()
        self._unsaved_offsets: dict[str, int] = {}
        self._saving = asyncio.Lock()
        self._sending: set[tuple[str, str]] = set()
        self._caught_up_ms = 0  # when nothing was last left to read
        self._scored_until_ms: int | None = None
        self._worker_moved_at = -math.inf
        self._forget_ms = 0

    async def run(self, reader: Reader, health: Health) -> None:
        for episode in self._episodes.values():
            episode.follow_routes(self._routes, now_ms())
            if episode.has_work:
                self._changed(episode)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_house())
            while True:
                if reader.needs_seek:
                    await reader.seek({name: self._offsets.get(name) for name in reader.partitions})
                for record in await reader.next_batch():
                    self._take(record, reader.was_waiting(record))
                if self._unsaved or self._unsaved_offsets:
                    await self._save()
                if await reader.has_caught_up():
                    self._caught_up_ms = now_ms()
                if self._caught_up_ms:
                    await self._remind()
                    self._start_sending(tasks)
                progress = await reader.progress()
                self._metrics.lag.set(progress.lag)
                if progress.in_touch:
                    health.note_progress()
                else:
                    health.waiting_for = "kafka"

    def _take(self, record: ConsumerRecord, backlog: bool) -> None:
        self._offsets[name_of(record)] = self._unsaved_offsets[name_of(record)] = record.offset + 1
        is_alert = record.topic == self._settings.topic("alerts")
        try:
            message = (decode_alert if is_alert else decode_answer)(record.value or b"")
            if not (message.time.tzinfo and message.time.year < 9000):
                raise ValueError("a time has no offset")
        except (msgspec.DecodeError, ValueError, RecursionError):
            log.warning("unreadable_record", partition=name_of(record), offset=record.offset)
            self._metrics.records.labels("unreadable").inc()
            return
        now, name = now_ms(), message.episode_id
        episode = self._episodes.setdefault(name, PagedEpisode(name, now))
        outcome = "action"
        if isinstance(message, Answer):
            episode.take_answer(message, self._routes, now)
        else:
            waited = backlog or now - record.timestamp > MINUTE_MS
            outcome = (
                "alert" if episode.take_alert(message, self._routes, now, waited) else "repeat"
            )
        self._metrics.records.labels(outcome).inc()
        self._changed(episode)

    def _changed(self, episode: PagedEpisode) -> None:
        self._unsaved.add(episode.episode_id)
        self._busy.add(episode.episode_id)

    async def _save(self) -> None:
        async with self._saving:
            unsaved, self._unsaved = self._unsaved, set()
            offsets, self._unsaved_offsets = self._unsaved_offsets, {}
            kept = self._episodes
            encoded = {
                name: encode_episode(kept[name]) if name in kept else b"" for name in unsaved
            }
            await asyncio.to_thread(self._store.save, encoded, offsets)

    async def _remind(self) -> None:
        known_until_ms = self._caught_up_ms  # an answer may be among what is still unread
        for episode in [self._episodes[name] for name in self._busy]:
            if episode.alert and episode.is_reminder_due(known_until_ms):
                encounter_id = episode.alert.encounter_id
                places = await asyncio.to_thread(self._store.worker.places, [encounter_id])
                episode.remind(self._routes, known_until_ms, places.get(encounter_id))
                self._changed(episode)

    def _start_sending(self, tasks: asyncio.TaskGroup) -> None:
        for episode in [self._episodes[name] for name in self._busy]:
            for name, line in episode.lines.items():
                if line.queue and (episode.episode_id, name) not in self._sending:
                    self._sending.add((episode.episode_id, name))
                    tasks.create_task(self._send_all(episode, self._notifiers[name]))
            if not episode.has_work:
                self._busy.discard(episode.episode_id)

    async def _send_all(self, episode: PagedEpisode, notifier: Notifier) -> None:
        """Empty one episode's queue for one receiver, in order, however long it takes."""
        line, failures = episode.lines[notifier.name], 0
        while line.queue:
            async with notifier.slots:
                await notifier.wait_until_welcome()
                page = self._next_page(episode, notifier.name)
                held = page is not None and self._is_held(page)
                if page is not None and not held:
                    failures = 0 if await self._send(episode, page, notifier) else failures + 1
            if held or failures:
                wait = backoff_seconds(failures, MAX_BACKOFF_SECONDS)
                await asyncio.sleep(_HOLD_POLL_SECONDS if held else wait)
        self._sending.discard((episode.episode_id, notifier.name))

    def _next_page(self, episode: PagedEpisode, name: str) -> Page | None:
        queue = episode.lines[name].queue
        before = len(queue)
        page = episode.next_page(name, now_ms())
        if len(queue) < before:
            self._metrics.dropped.labels(name).inc(before - len(queue))
            self._changed(episode)
        return page

    def _is_held(self, page: Page) -> bool:
        """A late page waits until both pager and worker have read what might end its episode."""
        if not page.late or now_ms() - page.queued_ms > MAX_HOLD_MS:
            return False
        if self._caught_up_ms < (page.settles_ms or page.queued_ms):
            return True
        if page.settles_ms is None or self._scored_until_ms is None:
            return False
        working = time.monotonic() - self._worker_moved_at < _WORKER_STOPPED_SECONDS
        return working and self._scored_until_ms < page.queued_ms + _HANDOVER_MS

    async def _send(self, episode: PagedEpisode, page: Page, notifier: Notifier) -> bool:
        line = episode.lines[notifier.name]
        if page.calls_someone and page.id not in line.tried:
            line.tried.append(page.id)  # stored first: if it arrives, so must the episode's end
            self._changed(episode)
            await self._save()
        if not await notifier.deliver(page, list(line.tried)):
            self._metrics.failures.labels(notifier.name).inc()
            return False
        episode.note_delivery(notifier.name, page, self._routes, now_ms())
        self._changed(episode)
        await self._save()
        self._metrics.sent.labels(notifier.name, page.kind).inc()
        return True

    async def _keep_house(self) -> None:
        while True:
            self._forget_old()
            await self._save()  # also renews the lease
            scored_until_ms = await asyncio.to_thread(self._store.worker.current_as_of_ms)
            if scored_until_ms != self._scored_until_ms:
                self._scored_until_ms, self._worker_moved_at = scored_until_ms, time.monotonic()
            self._measure_queues()
            await asyncio.sleep(1)

    def _forget_old(self) -> None:
        if (now := now_ms()) >= self._forget_ms:
            self._forget_ms = now + 10 * MINUTE_MS
            oldest_ms = now - self._settings.idle_days * DAY_MS
            for name, episode in list(self._episodes.items()):
                if episode.touched_ms < oldest_ms and name not in self._busy:
                    del self._episodes[name]
                    self._unsaved.add(name)

    def _measure_queues(self) -> None:
        now, waiting = now_ms(), Tally[str]()
        oldest_ms = dict.fromkeys(self._notifiers, now)
        for episode_id in self._busy:
            for name, line in self._episodes[episode_id].lines.items():
                waiting[name] += len(line.queue)
                oldest_ms[name] = min([oldest_ms[name], *(page.queued_ms for page in line.queue)])
        for name, queued_ms in oldest_ms.items():
            self._metrics.waiting.labels(name).set(waiting[name])
            self._metrics.oldest.labels(name).set((now - queued_ms) / 1000)
