"""Puts the board's web application together, for the worker and for the demo."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import structlog
from aiohttp import web

from alerts.answers import Answer, encode_answer
from stream.board.access.archive import AccessArchive
from stream.board.access.following import FollowedFile
from stream.board.access.gate import Gate
from stream.board.access.log import AccessLog
from stream.board.access.openid import Provider
from stream.board.access.passwords import Passwords
from stream.board.access.roles import Roles, read_roles
from stream.board.access.sessions import Sessions
from stream.board.access.sign_in import SignIn
from stream.board.access.users import UserFile
from stream.board.answering import AnswerService
from stream.board.pages.access_log import AccessLogHandlers
from stream.board.pages.handlers import Handlers
from stream.board.pages.rendering import compile_templates
from stream.board.queries.board import Board
from stream.board.settings import BoardSettings
from stream.engine.engine import Engine
from stream.runtime.kafka import Publisher
from stream.runtime.message import Message
from stream.store.answers import AnswerStore
from stream.store.redis import RedisStore
from stream.store.sessions import SessionStore

log = structlog.get_logger(__name__)

_MAX_BODY_BYTES = 8192
_CHORE_SECONDS = 2


def worker_application(settings: BoardSettings, engine: Engine) -> web.Application:
    """Raises ValueError, with the cause, if the file of users or of roles cannot be used."""
    answers, publisher, archive = (
        AnswerStore(settings),
        Publisher(settings),
        AccessArchive(settings),
    )
    hours = settings.board_stale_hours, settings.board_quiet_hours
    board = Board(RedisStore(settings), answers, engine, *hours)
    access_log, topic = AccessLog(archive.outbox.add), settings.topic("actions")
    sign_in = _sign_in(settings, access_log)
    roles = (
        FollowedFile(settings.board_roles, read_roles, Roles()) if settings.board_roles else None
    )

    async def publish(given: list[Answer]) -> None:
        await publisher.publish(
            [
                Message(topic, answer.encounter_id.encode(), encode_answer(answer))
                for answer in given
            ]
        )

    gate = Gate(sign_in, roles, settings.host_names)
    application = board_application(board, AnswerService(board, answers, publish), gate, access_log)
    application.add_routes(AccessLogHandlers(archive, access_log).routes())
    _repeat(application, archive.publish)
    if sign_in:
        _repeat(application, sign_in.sessions.finish_closing)
    application.on_cleanup.extend([lambda _: publisher.close(), lambda _: archive.close()])
    return application


def board_application(
    board: Board, answering: AnswerService, gate: Gate, access_log: AccessLog
) -> web.Application:
    compile_templates()
    application = web.Application(middlewares=[gate.middleware()], client_max_size=_MAX_BODY_BYTES)
    application.add_routes([*Handlers(board, answering, access_log).routes(), *gate.routes()])
    application.router.add_static("/static", Path(__file__).parent / "pages/static", name="static")
    _repeat(application, board.forget_unwatched)
    _repeat(application, answering.publish_left_overs)
    return application


def _sign_in(settings: BoardSettings, access_log: AccessLog) -> SignIn | None:
    users = UserFile(settings.board_users) if settings.board_users else None
    provider = Provider(settings) if settings.board_oidc_issuer else None
    if not (users or provider):
        return None
    sessions = Sessions(SessionStore(settings), users, provider is not None)
    return SignIn(sessions, Passwords(users) if users else None, provider, access_log)


def _repeat(application: web.Application, chore: Callable[[], Awaitable[None]]) -> None:
    async def repeat() -> None:
        while True:
            await asyncio.sleep(_CHORE_SECONDS)
            try:
                await chore()
            except Exception as error:  # it must live to try again: answers may be waiting
                log.error("board_chore_failed", chore=chore.__qualname__, exc_info=error)

    async def while_serving(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(repeat())
        yield
        task.cancel()

    application.cleanup_ctx.append(while_serving)
