"""Makes a patient's row, and decides how far its risk can be trusted."""

import math
from collections.abc import Sequence

from alerts.care import NO_CARE
from alerts.wording import describe_treatment
from chart.clock import HOUR_MS, MINUTE_MS, to_datetime
from chart.scores import INPUTS, VALID_HOURS, news2, total
from chart.variables import BY_NAME
from stream.board.queries.patients import Patient
from stream.board.queries.summaries import ChartSummary
from stream.board.queries.views import DataState, News2, NoAlertCause, OpenAlert, Point, Row, Trend
from stream.engine.encounter import EncounterState

RECENT_HOURS = 12

_CORE_VITALS = [BY_NAME[name] for name in ("HR", "Resp", "Temp", "SBP", "O2Sat")]
_MISSING_WHEN_THIN = 2  # one is usual: a monitor takes no temperature
_TREND_HOURS = 3.5  # so that sets three hours apart count, however they were timed
_TREND_FACTOR = 1.25
_TREND_STEP = 0.25  # of the usual risk. What moves less, or stays under that risk, is noise


def make_rows(
    sources: Sequence[tuple[Patient, ChartSummary | None]], now_ms: int, stale_hours: float
) -> list[Row]:
    scores = _news2([summary for _, summary in sources], now_ms) if sources else []
    return [
        _row(patient, summary, score, now_ms, stale_hours)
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
    stale_hours: float,
) -> Row:
    state = patient.stored.state
    measured_ms = state.measured_ms
    fresh_ms = now_ms - stale_hours * HOUR_MS
    missing = [
        variable.label
        for variable in _CORE_VITALS
        if summary and math.isnan(_latest(summary, variable.id, fresh_ms))
    ]
    data = _data_state(patient, summary, missing)
    risk = None if patient.is_stale else state.risk
    risks = summary.comparable_risks if summary and state.risk is not None else []
    since_ms = now_ms - RECENT_HOURS * HOUR_MS
    care = summary.care if summary else NO_CARE
    return Row(
        encounter_id=state.encounter_id,
        patient_id=state.patient_id,
        ward=state.ward,
        bed=state.bed,
        age=state.age,
        sex=state.sex,
        status=state.status,
        scale=patient.scale,
        group=patient.group,
        data=data,
        missing_vitals=missing,
        measured_at=None if measured_ms is None else to_datetime(measured_ms),
        data_age_minutes=data_age_minutes(state, now_ms),
        risk=risk,
        last_risk=state.risk,
        trend=None if risk is None else trend_of(risks, patient.scale.usual_risk),
        recent_risks=[Point(to_datetime(at), value) for at, value in risks if at >= since_ms],
        alert_state=patient.alert_state,
        alert=_open_alert(patient, summary) if state.episode.open else None,
        no_alert_because=_no_alert_cause(patient),
        treatment=None if state.episode.is_alerting else patient.answer,
        given=[describe_treatment(done) for done in care.given(now_ms)],
        comfort_care_since=to_datetime(care.comfort_care.time_ms) if care.comfort_care else None,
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


def _no_alert_cause(patient: Patient) -> NoAlertCause | None:
    state = patient.stored.state
    if patient.group != "scored" or (state.risk or 0) < patient.scale.upper_threshold:
        return None
    if state.episode.dismissed_ms is not None:
        return "not_sepsis"
    return "isolated_sign" if state.isolated else None


def _open_alert(patient: Patient, summary: ChartSummary | None) -> OpenAlert:
    state = patient.stored.state
    episode, key = state.episode, (state.episode_id, state.page_sequence)
    alerts = summary.alerts if summary and episode.source == "screen" else []
    paged = next((alert for alert in alerts if (alert.episode_id, alert.sequence) == key), None)
    return OpenAlert(
        *key,
        time=to_datetime(episode.paged_ms or state.clock_ms),
        fired_at=to_datetime(patient.fired_ms),
        source=episode.source,
        level=episode.level,
        criteria=paged.contributors if paged and not episode.amended else [],
        amended=episode.amended,
        escalated=episode.escalated,
        held=episode.held,
        action=patient.answer if episode.is_alerting else None,
        action_published=patient.is_published,
    )


def trend_of(risks: Sequence[tuple[int, float]], usual_risk: float) -> Trend | None:
    """The newest risk against the recent one that is furthest from it, or else the one before."""
    if len(risks) < 2 or risks[-1][0] - risks[-2][0] > RECENT_HOURS * HOUR_MS:
        return None
    newest_ms, newest = risks[-1]
    recent = [risk for at, risk in risks[:-1] if newest_ms - at <= _TREND_HOURS * HOUR_MS]
    earlier = max(recent, key=lambda risk: abs(risk - newest), default=risks[-2][1])
    low, high = sorted((earlier, newest))
    if high < max(low * _TREND_FACTOR, low + _TREND_STEP * usual_risk, usual_risk):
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
