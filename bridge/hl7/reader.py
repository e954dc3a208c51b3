"""What an HL7 v2 message says: results, care, admissions, transfers, discharges and merges."""

from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from bridge.care import OTHER_ORDER
from bridge.facts import ParsedMessage, PatientUpdate, Results, Subject, VisitAction, VisitUpdate
from bridge.hl7.doses import DoseReader
from bridge.hl7.message import ABSENT, PHARMACY, Message, Segment, components, first, parse
from bridge.hl7.orders import Order, coded_texts, read_codings
from bridge.hl7.requests import RequestReader
from bridge.hl7.results import OrderReader
from bridge.hl7.subjects import read_ids, read_subject
from bridge.site import Site
from bridge.times import Clock
from chart.clock import to_datetime
from chart.errors import ParseIssue, UnusableError
from chart.events import Status
from chart.messages import Observation
from chart.orders import means_comfort_care

_ORDER_TYPES = ("ORM", "OML", "OMG")
_CARE_TYPES = ("RAS", *_ORDER_TYPES)
_TYPES = ("ADT", "ORU", "OUL", *_CARE_TYPES)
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
_EVENTS = _PATIENT_MERGES | _PERSON_UPDATES | set(_ACTIONS)
_REASSIGNMENTS = frozenset({"A44", "A45"})
_TRANSFERS = frozenset({"A02", "A06", "A07", "A17"})
_BY_AMBULANCE = dict.fromkeys("AH", 1.0) | dict.fromkeys("CFPO", 0.0)  # HL7 table 0430
_GARBLED = ParseIssue(
    "noted", "bad_encoding", "some bytes cannot be decoded: fill MSH-18, or set feed.encoding"
)
_NOT_PRODUCTION = ParseIssue(
    "noted", "not_production", "MSH-11 is not P: feed.production_only refuses such messages"
)


@dataclass(slots=True)
class _Patient:
    """One patient and visit of a message."""

    segments: dict[str, Segment]  # PID, PV1, MRG and the like, by name
    orders: list[Order] = field(default_factory=list)
    pharmacy: list[Segment] = field(default_factory=list)

    @property
    def has_orders(self) -> bool:
        return bool(self.orders) or any(segment[0] == "RXA" for segment in self.pharmacy)


def read_message(
    raw: bytes, site: Site, received_ms: int, encoding: str | None = None
) -> ParsedMessage:
    """Raises UnusableError if the message as a whole cannot be used."""
    message = parse(raw, site, encoding)
    header, sender = message.header, message.sender
    parsed = ParsedMessage(message.sender_name, received_ms)
    kind, event = _type_and_event(header[9])
    if not kind:
        raise UnusableError("no_type", "MSH-9 must give the message's type")
    if kind not in _TYPES:  # to refuse it would block a sender that retries
        detail = f"only {', '.join(_TYPES)} messages are read"
        parsed.issues.append(ParseIssue("skipped", "other_type", detail, kind[:3]))
        return parsed
    if first(header[11]).upper() not in ("P", ""):
        if sender.feed.production_only:
            raise UnusableError("unsupported_processing", "MSH-11 must be P")
        parsed.issues.append(_NOT_PRODUCTION)
    if message.garbled:
        parsed.issues.append(_GARBLED)
    clock = Clock(sender.time_zone, received_ms, parsed.issues, first(header[7]))
    evn, patients = _group(message.segments, kind, event)
    if kind in _CARE_TYPES and not (patients := [p for p in patients if p.has_orders]):
        parsed.issues.append(OTHER_ORDER._replace(item=kind))
    for number, patient in enumerate(patients, start=1):
        where = f"PID {number}"
        try:
            subject = read_subject(patient.segments, sender, first(header[4]))
            if not (subject.patient or subject.visit or subject.account):
                raise UnusableError("no_subject", "PID-3, PID-18 and PV1-19 name nobody")
            if subject.born is None and first(patient.segments.get("PID", ABSENT)[7]):
                parsed.issues.append(ParseIssue("noted", "bad_birth_date", "PID-7 is not a date"))
            if kind == "ADT":
                adt = _Adt(event or first(evn[1]), evn, patient, message, clock)
                adt.read(subject, xxh3_64_intdigest(raw.strip()), parsed, where)
        except UnusableError as error:
            parsed.issues.append(ParseIssue("lost", error.reason, str(error), "", where))
            continue
        if not sender.feed.results_give_location:
            subject = replace(subject, ward=None, bed=None)
        if kind == "RAS":
            DoseReader(subject, message, clock, parsed).read(patient.pharmacy)
        for order in patient.orders:
            _read_order(order, kind, subject, message, clock, parsed)
    return parsed


@lru_cache(maxsize=256)
def _type_and_event(field: str) -> tuple[str, str]:
    kind, event = components(field, 2)
    return kind.strip().upper(), event.strip().upper()


def _read_order(
    order: Order, kind: str, subject: Subject, message: Message, clock: Clock, parsed: ParsedMessage
) -> None:
    interpreter, is_result = message.sender.interpreter, kind not in _CARE_TYPES
    if not is_result or interpreter.order(read_codings(order.obr[4])):
        RequestReader(order, subject, message, clock, parsed).read(is_result)
    if not is_result:  # the values quoted in an order are old, but for the code status that it sets
        asked = ((number, obx, read_codings(obx[3])) for number, obx in order.results)
        order.results = [
            (n, obx) for n, obx, c in asked if "ComfortCare" in interpreter.names((c,))
        ]
        if order.has_ended:
            order.results = []
    if is_result or order.results:
        OrderReader(order, subject, message, clock, parsed).read()


def _group(segments: list[Segment], kind: str, event: str) -> tuple[Segment, list[_Patient]]:
    """The EVN segment, and the others under the patient and the order that they belong to."""
    evn = orc = spm = ABSENT
    specimen_first = (kind == "OUL" and event != "R24") or event in ("O33", "O35")
    is_order = kind in _ORDER_TYPES
    patient = _Patient({})
    patients, order, count = [patient], None, 0
    for segment in segments:
        name = segment[0]
        if name == "OBX":
            if order is None:
                patient.orders.append(order := Order(ABSENT, ABSENT, spm))
            order.results.append((count := count + 1, segment))
        elif kind == "RAS" and name in PHARMACY:
            patient.pharmacy.append(segment)
        elif is_order and name == "ORC":  # here an order may have no OBR
            patient.orders.append(order := Order(segment, ABSENT, spm))
        elif is_order and name == "OBR" and order and order.obr is ABSENT:
            order.obr = segment
        elif name == "TQ1" and order:
            order.tq1 = segment
        elif name == "OBR":
            patient.orders.append(order := Order(orc, segment, spm))
            orc = ABSENT
        elif name == "PID":
            if "PID" in patient.segments or patient.orders or patient.pharmacy:
                patients.append(patient := _Patient({}))
            patient.segments["PID"], order, orc, spm = segment, None, ABSENT, ABSENT
        elif name == "ORC":
            if specimen_first and order and not order.results:
                order.orc = segment
            else:
                orc = segment
        elif name == "SPM":
            if specimen_first:
                spm, order = segment, None
            elif order and order.spm is ABSENT:
                order.spm = segment
        elif name == "EVN":
            evn = segment
        elif name in ("MRG", "PV1") and name in patient.segments and _lists_pairs(patient, kind):
            pid = patient.segments.get("PID", ABSENT)
            patients.append(patient := _Patient({"PID": pid, name: segment}))
        else:
            patient.segments.setdefault(name, segment)
    return evn, patients


def _lists_pairs(patient: _Patient, kind: str) -> bool:
    """A merge or a move may repeat MRG and PV1 under one PID. Each pair stands alone."""
    return kind == "ADT" and "MRG" in patient.segments


@dataclass(slots=True)
class _Adt:
    event: str
    evn: Segment
    patient: _Patient
    message: Message
    clock: Clock

    def read(self, subject: Subject, message_hash: int, parsed: ParsedMessage, where: str) -> None:
        event, sender = self.event, self.message.sender
        mrg, pv1, pv2 = [self.patient.segments.get(name, ABSENT) for name in ("MRG", "PV1", "PV2")]
        if event not in _EVENTS:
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
        if event in _REASSIGNMENTS and not subject.visit:  # it keeps its number
            subject = replace(subject, visit=prior_visit)
        action = _ACTIONS.get(event, "update")
        start_ms = self.clock.try_read(first(pv1[44]))
        end_ms = self.clock.try_read(first(pv1[45]))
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
                comfort_care=self._comfort_care(),
                where=where,
            )
        )
        by_ambulance = _BY_AMBULANCE.get(first(pv2[38]).upper())
        arrival_ms = start_ms or ((time_ms or recorded_ms) if action == "admit" else None)
        if by_ambulance is not None and arrival_ms and subject.patient_class == "emergency":
            # Every later message repeats it, and may put it right.
            status: Status = "final" if action == "admit" else "corrected"
            issued = to_datetime(recorded_ms)
            seen = Observation("Ambulance", by_ambulance, status=status, issued=issued)
            then = replace(subject, ward=None, bed=None)  # the place is that of now
            parsed.facts.append(Results(then, arrival_ms, [seen], [], where))

    def _comfort_care(self) -> bool | None:
        name, number, component = self.message.sender.feed.code_status
        if not (stated := self.patient.segments.get(name, ABSENT)[number]):
            return None
        if component > 1:
            stated = components(stated, component)[-1]
        texts = [text for each in stated.split("~")[:8] for text in coded_texts(each)]
        return means_comfort_care(self.message.sender, texts)
