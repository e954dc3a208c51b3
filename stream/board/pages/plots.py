"""The plots of a row and of a patient's page."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from plotting.axes import Axis, LogAxis, TimeAxis
from plotting.plot import Plot
from stream.board.queries.rows import RECENT_HOURS
from stream.board.queries.views import EngineStatus, PatientView, Point, Row, Series

_COLUMN = 0.33  # percent of the width; a monitor is drawn as the lowest and highest of each
_MAX_DOTS = 100
_HOUR = 3600
_MIN_HOURS = 6
_MAX_SILENCE_HOURS = 24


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
    risk = replace(_risk_axis(row.recent_risks, engine), most_ticks=0)
    plot = Plot(f"Risk in the last {RECENT_HOURS} hours", time, risk, 30)
    plot.level("upper", engine.upper_threshold)
    _draw(plot, [(p.time.timestamp(), p.risk) for p in row.recent_risks], engine, most_dots=0)
    return plot


def risk_plot(view: PatientView, time: TimeAxis) -> Plot:
    engine = view.engine
    plot = Plot("Risk over time", time, _risk_axis(view.risks, engine), 200)
    plot.level("usual", engine.usual_risk, f"Usual {engine.usual_risk:.1%}")
    plot.level("lower", engine.lower_threshold, f"Clears under {engine.lower_threshold:.1%}")
    plot.level("upper", engine.upper_threshold, f"Raises at {engine.upper_threshold:.1%}")
    for alert in view.alerts:
        plot.moment(f"event {alert.kind}", alert.time.timestamp())
    _draw(plot, [(point.time.timestamp(), point.risk) for point in view.risks], engine)
    return plot


def value_plot(series: Series, view: PatientView, time: TimeAxis, labelled: bool) -> Plot:
    values = [*series.normal, *(reading.value for reading in series.readings)]
    margin = (max(values) - min(values)) / 8 or 1
    scale = Axis(min(values) - margin, max(values) + margin, most_ticks=3)
    plot = Plot(f"{series.label} over time", replace(time, labelled=labelled), scale, 64)
    plot.band("normal", *series.normal)
    _draw(plot, [(each.time.timestamp(), each.value) for each in series.readings], view.engine)
    for reason in view.patient.reasons:
        if reason.variable == series.variable:
            plot.add("ring", [reason.time.timestamp()], [reason.value], "", False, True, radius=7)
    return plot


def _risk_axis(points: Sequence[Point], engine: EngineStatus) -> LogAxis:
    """It always holds both thresholds, so that a quiet patient looks quiet."""
    risks = [max(point.risk, 1e-6) for point in points]
    low = min(engine.usual_risk / 4, engine.lower_threshold / 2, *risks)
    return LogAxis(low / 1.5, 1.5 * max(2 * engine.upper_threshold, *risks), percent=True)


def _draw(
    plot: Plot, points: list[tuple[float, float]], engine: EngineStatus, most_dots: int = _MAX_DOTS
) -> None:
    """A line that breaks where the data went stale."""
    if len(points) > 200 / _COLUMN:
        columns = (list(c) for _, c in groupby(points, lambda p: plot.across(p[0]) // _COLUMN))
        points = [
            point
            for column in columns
            for point in sorted({pick(column, key=lambda p: p[1]) for pick in (min, max)})
        ]
    xs, ys = zip(*points, strict=True)
    plot.add("line", xs, ys, "", True, len(xs) <= most_dots, 2.2, engine.stale_hours * _HOUR)
    plot.add("line", xs[-1:], ys[-1:], line=False, dots=True)


def _now(row: Row) -> float:
    assert row.measured_at is not None
    return row.measured_at.timestamp() + 60 * ((row.data_age_minutes or 0) + 1)
