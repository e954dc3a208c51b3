"""What labelling needs to know of a site, beyond its readings."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import Field

from chart.codemap import Table
from chart.events import CareSetting


class Conventions(Table):
    """`[extract.labels]`: other answers to questions that the publications leave open."""

    sofa_in: list[CareSetting] | None = Field(default=None, min_length=1)
    baseline: Literal["lowest", "zero"] = "lowest"
    suspect_from: Literal["doses", "orders"] = "doses"


class Order(NamedTuple):
    """The start of an order for an antibiotic."""

    time_ms: int
    drug: str
    has_hour: bool  # or else only its date is known, and the time is that day's first


@dataclass(frozen=True)
class Site:
    zone: ZoneInfo | None = None  # of its calendar days
    conventions: Conventions = field(default_factory=Conventions)
    orders: dict[str, list[Order]] = field(default_factory=dict)  # by encounter_id, in order
