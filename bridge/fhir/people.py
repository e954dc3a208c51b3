"""Patients and Encounters, as subjects and as news."""

from collections.abc import Iterator

from msgspec.structs import replace

from bridge.facts import PatientClass, PatientUpdate, Subject, VisitAction, VisitUpdate
from bridge.fhir.entries import Entries, Entry
from bridge.fhir.resources import Encounter, Location, Patient, Period, Placement, Reference
from bridge.times import Clock, parse_birth
from chart.errors import ParseIssue, UnusableError
from chart.events import Sex

_SEXES: dict[str | None, Sex] = {"female": "female", "male": "male", "other": "other"}
_CLASSES: dict[str, PatientClass] = {
    **dict.fromkeys(("IMP", "ACUTE", "NONAC", "OBSENC", "SS", "INPATIENT"), "inpatient"),
    **dict.fromkeys(("EMER", "EMERGENCY"), "emergency"),
    "PRENC": "planned",
}
_ACTIONS: dict[str | None, VisitAction] = {
    **dict.fromkeys(("arrived", "triaged", "in-progress", "onleave"), "in_progress"),
    **dict.fromkeys(("cancelled", "entered-in-error"), "cancel"),
    "finished": "discharge",
    "planned": "mention",
}
_WARD, _ROOM, _BED = "wa", "ro", "bd"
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
    clock: Clock,
    now_ms: int,
    issues: list[ParseIssue],
) -> Iterator[VisitUpdate]:
    action = _ACTIONS.get(encounter.status, "update")
    code = (encounter.patient_class and encounter.patient_class.code) or ""
    patient_class = _CLASSES.get(code.upper(), "other" if code else None)
    ward, bed, moved = _whereabouts(entries, entry, encounter)
    subject = replace(
        subject_of(entries, entry, encounter.subject, None),
        visit=entries.ids(entry),
        account=entries.account(encounter),
        patient_class="planned" if action == "mention" else patient_class,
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
        yield VisitUpdate(
            subject, "mention", now_ms, None, where=entry.where
        )  # its ids still count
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


def _whereabouts(
    entries: Entries, entry: Entry, encounter: Encounter
) -> tuple[str | None, str | None, str | None]:
    """The ward, the bed, and the time at which the patient got there."""
    reached = [p for p in encounter.location if p.status not in ("planned", "reserved")]
    current = [p for p in reached if p.status != "completed" and not (p.period and p.period.end)]
    names: dict[str | None, str] = {}
    since = None
    for placement in current or reached[-1:]:
        names |= _names(entries, entry, placement)
        since = (placement.period and placement.period.start) or since
    bed = "-".join(names[kind] for kind in (_ROOM, _BED) if kind in names)
    return names.get(_WARD) or names.get(None), bed or None, since


def _names(entries: Entries, entry: Entry, placement: Placement) -> dict[str | None, str]:
    """A place's name and those of the places that it is part of, by their kinds."""
    names: dict[str | None, str] = {}
    reference, concept = placement.location, placement.physical_type
    for _ in (_BED, _ROOM, _WARD):
        if reference is None:
            break
        found = entries.find(reference, entry)
        place = found.content if found and isinstance(found.content, Location) else Location()
        concept = concept or place.physical_type
        known = reference.identifier.value if reference.identifier else None
        name = (
            reference.display or place.name or known or (reference.reference or "").split("/")[-1]
        )
        if name:
            names.setdefault(next(iter(concept.codes), None) if concept else None, name)
        reference, concept = place.part_of, None
    return names
