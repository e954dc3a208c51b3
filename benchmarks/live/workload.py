"""Real stays as a feed: a chosen number open at once, interleaved hour by hour."""

import random
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice, pairwise
from pathlib import Path

import msgspec

from chart.clock import HOUR_MS, now_ms, to_datetime
from chart.events import Measurements
from chart.messages import Observation, ObservationMessage
from chart.variables import VARIABLES
from cohort import read_cohort
from stream.runtime.message import Message

Stay = Sequence[Measurements]

WARD = "W"  # a stay's first row names it
_LATE_HOURS = 2


def read_stays(path: Path, most: int = 6000) -> list[Stay]:
    cohort = read_cohort(path)
    chosen = set(random.Random(0).sample(range(len(cohort.stays)), min(most, len(cohort.stays))))
    cohort = cohort.select([number in chosen for number in range(len(cohort.stays))])
    events = cohort.measurements()
    return [events[start:end] for start, end in pairwise(cohort.first_events.tolist())]


def of_length(stays: Sequence[Stay], hours: int) -> list[Stay]:
    """Each stay's rows, repeated or cut to so many hours."""
    return [
        [
            Measurements(row.encounter_id, hour * HOUR_MS, row.variables, row.values)
            for hour, row in enumerate(islice(cycle(stay), hours))
        ]
        for stay in stays
    ]


def hourly_rows(stays: Sequence[Stay], open_encounters: int) -> Iterator[Measurements]:
    """Without end: each bed gets a row in turn, and a new stay when its last one is over."""
    start_ms = (now_ms() // HOUR_MS - 15 * 24) * HOUR_MS
    numbers = count()

    def bed() -> Iterator[Measurements]:
        for number in numbers:
            stay = stays[number % len(stays)]
            for row in stay:
                time_ms = start_ms + row.time_ms - stay[0].time_ms
                ward = WARD if row is stay[0] else None
                yield Measurements(f"E{number}", time_ms, row.variables, row.values, ward=ward)

    return map(next, cycle([bed() for _ in range(open_encounters)]))


def one_at_a_time(rows: Iterator[Measurements]) -> Iterator[Measurements]:
    for row in rows:
        for variable, value in zip(row.variables, row.values, strict=True):
            yield msgspec.structs.replace(row, variables=bytes([variable]), values=[value])
            row.ward = None


def with_late_labs(rows: Iterator[Measurements], share: float = 0.05) -> Iterator[Measurements]:
    """About `share` of the messages are a lactate drawn two hours before the newest row."""
    noise = random.Random(0)
    lactate = bytes([next(v.id for v in VARIABLES if v.name == "Lactate")])
    for row in rows:
        yield row
        if noise.random() < share / (1 - share):
            drawn_ms = row.time_ms - _LATE_HOURS * HOUR_MS
            yield Measurements(row.encounter_id, drawn_ms, lactate, [noise.randint(6, 25) / 10])


def as_message(topic: str, row: Measurements) -> Message:
    status = row.details[0].status if row.details else "final"
    observations = [
        Observation(VARIABLES[variable].name, value, VARIABLES[variable].unit, status=status)
        for variable, value in zip(row.variables, row.values, strict=True)
    ]
    body = ObservationMessage(
        encounter_id=row.encounter_id,
        time=to_datetime(row.time_ms),
        observations=observations,
        ward=row.ward,
        setting=row.setting,
    )
    return Message(topic, row.encounter_id.encode(), msgspec.json.encode(body))
