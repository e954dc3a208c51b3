"""What a FHIR R4 resource or Bundle says."""

from collections.abc import Iterable
from typing import Any

from bridge.facts import Digest, Move, ParseIssue, Results, Subject
from bridge.fhir.entries import Entries, Entry
from bridge.fhir.findings import Findings
from bridge.fhir.people import read_encounter, read_patient
from bridge.fhir.resources import Encounter, Finding, Patient
from bridge.site import Site
from bridge.times import Clock
from chart.errors import UnusableError

_READING_ORDER = {"Patient": 0, "Encounter": 1}


def read_resources(
    resources: Iterable[tuple[str, Any]],
    site: Site,
    sender_name: str,
    received_ms: int,
    method: str = "",
) -> Digest:
    """Read parsed resources, each given with its place, as one document.

    With the method DELETE, each is a resource's relative URL instead.
    """
    sender = site.sender(sender_name)
    digest = Digest(sender_name)
    entries = Entries(sender, sender_name, digest.remarks)
    for where, resource in resources:
        if method == "DELETE":
            entries.add_deletion(resource, where)
        else:
            entries.add(resource, where, method)
    clock = Clock(sender.time_zone, received_ms, digest.remarks)
    findings = Findings(entries, sender.interpreter, clock, received_ms, digest)
    for entry in sorted(entries.all, key=_turn):
        content = entry.content
        try:
            if isinstance(content, Finding):
                findings.read(entry, content)
            elif isinstance(content, Patient):
                digest.facts += read_patient(entries, entry, content, received_ms)
            elif isinstance(content, Encounter):
                digest.facts += read_encounter(
                    entries, entry, content, clock, received_ms, digest.remarks
                )
            elif content is None and entry.kind == "Encounter":
                gone = Subject(visit=entries.ids(entry))
                digest.facts.append(Move(gone, "cancel", received_ms, None, where=entry.where))
            elif content is None:
                findings.withdraw(entry, Subject())
        except UnusableError as error:
            digest.remarks.append(ParseIssue("lost", error.reason, str(error), "", entry.where))
    findings.finish()
    digest.facts = [f for f in digest.facts if not isinstance(f, Results) or f.observations]
    return digest


def _turn(entry: Entry) -> tuple[int, str, str]:
    """Patients, then visits from the earliest, then results. A history lists the newest first."""
    content, start, updated = entry.content, "", ""
    if isinstance(content, Encounter):
        start = (content.period and content.period.start) or ""
    if isinstance(content, Encounter | Patient | Finding) and content.meta:
        updated = content.meta.last_updated or ""
    return _READING_ORDER.get(entry.kind, 2), start, updated
