"""Care events in a table: a number, the name of a drug or a specimen, or both."""

import re

import polars as pl

from chart.codemap import CodeMap
from chart.messages import MAX_TEXT_LENGTH
from chart.routes import route_kind
from chart.terminology import ANSWERS, answer_key
from chart.variables import BY_NAME, VARIABLES

ACTS = frozenset({"Antibiotic", "BloodCulture", "Culture"})  # to name one says that it was done
# These keep their text, which tells two drugs or two drains of one time apart.
NAMED = frozenset({"UrineOutput", *(variable.name for variable in VARIABLES if variable.care)})
VOLUME_IDS = [BY_NAME[name].id for name in ("Fluids", "UrineOutput")]

_ROUTES = {"intravenous": "IV", "injected": "injection", "enteral": "oral", "local": "topical"}
_NOT_DONE = re.compile(
    r"\b(not|no|none|held|hold|withheld|refused|declined|omitted|missed|cancell?ed|ordered|due"
    r"|pending|planned|scheduled|unknown)\b(?! growth)",
    re.IGNORECASE,
)


def value_and_text(
    name: str, cell: str | float, text: str | None
) -> tuple[str | float, str | None]:
    """A cell such as "ceftriaxone 2 g" is the text of an act, whose value is then 1."""
    if name in ACTS and isinstance(cell, str) and not _is_a_value(name, cell):
        if _NOT_DONE.search(cell):
            return 0, None
        cell, text = 1, text or str(cell)
    if name not in NAMED or not text or text == cell or _is_a_value(name, text):
        return cell, None
    return cell, text[:MAX_TEXT_LENGTH]


def with_routes(
    texts: pl.Series | None, values: pl.Series, routes: pl.Series, site: CodeMap
) -> pl.Series:
    """Each dose's text, ending in its route. With no text, the value may name the drug."""
    words = {
        route: _ROUTES.get(site.routes.get(route.lower()) or route_kind([route]) or "")
        for route in routes.drop_nulls().unique()
    }
    ends = routes.replace_strict(words, default=None, return_dtype=pl.String)
    drugs = values.cast(pl.String).str.extract(r"^(.*\p{L}{4}.*)$").set(ends.is_null(), None)
    texts = drugs if texts is None else texts.fill_null(drugs)
    return (texts.fill_null("antibiotic") + " " + ends).fill_null(texts)


def _is_a_value(name: str, cell: str) -> bool:
    return answer_key(cell) in ANSWERS.get(name, ()) or not re.search(r"[^\W\d_]{3}", cell)
