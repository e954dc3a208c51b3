"""What a service is waiting for, and its /healthz, /readyz and /metrics endpoints."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)

from stream.runtime.backoff import backoff_seconds
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS

log = structlog.get_logger(__name__)

STALL_SECONDS = 30
OUTAGES = (StoreUnavailableError, *KAFKA_ERRORS)

_LONG_SECONDS = 5


class Health:
    """Healthy means that work got done lately, not merely that the process lives."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.waiting_for: str | None = "start"
        self.warnings: set[str] = set()  # faults that need a person, and that no restart mends
        self._progress_at = time.monotonic()
        self._failures = 0

    def note_progress(self) -> None:
        """Call after each full turn of the work loop, idle turns included."""
        self.waiting_for, self._failures = None, 0
        self._progress_at = time.monotonic()

    def note_outage(self, error: BaseException, of: str | None = None) -> str:
        """Takes one of OUTAGES, or any error and what it is of. Returns what is waited for."""
        is_redis = isinstance(error, StoreUnavailableError)
        self.waiting_for = of = of or ("redis" if is_redis else "kafka")
        log.warning(f"waiting_for_{of}", error=str(error) if is_redis else type(error).__name__)
        return of

    async def wait_out(self, error: BaseException, of: str | None = None) -> None:
        self.note_outage(error, of)
        self._failures += 1
        await asyncio.sleep(backoff_seconds(self._failures - 1))

    @contextmanager
    def busy_with(self, what: str) -> Iterator[None]:
        """Name work of our own as what is waited for, if it takes long."""
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_LONG_SECONDS, setattr, self, "waiting_for", what)
        try:
            yield
        finally:
            timer.cancel()

    @property
    def seconds_since_progress(self) -> float:
        return time.monotonic() - self._progress_at

    @property
    def healthy(self) -> bool:
        return self.seconds_since_progress < STALL_SECONDS

    @property
    def ready(self) -> bool:
        return self.healthy and self.waiting_for is None

    def routes(self) -> list[web.RouteDef]:
        async def verdict(request: web.Request) -> web.Response:
            good = self.ready if request.path == "/readyz" else self.healthy
            body = {
                "ok": good,
                "waiting_for": self.waiting_for,
                "seconds_since_progress": round(self.seconds_since_progress, 1),
            } | ({"warnings": sorted(self.warnings)} if self.warnings else {})
            return web.json_response(body, status=200 if good else 503)

        async def metrics(_: web.Request) -> web.Response:
            headers = {"Content-Type": CONTENT_TYPE_LATEST}
            return web.Response(body=generate_latest(self.registry), headers=headers)

        handlers = {"/healthz": verdict, "/readyz": verdict, "/metrics": metrics}
        return [web.get(path, handler) for path, handler in handlers.items()]
