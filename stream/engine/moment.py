"""One event's turn to be decided: its evidence, a way to look at the chart, and its alerts."""

from hashlib import sha256

from alerts.care import NO_CARE, Care
from alerts.episode import Evidence, Grounds
from alerts.isolated import reaches
from alerts.record import Alert, ClearReason, Kind, Source
from alerts.screen import LOOK_BACK_MS, Finding
from alerts.wording import describe_finding, describe_treatment
from chart.clock import HOUR_MS, to_datetime
from chart.events import Measurements
from chart.timeline import Timeline
from chart.variables import BY_NAME, CARE_IDS
from model.interface import Scorer
from stream.engine.charting import Step
from stream.engine.encounter import EncounterState
from stream.engine.rules import Rules

# A temperature or a saturation alone is too little to show that a patient is better.
_CORE_VITALS = frozenset(BY_NAME[name].id for name in ("HR", "Resp", "SBP", "MAP"))


class Moment:
    __slots__ = (
        "_chart",
        "_model_name",
        "_scorer",
        "alerts",
        "evidence",
        "now_ms",
        "policy",
        "received_ms",
        "rules",
        "seen_ms",
        "state",
        "step",
    )

    def __init__(
        self, step: Step, now_ms: int, seen_ms: int | None, scorer: Scorer, model_name: str
    ) -> None:
        """`seen_ms` is the time of the newest vital sign before this event."""
        self.step, self.now_ms, self.seen_ms = step, now_ms, seen_ms
        self._scorer, self._model_name = scorer, model_name
        self.state = state = step.encounter.state
        self.rules = step.situation.rules
        self.policy = self.rules.scale.policy
        received_ms = step.event.received_ms
        self.received_ms = received_ms if received_ms and received_ms > now_ms else now_ms
        self.alerts: list[Alert] = []
        self._chart: Timeline | None = None
        event, finding, measured_ms = step.event, step.finding, state.measured_ms
        brought_vitals = (
            type(event) is Measurements
            and step.changed_from_ms is not None
            and step.changed_from_ms == state.vitals_ms
            and not _CORE_VITALS.isdisjoint(event.variables)
        )
        time_ms = measured_ms if measured_ms is not None else step.newest_ms or state.clock_ms
        risk = state.score or 0
        self.evidence = Evidence(
            max(time_ms, finding.time_ms) if finding else time_ms,
            risk,
            measured_ms if step.rescored or _may_free_risk(step, state) else None,
            finding,
            state.vitals_ms if brought_vitals else None,
            reaches(risk, step.isolated, self.policy.upper),
        )

    @property
    def care(self) -> Care:
        """What has been done in this stay."""
        care, began_ms = self.step.care, self.state.stay_began_ms
        return care.since(began_ms) if began_ms and care is not NO_CARE else care

    @property
    def may_precede_last_alert(self) -> bool:
        """Events that are read again after state was lost can share the time of an alert."""
        return self.state.clock_ms == self.state.decided_until_ms

    @property
    def grounds(self) -> Grounds:
        return Grounds(self.evidence.time_ms, self.step.situation.ward, self.rules.setting)

    def chart(self) -> Timeline:
        """The timeline just after the event."""
        if self._chart is None:
            timeline = self.step.encounter.chart.timeline
            self._chart = timeline if timeline.revision == self.step.revision else self.past(False)
        return self._chart

    def withdrew_from(self, time_ms: int) -> bool:
        """Whether the event amended a reading that stood at a time, or in the hour before it."""
        return any(start <= time_ms < end + HOUR_MS for start, end in self.step.withdrawn)

    def past(self, before: bool, until_ms: int | None = None) -> Timeline:
        """A copy of the timeline from before or after the event, up to a time."""
        step = self.step
        revision = step.earlier_revision if before else step.revision
        since_ms = (until_ms or step.newest_ms or 0) - LOOK_BACK_MS
        return step.encounter.chart.timeline.as_of(revision, since_ms, until_ms)

    def risk_of(self, past: Timeline, rules: Rules) -> float:
        if not past:
            return 0
        self._scorer.queue(past, None, rules.setting, self.step.situation.age)
        (risk,) = self._scorer.run()
        self._scorer.forget(past)
        return risk

    def begin_episode(self) -> None:
        self.state.episode_id = self._next_id("episode")

    def send_page(self, kind: Kind, time_ms: int, source: Source, finding: Finding | None) -> None:
        alert = self._send(kind, time_ms)
        alert.source, alert.held = source, self.state.episode.held
        alert.given = [*map(describe_treatment, self.care.given(self.now_ms))]
        if finding and source == "screen":
            alert.contributors = describe_finding(finding)

    def send_clearing(self, time_ms: int, reason: ClearReason) -> None:
        alert, episode = self._send("cleared", time_ms), self.state.episode
        alert.reason, alert.held = reason, episode.held if episode.unpaged else None

    def _next_id(self, kind: str) -> str:
        state = self.state
        deciding = f"{kind} {state.alert_count + 1} {state.clock_ms} {state.encounter_id}"
        return sha256(deciding.encode()).hexdigest()[:32]

    def _send(self, kind: Kind, time_ms: int) -> Alert:
        state, situation, scale = self.state, self.step.situation, self.rules.scale
        alert = Alert(
            id=self._next_id(kind),
            episode_id=state.episode_id,
            sequence=state.alert_count + 1,
            kind=kind,
            source=state.episode.source,
            level=state.episode.level,
            organs=sorted(state.episode.organs),
            encounter_id=state.encounter_id,
            time=to_datetime(time_ms),
            clock=to_datetime(state.clock_ms),
            risk=None if situation.is_child else state.score,
            threshold=self.policy.lower if kind == "cleared" else self.policy.upper,
            usual_risk=scale.usual_risk,
            outcome=scale.outcome,
            model=self._model_name,
            policy=situation.book.site.name,
            patient_id=situation.patient_id,
            ward=situation.ward,
            bed=situation.bed,
            setting=self.rules.setting,
        )
        state.alert_count += 1
        self.alerts.append(alert)
        return alert


def _may_free_risk(step: Step, state: EncounterState) -> bool:
    """Whether an event that the model does not read may yet make the standing risk page."""
    if state.episode.held or (state.isolated and not step.isolated):
        return True
    return type(step.event) is Measurements and not CARE_IDS.isdisjoint(step.event.variables)
