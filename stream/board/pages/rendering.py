"""Draws the pages. Jinja escapes all that comes from a feed or a user."""

from collections.abc import Callable
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from alerts.answers import LAPSE_HOURS, MAX_REASON_LENGTH
from alerts.wording import place
from stream.board.pages import plots, words
from stream.board.queries.board import CHART_HOURS
from stream.board.queries.rows import RECENT_HOURS
from stream.board.queries.views import EngineStatus, PatientView, Row

PAGE_SIZE = 50

_templates = Environment(
    loader=PackageLoader("stream.board.pages"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_drawn: WeakKeyDictionary[Row, Markup] = WeakKeyDictionary()


def link(path: str, **query: str | int | None) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path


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
    return _once(view.patient, lambda: render("charts.html", view=view))


_templates.filters.update({each.__name__: each for each in words.FILTERS})
_templates.globals.update(
    link=link,
    ward_and_bed=place,
    plots=plots,
    draw_row=draw_row,
    PAGE_SIZE=PAGE_SIZE,
    RECENT_HOURS=RECENT_HOURS,
    CHART_HOURS=CHART_HOURS,
    LAPSE_HOURS=LAPSE_HOURS,
    MAX_REASON_LENGTH=MAX_REASON_LENGTH,
)
