"""Takes a clinician's action to Redis, and from there to the actions topic.

An action joins an outbox in the write that records it. Any worker publishes what is left there.
"""

import asyncio
import contextlib
import secrets
from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct

from alerts.actions import Action, ActionKind, encode_action
from chart.clock import to_datetime
from stream.board.board import Board
from stream.board.source import UNAVAILABLE
from stream.board.users import MAX_NAME_LENGTH
from stream.runtime.kafka import KAFKA_ERRORS, Publisher
from stream.runtime.message import Message

_ANSWER_SECONDS = 2
_LEFT_OVER = timedelta(seconds=3)  # until then, the worker that took an action is seeing to it


class Request(Struct, forbid_unknown_fields=True):
    encounter_id: str
    episode_id: str
    sequence: int
    action: ActionKind
    minutes: Annotated[int, Meta(ge=1, le=240)] = 60  # of a snooze
    by: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] = ""  # read only where nobody signs in


class Receipt(Struct):
    action: Action
    published: bool


class OutdatedError(Exception):
    """The alert is no longer as the clinician saw it. The text says how."""


class ActionService:
    def __init__(self, board: Board, publisher: Publisher | None = None, topic: str = "") -> None:
        self._board = board
        self._publisher = publisher
        self._topic = topic
        self._sending: set[asyncio.Task[bool]] = set()

    async def take(self, request: Request, by: str) -> Receipt:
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
        action = Action(
            id=secrets.token_hex(16),
            action=request.action,
            episode_id=state.episode_id,
            encounter_id=state.encounter_id,
            sequence=request.sequence,
            by=by,
            time=now,
            until=now + timedelta(minutes=request.minutes) if request.action == "snooze" else None,
        )
        await self._board.ask(self._board.source.record, action)
        sending = asyncio.create_task(self._publish([action]))
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)
        await asyncio.wait([sending], timeout=_ANSWER_SECONDS)
        self._board.note_change()
        return Receipt(action, sending.done() and sending.result())

    async def publish_left_overs(self) -> None:
        source = self._board.source
        with contextlib.suppress(*UNAVAILABLE):
            before = to_datetime(source.now_ms()) - _LEFT_OVER
            waiting = [a for a in await self._board.ask(source.unpublished) if a.time < before]
            if waiting and not self._sending:
                await self._publish(sorted(waiting, key=lambda action: action.time))

    async def _publish(self, actions: list[Action]) -> bool:
        if self._publisher is not None:
            messages = [
                Message(self._topic, action.encounter_id.encode(), encode_action(action))
                for action in actions
            ]
            try:
                await self._publisher.publish(messages)
            except KAFKA_ERRORS:
                return False
        with contextlib.suppress(*UNAVAILABLE):  # it is then published twice, which is harmless
            await self._board.ask(self._board.source.note_actions_published, actions)
        return True
