"""Takes a clinician's answer to Redis, and from there to the actions topic.

An answer joins an outbox in the write that records it. Any worker publishes what is left there.
"""

import asyncio
import contextlib
import secrets
from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct

from alerts.answers import Answer, AnswerKind, encode_answer
from chart.clock import to_datetime
from stream.board.access.users import MAX_NAME_LENGTH
from stream.board.queries.board import Board
from stream.board.threads import ask
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS, Publisher
from stream.runtime.message import Message
from stream.store.answers import Answers

_ANSWER_SECONDS = 2
_LEFT_OVER = timedelta(seconds=3)  # until then, the worker that took an answer is seeing to it


class AnswerRequest(Struct, forbid_unknown_fields=True):
    encounter_id: str
    episode_id: str
    sequence: int
    action: AnswerKind
    minutes: Annotated[int, Meta(ge=1, le=240)] = 60  # of a snooze
    by: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] = ""  # read only where nobody signs in


class Confirmation(Struct):
    action: Answer
    published: bool


class OutdatedError(Exception):
    """The alert is no longer as the clinician saw it. The text says how."""


class AnswerService:
    def __init__(
        self, board: Board, answers: Answers, publisher: Publisher | None = None, topic: str = ""
    ) -> None:
        self._board = board
        self._answers = answers
        self._publisher = publisher
        self._topic = topic
        self._sending: set[asyncio.Task[bool]] = set()

    async def take(self, request: AnswerRequest, by: str) -> Confirmation:
        found = await self._board.find(request.encounter_id)
        if found is None:
            raise OutdatedError("There is no such encounter.")
        census, patient = found
        state = patient.stored.state
        if not state.episode.open or state.episode_id != request.episode_id:
            raise OutdatedError("This alert is no longer open.")
        if state.alert_count != request.sequence:
            raise OutdatedError("This alert has changed. Look at it again, then answer.")
        now = to_datetime(census.now_ms)
        answer = Answer(
            id=secrets.token_hex(16),
            action=request.action,
            episode_id=state.episode_id,
            encounter_id=state.encounter_id,
            sequence=request.sequence,
            by=by,
            time=now,
            until=now + timedelta(minutes=request.minutes) if request.action == "snooze" else None,
        )
        await ask(self._answers.keep, [answer], False)
        sending = asyncio.create_task(self._publish([answer]))
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)
        await asyncio.wait([sending], timeout=_ANSWER_SECONDS)
        self._board.note_change()
        return Confirmation(answer, sending.done() and sending.result())

    async def publish_left_overs(self) -> None:
        with contextlib.suppress(StoreUnavailableError):
            before = to_datetime(self._board.now_ms()) - _LEFT_OVER
            waiting = [a for a in await ask(self._answers.unpublished) if a.time < before]
            if waiting and not self._sending:
                await self._publish(sorted(waiting, key=lambda answer: answer.time))

    async def _publish(self, answers: list[Answer]) -> bool:
        if self._publisher is not None:
            messages = [
                Message(self._topic, answer.encounter_id.encode(), encode_answer(answer))
                for answer in answers
            ]
            try:
                await self._publisher.publish(messages)
            except KAFKA_ERRORS:
                return False
        with contextlib.suppress(StoreUnavailableError):  # then it goes twice, which is harmless
            await ask(self._answers.note_published, answers)
        return True
