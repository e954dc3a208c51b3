"""The Faust application: `faust -A stream.app worker`.

Faust gives the command line and the life cycle. Its own consumer is off: it acknowledges an event
whose handler failed, and so loses it. Its web server is off too, as it would serve Faust's tables.
"""

import asyncio
import os
import sys
from collections.abc import Iterable
from typing import NoReturn

import faust
from faust.app import BootStrategy
from faust.cli.worker import worker as worker_command
from mode import Service, ServiceT

from stream.runtime.logs import configure_logs
from stream.runtime.startup import supervise

_DRAIN_SECONDS = 3


class _EngineService(Service):
    async def on_start(self) -> None:
        self._stop_wanted = asyncio.Event()
        self._serving = asyncio.create_task(self._serve())

    async def on_stop(self) -> None:
        self._stop_wanted.set()
        # Whatever is cut short here is read again from the offsets in Redis.
        await asyncio.wait([self._serving], timeout=_DRAIN_SECONDS)
        _exit(0)

    async def _serve(self) -> None:
        if status := await supervise(self._work):
            _exit(status)

    async def _work(self) -> None:
        from stream.service import serve  # brings torch, which `--help` does not need

        conf = app.conf
        await serve((conf.web_bind, conf.web_port) if conf.web_enabled else None, self._stop_wanted)


class _BootStrategy(BootStrategy):
    def server(self) -> Iterable[ServiceT]:
        return [_EngineService()]


class _Worker(faust.Worker):
    def _setup_logging(self) -> None:
        self.spinner = None
        configure_logs()


class _App(faust.App):
    BootStrategy = _BootStrategy

    async def on_first_start(self) -> None:
        """Make no data directory: all state is in Redis."""

    async def on_start(self) -> None:
        """Set up no consumer."""

    async def on_started(self) -> None:
        """Wait for no table."""


def _exit(status: int) -> NoReturn:
    # Nothing is left to save, and an orderly exit would wait on threads and free every chart.
    sys.stderr.flush()
    os._exit(status)


# The banner is not JSON, and names a broker and a data directory that are not in use.
worker_command.on_worker_created = lambda *_: None  # type: ignore[method-assign]

app = _App("sepsis", web_bind="127.0.0.1", Worker=_Worker)
