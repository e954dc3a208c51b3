"""One pager's turn at work: it reads, remembers, and only then sends."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping

import msgspec
import structlog
from aiokafka import ConsumerRecord

from alerts.answers import NO_EPISODE, Answer, decode_answer
from alerts.record import Alert, decode_alert
from bridge.paging.episodes import PagedEpisode
from bridge.paging.metrics import Metrics
from bridge.paging.notifier import MAX_BACKOFF_SECONDS, Notifier, Result, TrialNotifier
from bridge.paging.pages import Page
from bridge.paging.receivers import is_chart, reference_to
from bridge.paging.routes import Routing
from bridge.paging.store import PagerStore, State, encode_episode
from chart.clock import DAY_MS, MINUTE_MS, now_ms, to_ms
from stream.runtime.backoff import backoff_seconds
from stream.runtime.erasures import Erasures
from stream.runtime.health import Health
from stream.runtime.reader import Reader, name_of
from stream.runtime.settings import Settings

log = structlog.get_logger(__name__)

MAX_HOLD_MS = 10 * MINUTE_MS
_WORKER_STOPPED_SECONDS = 30
_WORKER_RETURNS_SECONDS = 15  # to an empty Redis, after which there is taken to be none
_HANDOVER_MS = 2000  # for what the worker has decided to reach the pager
_REVIEW_MS = 500


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        routing: Routing,
        store: PagerStore,
        state: State,
        notifiers: Mapping[str, Notifier],
        metrics: Metrics,
        erasures: Erasures,
    ) -> None:
        self._erasures = erasures
        self._settings, self._routing, self._store = settings, routing, store
        self._episodes, self._offsets = state
        self._notifiers, self._metrics = notifiers, metrics
        # These three hold ids of episodes.
        self._busy: set[str] = set()  # live, or with something queued
        self._unreviewed: set[str] = set()  # of which nothing may be sent yet
        self._unsaved: set[str] = set()
        self._unsaved_offsets: dict[str, int] = {}
        self._saving = asyncio.Lock()
        self._sending: set[tuple[str, str]] = set()  # episode and receiver
        self._caught_up_ms = 0  # when nothing was last left to read
        self._reviewed_ms = 0
        self._scored_until_ms: int | None = None
        self._worker_moved_at = time.monotonic()
        self._sweep_ms = 0

    async def run(self, reader: Reader, health: Health) -> None:
        for episode in self._episodes.values():
            episode.follow_routing(self._routing, now_ms())
            if episode.is_open or episode.waiting():
                self._note_news(episode)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_house())
            while True:
                if reader.needs_seek:
                    await reader.seek({name: self._offsets.get(name) for name in reader.partitions})
                for record in await reader.next_batch():
                    self._take(record, reader.was_waiting(record))
                if await reader.has_caught_up():
                    self._caught_up_ms = now_ms()
                reviewed = await self._review() if self._caught_up_ms else []
                if self._unsaved or self._unsaved_offsets:
                    await self._save()
                for episode in reviewed:
                    self._start_sending(episode, tasks)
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
            payload = record.value or b""
            message = decode_alert(payload) if is_alert else decode_answer(payload)
            if not (message.time.tzinfo and message.time.year < 9000):
                raise ValueError("a time has no offset")
        except (msgspec.DecodeError, ValueError, RecursionError):
            log.warning("unreadable_record", partition=name_of(record), offset=record.offset)
            self._metrics.records.labels("unreadable").inc()
            return
        if self._is_erased(message, record.timestamp):
            return
        now, episode_id, outcome = now_ms(), message.episode_id, "action"
        episode = self._episodes.setdefault(episode_id, PagedEpisode(episode_id, now))
        if isinstance(message, Answer):
            episode.take_answer(message, now)
        else:
            waited = backlog or now - record.timestamp > MINUTE_MS
            is_new = episode.take_alert(message, self._routing, now, waited)
            outcome = "alert" if is_new else "repeat"
        self._metrics.records.labels(outcome).inc()
        self._note_news(episode)

    def _is_erased(self, message: Alert | Answer, sent_ms: int) -> bool:
        if isinstance(message, Answer):
            return self._erasures.covers(message.encounter_id, None, to_ms(message.time))
        decided_ms = to_ms(message.emitted_at) if message.emitted_at else sent_ms
        return self._erasures.covers(message.encounter_id, message.patient_id, decided_ms)

    def _note_news(self, episode: PagedEpisode) -> None:
        for episode_ids in (self._busy, self._unreviewed, self._unsaved):
            episode_ids.add(episode.episode_id)

    async def _save(self) -> None:
        async with self._saving:
            unsaved, self._unsaved = self._unsaved, set()
            offsets, self._unsaved_offsets = self._unsaved_offsets, {}
            kept = self._episodes
            encoded = {
                each: encode_episode(kept[each]) if each in kept else b"" for each in unsaved
            }
            await asyncio.to_thread(self._store.save, encoded, offsets)

    async def _review(self) -> list[PagedEpisode]:
        """Those with news at once, and all that are busy from time to time."""
        now, episode_ids = self._caught_up_ms, self._unreviewed  # an answer may be unread as yet
        if now >= self._reviewed_ms + _REVIEW_MS:
            self._reviewed_ms, episode_ids = now, self._busy
        episodes = [e for each in episode_ids if not self._is_held(e := self._episodes[each])]
        wanted = {e.alert.encounter_id for e in episodes if e.alert and e.is_open}
        patients = await asyncio.to_thread(self._store.worker.whereabouts, wanted) if wanted else {}
        early = self._episodes[NO_EPISODE].answers if NO_EPISODE in self._episodes else []
        for episode in episodes:
            before = encode_episode(episode)
            patient = patients.get(episode.alert.encounter_id) if episode.alert else None
            episode.review(self._routing, now, patient, early)
            self._unreviewed.discard(episode.episode_id)
            if encode_episode(episode) != before:
                self._unsaved.add(episode.episode_id)
            if not (episode.is_live(now) or episode.waiting()):
                self._busy.discard(episode.episode_id)
        return episodes

    def _is_held(self, episode: PagedEpisode) -> bool:
        """Late news waits until pager and worker have read what might end it or move it."""
        if episode.episode_id not in self._unreviewed or episode.alert is None:
            return False
        page = next((p for p in episode.waiting() if p.id == episode.alert.id and p.late), None)
        if page is None or now_ms() - page.queued_ms > MAX_HOLD_MS:
            return False
        if self._caught_up_ms < (page.settles_ms or page.queued_ms):
            return True
        still_seconds = time.monotonic() - self._worker_moved_at
        if self._scored_until_ms is None:
            return still_seconds < _WORKER_RETURNS_SECONDS
        is_behind = self._scored_until_ms < page.queued_ms + _HANDOVER_MS
        return is_behind and still_seconds < _WORKER_STOPPED_SECONDS

    def _start_sending(self, episode: PagedEpisode, tasks: asyncio.TaskGroup) -> None:
        for name, queue in episode.queues.items():
            if queue.pages and (episode.episode_id, name) not in self._sending:
                self._sending.add((episode.episode_id, name))
                tasks.create_task(self._send_all(episode, self._notifiers[name]))

    async def _send_all(self, episode: PagedEpisode, notifier: Notifier) -> None:
        """Empty one episode's queue for one receiver, in order, however long it takes."""
        failures = 0
        while True:
            async with notifier.retries if failures else notifier.first_tries:
                await notifier.wait_until_welcome()
                if (page := self._next_page(episode, notifier.name)) is None:
                    break
                result = await self._send(episode, page, notifier)
            failures = failures + 1 if result.outcome == "failed" else 0
            if failures:
                seconds = max(result.wait_seconds, backoff_seconds(failures, MAX_BACKOFF_SECONDS))
                await self._pause(episode, notifier.name, seconds)
        self._sending.discard((episode.episode_id, notifier.name))

    async def _pause(self, episode: PagedEpisode, name: str, seconds: float) -> None:
        """Cut short by a newer page, which must not sit out the wait of one that it overtakes."""
        queue, until = episode.queues[name], time.monotonic() + seconds
        newest = queue.pages[-1:]
        while (left := until - time.monotonic()) > 0 and queue.pages[-1:] == newest:
            await asyncio.sleep(min(left, 1))

    def _next_page(self, episode: PagedEpisode, name: str) -> Page | None:
        if episode.episode_id in self._unreviewed:
            return None  # its review starts the sending again
        before = len(episode.queues[name].pages)
        page = episode.next_page(name, now_ms(), is_chart(self._routing.receivers[name]))
        if dropped := before - len(episode.queues[name].pages):
            self._metrics.dropped.labels(name).inc(dropped)
            self._unsaved.add(episode.episode_id)
        return page

    async def _send(self, episode: PagedEpisode, page: Page, notifier: Notifier) -> Result:
        name, tried = notifier.name, episode.queues[notifier.name].tried
        if page.calls_someone and page.id not in tried:
            # Stored first: if the page arrives, so must its episode's end, and so may an answer.
            await asyncio.to_thread(self._store.note_call, name, reference_to(page.id), page.alert)
            tried.append(page.id)
            self._unsaved.add(episode.episode_id)
            await self._save()
        result = await notifier.deliver(page, list(tried))
        if result.outcome == "failed":
            self._metrics.failures.labels(name).inc()
            return result
        episode.note_sent(name, page, now_ms(), refused=result.outcome == "refused")
        self._unsaved.add(episode.episode_id)
        await self._save()
        if not isinstance(notifier, TrialNotifier):  # which says that it only would have
            log.info(result.outcome, receiver=name, id=page.id, kind=page.kind)
        if result.outcome == "refused":
            self._metrics.refused.labels(name).inc()
        else:
            self._metrics.sent.labels(name, page.kind).inc()
        return result

    async def _keep_house(self) -> None:
        while True:
            self._sweep()
            await self._save()  # also renews the lease
            scored_until_ms = await asyncio.to_thread(self._store.worker.current_as_of_ms)
            if scored_until_ms != self._scored_until_ms:
                self._scored_until_ms, self._worker_moved_at = scored_until_ms, time.monotonic()
            self._measure_queues()
            await asyncio.sleep(1)

    def _sweep(self) -> None:
        if (now := now_ms()) >= self._sweep_ms:
            self._sweep_ms = now + MINUTE_MS
            oldest_ms = now - self._settings.idle_days * DAY_MS
            for episode_id, episode in list(self._episodes.items()):
                if episode.touched_ms < oldest_ms and episode_id not in self._busy:
                    del self._episodes[episode_id]
                    self._unsaved.add(episode_id)
                elif episode.is_open:  # a worker that was away may have had newer readings since
                    self._busy.add(episode_id)

    def _measure_queues(self) -> None:
        now, waiting = now_ms(), Counter[str]()
        oldest_ms = dict.fromkeys(self._notifiers, now)
        for episode_id in self._busy:
            for name, queue in self._episodes[episode_id].queues.items():
                waiting[name] += len(queue.pages)
                oldest_ms[name] = min([oldest_ms[name], *(page.queued_ms for page in queue.pages)])
        for name, queued_ms in oldest_ms.items():
            self._metrics.waiting.labels(name).set(waiting[name])
            self._metrics.oldest.labels(name).set((now - queued_ms) / 1000)
