"""Puts a worker process together: settings, model, store, web server and the live loop."""

import asyncio
import gc

import structlog
from aiohttp import web

from model.folder import load_model
from stream.health import Health, health_routes
from stream.loading import build_engine
from stream.metrics import Metrics
from stream.redis_store import RedisStore
from stream.settings import Settings, read_settings
from stream.store import UnfitStoreError
from stream.worker import Worker

log = structlog.get_logger(__name__)


async def serve(address: tuple[str, int] | None, stop_wanted: asyncio.Event) -> None:
    """Run until asked to stop. Raises SystemExit with the cause where a person must step in."""
    settings = read_settings(Settings)
    try:
        model = load_model(settings.model)
        engine = build_engine(model, settings.device, cache_bytes=settings.cache_mb << 20)
        store = RedisStore(settings)
    except ValueError as error:
        raise SystemExit(str(error)) from None
    health = Health()
    metrics = Metrics(settings, model, health)
    if address is not None:
        application = web.Application()
        application.add_routes(health_routes(health, metrics.registry))
        await _listen(application, *address)
    # A full collection walks every cached chart, and the engine makes no cycles worth that.
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)
    log.info("started", model=model.name, namespace=settings.namespace, kafka=settings.kafka)
    try:
        await Worker(settings, engine, store, metrics, health).run(stop_wanted)
    except UnfitStoreError as error:
        raise SystemExit(str(error)) from None
    log.info("stopped")


async def _listen(application: web.Application, host: str, port: int) -> None:
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise SystemExit(f"{error.strerror}; choose another port with --web-port") from None
