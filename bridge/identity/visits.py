"""A patient's visits over time: which one a result belongs to, and which are one stay."""

from datetime import date

from bridge.facts import VisitUpdate
from bridge.identity.records import MAX_LINKS, Patient, RecordCache, Visit
from chart.clock import DAY_MS, HOUR_MS, to_datetime
from chart.events import AdtAction, CareSetting
from chart.messages import MAX_AGE, MAX_AHEAD_MS, EncounterMessage, ObservationMessage

Event = ObservationMessage | EncounterMessage

MAX_VISITS = 32
AFTER_DISCHARGE_MS = 2 * HOUR_MS  # discharge times are often backdated
ADMISSION_GAP_MS = 12 * HOUR_MS  # from leaving the emergency department to reaching a ward
SAME_STAY_MS = 2 * DAY_MS  # a visit with no news for longer is not taken to run into the next
_MAX_HASHES = 16
_RANKS = {"inpatient": 2, "emergency": 2, None: 1, "other": 1, "outpatient": 1, "planned": 0}


class Visits:
    def __init__(self, records: RecordCache, events: list[Event], received_ms: int) -> None:
        self._records, self._events, self._received_ms = records, events, received_ms

    def of(self, patient: Patient) -> list[Visit]:
        self._records.load((Visit, name) for name in patient.visits)
        return [visit for name in patient.visits if (visit := self._records.get(Visit, name))]

    def owner(self, visit: Visit) -> Patient | None:
        patient = self._records.get(Patient, visit.patient) if visit.patient else None
        return patient and self._records.survivor(patient)

    def assign(self, visit: Visit, patient: Patient) -> None:
        if (former := self.owner(visit)) and visit.encounter_id in former.visits:
            former.visits.remove(visit.encounter_id)
        visit.patient = patient.patient_id
        patient.visits.append(visit.encounter_id)
        if len(patient.visits) > MAX_VISITS:
            ranked = sorted(self.of(patient), key=lambda v: (_in_a_bed(v), v.last_ms))
            patient.visits = [kept.encounter_id for kept in ranked[-MAX_VISITS:]]

    def at(self, patient: Patient, time_ms: int) -> Visit | None:
        """The visit that a patient was in at a time, or else is in now."""
        best, best_rank = None, None
        for visit in self.of(patient):
            expected = visit.patient_class == "planned" and not visit.admitted
            ended = None if visit.members and self.goes_on_without(visit) else visit.ended
            if visit.merged_into or ended == "cancel" or expected:
                continue
            began = visit.start_ms <= time_ms
            if ended:
                end_ms = visit.status_ms or visit.last_ms
                if not began or time_ms > end_ms + AFTER_DISCHARGE_MS:
                    continue
                fit = 2 if time_ms <= end_ms else 0
            else:
                fit = 2 if began else 1
            rank = (not visit.provisional, fit, _RANKS[visit.patient_class], visit.start_ms)
            if best_rank is None or rank > best_rank:
                best, best_rank = visit, rank
        return best

    def join_neighbours(self, visit: Visit, time_ms: int, from_outpatient: bool = False) -> None:
        """Make one stay of a visit, the results that awaited it, and the emergency before it."""
        patient = self.owner(visit)
        if patient is None or visit.provisional or visit.ended == "cancel":
            return
        for other in self.of(patient):
            if other is visit or other.ended == "cancel":
                continue
            if other.provisional:
                if visit.patient_class != "planned" and _overlap(other, visit):
                    self.merge(other, visit, time_ms)
            elif _leads_to(other, visit):
                self.merge(other, visit, time_ms)
            elif _leads_to(visit, other):
                self.merge(visit, other, time_ms)
            elif from_outpatient and not other.ended and other.last_ms >= time_ms - SAME_STAY_MS:
                self.merge(other, visit, time_ms)

    def merge(self, source: Visit, target: Visit, time_ms: int, retire: bool = False) -> None:
        target = self._records.survivor(target)
        if source.merged_into or source is target:
            return
        source.merged_into = target.encounter_id
        if not (retire or source.provisional):
            target.members = [*target.members, source.encounter_id, *source.members][-MAX_VISITS:]
        target.start_ms = min(target.start_ms, source.start_ms)
        time = to_datetime(time_ms)
        self._events.append(
            EncounterMessage(
                encounter_id=source.encounter_id,
                time=time,
                action="merge",
                into=target.encounter_id,
            )
        )
        if source.emergency_ms is not None:
            target.emergency_ms = max(source.emergency_ms, target.emergency_ms or 0)
            self.leave_emergency(target, time_ms)
        if source.outpatient_ms is not None:
            target.outpatient_ms = max(source.outpatient_ms, target.outpatient_ms or 0)
        self.settle_outpatient(target, time_ms)

    def care_setting(self, stay: Visit, time_ms: int) -> CareSetting | None:
        """The setting for an event of this time.

        `ward` is sent only once, to end an `emergency`: the bridge cannot tell a ward from
        intensive care, and must not overrule a sender that can.
        """
        if time_ms > self._received_ms + MAX_AHEAD_MS:  # the worker will refuse the event
            return None
        if stay.patient_class == "emergency":
            stay.emergency_ms = max(time_ms, stay.emergency_ms or time_ms)
            return "emergency"
        if _has_left_emergency(stay) and is_older(stay.emergency_ms, time_ms):
            stay.emergency_ms = None
            return "ward"
        return None

    def leave_emergency(self, stay: Visit, time_ms: int) -> None:
        """The newest setting by time stands, so a backdated admission needs an update after it."""
        if stay.emergency_ms is not None and _has_left_emergency(stay):
            time_ms = max(min(time_ms, self._received_ms), stay.emergency_ms + 1)
            self.send_update(stay, time_ms, "update")

    def _is_outpatient(self, stay: Visit) -> bool | None:
        """Nobody is paged for an outpatient, so a visit of the stay with a bed rules it out."""
        if stay.patient_class == "outpatient" and stay.members:
            members = (self._records.get(Visit, name) for name in stay.members)
            return not any(member and _in_a_bed(member) for member in members)
        if stay.patient_class in (None, "other", "planned") and stay.outpatient_ms is None:
            return None
        return stay.patient_class == "outpatient"

    def settle_outpatient(self, stay: Visit, time_ms: int) -> None:
        """Tell the worker of a change, after the last word: the newest by time stands."""
        if stay.outpatient_ms is None and stay.patient_class != "outpatient":
            return
        if self._is_outpatient(stay) != (stay.outpatient_ms is not None):
            time_ms = max(min(time_ms, self._received_ms), (stay.outpatient_ms or 0) + 1)
            self.send_update(stay, time_ms, "update")

    def _note_outpatient(self, stay: Visit, time_ms: int) -> bool | None:
        if outpatient := self._is_outpatient(stay):
            if time_ms <= self._received_ms + MAX_AHEAD_MS:
                stay.outpatient_ms = max(time_ms, stay.outpatient_ms or time_ms)
        elif is_older(stay.outpatient_ms, time_ms):
            stay.outpatient_ms = None
        return outpatient

    def merge_patients(self, source: Patient, target: Patient, time_ms: int) -> None:
        """One person had two records. If both are in hospital now, so are the two visits one."""
        ours, theirs = self.at(target, time_ms), self.at(source, time_ms)
        for visit in self.of(source):
            self.assign(visit, target)
        source.merged_into = target.patient_id
        target.ids = list(dict.fromkeys(target.ids + source.ids))[:MAX_LINKS]
        target.born, target.sex = target.born or source.born, target.sex or source.sex
        if ours and theirs and not (ours.ended or theirs.ended):
            if ours.provisional or (_in_a_bed(theirs) and not _in_a_bed(ours)):
                ours, theirs = theirs, ours
            self.merge(theirs, ours, time_ms)

    def change_status(self, visit: Visit, update: VisitUpdate) -> tuple[AdtAction, int] | None:
        """Note an admit, end or reopening; returns what its stay is to be told, and at what time.

        The worker goes by event time. A real change whose time is backdated to before the last
        one is therefore moved to just after it, and a resend or a straggler is dropped.
        """
        action, time_ms = update.action, update.time_ms
        if action == "in_progress":
            action = "reopen" if visit.ended else "admit"
        if action not in ("admit", "discharge", "reopen", "cancel"):
            return None
        ended = action if action in ("discharge", "cancel") else None
        if ended != visit.ended and visit.status_ms is not None:
            if update.message_hash in visit.message_hashes or is_older(
                update.recorded_ms, visit.recorded_ms
            ):
                return None
            newer = is_older(visit.recorded_ms, update.recorded_ms)
            backdated = visit.ended == "discharge" and time_ms <= visit.status_ms
            if action == "admit" and backdated and not newer:
                return None
            # A time far ahead was a typing error, which the worker refused.
            if update.recorded_ms is None or visit.status_ms <= update.recorded_ms + HOUR_MS:
                time_ms = max(time_ms, visit.status_ms + 1)
        if ended or visit.ended or visit.status_ms is None:
            visit.status_ms = time_ms
        if update.message_hash and update.message_hash not in visit.message_hashes:
            visit.message_hashes = [*visit.message_hashes, update.message_hash][-_MAX_HASHES:]
        if not is_older(update.recorded_ms, visit.recorded_ms):
            visit.recorded_ms = update.recorded_ms or visit.recorded_ms
        changed, visit.ended = ended != visit.ended, ended
        visit.admitted = visit.admitted or not ended
        if ended and self.goes_on_without(visit):
            return None
        if changed and (stay := self._records.survivor(visit)) is not visit:
            stay.ended, stay.status_ms = ended, time_ms
        return action, time_ms

    def goes_on_without(self, visit: Visit) -> bool:
        """Whether another visit of the same stay still holds the patient when this one ends."""
        stay = self._records.survivor(visit)
        members = [stay, *(self._records.get(Visit, name) for name in stay.members)]
        others = [other for other in members if other and other is not visit and not other.ended]
        if visit.ended == "cancel":
            return bool(others)
        if visit.patient_class == "inpatient":
            return False
        return any(other.patient_class == "inpatient" for other in others) or (
            visit is not stay and stay in others and visit.patient_class in ("outpatient", "other")
        )

    def send_update(
        self,
        visit: Visit,
        time_ms: int,
        action: AdtAction | None = None,
        ward: str | None = None,
        bed: str | None = None,
    ) -> str | None:
        """Tell the worker of an action, or else of a change of age, sex or patient, if any."""
        patient = self.owner(visit)
        age, sex, patient_id = None, None, None
        time = to_datetime(time_ms)
        if patient:
            age, sex, patient_id = _age(patient.born, time.date()), patient.sex, patient.patient_id
        told_age, told_sex, told_id = visit.last_sent or (None, None, patient_id)
        # A result from before the last birthday is no news.
        older = age is not None and told_age == age + 1 and time_ms < visit.last_ms
        if action or (told_sex, told_id) != (sex, patient_id) or (told_age != age and not older):
            self._events.append(
                EncounterMessage(
                    encounter_id=visit.encounter_id,
                    time=time,
                    action=action or "update",
                    age=age,
                    sex=sex,
                    patient_id=patient_id,
                    ward=ward,
                    bed=bed,
                    setting=self.care_setting(visit, time_ms),
                    outpatient=self._note_outpatient(visit, time_ms),
                )
            )
            told_age = age
        visit.last_sent = (told_age, sex, patient_id)
        return patient_id


def _age(born: date | None, day: date) -> int | None:
    """In whole years: a finer figure would give the birth date away."""
    if born is None:
        return None
    years = day.year - born.year - ((day.month, day.day) < (born.month, born.day))
    return years if 0 <= years <= MAX_AGE else None


def is_older(time_ms: int | None, than_ms: int | None) -> bool:
    return time_ms is not None and than_ms is not None and time_ms < than_ms


def _has_left_emergency(visit: Visit) -> bool:
    return visit.patient_class in ("inpatient", "outpatient", "other")


def _in_a_bed(visit: Visit) -> bool:
    return not visit.ended and visit.patient_class in ("inpatient", "emergency")


def _overlap(provisional: Visit, visit: Visit) -> bool:
    if visit.ended and provisional.last_ms > (visit.status_ms or visit.last_ms):
        return False
    return provisional.last_ms >= visit.start_ms - SAME_STAY_MS


def _leads_to(emergency: Visit, admission: Visit) -> bool:
    if emergency.patient_class != "emergency" or admission.patient_class != "inpatient":
        return False
    if emergency.start_ms > admission.start_ms:
        return False
    if emergency.ended:
        return admission.start_ms <= (emergency.status_ms or emergency.last_ms) + ADMISSION_GAP_MS
    return admission.start_ms <= emergency.last_ms + SAME_STAY_MS
