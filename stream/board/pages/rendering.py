"""Draws the pages. Jinja escapes all that comes from a feed or a user."""

from collections.abc import Callable
from urllib.parse import urlencode
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import web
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
_drawn: WeakKeyDictionary[Row, dict[bool, Markup]] = WeakKeyDictionary()


def link(path: str, **query: str | int | None) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def html_response(template: str, status: int = 200, **values: object) -> web.Response:
    return web.Response(text=render(template, **values), status=status, content_type="text/html")


def json_response(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def _once(row: Row, draw: Callable[[], str], may_answer: bool = False) -> Markup:
    drawings = _drawn.setdefault(row, {})
    if may_answer not in drawings:
        drawings[may_answer] = Markup(draw())
    return drawings[may_answer]


def draw_row(row: Row, engine: EngineStatus, may_answer: bool) -> Markup:
    values = {"row": row, "engine": engine, "may_answer": may_answer}
    return _once(row, lambda: render("row.html", **values), may_answer)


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
