"""From a code, a value and a unit to checked observations: the rules HL7 and FHIR share."""

import re
from functools import lru_cache
from typing import NamedTuple, cast

from bridge import vocabulary as words
from bridge.facts import ParseIssue, Severity
from bridge.vocabulary import Coding, Context
from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, IGNORE, CodeMap, Target
from chart.errors import UnusableError
from chart.events import Comparator, Status
from chart.messages import Observation
from chart.units import fold
from chart.variables import BY_NAME, Variable

_DECIMAL = r"[+-]?(?:\d{1,20}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][+-]?\d{1,2})?"
_NUMBER = re.compile(rf"(<=|>=|=<|=>|[<>=≤≥])? ?({_DECIMAL})", re.A)
_PRESSURES = re.compile(rf"({_DECIMAL})? ?/ ?({_DECIMAL})?(?: ?\(({_DECIMAL})\))?", re.A)
_COMPARATORS = {"=": None, "=<": "<=", "≤": "<=", "=>": ">=", "≥": ">="}
_ANNOTATION = re.compile(r"\{[^{}]*\}")
_PRESSURE_NAMES = ("SBP", "DBP", "MAP")
# Their other units are either never used in practice or cannot be mistaken for the usual one.
_UNIT_IS_EVIDENT = frozenset({*_PRESSURE_NAMES, "FiO2", "SaO2"})
_NO_VALUE = "the result has no value"


class Meaning(NamedTuple):
    target: Target
    coding: Coding

    @property
    def names(self) -> tuple[str, ...]:
        """The variables that a result under this code bears on."""
        name = self.target.name
        if name == BLOOD_PRESSURE:
            return _PRESSURE_NAMES[:2]
        return ("GCS",) if name in GCS_PARTS else (name,)


def label(coding: Coding) -> str:
    """A code as the site file lists it, with the sender's name for it."""
    code = f"{coding.system}|{coding.code}" if coding.system else coding.code
    return f"{code[:120]} ({coding.display[:60]})" if coding.display else code[:120]


class Interpreter:
    """Applies the standard codes and one sender's own."""

    def __init__(self, codes: CodeMap, repair_temperatures: bool) -> None:
        self._codes = codes
        self._repair_temperatures = repair_temperatures
        self.meaning = lru_cache(maxsize=8192)(self._meaning)
        self._unit = lru_cache(maxsize=4096)(self._choose_unit)

    def _meaning(self, codings: tuple[Coding, ...], context: Context) -> Meaning | ParseIssue:
        """What a result's codes stand for, or why it is left out."""
        if not codings:
            return ParseIssue("skipped", "no_code", "the result has no code")
        local = (Meaning(t, c) for c in codings if (t := self._codes.target(c.code, c.system)))
        found = next(local, None) or _standard_meaning(codings, context)
        if found is None:
            name = words.SUGGESTIONS.get(codings[0].code)
            advice = f"close to {name}: map it" if name else "map it, or ignore it,"
            detail = f"{advice} under [codes] in the site file"
            return ParseIssue("skipped", "unmapped_code", detail, label(codings[0]))
        name, item = found.target.name, label(found.coding)
        if name == IGNORE:
            return ParseIssue("skipped", "ignored_code", "the code is known and not wanted")
        if context.specimen == "not_blood" and not BY_NAME[found.names[0]].bedside:
            return ParseIssue("skipped", "other_specimen", "the specimen is not blood", item)
        if context.specimen == "venous" and name in ("SaO2", "PaCO2"):
            return ParseIssue("skipped", "other_specimen", "the specimen is not arterial", item)
        if context.laboratory and found.coding.code == words.BODY_TEMPERATURE:
            detail = "a temperature in a laboratory report is not a new bedside reading"
            return ParseIssue("skipped", "laboratory_temperature", detail, item)
        return found

    def observe(
        self,
        meaning: Meaning,
        text: str,
        units: tuple[str, ...],
        status: Status,
        result_id: str | None,
        issues: list[ParseIssue],
        where: str,
    ) -> list[Observation]:
        """The observations in one result. `units` are the spellings that it gives, best first."""
        if status == "retracted" and result_id and meaning.target.name not in GCS_PARTS:
            return [Observation(name, id=result_id, status=status) for name in meaning.names]
        found = []
        for name, part in _split(meaning.target.name, text.strip()):
            try:
                value, unit, comparator = self._measure(name, part, units, meaning, issues, where)
            except UnusableError as error:
                if status != "retracted":
                    absent = error.reason == "no_value"
                    stated = units[0][:40] if units else "no unit"
                    item = label(meaning.coding) + ("" if absent else f" in {stated}")
                    severity: Severity = "skipped" if absent else "lost"
                    issues.append(ParseIssue(severity, error.reason, str(error), item, where))
                if status != "final":
                    # By time and not by id, so that a later correction can still give a value.
                    struck = (name,) if name in BY_NAME else meaning.names
                    found += [Observation(each, status="retracted") for each in struck]
            else:
                found.append(Observation(name, value, unit, result_id, status, comparator))
        return found

    def _measure(
        self,
        name: str,
        text: str,
        units: tuple[str, ...],
        meaning: Meaning,
        issues: list[ParseIssue],
        where: str,
    ) -> tuple[float, str | None, Comparator | None]:
        if not text:
            raise UnusableError("no_value", _NO_VALUE)
        if name == BLOOD_PRESSURE:
            raise UnusableError("bad_value", "a blood pressure must read like 120/80")
        if name in GCS_PARTS:
            return _points(name, text), None, None
        variable = BY_NAME[name]
        if name == "AVPU":
            if (level := words.AVPU_WORDS.get(text.lower())) is None:
                raise UnusableError("bad_value", "not alert, confused, voice, pain or unresponsive")
            return level, variable.unit, None
        if not (number := _NUMBER.fullmatch(text)):
            cause = "the value repeats" if "~" in text else "the value is not a number"
            raise UnusableError("bad_value", cause)
        unit, factor, mismatch = self._unit(variable, units, meaning)
        value = float(number[2]) * factor
        try:
            value = variable.convert(value, unit)
        except UnusableError:
            if not (name == "Temp" and self._repair_temperatures):
                raise
            value = variable.convert(value, "[degF]" if value > variable.possible[1] else "Cel")
            detail = "a temperature was read on the other scale than its unit says"
            issues.append(ParseIssue("noted", "repaired", detail, label(meaning.coding), where))
        if mismatch:
            issues.append(mismatch._replace(where=where))
        comparator = _COMPARATORS.get(number[1], number[1])
        return value, variable.unit, cast(Comparator | None, comparator)

    def _choose_unit(
        self, variable: Variable, stated: tuple[str, ...], meaning: Meaning
    ) -> tuple[str | None, float, ParseIssue | None]:
        """The unit to convert from, a factor to apply first, and any clash with the code."""
        target, code = meaning.target, meaning.coding.code
        spellings = [*stated, *(bare for s in stated if (bare := _ANNOTATION.sub("", s)))]
        options = [self._codes.unit(variable, s, target) for s in spellings or [""]]
        unit = next((unit for unit in options if _takes(variable, unit)), options[0])
        if unit is None or not fold(unit):
            unambiguous = all(factor == 1 for factor in variable.factors.values())
            if not (unambiguous or variable.name in _UNIT_IS_EVIDENT):
                raise UnusableError(
                    "no_unit",
                    f"{variable.name} is reported in more than one unit: "
                    f"set default_units.{variable.name} in the site file",
                )
            return None, target.factor, None
        molar = "mol" in fold(unit) or "eq" in fold(unit)
        factor, mismatch = target.factor, None
        if code in words.UREA_BY_MASS and not molar and factor == 1:
            factor /= words.UREA_PER_NITROGEN
        if words.PROMISES_MOLES.get(code, molar) != molar:
            detail = "the code and the unit disagree on moles or mass: converted by the unit"
            mismatch = ParseIssue(
                "noted", "unit_mismatch", detail, f"{label(meaning.coding)} in {unit}"
            )
        return unit, factor, mismatch


def settle(
    observations: list[Observation], issues: list[ParseIssue], where: str
) -> list[Observation]:
    """Apply the rules that span the readings made at one time."""
    names = [seen.code for seen in observations]
    if names.count("SBP") == names.count("DBP") == 1:
        systolic, diastolic = (observations[names.index(name)] for name in ("SBP", "DBP"))
        both_new = systolic.status == diastolic.status == "final"
        if both_new and (diastolic.value or 0) > (systolic.value or 0):
            detail = "the diastolic pressure is above the systolic: both were left out"
            issues.append(ParseIssue("lost", "inverted_pressure", detail, "", where))
            observations = [seen for seen in observations if seen.code not in ("SBP", "DBP")]
    if not any(part in names for part in GCS_PARTS):
        return observations
    parts = {seen.code: seen for seen in observations if seen.code in GCS_PARTS}
    rest = [seen for seen in observations if seen.code not in GCS_PARTS]
    statuses = {part.status for part in parts.values()}
    if "GCS" in names:
        return rest
    if "retracted" in statuses:
        return [*rest, Observation("GCS", status="retracted")]
    if len(parts) < len(GCS_PARTS):
        detail = "a coma score needs its eye, verbal and motor parts in one message, at one time"
        issues.append(ParseIssue("lost", "partial_gcs", detail, "", where))
        return rest
    total = sum(part.value or 0 for part in parts.values())
    ids = {part.id for part in parts.values()}
    status: Status = "corrected" if "corrected" in statuses else "final"
    shared_id = ids.pop() if len(ids) == 1 else None
    return [*rest, Observation("GCS", total, BY_NAME["GCS"].unit, shared_id, status)]


def _standard_meaning(codings: tuple[Coding, ...], context: Context) -> Meaning | None:
    found = []
    for coding in codings:
        system, target = coding.system.lower(), None
        if system in words.MDC_SYSTEMS:
            target = words.MDC.get(coding.code)
        elif system in words.LOINC_SYSTEMS or not system:  # its check digit marks a LOINC code
            target = words.LOINC.get(coding.code)
            if context.specimen == "arterial" and coding.code in words.IF_ARTERIAL:
                target = Target(words.IF_ARTERIAL[coding.code])
        if target:
            found.append(Meaning(target, coding))
    if clear := [each for each in found if each.coding.code != words.OXYGEN_SATURATION]:
        return clear[0]
    name = "SaO2" if context.laboratory else "O2Sat"
    return Meaning(Target(name), found[0].coding) if found else None


def _split(name: str, text: str) -> list[tuple[str, str]]:
    if name in (BLOOD_PRESSURE, "SBP") and (pair := _PRESSURES.fullmatch(text)):
        return [(n, part) for n, part in zip(_PRESSURE_NAMES, pair.groups(), strict=True) if part]
    return [(name, text)]


def _points(part: str, text: str) -> float:
    answers = words.GCS_ANSWERS[part]
    for points, answer in enumerate(answers, start=1):
        if text in (answer, str(points), f"{points}.0"):
            return points
    raise UnusableError("bad_value", f"{part} must be a whole number from 1 to {len(answers)}")


def _takes(variable: Variable, unit: str | None) -> bool:
    try:
        variable.convert(0, unit)
    except UnusableError as error:
        return error.reason != "unknown_unit"
    return True
