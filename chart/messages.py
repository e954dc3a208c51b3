"""The JSON messages of the input topics, and their decoding into events."""

import math
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_intdigest

from chart.clock import DAY_MS, MINUTE_MS, to_ms
from chart.errors import UnusableError
from chart.events import (
    ANY_VARIABLE,
    PLAIN,
    AdtAction,
    AdtEvent,
    CareSetting,
    Comparator,
    Detail,
    Measurements,
    Sex,
    Status,
)
from chart.variables import find_variable, normalise

MAX_MESSAGE_BYTES = 256 * 1024
MAX_OBSERVATIONS = 1000
MAX_TEXT_LENGTH = 256
MAX_AGE = 150
# Against the time of receipt. An hour ahead is let in, for a sender that is off by daylight
# saving time.
MAX_AHEAD_MS = 65 * MINUTE_MS
MAX_OBSERVATION_AGE_MS = 30 * DAY_MS
MAX_ADT_AGE_MS = 365 * DAY_MS

Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Identifier = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_LENGTH)]
ZonedTime = Annotated[datetime, Meta(tz=True)]


class Observation(Struct, omit_defaults=True, gc=False):
    code: Text | None = None
    value: float | None = None
    unit: Text | None = None
    id: Text | None = None
    status: Status | None = "final"
    comparator: Comparator | None = None
    issued: ZonedTime | None = None


class _Message(Struct, omit_defaults=True, kw_only=True, gc=False):
    encounter_id: Identifier
    time: ZonedTime
    patient_id: Text | None = None
    ward: Text | None = None
    bed: Text | None = None
    setting: CareSetting | None = None


class ObservationMessage(_Message, kw_only=True):
    """A message on the vitals or labs topic."""

    observations: Annotated[list[Observation], Meta(min_length=1, max_length=MAX_OBSERVATIONS)]


class EncounterMessage(_Message, kw_only=True):
    """A message on the encounters topic."""

    action: AdtAction
    age: Annotated[float, Meta(ge=0, le=MAX_AGE)] | None = None
    sex: Text | None = None
    into: Identifier | None = None


class Problem(NamedTuple):
    """Why a part of a message was set aside, while the rest counted."""

    path: str
    reason: str
    detail: str


_MessageT = TypeVar("_MessageT", bound=_Message)
_decode_observations = msgspec.json.Decoder(ObservationMessage).decode
_decode_encounter = msgspec.json.Decoder(EncounterMessage).decode
_OPTIONAL_FIELDS = ("patient_id", "ward", "bed", "setting", "age", "sex")
_SEXES: dict[str, Sex] = {name: sex for sex in get_args(Sex) for name in (sex, sex[0])}
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)
_NON_FINITE = re.compile(rb'("value"\s*:\s*)(?:NaN|-?Infinity)')


def decode_measurements(
    payload: bytes, laboratory: bool = False
) -> tuple[Measurements | None, list[Problem]]:
    """The usable observations of a message, if any, and what was wrong with the others."""
    problems: list[Problem] = []
    _check_size(payload)
    try:
        message = _decode_observations(payload)
        numbered: Iterable[tuple[int, Observation]] = enumerate(message.observations)
    except _NOT_JSON:
        message, numbered = _salvage_observations(payload, problems)

    variables: list[int] = []
    values: list[float] = []
    details: dict[int, Detail] = {}
    for position, seen in numbered:
        try:
            if seen.status == "retracted":
                variable, value = _retracted(seen, laboratory)
            elif seen.code is None or seen.value is None:
                raise UnusableError("no_value", "an observation needs a code and a value")
            else:
                variable, value = normalise(seen.code, seen.value, seen.unit, laboratory)
        except UnusableError as error:
            problems.append(Problem(f"observations[{position}]", error.reason, str(error)))
            continue
        if seen.id or seen.comparator or seen.status != "final":
            result = xxh3_64_intdigest(seen.id.encode()) if seen.id else 0
            issued_ms = to_ms(seen.issued) if seen.issued else None
            details[len(values)] = Detail(
                result, seen.status or "final", seen.comparator, issued_ms
            )
        variables.append(variable)
        values.append(value)
    if not values:
        return None, problems
    event = Measurements(
        message.encounter_id,
        to_ms(message.time),
        bytes(variables),
        values,
        [details.get(index, PLAIN) for index in range(len(values))] if details else None,
        message.patient_id,
        message.ward,
        message.bed,
        message.setting,
    )
    return event, problems


def decode_adt_event(payload: bytes) -> tuple[AdtEvent, list[Problem]]:
    problems: list[Problem] = []
    _check_size(payload)
    try:
        message = _decode_encounter(payload)
    except _NOT_JSON:
        message = _salvage(_parse(payload), EncounterMessage, problems)
    if message.action == "merge" and message.into in (None, message.encounter_id):
        raise UnusableError("bad_merge", "a merge needs `into`, naming another encounter")
    event = AdtEvent(
        message.encounter_id,
        to_ms(message.time),
        message.action,
        message.age,
        _SEXES.get((message.sex or "").lower()),
        message.into if message.action == "merge" else None,
        message.patient_id,
        message.ward,
        message.bed,
        message.setting,
    )
    return event, problems


def _check_size(payload: bytes) -> None:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise UnusableError("too_large", f"a message may have {MAX_MESSAGE_BYTES} bytes at most")


def _retracted(seen: Observation, laboratory: bool) -> tuple[int, float]:
    if seen.code is None:
        if not seen.id:
            raise UnusableError("no_value", "a retraction needs a code or an id")
        return ANY_VARIABLE, math.nan
    if seen.id or seen.value is None:
        return find_variable(seen.code, laboratory).id, math.nan
    return normalise(seen.code, seen.value, seen.unit, laboratory)


def _parse(payload: bytes) -> dict[str, Any]:
    # Python's json module writes NaN for a missing number; that must not cost the other values.
    finite = _NON_FINITE.sub(rb"\1null", payload)
    try:
        return _decode_object(finite)
    except RecursionError:
        raise UnusableError("too_deep", "the JSON is nested too deeply") from None
    except _NOT_JSON:
        raise UnusableError("bad_json", "the message is not a JSON object in UTF-8") from None


_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode


def _salvage(fields: dict[str, Any], kind: type[_MessageT], problems: list[Problem]) -> _MessageT:
    """The message without those of its optional fields that are malformed."""
    while True:
        try:
            return msgspec.convert(fields, kind)
        except msgspec.ValidationError as error:
            name = str(error).rpartition(" - at `$.")[2].removesuffix("`")
            if name not in _OPTIONAL_FIELDS or name not in fields:
                raise UnusableError("bad_field", _describe(error)) from None
            problems.append(Problem(name, "bad_field", _describe(error)))
            del fields[name]


def _salvage_observations(
    payload: bytes, problems: list[Problem]
) -> tuple[ObservationMessage, list[tuple[int, Observation]]]:
    """The message, and its well-formed observations with their positions."""
    fields = _parse(payload)
    items = fields.get("observations")
    if isinstance(items, list):
        fields["observations"] = [{}] * len(items)
    message = _salvage(fields, ObservationMessage, problems)
    numbered = []
    for position, item in enumerate(items or ()):
        try:
            numbered.append((position, msgspec.convert(item, Observation)))
        except msgspec.ValidationError as error:
            problems.append(Problem(f"observations[{position}]", "bad_field", _describe(error)))
    return message, numbered


def _describe(error: msgspec.ValidationError) -> str:
    # Of msgspec's messages, only the one about an enum quotes the input.
    if str(error).startswith("Invalid enum value"):
        return f"Not one of the allowed words - at {str(error).rpartition(' - at ')[2]}"
    return str(error)
