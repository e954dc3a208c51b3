"""Publishes a cohort to the input topics, as a hospital's feed would."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

import msgspec
import numpy as np

from chart.clock import now_ms, to_datetime
from chart.errors import UnusableError
from chart.events import PLAIN, Detail
from chart.messages import EncounterMessage, Observation, ObservationMessage
from chart.variables import VARIABLES
from cohort.cohort import Cohort, Indexes
from replay.schedule import Schedule
from stream.runtime.kafka import KAFKA_ERRORS, Publisher, ensure_topics
from stream.runtime.message import Message
from stream.runtime.settings import FEEDS, Settings

BATCH_EVENTS = 5000
ATTEMPTS = 3

_encode = msgspec.json.Encoder().encode


async def publish(
    cohort: Cohort,
    schedule: Schedule,
    settings: Settings,
    prefix: str = "",
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Return once Kafka has acknowledged every event. `prefix` goes before each encounter's id."""
    publisher, done = Publisher(settings, linger_ms=5), 0
    stay_of = cohort.events["stay"].to_numpy()
    try:
        await ensure_topics(settings, FEEDS)
        while done < len(schedule.rows):
            await asyncio.sleep((schedule.due_ms[done] - now_ms()) / 1000)
            due = int(np.searchsorted(schedule.due_ms, now_ms(), side="right"))
            rows = schedule.rows[done : min(due, done + BATCH_EVENTS)]
            stays = stay_of[rows]
            # Admissions are acknowledged first, so that an age is known before any score.
            new = stays[rows == cohort.first_events[stays]]
            topic = settings.topic("encounters")
            await _send(publisher, _admissions(cohort, new, schedule, topic, prefix))
            # Labs go with the vitals, since Kafka keeps no order between topics.
            topic = settings.topic("vitals")
            await _send(publisher, _observations(cohort, rows, schedule, topic, prefix))
            done += len(rows)
            advance(len(rows))
    except KAFKA_ERRORS as error:
        raise UnusableError(
            "kafka",
            f"Kafka at {settings.kafka} (SEPSIS_KAFKA) failed with {type(error).__name__}, after"
            f" {done:,} of {len(schedule.rows):,} events",
        ) from None
    finally:
        await publisher.close()


async def _send(publisher: Publisher, messages: list[Message]) -> None:
    """Sending again is safe: a repeat changes nothing in a chart."""
    for attempts_left in reversed(range(ATTEMPTS)):
        try:
            return await publisher.publish(messages)
        except KAFKA_ERRORS:
            if not attempts_left:
                raise
            await asyncio.sleep(1)
    return None


def _admissions(
    cohort: Cohort, stays: Indexes, schedule: Schedule, topic: str, prefix: str
) -> list[Message]:
    shift_ms = dict(
        zip(cohort.stays["encounter_id"][stays], schedule.shift_ms[stays].tolist(), strict=True)
    )
    return [
        _message(
            topic,
            EncounterMessage(
                encounter_id=prefix + event.encounter_id,
                time=to_datetime(event.time_ms + shift_ms[event.encounter_id]),
                action="admit",
                age=event.age,
                sex=event.sex,
            ),
        )
        for event in cohort.admissions(stays)
    ]


def _observations(
    cohort: Cohort, rows: Indexes, schedule: Schedule, topic: str, prefix: str
) -> list[Message]:
    shifts_ms = schedule.shift_ms[cohort.events["stay"].to_numpy()[rows]].tolist()
    messages = []
    for event, shift_ms in zip(cohort.measurements(rows), shifts_ms, strict=True):
        details = event.details or [PLAIN] * len(event.values)
        message = ObservationMessage(
            encounter_id=prefix + event.encounter_id,
            time=to_datetime(event.time_ms + shift_ms),
            observations=list(map(_observation, event.variables, event.values, details)),
            ward=event.ward,
            setting=event.setting,
        )
        messages.append(_message(topic, message))
    return messages


@lru_cache(maxsize=1 << 16)
def _observation(variable: int, value: float, detail: Detail) -> Observation:
    name, sign = VARIABLES[variable].name, detail.comparator
    return Observation(name, value, status=detail.status, comparator=sign, text=detail.text)


def _message(topic: str, message: EncounterMessage | ObservationMessage) -> Message:
    return Message(topic, message.encounter_id.encode(), _encode(message))
