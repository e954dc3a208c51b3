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
from chart.events import Measurements, Movement
from chart.timeline import Timeline
from model.interface import Scorer
from stream.encounter import Absorption, Encounter, HistoryEvent, Standing

MAX_CONTRIBUTORS = 5
_EXPLAINED_MS = 72 * HOUR_MS

# An event, the encounter that it reached, whether it changed the timeline, and that timeline's
# revision and newest time afterwards.
_Step = tuple[HistoryEvent, Encounter, bool, int, int | None]


@dataclass
class Outcome:
    """The first three lists have an item for each event, and one more for each merge."""

    history: list[HistoryEvent] = field(default_factory=list)  # under the encounter reached
    risks: list[float | None] = field(default_factory=list)
    alerting: list[bool] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    deciding: list[int] = field(default_factory=list)  # for each alert, its event's position


class Engine:
    def __init__(self, scorer: Scorer, policy: Policy, model_name: str, usual_risk: float) -> None:
        self.scorer = scorer
        self.policy = policy
        self.model_name = model_name
        self.usual_risk = usual_risk

    def process(self, events: Iterable[HistoryEvent], encounters: dict[str, Encounter]) -> Outcome:
        """Apply events in order, changing `encounters` in place and adding those that are new.

        It must hold each known encounter that an event names, and any that those were merged into.
        """
        steps = self._chart(events, encounters)
        scores = iter(self.scorer.run())
        outcome = Outcome(history=[step[0] for step in steps])
        pages: list[tuple[Alert, Timeline]] = []
        for event, encounter, changed, revision, newest_ms in steps:
            standing = encounter.standing
            if event.time_ms > standing.clock_ms:
                standing.clock_ms = event.time_ms
            if changed:
                standing.measured_ms = newest_ms
                standing.score = None if newest_ms is None else next(scores)
            if isinstance(event, Measurements):
                if event.ward or event.bed or event.patient_id:
                    standing.note_whereabouts(event)
                alert = self._decide(standing, True) if changed else None
            else:
                alert = self._decide(standing, _move(standing, event) or changed)
            if alert is not None:
                outcome.alerts.append(alert)
                outcome.deciding.append(len(outcome.risks))
                if alert.kind != "cleared":
                    since_ms = (newest_ms or 0) - _EXPLAINED_MS
                    timeline = encounter.chart.timeline
                    pages.append((alert, timeline.as_of(revision, since_ms)))
            outcome.risks.append(standing.risk)
            outcome.alerting.append(standing.episode.open)
        self._explain(pages)
        for alert in outcome.alerts:
            alert.summary = summarise(alert)
        return outcome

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
                queue(timeline, changed_from_ms)
            elif changed:
                self.scorer.forget(timeline)
            steps.append((event, encounter, changed, timeline.revision, newest_ms))

        for event in events:
            encounter = encounters.get(event.encounter_id)
            if encounter is None or encounter.standing.merged_into:
                encounter = _survivor(event.encounter_id, encounters)
                event = _redirect(event, encounter.standing.encounter_id)
            if isinstance(event, Movement) and event.into:
                target = _survivor(event.into, encounters)
                if target is encounter:  # a repeat, or a merge that would close a loop
                    event = replace(event, action="update", into=None)
                else:
                    into = encounter.standing.merged_into = target.standing.encounter_id
                    absorbed = encounter.chart.export(into)
                    enter(Absorption(into, event.time_ms, absorbed, encounter.standing), target)
            enter(event, encounter)
        return steps

    def _decide(self, standing: Standing, has_new_risk: bool) -> Alert | None:
        if standing.clock_ms < standing.decided_until_ms:
            return None
        if (reason := standing.bar_to_alerting) is not None:
            if not standing.episode.open:
                return None
            standing.episode.open, standing.episode.low_since_ms = False, None
            return self._alert(standing, "cleared", reason)
        if not has_new_risk or standing.score is None:
            return None
        kind = self.policy.decide(standing.episode, standing.clock_ms, standing.score)
        if kind is None:
            return None
        return self._alert(standing, kind, "recovered" if kind == "cleared" else None)

    def _alert(self, standing: Standing, kind: Kind, reason: ClearReason | None) -> Alert:
        standing.alert_count += 1
        deciding = f"{standing.alert_count} {standing.clock_ms} {standing.encounter_id}"
        if kind == "raised":
            standing.episode_id = _digest(f"episode {deciding}")
        return Alert(
            id=_digest(f"{kind} {deciding}"),
            episode_id=standing.episode_id,
            sequence=standing.alert_count,
            kind=kind,
            reason=reason,
            encounter_id=standing.encounter_id,
            time=to_datetime(standing.clock_ms),
            risk=standing.risk,
            threshold=self.policy.lower if kind == "cleared" else self.policy.upper,
            usual_risk=self.usual_risk,
            model=self.model_name,
            patient_id=standing.patient_id,
            ward=standing.ward,
            bed=standing.bed,
        )

    def _explain(self, pages: list[tuple[Alert, Timeline]]) -> None:
        if pages:
            reasons = self.scorer.explain([timeline for _, timeline in pages])
            for (alert, _), contributions in zip(pages, reasons, strict=True):
                alert.contributors = [describe(c) for c in contributions[:MAX_CONTRIBUTORS]]


def _move(standing: Standing, event: Movement | Absorption) -> bool:
    """Apply a movement. True if it lets a risk that is still current be alerted on again."""
    was_barred = standing.bar_to_alerting is not None
    if isinstance(event, Absorption):
        source, event.source = event.source, deepcopy(event.source)
        standing.absorb(source)
    else:
        standing.note_movement(event)
    age_ms = standing.clock_ms - (standing.measured_ms or 0)
    return was_barred and age_ms <= HORIZON_HOURS * HOUR_MS


def _survivor(encounter_id: str, encounters: dict[str, Encounter]) -> Encounter:
    while True:
        if encounter_id not in encounters:
            encounters[encounter_id] = Encounter(Standing(encounter_id))
        encounter = encounters[encounter_id]
        if encounter.standing.merged_into is None:
            return encounter
        encounter_id = encounter.standing.merged_into


def _redirect(event: HistoryEvent, encounter_id: str) -> HistoryEvent:
    if event.encounter_id == encounter_id:
        return event
    if isinstance(event, Movement) and event.action != "merge":
        # Closing the old visit number, as follows many a merge, must not close the surviving one.
        return replace(event, encounter_id=encounter_id, action="update")
    return replace(event, encounter_id=encounter_id)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
