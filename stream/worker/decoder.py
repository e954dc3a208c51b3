"""Turns Kafka records into events, and what cannot be used into messages for the rejected topic."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from aiokafka import ConsumerRecord

from alerts.answers import Answer, decode_answer, ending_event
from chart.clock import DAY_MS, MINUTE_MS, now_ms
from chart.errors import UnusableError
from chart.events import Event, InputEvent
from chart.messages import (
    MAX_ADT_AGE_MS,
    MAX_AHEAD_MS,
    MAX_OBSERVATION_AGE_MS,
    Identifier,
    Problem,
    Text,
    decode_adt_event,
    decode_measurements,
)
from stream.runtime.erasures import Erasures
from stream.runtime.message import Message
from stream.runtime.reader import name_of, sent_ms
from stream.runtime.settings import Settings
from stream.store.format import KEPT_REJECTIONS, Rejection

_QUOTED_BYTES = 16 * 1024
_QUOTED_KEY_BYTES = 1024
_LISTED_PROBLEMS = 50


@dataclass
class Decoded:
    events: list[InputEvent] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    rejections: list[Message] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    unused: deque[tuple[ConsumerRecord, str]] = field(  # wholly rejected, and why
        default_factory=lambda: deque(maxlen=KEPT_REJECTIONS)
    )

    def for_the_board(self) -> list[Rejection]:
        return [_whose(record, reason) for record, reason in self.unused]


class _Sender(msgspec.Struct):
    encounter_id: Identifier | None = None
    patient_id: object = None  # a wrong one must not hide the other two
    ward: Text | None = None


class Decoder:
    def __init__(self, settings: Settings, erasures: Erasures | None = None) -> None:
        self._erasures = erasures or Erasures()
        self._encounters = settings.topic("encounters")
        self._labs = settings.topic("labs")
        self._actions = settings.topic("actions")
        self._rejected = settings.topic("rejected")

    def decode(self, records: Iterable[ConsumerRecord]) -> Decoded:
        decoded = Decoded()
        event: Event | None
        erased_until_ms = self._erasures.newest_ms
        for record in records:
            if record.value is None:  # a tombstone, which is for Kafka's compaction
                continue
            if erased_until_ms and record.timestamp <= erased_until_ms and self._is_erased(record):
                continue
            try:
                if record.topic == self._encounters:
                    event, problems = decode_adt_event(record.value)
                    max_age_ms = MAX_ADT_AGE_MS
                elif record.topic == self._actions:
                    _take_answer(decoded, record)
                    continue
                else:
                    event, problems = decode_measurements(record.value, record.topic == self._labs)
                    max_age_ms = MAX_OBSERVATION_AGE_MS
                if event is not None:
                    event.received_ms = received_ms = sent_ms(record)
                    age_ms = received_ms - event.time_ms
                    if not -MAX_AHEAD_MS <= age_ms <= max_age_ms:
                        raise _implausible(age_ms, max_age_ms)
                    decoded.events.append(event)
            except UnusableError as error:
                event, problems = None, [Problem("", error.reason, str(error))]
            if problems:
                self._reject(decoded, record, problems, partly=event is not None)
        return decoded

    def _is_erased(self, record: ConsumerRecord) -> bool:
        """Asked before it is decoded, so that it is not quoted on the rejected topic either."""
        sender = _sender_of(record)
        patient_id = None if sender.patient_id is None else str(sender.patient_id)
        return self._erasures.covers(sender.encounter_id, patient_id, record.timestamp)

    def set_aside(self, record: ConsumerRecord) -> Decoded:
        """Reject a record on which the engine keeps failing."""
        decoded = Decoded()
        problem = Problem("", "engine_error", "the engine failed on this message; see its log")
        self._reject(decoded, record, [problem], partly=False)
        return decoded

    def _reject(
        self, decoded: Decoded, record: ConsumerRecord, problems: Sequence[Problem], partly: bool
    ) -> None:
        payload = record.value or b""
        rejection = {
            "reason": problems[0].reason,
            "detail": problems[0].detail,
            "partly_used": partly,
            "problems": [problem._asdict() for problem in problems[:_LISTED_PROBLEMS]],
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
            "message": payload[:_QUOTED_BYTES].decode(errors="backslashreplace"),
            "truncated": len(payload) > _QUOTED_BYTES,
        }
        key = _place_of(record).encode()
        decoded.rejections.append(Message(self._rejected, key, msgspec.json.encode(rejection)))
        decoded.reasons.update(problem.reason for problem in problems)
        if not partly and record.topic != self._actions:
            decoded.unused.append((record, problems[0].reason))


def _take_answer(decoded: Decoded, record: ConsumerRecord) -> None:
    try:
        answer = decode_answer(record.value)
    except ValueError:
        raise UnusableError("bad_answer", "it is not an answer to an alert") from None
    decoded.answers.append(answer)
    if event := ending_event(answer):
        event.received_ms = sent_ms(record)
        decoded.events.append(event)


def _place_of(record: ConsumerRecord) -> str:
    return f"{name_of(record)}:{record.offset}"


def _sender_of(record: ConsumerRecord) -> _Sender:
    try:
        sender = msgspec.json.decode(record.value, type=_Sender)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        sender = _Sender()
    if not sender.encounter_id and record.key:
        sender.encounter_id = record.key[:_QUOTED_KEY_BYTES].decode(errors="replace")
    return sender


def _whose(record: ConsumerRecord, reason: str) -> Rejection:
    sender, time_ms = _sender_of(record), min(sent_ms(record), now_ms())
    return Rejection(time_ms, sender.encounter_id, sender.ward, reason, _place_of(record))


def _implausible(age_ms: int, max_age_ms: int) -> UnusableError:
    if age_ms < 0:
        limit = f"{MAX_AHEAD_MS // MINUTE_MS} minutes after"
        return UnusableError("time_in_future", f"the time is over {limit} the record's timestamp")
    limit = f"{max_age_ms // DAY_MS} days before"
    return UnusableError("time_too_old", f"the time is over {limit} the record's timestamp")
