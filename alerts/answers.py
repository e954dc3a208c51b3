"""Clinicians' answers, as they are on the actions topic, and which of them is in force."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from alerts.record import ScreenLevel
from chart.clock import HOUR_MS, to_ms
from chart.events import NotSepsisEvent

LAPSE_HOURS = 12  # about a shift: whoever answered has gone home
MAX_SNOOZE_MINUTES = 240
MAX_NAME_LENGTH = 64
MAX_REASON_LENGTH = 200
NO_EPISODE = ""  # in an answer that was given before any alert

AnswerKind = Literal["acknowledge", "treating", "snooze", "not_sepsis", "undo"]

_Time = Annotated[datetime, Meta(tz=True)]
_LAST_YEAR = 9000  # leaves room for arithmetic


class Answer(Struct, kw_only=True):
    id: str
    action: AnswerKind
    episode_id: str
    encounter_id: str
    sequence: int  # of the newest alert that the clinician saw; before any, of the next to come
    by: str
    time: _Time
    until: _Time | None = None  # when a snooze ends
    reason: str | None = None  # why it is not sepsis

    def __post_init__(self) -> None:
        if not all(1970 < time.year < _LAST_YEAR for time in (self.time, self.until or self.time)):
            raise ValueError("a time is out of range")

    @property
    def lapses_ms(self) -> int:
        lapses_ms = to_ms(self.time) + LAPSE_HOURS * HOUR_MS
        is_snooze = self.action == "snooze"
        return min(lapses_ms, to_ms(self.until)) if is_snooze and self.until else lapses_ms


class Choice(Struct, kw_only=True, forbid_unknown_fields=True):
    """What a clinician says, on the board or in a paging system."""

    action: AnswerKind
    minutes: Annotated[int, Meta(ge=1, le=MAX_SNOOZE_MINUTES)] = 60  # of a snooze
    reason: Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] = ""
    by: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] = ""

    def __post_init__(self) -> None:
        if self.action == "not_sepsis" and not self.reason.strip():
            raise ValueError('"Not sepsis" needs a reason')

    @property
    def signed(self) -> str:
        return " ".join(self.by.split()) or "Someone"

    def answer(
        self, id: str, episode_id: str, encounter_id: str, sequence: int, by: str, time: datetime
    ) -> Answer:
        return Answer(
            id=id,
            action=self.action,
            episode_id=episode_id,
            encounter_id=encounter_id,
            sequence=sequence,
            by=by,
            time=time,
            until=time + timedelta(minutes=self.minutes) if self.action == "snooze" else None,
            reason=" ".join(self.reason.split()) if self.action == "not_sepsis" else None,
        )


def newest_answer(
    answers: Iterable[Answer], sequence: int, level: ScreenLevel | None
) -> Answer | None:
    """The last word on an episode's newest alert, which has this sequence and screen level.

    `answers` are those to the episode, and those given for its encounter before any alert.
    """
    fitting = (
        answer
        for answer in answers
        if answer.sequence >= sequence
        and (answer.episode_id != NO_EPISODE or (answer.sequence == sequence and level != "shock"))
    )
    return max(fitting, key=lambda answer: (answer.time, answer.id), default=None)


def answer_in_force(
    answers: Iterable[Answer], sequence: int, level: ScreenLevel | None, now_ms: int
) -> Answer | None:
    """The one test of whether an episode is answered, for the board and the pager alike."""
    answer = newest_answer(answers, sequence, level)
    return answer if answer and answer.action != "undo" and now_ms < answer.lapses_ms else None


def ending_event(answer: Answer) -> NotSepsisEvent | None:
    """What the engine must hear of an answer, if anything."""
    if answer.action != "not_sepsis":
        return None
    time_ms = to_ms(answer.time)
    return NotSepsisEvent(answer.encounter_id, time_ms, answer.episode_id, answer.sequence)


encode_answer = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Answer).decode


def decode_answer(payload: bytes) -> Answer:
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise ValueError("not an answer") from None  # msgspec's own text may quote the message
