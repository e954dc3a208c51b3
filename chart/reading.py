"""The reading rules: from a code, a value and a unit to checked observations.

Kafka messages, HL7, FHIR and cohort files all go through them, so that a site tunes on the
inputs that it will get live.
"""

import re
from collections.abc import Callable, Set
from functools import lru_cache, partial
from typing import TYPE_CHECKING, cast
from unicodedata import normalize

from msgspec.structs import replace

from chart import terminology as terms
from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, CodeMap
from chart.drugs import find_treatment
from chart.errors import ParseIssue, UnusableError
from chart.events import Comparator
from chart.meaning import (
    BEDSIDE,
    Meaning,
    find_elsewhere,
    find_meaning,
    find_named_specimen,
    find_specimen,
)
from chart.orders import find_order, means_comfort_care
from chart.terminology import Coding
from chart.units import fold
from chart.variables import BY_NAME, Variable

if TYPE_CHECKING:
    from chart.messages import Observation

BLOOD_GAS = frozenset({"pH", "PaCO2", "PaO2", "BaseExcess"})
VITAL_SIGNS = frozenset({"HR", "Resp", "SBP", BLOOD_PRESSURE})  # which no analyser reports
INVERTED_PRESSURE = ParseIssue(
    "lost", "inverted_pressure", "the diastolic pressure is above the systolic: both were left out"
)
PARTIAL_GCS = ParseIssue(
    "lost", "partial_gcs", "a coma score needs one eye, verbal and motor part, all of one time"
)
_DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.A)
_QUANTITY = re.compile(
    r"(?:(?P<comparator>[<>]=?)|=)?\s*"
    r"(?P<number>[-+]?(?:\d{1,3}(?:[ ']\d{3})+(?![\d*^])[\d.,]*|[.,]?\d[\d.,]*)"
    r"(?:[eE][-+]?\d{1,3})?)"
    r"\s*(?P<unit>(?:[^\W\d_]|[%°\[{]|/\D|10[*^]).*)?"
)
_FOLDS = str.maketrans({"≤": "<=", "≥": ">=", "\N{MINUS SIGN}": "-", "\u2019": "'"})
_BOUNDS = {
    re.compile(rf"^(?:{words})(?=[\s\d.-])", re.IGNORECASE): sign
    for words, sign in [
        ("=>|(greater|more) than or equal to|at least", ">="),
        ("=<|less than or equal to|at most|up to", "<="),
        ("(greater|more|higher)( than)?|above|over|gt|&gt;", ">"),
        ("(less|lower)( than)?|below|under|lt|&lt;", "<"),
    ]
}
# A single digit with a plus is a dipstick's grade, not a bound.
_TRAILING_BOUNDS = {
    re.compile(
        r"(\d\d[\d.]*)\s*\+|(.+?) (?:or|and) (?:more|above|over|higher)", re.IGNORECASE
    ): ">=",
    re.compile(r"(.+?) (?:or|and) (?:less|below|under|lower)", re.IGNORECASE): "<=",
}
_GCS_PARTS = frozenset(GCS_PARTS)
_MAX_LENGTH = 64
_ANNOTATION = re.compile(r"\{[^{}]*\}")
# Their other units are either never used in practice or cannot be mistaken for the usual one.
_UNIT_IS_EVIDENT = frozenset({"SBP", "DBP", "MAP", "FiO2", "SaO2", "UrineOutput"})


def parse_quantity(text: str) -> tuple[Comparator | None, str, str | None] | None:
    """The comparator, digits and unit of a text such as <0.5 or 101.2 F."""
    if len(text) > _MAX_LENGTH:
        return None
    if _DECIMAL.fullmatch(text):
        return None, text, None
    plain = normalize("NFKC", text).translate(_FOLDS)
    for words, sign in _BOUNDS.items():
        plain = words.sub(sign, plain)
    for words, sign in _TRAILING_BOUNDS.items():
        if bounded := words.fullmatch(plain):
            plain = sign + "".join(bounded.groups(""))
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
        self.meaning = lru_cache(maxsize=8192)(partial(find_meaning, codes))
        self.names = lru_cache(maxsize=512)(self._names)
        self.specimen = lru_cache(maxsize=1024)(partial(find_specimen, codes))
        self.named_specimen = lru_cache(maxsize=1024)(partial(find_named_specimen, codes))
        self.elsewhere = lru_cache(maxsize=1024)(partial(find_elsewhere, codes))
        self.plain_meanings = lru_cache(maxsize=1024)(self._plain_meanings)
        self.treatment = lru_cache(maxsize=4096)(partial(find_treatment, codes))
        self.order = lru_cache(maxsize=4096)(partial(find_order, codes))
        self.measure_cached = lru_cache(maxsize=16384)(self.measure)  # a feed repeats its values
        self.conversion = lru_cache(maxsize=4096)(self._conversion)

    def _names(self, results: tuple[tuple[Coding, ...], ...]) -> frozenset[str]:
        """What the results with these codings measure, as far as their codes alone say."""
        meanings = (self.meaning(codings, BEDSIDE) for codings in results)
        return frozenset(found.target.name for found in meanings if isinstance(found, Meaning))

    def _plain_meanings(self, codings: tuple[Coding, ...]) -> tuple[Meaning, ...]:
        """What each code means alone, and so what a result now left out may have been read as."""
        meanings = (self.meaning((Coding(c.code, c.system),), BEDSIDE) for c in codings)
        return tuple(found for found in meanings if isinstance(found, Meaning))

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
        if name == "ComfortCare":
            return self._comfort_care(meaning, value), None, None
        answers = meaning.answers if name == meaning.target.name else None
        if answers and (answer := answers.get(terms.answer_key(value))) is not None:
            return answer, None, None
        if name == "AVPU" and not self._assume_own_unit:  # hospitals number the levels differently
            raise UnusableError("bad_value", "not alert, confused, voice, pain or unresponsive")
        comparator = None
        if isinstance(value, str):
            quantity = parse_quantity(value.removesuffix("/15") if name == "GCS" else value)
            if quantity is None or (number := to_number(quantity[1])) is None:
                cause = f"{name} is not a number{', nor a known word' if answers else ''}"
                raise UnusableError("bad_value", "the value repeats" if "~" in value else cause)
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

    def _comfort_care(self, meaning: Meaning, value: str | float) -> float:
        """From a yes or a no, or from a code status's codes and names, joined by bars.

        Whatever is not known to mean comfort care ends it, so that the patient is paged for.
        """
        texts = value.split(" | ") if isinstance(value, str) else [f"{value:g}"]
        is_yes = all(meaning.answers.get(terms.answer_key(text)) == 1 for text in texts)
        is_flag = meaning.coding.code not in terms.CODE_STATUS
        return float((is_flag and is_yes) or means_comfort_care(self._codes, texts))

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
    if _GCS_PARTS.isdisjoint(names):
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
