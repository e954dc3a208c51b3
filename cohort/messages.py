"""Input messages as JSON Lines, such as `bridge convert` writes, turned into a long table.

The table holds each result as it finally stood, under the encounter that it finally belonged to.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from chart.messages import EncounterMessage, Observation, ObservationMessage
from cohort.omissions import Omissions

_COLUMNS = "encounter_id time setting ward age sex code value unit comparator available_at"
_COLUMNS += " text_value"
_decode_observations = msgspec.json.Decoder(ObservationMessage).decode
_decode_encounter = msgspec.json.Decoder(EncounterMessage).decode


class _Result(NamedTuple):
    time: datetime
    seen: Observation


def is_json(line: str) -> bool:
    return line.strip()[:2] in ("{", "[", '{"', "[{", "{ ")


def is_message(line: str) -> bool:
    return '"encounter_id"' in line and ('"observations"' in line or '"action"' in line)


def as_table(files: Iterable[tuple[str, Iterable[str]]], omissions: Omissions) -> bytes:
    """`files` gives each file's name and lines."""
    messages = []
    for name, lines in files:
        for number, line in enumerate(lines, 1):
            decode = _decode_observations if '"observations"' in line else _decode_encounter
            try:
                if line.strip():
                    messages.append(decode(line))
            except (msgspec.DecodeError, RecursionError):
                omissions.add(1, "rows", "not a valid message", f"{name}, line {number}")

    survivors = _survivors(m for m in messages if isinstance(m, EncounterMessage))
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(_COLUMNS.split())
    results: dict[str, _Results] = defaultdict(_Results)
    for message in messages:
        encounter_id = survivors.get(message.encounter_id, message.encounter_id)
        row: list[object] = [encounter_id, message.time, message.setting, message.ward]
        if isinstance(message, EncounterMessage):
            row += [message.age, message.sex]
        else:
            for seen in message.observations:
                results[encounter_id].add(_Result(message.time, seen))
        writer.writerow(row)
    for encounter_id, own in results.items():
        omissions.add(own.undone, "values", "a later message corrected or retracted it")
        for time, seen in own.standing():
            stated = [seen.code, seen.value, seen.unit, seen.comparator, seen.issued, seen.text]
            writer.writerow([encounter_id, time, *[None] * 4, *stated])
    return table.getvalue().encode()


def _survivors(movements: Iterable[EncounterMessage]) -> dict[str, str]:
    """For each encounter that was merged away, the one that it ended up in."""
    into: dict[str, str] = {}

    def survivor(encounter_id: str) -> str:
        passed = []
        while encounter_id in into:
            passed.append(encounter_id)
            encounter_id = into[encounter_id]
        into.update(dict.fromkeys(passed, encounter_id))
        return encounter_id

    for movement in movements:
        if movement.action == "merge" and movement.into:
            merged, kept = survivor(movement.encounter_id), survivor(movement.into)
            if merged != kept:
                into[merged] = kept
    return {merged: survivor(merged) for merged in list(into)}


class _Results:
    """One encounter's results, as later messages amend them."""

    def __init__(self) -> None:
        self.undone = 0
        self._by_id: dict[str, list[_Result]] = {}
        self._unnamed: dict[tuple[datetime, str | None], list[_Result]] = {}
        self._retracted: set[str] = set()

    def add(self, result: _Result) -> None:
        time, seen = result
        if seen.id in self._retracted:
            return
        if seen.id:
            earlier = self._by_id.setdefault(seen.id, [])
            if seen.issued and any(r.seen.issued and r.seen.issued > seen.issued for r in earlier):
                return
            if seen.status == "retracted":
                self._retracted.add(seen.id)
            kept = [
                old
                for old in earlier
                if seen.status == "final" and (old.time != time or old.seen.status == "corrected")
            ]
            if any(old.time == time for old in kept):  # the first version, sent again
                return
        else:
            earlier = self._unnamed.setdefault((time, seen.code), [])
            kept = earlier
            if seen.status == "corrected":
                kept = []
            elif seen.status == "retracted":
                kept = [old for old in earlier if seen.value not in (None, old.seen.value)]
        if kept is not earlier:
            self.undone += len(earlier) - len(kept)
            earlier[:] = kept
        if seen.status != "retracted":
            earlier.append(result)

    def standing(self) -> list[_Result]:
        return [r for own in (*self._by_id.values(), *self._unnamed.values()) for r in own]
