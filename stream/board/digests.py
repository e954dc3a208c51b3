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
from stream.board.history import History, HistoryWindow, catch_up
from stream.board.source import Source
from stream.board.views import Measured, Point, Series
from stream.engine.encounter import EncounterState
from stream.engine.engine import MAX_CONTRIBUTORS, Engine
from stream.store.format import Stored

log = structlog.get_logger(__name__)

_EXPLAINED_MS = 72 * HOUR_MS  # as for an alert
_AT_ONCE = 25  # so that one large request takes turns with the others
_FORGET_SECONDS = 300


@dataclass(frozen=True, eq=False)
class Digest:
    version: bytes
    latest: dict[int, Reading]  # by variable
    risks: list[tuple[int, float]]
    alerts: list[Alert]
    reasons: list[Contributor]
    points: list[Point]  # these two are empty in a sketch
    series: list[Series]


class Digests:
    def __init__(
        self, source: Source, engine: Engine, thread: ThreadPoolExecutor, reach: HistoryWindow
    ) -> None:
        self._source = source
        self._engine = engine
        self._thread = thread
        self._reach = reach
        self._histories: dict[str, History] = {}
        self._digests: dict[str, Digest] = {}
        self._wanted_at: dict[str, float] = {}
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def of(self, states: Sequence[Stored], patience: float | None) -> list[Digest | None]:
        """After `patience` seconds, those that are not ready come as they last were, or as None."""
        ids = [state.state.encounter_id for state in states]
        self._wanted_at.update(dict.fromkeys(ids, time.monotonic()))
        earlier = {self._under_way[name] for name in ids if name in self._under_way}
        if earlier and patience is None:
            await asyncio.wait(earlier)
        outdated = {
            name: state
            for name, state in zip(ids, states, strict=True)
            if name not in self._digests or self._digests[name].version != state.version
        }
        if idle := {name: s for name, s in outdated.items() if name not in self._under_way}:
            task = asyncio.create_task(self._refresh(idle))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._under_way.update(dict.fromkeys(idle, task))
        if tasks := {self._under_way[name] for name in outdated}:
            for done in (await asyncio.wait(tasks, timeout=patience))[0]:
                done.result()
        return [self._digests.get(name) for name in ids]

    def forget_unwatched(self) -> None:
        for name, wanted_at in list(self._wanted_at.items()):
            if time.monotonic() - wanted_at > _FORGET_SECONDS and name not in self._under_way:
                for kept in (self._wanted_at, self._digests, self._histories):
                    kept.pop(name, None)

    async def _refresh(self, states: dict[str, Stored]) -> None:
        loop, waiting = asyncio.get_running_loop(), list(states.values())
        try:
            for start in range(0, len(waiting), _AT_ONCE):
                part = waiting[start : start + _AT_ONCE]
                await loop.run_in_executor(self._thread, self._digest, part)
        finally:
            for name in states:
                del self._under_way[name]

    def _digest(self, states: Sequence[Stored]) -> None:
        catch_up(self._source, [state.state for state in states], self._histories, self._reach)
        reasons = self._explain([s.state for s in states if self._needs_reasons(s.state)])
        for version, state, _ in states:
            name = state.encounter_id
            history = self._histories[name]
            since_ms = (state.measured_ms or 0) - round(self._reach.hours * HOUR_MS)
            timeline = history.chart.timeline
            readings = list(timeline.readings(since_ms))
            risks = [point for point in history.risks if point[0] >= since_ms]
            sketch = self._reach.sketch
            self._digests[name] = Digest(
                version,
                latest={reading.variable: reading for reading in readings},
                risks=risks,
                alerts=list(history.alerts),
                reasons=reasons.get(name, []),
                points=[] if sketch else [Point(to_datetime(at), risk) for at, risk in risks],
                series=[] if sketch else _series(readings),
            )

    def _needs_reasons(self, state: EncounterState) -> bool:
        """What raises a risk that is under the usual one is of no use to anybody."""
        raised = state.episode.open or (state.risk or 0) > self._engine.usual_risk
        return raised and len(self._histories[state.encounter_id].chart.timeline) > 0

    def _explain(self, standings: Sequence[EncounterState]) -> dict[str, list[Contributor]]:
        timelines = [self._histories[s.encounter_id].chart.timeline for s in standings]
        recent = [t.as_of(t.revision, (t.newest_ms or 0) - _EXPLAINED_MS) for t in timelines]
        try:
            explained = self._engine.scorer.explain(recent)
        except Exception as error:  # a failing scorer must not take the alerts off the board
            log.error("cannot_explain_for_board", exc_info=error)
            return {}
        return {
            state.encounter_id: [describe(reason) for reason in reasons[:MAX_CONTRIBUTORS]]
            for state, reasons in zip(standings, explained, strict=True)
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
