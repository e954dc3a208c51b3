"""The site file: each sender's local codes, default units and time zone.

Top-level keys hold for every sender; a `[senders.NAME]` table adds to them and overrides them.
"""

import tomllib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)

from chart.errors import UnusableError
from chart.units import fold
from chart.variables import BY_NAME, VARIABLES, Variable

IGNORE = "ignore"  # a code that is known and not wanted
BLOOD_PRESSURE = "BP"  # a code whose value reads 120/80
GCS_PARTS = ("GCS_eye", "GCS_verbal", "GCS_motor")

# intravenous: also into an artery or a bone. local: meant to act only where it is put.
Route = Literal["intravenous", "injected", "enteral", "local"]
LowerCase = Annotated[str, AfterValidator(str.lower)]

_VARIABLE_NAMES = {variable.name.lower(): variable.name for variable in VARIABLES}
_TARGETS = _VARIABLE_NAMES | {name.lower(): name for name in (IGNORE, BLOOD_PRESSURE, *GCS_PARTS)}


class SiteFileError(ValueError):
    """The site file cannot be used. The text names the key and the cause."""


class Target(NamedTuple):
    """What a code stands for."""

    name: str  # a variable's name, IGNORE, BLOOD_PRESSURE or one of GCS_PARTS
    unit: str | None = None  # taken where a reading states none
    factor: float = 1  # applied to the value before its unit is converted


def _one_of(names: Mapping[str, str]) -> AfterValidator:
    def check(name: str) -> str:
        if name.lower() not in names:
            raise ValueError(f"{name!r} is none of {', '.join(names.values())}")
        return names[name.lower()]

    return AfterValidator(check)


def unit_error(name: str, unit: str | None) -> UnusableError | None:
    variable = BY_NAME.get("SBP" if name == BLOOD_PRESSURE else name)
    return variable.unknown_unit() if variable and not variable.takes(unit) else None


class Table(BaseModel):
    """A table of the site file. A misspelt key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class _Code(Table):
    variable: Annotated[str, _one_of(_TARGETS)]
    unit: str | None = None
    factor: Annotated[float, Field(allow_inf_nan=False)] = 1

    def model_post_init(self, _: Any) -> None:
        if wrong := unit_error(self.variable, self.unit):
            raise wrong


def _spell_out(entry: object) -> object:
    return {"variable": entry} if isinstance(entry, str) else entry


class _Antimicrobials(Table):
    """Drugs, each by a code, a whole name or one word of a name."""

    add: frozenset[LowerCase] = frozenset()
    remove: frozenset[LowerCase] = frozenset()


class CodeMap(Table):
    """How one sender writes its codes, units and times."""

    time_zone: ZoneInfo | None = None
    codes: dict[str, Annotated[_Code, BeforeValidator(_spell_out)]] = {}
    default_units: dict[Annotated[str, _one_of(_VARIABLE_NAMES)], str] = {}
    unit_spellings: dict[str, str] = {}
    specimens: dict[LowerCase, Literal["arterial", "venous", "blood", "not_blood"]] = {}
    body_sites: dict[LowerCase, Literal["body", "other"]] = {}
    antimicrobials: _Antimicrobials = _Antimicrobials()
    routes: dict[LowerCase, Route] = {}
    comfort_care: frozenset[LowerCase] = frozenset()  # the site's own code statuses that mean it

    @field_validator("default_units")
    @classmethod
    def _check_units(cls, units: dict[str, str]) -> dict[str, str]:
        for name, unit in units.items():
            if wrong := unit_error(name, unit):
                raise wrong
        return units

    @cached_property
    def _targets(self) -> dict[str, Target]:
        return {
            code.strip().lower(): Target(entry.variable, entry.unit, entry.factor)
            for code, entry in self.codes.items()
        }

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {fold(local): standard for local, standard in self.unit_spellings.items()}

    def target(self, code: str, system: str = "") -> Target | None:
        """What the site says of a code, listed as `system|code` or bare, in any letter case."""
        code = code.strip().lower()
        return self._targets.get(f"{system.lower()}|{code}") or self._targets.get(code)

    def unit(
        self, variable: Variable, stated: str | None, target: Target | None = None
    ) -> str | None:
        """A reading's unit: the stated one, else its code's default, else its variable's."""
        if stated and (spelling := fold(stated)):
            return self._spellings.get(spelling, stated)
        return (target and target.unit) or self.default_units.get(variable.name)


_MapT = TypeVar("_MapT", bound=CodeMap)


class SiteFile(NamedTuple, Generic[_MapT]):
    default: _MapT
    senders: dict[str, _MapT]  # by lower-case name

    def sender(self, *names: str) -> _MapT:
        """The map of the first of these names that is listed, or else the default one."""
        for name in names:
            if (listed := self.senders.get(name.lower())) is not None:
                return listed
        return self.default


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SiteFileError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SiteFileError(f"{path}: not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SiteFileError(f"{path}: not TOML: {error}") from None


_TableT = TypeVar("_TableT", bound=Table)


def validate(kind: type[_TableT], fields: object, path: Path, *place: str) -> _TableT:
    """The table that these fields spell, or an error naming each wrong key."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(map(str, [*place, *problem["loc"]]))
            unknown = problem["type"] == "extra_forbidden"
            cause = "not a known key" if unknown else problem["msg"].removeprefix("Value error, ")
            lines.append(f"{key}: {cause}" if key else cause)
        raise SiteFileError("\n  ".join([f"{path}:", *lines])) from None


def read_site_file(path: Path | None, kind: type[_MapT]) -> SiteFile[_MapT]:
    """Read every sender's map. With no file, there is one empty map."""
    if path is None:
        return SiteFile(kind(), {})
    shared = read_toml(path)
    senders = shared.pop("senders", {})
    if not isinstance(senders, dict) or not all(isinstance(t, dict) for t in senders.values()):
        raise SiteFileError(f"{path}: senders must be tables, such as [senders.LAB]")
    return SiteFile(
        validate(kind, shared, path),
        {
            name.lower(): validate(kind, _overlay(shared, own), path, "senders", name)
            for name, own in senders.items()
        },
    )


def read_code_map(path: Path, sender: str | None = None) -> CodeMap:
    """One sender's map, or the default one. The tables of feeds and extracts are passed over."""
    site = read_site_file(path, _WithoutOthersKeys)
    if sender is not None and sender.lower() not in site.senders:
        listed = ", ".join(site.senders) or "none"
        raise SiteFileError(f"{path}: no [senders.{sender}] table; it lists {listed}")
    return site.sender(sender or "")


class _WithoutOthersKeys(CodeMap):
    feed: dict[str, Any] = {}
    extract: dict[str, Any] = {}


def _overlay(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = shared | own
    for key, table in own.items():
        if isinstance(table, dict) and isinstance(shared.get(key), dict):
            merged[key] = _overlay(shared[key], table) if key == "feed" else shared[key] | table
    return merged
