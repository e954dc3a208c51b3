"""What the bridge and the pager share as long-running services."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector

from stream.runtime.health import Health
from stream.runtime.logs import configure_logs
from stream.store.format import UnfitStoreError


def run_until_stopped(
    service: Callable[[Health, CollectorRegistry], Coroutine[Any, Any, None]],
) -> None:
    """Run a service until SIGTERM or SIGINT cancels it."""

    async def supervise() -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        task = asyncio.create_task(service(Health(), registry))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    configure_logs()
    try:
        asyncio.run(supervise())
    except (UnfitStoreError, CannotListenError) as error:
        raise SystemExit(str(error)) from None
    except Exception:
        structlog.get_logger(__name__).exception("crashed")  # a traceback could quote a message
        raise SystemExit(1) from None


class CannotListenError(Exception):
    """The text names the address and its setting."""


@contextmanager
def binding(host: str, port: int, setting: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotListenError(
            f"Cannot listen on {host}:{port} ({setting}): {error.strerror}"
        ) from None


def check_format(client: Any, key: str, version: int, seconds: int) -> None:
    """Refuse records of another format, and mark ours."""
    stored = client.get(key)
    if stored not in (None, b"%d" % version):
        raise UnfitStoreError(
            f"{key} in Redis is {stored.decode(errors='replace')}, and this release reads format"
            f" {version}; upgrade it, or use another SEPSIS_NAMESPACE"
        )
    client.set(key, version, ex=seconds)
