"""Finding the patient and the visit that a message names, and opening records for new ones."""

from collections.abc import Sequence

from bridge.facts import Id, Subject
from bridge.identity.records import (
    Patient,
    PatientIndex,
    RecordCache,
    Visit,
    VisitIndex,
    contradict,
)
from bridge.identity.visits import Visits
from chart.clock import to_datetime
from chart.errors import ParseIssue, UnusableError

_SHARED_NUMBER = ParseIssue(
    "noted", "shared_visit_number", "another patient has this visit number: they are kept apart"
)
_NO_VISIT = ParseIssue(
    "noted", "no_visit", "no visit is named or open: results are scored under the patient's id"
)


class Lookup:
    def __init__(self, records: RecordCache, visits: Visits, issues: list[ParseIssue]) -> None:
        self._records, self._visits, self._issues = records, visits, issues

    def record_of(self, subject: Subject) -> Patient:
        """The record that the subject's ids lead to, which may since have been merged."""
        found = self._patients(subject)
        if found:
            return found[0]
        name = self._records.free_name(Patient, str(subject.patient[0]), subject.facility)
        patient = self._records.put(name, Patient(name, [], subject.facility))
        self._records.link(PatientIndex, patient, subject.patient)
        return patient

    def patient(self, subject: Subject, time_ms: int, trusted: bool) -> Patient | None:
        """The subject's surviving record. Only a `trusted` source changes what is known of it."""
        if not subject.patient:
            return None
        record, *others = self._patients(subject) or [self.record_of(subject)]
        patient = self._records.survivor(record)
        for other in others:  # known so far under separate ids, which this message connects
            other = self._records.survivor(other)
            if other is not patient and not _differ(other, patient):
                self._visits.merge_patients(other, patient, time_ms)
        self._records.link(PatientIndex, record, subject.patient)
        if trusted and record is patient:
            patient.born, patient.sex = subject.born or patient.born, subject.sex or patient.sex
        else:
            patient.born, patient.sex = patient.born or subject.born, patient.sex or subject.sex
        return patient

    def _patients(self, subject: Subject) -> list[Patient]:
        found: list[Patient] = []
        for position, wanted in enumerate(subject.patient):
            for known, name in self._records.named(PatientIndex, wanted.number):
                record = self._records.get(Patient, name)
                if record is None or any(record is each for each in found):
                    continue
                if _is_match(wanted, known, record, subject, primary=position == 0):
                    found.append(record)
        return found

    def known_visits(
        self, ids: Sequence[Id], patient: Patient | None, whoever_owns: bool = False
    ) -> list[Visit]:
        """The visits that these ids name, unless they are plainly someone else's."""
        found: list[Visit] = []
        for position, wanted in enumerate(ids):
            # The patient's own come first: some systems count each patient's visits from 1.
            own = self._visits.of(patient) if patient else []
            candidates = [(known, visit) for visit in own for known in visit.ids]
            for known, name in self._records.named(VisitIndex, wanted.number):
                if visit := self._records.get(Visit, name):
                    candidates.append((known, visit))
            for known, visit in candidates:
                if known.number != wanted.number or (position and contradict(ids, visit.ids)):
                    continue
                if self._is_same_visit(wanted, known, visit, patient, whoever_owns):
                    if not any(visit is each for each in found):
                        found.append(visit)
                    break
        return found

    def _is_same_visit(
        self, wanted: Id, known: Id, visit: Visit, patient: Patient | None, whoever_owns: bool
    ) -> bool:
        unqualified = (wanted.bare or known.bare) and wanted.logical == known.logical
        same = wanted.shares_authority(known)
        owner = self._visits.owner(visit)
        if owner is None or patient is None or whoever_owns:
            return same
        if owner is patient:
            return same or unqualified
        if contradict(owner.ids, patient.ids):
            if same:
                self._issues.append(_SHARED_NUMBER)
            return False
        if unqualified:  # a number that nobody vouches for needs the patient's to bear it out
            return not _differ(owner, patient) and any(
                ours.number == theirs.number and (ours.bare or theirs.bare)
                for ours in patient.ids
                for theirs in owner.ids
            )
        return same

    def visit(
        self, subject: Subject, patient: Patient | None, time_ms: int, reassigned: bool = False
    ) -> Visit | None:
        """The known visit that the subject names by number or account."""
        found = self.known_visits(subject.visit, patient, reassigned)
        if not found and subject.account:
            found = self._by_account(subject, subject.account, patient, reassigned)
        if not found:
            return None
        visit, *others = found
        for other in others:
            self._visits.merge(other, visit, time_ms, retire=True)
        owner = self._visits.owner(visit)
        if patient and owner is not patient:
            if owner is None or reassigned:
                self._visits.assign(visit, patient)
            elif not _differ(owner, patient):  # one visit, so one person under two systems' ids
                self._visits.merge_patients(patient, owner, time_ms)
        self._records.link(VisitIndex, visit, subject.visit)
        visit.account = visit.account or subject.account
        return visit

    def _by_account(
        self, subject: Subject, account: Id, patient: Patient | None, reassigned: bool
    ) -> list[Visit]:
        numbered_so = self.known_visits([account], patient, reassigned)
        if subject.visit:  # a new number: only a visit known by nothing but this account fits
            return [v for v in numbered_so if len(v.ids) == 1 and v.account and not v.ended]
        billed = [
            visit
            for visit in (self._visits.of(patient) if patient else [])
            if visit.account and visit.account.same_as(account)
        ]
        billed.sort(key=lambda visit: (not visit.ended, visit.start_ms), reverse=True)
        return billed[:1] or numbered_so

    def open_visit(
        self, subject: Subject, patient: Patient | None, time_ms: int, for_results: bool
    ) -> Visit:
        ids = subject.visit or ((subject.account,) if subject.account else ())
        if ids:
            name = str(ids[0])
        elif patient:
            name = f"{patient.patient_id}@{to_datetime(time_ms):%Y%m%dT%H%M}"
            if for_results:
                self._issues.append(_NO_VISIT)
        else:
            raise UnusableError("no_subject", "the message names no patient and no visit")
        name = self._records.free_name(Visit, name, (ids, patient and patient.patient_id))
        visit = self._records.put(name, Visit(name, [], time_ms, time_ms, account=subject.account))
        visit.provisional = for_results and not subject.visit
        self._records.link(VisitIndex, visit, ids)
        if patient:
            self._visits.assign(visit, patient)
        return visit


def _is_match(wanted: Id, known: Id, record: Patient, subject: Subject, primary: bool) -> bool:
    born_apart = bool(subject.born and record.born and subject.born != record.born)
    if not wanted.shares_authority(known):
        # A number sent without its authority needs the birth date to bear it out.
        unqualified = (wanted.bare or known.bare) and wanted.logical == known.logical
        return unqualified and subject.born is not None and subject.born == record.born
    if wanted.bare and born_apart and subject.facility != record.facility:
        return False
    # A lesser id, such as a national number, may be a placeholder that many patients share.
    return primary or not (born_apart or contradict(subject.patient, record.ids))


def _differ(one: Patient, other: Patient) -> bool:
    return contradict(one.ids, other.ids) or bool(
        one.born and other.born and one.born != other.born
    )
