"""report.html: one page that loads nothing and runs no script."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from chart.clock import HORIZON_HOURS
from chart.scores import VALID_HOURS
from cohort.labels.labelling import ON_ARRIVAL_HOURS
from model.measures import WINDOW_HOURS
from replay.evaluation.evaluation import (
    FIRST_SET_MINUTES,
    MAX_GAP_HOURS,
    RECENT_HOURS,
    Figures,
)
from replay.evaluation.groups import SMALLEST_GROUP
from replay.evaluation.resampling import FEWEST_STAYS, RESAMPLES
from replay.evaluation.review import FEWEST_ALIKE, PROMPT_MINUTES
from replay.report import charts, wording


def _with_options(text: str) -> Markup:
    """A browser would break a line between the two hyphens of an option."""
    return Markup(re.sub(r"(?<= )--[a-z-]+", r"<code>\g<0></code>", str(escape(text))))


def render(summary: Figures) -> str:
    environment = Environment(
        loader=PackageLoader("replay.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["with_options"] = _with_options
    environment.globals |= {
        "say": wording,
        "charts": charts,
        "horizon": HORIZON_HOURS,
        "window": WINDOW_HOURS,
        "recent": RECENT_HOURS,
        "max_gap": MAX_GAP_HOURS,
        "valid": VALID_HOURS,
        "smallest": SMALLEST_GROUP,
        "fewest": FEWEST_STAYS,
        "arrival": ON_ARRIVAL_HOURS,
        "first_set_minutes": FIRST_SET_MINUTES,
        "prompt": PROMPT_MINUTES,
        "alike": FEWEST_ALIKE,
        "resamples": RESAMPLES,
    }
    return environment.get_template("report.html").render(s=summary)
