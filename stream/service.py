"""Puts a worker process together: settings, model, store, web server and the live loop."""

import asyncio
import gc

import structlog
from aiohttp import web

from alerts.site import read_site_policy
from model.folder import load_model
from stream.board.server import worker_application
from stream.board.settings import BoardSettings
from stream.engine.loading import build_engine
from stream.runtime.collector import seldom_collecting
from stream.runtime.errors import CannotRunError
from stream.runtime.health import Health
from stream.runtime.listening import is_loopback, listen
from stream.runtime.settings import read_settings
from stream.runtime.startup import run_with_chores
from stream.store.redis import RedisStore
from stream.worker.agreement import watch_agreement
from stream.worker.erasing import Eraser
from stream.worker.metrics import Metrics
from stream.worker.shadow import leave_room
from stream.worker.worker import Worker

log = structlog.get_logger(__name__)


async def serve(address: tuple[str, int] | None, stop_wanted: asyncio.Event) -> None:
    """Run until asked to stop. Raises CannotRunError where a person must step in."""
    settings = read_settings(BoardSettings)
    try:
        if address is not None and not settings.shadow:
            settings.check_bind(address[0])
        site = read_site_policy(settings.policy)
        model = load_model(settings.model)
        engine = build_engine(model, settings.device, cache_bytes=settings.cache_mb << 20)
        engine.site = site
        store = RedisStore(settings)
        # A shadow has no board: nobody must take its alerts for real ones, or answer them.
        application = web.Application() if settings.shadow else worker_application(settings, engine)
    except ValueError as error:
        raise CannotRunError(str(error)) from None
    health = Health()
    metrics = Metrics(settings, model, site.name, health)
    if address is not None:
        application.add_routes(health.routes())
        (host, port), tls = address, settings.board_tls()
        await listen(application, host, port, tls=tls)
        what = "serving_health" if settings.shadow else "serving_board"
        log.info(what, host=host, port=port, tls=tls is not None)
        if tls is None and not (is_loopback(host) or settings.shadow):
            log.warning("board_has_no_tls", remedy="set SEPSIS_BOARD_CERT_FILE, or use a TLS proxy")
    gc.freeze()
    log.info(
        "started",
        model=model.name,
        policy=site.name,
        namespace=settings.namespace,
        shadow=settings.shadow,
        kafka=settings.kafka,
    )
    with seldom_collecting():
        await run_with_chores(
            Worker(settings, engine, store, metrics, health).run(stop_wanted),
            watch_agreement(settings, model, site.name, health),
            Eraser(settings, store).watch(),
            *([leave_room(settings)] if settings.shadow else []),
        )
    log.info("stopped")
