"""The reading rules: from a code, a value and a unit to checked observations.

Kafka messages, HL7, FHIR and cohort files all go through them, so that a site tunes on the
inputs that it will get live.
"""

import re
from collections.abc import Callable, Iterable, Set
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast
from unicodedata import normalize

from msgspec.structs import replace

from chart import terminology as terms
from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, IGNORE, CodeMap, Target
from chart.errors import ParseIssue, UnusableError
from chart.events import Comparator
from chart.terminology import Coding, Specimen
from chart.units import fold
from chart.variables import BY_NAME, Variable

if TYPE_CHECKING:
    from chart.messages import Observation

BLOOD_GAS = frozenset({"pH", "PaCO2", "BaseExcess"})
VITAL_SIGNS = frozenset({"HR", "Resp", "SBP", BLOOD_PRESSURE})  # which no analyser reports
INVERTED_PRESSURE = ParseIssue(
    "lost", "inverted_pressure", "the diastolic pressure is above the systolic: both were left out"
)
PARTIAL_GCS = ParseIssue(
    "lost", "partial_gcs", "a coma score needs one eye, verbal and motor part, all of one time"
)
LABORATORY_TEMPERATURE = ParseIssue(
    "skipped", "laboratory_temperature", "a laboratory's temperature is not a new bedside reading"
)

_PRESSURE_NAMES = ("SBP", "DBP", "MAP")
_PRESSURES = re.compile(r"([\d.,]+)?\s*/\s*([\d.,]+)?\s*(?:\(([\d.,]+)\))?\s*([a-zA-Z].*)?")
_DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.A)
_QUANTITY = re.compile(
    r"(?:(?P<comparator>[<>]=?)|=)?\s*"
    r"(?P<number>[-+]?(?:\d{1,3}(?:[ ']\d{3})+(?![\d*^])[\d.,]*|[.,]?\d[\d.,]*)"
    r"(?:[eE][-+]?\d{1,3})?)"
    r"\s*(?P<unit>(?:[^\W\d_]|[%°\[{]|/\D|10[*^]).*)?"
)
_FOLDS = str.maketrans({"≤": "<=", "≥": ">=", "\N{MINUS SIGN}": "-", "\u2019": "'"})
_MAX_LENGTH = 64
_ANNOTATION = re.compile(r"\{[^{}]*\}")
# Their other units are either never used in practice or cannot be mistaken for the usual one.
_UNIT_IS_EVIDENT = frozenset({*_PRESSURE_NAMES, "FiO2", "SaO2"})


class Context(NamedTuple):
    """Where a reading was made, for the codes that mean two things."""

    laboratory: bool = False
    specimen: Specimen | None = None


BEDSIDE = Context()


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

    def split(self, value: str | float) -> list[tuple[str, str | float]]:
        """A value under the name of what it measures; for 120/80, each part under its own."""
        name = self.target.name
        if name in (BLOOD_PRESSURE, "SBP", "DBP") and (
            pair := _PRESSURES.fullmatch(str(value)[:_MAX_LENGTH])
        ):
            parts = zip(_PRESSURE_NAMES, pair.groups(), strict=False)
            return [(each, part + (pair[4] or "")) for each, part in parts if part]
        return [(name, value)]


def parse_quantity(text: str) -> tuple[Comparator | None, str, str | None] | None:
    """The comparator, digits and unit of a text such as <0.5 or 101.2 F."""
    if len(text) > _MAX_LENGTH:
        return None
    if _DECIMAL.fullmatch(text):
        return None, text, None
    plain = normalize("NFKC", text).translate(_FOLDS).replace("=<", "<=").replace("=>", ">=")
    found = _QUANTITY.fullmatch(plain)
    return found and (cast("Comparator | None", found[1]), found[2], found[3])


def _plain_decimal(digits: str) -> float | None:
    return float(digits) if _DECIMAL.fullmatch(digits) else None


class Interpreter:
    """Applies the standard codes and one sender's own.

    With `assume_own_unit`, a number with no unit is in its variable's own, as in Kafka messages
    and cohort files. Without it, that holds only where no other unit or scale is in use.
    """

    def __init__(
        self, codes: CodeMap, assume_own_unit: bool = False, repair_temperatures: bool = False
    ) -> None:
        self._codes = codes
        self._assume_own_unit, self._repair_temperatures = assume_own_unit, repair_temperatures
        self.meaning = lru_cache(maxsize=8192)(self._meaning)
        self.conversion = lru_cache(maxsize=4096)(self._conversion)

    def names(self, results: Iterable[tuple[Coding, ...]]) -> set[str]:
        """What the results with these codings measure, as far as their codes alone say."""
        meanings = (self.meaning(codings, BEDSIDE) for codings in results)
        return {found.target.name for found in meanings if isinstance(found, Meaning)}

    def _meaning(self, codings: tuple[Coding, ...], context: Context) -> Meaning | ParseIssue:
        """What a result's codes stand for, or why it is left out."""
        if not codings:
            return ParseIssue("skipped", "no_code", "the result has no code")
        local = (Meaning(t, c) for c in codings if (t := self._codes.target(c.code, c.system)))
        found = next(local, None) or _standard_meaning(codings, context)
        if found is None:
            name = terms.SUGGESTIONS.get(codings[0].code)
            advice = f"close to {name}: map it" if name else "map it, or ignore it,"
            detail = f"{advice} under [codes] in the site file"
            return ParseIssue("skipped", "unmapped_code", detail, str(codings[0]))
        name, item = found.target.name, str(found.coding)
        if name == IGNORE:
            return ParseIssue("skipped", "ignored_code", "the code is known and not wanted")
        if context.specimen == "not_blood" and not BY_NAME[found.names[0]].bedside:
            return ParseIssue("skipped", "other_specimen", "the specimen is not blood", item)
        if context.specimen == "venous" and name in ("SaO2", "PaCO2"):
            return ParseIssue("skipped", "other_specimen", "the specimen is not arterial", item)
        if context.laboratory and found.coding.code == terms.BODY_TEMPERATURE:
            return LABORATORY_TEMPERATURE._replace(item=item)
        return found

    def measure(
        self,
        meaning: Meaning,
        name: str,
        value: str | float,
        units: tuple[str, ...],
        to_number: Callable[[str], float | None] = _plain_decimal,
    ) -> tuple[float, Comparator | None, ParseIssue | None]:
        """One part of a split value, in its variable's unit, and anything assumed to read it.

        `units` are the spellings that the result gives, best first.
        """
        if value == "":
            raise UnusableError("no_value", "the result has no value")
        if name == BLOOD_PRESSURE:
            raise UnusableError("bad_value", f"{name} is not written like 120/80")
        if name in terms.ANSWERS and str(value).lower() in terms.ANSWERS[name]:
            return terms.ANSWERS[name][str(value).lower()], None, None
        if name == "AVPU" and not self._assume_own_unit:  # hospitals number the levels differently
            raise UnusableError("bad_value", "not alert, confused, voice, pain or unresponsive")
        comparator = None
        if isinstance(value, str):
            quantity = parse_quantity(value.removesuffix("/15") if name == "GCS" else value)
            if quantity is None or (number := to_number(quantity[1])) is None:
                cause = "the value repeats" if "~" in value else f"{name} is not a number"
                raise UnusableError("bad_value", cause)
            comparator, value, units = quantity[0], number, (quantity[2],) if quantity[2] else units
        if name in GCS_PARTS:
            if value not in (points := terms.ANSWERS[name].values()):
                raise UnusableError("out_of_range", f"{name} must be 1 to {max(points)}")
            return value, None, None
        variable = BY_NAME[name]
        unit, factor, mismatch = self.conversion(variable, units, meaning)
        value *= factor
        try:
            return variable.convert(value, unit), comparator, mismatch
        except UnusableError:
            if not (name == "Temp" and self._repair_temperatures):
                raise
        detail = "a temperature was read on the other scale than its unit says"
        value = variable.convert(value, "[degF]" if value > variable.possible[1] else "Cel")
        return value, comparator, ParseIssue("noted", "repaired", detail, str(meaning.coding))

    def _conversion(
        self, variable: Variable, stated: tuple[str, ...], meaning: Meaning
    ) -> tuple[str | None, float, ParseIssue | None]:
        """The unit to convert from, a factor to apply first, and any clash with the code."""
        target, code = meaning.target, meaning.coding.code
        spellings = [*stated, *(bare for s in stated if (bare := _ANNOTATION.sub("", s)))]
        options = [self._codes.unit(variable, s, target) for s in spellings or [""]]
        unit = next((unit for unit in options if variable.takes(unit)), options[0])
        spelling = fold(unit or "")
        one_unit = variable.name in _UNIT_IS_EVIDENT or set(variable.factors.values()) <= {1}
        if not (spelling or one_unit or self._assume_own_unit):
            raise UnusableError(
                "no_unit",
                f"{variable.name} is reported in more than one unit: "
                f"set default_units.{variable.name} in the site file",
            )
        molar = "mol" in spelling or "eq" in spelling
        factor, mismatch = target.factor, None
        if code in terms.UREA_BY_MASS and not molar and factor == 1:
            factor /= terms.UREA_PER_NITROGEN
        if spelling and terms.PROMISES_MOLES.get(code, molar) != molar:
            detail = "the code and the unit disagree on moles or mass: converted by the unit"
            mismatch = ParseIssue("noted", "unit_mismatch", detail, f"{meaning.coding} in {unit}")
        return unit, factor, mismatch


def _standard_meaning(codings: tuple[Coding, ...], context: Context) -> Meaning | None:
    by_specimen = terms.IF_ARTERIAL if context.specimen == "arterial" else {}
    named = ((by_specimen.get(each.code) or each.standard_name, each) for each in codings)
    found = [Meaning(Target(name), coding) for name, coding in named if name]
    if clear := [each for each in found if each.coding.code != terms.OXYGEN_SATURATION]:
        return clear[0]
    name = "SaO2" if context.laboratory else "O2Sat"
    return Meaning(Target(name), found[0].coding) if found else None


def is_blood_gas(names: Set[str]) -> bool:
    """Whether readings of one time come from an analyser, where nothing else says so."""
    return not BLOOD_GAS.isdisjoint(names) and VITAL_SIGNS.isdisjoint(names)


def reconcile(observations: list["Observation"]) -> tuple[list["Observation"], list[ParseIssue]]:
    """Apply the rules that span measured observations of one time."""
    names, issues = [seen.code for seen in observations], []
    if names.count("SBP") == names.count("DBP") == 1:
        systolic, diastolic = (observations[names.index(name)] for name in ("SBP", "DBP"))
        both_new = {systolic.status, diastolic.status} <= {"final", None}
        if both_new and float(diastolic.value or 0) > float(systolic.value or 0):
            issues.append(INVERTED_PRESSURE)
            observations = [seen for seen in observations if seen.code not in ("SBP", "DBP")]
    if not any(part in names for part in GCS_PARTS):
        return observations, issues
    parts = [seen for seen in observations if seen.code in GCS_PARTS]
    rest = [seen for seen in observations if seen.code not in GCS_PARTS]
    statuses, points = {part.status for part in parts}, {(p.code, p.value) for p in parts}
    if "GCS" in names:
        return rest, issues
    score = replace(parts[0], code="GCS", value=None, id=None, status="retracted")
    if "retracted" in statuses:
        return [*rest, score], issues
    if sorted(str(part) for part, _ in points) != sorted(GCS_PARTS):
        return rest, [*issues, PARTIAL_GCS]
    total = replace(
        score,
        value=sum(float(value or 0) for _, value in points),
        unit=BY_NAME["GCS"].unit,
        id=parts[0].id if len({part.id for part in parts}) == 1 else None,
        status="corrected" if "corrected" in statuses else "final",
    )
    return [*rest, total], issues
