"""An encounter: where it stands, which is stored, and its chart, which history rebuilds."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Literal

from msgspec import Struct, field

from alerts.care import Care
from alerts.episode import LAPSE_HOURS, Episode
from alerts.record import Alert, ClearReason
from alerts.screen import Baselines
from alerts.site import fold_ward
from chart.chart import Chart
from chart.clock import HOUR_MS, to_ms
from chart.events import (
    ADULT_AGE,
    DEFAULT_SETTING,
    AdtAction,
    AdtEvent,
    CareSetting,
    Event,
    Measurements,
    NotSepsisEvent,
    Sex,
)
from chart.messages import MAX_AHEAD_MS
from stream.engine.rules import RuleBook, Rules

Status = Literal["active", "discharged", "cancelled", "merged"]
# What an event shows to have begun: another patient's stay, a stay after a discharge, or an
# admission that may only be the next step of the same stay.
Beginning = Literal["patient", "readmission", "admission"]

LONG_AGO_MS = -(2**62)
_NOBODY: Mapping[str, "Encounter"] = {}
_ANOTHER_STAY_MS = LAPSE_HOURS * HOUR_MS  # after a discharge
_MAX_PATIENT_IDS = 8
_MAX_LEFT_WARDS = 16
# The newest movement sets the status. Of two at one time, the one listed later wins.
_STATUS_AFTER: dict[AdtAction, Status] = {
    "admit": "active",
    "discharge": "discharged",
    "reopen": "active",
    "cancel": "cancelled",
}
_PRECEDENCE = list(_STATUS_AFTER)


class Retrace(Struct, forbid_unknown_fields=True, gc=False):
    """Decisions made again in silence, from before state was lost up to a published alert.

    An alert says too little to rebuild its episode whole, but the events that are read again do.
    """

    alert_id: str
    episode: Episode
    episode_id: str
    alert_count: int


class EncounterState(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """All that is known of an encounter beside its chart. Part of the stored format."""

    encounter_id: str
    # Who and where the patient is. These are set as events are charted.
    status: Status = "active"
    status_order: tuple[int, int] = (LONG_AGO_MS, 0)
    merged_into: str | None = None
    merged_ids: tuple[str, ...] = ()  # all that it took in, each after those that that one had
    age: float | None = None
    age_ms: int = LONG_AGO_MS
    sex: Sex | None = None
    patient_id: str | None = None
    patient_ms: int = LONG_AGO_MS
    other_patient_ids: tuple[str, ...] = ()  # feeds may know one patient by several
    ward: str | None = None
    bed: str | None = None
    place_ms: int = LONG_AGO_MS
    left_wards: dict[str, int] = {}  # when each was last left, by folded name
    sent_setting: CareSetting | None = None
    setting_ms: int = LONG_AGO_MS
    setting: CareSetting = DEFAULT_SETTING  # in force, after the site's policy
    outpatient: bool = False  # the newest message that said either way said so
    outpatient_ms: int = LONG_AGO_MS
    # How current the chart is, and what was decided. These are set once events are scored.
    clock_ms: int = LONG_AGO_MS  # the newest event time
    received_ms: int | None = None  # of the newest observations
    is_live: bool = False  # an event has come soon after its time, so this is no load of the past
    vitals_ms: int | None = None  # the newest vital sign
    backlog_since_ms: int | None = None
    stay_began_ms: int = 0  # care before then was given in another stay, or to another patient
    score: float | None = None  # what the scorer last gave; `risk` is what may be shown
    measured_ms: int | None = None  # the newest reading behind the score
    isolated: bool = False  # if the score is over the threshold: it rests on an isolated sign
    episode: Episode = field(default_factory=Episode)
    episode_id: str = ""
    alert_count: int = 0
    decided_until_ms: int = LONG_AGO_MS  # alerts before this were published before state was lost
    retrace: Retrace | None = None

    @property
    def is_child(self) -> bool:
        return self.age is not None and self.age < ADULT_AGE

    @property
    def risk(self) -> float | None:
        return None if self.is_child else self.score

    @property
    def page_sequence(self) -> int:
        """That of the episode's newest page, which is the one to be answered."""
        return self.episode.sequence or self.alert_count

    @property
    def closed_ms(self) -> int | None:
        """When it was discharged or cancelled, if that stands. A merge does not change this."""
        time_ms, action = self.status_order
        return None if _STATUS_AFTER[_PRECEDENCE[action]] == "active" else time_ms

    def note_whereabouts(self, event: Event, time_ms: int) -> Beginning | None:
        """Newer information replaces; older information only fills gaps."""
        self._note_place(time_ms, event.ward, event.bed)
        self._note_setting(time_ms, event.setting)
        if not event.patient_id or time_ms < self.patient_ms:
            return None
        former, self.patient_id, self.patient_ms = self.patient_id, event.patient_id, time_ms
        if former in (None, event.patient_id):
            return None
        is_known = event.patient_id in self.other_patient_ids
        self._note_patient_ids(former)
        return None if is_known else "patient"

    def note_adt_event(self, event: AdtEvent, time_ms: int) -> Beginning | None:
        """`time_ms` is the event's time, or that of its receipt if it is stamped later."""
        if event.action == "merge":
            self.status = "merged"
            return None
        closed_ms = self.closed_ms
        if event.action == "admit" and closed_ms and time_ms - closed_ms > _ANOTHER_STAY_MS:
            self._forget_stay(closed_ms)
        beginning = self.note_whereabouts(event, time_ms)
        if event.age is not None and time_ms >= self.age_ms:
            self.age, self.age_ms = event.age, time_ms
        self.sex = event.sex or self.sex
        self._note_outpatient(time_ms, event.outpatient)
        if event.action not in _STATUS_AFTER:
            return beginning
        order = (time_ms, _PRECEDENCE.index(event.action))
        if order <= self.status_order:
            return beginning
        if time_ms < event.time_ms:  # its clock is wrong, so whatever comes after it is newer
            order = max(self.status_order, (time_ms - MAX_AHEAD_MS, order[1]))
        was_open = self.status == "active"
        self.status, self.status_order = _STATUS_AFTER[event.action], order
        if beginning or event.action != "admit":
            return beginning
        return "admission" if was_open else "readmission"

    def absorb_details(self, other: "EncounterState", pulse_ms: int | None) -> None:
        """Take over what a merged encounter knew. `pulse_ms` is the newest in either chart."""
        self.merged_ids += (*other.merged_ids, other.encounter_id)
        other.merged_ids = ()
        self.sex = self.sex or other.sex
        if self.age is None:
            self.age, self.age_ms = other.age, other.age_ms
        self.patient_id = self.patient_id or other.patient_id
        self._note_patient_ids(*other.other_patient_ids, other.patient_id)
        self._note_left_wards(other.left_wards)
        self._note_place(other.place_ms, other.ward, other.bed)
        self._note_setting(other.setting_ms, other.sent_setting)
        if other.outpatient_ms > self.outpatient_ms:
            self._note_outpatient(other.outpatient_ms, other.outpatient)
        if other.closed_ms is None:
            order = other.status_order
            if self.status != "active" and pulse_ms:  # its admission may never have been sent
                order = max(order, (pulse_ms - HOUR_MS, 0))
            if order > self.status_order:
                self.status, self.status_order = "active", order

    def absorb_episode(self, other: "EncounterState") -> None:
        """Keep the more urgent open episode. The other is left with `other`, which is closing."""
        if other.clock_ms - self.clock_ms > _ANOTHER_STAY_MS:  # a live visit joins an old one
            self.stay_began_ms = max(self.stay_began_ms, self.clock_ms + 1)
        self.clock_ms = max(self.clock_ms, other.clock_ms)
        newest_ms = max(self.measured_ms or 0, other.measured_ms or 0)

        def urgency(state: EncounterState) -> tuple[bool, bool, bool, tuple[int, float]]:
            is_recent = newest_ms - (state.measured_ms or 0) <= LAPSE_HOURS * HOUR_MS
            return state.episode.open, is_recent, not state.episode.unpaged, state.episode.urgency

        if other.episode_id == self.episode_id:  # published alerts have already brought it over
            other.episode.open = False
        elif other.episode.open and self.clock_ms >= self.decided_until_ms:
            for state in (self, other):
                state.episode.sequence = state.page_sequence
            if urgency(other) > urgency(self):
                self.episode, other.episode = other.episode, self.episode
                self.episode_id, other.episode_id = other.episode_id, self.episode_id
                self.alert_count = other.alert_count = max(self.alert_count, other.alert_count)
        self.is_live |= other.is_live
        self.stay_began_ms = max(self.stay_began_ms, other.stay_began_ms)
        if (closed_ms := other.closed_ms) and self.clock_ms - closed_ms > _ANOTHER_STAY_MS:
            self.stay_began_ms = max(self.stay_began_ms, closed_ms)
        self.vitals_ms = max(filter(None, (self.vitals_ms, other.vitals_ms)), default=None)

    def adopt(self, published: Sequence[Alert]) -> list[Alert]:
        """Catch up with alerts, in sequence, that went out but that stored state has lost."""
        lost = [
            alert
            for alert in published
            if alert.sequence > self.alert_count
            # Older ones belong to an earlier use of this id, whose state has expired.
            and to_ms(alert.clock or alert.time) >= (self.episode.paged_ms or LONG_AGO_MS)
        ]
        if lost:
            start = Retrace("", deepcopy(self.episode), self.episode_id, self.alert_count)
            self.retrace = self.retrace or start
            self.retrace.alert_id = lost[-1].id
        for alert in lost:
            self.decided_until_ms = to_ms(alert.clock or alert.time)
            if alert.kind == "cleared":
                self.decided_until_ms += 1  # what was raised at this same time is over too
            if alert.reason == "merged" and self.episode_id not in ("", alert.episode_id):
                self.episode.sequence = self.page_sequence  # its own went on under the survivor
            else:
                self.episode.adopt(alert)
                self.episode_id = alert.episode_id
            self.alert_count = alert.sequence
            self._note_patient_ids(alert.patient_id)
        return lost

    def swap_decisions(self, other: Retrace) -> None:
        self.episode, other.episode = other.episode, self.episode
        self.episode_id, other.episode_id = other.episode_id, self.episode_id
        self.alert_count, other.alert_count = other.alert_count, self.alert_count

    def _forget_stay(self, closed_ms: int) -> None:
        """Where the last stay ended must not silence this one, nor be named in its pages."""
        if self.place_ms <= closed_ms:
            self.ward = self.bed = None
        if self.setting_ms <= closed_ms:
            self.sent_setting = None
        if self.outpatient_ms <= closed_ms:
            self.outpatient = False

    def _note_place(self, time_ms: int, ward: str | None, bed: str | None) -> None:
        if not (ward or bed):
            return
        if ward and self.ward and ward != self.ward and fold_ward(ward) == fold_ward(self.ward):
            ward = self.ward
        other_ward = bool(ward and self.ward and ward != self.ward)
        if time_ms >= self.place_ms:
            if other_ward and self.ward:
                self._note_left_wards({fold_ward(self.ward): time_ms})
            self.bed = bed or (None if other_ward else self.bed)
            self.ward, self.place_ms = ward or self.ward, time_ms
        elif not other_ward:
            self.ward, self.bed = self.ward or ward, self.bed or bed

    def _note_left_wards(self, left: Mapping[str, int]) -> None:
        """Makes a new dictionary, since earlier situations share the old one."""
        by_time = sorted([*self.left_wards.items(), *left.items()], key=lambda item: item[1])
        self.left_wards = dict(by_time[-_MAX_LEFT_WARDS:])

    def _note_setting(self, time_ms: int, setting: CareSetting | None) -> None:
        if setting and time_ms >= self.setting_ms:
            self.sent_setting, self.setting_ms = setting, time_ms

    def _note_outpatient(self, time_ms: int, outpatient: bool | None) -> None:
        if outpatient is not None and time_ms >= self.outpatient_ms:
            self.outpatient, self.outpatient_ms = outpatient, time_ms

    def _note_patient_ids(self, *patient_ids: str | None) -> None:
        known = dict.fromkeys(filter(None, (*self.other_patient_ids, *patient_ids)))
        self.other_patient_ids = tuple(known)[-_MAX_PATIENT_IDS:]


class MergeEvent(Struct, tag=2, array_like=True, forbid_unknown_fields=True):
    """A merge as the surviving encounter's history records it. The source keeps its own history."""

    encounter_id: str
    time_ms: int
    measurements: list[Measurements]  # a copy of the source's, which only layout 1 made
    source: EncounterState
    received_ms: int | None = None


HistoryEvent = Measurements | AdtEvent | MergeEvent | NotSepsisEvent


class Situation(Struct, frozen=True, gc=False):
    """Who and where a patient was at one event. The state has moved on by the time it is scored."""

    book: RuleBook
    rules: Rules
    age: float | None
    patient_id: str | None
    ward: str | None
    bed: str | None
    is_child: bool
    bar: ClearReason | None  # why nobody may be paged
    outpatient: bool
    left_wards: Mapping[str, int]


class Encounter:
    __slots__ = ("baselines", "care", "chart", "situation", "state")

    def __init__(
        self,
        state: EncounterState,
        history: Iterable[HistoryEvent] = (),
        others: Mapping[str, "Encounter"] = _NOBODY,
    ) -> None:
        self.state = state
        self.chart = Chart(condensed=True)
        self.situation: Situation | None = None  # worked out from the state when it is needed
        self.care: Care | None = None  # likewise, from the chart
        self.baselines: Baselines = {}
        for event in history:
            self.add_to_chart(event, others)
            self.chart.timeline.settle()

    def add_to_chart(
        self, event: HistoryEvent, others: Mapping[str, "Encounter"] = _NOBODY
    ) -> int | None:
        """Returns the earliest time that changed, if any did. `others` has a merge's source."""
        if isinstance(event, Measurements):
            return self.chart.apply(event)
        if not isinstance(event, MergeEvent):
            return None
        if source := others.get(event.source.encounter_id):
            return self.chart.absorb(source.chart)
        changes = [self.chart.apply(part) for part in event.measurements]
        return min((time_ms for time_ms in changes if time_ms is not None), default=None)

    def situate(self, book: RuleBook) -> Situation:
        state = self.state
        rules = book.rules(state.ward, state.sent_setting)
        state.setting, is_child = rules.setting, state.is_child
        bar: ClearReason | None = "under_18" if is_child else None
        if state.status != "active":
            bar = state.status
        self.situation = Situation(
            book,
            rules,
            state.age,
            state.patient_id,
            state.ward,
            state.bed,
            is_child,
            bar,
            state.outpatient,
            state.left_wards,
        )
        return self.situation
