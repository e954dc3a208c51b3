"""Input messages as JSON Lines, such as `bridge convert` writes, read as a history."""

from collections.abc import Iterable

import polars as pl

from chart.errors import UnusableError
from chart.events import Event
from chart.messages import decode_adt_event, decode_measurements
from cohort.history import HistoryWriter
from cohort.omissions import Omissions


def is_json(line: str) -> bool:
    return line.strip()[:2] in ("{", "[", '{"', "[{", "{ ")


def is_message(line: str) -> bool:
    return '"encounter_id"' in line and ('"observations"' in line or '"action"' in line)


def as_history(files: Iterable[tuple[str, Iterable[str]]], omissions: Omissions) -> pl.DataFrame:
    """`files` gives each file's name and lines. A message arrives when its results were issued."""
    events: list[Event] = []
    for name, lines in files:
        for number, line in enumerate(lines, 1):
            if line.strip() and (event := _decode(line, f"{name}, line {number}", omissions)):
                issued = [each.issued_ms or 0 for each in getattr(event, "details", None) or ()]
                event.received_ms = max([event.time_ms, *issued])
                events.append(event)
    writer = HistoryWriter()
    for sequence, event in enumerate(sorted(events, key=lambda event: event.received_ms or 0)):
        writer.add(sequence, event)
    return writer.table()


def _decode(line: str, place: str, omissions: Omissions) -> Event | None:
    decode = decode_measurements if '"observations"' in line else decode_adt_event
    try:
        event, problems = decode(line.encode())
    except UnusableError:
        omissions.add(1, "rows", "not a valid message", place)
        return None
    for problem in problems:
        omissions.add(1, "values", problem.detail, place)
    return event
