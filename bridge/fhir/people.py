"""Patients and Encounters, as subjects and as news."""

from collections.abc import Iterator

from msgspec.structs import replace

from bridge.facts import PatientClass, PatientUpdate, Subject, VisitAction, VisitUpdate
from bridge.fhir.entries import Entries, Entry
from bridge.fhir.locations import whereabouts
from bridge.fhir.resources import (
    MAX_CODINGS,
    Coding,
    Encounter,
    Patient,
    Period,
    Reference,
)
from bridge.site import Sender, class_in_ward
from bridge.times import Clock, parse_birth
from chart.errors import ParseIssue, UnusableError
from chart.events import Sex

_SEXES: dict[str | None, Sex] = {"female": "female", "male": "male", "other": "other"}
_ACTIONS: dict[str | None, VisitAction] = {
    **dict.fromkeys(("arrived", "triaged", "in-progress", "onleave"), "in_progress"),
    **dict.fromkeys(("cancelled", "entered-in-error"), "cancel"),
    "finished": "discharge",
    "planned": "mention",
}
_UNKNOWN_CLASS = ParseIssue(
    "noted", "unknown_class", "taken as a visit of no known kind: see feed.patient_classes"
)
_RECEIPT_TIME = ParseIssue(
    "noted", "receipt_time", "an Encounter with no time took that of its receipt"
)


def subject_of(
    entries: Entries, source: Entry, patient: Reference | None, encounter: Reference | None
) -> Subject:
    visit = entries.named_by(encounter, "Encounter", source)
    found = entries.find(encounter, source)
    if patient is None and found and isinstance(found.content, Encounter):
        patient, source = found.content.subject, found
    subject = Subject(entries.named_by(patient, "Patient", source), visit)
    found = entries.find(patient, source)
    if found and isinstance(found.content, Patient):
        return _with_demographics(subject, found.content)
    return subject


def _with_demographics(subject: Subject, patient: Patient) -> Subject:
    born = parse_birth((patient.birth_date or "")[:10])
    return replace(subject, born=born, sex=_SEXES.get(patient.gender))


def read_patient(
    entries: Entries, entry: Entry, patient: Patient, now_ms: int
) -> Iterator[PatientUpdate]:
    subject = _with_demographics(Subject(entries.ids(entry)), patient)
    if not subject.patient:
        return
    yield PatientUpdate(subject, now_ms, (), entry.where)
    for link in patient.link:
        if link.type in ("replaces", "replaced-by"):
            other = subject_of(entries, entry, link.other, None)
            old, new = (other, subject) if link.type == "replaces" else (subject, other)
            yield PatientUpdate(new, now_ms, old.patient, entry.where)


def read_encounter(
    entries: Entries,
    entry: Entry,
    encounter: Encounter,
    sender: Sender,
    clock: Clock,
    now_ms: int,
    issues: list[ParseIssue],
) -> Iterator[VisitUpdate]:
    action = _ACTIONS.get(encounter.status, "update")
    patient_class = _patient_class(encounter, sender)
    if patient_class is None and (stated := encounter.patient_class) and stated.code:
        item = f"{stated.code[:40]} {(stated.display or '')[:60]}".strip()
        issues.append(_UNKNOWN_CLASS._replace(item=item, where=entry.where))
        patient_class = "other"
    ward, bed, moved = whereabouts(entries, entry, encounter, sender.feed.location_parts, issues)
    subject = replace(
        subject_of(entries, entry, encounter.subject, None),
        visit=entries.ids(entry),
        account=entries.account(encounter),
        patient_class="planned" if action == "mention" else class_in_ward(patient_class, ward),
        ward=ward,
        bed=bed,
    )
    part_of = entries.named_by(encounter.part_of, "Encounter", entry)
    recorded_ms = clock.try_read(encounter.meta.last_updated if encounter.meta else None)
    period = encounter.period or Period()
    try:
        start_ms, end_ms = (clock.read(t) if t else None for t in (period.start, period.end))
    except UnusableError as error:
        issues.append(ParseIssue("lost", error.reason, str(error), "", entry.where))
        # Its ids still count.
        yield VisitUpdate(subject, "mention", now_ms, None, where=entry.where)
        return
    time_ms = max(filter(None, (recorded_ms, clock.try_read(moved), start_ms)), default=None)
    if action == "discharge":
        # An end given as a bare date may seem to come before the start.
        time_ms = max(end_ms, start_ms or end_ms) if end_ms else recorded_ms
    elif action == "cancel":
        time_ms = recorded_ms or max(now_ms, start_ms or now_ms)
    if time_ms is None:
        issues.append(_RECEIPT_TIME)
        time_ms = now_ms
    if action == "discharge" and start_ms is not None and start_ms <= time_ms:
        yield VisitUpdate(
            subject, "admit", start_ms, None, start_ms, ends_next=True, where=entry.where
        )
    untimed = recorded_ms is None and moved is None
    yield VisitUpdate(
        subject,
        action,
        time_ms,
        recorded_ms,
        start_ms,
        part_of=part_of,
        changed_ms=max(now_ms, time_ms) if untimed else None,
        where=entry.where,
    )


def _patient_class(encounter: Encounter, sender: Sender) -> PatientClass | None:
    stated = encounter.patient_class or Coding()
    if found := sender.patient_class((stated.code or "", stated.display or "")):
        return found
    # Epic calls the class of every hospital visit Admission, and gives the real one as a type.
    types = {sender.patient_class(each.texts) for each in encounter.type[:MAX_CODINGS]}
    order: tuple[PatientClass, ...] = ("inpatient", "emergency", "outpatient", "other")
    if found := next((each for each in order if each in types), None):
        return found
    return "inpatient" if (stated.display or "").lower() == "admission" else None
