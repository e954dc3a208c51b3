"""The spells for which a patient had a vasopressor or a ventilator."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from chart.codemap import CodeMap
from chart.drugs import Treatment, find_treatment
from chart.terminology import Coding
from cohort.labels.record import Record

UNNAMED = "vasopressor"
INOTROPE = "dobutamine"  # which SOFA counts, and which is no vasopressor

_RATES = {
    drug: f"{drug.title()}Rate" for drug in ("norepinephrine", "epinephrine", "dopamine", INOTROPE)
}


class Spell(NamedTuple):
    start_ms: int
    end_ms: int


Change = tuple[int, float]  # a time, and the value that holds from then


def spells(changes: Iterable[Change], end_ms: int, above: float = 0) -> Iterator[Spell]:
    """When the value was above this. One that is never ended lasts until `end_ms`."""
    since = None
    for time, value in dict(changes).items():  # of two at one time, the later in order stands
        if value > above and since is None:
            since = time
        elif value <= above and since is not None:
            yield Spell(since, time)
            since = None
    if since is not None:
        yield Spell(since, max(since, end_ms))


def ventilation(record: Record) -> list[Spell]:
    changes = ((time, value) for time, value, _ in record["Ventilated"].rows())
    return list(spells(changes, record.end_ms))


class Infusion(NamedTuple):
    running: list[Change]  # 1 or 0
    rates: list[Change]


def infusions(record: Record) -> dict[str, Infusion]:
    """By generic name. A Vasopressor of 0 that names no drug stops every vasopressor."""
    stated: dict[str, list[Change]] = defaultdict(list)
    stops: list[Change] = []
    for time, value, text in record["Vasopressor"].rows():
        if text or value:
            stated[_generic_name(text or "")].append((time, value))
        else:
            stops.append((time, 0))
    found = {}
    for drug in sorted({*stated, *_RATES}):
        rates = [(t, rate) for t, rate, _ in record[_RATES[drug]].rows()] if drug in _RATES else []
        if rates or stated[drug]:
            ends = [change for change in stated[drug] if not change[1]]
            ends += stops if drug != INOTROPE else []
            running = [*stated[drug], *ends, *((time, float(rate > 0)) for time, rate in rates)]
            found[drug] = Infusion(sorted(running), sorted([*rates, *ends]))
    return found


@lru_cache(maxsize=1024)
def _generic_name(text: str) -> str:
    found = find_treatment(CodeMap(), (Coding("", "", text),))
    return found.text if isinstance(found, Treatment) and found.variable != "Fluids" else UNNAMED
