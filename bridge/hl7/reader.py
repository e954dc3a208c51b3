"""What an HL7 v2 message says: results, admissions, transfers, discharges and merges."""

from dataclasses import dataclass, field

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from bridge.facts import ParsedMessage, PatientUpdate, Subject, VisitAction, VisitUpdate
from bridge.hl7.message import Message, Segment, components, first, parse
from bridge.hl7.results import Order, read_order
from bridge.hl7.subjects import read_ids, read_subject
from bridge.site import Site
from bridge.times import Clock
from chart.errors import ParseIssue, UnusableError

_ABSENT: Segment = [""] * 50
_ACTIONS: dict[str, VisitAction] = {
    **dict.fromkeys(("A01", "A04"), "admit"),
    **dict.fromkeys(("A02", "A07", "A08", "A12", "A17", "A21", "A22"), "update"),
    **dict.fromkeys(("A35", "A41", "A42", "A44", "A45", "A49", "A50"), "update"),
    **dict.fromkeys(("A11", "A23"), "cancel"),
    "A03": "discharge",
    "A13": "reopen",
    "A06": "in_progress",
}
_PATIENT_MERGES = frozenset({"A18", "A30", "A34", "A36", "A39", "A40", "A47"})
_PERSON_UPDATES = frozenset({"A28", "A31"})
_REASSIGNMENTS = frozenset({"A44", "A45"})
_TRANSFERS = frozenset({"A02", "A06", "A07", "A17"})
_GARBLED = ParseIssue(
    "noted", "bad_encoding", "some bytes cannot be decoded: fill MSH-18, or set feed.encoding"
)
_NOT_PRODUCTION = ParseIssue(
    "noted", "not_production", "MSH-11 is not P: feed.production_only refuses such messages"
)


@dataclass(slots=True)
class _Patient:
    pid: Segment
    pv1: Segment
    mrg: Segment
    orders: list[Order] = field(default_factory=list)


def read_message(raw: bytes, site: Site, received_ms: int) -> ParsedMessage:
    """Raises UnusableError if the message as a whole cannot be used."""
    message = parse(raw, site)
    header, sender = message.header, message.sender
    parsed = ParsedMessage(message.sender_name)
    kind, event = (part.strip().upper() for part in components(header[9], 2))
    if kind not in ("ADT", "ORU", "OUL"):
        raise UnusableError("unsupported_type", "MSH-9 must be ADT, ORU or OUL")
    if first(header[11]).upper() not in ("P", ""):
        if sender.feed.production_only:
            raise UnusableError("unsupported_processing", "MSH-11 must be P")
        parsed.issues.append(_NOT_PRODUCTION)
    if message.garbled:
        parsed.issues.append(_GARBLED)
    clock = Clock(sender.time_zone, received_ms, parsed.issues, first(header[7]))
    evn, patients = _group(message.segments, specimen_first=kind == "OUL" and event != "R24")
    for number, patient in enumerate(patients, start=1):
        where = f"PID {number}"
        try:
            subject = read_subject(patient.pid, patient.pv1, sender, first(header[4]))
            if not (subject.patient or subject.visit or subject.account):
                raise UnusableError("no_subject", "PID-3, PID-18 and PV1-19 name nobody")
            if subject.born is None and first(patient.pid[7]):
                parsed.issues.append(ParseIssue("noted", "bad_birth_date", "PID-7 is not a date"))
            if kind == "ADT":
                adt = _Adt(event or first(evn[1]), evn, patient, message, clock)
                adt.read(subject, xxh3_64_intdigest(raw.strip()), parsed, where)
        except UnusableError as error:
            parsed.issues.append(ParseIssue("lost", error.reason, str(error), "", where))
            continue
        if not sender.feed.results_give_location:
            subject = replace(subject, ward=None, bed=None)
        for order in patient.orders:
            if order.results:
                read_order(order, subject, message, clock, parsed)
    return parsed


def _group(segments: list[Segment], specimen_first: bool) -> tuple[Segment, list[_Patient]]:
    """The EVN segment, and the others under the patient and the order that they belong to."""
    evn = orc = spm = _ABSENT
    patient = _Patient(_ABSENT, _ABSENT, _ABSENT)
    patients, order, count = [patient], None, 0
    for segment in segments:
        name = segment[0]
        if name == "OBX":
            if order is None:
                patient.orders.append(order := Order(_ABSENT, _ABSENT, spm))
            order.results.append((count := count + 1, segment))
        elif name == "OBR":
            patient.orders.append(order := Order(orc, segment, spm))
            orc = _ABSENT
        elif name == "PID":
            if patient.pid is not _ABSENT or patient.orders:
                patients.append(patient := _Patient(_ABSENT, _ABSENT, _ABSENT))
            patient.pid, order, orc, spm = segment, None, _ABSENT, _ABSENT
        elif name == "PV1" and patient.pv1 is _ABSENT:
            patient.pv1 = segment
        elif name == "ORC":
            if specimen_first and order and not order.results:
                order.orc = segment
            else:
                orc = segment
        elif name == "SPM":
            if specimen_first:
                spm, order = segment, None
            elif order and order.spm is _ABSENT:
                order.spm = segment
        elif name == "MRG":
            patient.mrg = segment
        elif name == "EVN":
            evn = segment
    return evn, patients


@dataclass(slots=True)
class _Adt:
    event: str
    evn: Segment
    patient: _Patient
    message: Message
    clock: Clock

    def read(self, subject: Subject, message_hash: int, parsed: ParsedMessage, where: str) -> None:
        event, mrg, sender = self.event, self.patient.mrg, self.message.sender
        if event not in _ACTIONS and event not in _PATIENT_MERGES | _PERSON_UPDATES:
            detail = "this ADT event changes nothing that is scored"
            parsed.issues.append(ParseIssue("skipped", "other_event", detail, f"ADT^{event[:3]}"))
            return
        recorded_ms = self.clock.read(first(self.evn[2]) or first(self.message.header[7]))
        if event in _PERSON_UPDATES:
            parsed.facts.append(PatientUpdate(subject, recorded_ms, (), where))
            return
        prior_visit = read_ids(mrg[5], sender)
        if event in _PATIENT_MERGES:
            prior = read_ids(mrg[1], sender) or read_ids(mrg[4], sender)
            if not (prior and subject.patient):
                raise UnusableError("bad_merge", "a merge needs a patient in MRG-1 and in PID-3")
            parsed.facts.append(PatientUpdate(subject, recorded_ms, prior, where))
            if not (prior_visit and subject.visit):
                return
        action = _ACTIONS.get(event, "update")
        start_ms = self.clock.try_read(first(self.patient.pv1[44]))
        end_ms = self.clock.try_read(first(self.patient.pv1[45]))
        time_ms = {"admit": start_ms, "discharge": end_ms}.get(action)
        if time_ms is None and (action in ("admit", "discharge") or event in _TRANSFERS):
            time_ms = self.clock.try_read(first(self.evn[6]))
        parsed.facts.append(
            VisitUpdate(
                subject,
                action,
                recorded_ms if time_ms is None else time_ms,
                recorded_ms,
                start_ms,
                end_ms,
                message_hash,
                replaces=prior_visit or read_ids(mrg[3], sender),
                from_outpatient=event == "A06",
                reassigned=event in _REASSIGNMENTS,
                where=where,
            )
        )
