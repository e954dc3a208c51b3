"""The pager as a service. Of several, one works and the others stand by."""

import asyncio
import contextlib

import structlog
from aiohttp import web

from bridge.paging.dispatch import Dispatcher
from bridge.paging.metrics import Metrics
from bridge.paging.notifier import Notifier, new_session
from bridge.paging.receivers import PagerDuty, Webhook
from bridge.paging.replies import MAX_BODY_BYTES, Replies
from bridge.paging.routes import TRIAL, Routing
from bridge.paging.store import LeaseLostError, PagerStore
from bridge.settings import PagerSettings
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
            if isinstance(to, Webhook | PagerDuty) and not to.link():
                log.warning(f"pages_to_{name}_have_no_link", remedy="set board_url")
        async with new_session() as http:
            notifiers = {n: Notifier(n, to, http, store) for n, to in routing.receivers.items()}
            while True:
                await _take_turn(settings, routing, store, notifiers, metrics, health)
                await asyncio.sleep(_RETRY_SECONDS)
    finally:
        with contextlib.suppress(StoreUnavailableError):
            store.release()
        await runner.cleanup()
        await publisher.close()


async def _take_turn(
    settings: PagerSettings,
    routing: Routing,
    store: PagerStore,
    notifiers: dict[str, Notifier],
    metrics: Metrics,
    health: Health,
) -> None:
    """Work from the stored state until something fails; the next turn starts from it again."""
    try:
        if (state := await asyncio.to_thread(store.claim)) is None:
            health.note_progress()
            return
        metrics.active.set(1)
        reader = Reader(settings, ["alerts", "actions"])
        try:
            await ensure_topics(settings, ["alerts", "actions"])
            await reader.start()
            await Dispatcher(settings, routing, store, state, notifiers, metrics).run(
                reader, health
            )
        finally:
            metrics.active.set(0)
            await reader.stop()
    except* LeaseLostError:
        log.warning("turn_lost")
    except* OUTAGES as errors:
        health.note_outage(errors.exceptions[0])
