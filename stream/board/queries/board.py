"""Answers what the pages and the API ask. Viewers share the work; with none, nothing is done."""

import asyncio
import heapq
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, takewhile
from weakref import WeakKeyDictionary

from chart.clock import HORIZON_HOURS, HOUR_MS, MINUTE_MS, now_ms
from stream.board.queries.census import Census, Patient, take_census
from stream.board.queries.history import HistoryWindow
from stream.board.queries.rows import data_age_minutes, make_rows
from stream.board.queries.summaries import ChartSummary, Summaries
from stream.board.queries.views import (
    Counts,
    EngineStatus,
    Group,
    PatientView,
    Row,
    WardView,
)
from stream.board.threads import ask
from stream.engine.engine import Engine
from stream.store.answers import Answers
from stream.store.format import Store

CHART_HOURS = 72
BEHIND_SECONDS = 15

_CENSUS_SECONDS = 0.2
_CENSUS_SHARE = 0.1  # of a core, at most: with very many patients it is taken less often
_ROWS_AT_ONCE = 100


class Board:
    def __init__(
        self,
        store: Store,
        answers: Answers,
        engine: Engine,
        stale_hours: float = HORIZON_HOURS,
        simulated_clock: Callable[[], int] | None = None,
    ) -> None:
        self.now_ms = simulated_clock or now_ms
        self._simulated = simulated_clock is not None
        self._store, self._answers = store, answers
        self._engine = engine
        self._stale_hours = stale_hours
        self._stale_ms = stale_hours * HOUR_MS
        slow = ThreadPoolExecutor(1, "board-histories")
        self._sketches = Summaries(
            store, engine, slow, HistoryWindow(CHART_HOURS, 20 * MINUTE_MS, True)
        )
        self._charts = Summaries(store, engine, slow, HistoryWindow(CHART_HOURS))
        self._census: asyncio.Task[Census] | None = None
        self._census_expires_at = 0.0
        self._rows: WeakKeyDictionary[ChartSummary, tuple[Patient, Row]] = WeakKeyDictionary()

    async def ward(
        self,
        ward: str | None,
        group: Group | None = None,
        offset: int = 0,
        limit: int | None = None,
        patience: float | None = None,
        new_alerts: int = 0,
    ) -> WardView:
        """With `patience`, rows whose histories take more seconds than that come without them.

        Up to `new_alerts` unanswered alerts are added from beyond the limit, the newest ones.
        """
        census = await self._shared_census()
        patients = census.ranked.get(ward, [])
        if group is not None:
            patients = [patient for patient in patients if patient.group == group]
        shown = patients[offset:][:limit]
        shown += _newest_unanswered(patients[offset + len(shown) :], new_alerts)
        summaries = await self._sketches.of([patient.stored for patient in shown], patience)
        sources, rows = list(zip(shown, summaries, strict=True)), []
        for start in range(0, len(sources), _ROWS_AT_ONCE):
            rows += self._remembered_rows(sources[start : start + _ROWS_AT_ONCE], census)
            await asyncio.sleep(0)  # Kafka's heartbeats share this loop
        counts = census.everyone if ward is None else census.wards.get(ward, Counts())
        return WardView(self._status(census), census.wards, counts, len(patients), offset, rows)

    async def find(self, encounter_id: str) -> tuple[Census, Patient] | None:
        """An encounter as it stands now, or the one that it was merged into."""
        while True:
            census = await ask(self._count, [encounter_id])
            if not census.ranked[None]:
                return None
            patient = census.ranked[None][0]
            if patient.stored.state.merged_into is None:
                return census, patient
            encounter_id = patient.stored.state.merged_into

    async def patient(self, encounter_id: str) -> PatientView | None:
        if (found := await self.find(encounter_id)) is None:
            return None
        census, patient = found
        (summary,) = await self._charts.of([patient.stored], None)
        assert summary is not None
        episodes = {alert.episode_id for alert in summary.alerts}
        actions = await ask(self._answers.of_episodes, {*episodes, patient.stored.state.episode_id})
        return PatientView(
            self._status(census),
            self._remembered_rows([(patient, summary)], census)[0],
            [] if patient.stored.state.is_child else summary.points,
            summary.alerts,
            sorted(chain(*actions.values()), key=lambda action: action.time),
            summary.series,
        )

    def note_change(self) -> None:
        """Whoever has just acted must see it in the very next answer."""
        self._census = None

    def forget_unwatched(self) -> None:
        self._sketches.forget_unwatched()
        self._charts.forget_unwatched()

    async def _shared_census(self) -> Census:
        if self._census is None or (
            self._census.done() and time.monotonic() >= self._census_expires_at
        ):
            self._census = asyncio.create_task(ask(self._take_census))
        return await asyncio.shield(self._census)

    def _count(self, ids: Sequence[str] | None = None) -> Census:
        return take_census(self._store, self._answers, self.now_ms(), self._stale_ms, ids)

    def _take_census(self) -> Census:
        started_at, started_cpu = time.monotonic(), time.thread_time()
        census = self._count()
        cost = time.thread_time() - started_cpu
        self._census_expires_at = started_at + max(_CENSUS_SECONDS, cost / _CENSUS_SHARE)
        return census

    def _remembered_rows(
        self, sources: Sequence[tuple[Patient, ChartSummary | None]], census: Census
    ) -> list[Row]:
        """A row stays the same object until its patient changes or its data is a minute older.

        So rows lapse one by one, and not all together as the clock's minute ends.
        """
        rows = [self._kept_row(patient, summary, census) for patient, summary in sources]
        lacking = [source for source, row in zip(sources, rows, strict=True) if row is None]
        made = make_rows(lacking, census.now_ms, self._status(census))
        for (patient, summary), row in zip(lacking, made, strict=True):
            if summary is not None:
                self._rows[summary] = patient, row
        new = iter(made)
        return [row or next(new) for row in rows]

    def _kept_row(
        self, patient: Patient, summary: ChartSummary | None, census: Census
    ) -> Row | None:
        if summary is None or (kept := self._rows.get(summary)) is None:
            return None
        minutes = data_age_minutes(patient.stored.state, census.now_ms)
        return kept[1] if (kept[0], kept[1].data_age_minutes) == (patient, minutes) else None

    def _status(self, census: Census) -> EngineStatus:
        as_of_ms = census.current_as_of_ms
        lag = None if as_of_ms is None else max(0, census.now_ms - as_of_ms) // 1000
        return EngineStatus(
            state="starting" if lag is None else "behind" if lag > BEHIND_SECONDS else "current",
            behind_seconds=lag if lag is not None and lag > BEHIND_SECONDS else None,
            simulated=self._simulated,
            model=self._engine.model_name,
            horizon_hours=HORIZON_HOURS,
            usual_risk=self._engine.usual_risk,
            upper_threshold=self._engine.policy.upper,
            lower_threshold=self._engine.policy.lower,
            stale_hours=self._stale_hours,
        )


def _newest_unanswered(ranked: Sequence[Patient], count: int) -> list[Patient]:
    alerting = takewhile(lambda patient: patient.group == "alerting", ranked)
    waiting = [patient for patient in alerting if patient.alert_state == "unanswered"]
    paged_ms = [patient.stored.state.episode.paged_ms or 0 for patient in waiting]
    newest = heapq.nlargest(count, range(len(waiting)), key=paged_ms.__getitem__)
    return [waiting[position] for position in sorted(newest)]
