"""Puts the board's web application together, for the worker and for the demo."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from aiohttp import web

from alerts.answers import Answer, encode_answer
from stream.board.access.accounts import Accounts
from stream.board.access.gate import Gate
from stream.board.access.users import UserFile
from stream.board.answering import AnswerService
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
    """Raises ValueError, with the cause, if the file of users cannot be used."""
    answers, publisher = AnswerStore(settings), Publisher(settings)
    hours = settings.board_stale_hours, settings.board_quiet_hours
    board = Board(RedisStore(settings), answers, engine, *hours)
    users, topic = settings.board_users, settings.topic("actions")
    accounts = Accounts(UserFile(users), SessionStore(settings)) if users else None

    async def publish(given: list[Answer]) -> None:
        await publisher.publish(
            [
                Message(topic, answer.encounter_id.encode(), encode_answer(answer))
                for answer in given
            ]
        )

    answering = AnswerService(board, answers, publish)
    application = board_application(board, answering, Gate(accounts, settings.host_names))
    application.on_cleanup.append(lambda _: publisher.close())
    return application


def board_application(board: Board, answering: AnswerService, gate: Gate) -> web.Application:
    async def chores(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(_do_chores(board, answering, gate))
        yield
        task.cancel()

    compile_templates()
    application = web.Application(middlewares=[gate.middleware()], client_max_size=_MAX_BODY_BYTES)
    application.add_routes([*Handlers(board, answering).routes(), *gate.routes()])
    application.router.add_static("/static", Path(__file__).parent / "pages/static", name="static")
    application.cleanup_ctx.append(chores)
    return application


async def _do_chores(board: Board, answering: AnswerService, gate: Gate) -> None:
    while True:
        await asyncio.sleep(_CHORE_SECONDS)
        try:
            board.forget_unwatched()
            await gate.finish_sign_outs()
            await answering.publish_left_overs()
        except Exception as error:  # it must live to try again: answers are waiting
            log.error("cannot_publish_actions", exc_info=error)
