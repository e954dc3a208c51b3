"""The pager as a service. Of several, one works and the others stand by."""

import asyncio
import contextlib

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry
from redis import RedisError

from bridge.paging.dispatch import Dispatcher, Metrics
from bridge.paging.inbox import Inbox
from bridge.paging.notifier import Notifier, new_session
from bridge.paging.routes import TRIAL, Routes
from bridge.paging.store import LeaseLostError, PagerStore
from bridge.running import binding
from bridge.settings import PagerSettings
from stream.runtime.health import Health, health_routes
from stream.runtime.kafka import KAFKA_ERRORS
from stream.store.format import StoreUnavailableError

log = structlog.get_logger(__name__)

_RETRY_SECONDS = 0.5


async def deliver_pages(
    settings: PagerSettings, routes: Routes, health: Health, registry: CollectorRegistry
) -> None:
    metrics, store = Metrics(registry), PagerStore(settings)
    metrics.silent.set(TRIAL in routes.receivers)
    application = web.Application()
    application.add_routes(health_routes(health, registry))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        with binding(settings.pager_host, settings.pager_port, "SEPSIS_PAGER_PORT"):
            await web.TCPSite(runner, settings.pager_host, settings.pager_port).start()
        if TRIAL in routes.receivers:
            log.warning("silent_trial", detail="no receivers file is given: nobody will be paged")
        async with new_session() as http:
            notifiers = {n: Notifier(n, to, http, store) for n, to in routes.receivers.items()}
            while True:
                await _take_turn(settings, routes, store, notifiers, metrics, health)
                await asyncio.sleep(_RETRY_SECONDS)
    finally:
        with contextlib.suppress(RedisError):
            store.release()
        await runner.cleanup()


async def _take_turn(
    settings: PagerSettings,
    routes: Routes,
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
        inbox = Inbox(settings)
        try:
            await Dispatcher(settings, routes, store, state, notifiers, metrics).run(inbox, health)
        finally:
            metrics.active.set(0)
            await inbox.close()
    except* LeaseLostError:
        log.warning("turn_lost")
    except* (RedisError, StoreUnavailableError) as errors:
        health.waiting_for = "redis"
        log.warning("waiting_for_redis", error=type(errors.exceptions[0]).__name__)
    except* KAFKA_ERRORS as errors:
        health.waiting_for = "kafka"
        log.warning("waiting_for_kafka", error=type(errors.exceptions[0]).__name__)
