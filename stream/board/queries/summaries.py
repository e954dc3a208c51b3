"""What the board needs of each history, worked out only when looked at and only once a version.

It is done in a thread of its own, so that a long history never holds up an alert.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import structlog

from alerts.care import Care, read_care
from alerts.record import Alert, Contributor
from alerts.wording import describe
from chart.clock import HOUR_MS
from chart.scores import INPUTS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME
from model.interface import Subject
from stream.board.queries.history import History, HistoryWindow, catch_up
from stream.board.queries.patients import scale_of
from stream.board.queries.readings import Record, record_of
from stream.engine.encounter import EncounterState
from stream.engine.engine import EXPLAINED_MS, MAX_CONTRIBUTORS, Engine
from stream.store.format import Store, Stored

log = structlog.get_logger(__name__)

_AT_ONCE = 25  # so that one large request takes turns with the others
_FORGET_SECONDS = 300
_MAX_MERGED = 20
_SCORED_AT_BEDSIDE = [BY_NAME[name] for name in INPUTS]


@dataclass(frozen=True, eq=False)
class ChartSummary:
    version: bytes
    latest: dict[int, Reading]  # of each of NEWS2's variables
    comparable_risks: list[tuple[int, float]]  # since they came to mean what they mean now
    alerts: list[Alert]  # oldest first, with those of merged encounters
    merged: list[str]
    reasons: list[Contributor]
    care: Care
    record: Record | None  # None in a sketch


class Summaries:
    def __init__(
        self, store: Store, engine: Engine, thread: ThreadPoolExecutor, window: HistoryWindow
    ) -> None:
        self._store = store
        self._engine = engine
        self._thread = thread
        self._window = window
        self._histories: dict[str, History] = {}
        self._merged: dict[str, dict[str, History]] = {}  # by survivor, then by their own ids
        self._summaries: dict[str, ChartSummary] = {}
        self._wanted_at: dict[str, float] = {}
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def of(
        self, states: Sequence[Stored], patience: float | None
    ) -> list[ChartSummary | None]:
        """After `patience` seconds, those that are not ready come as they last were, or as None."""
        ids = [state.state.encounter_id for state in states]
        self._wanted_at.update(dict.fromkeys(ids, time.monotonic()))
        earlier = {task for each in ids if (task := self._under_way.get(each))}
        if earlier and patience is None:
            await asyncio.wait(earlier)
        outdated = {s.state.encounter_id: s for s in states if not self._is_current(s)}
        if idle := {each: s for each, s in outdated.items() if each not in self._under_way}:
            task = asyncio.create_task(self._refresh(idle))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._under_way.update(dict.fromkeys(idle, task))
        if tasks := {self._under_way[encounter_id] for encounter_id in outdated}:
            for done in (await asyncio.wait(tasks, timeout=patience))[0]:
                done.result()
        return [self._summaries.get(encounter_id) for encounter_id in ids]

    def _is_current(self, stored: Stored) -> bool:
        summary = self._summaries.get(stored.state.encounter_id)
        return summary is not None and summary.version == stored.version

    def forget_unwatched(self) -> None:
        before = time.monotonic() - _FORGET_SECONDS
        for encounter_id, wanted_at in list(self._wanted_at.items()):
            if wanted_at < before and encounter_id not in self._under_way:
                for kept in (self._wanted_at, self._summaries, self._histories, self._merged):
                    kept.pop(encounter_id, None)

    async def _refresh(self, states: dict[str, Stored]) -> None:
        loop, waiting = asyncio.get_running_loop(), list(states.values())
        try:
            for start in range(0, len(waiting), _AT_ONCE):
                part = waiting[start : start + _AT_ONCE]
                await loop.run_in_executor(self._thread, self._summarise, part)
        finally:
            for encounter_id in states:
                del self._under_way[encounter_id]

    def _summarise(self, states: Sequence[Stored]) -> None:
        catch_up(self._store, [state.state for state in states], self._histories, self._window)
        charts = self._store.charts([stored.state.encounter_id for stored in states])
        timelines = {encounter_id: chart.timeline for encounter_id, chart in charts.items()}
        raised = [s.state for s in states if self._needs_reasons(s.state)]
        reasons = self._explain([s for s in raised if timelines.get(s.encounter_id)], timelines)
        for stored in states:
            each = stored.state.encounter_id
            timeline = timelines.get(each) or Timeline()
            self._summaries[each] = self._summary(stored, timeline, reasons.get(each, []))

    def _summary(
        self, stored: Stored, condensed: Timeline, reasons: list[Contributor]
    ) -> ChartSummary:
        state = stored.state
        own, merged = self._histories[state.encounter_id], self._merged_into(state.encounter_id)
        histories = [*merged.values(), own]
        since_ms = (state.measured_ms or 0) - round(self._window.hours * HOUR_MS)
        scaled_ms = self._scaled_since_ms(state, own)
        alerts = {alert.id: alert for history in histories for alert in history.alerts}
        newest = (next(condensed.newest_first(v.id, since_ms), None) for v in _SCORED_AT_BEDSIDE)
        return ChartSummary(
            stored.version,
            latest={reading.variable: reading for reading in newest if reading},
            comparable_risks=[point for point in own.risks if point[0] >= scaled_ms],
            alerts=sorted(alerts.values(), key=lambda a: (a.emitted_at or a.time, a.sequence)),
            merged=list(merged),
            reasons=reasons,
            care=read_care(condensed),
            record=None if self._window.sketch else record_of(state.episode, histories, since_ms),
        )

    def _merged_into(self, encounter_id: str) -> dict[str, History]:
        """The histories of the encounters that this one took in. They no longer change."""
        known = self._merged.setdefault(encounter_id, {})
        while len(known) < _MAX_MERGED:
            sources = [
                s for h in (self._histories[encounter_id], *known.values()) for s in h.merged
            ]
            if not (unread := [s for s in sources if s.encounter_id not in known]):
                break
            catch_up(self._store, unread[-_MAX_MERGED:], known, self._window)
        return known

    def _scaled_since_ms(self, state: EncounterState, history: History) -> int:
        """A risk of onset and a risk of a diagnosis make no trend together."""
        outcome, since_ms = scale_of(self._engine, state.ward, state.sent_setting).outcome, 0
        for before, after in pairwise(history.placements):
            if scale_of(self._engine, before.ward, before.setting).outcome != outcome:
                since_ms = after.since_ms
        return since_ms

    def _needs_reasons(self, state: EncounterState) -> bool:
        """What raises a risk that is under the usual one is of no use to anybody."""
        usual_risk = scale_of(self._engine, state.ward, state.sent_setting).usual_risk
        return state.episode.open or (state.risk or 0) > usual_risk

    def _explain(
        self, states: Sequence[EncounterState], timelines: Mapping[str, Timeline]
    ) -> dict[str, list[Contributor]]:
        subjects = []
        for state in states:
            whole = timelines[state.encounter_id]
            recent = whole.as_of(whole.revision, (whole.newest_ms or 0) - EXPLAINED_MS)
            setting = scale_of(self._engine, state.ward, state.sent_setting).setting
            subjects.append(Subject(recent, setting, state.age))
        try:
            explained = self._engine.scorer.explain(subjects)
        except Exception as error:  # a failing scorer must not take the alerts off the board
            log.error("cannot_explain_for_board", exc_info=error)
            return {}
        return {
            state.encounter_id: [describe(reason) for reason in reasons[:MAX_CONTRIBUTORS]]
            for state, reasons in zip(states, explained, strict=True)
        }
