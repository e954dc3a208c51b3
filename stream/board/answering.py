"""Takes a clinician's answer to Redis, and from there to the actions topic.

An answer joins an outbox in the write that records it. Any worker publishes what is left there.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from alerts.answers import NO_EPISODE, Answer, Choice
from chart.clock import to_datetime
from stream.board.queries.board import Board
from stream.board.queries.patients import Patient
from stream.board.threads import ask
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS
from stream.store.answers import Answers

_PUBLISH_SECONDS = 2
_LEFT_OVER = timedelta(seconds=3)  # until then, the worker that took an answer is seeing to it
_DOUBLE_TAP = timedelta(seconds=5)


class AnswerRequest(Choice, kw_only=True):
    """Its `by` is read only where nobody signs in."""

    encounter_id: str
    episode_id: str = NO_EPISODE
    sequence: int | None = None


class Confirmation(Struct):
    action: Answer
    published: bool


class OutdatedError(Exception):
    """The alert is no longer as the clinician saw it. The text says how."""


class AnswerService:
    def __init__(
        self, board: Board, answers: Answers, publish: Callable[[list[Answer]], Awaitable[None]]
    ) -> None:
        """`publish` raises one of KAFKA_ERRORS if it fails."""
        self._board, self._answers, self._publish = board, answers, publish
        self._taking = asyncio.Lock()
        self._sending: set[asyncio.Task[bool]] = set()

    async def take(self, request: AnswerRequest, by: str) -> Confirmation:
        async with self._taking:
            if (patient := await self._board.find(request.encounter_id)) is None:
                raise OutdatedError("There is no such encounter.")
            about = patient.stored.state.encounter_id, _sequence(request, patient)
            now = to_datetime(self._board.now_ms())
            if patient.answer:  # the newest stands, even if the last came by a faster clock
                now = max(now, patient.answer.time + timedelta(milliseconds=1))
            answer = request.answer(secrets.token_hex(16), request.episode_id, *about, by, now)
            if patient.answer and _repeats(answer, patient.answer):
                answer = patient.answer
            else:
                await ask(self._answers.keep, [answer], False)
                patient = patient._replace(is_published=False)
            self._board.note_change()
        return Confirmation(answer, patient.is_published or await self._send_soon(answer))

    async def publish_left_overs(self) -> None:
        with contextlib.suppress(StoreUnavailableError):
            before = to_datetime(self._board.now_ms()) - _LEFT_OVER
            waiting = [a for a in await ask(self._answers.unpublished) if a.time < before]
            if waiting and not self._sending:
                await self._send(sorted(waiting, key=lambda answer: answer.time))

    async def _send_soon(self, answer: Answer) -> bool:
        """Whether it was published in the time that a clinician will wait. It goes on trying."""
        sending = asyncio.create_task(self._send([answer]))
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)
        await asyncio.wait([sending], timeout=_PUBLISH_SECONDS)
        self._board.note_change()
        return sending.done() and sending.result()

    async def _send(self, answers: list[Answer]) -> bool:
        try:
            await self._publish(answers)
        except KAFKA_ERRORS:
            return False
        with contextlib.suppress(StoreUnavailableError):  # then it goes twice, which is harmless
            await ask(self._answers.note_published, answers)
        return True


def _sequence(request: AnswerRequest, patient: Patient) -> int:
    """Of the alert that is being answered, if it is still as the clinician saw it."""
    state = patient.stored.state
    if request.episode_id == NO_EPISODE:
        if state.episode.is_alerting:
            raise OutdatedError("This patient has an open alert. Look at it, then answer.")
        if request.action not in ("treating", "undo") or state.status != "active":
            raise OutdatedError("There is no open alert to answer.")
        return state.alert_count + 1
    if state.episode.open and not state.episode.is_alerting:
        raise OutdatedError("Nobody is being paged for this patient, so no answer is needed.")
    if not state.episode.open or state.episode_id != request.episode_id:
        raise OutdatedError("This alert is no longer open.")
    if request.sequence != state.page_sequence:
        raise OutdatedError("This alert has changed. Look at it again, then answer.")
    return state.page_sequence


def _repeats(answer: Answer, last: Answer) -> bool:
    later = answer.time - last.time
    same = replace(last, id=answer.id, time=answer.time, until=last.until and last.until + later)
    return later < _DOUBLE_TAP and answer == same
