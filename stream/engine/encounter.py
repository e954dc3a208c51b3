"""An encounter: where it stands, which is stored, and its chart, which history rebuilds."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct, field

from alerts.policy import Episode
from alerts.record import Alert, ClearReason
from chart.chart import Chart
from chart.clock import to_ms
from chart.events import ADULT_AGE, AdtAction, AdtEvent, Event, Measurements, Sex

Status = Literal["active", "discharged", "cancelled", "merged"]

_LONG_AGO_MS = -(2**62)
# The newest movement sets the status. Of two at one time, the one listed later wins.
_STATUS_AFTER: dict[AdtAction, Status] = {
    "admit": "active",
    "discharge": "discharged",
    "reopen": "active",
    "cancel": "cancelled",
}
_PRECEDENCE = list(_STATUS_AFTER)


class EncounterState(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """All that is known of an encounter beside its chart. Part of the stored format."""

    encounter_id: str
    clock_ms: int = _LONG_AGO_MS  # the newest event time
    status: Status = "active"
    status_order: tuple[int, int] = (_LONG_AGO_MS, 0)
    merged_into: str | None = None
    age: float | None = None
    age_ms: int = _LONG_AGO_MS
    sex: Sex | None = None
    patient_id: str | None = None
    patient_ms: int = _LONG_AGO_MS
    ward: str | None = None
    bed: str | None = None
    place_ms: int = _LONG_AGO_MS
    score: float | None = None  # what the scorer last gave; `risk` is what may be shown
    measured_ms: int | None = None  # the newest reading behind the score
    episode: Episode = field(default_factory=Episode)
    episode_id: str = ""
    alert_count: int = 0
    decided_until_ms: int = _LONG_AGO_MS  # alerts before this were published before state was lost

    @property
    def is_child(self) -> bool:
        return self.age is not None and self.age < ADULT_AGE

    @property
    def risk(self) -> float | None:
        return None if self.is_child else self.score

    @property
    def listed_ward(self) -> str | None:
        """Where the index by ward lists it: under the empty name if unknown, nowhere if closed."""
        return (self.ward or "") if self.status == "active" else None

    @property
    def bar_to_alerting(self) -> ClearReason | None:
        if self.status != "active":
            return self.status
        if self.is_child:
            return "under_18"
        return "retracted" if self.score is None else None

    def note_whereabouts(self, event: Event) -> None:
        """Newer information replaces; older information only fills gaps."""
        if event.patient_id and event.time_ms >= self.patient_ms:
            self.patient_id, self.patient_ms = event.patient_id, event.time_ms
        self._note_place(event.time_ms, event)

    def _note_place(self, time_ms: int, source: "Event | EncounterState") -> None:
        if not (source.ward or source.bed):
            return
        other_ward = bool(source.ward and self.ward and source.ward != self.ward)
        if time_ms >= self.place_ms:
            self.bed = source.bed or (None if other_ward else self.bed)
            self.ward, self.place_ms = source.ward or self.ward, time_ms
        elif not other_ward:
            self.ward, self.bed = self.ward or source.ward, self.bed or source.bed

    def note_adt_event(self, event: AdtEvent) -> None:
        self.note_whereabouts(event)
        if event.age is not None and event.time_ms >= self.age_ms:
            self.age, self.age_ms = event.age, event.time_ms
        self.sex = event.sex or self.sex
        if event.action == "merge":
            self.status = "merged"
        elif event.action in _STATUS_AFTER:
            order = (event.time_ms, _PRECEDENCE.index(event.action))
            if order > self.status_order:
                self.status, self.status_order = _STATUS_AFTER[event.action], order

    def absorb(self, other: "EncounterState") -> None:
        """Take over from a merged encounter. An open episode goes on, so nobody is paged anew."""
        self.clock_ms = max(self.clock_ms, other.clock_ms)
        self.sex = self.sex or other.sex
        if self.age is None:
            self.age, self.age_ms = other.age, other.age_ms
        self.patient_id = self.patient_id or other.patient_id
        self._note_place(other.place_ms, other)
        if other.episode.open and not self.episode.open and self.clock_ms >= self.decided_until_ms:
            self.episode = Episode(True, other.episode.paged_ms, other.episode.paged_risk)
            self.episode_id = other.episode_id
            self.alert_count = max(self.alert_count, other.alert_count)
        if other.episode_id == self.episode_id:
            other.episode.open = False

    def adopt(self, published: Sequence[Alert]) -> list[Alert]:
        """Catch up with alerts, in sequence, that went out but that stored state has lost."""
        lost = [
            alert
            for alert in published
            if alert.sequence > self.alert_count
            # Older ones belong to an earlier use of this id, whose state has expired.
            and to_ms(alert.time) >= (self.episode.paged_ms or _LONG_AGO_MS)
        ]
        for alert in lost:
            time_ms = to_ms(alert.time)
            if alert.kind == "cleared":
                self.episode.open = False
                self.episode.recovered_ms = time_ms if alert.reason == "recovered" else None
                time_ms += 1  # what was raised at this same time is over too
            else:
                self.episode = Episode(True, time_ms, alert.risk or 0)
            self.episode.low_since_ms = None
            self.episode_id, self.alert_count = alert.episode_id, alert.sequence
            self.decided_until_ms = time_ms
        return lost


class MergeEvent(Struct, tag=2, array_like=True):
    """A merge as the surviving encounter's history records it: whole, needing no other."""

    encounter_id: str
    time_ms: int
    measurements: list[Measurements]
    source: EncounterState


HistoryEvent = Measurements | AdtEvent | MergeEvent


class Encounter:
    __slots__ = ("chart", "state")

    def __init__(self, state: EncounterState, history: Iterable[HistoryEvent] = ()) -> None:
        self.state = state
        self.chart = Chart()
        for event in history:
            self.add_to_chart(event)

    def add_to_chart(self, event: HistoryEvent) -> int | None:
        """Returns the earliest time whose readings changed, if any did."""
        if isinstance(event, Measurements):
            return self.chart.apply(event)
        if isinstance(event, AdtEvent):
            return None
        changes = [self.chart.apply(part) for part in event.measurements]
        return min((time_ms for time_ms in changes if time_ms is not None), default=None)
