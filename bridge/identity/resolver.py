"""From what a message says to the events of the input topics. It reads only the record cache."""

from collections.abc import Iterator

from bridge.facts import (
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
from bridge.identity.visits import Event, Visits
from chart.clock import DAY_MS, HOUR_MS, to_datetime
from chart.errors import ParseIssue, UnusableError
from chart.messages import MAX_TEXT_LENGTH, Observation, ObservationMessage

_PER_MESSAGE = 100  # observations: far enough below the worker's limits whatever their ids
_LONG_STAY_MS = 7 * DAY_MS


def resolve(parsed: ParsedMessage, records: RecordCache) -> list[Event]:
    """The events that a message amounts to. Adds to its issues, and changes the records."""
    resolver = _Resolver(records, parsed.issues)
    for fact in parsed.facts:
        try:
            if isinstance(fact, Results):
                resolver.results(fact)
            elif isinstance(fact, VisitUpdate):
                resolver.visit_update(fact)
            elif isinstance(fact, PatientUpdate):
                resolver.patient_update(fact)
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


class _Resolver:
    def __init__(self, records: RecordCache, issues: list[ParseIssue]) -> None:
        self.events: list[Event] = []
        self._records, self._issues = records, issues
        self._visits = Visits(records, self.events)
        self._lookup = Lookup(records, self._visits, issues)

    def results(self, fact: Results) -> None:
        subject, time_ms = fact.subject, fact.time_ms
        visit = self._visit_for_results(subject, time_ms)
        stay = self._records.survivor(visit)
        for known in (visit, stay):
            if time_ms >= known.last_ms + HOUR_MS:  # seldom, to spare the store a write each time
                known.last_ms = time_ms
        patient_id = self._visits.send_update(stay, time_ms)
        if fact.versions:
            self._follow_versions(fact, stay)
        ward, bed = self._place(subject, visit, stay)
        for start in range(0, len(fact.observations), _PER_MESSAGE):
            self.events.append(
                ObservationMessage(
                    encounter_id=stay.encounter_id,
                    time=to_datetime(time_ms),
                    patient_id=patient_id,
                    ward=ward,
                    bed=bed,
                    observations=fact.observations[start : start + _PER_MESSAGE],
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

    def _follow_versions(self, fact: Results, stay: Visit) -> None:
        """Make a result that comes again, with another time or patient, replace the first."""
        by_id: dict[str | None, list[Observation]] = {}
        for seen in fact.observations:
            by_id.setdefault(seen.id, []).append(seen)
        for version in {each.observation_id: each for each in fact.versions}.values():
            key = version.key or f"{stay.patient or stay.encounter_id}|{version.observation_id}"
            before = self._records.get(ResultRecord, key)
            own = by_id.get(version.observation_id, [])
            corrected = any(seen.status == "corrected" for seen in own)
            if before and (version.replaces or before.preliminary):
                former = self._stay_of(before)
                if former and former is not stay:
                    self._retract(former, before.time_ms, version)
                elif version.preliminary and not before.preliminary:
                    continue  # a straggler: the worker knows what replaced it
                elif before.corrected or before.time_ms != fact.time_ms:
                    corrected = True
                    for seen in own:
                        seen.status = "corrected" if seen.status == "final" else seen.status
            if version.key or (version.preliminary and not before) or before:
                preliminary = version.preliminary and (before is None or before.preliminary)
                self._records.put(
                    key, ResultRecord(stay.encounter_id, fact.time_ms, preliminary, corrected)
                )

    def retraction(self, fact: Retraction) -> None:
        before = self._records.get(ResultRecord, fact.version.key)
        if before and (stay := self._stay_of(before)):
            self._retract(stay, before.time_ms, fact.version)
        elif fact.subject.patient or fact.subject.visit:
            visit = self._visit_for_results(fact.subject, fact.time_ms)
            self._retract(self._records.survivor(visit), fact.time_ms, fact.version)
        else:
            detail = "the result to be retracted was never used"
            self._issues.append(ParseIssue("skipped", "unknown_result", detail, "", fact.where))

    def _stay_of(self, record: ResultRecord) -> Visit | None:
        visit = self._records.get(Visit, record.encounter_id)
        return visit and self._records.survivor(visit)

    def _retract(self, stay: Visit, time_ms: int, version: ResultVersion) -> None:
        struck = [Observation(id=version.observation_id, status="retracted")]
        self.events.append(
            ObservationMessage(
                encounter_id=stay.encounter_id, time=to_datetime(time_ms), observations=struck
            )
        )

    def visit_update(self, fact: VisitUpdate) -> None:
        subject = fact.subject
        patient = self._lookup.patient(subject, fact.time_ms, trusted=True)
        visit = self._visit_for_update(fact, patient)
        if visit is None:
            return
        had_news, was_open = visit.last_sent is not None, visit.admitted and not visit.ended
        visit.provisional = False
        visit.last_ms = max(visit.last_ms, fact.time_ms)
        if visit.patient_class != "inpatient" or fact.action != "admit":  # not undone by a resend
            visit.patient_class = subject.patient_class or visit.patient_class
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
                self._visits.merge(prior, visit, time_ms, retire=prior.patient_class != "emergency")
            if not priors:  # so that what still comes under the old number finds its way
                self._records.link(VisitIndex, visit, fact.replaces)
        for whole in self._lookup.known_visits(fact.part_of, patient):
            if whole.admitted:
                self._visits.merge(visit, whole, time_ms)
        self._visits.join_neighbours(visit, time_ms, fact.from_outpatient)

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
