"""One result of a feed as observations, by its status. HL7 and FHIR share this."""

from collections.abc import Iterable

from msgspec.structs import replace

from bridge.facts import Results
from chart.codemap import GCS_PARTS, Target
from chart.errors import ParseIssue, Severity, UnusableError
from chart.meaning import Meaning
from chart.messages import Observation
from chart.reading import Interpreter, reconcile
from chart.terminology import ON_OXYGEN, ROOM_AIR, Coding
from chart.variables import BY_NAME

_MAX_VALUE_LENGTH = 500  # far more than any number or answer, and a bound on what is cached


def oxygen_finding(issue: ParseIssue, value_codes: Iterable[str]) -> Meaning | ParseIssue:
    """NHS feeds send "on oxygen" as a coded value, under a code of their own or under none."""
    is_finding = not {ON_OXYGEN, ROOM_AIR}.isdisjoint(value_codes)
    if is_finding and issue.reason in ("unmapped_code", "no_code"):
        return Meaning(Target("OnOxygen"), Coding(ON_OXYGEN, "SCT"))
    return issue


def observe(
    interpreter: Interpreter,
    meaning: Meaning,
    text: str,
    units: tuple[str, ...],
    result: Observation,
    issues: list[ParseIssue],
    where: str,
) -> list[Observation]:
    """The observations in a result, each with the id and status that `result` has."""
    if result.status == "retracted" and result.id and meaning.target.name not in GCS_PARTS:
        return [replace(result, code=name) for name in meaning.names]
    found = []
    for name, part in meaning.split(text.strip()[:_MAX_VALUE_LENGTH], units):
        try:
            value, comparator, assumed = interpreter.measure_cached(meaning, name, part, units)
        except UnusableError as error:
            if result.status != "retracted":
                absent = error.reason == "no_value"
                stated = "" if absent else f" in {units[0][:40] if units else 'no unit'}"
                severity: Severity = "skipped" if absent else "lost"
                item = f"{meaning.coding}{stated}"
                issues.append(ParseIssue(severity, error.reason, str(error), item, where))
            if result.status != "final":
                # By time and not by id, so that a later correction can still give a value.
                struck = (name,) if name in BY_NAME else meaning.names
                found += [replace(result, code=n, id=None, status="retracted") for n in struck]
            continue
        if assumed:
            issues.append(assumed._replace(where=where))
        unit = BY_NAME[name].unit if name in BY_NAME else None
        found.append(replace(result, code=name, value=value, unit=unit, comparator=comparator))
    return found


def reconcile_results(results: Results, issues: list[ParseIssue]) -> None:
    results.observations, found = reconcile(results.observations)
    issues += [issue._replace(where=results.where) for issue in found]
