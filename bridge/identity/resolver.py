"""From what a message says to the events of the input topics. It reads only the record cache."""

from collections.abc import Iterator

from bridge.care import ending
from bridge.facts import (
    Cancellation,
    OrderUpdate,
    ParsedMessage,
    PatientUpdate,
    Results,
    ResultVersion,
    Retraction,
    Subject,
    VisitUpdate,
)
from bridge.identity.lookup import Lookup
from bridge.identity.records import (
    Key,
    Patient,
    PatientIndex,
    RecordCache,
    ResultRecord,
    Visit,
    VisitIndex,
)
from bridge.identity.versions import Versions
from bridge.identity.visits import Event, Visits, is_older
from chart.clock import DAY_MS, HOUR_MS, to_datetime
from chart.errors import ParseIssue, UnusableError
from chart.messages import MAX_TEXT_LENGTH, Observation, ObservationMessage
from chart.orders import CULTURES

_PER_MESSAGE = 100  # observations: far enough below the worker's limits whatever their ids
_LONG_STAY_MS = 7 * DAY_MS


def resolve(parsed: ParsedMessage, records: RecordCache) -> list[Event]:
    """The events that a message amounts to. Adds to its issues, and changes the records."""
    resolver = _Resolver(records, parsed)
    for fact in parsed.facts:
        try:
            if isinstance(fact, Results):
                resolver.results(fact)
            elif isinstance(fact, VisitUpdate):
                resolver.visit_update(fact)
            elif isinstance(fact, PatientUpdate):
                resolver.patient_update(fact)
            elif isinstance(fact, Cancellation):
                resolver.cancellation(fact)
            elif isinstance(fact, OrderUpdate):
                resolver.order_update(fact)
            else:
                resolver.retraction(fact)
        except UnusableError as error:
            parsed.issues.append(ParseIssue("lost", error.reason, str(error), "", fact.where))
    return resolver.events


def first_keys(parsed: ParsedMessage) -> Iterator[Key]:
    """Records that resolving is sure to ask for."""
    for fact in parsed.facts:
        yield from ((PatientIndex, known.number) for known in fact.subject.patient)
        yield from ((VisitIndex, known.number) for known in fact.subject.visit)
        if isinstance(fact, Results):
            yield from ((ResultRecord, version.key) for version in fact.versions if version.key)
        elif isinstance(fact, Retraction) and fact.version.key:
            yield ResultRecord, fact.version.key


class _Resolver:
    def __init__(self, records: RecordCache, parsed: ParsedMessage) -> None:
        self.events: list[Event] = []
        self._records, self._issues = records, parsed.issues
        self._received_ms = parsed.received_ms
        self._visits = Visits(records, self.events, parsed.received_ms)
        self._versions = Versions(records, self.events)
        self._lookup = Lookup(records, self._visits, parsed.issues)

    def results(self, fact: Results) -> None:
        subject, time_ms = fact.subject, fact.time_ms
        visit = self._visit_for_results(subject, time_ms)
        stay = self._records.survivor(visit)
        for known in (visit, stay):
            if time_ms >= known.last_ms + HOUR_MS:  # seldom, to spare the store a write each time
                known.last_ms = time_ms
        # Results tell of an admission too, where no ADT message does.
        admitted = subject.patient_class == "inpatient" and (
            is_older(visit.emergency_ms, time_ms) or visit.patient_class == "outpatient"
        )
        came_in = subject.patient_class == "emergency" and visit.patient_class == "outpatient"
        if admitted or came_in or visit.patient_class is None:
            visit.patient_class = subject.patient_class
        patient_id = self._visits.send_update(stay, time_ms)
        self._visits.settle_outpatient(stay, time_ms)
        observations = self._versions.follow(fact, stay) if fact.versions else fact.observations
        ward, bed = self._place(subject, visit, stay)
        for start in range(0, len(observations), _PER_MESSAGE):
            self.events.append(
                ObservationMessage(
                    encounter_id=stay.encounter_id,
                    time=to_datetime(time_ms),
                    patient_id=patient_id,
                    ward=ward,
                    bed=bed,
                    setting=self._visits.care_setting(stay, time_ms),
                    observations=observations[start : start + _PER_MESSAGE],
                )
            )

    def _visit_for_results(self, subject: Subject, time_ms: int) -> Visit:
        patient = self._lookup.patient(subject, time_ms, trusted=False)
        if visit := self._lookup.visit(subject, patient, time_ms):
            return visit
        if patient and all(known.logical for known in subject.visit):
            # An Encounter that was never sent may be a visit known by its number alone.
            visit = self._visits.at(patient, time_ms)
            if visit and not subject.visit:
                return visit
            current = visit and visit.admitted and not visit.ended
            if visit and current and not any(known.logical for known in visit.ids):
                return visit
        visit = self._lookup.open_visit(subject, patient, time_ms, for_results=True)
        visit.patient_class = subject.patient_class
        self._visits.join_neighbours(visit, time_ms)
        return visit

    def retraction(self, fact: Retraction) -> None:
        if self._versions.retract_if_known(fact) or fact.if_sent:
            return
        if fact.subject.patient or fact.subject.visit:
            stay = self._records.survivor(self._visit_for_results(fact.subject, fact.time_ms))
            self._versions.send_retraction(stay, fact.time_ms, [fact.version.observation_id])
        else:
            detail = "the result to be retracted was never used"
            self._issues.append(ParseIssue("skipped", "unknown_result", detail, "", fact.where))

    def cancellation(self, fact: Cancellation) -> None:
        if owner := self._owner_of_orders(fact.subject, fact.time_ms):
            self._versions.cancel(fact, owner)

    def order_update(self, fact: OrderUpdate) -> None:
        subject, time_ms, key = fact.subject, fact.time_ms, fact.order
        if fact.event == "placed":
            stay = self._records.survivor(self._visit_for_results(subject, time_ms))
            self._versions.remember(key, fact.care, stay)
            return
        owner = self._owner_of_orders(subject, time_ms)
        care = self._versions.recall(key, owner) if owner else None
        if care and care.kind in CULTURES and fact.event == "collected":
            taken = Observation(care.kind, 1.0, id=key, text=care.text)
            self.results(Results(subject, time_ms, [taken], [ResultVersion(key, key)]))
        elif care and care.kind == "ComfortCare" and fact.event == "ended":
            self.results(Results(subject, time_ms, [ending(care.kind)]))

    def _owner_of_orders(self, subject: Subject, time_ms: int) -> str | None:
        patient = self._lookup.patient(subject, time_ms, trusted=False)
        if visit := self._lookup.visit(subject, patient, time_ms):
            stay = self._records.survivor(visit)
            return stay.patient or stay.encounter_id
        return patient.patient_id if patient else None

    def visit_update(self, fact: VisitUpdate) -> None:
        subject = fact.subject
        patient = self._lookup.patient(subject, fact.time_ms, trusted=True)
        visit = self._visit_for_update(fact, patient)
        if visit is None:
            return
        had_news, was_open = visit.last_sent is not None, visit.admitted and not visit.ended
        visit.provisional = False
        visit.last_ms = max(visit.last_ms, fact.time_ms)
        resent = visit.patient_class == "inpatient" and fact.action == "admit"
        if subject.patient_class and not (resent or is_older(fact.recorded_ms, visit.class_ms)):
            # One who is kept for observation after an emergency is an outpatient only on the bill.
            kept = visit.patient_class in ("emergency", "other")
            in_name_only = kept and subject.patient_class == "outpatient"
            visit.patient_class = "other" if in_name_only else subject.patient_class
            visit.class_ms = min(fact.recorded_ms or 0, self._received_ms) or visit.class_ms
        if fact.start_ms is not None and not visit.members:
            visit.start_ms = fact.start_ms
        action, time_ms = self._visits.change_status(visit, fact) or (None, fact.time_ms)
        if fact.action == "update" or (fact.action == "in_progress" and action and was_open):
            action, time_ms = "update", fact.changed_ms or fact.time_ms
        elif fact.action == "in_progress" and action == "admit" and fact.start_ms is not None:
            time_ms = fact.start_ms
        stay = self._records.survivor(visit)
        place = self._place(subject, visit, stay)
        if action:
            self._visits.send_update(stay, time_ms, action, *place)
        self._visits.leave_emergency(stay, time_ms)
        self._visits.settle_outpatient(stay, time_ms)
        self._follow_code_status(fact, stay)
        if fact.ends_next:
            return
        count = len(self.events)
        self._join(fact, visit, patient)
        # An admit is often backdated. Its place must still outrank what came before it, and the
        # worker must learn the age and ward of a stay that began too long ago to be accepted.
        told_ms = fact.changed_ms or max(fact.time_ms, fact.recorded_ms or 0)
        outranked = any(place) and (had_news or len(self.events) > count)
        if action == "admit" and told_ms > time_ms + (0 if outranked else _LONG_STAY_MS):
            self._visits.send_update(stay, told_ms, "update", *place)

    def _follow_code_status(self, fact: VisitUpdate, stay: Visit) -> None:
        """Every ADT message repeats it. Only a change is news, or it would overrule an order."""
        if fact.comfort_care is None or fact.comfort_care == stay.comfort_care:
            return
        stay.comfort_care = fact.comfort_care
        seen = Observation("ComfortCare", 1.0) if fact.comfort_care else ending("ComfortCare")
        time = to_datetime(fact.recorded_ms or fact.time_ms)
        self.events.append(
            ObservationMessage(encounter_id=stay.encounter_id, time=time, observations=[seen])
        )

    def _visit_for_update(self, fact: VisitUpdate, patient: Patient | None) -> Visit | None:
        subject, time_ms = fact.subject, fact.time_ms
        if visit := self._lookup.visit(subject, patient, time_ms, fact.reassigned):
            return visit
        if patient and not (subject.visit or subject.account):
            visit = self._visits.at(patient, time_ms)
            if fact.action == "reopen" or visit is None:
                stamped = [
                    v for v in self._visits.of(patient) if fact.message_hash in v.message_hashes
                ]
                ended = [v for v in self._visits.of(patient) if v.ended and fact.action == "reopen"]
                visit = max(stamped or ended, key=lambda v: v.last_ms, default=visit)
            if fact.action != "admit" or (
                visit and (not visit.ended or fact.message_hash in visit.message_hashes)
            ):
                if visit is None:
                    detail = "no visit is named, and the patient has none open"
                    self._issues.append(ParseIssue("skipped", "no_visit", detail, "", fact.where))
                return visit
        visit = self._lookup.open_visit(subject, patient, time_ms, for_results=False)
        if fact.action == "update" and fact.end_ms is not None and fact.end_ms <= time_ms:
            # News of a visit long over, such as its billing, must not draw new results to it.
            visit.ended, visit.status_ms = "discharge", fact.end_ms
        return visit

    def _join(self, fact: VisitUpdate, visit: Visit, patient: Patient | None) -> None:
        time_ms = fact.time_ms
        if fact.replaces:
            priors = self._lookup.known_visits(fact.replaces, patient, fact.reassigned)
            for prior in priors:
                self._renumber(prior, visit, time_ms)
            if not priors:  # so that what still comes under the old number finds its way
                self._records.link(VisitIndex, visit, fact.replaces)
        for whole in self._lookup.known_visits(fact.part_of, patient):
            if whole.admitted:
                self._visits.merge(visit, whole, time_ms)
        self._visits.join_neighbours(visit, time_ms, fact.from_outpatient)

    def _renumber(self, prior: Visit, visit: Visit, time_ms: int) -> None:
        stay = self._records.survivor(visit)
        is_live = not (prior.ended or prior.merged_into) and prior is not stay
        if is_live and stay.ended and is_older(stay.status_ms, prior.last_ms):
            # The patient has been seen since that visit ended, and must not be silenced by it.
            stay.ended, stay.status_ms = None, max(time_ms, (stay.status_ms or 0) + 1)
            self._visits.send_update(stay, stay.status_ms, "reopen")
        self._visits.merge(prior, visit, time_ms, retire=prior.patient_class != "emergency")

    def _place(self, subject: Subject, visit: Visit, stay: Visit) -> tuple[str | None, str | None]:
        if (
            visit is not stay
            and (visit.ended or visit.patient_class == "emergency")
            and not stay.ended
        ):
            return None, None  # late news of the emergency visit does not move the patient back
        ward, bed = subject.ward, subject.bed
        return ward and ward[:MAX_TEXT_LENGTH], bed and bed[:MAX_TEXT_LENGTH]

    def patient_update(self, fact: PatientUpdate) -> None:
        subject, time_ms = fact.subject, fact.time_ms
        if not subject.patient:
            raise UnusableError("no_subject", "the patient has no id")
        prior = None
        if fact.replaces:
            if fact.replaces[0].same_as(subject.patient[0]):
                raise UnusableError("bad_merge", "a patient cannot be merged into itself")
            prior = self._lookup.record_of(Subject(fact.replaces, facility=subject.facility))
            named = self._lookup.record_of(subject)
            if named is not prior and self._records.survivor(named) is prior:
                raise UnusableError(
                    "bad_merge", "the reverse merge was made: this would be a cycle"
                )
        patient = self._lookup.patient(subject, time_ms, trusted=True)
        assert patient is not None
        if prior and (prior := self._records.survivor(prior)) is not patient:
            self._visits.merge_patients(prior, patient, time_ms)
        for visit in self._visits.of(patient):
            if not (visit.merged_into or visit.ended) and visit.last_sent:
                self._visits.send_update(visit, max(time_ms, visit.last_ms))
