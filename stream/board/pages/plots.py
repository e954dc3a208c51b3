"""The plots of a row and of a patient's page."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from chart.variables import BY_NAME
from plotting.axes import Axis, LogAxis, TimeAxis
from plotting.plot import Plot
from stream.board.pages import words
from stream.board.queries.rows import RECENT_HOURS
from stream.board.queries.views import EngineStatus, PatientView, Point, Row, Scale, Series

_COLUMN = 0.33  # percent of the width; a monitor is drawn as the lowest and highest of each
_MAX_DOTS = 100
_HOUR = 3600
_MIN_HOURS = 6
_MAX_SILENCE_HOURS = 24
_ONCE_A_VISIT = ("TriageLevel", "Ambulance")


class Touchable(NamedTuple):
    plot: Plot
    values: list[tuple[float, int, str]]  # for board.js: percent across, time, and what to say


def is_plotted(series: Series) -> bool:
    return series.bedside and series.variable not in _ONCE_A_VISIT


def time_axis(view: PatientView) -> TimeAxis:
    """It runs on past the newest reading, so that a silence shows."""
    assert view.patient.measured_at is not None
    end = min(_now(view.patient), view.patient.measured_at.timestamp() + _MAX_SILENCE_HOURS * _HOUR)
    end = max([end, *(point.time.timestamp() for point in view.risks[-1:])])
    start = min([end - _MIN_HOURS * _HOUR, *(s.readings[0].time.timestamp() for s in view.series)])
    margin = (end - start) / 100
    return TimeAxis(start - margin, end + margin, most_ticks=7)


def sparkline(row: Row, engine: EngineStatus) -> Plot:
    now = _now(row)
    time = TimeAxis(now - RECENT_HOURS * _HOUR, now, most_ticks=0)
    risk = replace(_risk_axis(row.recent_risks, row.scale), most_ticks=0)
    plot = Plot(f"Risk in the last {RECENT_HOURS} hours", time, risk, 30)
    plot.level("upper", row.scale.upper_threshold)
    _draw(plot, [(p.time.timestamp(), p.risk) for p in row.recent_risks], engine, most_dots=0)
    return plot


def risk_plot(view: PatientView, time: TimeAxis) -> Touchable:
    scale = view.patient.scale
    plot = Plot("Risk over time", time, _risk_axis(view.risks, scale), 200)
    for style, name, level in (
        ("usual", "Usual", scale.usual_risk),
        ("lower", "Clears under", scale.lower_threshold),
        ("upper", "Raises at", scale.upper_threshold),
    ):
        plot.level(style, level, f"{name} {words.percent(level)}")
    for alert in view.alerts:
        plot.moment(f"event {alert.kind}", alert.time.timestamp())
    drawn = _draw(plot, [(point.time.timestamp(), point.risk) for point in view.risks], view.engine)
    return Touchable(plot, [(plot.across(at), int(at), words.percent(risk)) for at, risk in drawn])


def value_plot(series: Series, view: PatientView, time: TimeAxis) -> Touchable:
    variable, readings = (
        series.variable,
        {(m.time.timestamp(), m.value): m for m in series.readings},
    )
    struck = [each.was for each in view.amendments if each.variable == variable]
    values = [*series.normal, *(each.value for each in (*series.readings, *struck))]
    margin = (max(values) - min(values)) / 8 or 1
    is_in_words = words.value(series.readings[-1], variable)[0].isalpha()
    is_fraction = BY_NAME[variable].unit == "1"
    scale = Axis(
        min(values) - margin, max(values) + margin, "", is_fraction, 0 if is_in_words else 3
    )
    plot = Plot(f"{series.label} over time", time, scale, 64)
    plot.band("normal", *series.normal)
    drawn = _draw(plot, list(readings), view.engine)
    reasons = [reason for reason in view.patient.reasons if reason.variable == variable]
    for style, marked, radius in (("ring", reasons, 7), ("struck", struck, 4)):
        xs, ys = [each.time.timestamp() for each in marked], [each.value for each in marked]
        plot.add(style, xs, ys, line=False, dots=True, radius=radius)
    said = [(at, words.value(readings[at, value], variable)) for at, value in drawn]
    return Touchable(plot, [(plot.across(at), int(at), text) for at, text in said])


def _risk_axis(points: Sequence[Point], scale: Scale) -> LogAxis:
    """It always holds both thresholds, so that a quiet patient looks quiet."""
    risks = [max(point.risk, 1e-6) for point in points]
    low = min(scale.usual_risk / 4, scale.lower_threshold / 2, *risks)
    return LogAxis(low / 1.5, min(1, 1.5 * max(2 * scale.upper_threshold, *risks)), percent=True)


def _draw(
    plot: Plot, points: list[tuple[float, float]], engine: EngineStatus, most_dots: int = _MAX_DOTS
) -> list[tuple[float, float]]:
    """A line that breaks where the data went stale. Returns the points that are on it."""
    if len(points) > 200 / _COLUMN:
        columns = (list(c) for _, c in groupby(points, lambda p: plot.across(p[0]) // _COLUMN))
        extremes = (pick(column, key=lambda p: p[1]) for column in columns for pick in (min, max))
        points = sorted({*extremes, points[-1]})
    xs, ys = zip(*points, strict=True)
    plot.add("line", xs, ys, "", True, len(xs) <= most_dots, 2.2, engine.stale_hours * _HOUR)
    plot.add("line", xs[-1:], ys[-1:], line=False, dots=True)
    return points


def _now(row: Row) -> float:
    assert row.measured_at is not None
    return row.measured_at.timestamp() + 60 * ((row.data_age_minutes or 0) + 1)
