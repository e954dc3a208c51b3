"""Draws the pages. Jinja escapes all that comes from a feed or a user."""

from collections.abc import Callable
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stream.board.pages import plots
from stream.board.queries.board import CHART_HOURS
from stream.board.queries.rows import RECENT_HOURS
from stream.board.queries.views import EngineStatus, PatientView, Row

PAGE_SIZE = 50

_UNITS = {
    "Cel": "°C",
    "mm[Hg]": "mmHg",
    "10*3/uL": "K/uL",
    "1": "",
    "[pH]": "",
    "{score}": "",
}
_NEWS2_PARTS = {
    "breathing rate": "RR",
    "oxygen saturation": "SpO₂",
    "supplemental oxygen": "O₂",
    "systolic pressure": "BP",
    "consciousness": "ACVPU",
    "temperature": "temp",
}


def _percent(risk: float) -> str:
    return "<0.1%" if risk < 0.0005 else f"{risk:.0%}" if risk >= 0.0995 else f"{risk:.1%}"


def _duration(minutes: int) -> str:
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"


def _link(path: str, **query: str | int | None) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path


_templates = Environment(
    loader=PackageLoader("stream.board.pages"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    percent=_percent,
    duration=_duration,
    number="{:g}".format,
    abbreviate=lambda part: _NEWS2_PARTS.get(part, part),
    unit=lambda unit: _UNITS.get(unit, unit),
    sentence=lambda text: text if text[1:2].isupper() else text[:1].upper() + text[1:],
)
_drawn: WeakKeyDictionary[Row, Markup] = WeakKeyDictionary()


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def _once(row: Row, draw: Callable[[], str]) -> Markup:
    if (html := _drawn.get(row)) is None:
        html = _drawn[row] = Markup(draw())
    return html


def draw_row(row: Row, engine: EngineStatus) -> Markup:
    return _once(row, lambda: render("row.html", row=row, engine=engine))


def draw_charts(view: PatientView) -> Markup:
    return _once(view.patient, lambda: render("charts.html", view=view, engine=view.engine))


_templates.globals.update(
    link=_link,
    plots=plots,
    draw_row=draw_row,
    PAGE_SIZE=PAGE_SIZE,
    RECENT_HOURS=RECENT_HOURS,
    CHART_HOURS=CHART_HOURS,
)
