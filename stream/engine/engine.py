"""The engine: events and encounters in; risks and alerts out. No I/O and no wall clock.

The worker, the demo and replay all run this code, so what replay measures holds for the ward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import msgpack

from alerts.artefacts import MONITORED
from alerts.backlog import TIMELY_MS, follow_backlog
from alerts.record import Alert
from alerts.site import SitePolicy
from alerts.wording import describe, summarise
from chart.clock import HOUR_MS, to_ms
from chart.events import CareSetting, Measurements, NotSepsisEvent
from model.interface import Scorer, Subject
from stream.engine.charting import Charting, Step
from stream.engine.encounter import (
    LONG_AGO_MS,
    Encounter,
    EncounterState,
    HistoryEvent,
    MergeEvent,
    Retrace,
)
from stream.engine.moment import Moment
from stream.engine.rules import RiskScale, RuleBook, Rules
from stream.engine.stages import decide

MAX_CONTRIBUTORS = 5  # of a model's page
EXPLAINED_MS = 72 * HOUR_MS


@dataclass
class BatchResult:
    """The first three lists have an item for each event, and one more for each merge."""

    steps: list[Step]
    risks: list[float | None] = field(default_factory=list)
    alerting: list[bool] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    deciding: list[int] = field(default_factory=list)  # for each alert, its event's position
    merges: list[MergeEvent] = field(default_factory=list)


class Engine:
    def __init__(
        self,
        scorer: Scorer,
        scales: dict[CareSetting, RiskScale],
        model_name: str,
        site: SitePolicy | None = None,
    ) -> None:
        self.scorer = scorer
        self.scales = scales
        self.model_name = model_name
        self.site = site or SitePolicy()
        self._book = RuleBook(self.site, scales, model_name)

    def rules(self, ward: str | None, setting: CareSetting | None) -> Rules:
        """What holds on a ward, for a patient whose feed gives this setting."""
        return self._current_book().rules(ward, setting)

    def process(
        self, events: Sequence[HistoryEvent], encounters: dict[str, Encounter]
    ) -> BatchResult:
        """Apply events in order, changing `encounters` in place and adding those that are new.

        It must hold each known encounter that an event names, and any that those were merged into.
        """
        steps = Charting(events, encounters, self._current_book(), self.scorer).steps()
        scores = iter(self.scorer.run())
        result = BatchResult(steps)
        decided: list[tuple[Alert, Moment]] = []
        for step in steps:
            state, situation = step.encounter.state, step.situation
            if type(step.event) is MergeEvent:
                _absorb(state, step.event)
                result.merges.append(step.event)
            seen_ms = state.vitals_ms or state.measured_ms
            now_ms = _advance(state, step)
            score = next(scores) if step.queued else None
            if step.rescored:
                state.score, state.measured_ms = score, step.measured_ms
            elif state.score is None:
                state.score = score
            is_retraced = state.retrace and self._retrace(step, state.retrace, now_ms, seen_ms)
            episode = state.episode
            # Most events are of patients who neither are alerting nor might be.
            if not is_retraced and (
                episode.open
                or step.finding
                or step.beginning
                or (state.score or 0) >= situation.rules.scale.policy.upper
                or episode.dismissed_ms is not None
            ):
                moment = Moment(step, now_ms, seen_ms, self.scorer, self.model_name)
                decide(moment)
                for alert in moment.alerts:
                    decided.append((alert, moment))
                    result.deciding.append(len(result.risks))
            result.risks.append(None if situation.is_child else state.score)
            result.alerting.append(episode.is_alerting)
        self._put_into_words(decided)
        result.alerts = [alert for alert, _ in decided]
        for step in steps:
            step.encounter.chart.timeline.settle()
        return result

    def release(self, encounter: Encounter) -> None:
        """Free what the scorer holds for an encounter that is being dropped from memory."""
        self.scorer.forget(encounter.chart.timeline)

    def _retrace(self, step: Step, retrace: Retrace, now_ms: int, seen_ms: int | None) -> bool:
        """Whether this event led to the last published alert. Its episode then stands."""
        state = step.encounter.state
        until_ms, state.decided_until_ms = state.decided_until_ms, LONG_AGO_MS
        state.swap_decisions(retrace)
        decide(moment := Moment(step, now_ms, seen_ms, self.scorer, self.model_name))
        last_id = moment.alerts[-1].id if moment.alerts else None
        if last_id == retrace.alert_id and state.episode_id == retrace.episode_id:
            state.retrace = None
            return True
        state.swap_decisions(retrace)
        state.decided_until_ms = until_ms
        if state.clock_ms > until_ms:  # the events differ, so the alerts are all there is to go by
            state.retrace = None
        return False

    def _current_book(self) -> RuleBook:
        if self._book.site is not self.site or self._book.scales != self.scales:
            self._book = RuleBook(self.site, self.scales, self.model_name)
        return self._book

    def _put_into_words(self, decided: list[tuple[Alert, Moment]]) -> None:
        pages = [(alert, moment.step) for alert, moment in decided if alert.kind != "cleared"]
        by_model = [(alert, step) for alert, step in pages if alert.source == "model"]
        reasons = self.scorer.explain([_subject(step) for _, step in by_model]) if by_model else []
        for (alert, _), contributions in zip(by_model, reasons, strict=True):
            alert.contributors = [describe(c) for c in contributions[:MAX_CONTRIBUTORS]]
        for alert, moment in decided:
            alert.summary = summarise(alert, moment.received_ms - to_ms(alert.time))


def _absorb(state: EncounterState, merge: MergeEvent) -> None:
    source = merge.source
    merge.source = msgpack.decode(msgpack.encode(source), type=EncounterState)  # as it was
    state.absorb_episode(source)


def _advance(state: EncounterState, step: Step) -> int:
    """Bring the state's times up to an event. Returns the present, as far as it is known."""
    event, time_ms = step.event, step.time_ms
    if type(event) is NotSepsisEvent:  # its time is that of a clinician's clock, not of the feed
        return state.clock_ms
    if time_ms > state.clock_ms:
        state.clock_ms = time_ms
    now_ms, received_ms = state.clock_ms, event.received_ms
    if received_ms is not None and (state.is_live or received_ms - time_ms <= TIMELY_MS):
        state.is_live = True
        if received_ms > now_ms:
            now_ms = received_ms
    if type(event) is Measurements:
        state.received_ms = received_ms
        vitals_ms, previous_ms = step.changed_from_ms, state.vitals_ms
        if (
            vitals_ms is not None
            and (previous_ms is None or vitals_ms > previous_ms)
            and not MONITORED.isdisjoint(event.variables)
        ):
            state.vitals_ms, since_ms = vitals_ms, state.backlog_since_ms
            if since_ms is not None or now_ms - vitals_ms > TIMELY_MS:
                state.backlog_since_ms = follow_backlog(since_ms, vitals_ms, previous_ms, now_ms)
    return now_ms


def _subject(step: Step) -> Subject:
    since_ms = (step.newest_ms or 0) - EXPLAINED_MS
    timeline = step.encounter.chart.timeline.as_of(step.revision, since_ms)
    return Subject(timeline, step.situation.rules.setting, step.situation.age)
