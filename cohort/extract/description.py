"""The `[extract]` part of a site file: which table and column of an extract holds what."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from chart.codemap import SiteFileError, Table, read_toml, validate
from chart.errors import UnusableError
from cohort.labels.conventions import Conventions

ID_ROLES = ("encounter_id", "patient_id")
STAY_TIME_ROLES = ("arrival_time", "discharge_time", "onset")
TIME_ROLES = ("time", "date", "end", "end_date", "available_at", *STAY_TIME_ROLES)


def _listed(given: object) -> list[object]:
    return given if isinstance(given, list) else [given]


def _spell_out(given: object) -> object:
    return [{"column": each} if isinstance(each, str) else each for each in _listed(given)]


Conditions = dict[str, Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]]


class _Filtered(Table):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    where: Conditions = Field(
        default={}
    )  # a row is taken if each of these columns has one of its values
    unless: Conditions = Field(default={})  # and if none of these has

    @property
    def tested(self) -> list[str]:
        return [*self.where, *self.unless]


class Origin(_Filtered):
    """Where a value comes from: a column, a constant, or a column of another table."""

    column: str | None = None
    constant: str | None = Field(default=None, validation_alias="is")
    file: str | None = None
    on: dict[str, str] = Field(default={})  # a column here -> the column of `file` that it equals
    map: dict[str, str] = Field(default={})
    otherwise: str | None = None  # for a value that `map` does not list, unless it is empty

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.column is None) == (self.constant is None):
            raise ValueError("give either column or is")
        if bool(self.file) != bool(self.on) or (self.tested and not self.file):
            raise ValueError("a column of another table needs both file and on")
        return self

    @property
    def own_columns(self) -> list[str]:
        return list(self.on) if self.file else [self.column] if self.column else []


# A list is tried in order, and the first that has a value is taken.
Role = Annotated[list[Origin], BeforeValidator(_spell_out), Field(min_length=1)]
Hours = Annotated[float, Field(gt=0, le=1000)]


class Rows(_Filtered):
    """Rows of one table, and what each of their columns is for."""

    file: str
    optional: bool = False
    encounter_id: Role
    patient_id: Role | None = None  # places a row that has no encounter_id, by its time

    def roles(self) -> dict[str, list[Origin]]:
        return {name: given for name, given in self if isinstance(given, list)}


class Stays(Rows):
    arrival_time: Role | None = None
    discharge_time: Role | None = None
    disposition: Role | None = None
    age: Role | None = None
    birth_date: Role | None = None
    sex: Role | None = None
    setting: Role | None = None
    hospital: Role | None = None
    esrd: Role | None = None
    onset: Role | None = None


class Timed(Rows):
    time: Role | None = None
    date: Role | None = None  # for a row with no time of day

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.time or self.date):
            raise ValueError("give time, or date")
        return self


class Movements(Timed):
    setting: Role | None = None
    ward: Role | None = None


class Observations(Timed):
    code: Role
    value: Role
    text: Role | None = None
    unit: Role | None = None
    comparator: Role | None = None
    specimen: Role | None = None
    status: Role | None = None
    available_at: Role | None = None


class Antibiotics(Timed):
    drug: Role
    route: Role | None = None
    # Of an order, which then stands for a dose each day.
    end: Role | None = None
    end_date: Role | None = None

    @property
    def are_orders(self) -> bool:
        return bool(self.end or self.end_date)


class Lasting(Timed):
    """With neither key, what a row states holds until another row ends it."""

    end: Role | None = None
    gap_hours: Hours | None = None  # rows that are no further apart than this are one spell


class Infusions(Lasting):
    drug: Role
    route: Role | None = None
    rate: Role | None = None
    unit: Role | None = None


class States(Lasting):
    code: Role
    value: Role


class Description(Table):
    stays: Annotated[list[Stays], Field(min_length=1)]  # the first lists the stays
    movements: list[Movements] = Field(default=[])
    observations: Annotated[list[Observations], Field(min_length=1)]
    antibiotics: list[Antibiotics] = Field(default=[])
    infusions: list[Infusions] = Field(default=[])
    states: list[States] = Field(default=[])
    labels: Conventions = Conventions()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.labels.suspect_from == "orders" and not any(a.are_orders for a in self.antibiotics):
            raise ValueError("suspect_from needs a table of antibiotics with an end or an end_date")
        return self

    def charted(self) -> Iterator[Timed]:
        yield from (*self.observations, *self.antibiotics, *self.infusions, *self.states)

    def columns(self) -> Iterator[str]:
        """Every column that is named, of any table."""
        for rows in (*self.stays, *self.movements, *self.charted()):
            yield from rows.tested
            for origin in (each for role in rows.roles().values() for each in role):
                yield from (*origin.on, *origin.on.values(), origin.column or "")


def read_description(site: Path | None) -> Description | None:
    """None where there is no site file, or it describes no tables."""
    try:
        given = read_toml(site).get("extract") if site else None
        return validate(Description, given, site, "extract") if site and given else None
    except SiteFileError as error:
        raise UnusableError("bad_option", str(error)) from None
