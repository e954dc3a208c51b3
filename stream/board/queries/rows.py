"""Makes a patient's row, and decides how far its risk can be trusted."""

import math
from collections.abc import Sequence

from chart.clock import HOUR_MS, MINUTE_MS, to_datetime
from chart.scores import INPUTS, VALID_HOURS, news2, total
from chart.variables import BY_NAME
from stream.board.queries.census import Patient
from stream.board.queries.summaries import ChartSummary
from stream.board.queries.views import DataState, EngineStatus, News2, OpenAlert, Point, Row, Trend
from stream.engine.encounter import EncounterState

RECENT_HOURS = 12

_CORE_VITALS = [BY_NAME[name] for name in ("HR", "Resp", "Temp", "SBP", "O2Sat")]
_MISSING_WHEN_THIN = 2  # one is usual: a monitor takes no temperature
_TREND_HOURS = 3
_TREND_FACTOR = 1.25
_TREND_STEP = 0.25  # of the usual risk: a tiny risk that doubles is noise


def make_rows(
    sources: Sequence[tuple[Patient, ChartSummary | None]], now_ms: int, engine: EngineStatus
) -> list[Row]:
    scores = _news2([summary for _, summary in sources], now_ms) if sources else []
    return [
        _row(patient, summary, score, now_ms, engine)
        for (patient, summary), score in zip(sources, scores, strict=True)
    ]


def data_age_minutes(state: EncounterState, now_ms: int) -> int | None:
    measured_ms = state.measured_ms
    return None if measured_ms is None else max(0, now_ms - measured_ms) // MINUTE_MS


def _row(
    patient: Patient,
    summary: ChartSummary | None,
    score: News2 | None,
    now_ms: int,
    engine: EngineStatus,
) -> Row:
    state = patient.stored.state
    measured_ms = state.measured_ms
    fresh_ms = now_ms - engine.stale_hours * HOUR_MS
    missing = [
        variable.label
        for variable in _CORE_VITALS
        if summary and math.isnan(_latest(summary, variable.id, fresh_ms))
    ]
    data = _data_state(patient, summary, missing)
    risk = None if patient.is_stale else state.risk
    risks = summary.risks if summary and state.risk is not None else []
    since_ms = now_ms - RECENT_HOURS * HOUR_MS
    return Row(
        encounter_id=state.encounter_id,
        patient_id=state.patient_id,
        ward=state.ward,
        bed=state.bed,
        age=state.age,
        sex=state.sex,
        status=state.status,
        group=patient.group,
        data=data,
        missing_vitals=missing,
        measured_at=None if measured_ms is None else to_datetime(measured_ms),
        data_age_minutes=data_age_minutes(state, now_ms),
        risk=risk,
        last_risk=state.risk,
        trend=None if risk is None else _trend(risks, engine.usual_risk),
        recent_risks=[Point(to_datetime(at), value) for at, value in risks if at >= since_ms],
        alert_state=patient.alert_state,
        alert=_open_alert(patient, summary) if state.episode.open else None,
        reasons=summary.reasons if summary else [],
        news2=None if state.is_child else score,  # NEWS2 is for adults too
    )


def _data_state(patient: Patient, summary: ChartSummary | None, missing: list[str]) -> DataState:
    state = patient.stored.state
    if state.is_child:
        return "under_18"
    if state.risk is None:
        return "no_data"
    if patient.is_stale:
        return "stale"
    if summary is None:
        return "loading"
    return "thin" if len(missing) >= _MISSING_WHEN_THIN else "current"


def _open_alert(patient: Patient, summary: ChartSummary | None) -> OpenAlert:
    state = patient.stored.state
    newest = summary.alerts[-1] if summary and summary.alerts else None
    return OpenAlert(
        episode_id=state.episode_id,
        sequence=state.alert_count,
        time=to_datetime(state.episode.paged_ms or state.clock_ms),
        escalated=newest is not None and newest.kind == "escalated",
        action=patient.action,
        action_published=patient.action_published,
    )


def _trend(risks: Sequence[tuple[int, float]], usual_risk: float) -> Trend | None:
    """The newest risk against the one three hours before it, or the first if there is none."""
    if len(risks) < 2:
        return None
    newest_ms, newest = risks[-1]
    then_ms = newest_ms - _TREND_HOURS * HOUR_MS
    earlier = next((risk for at, risk in reversed(risks) if at <= then_ms), risks[0][1])
    low, high = sorted((earlier, newest))
    if high < max(low * _TREND_FACTOR, low + _TREND_STEP * usual_risk):
        return "steady"
    return "rising" if newest > earlier else "falling"


def _latest(summary: ChartSummary | None, variable: int, since_ms: float) -> float:
    reading = summary.latest.get(variable) if summary else None
    return reading.value if reading and reading.time_ms >= since_ms else math.nan


def _news2(summaries: Sequence[ChartSummary | None], now_ms: int) -> list[News2 | None]:
    since_ms = now_ms - VALID_HOURS * HOUR_MS
    parts = news2(
        {name: [_latest(d, BY_NAME[name].id, since_ms) for d in summaries] for name in INPUTS}
    )
    scores: list[News2 | None] = []
    for score, *points in zip(total(parts), *(p.tolist() for p in parts.values()), strict=True):
        named = {n: None if math.isnan(p) else int(p) for n, p in zip(parts, points, strict=True)}
        missing = [name for name, value in named.items() if value is None]
        scores.append(News2(int(score), named, missing) if len(missing) < len(named) else None)
    return scores
