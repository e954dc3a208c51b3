"""The /healthz, /readyz and /metrics endpoints that each service offers."""

import time

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

STALL_SECONDS = 30


class Health:
    """Healthy means that work got done lately, not merely that the process lives."""

    def __init__(self) -> None:
        self.waiting_for: str | None = "start"
        self._progress_at = time.monotonic()

    def note_progress(self) -> None:
        """Call after each full turn of the work loop, idle turns included."""
        self.waiting_for = None
        self._progress_at = time.monotonic()

    @property
    def seconds_since_progress(self) -> float:
        return time.monotonic() - self._progress_at

    @property
    def healthy(self) -> bool:
        return self.seconds_since_progress < STALL_SECONDS

    @property
    def ready(self) -> bool:
        return self.healthy and self.waiting_for is None


def health_routes(health: Health, registry: CollectorRegistry) -> list[web.RouteDef]:
    def answer(good: bool) -> web.Response:
        body = {
            "ok": good,
            "waiting_for": health.waiting_for,
            "seconds_since_progress": round(health.seconds_since_progress, 1),
        }
        return web.json_response(body, status=200 if good else 503)

    async def healthz(_: web.Request) -> web.Response:
        return answer(health.healthy)

    async def readyz(_: web.Request) -> web.Response:
        return answer(health.ready)

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
