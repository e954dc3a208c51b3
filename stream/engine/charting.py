"""The first half of a batch: events enter their charts, are screened, and are queued for scoring.

Risks come only once the whole batch is charted, so each event leaves a step that says how things
stood just after it.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from alerts.care import Care, read_care
from alerts.isolated import has_isolated_sign
from alerts.screen import Finding, screen
from chart.events import AdtEvent, Measurements
from chart.variables import BY_NAME, CARE_IDS
from model.interface import Scorer
from stream.engine.encounter import (
    Beginning,
    Encounter,
    EncounterState,
    HistoryEvent,
    MergeEvent,
    Situation,
)
from stream.engine.reruns import Reruns
from stream.engine.rules import RuleBook


class Step(Struct, gc=False):
    event: HistoryEvent  # under the encounter that it reached
    encounter: Encounter
    situation: Situation
    beginning: Beginning | None
    time_ms: int  # the event's, but never after its receipt
    changed_from_ms: int | None  # the earliest time whose readings it changed
    withdrawn: Sequence[tuple[int, float]]  # when the readings that it amended had stood
    earlier_revision: int  # the timeline's before the event, and after it
    revision: int
    newest_ms: int | None
    queued: bool  # a risk will come for it
    rescored: bool  # it changed something that the risk depends on
    measured_ms: int | None  # the newest reading that the model reads, if it was rescored
    finding: Finding | None
    isolated: bool  # the risk rests on an isolated sign at most
    care: Care


class Charting:
    """Of one batch."""

    def __init__(
        self,
        events: Sequence[HistoryEvent],
        encounters: dict[str, Encounter],
        book: RuleBook,
        scorer: Scorer,
    ) -> None:
        self._events, self._encounters, self._book, self._scorer = events, encounters, book, scorer
        self._reruns = Reruns(events)

    def steps(self) -> list[Step]:
        encounters, steps = self._encounters, []
        for position, event in enumerate(self._events):
            encounter = encounters.get(event.encounter_id)
            if encounter is None or encounter.state.merged_into:
                encounter = _survivor(event.encounter_id, encounters)
                event = _redirect(event, encounter.state.encounter_id)
            if type(event) is AdtEvent and event.into:
                target = _survivor(event.into, encounters)
                if target is encounter:  # a repeat, or a merge that would close a loop
                    event = replace(event, action="update", into=None)
                else:
                    into = encounter.state.merged_into = target.state.encounter_id
                    merge = MergeEvent(into, event.time_ms, [], encounter.state, event.received_ms)
                    self._reruns.note_merge(encounter.chart.timeline, target.chart.timeline)
                    steps.append(self._enter(merge, target, position))
            steps.append(self._enter(event, encounter, position))
        return steps

    def _enter(self, event: HistoryEvent, encounter: Encounter, position: int) -> Step:
        state, timeline, situation = encounter.state, encounter.chart.timeline, encounter.situation
        time_ms, received_ms = event.time_ms, event.received_ms
        if received_ms is not None and received_ms < time_ms:
            time_ms = received_ms
        revision, setting, beginning = timeline.revision, state.setting, None

        if type(event) is Measurements:
            changed_from_ms = encounter.chart.apply(event)
            if event.ward or event.bed or event.patient_id or event.setting:
                known = state.ward, state.bed, state.patient_id, state.sent_setting
                beginning = state.note_whereabouts(event, time_ms)
                if known != (state.ward, state.bed, state.patient_id, state.sent_setting):
                    situation = None
        else:
            changed_from_ms, situation = encounter.add_to_chart(event, self._encounters), None
            if isinstance(event, AdtEvent):
                beginning = state.note_adt_event(event, time_ms)
            elif isinstance(event, MergeEvent):
                pulse = timeline.latest(BY_NAME["HR"].id)
                state.absorb_details(event.source, pulse.time_ms if pulse else None)
        if situation is None or situation.book is not self._book:
            situation = encounter.situate(self._book)

        rules, newest_ms = situation.rules, timeline.newest_ms
        inputs, withdrew = rules.scale.inputs, timeline.removal_revision > revision
        withdrawn = timeline.withdrawn_since(revision) if withdrew else ()
        late = withdrew or (changed_from_ms is not None and changed_from_ms != newest_ms)
        measured_ms, rescored, rerun_ms = None, True, changed_from_ms
        if type(event) is not Measurements or withdrew or rules.setting != setting:
            measured_ms, encounter.care = timeline.newest_of(inputs), None
        else:
            if not CARE_IDS.isdisjoint(event.variables):
                encounter.care = None
            if changed_from_ms is None or inputs.isdisjoint(event.variables):
                rescored = False
            elif not late and event.details is None:
                measured_ms = newest_ms
            else:
                measured_ms = timeline.newest_of(inputs)
            if late and time_ms < encounter.chart.horizon_ms:
                rerun_ms = None
        if late or type(event) is MergeEvent:
            encounter.baselines.clear()
        if encounter.care is None:
            encounter.care = read_care(timeline)

        queued = newest_ms is not None and (rescored or changed_from_ms is not None)
        reruns = self._reruns
        if late or reruns.owed:
            if (owed_ms := reruns.owed.pop(timeline, None)) is not None:
                rerun_ms = owed_ms if rerun_ms is None else min(owed_ms, rerun_ms)
                queued, rescored = newest_ms is not None, True
                measured_ms = timeline.newest_of(inputs)
            if (
                rerun_ms is not None
                and (rules.setting == setting or type(event) is MergeEvent)
                and reruns.put_off(position, timeline, rerun_ms, withdrawn)
            ):
                reruns.owed[timeline], queued, rescored = rerun_ms, False, False
        if state.merged_into:  # it ends with the risk that it had
            queued = rescored = False
        if queued:
            self._scorer.queue(timeline, rerun_ms, rules.setting, situation.age)
        elif newest_ms is None:
            self._scorer.forget(timeline)
        return Step(
            event,
            encounter,
            situation,
            beginning,
            time_ms,
            changed_from_ms,
            withdrawn,
            revision,
            timeline.revision,
            newest_ms,
            queued,
            rescored,
            measured_ms,
            screen(timeline, rules.setting, rules.levels, late, encounter.baselines),
            rules.setting != "icu" and has_isolated_sign(timeline, encounter.baselines),
            encounter.care,
        )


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
