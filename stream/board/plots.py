"""The geometry of the plots. Positions are percentages, from the left and from the top."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

from stream.board.rows import RECENT_HOURS
from stream.board.views import EngineStatus, PatientView, Point, Row, Series

_COLUMNS = 300  # a monitor's readings are drawn as the lowest and highest of each
_MAX_DOTS = 100
_MARGIN = 10
_HOUR = timedelta(hours=1)
_TICK_HOURS = (1, 2, 3, 6, 12, 24)
_MAX_TICKS = 8
_MIN_HOURS = 6
_MAX_SILENCE_HOURS = 24

Position = tuple[float, float]


@dataclass(frozen=True)
class TimeAxis:
    start: datetime
    end: datetime

    def x(self, time: datetime) -> float:
        return round(98 * (time - self.start) / (self.end - self.start) + 1, 2)

    def holds(self, time: datetime) -> bool:
        return self.start <= time <= self.end

    @property
    def ticks(self) -> list[datetime]:
        hours = (self.end - self.start) / _HOUR
        step = next((step for step in _TICK_HOURS if hours / step <= _MAX_TICKS), _TICK_HOURS[-1])
        first = self.start.replace(hour=0, minute=0, second=0, microsecond=0)
        times = (first + n * _HOUR for n in range(0, math.ceil(hours) + 25, step))
        return [time for time in times if 4 < self.x(time) < 96]


@dataclass(frozen=True)
class Plot:
    y: Callable[[float], float]
    low: float
    high: float
    path: str
    dots: list[Position]


def time_axis(view: PatientView) -> TimeAxis:
    """It runs on past the newest reading, so that a silence shows."""
    now = _now(view.patient)
    end = min(now, now - _data_age(view.patient) + _MAX_SILENCE_HOURS * _HOUR)
    end = max([end, *(point.time for point in view.risks[-1:])])
    firsts = [series.readings[0].time for series in view.series]
    return TimeAxis(min([end - _MIN_HOURS * _HOUR, *firsts]), end)


def sparkline(row: Row, engine: EngineStatus) -> Plot:
    now = _now(row)
    return risk_plot(row.recent_risks, TimeAxis(now - RECENT_HOURS * _HOUR, now), engine)


def risk_plot(points: Sequence[Point], axis: TimeAxis, engine: EngineStatus) -> Plot:
    """On a log scale that always holds both thresholds, so that a quiet patient looks quiet."""
    risks = [max(point.risk, 1e-6) for point in points]
    low = min([engine.usual_risk / 4, engine.lower_threshold / 2, *risks])
    high = max([min(1, engine.upper_threshold * 2), *risks])

    def y(risk: float) -> float:
        return _from_top(math.log(max(risk, low) / low) / math.log(high / low))

    positions = [(axis.x(point.time), y(point.risk)) for point in points]
    return Plot(y, low, high, *_line(positions, axis, engine.stale_hours))


def value_plot(series: Series, axis: TimeAxis, engine: EngineStatus) -> Plot:
    values = [reading.value for reading in series.readings]
    low, high = min(series.normal[0], *values), max(series.normal[1], *values)

    def y(value: float) -> float:
        return _from_top((value - low) / (high - low) if high > low else 0.5)

    positions = [(axis.x(reading.time), y(reading.value)) for reading in series.readings]
    return Plot(y, low, high, *_line(positions, axis, engine.stale_hours))


def _line(
    positions: list[Position], axis: TimeAxis, gap_hours: float
) -> tuple[str, list[Position]]:
    """A path that breaks where the data went stale, and the dots to draw on it."""
    if len(positions) > 2 * _COLUMNS:
        columns = (list(c) for _, c in groupby(positions, lambda p: p[0] * _COLUMNS // 100))
        positions = [
            position
            for column in columns
            for position in sorted({pick(column, key=lambda p: p[1]) for pick in (min, max)})
        ]
    gap = axis.x(axis.start + gap_hours * _HOUR) - axis.x(axis.start) + 0.02
    steps, previous_x = [], -math.inf
    for x, y in positions:
        steps.append(f"M{x:g} {y:g}h0" if x - previous_x > gap else f"L{x:g} {y:g}")
        previous_x = x
    return "".join(steps), positions if len(positions) <= _MAX_DOTS else positions[-1:]


def _from_top(share: float) -> float:
    return round(100 - _MARGIN - share * (100 - 2 * _MARGIN), 1)


def _data_age(row: Row) -> timedelta:
    return timedelta(minutes=(row.data_age_minutes or 0) + 1)


def _now(row: Row) -> datetime:
    assert row.measured_at is not None
    return row.measured_at + _data_age(row)
