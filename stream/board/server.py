"""Puts the board's web application together, for the worker and for the demo."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from aiohttp import web

from stream.board.access import Access
from stream.board.accounts import Accounts
from stream.board.actions import ActionService
from stream.board.board import Board
from stream.board.pages import compile_templates
from stream.board.routes import Routes
from stream.board.settings import BoardSettings
from stream.board.source import RedisSource
from stream.board.users import UserFile
from stream.engine.engine import Engine
from stream.runtime.kafka import Publisher

log = structlog.get_logger(__name__)

_MAX_BODY_BYTES = 8192
_CHORE_SECONDS = 2


def worker_application(settings: BoardSettings, engine: Engine) -> web.Application:
    """Raises ValueError, with the cause, if the file of users cannot be used."""
    source, publisher = RedisSource(settings), Publisher(settings)
    board = Board(source, engine, settings.board_stale_hours)
    users = settings.board_users
    accounts = Accounts(UserFile(users), source, board) if users else None
    desk = ActionService(board, publisher, settings.topic("actions"))
    application = board_application(board, desk, Access(accounts, settings.host_names))
    application.on_cleanup.append(lambda _: publisher.close())
    return application


def board_application(board: Board, desk: ActionService, access: Access) -> web.Application:
    async def chores(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(_do_chores(board, desk))
        yield
        task.cancel()

    compile_templates()
    application = web.Application(
        middlewares=[access.middleware()], client_max_size=_MAX_BODY_BYTES
    )
    application.add_routes([*Routes(board, desk).table(), *access.routes()])
    application.router.add_static("/static", Path(__file__).parent / "static", name="static")
    application.cleanup_ctx.append(chores)
    return application


async def listen(
    application: web.Application, host: str, *ports: int, tls: ssl.SSLContext | None = None
) -> web.AppRunner:
    """Serve on the first of the ports that is free. Raises OSError if none is."""
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)  # URLs hold ids
    await runner.setup()
    for port in ports:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
            break
        except OSError:
            if port == ports[-1]:
                await runner.cleanup()
                raise
    return runner


async def _do_chores(board: Board, desk: ActionService) -> None:
    while True:
        await asyncio.sleep(_CHORE_SECONDS)
        try:
            board.forget_unwatched()
            await desk.publish_left_overs()
        except Exception as error:  # it must live to try again: actions are waiting
            log.error("cannot_publish_actions", exc_info=error)
