"""Answers what the pages and the API ask. Viewers share the work; with none, nothing is done."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

from alerts.answers import NO_EPISODE
from chart.clock import HORIZON_HOURS, HOUR_MS, MINUTE_MS, now_ms
from stream.board.queries.census import Census, Ward
from stream.board.queries.history import HistoryWindow
from stream.board.queries.patients import Patient, assess, scale_of
from stream.board.queries.rows import data_age_minutes, make_rows
from stream.board.queries.summaries import ChartSummary, Summaries
from stream.board.queries.views import (
    EngineStatus,
    Group,
    PatientView,
    Row,
    Scale,
    WallView,
    WardView,
)
from stream.board.queries.wall import wall_view
from stream.board.queries.wards import Wards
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
        quiet_hours: float | None = None,
        simulated_clock: Callable[[], int] | None = None,
    ) -> None:
        self.now_ms = simulated_clock or now_ms
        self._simulated = simulated_clock is not None
        self._store, self._answers, self._engine = store, answers, engine
        self._stale_hours, self._quiet_hours = stale_hours, quiet_hours
        slow = ThreadPoolExecutor(1, "board-histories")
        sketch = HistoryWindow(CHART_HOURS, 20 * MINUTE_MS, sketch=True)
        self._sketches = Summaries(store, engine, slow, sketch)
        self._charts = Summaries(store, engine, slow, HistoryWindow(CHART_HOURS))
        self._census: asyncio.Task[Census] | None = None
        self._census_expires_at = 0.0
        self._rows: WeakKeyDictionary[ChartSummary, tuple[Patient, Row]] = WeakKeyDictionary()

    async def ward(
        self,
        within: Wards,
        name: str | None,
        group: Group | None = None,
        offset: int = 0,
        limit: int | None = None,
        patience: float | None = None,
    ) -> WardView:
        """With `patience`, rows whose histories take more seconds than that come without them."""
        census = await self._shared_census()
        ward = census.ward(within, name)
        patients = [patient for patient in ward.patients if group in (None, patient.group)]
        shown = patients[offset:][:limit]
        summaries = await self._sketches.of([patient.stored for patient in shown], patience)
        sources, rows = list(zip(shown, summaries, strict=True)), []
        for start in range(0, len(sources), _ROWS_AT_ONCE):
            rows += self._remembered_rows(sources[start : start + _ROWS_AT_ONCE], census.now_ms)
            await asyncio.sleep(0)  # Kafka's heartbeats share this loop
        wards = {each.status.name or "": each for each in census.wards(within)}
        return WardView(
            self._ward_status(census, ward),
            ward.status,
            ward.unanswered,
            {each: wards[each].status for each in wards},
            {each: wards[each].counts for each in wards},
            ward.counts,
            len(patients),
            offset,
            rows,
        )

    async def wall(self, within: Wards, name: str | None) -> WallView:
        census = await self._shared_census()
        ward = census.ward(within, name)
        parts = census.wards(within) if name is None else [ward]
        return wall_view(self._ward_status(census, ward), ward, parts)

    async def find(self, encounter_id: str) -> Patient | None:
        """An encounter as it stands now, or the one that it was merged into."""
        while found := await ask(self._assess, [encounter_id]):
            if (survivor := found[0].stored.state.merged_into) is None:
                return found[0]
            encounter_id = survivor
        return None

    async def encounter_of(self, within: Wards, episode_id: str) -> str | None:
        """The open encounter whose latest episode this is."""
        census = await self._shared_census()
        states = (each.stored.state for each in census.ward(within, None).patients)
        return next((s.encounter_id for s in states if s.episode_id == episode_id), None)

    async def patient(self, within: Wards, patient: Patient) -> PatientView:
        state = patient.stored.state
        (summary,) = await self._charts.of([patient.stored], None)
        assert summary is not None
        record = summary.record
        assert record is not None
        episode_ids = {NO_EPISODE, state.episode_id, *(a.episode_id for a in summary.alerts)}
        answers = [
            answer
            for given in (await ask(self._answers.of_episodes, episode_ids)).values()
            for answer in given
            if answer.episode_id or answer.encounter_id in (state.encounter_id, *summary.merged)
        ]
        census = await self._shared_census()
        ward = census.ward(within, state.ward or "")
        return PatientView(
            self._status(census, patient.scale),
            ward.status,
            ward.unanswered,
            self._remembered_rows([(patient, summary)], self.now_ms())[0],
            summary.merged,
            [] if state.is_child else record.risks,
            summary.alerts,
            sorted(answers, key=lambda answer: answer.time),
            record.series,
            record.amendments,
            record.care,
            record.clock,
        )

    def note_change(self) -> None:
        """Whoever has just acted must see it in the very next answer."""
        self._census = None

    async def forget_unwatched(self) -> None:
        self._sketches.forget_unwatched()
        self._charts.forget_unwatched()

    async def _shared_census(self) -> Census:
        if self._census is None or (
            self._census.done() and time.monotonic() >= self._census_expires_at
        ):
            self._census = asyncio.create_task(ask(self._take_census))
        return await asyncio.shield(self._census)

    def _assess(self, ids: Sequence[str]) -> list[Patient]:
        states, stale_ms = self._store.states(ids), self._stale_hours * HOUR_MS
        return assess(states, self._answers, self._engine, self.now_ms(), stale_ms)

    def _take_census(self) -> Census:
        started_at, started_cpu = time.monotonic(), time.thread_time()
        store = self._store
        times = self.now_ms(), store.current_as_of_ms()
        listed = self._assess(store.open_encounters())
        patients = [patient for patient in listed if patient.stored.state.status == "active"]
        census = Census(patients, store.rejections(), self._engine.site, *times, self._quiet_hours)
        cost = time.thread_time() - started_cpu
        self._census_expires_at = started_at + max(_CENSUS_SECONDS, cost / _CENSUS_SHARE)
        return census

    def _remembered_rows(
        self, sources: Sequence[tuple[Patient, ChartSummary | None]], now_ms: int
    ) -> list[Row]:
        """A row stays the same object until its patient changes or its data is a minute older.

        So rows lapse one by one, and not all together as the clock's minute ends.
        """
        rows = [self._kept_row(patient, summary, now_ms) for patient, summary in sources]
        lacking = [source for source, row in zip(sources, rows, strict=True) if row is None]
        made = make_rows(lacking, now_ms, self._stale_hours)
        for (patient, summary), row in zip(lacking, made, strict=True):
            if summary is not None:
                self._rows[summary] = patient, row
        new = iter(made)
        return [row or next(new) for row in rows]

    def _kept_row(self, patient: Patient, summary: ChartSummary | None, now_ms: int) -> Row | None:
        if summary is None or (kept := self._rows.get(summary)) is None:
            return None
        minutes = data_age_minutes(patient.stored.state, now_ms)
        return kept[1] if (kept[0], kept[1].data_age_minutes) == (patient, minutes) else None

    def _ward_status(self, census: Census, ward: Ward) -> EngineStatus:
        name, setting = ward.status.name, ward.status.setting
        return self._status(census, scale_of(self._engine, name if setting else None, setting))

    def _status(self, census: Census, scale: Scale) -> EngineStatus:
        as_of_ms = census.current_as_of_ms
        lag = None if as_of_ms is None else max(0, census.now_ms - as_of_ms) // 1000
        return EngineStatus(
            state="starting" if lag is None else "behind" if lag > BEHIND_SECONDS else "current",
            behind_seconds=lag if lag is not None and lag > BEHIND_SECONDS else None,
            simulated=self._simulated,
            model=self._engine.model_name,
            horizon_hours=HORIZON_HOURS,
            usual_risk=scale.usual_risk,
            upper_threshold=scale.upper_threshold,
            lower_threshold=scale.lower_threshold,
            stale_hours=self._stale_hours,
        )
