"""The pager as a service. Of several, one works and the others stand by."""

import asyncio
import contextlib
from dataclasses import dataclass

import structlog
from aiohttp import ClientSession, web

from bridge.paging.dispatch import Dispatcher
from bridge.paging.flowsheet import Flowsheet
from bridge.paging.metrics import Metrics
from bridge.paging.mllp import Hl7Notifier
from bridge.paging.notifier import HttpNotifier, Notifier, TrialNotifier, new_session
from bridge.paging.receivers import Hl7System, PagerDuty, Remote, Trial, Webhook
from bridge.paging.replies import MAX_BODY_BYTES, Replies
from bridge.paging.routes import TRIAL, Routing
from bridge.paging.store import LeaseLostError, PagerStore, State
from bridge.settings import PagerSettings
from stream.runtime.erasures import Erasures, read_erasures, watch_erasures
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.health import OUTAGES, Health
from stream.runtime.kafka import Publisher, ensure_topics
from stream.runtime.listening import listen
from stream.runtime.reader import Reader

log = structlog.get_logger(__name__)

_RETRY_SECONDS = 0.5


async def deliver_pages(settings: PagerSettings, routing: Routing) -> None:
    health = Health()
    metrics, store = Metrics(health.registry), PagerStore(settings)
    metrics.silent.set(TRIAL in routing.receivers)
    publisher = Publisher(settings)
    replies = Replies(routing, store, publisher, settings.topic("actions"))
    application = web.Application(client_max_size=MAX_BODY_BYTES)
    application.add_routes([*health.routes(), *replies.routes()])
    address = (settings.pager_host, settings.pager_port)
    runner = await listen(application, *address, setting="SEPSIS_PAGER_PORT")
    try:
        if TRIAL in routing.receivers:
            log.warning("silent_trial", detail="no receivers file is given: nobody will be paged")
        for name, to in routing.receivers.items():
            metrics.refused.labels(name)  # a series that first appears at 1 shows no increase
            if isinstance(to, Webhook | PagerDuty) and not to.link():
                log.warning(f"pages_to_{name}_have_no_link", remedy="set board_url")
        async with new_session() as http:
            notifiers = {n: _notifier(n, to, http, store) for n, to in routing.receivers.items()}
            pager = _Pager(settings, routing, store, notifiers, metrics, health)
            while True:
                await pager.take_turn()
                await asyncio.sleep(_RETRY_SECONDS)
    finally:
        with contextlib.suppress(StoreUnavailableError):
            store.release()
        await runner.cleanup()
        await publisher.close()


def _notifier(name: str, to: Remote | Trial, http: ClientSession, store: PagerStore) -> Notifier:
    if isinstance(to, Trial):
        return TrialNotifier(name, store)
    if isinstance(to, Hl7System):
        return Hl7Notifier(name, to, store)
    return HttpNotifier(name, to, http, store)


class _ErasurePendingError(Exception):
    """Ends a turn, as erasures are done between turns, when nothing is being sent."""


async def _end_turn(_: Erasures) -> None:
    raise _ErasurePendingError


@dataclass
class _Pager:
    settings: PagerSettings
    routing: Routing
    store: PagerStore
    notifiers: dict[str, Notifier]
    metrics: Metrics
    health: Health

    def __post_init__(self) -> None:
        self._hl7 = [each for each in self.notifiers.values() if isinstance(each, Hl7Notifier)]
        self._flowsheets = [
            (Flowsheet(each, self.routing, self.store.worker, self.metrics), minutes)
            for each in self._hl7
            if (minutes := each.receiver.risk_minutes)
        ]

    async def take_turn(self) -> None:
        """Work from the stored state until something fails; the next turn starts from it again."""
        try:
            if (state := await asyncio.to_thread(self.store.claim)) is None:
                self.health.note_progress()
                return
            self.metrics.active.set(1)
            reader = Reader(self.settings, ["alerts", "actions"])
            try:
                await self._work(state, reader)
            finally:
                self.metrics.active.set(0)
                for notifier in self._hl7:  # its listener may take only one pager at a time
                    notifier.close()
                await reader.stop()
        except* _ErasurePendingError:
            log.info("pausing_to_erase")
        except* LeaseLostError:
            log.warning("turn_lost")
        except* OUTAGES as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            self.health.note_outage(error)

    async def _work(self, state: State, reader: Reader) -> None:
        settings, store = self.settings, self.store
        await ensure_topics(settings, ["alerts", "actions", "erasures"])
        erasures = await read_erasures(settings)
        if pending := await asyncio.to_thread(store.ledger.pending, erasures):
            await asyncio.to_thread(store.erase, state.episodes, pending)
        await reader.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch_erasures(settings, store.ledger, _end_turn))
            for flowsheet, minutes in self._flowsheets:
                tasks.create_task(flowsheet.run(minutes))
            parts = self.routing, store, state, self.notifiers, self.metrics, erasures
            await Dispatcher(settings, *parts).run(reader, self.health)
