"""How every service starts, and how it says why it has ended."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable

import structlog

from stream.runtime.errors import CannotRunError
from stream.runtime.logs import configure_logs

log = structlog.get_logger(__name__)


async def supervise(service: Callable[[], Awaitable[None]]) -> int:
    """Run a service. Returns 0 if it ended by itself, 1 if it crashed and 2 if it cannot run."""
    try:
        await service()
    except (CannotRunError, SystemExit) as refusal:
        log.critical("cannot_run", cause=str(refusal))
        return 2
    except BaseException as error:  # a stray cancellation too: never stop in silence
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        log.critical("crashed", exc_info=error)  # a traceback could quote a message
        return 1
    return 0


async def run_with_chores(work: Awaitable[object], *chores: Awaitable[None]) -> None:
    """Do a service's work, with chores beside it until it ends.

    A chore may end it with CannotRunError. Any other failure is logged, and the work goes on.
    """

    async def run(chore: Awaitable[None]) -> None:
        try:
            await chore
        except CannotRunError:
            raise
        except Exception as error:
            log.critical("chore_crashed", exc_info=error)
        await asyncio.Event().wait()

    async def do_work() -> None:
        await work  # a gather that is cancelled with nobody awaiting it logs an error

    tasks = [asyncio.create_task(each) for each in (do_work(), *map(run, chores))]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for task in tasks:
            task.cancel()


def run_until_stopped(service: Callable[[], Awaitable[None]]) -> None:
    """Run a service until SIGTERM or SIGINT cancels it. Exits with 1 if it fails."""

    async def run() -> int:
        task = asyncio.create_task(supervise(service))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    configure_logs()
    with contextlib.suppress(asyncio.CancelledError):
        if asyncio.run(run()):
            raise SystemExit(1)
