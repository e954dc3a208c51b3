"""What a result measures, going by its codes, its specimen and its body site."""

import re
from typing import NamedTuple

from chart import terminology as terms
from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, IGNORE, CodeMap, Target
from chart.errors import ParseIssue
from chart.specimens import (
    BLOOD,
    Specimen,
    body_site_kind,
    measured_elsewhere,
    named_specimen,
    names_another_measurement,
    names_patients_own,
    specimen_kind,
)
from chart.terminology import Coding
from chart.variables import BY_NAME

LABORATORY_TEMPERATURE = ParseIssue(
    "skipped", "laboratory_temperature", "a laboratory's temperature is not a new bedside reading"
)
_SPECIMEN_ISSUES = {
    "not_blood": ParseIssue("skipped", "other_specimen", "the specimen is not blood"),
    "unknown": ParseIssue(
        "lost", "unknown_specimen", "list the specimen under [specimens] in the site file"
    ),
}
_BODY_SITE_ISSUES = {
    "other": ParseIssue("skipped", "other_body_site", "that site gives another measurement"),
    "unknown": ParseIssue(
        "lost", "unknown_body_site", "list the body site under [body_sites] in the site file"
    ),
}

_NOT_SENT = "not sent"  # how the site file names a specimen that is only referred to
_SPECIMEN_NOT_SENT = ParseIssue(
    "lost",
    "unknown_specimen",
    f'send its Specimen with it, or list its name or "{_NOT_SENT}" under [specimens]',
)
_OTHER_HEADING = ParseIssue(
    "skipped",
    "other_measurement",
    "its heading says that it is measured elsewhere: to take it, list that under [body_sites]",
)
_OTHER_METHOD = "its method gives another measurement"
_PRESSURE_NAMES = ("SBP", "DBP", "MAP")
_PRESSURES = re.compile(
    r"([\d.,]+)?\s*/\s*(?:([\d.,]+)|(?i:palp\w*|p\b))?\s*(?:\(([\d.,]+)\))?\s*([a-zA-Z].*)?"
)


class Context(NamedTuple):
    """Where a reading was made, which can decide what its code means."""

    laboratory: bool = False
    specimen: tuple[str, ...] = ()  # the codes and names of each, as stated
    body_site: tuple[str, ...] = ()
    method: tuple[str, ...] = ()
    panel: Specimen | None = None  # what the name of its order or report implies
    elsewhere: frozenset[str] = frozenset()  # the variables that its headings rule out
    specimen_not_sent: bool = False  # it refers to a specimen, and nothing says of what kind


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

    @property
    def answers(self) -> dict[str, float]:
        """The words and answer codes that stand for a value, by `answer_key`."""
        return terms.ANSWERS.get(self.coding.code) or terms.ANSWERS.get(self.target.name, {})

    def split(self, value: str | float, units: tuple[str, ...]) -> list[tuple[str, str | float]]:
        """A value under the name of what it measures; for 120/80, each part under its own."""
        name = self.target.name
        if name in (BLOOD_PRESSURE, "SBP", "DBP") and (
            pair := _PRESSURES.fullmatch(str(value)[:64])
        ):
            parts = zip(_PRESSURE_NAMES, pair.groups(), strict=False)
            return [(each, part + (pair[4] or "")) for each, part in parts if part]
        if name == "OnOxygen" and any(units) and not BY_NAME[name].takes(units[0]):
            name = "FiO2" if BY_NAME["FiO2"].takes(units[0]) else "O2Flow"  # it says how much
        return [(name, value)]


def find_specimen(codes: CodeMap, texts: tuple[str, ...]) -> Specimen | None:
    listed = (codes.specimens.get(text.lower()) for text in texts)
    return next(filter(None, listed), None) or specimen_kind(texts)


def find_named_specimen(codes: CodeMap, codings: tuple[Coding, ...]) -> Specimen | None:
    """What a test's or a panel's name implies. The site file can list the name to overrule it."""
    if any(coding.code == terms.VENOUS_GAS_PANEL for coding in codings):
        return "venous"
    names = [coding.display for coding in codings]
    listed = (codes.specimens.get(name.lower()) for name in names)
    return next(filter(None, listed), None) or named_specimen(names)


def find_elsewhere(codes: CodeMap, heading: tuple[Coding, ...]) -> frozenset[str]:
    """The variables that a heading rules out. The site file can list it to overrule that."""
    is_listed = any(codes.body_sites.get(key) == "body" for c in heading for key in c.keys)
    return frozenset() if is_listed else measured_elsewhere(heading)


def find_meaning(
    codes: CodeMap, codings: tuple[Coding, ...], context: Context
) -> Meaning | ParseIssue:
    """What a result's codes stand for, or why it is left out."""
    if not codings:
        return ParseIssue("skipped", "no_code", "the result has no code")
    local = {c: target for c in codings if (target := codes.target(c.code, c.system))}
    for coding in codings:
        other = terms.OTHER_MEASUREMENTS.get(coding.code)
        if other and coding.is_standard and coding not in local:
            return _other_measurement(coding, f"it is {other}")
    specimen = find_specimen(codes, context.specimen)
    mapped = (Meaning(target, coding) for coding, target in local.items())
    found = next(mapped, None) or _standard_meaning(codings, context.laboratory, specimen)
    if isinstance(found, ParseIssue):
        return found
    if found.target.name == IGNORE:
        return ParseIssue("skipped", "ignored_code", "the code is known and not wanted")
    if issue := other_specimen(found, specimen):
        return issue._replace(item=_with_qualifier(found, context.specimen))
    # A local or a generic code is often shared by every specimen and site. Others name their own.
    is_shared = bool(local) or found.coding.code in terms.GENERIC
    named = find_named_specimen(codes, codings) or (context.panel if is_shared else None)
    says_more = specimen is None or (specimen, named) == ("blood", "venous")
    if says_more and (issue := other_specimen(found, named)):
        return issue._replace(item=str(found.coding), detail=f"by its name, {issue.detail}")
    if is_shared and found.names[0] in context.elsewhere:
        own = (*(coding.display for coding in codings), *context.body_site, *context.method)
        if not names_patients_own(own):
            return _OTHER_HEADING._replace(item=str(found.coding))
    if specimen is None and not BY_NAME[found.names[0]].bedside:
        if context.specimen_not_sent and not _says_blood(codes, codings):
            return _SPECIMEN_NOT_SENT._replace(item=str(found.coding))
        if not local and (doubtful := next(filter(_may_be_another_fluid, codings), None)):
            detail = "this code may be of another fluid: to take it, map it under [codes]"
            return ParseIssue("lost", "conflicting_codes", detail, str(doubtful))
    if names_another_measurement(found.names[0], context.method):
        return ParseIssue("skipped", "other_measurement", _OTHER_METHOD, str(found.coding))
    if issue := _other_body_site(codes, found, context.body_site):
        return issue._replace(item=_with_qualifier(found, context.body_site))
    if context.laboratory and found.coding.code == terms.BODY_TEMPERATURE:
        return LABORATORY_TEMPERATURE._replace(item=str(found.coding))
    return found


def _says_blood(codes: CodeMap, codings: tuple[Coding, ...]) -> bool:
    """Whether a test is of blood by a standard code, by its name or by the site file."""
    if any(coding.standard_name or (coding.system and coding.is_standard) for coding in codings):
        return True
    return find_specimen(codes, (*(coding.display for coding in codings), _NOT_SENT)) in BLOOD


def _may_be_another_fluid(coding: Coding) -> bool:
    """A LOINC code has one specimen. Of a code that is not listed, only its name can tell which."""
    if not coding.system or coding.system.lower() not in terms.LOINC_SYSTEMS or not coding.code:
        return False
    is_listed = coding.code in terms.SUGGESTIONS or coding.code in terms.BLOOD_GAS_PANELS
    return not (coding.standard_name or is_listed or specimen_kind([coding.display]) in BLOOD)


def _other_body_site(codes: CodeMap, meaning: Meaning, texts: tuple[str, ...]) -> ParseIssue | None:
    if (kind := body_site_kind(meaning.names[0], texts)) is None:
        return None
    listed = (codes.body_sites.get(text.lower()) for text in texts)
    return _BODY_SITE_ISSUES.get(next(filter(None, listed), kind))


def _standard_meaning(
    codings: tuple[Coding, ...], laboratory: bool, specimen: Specimen | None
) -> Meaning | ParseIssue:
    """Where a result's codes disagree, the more specific one decides."""
    by_specimen = terms.IF_ARTERIAL if specimen == "arterial" else {}
    known = {c: name for c in codings if (name := by_specimen.get(c.code) or c.standard_name)}
    if not known:
        if any(terms.answer_key(c.display or c.code) in terms.CODE_STATUS_NAMES for c in codings):
            return Meaning(Target("ComfortCare"), Coding(terms.CODE_STATUS[0], "SCT"))
        name = terms.SUGGESTIONS.get(codings[0].code)
        advice = f"close to {name}: map it" if name else "map it, or ignore it,"
        detail = f"{advice} under [codes] in the site file"
        return ParseIssue("skipped", "unmapped_code", detail, str(codings[0]))
    wanted = {c: name for c, name in known.items() if name != IGNORE} or known
    specific = {c: name for c, name in wanted.items() if c.code not in terms.GENERIC}
    if set(specific.values()) == {"O2Sat", "SaO2"}:  # an oximeter also measures arterial blood
        specific = {c: name for c, name in specific.items() if name == "O2Sat"}
    candidates = specific or wanted
    # A half of a blood pressure may carry the code of the whole as well.
    halves = {c: name for c, name in candidates.items() if name != BLOOD_PRESSURE}
    (coding, name), *others = (halves or candidates).items()
    if any(other != name for _, other in others):
        detail = "its codes name different variables: map one under [codes] in the site file"
        return ParseIssue("lost", "conflicting_codes", detail, str(coding))
    if coding.code in terms.SATURATIONS:
        name = "SaO2" if laboratory else "O2Sat"
    meaning = Meaning(Target(name), coding)
    if name != IGNORE and names_another_measurement(meaning.names[0], (c.display for c in codings)):
        return _other_measurement(coding, "its name says that it is measured elsewhere")
    for other in () if specific else codings:
        if other not in known and _may_be_more_specific(other):
            return _other_measurement(other, f"it is some particular kind of {name}")
    return meaning


def _may_be_more_specific(unknown: Coding) -> bool:
    """LOINC and MDC have no synonyms. SNOMED CT has many, so there its name is believed."""
    system = unknown.system.lower()
    if not (system and unknown.is_standard) or unknown.code in terms.UNSPECIFIC:
        return False
    return bool(unknown.code) and not (system in terms.SNOMED_SYSTEMS and unknown.display)


def _other_measurement(coding: Coding, why: str) -> ParseIssue:
    detail = f"{why}: to take it, map it under [codes] in the site file"
    return ParseIssue("skipped", "other_measurement", detail, str(coding))


def other_specimen(meaning: Meaning, specimen: Specimen | None) -> ParseIssue | None:
    """Why this specimen does not give the variable, if it does not."""
    name = meaning.names[0]
    if specimen == "venous" and name in ("SaO2", "O2Sat", "PaCO2", "PaO2"):
        return ParseIssue("skipped", "other_specimen", "the specimen is not arterial")
    return None if specimen is None or BY_NAME[name].bedside else _SPECIMEN_ISSUES.get(specimen)


def _with_qualifier(meaning: Meaning, texts: tuple[str, ...]) -> str:
    return f"{meaning.coding} from {texts[0][:40]}"
