"""Takes parsed messages from every connection, and answers each once Kafka has its events."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import structlog
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, Counter, Gauge

from bridge.facts import ParsedMessage
from bridge.identity.records import RecordCache
from bridge.identity.resolver import first_keys, resolve
from bridge.identity.store import IdentityStore
from bridge.identity.visits import Event
from chart.errors import ParseIssue, UnusableError
from chart.messages import EncounterMessage
from chart.variables import BY_NAME
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.health import OUTAGES, Health
from stream.runtime.kafka import REQUEST_SECONDS, Publisher, ensure_topics
from stream.runtime.message import Message
from stream.runtime.settings import FEEDS, Settings, Topic

log = structlog.get_logger(__name__)

_PROBE_SECONDS = 2
_INLINE_BYTES = 64 * 1024  # larger input is read on a thread, so that others are still answered
_FACTS_AT_ONCE = 250
_MAX_ATTEMPTS = 20
_BEDSIDE = frozenset(name for name, variable in BY_NAME.items() if variable.bedside)
_encode = msgspec.json.Encoder().encode


class IngestOutcome(NamedTuple):
    """What became of a message."""

    events: int = 0
    issues: tuple[ParseIssue, ...] = ()
    refusal: UnusableError | None = None  # it was not taken, or not all of it

    @property
    def problems(self) -> list[ParseIssue]:
        if self.refusal:
            return [ParseIssue("lost", self.refusal.reason, str(self.refusal))]
        return [issue for issue in self.issues if issue.severity == "lost"]

    @property
    def failed(self) -> bool:
        return not self.events and bool(self.problems)


@dataclass(eq=False)
class _Job:
    parsed: ParsedMessage
    done: asyncio.Future[IngestOutcome]
    outcome: IngestOutcome = field(default_factory=IngestOutcome)


class Ingester:
    def __init__(self, settings: Settings, health: Health, registry: CollectorRegistry) -> None:
        self._settings, self._health = settings, health
        self._store = IdentityStore(settings)
        self._publisher = Publisher(settings)
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._reading: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._prepared = False
        self._messages = Counter(
            "sepsis_bridge_messages", "Messages answered", ["format", "outcome"], registry=registry
        )
        self._events = Counter("sepsis_bridge_events", "Events published", registry=registry)
        self._issues = Counter(
            "sepsis_bridge_remarks",
            "Items lost, skipped or taken on an assumption",
            ["severity", "reason"],
            registry=registry,
        )
        self._last_event = Gauge(
            "sepsis_bridge_last_event_timestamp_seconds",
            "When a message last gave an event",
            ["format"],
            registry=registry,
        )

    async def take(
        self, format_name: str, size: int, read: Callable[[], ParsedMessage]
    ) -> IngestOutcome:
        """Read a message and publish its events. Never raises."""
        try:
            parsed = read() if size <= _INLINE_BYTES else await self._read_aside(format_name, read)
        except UnusableError as error:
            outcome = IngestOutcome(refusal=error)
        except Exception:
            outcome = _internal_error()
        else:
            outcome = await self._submit(parsed)
        return self.count(format_name, outcome)

    async def _read_aside(
        self, format_name: str, read: Callable[[], ParsedMessage]
    ) -> ParsedMessage:
        """One large message of a format at a time, so that they cannot take every thread."""
        async with self._reading[format_name]:
            return await asyncio.to_thread(read)

    async def _submit(self, parsed: ParsedMessage) -> IngestOutcome:
        """A large message goes in slices, between which other senders have their turn."""
        events, issues = 0, list(parsed.issues)
        for start in range(0, len(parsed.facts), _FACTS_AT_ONCE):
            part = replace(parsed, facts=parsed.facts[start : start + _FACTS_AT_ONCE])
            job = _Job(part, asyncio.get_running_loop().create_future())
            self._jobs.put_nowait(job)
            outcome = await job.done
            if outcome.refusal:
                return outcome
            events += outcome.events
            issues += outcome.issues
        return IngestOutcome(events, tuple(issues))

    def count(self, format_name: str, outcome: IngestOutcome) -> IngestOutcome:
        problems = outcome.problems
        label = "refused" if outcome.failed else "partial" if problems else "accepted"
        if outcome.refusal and outcome.refusal.reason == "unavailable":
            label = "unavailable"
        self._messages.labels(format_name, label).inc()
        for issue in problems if outcome.refusal else outcome.issues:
            self._issues.labels(issue.severity, issue.reason).inc()
        if problems:
            log.warning(f"left_out_{problems[0].reason}", detail=problems[0].detail)
        if outcome.events:
            self._events.inc(outcome.events)
            self._last_event.labels(format_name).set_to_current_time()
        return outcome

    async def work(self) -> None:
        """One batch at a time, so that each message meets the identities that earlier ones left."""
        try:
            while True:
                jobs = [await self._jobs.get()]
                while not self._jobs.empty():
                    jobs.append(self._jobs.get_nowait())
                try:
                    await self._publish(jobs)
                except OUTAGES as error:
                    service = self._note_outage(error)
                    refusal = UnusableError(
                        "unavailable", f"{service} is not answering: send again"
                    )
                    for job in jobs:
                        job.outcome = IngestOutcome(refusal=refusal)
                for job in jobs:
                    if not job.done.done():
                        job.done.set_result(job.outcome)
        finally:
            await self._publisher.close()

    async def _publish(self, jobs: list[_Job]) -> None:
        """Resolve, publish, then remember: after a crash in between, a resend says it all anew."""
        await self._prepare()
        for _ in range(_MAX_ATTEMPTS):
            records, messages = await asyncio.to_thread(self._resolve, jobs)
            if messages:
                await self._publisher.publish(messages)
            changes = records.changes()
            if not changes or await asyncio.to_thread(self._store.commit, records, changes):
                return
        raise StoreUnavailableError("other bridges kept changing the same records")

    def _resolve(self, jobs: list[_Job]) -> tuple[RecordCache, list[Message]]:
        records = self._store.new_cache()
        messages: list[Message] = []
        records.load(key for job in jobs for key in first_keys(job.parsed))
        for job in jobs:
            parsed = replace(job.parsed, issues=[])
            try:
                events = resolve(parsed, records)
                messages += map(self._addressed, events)
            except StoreUnavailableError:
                raise
            except Exception:  # it may have left the cache half changed: start again without it
                job.outcome = _internal_error()
                return self._resolve([other for other in jobs if other is not job])
            job.outcome = IngestOutcome(len(events), tuple(parsed.issues))
        return records, messages

    def _addressed(self, event: Event) -> Message:
        topic: Topic = "encounters"
        if not isinstance(event, EncounterMessage):
            topic = "vitals" if any(o.code in _BEDSIDE for o in event.observations) else "labs"
        return Message(self._settings.topic(topic), event.encounter_id.encode(), _encode(event))

    async def watch(self) -> None:
        """Keep health true to Kafka and Redis while no message comes."""
        while True:
            try:
                await self._prepare()
                await asyncio.to_thread(self._store.check)
                async with asyncio.timeout(REQUEST_SECONDS):
                    producer = await self._publisher.connect()
                    if not await producer.client.force_metadata_update():
                        raise ConnectionError
                self._health.note_progress()
            except OUTAGES as error:
                self._note_outage(error)
            await asyncio.sleep(_PROBE_SECONDS)

    async def _prepare(self) -> None:
        if not self._prepared:
            await asyncio.to_thread(self._store.check)
            await ensure_topics(self._settings, FEEDS)
            self._prepared = True

    def _note_outage(self, error: BaseException) -> str:
        self._prepared = False
        return self._health.note_outage(error).title()


def _internal_error() -> IngestOutcome:
    log.exception("cannot_handle_message")
    return IngestOutcome(refusal=UnusableError("internal", "the bridge failed on this message"))
