"""What the board needs of each history, worked out only when looked at and only once a version.

It is done in a thread of its own, so that a long history never holds up an alert.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import structlog

from alerts.record import Alert, Contributor
from alerts.wording import describe
from chart.clock import HOUR_MS, to_datetime
from chart.timeline import Reading
from chart.variables import VARIABLES
from stream.board.queries.history import History, HistoryWindow, catch_up
from stream.board.queries.views import Measured, Point, Series
from stream.engine.encounter import EncounterState
from stream.engine.engine import MAX_CONTRIBUTORS, Engine
from stream.store.format import Store, Stored

log = structlog.get_logger(__name__)

_EXPLAINED_MS = 72 * HOUR_MS  # as for an alert
_AT_ONCE = 25  # so that one large request takes turns with the others
_FORGET_SECONDS = 300


@dataclass(frozen=True, eq=False)
class ChartSummary:
    version: bytes
    latest: dict[int, Reading]  # by variable
    risks: list[tuple[int, float]]
    alerts: list[Alert]
    reasons: list[Contributor]
    points: list[Point]  # these two are empty in a sketch
    series: list[Series]


class Summaries:
    def __init__(
        self, store: Store, engine: Engine, thread: ThreadPoolExecutor, window: HistoryWindow
    ) -> None:
        self._store = store
        self._engine = engine
        self._thread = thread
        self._window = window
        self._histories: dict[str, History] = {}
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
        for encounter_id, wanted_at in list(self._wanted_at.items()):
            if (
                time.monotonic() - wanted_at > _FORGET_SECONDS
                and encounter_id not in self._under_way
            ):
                for kept in (self._wanted_at, self._summaries, self._histories):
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
        reasons = self._explain([s.state for s in states if self._needs_reasons(s.state)])
        for stored in states:
            state, encounter_id = stored.state, stored.state.encounter_id
            history = self._histories[encounter_id]
            since_ms = (state.measured_ms or 0) - round(self._window.hours * HOUR_MS)
            timeline = history.chart.timeline
            readings = list(timeline.readings(since_ms))
            risks = [point for point in history.risks if point[0] >= since_ms]
            sketch = self._window.sketch
            self._summaries[encounter_id] = ChartSummary(
                stored.version,
                latest={reading.variable: reading for reading in readings},
                risks=risks,
                alerts=list(history.alerts),
                reasons=reasons.get(encounter_id, []),
                points=[] if sketch else [Point(to_datetime(at), risk) for at, risk in risks],
                series=[] if sketch else _series(readings),
            )

    def _needs_reasons(self, state: EncounterState) -> bool:
        """What raises a risk that is under the usual one is of no use to anybody."""
        raised = state.episode.open or (state.risk or 0) > self._engine.usual_risk
        return raised and len(self._histories[state.encounter_id].chart.timeline) > 0

    def _explain(self, states: Sequence[EncounterState]) -> dict[str, list[Contributor]]:
        timelines = [self._histories[s.encounter_id].chart.timeline for s in states]
        recent = [t.as_of(t.revision, (t.newest_ms or 0) - _EXPLAINED_MS) for t in timelines]
        try:
            explained = self._engine.scorer.explain(recent)
        except Exception as error:  # a failing scorer must not take the alerts off the board
            log.error("cannot_explain_for_board", exc_info=error)
            return {}
        return {
            state.encounter_id: [describe(reason) for reason in reasons[:MAX_CONTRIBUTORS]]
            for state, reasons in zip(states, explained, strict=True)
        }


def _series(readings: Sequence[Reading]) -> list[Series]:
    measured: defaultdict[int, list[Measured]] = defaultdict(list)
    for time_ms, variable, value, _, comparator in readings:
        measured[variable].append(Measured(to_datetime(time_ms), value, comparator))
    return [
        Series(v.name, v.label, v.unit, v.bedside, v.normal, measured[v.id])
        for v in VARIABLES
        if v.id in measured
    ]
