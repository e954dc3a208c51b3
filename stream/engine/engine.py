"""The engine: events and encounters in; risks and alerts out. No I/O and no wall clock.

The worker, the demo and replay all run this code, so what replay measures holds for the ward.
"""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec.structs import replace

from alerts.policy import Kind, Policy
from alerts.record import Alert, ClearReason
from alerts.wording import describe, summarise
from chart.clock import HORIZON_HOURS, HOUR_MS, to_datetime
from chart.contribution import Outcome
from chart.events import DEFAULT_SETTING, AdtEvent, CareSetting, Measurements
from chart.timeline import Timeline
from model.interface import Scorer, Subject
from stream.engine.encounter import Encounter, EncounterState, HistoryEvent, MergeEvent

MAX_CONTRIBUTORS = 5
_EXPLAINED_MS = 72 * HOUR_MS

# An event, the encounter that it reached, whether it changed the timeline, and that timeline's
# revision and newest time afterwards.
_Step = tuple[HistoryEvent, Encounter, bool, int, int | None]


@dataclass
class BatchResult:
    """The first three lists have an item for each event, and one more for each merge."""

    history: list[HistoryEvent] = field(default_factory=list)  # under the encounter reached
    risks: list[float | None] = field(default_factory=list)
    alerting: list[bool] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    deciding: list[int] = field(default_factory=list)  # for each alert, its event's position


@dataclass(frozen=True)
class RiskScale:
    """What a risk means in one care setting, and where it alerts."""

    policy: Policy
    usual_risk: float
    outcome: Outcome


class Engine:
    def __init__(
        self, scorer: Scorer, scales: dict[CareSetting, RiskScale], model_name: str
    ) -> None:
        self.scorer = scorer
        self.scales = scales
        self.model_name = model_name

    @property
    def policy(self) -> Policy:  # TRANSITION
        return self.scales[DEFAULT_SETTING].policy

    @property
    def usual_risk(self) -> float:  # TRANSITION
        return self.scales[DEFAULT_SETTING].usual_risk

    def process(
        self, events: Iterable[HistoryEvent], encounters: dict[str, Encounter]
    ) -> BatchResult:
        """Apply events in order, changing `encounters` in place and adding those that are new.

        It must hold each known encounter that an event names, and any that those were merged into.
        """
        steps = self._chart(events, encounters)
        scores = iter(self.scorer.run())
        result = BatchResult(history=[step[0] for step in steps])
        pages: list[tuple[Alert, Timeline]] = []
        for event, encounter, changed, revision, newest_ms in steps:
            state = encounter.state
            if event.time_ms > state.clock_ms:
                state.clock_ms = event.time_ms
            if changed:
                state.measured_ms = newest_ms
                state.score = None if newest_ms is None else next(scores)
            if isinstance(event, Measurements):
                if event.ward or event.bed or event.patient_id:
                    state.note_whereabouts(event)
                alert = self._decide(state, True) if changed else None
            else:
                alert = self._decide(state, _move(state, event) or changed)
            if alert is not None:
                result.alerts.append(alert)
                result.deciding.append(len(result.risks))
                if alert.kind != "cleared":
                    since_ms = (newest_ms or 0) - _EXPLAINED_MS
                    timeline = encounter.chart.timeline
                    pages.append((alert, timeline.as_of(revision, since_ms)))
            result.risks.append(state.risk)
            result.alerting.append(state.episode.open)
        self._explain(pages)
        for alert in result.alerts:
            alert.summary = summarise(alert)
        return result

    def release(self, encounter: Encounter) -> None:
        """Free what the scorer holds for an encounter that is being dropped from memory."""
        self.scorer.forget(encounter.chart.timeline)

    def _chart(
        self, events: Iterable[HistoryEvent], encounters: dict[str, Encounter]
    ) -> list[_Step]:
        """Enter every event in its chart, and queue each chart that changes to be scored."""
        steps: list[_Step] = []
        queue = self.scorer.queue

        def enter(event: HistoryEvent, encounter: Encounter) -> None:
            changed_from_ms = encounter.add_to_chart(event)
            timeline = encounter.chart.timeline
            newest_ms = timeline.newest_ms
            changed = changed_from_ms is not None
            if changed and newest_ms is not None:
                queue(timeline, changed_from_ms, DEFAULT_SETTING, encounter.state.age)
            elif changed:
                self.scorer.forget(timeline)
            steps.append((event, encounter, changed, timeline.revision, newest_ms))

        for event in events:
            encounter = encounters.get(event.encounter_id)
            if encounter is None or encounter.state.merged_into:
                encounter = _survivor(event.encounter_id, encounters)
                event = _redirect(event, encounter.state.encounter_id)
            if isinstance(event, AdtEvent) and event.into:
                target = _survivor(event.into, encounters)
                if target is encounter:  # a repeat, or a merge that would close a loop
                    event = replace(event, action="update", into=None)
                else:
                    into = encounter.state.merged_into = target.state.encounter_id
                    absorbed = encounter.chart.export(into)
                    enter(MergeEvent(into, event.time_ms, absorbed, encounter.state), target)
            enter(event, encounter)
        return steps

    def _decide(self, state: EncounterState, has_new_risk: bool) -> Alert | None:
        if state.clock_ms < state.decided_until_ms:
            return None
        if (reason := state.bar_to_alerting) is not None:
            if not state.episode.open:
                return None
            state.episode.open, state.episode.low_since_ms = False, None
            return self._alert(state, "cleared", reason)
        if not has_new_risk or state.score is None:
            return None
        kind = self.policy.decide(state.episode, state.clock_ms, state.score)
        if kind is None:
            return None
        return self._alert(state, kind, "recovered" if kind == "cleared" else None)

    def _alert(self, state: EncounterState, kind: Kind, reason: ClearReason | None) -> Alert:
        state.alert_count += 1
        deciding = f"{state.alert_count} {state.clock_ms} {state.encounter_id}"
        if kind == "raised":
            state.episode_id = _digest(f"episode {deciding}")
        return Alert(
            id=_digest(f"{kind} {deciding}"),
            episode_id=state.episode_id,
            sequence=state.alert_count,
            kind=kind,
            reason=reason,
            encounter_id=state.encounter_id,
            time=to_datetime(state.clock_ms),
            risk=state.risk,
            threshold=self.policy.lower if kind == "cleared" else self.policy.upper,
            usual_risk=self.usual_risk,
            model=self.model_name,
            patient_id=state.patient_id,
            ward=state.ward,
            bed=state.bed,
        )

    def _explain(self, pages: list[tuple[Alert, Timeline]]) -> None:
        if pages:
            reasons = self.scorer.explain(
                [Subject(timeline, a.setting, None) for a, timeline in pages]
            )
            for (alert, _), contributions in zip(pages, reasons, strict=True):
                alert.contributors = [describe(c) for c in contributions[:MAX_CONTRIBUTORS]]


def _move(state: EncounterState, event: AdtEvent | MergeEvent) -> bool:
    """Apply a movement. True if it lets a risk that is still current be alerted on again."""
    was_barred = state.bar_to_alerting is not None
    if isinstance(event, MergeEvent):
        source, event.source = event.source, deepcopy(event.source)
        state.absorb(source)
    else:
        state.note_adt_event(event)
    age_ms = state.clock_ms - (state.measured_ms or 0)
    return was_barred and age_ms <= HORIZON_HOURS * HOUR_MS


def _survivor(encounter_id: str, encounters: dict[str, Encounter]) -> Encounter:
    while True:
        if encounter_id not in encounters:
            encounters[encounter_id] = Encounter(EncounterState(encounter_id))
        encounter = encounters[encounter_id]
        if encounter.state.merged_into is None:
            return encounter
        encounter_id = encounter.state.merged_into


def _redirect(event: HistoryEvent, encounter_id: str) -> HistoryEvent:
    if event.encounter_id == encounter_id:
        return event
    if isinstance(event, AdtEvent) and event.action != "merge":
        # Closing the old visit number, as follows many a merge, must not close the surviving one.
        return replace(event, encounter_id=encounter_id, action="update")
    return replace(event, encounter_id=encounter_id)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
