"""The JSON messages of the input topics, and their decoding into events."""

import math
import re
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from chart.antimicrobials import is_no_treatment
from chart.clock import DAY_MS, MINUTE_MS, to_ms
from chart.codemap import CodeMap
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
from chart.meaning import BEDSIDE, Context, Meaning
from chart.reading import Interpreter, is_blood_gas, reconcile
from chart.terminology import OWN_SCALES, SATURATIONS, Coding
from chart.variables import BY_NAME, VARIABLES, Variable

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
    value: float | Text | None = None
    unit: Text | None = None
    id: Text | None = None
    status: Status | None = "final"
    comparator: Comparator | None = None
    issued: ZonedTime | None = None
    text: Text | None = None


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
    outpatient: bool | None = None


class Problem(NamedTuple):
    """Why a part of a message was set aside, while the rest counted."""

    path: str
    reason: str
    detail: str


_MessageT = TypeVar("_MessageT", bound=_Message)
_decode_observations = msgspec.json.Decoder(ObservationMessage).decode
_decode_encounter = msgspec.json.Decoder(EncounterMessage).decode
_OPTIONAL_FIELDS = ("patient_id", "ward", "bed", "setting", "age", "sex", "outpatient")
_SEXES: dict[str, Sex] = {name: sex for sex in get_args(Sex) for name in (sex, sex[0])}
_RULES = Interpreter(CodeMap(), assume_own_unit=True)
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)
_NON_FINITE = re.compile(rb'("value"\s*:\s*)(?:NaN|-?Infinity)')


def decode_measurements(
    payload: bytes, laboratory: bool = False
) -> tuple[Measurements | None, list[Problem]]:
    """The usable observations of a message, if any, and what was wrong with the others."""
    problems: list[Problem] = []
    if len(payload) > MAX_MESSAGE_BYTES:
        raise _too_large()
    try:
        message = _decode_observations(payload)
    except _NOT_JSON:
        message, numbered = _salvage_observations(payload, problems)
    else:
        try:
            return _event(message, laboratory), problems
        except (UnusableError, _NotPlainError):
            numbered = list(enumerate(message.observations))
    message.observations = _apply_rules(numbered, laboratory, problems)
    return _event(message, laboratory, checked=True) if message.observations else None, problems


class _NotPlainError(Exception):
    """The message needs more of the reading rules than a conversion of each number."""


def _event(message: ObservationMessage, laboratory: bool, checked: bool = False) -> Measurements:
    """The worker's hot path. Most messages need nothing else."""
    ids: list[int] = []
    values, details, known = [], None, _PLAIN_READINGS[laboratory]
    for seen in message.observations:
        if seen.id or seen.comparator or seen.text or seen.status != "final":
            details = details or [PLAIN] * len(message.observations)
            result = xxh3_64_intdigest(seen.id.encode()) if seen.id else 0
            issued_ms = to_ms(seen.issued) if seen.issued else None
            details[len(ids)] = Detail(
                result, seen.status or "final", seen.comparator, issued_ms, seen.text or None
            )
            if seen.text and not checked and is_no_treatment(seen.text):
                raise _NotPlainError
            if seen.status == "retracted" and (seen.id or seen.value is None):
                if not checked:
                    raise _NotPlainError
                ids.append(BY_NAME[seen.code].id if seen.code else ANY_VARIABLE)
                values.append(math.nan)
                continue
        try:
            variable, converted = known.by_code[seen.code][seen.unit]
            value = converted[seen.value]
        except KeyError:
            variable, value = known.convert(seen)
        ids.append(variable)
        values.append(value)
    variables = bytes(ids)
    if not checked and (pair := _pressure_pair(variables)) and values[pair[0]] < values[pair[1]]:
        raise _NotPlainError
    return Measurements(
        message.encounter_id,
        to_ms(message.time),
        variables,
        values,
        details,
        message.patient_id,
        message.ward,
        message.bed,
        message.setting,
    )


class _PlainReadings:
    """A feed repeats a few thousand readings. An lru_cache's bookkeeping would cost more."""

    _MAX_KEPT = 1 << 16

    def __init__(self, laboratory: bool) -> None:
        self._laboratory, self._kept = laboratory, 0
        # Then by unit: the variable's id, and each value as sent and as converted.
        self.by_code: dict[str | None, dict[str | None, tuple[int, dict[object, float]]]] = {}

    def convert(self, seen: Observation) -> tuple[int, float]:
        if not isinstance(seen.value, float):
            raise _NotPlainError
        variable, unit, factor = _conversion(seen.code, seen.unit, self._laboratory)
        value = variable.convert(seen.value * factor, unit)
        if self._kept >= self._MAX_KEPT:
            self.by_code, self._kept = {}, 0
        by_unit = self.by_code.setdefault(seen.code, {})
        by_unit.setdefault(seen.unit, (variable.id, {}))[1][seen.value] = value
        self._kept += 1
        return variable.id, value


_PLAIN_READINGS = {laboratory: _PlainReadings(laboratory) for laboratory in (False, True)}


@lru_cache(maxsize=4096)
def _conversion(
    code: str | None, unit: str | None, laboratory: bool
) -> tuple[Variable, str | None, float]:
    meaning = _meaning(code or "", laboratory)
    if not (variable := BY_NAME.get(meaning.target.name)) or meaning.coding.code in OWN_SCALES:
        raise _NotPlainError
    return variable, *_RULES.conversion(variable, (unit or "",), meaning)[:2]


@lru_cache(maxsize=4096)
def _pressure_pair(variables: bytes) -> tuple[int, int] | None:
    """Where the systolic and diastolic pressures are. Raises for what may be a blood gas."""
    names = [VARIABLES[each].name for each in variables]
    if is_blood_gas(set(names)) and ("O2Sat" in names or "Temp" in names):
        raise _NotPlainError
    return (names.index("SBP"), names.index("DBP")) if {"SBP", "DBP"} <= set(names) else None


def _meaning(code: str, laboratory: bool, context: Context = BEDSIDE) -> Meaning:
    coding = Coding.bare(code)
    if laboratory and coding.code in SATURATIONS:  # the topic decides nothing else
        context = Context(laboratory)
    meaning = _RULES.meaning((coding,), context)
    if isinstance(meaning, Meaning):
        return meaning
    if meaning.reason != "laboratory_temperature":
        raise UnusableError("unknown_code", "not a variable's name, nor one of its codes")
    raise UnusableError(meaning.reason, meaning.detail)


def _apply_rules(
    numbered: list[tuple[int, Observation]], laboratory: bool, problems: list[Problem]
) -> list[Observation]:
    """The usable observations, by name and in their variables' own units."""
    names = _RULES.names(tuple((Coding.bare(seen.code or ""),) for _, seen in numbered))
    context, usable = Context(is_blood_gas(names)), []
    for position, seen in numbered:
        try:
            if seen.status == "retracted" and seen.id and seen.code is None:
                usable.append(seen)
                continue
            if seen.code is None or (seen.value is None and seen.status != "retracted"):
                raise UnusableError("no_value", "an observation needs a code and a value")
            meaning = _meaning(seen.code, laboratory, context)
            if seen.value is None or (seen.id and seen.status == "retracted"):
                usable += [replace(seen, code=name, value=None) for name in meaning.names]
                continue
            if meaning.target.name == "Antibiotic" and seen.text and is_no_treatment(seen.text):
                if seen.status == "corrected":  # it still takes the place of the earlier dose
                    usable.append(replace(seen, code="Antibiotic", value=0.0, unit=None))
                raise UnusableError("not_systemic", "its text says that it was no systemic dose")
            units = (seen.unit or "",)
            for name, part in meaning.split(seen.value, units):
                value, sign, _ = _RULES.measure(meaning, name, part, units)
                unit, sign = (
                    BY_NAME[name].unit if name in BY_NAME else None,
                    sign or seen.comparator,
                )
                usable.append(replace(seen, code=name, value=value, unit=unit, comparator=sign))
        except UnusableError as error:
            reason = "bad_field" if error.reason == "bad_value" else error.reason
            problems.append(Problem(f"observations[{position}]", reason, str(error)))
    usable, issues = reconcile(usable)
    problems += [Problem("observations", issue.reason, issue.detail) for issue in issues]
    return usable


def decode_adt_event(payload: bytes) -> tuple[AdtEvent, list[Problem]]:
    problems: list[Problem] = []
    if len(payload) > MAX_MESSAGE_BYTES:
        raise _too_large()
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
        outpatient=message.outpatient,
    )
    return event, problems


def _too_large() -> UnusableError:
    return UnusableError("too_large", f"a message may have {MAX_MESSAGE_BYTES} bytes at most")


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
    if isinstance(setting := fields.get("setting"), str):
        fields["setting"] = setting.strip().lower() or None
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
