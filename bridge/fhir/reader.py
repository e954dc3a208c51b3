"""What a FHIR R4 resource or Bundle says."""

from collections.abc import Iterable
from typing import Any

from bridge.facts import ParsedMessage, Results, Subject, VisitUpdate
from bridge.fhir.care import CareReader
from bridge.fhir.entries import Entries, Entry
from bridge.fhir.people import read_encounter, read_patient
from bridge.fhir.resources import (
    CareRecord,
    Encounter,
    MedicationAdministration,
    Patient,
    ResultResource,
    Specimen,
)
from bridge.fhir.results import ResultReader
from bridge.site import Site
from bridge.times import Clock
from chart.errors import ParseIssue, UnusableError

_READING_ORDER = {"Patient": 0, "Encounter": 1}


def read_resources(
    resources: Iterable[tuple[str, Any]],
    site: Site,
    sender_name: str,
    received_ms: int,
    method: str = "",
) -> ParsedMessage:
    """Read parsed resources, each given with its place, as one document.

    With the method DELETE, each is a resource's relative URL instead.
    """
    sender = site.sender(sender_name)
    parsed = ParsedMessage(sender_name, received_ms)
    entries = Entries(sender, sender_name, parsed.issues)
    for where, resource in resources:
        if method == "DELETE":
            entries.add_deletion(resource, where)
        else:
            entries.add(resource, where, method)
    clock = Clock(sender.time_zone, received_ms, parsed.issues)
    results = ResultReader(entries, sender.interpreter, clock, received_ms, parsed)
    care = CareReader(entries, sender.interpreter, clock, parsed)
    for entry in sorted(entries.all, key=_turn):
        content = entry.content
        try:
            if isinstance(content, ResultResource):
                if not care.result(entry, content) or entry.kind == "DiagnosticReport":
                    results.read(entry, content)
            elif isinstance(content, MedicationAdministration):
                care.administration(entry, content)
            elif isinstance(content, CareRecord):
                care.record(entry, content)
            elif isinstance(content, Specimen):
                care.specimen(entry, content)
            elif isinstance(content, Patient):
                parsed.facts += read_patient(entries, entry, content, received_ms)
            elif isinstance(content, Encounter):
                parsed.facts += read_encounter(
                    entries, entry, content, sender, clock, received_ms, parsed.issues
                )
            elif content is None and entry.kind == "Encounter":
                gone = Subject(visit=entries.ids(entry))
                parsed.facts.append(
                    VisitUpdate(gone, "cancel", received_ms, None, where=entry.where)
                )
            elif content is None and entry.kind == "Observation":
                results.retract(entry, Subject())
            elif content is None:
                care.retract(entry)
        except UnusableError as error:
            parsed.issues.append(ParseIssue("lost", error.reason, str(error), "", entry.where))
    results.finish()
    parsed.facts = [f for f in parsed.facts if not isinstance(f, Results) or f.observations]
    return parsed


def _turn(entry: Entry) -> tuple[int, str, str]:
    """Patients, then visits from the earliest, then results. A history lists the newest first."""
    content, start, updated = entry.content, "", ""
    if isinstance(content, Encounter):
        start = (content.period and content.period.start) or ""
    if content and content.meta:
        updated = content.meta.last_updated or ""
    return _READING_ORDER.get(entry.kind, 2), start, updated
