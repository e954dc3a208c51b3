"""How to read a cohort: one set of options for every command that takes one."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from chart.errors import UnusableError
from chart.events import CareSetting

TIME_FORMATS = "excel, unix, days, hours, minutes, seconds, milliseconds, or a pattern"

Definition = Literal["sepsis3", "ase", "sepsis2"]

DataArgument = Annotated[
    Path, typer.Argument(help="A Parquet, CSV, .xlsx or PhysioNet file, or a folder of them.")
]


def _option(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Reading the cohort")


@dataclass(frozen=True)
class ReadOptions:
    column: Annotated[
        list[str] | None,
        _option("Name the column for a role, as in encounter_id=csn.", "ROLE=NAME"),
    ] = None
    code: Annotated[
        list[str] | None,
        _option("Map a code or a column, as in PULS=HR or T2=ignore.", "CODE=VARIABLE"),
    ] = None
    unit: Annotated[
        list[str] | None,
        _option("The unit of a variable, code or column that has none, as in Temp=F.", "NAME=UNIT"),
    ] = None
    site: Annotated[
        Path | None, _option("A site file with codes, units, the time zone or tables.", "FILE")
    ] = None
    sender: Annotated[str | None, _option("Which sender of the site file to use.", "NAME")] = None
    timezone: Annotated[
        str | None, _option("The zone of times that state none; UTC by default.", "ZONE")
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, _option("How to read a date such as 01/02/2024.")
    ] = None
    time_format: Annotated[
        str | None,
        _option(f"{TIME_FORMATS} such as '%d%m%y %H%M'.", "FORMAT"),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, _option("How to read a number such as 1,234.")
    ] = None
    encoding: Annotated[
        str | None, _option("Of text that is not UTF-8, as in windows-1252.", "NAME")
    ] = None
    onsets: Annotated[
        Path | None, _option("A table of encounter_id and onset; others are controls.", "FILE")
    ] = None
    definition: Annotated[
        Definition | None,
        _option("Find onsets by this definition; sepsis3 where the files have care but no labels."),
    ] = None
    stays: Annotated[
        Path | None, _option("A table with a row per stay: age, sex, sepsis or others.", "FILE")
    ] = None
    setting: Annotated[
        CareSetting | None, _option("The care setting, where the files state none; else ward.")
    ] = None
    gap_days: Annotated[
        float | None,
        _option("Where ids name patients: start a new stay after this silence.", "DAYS"),
    ] = None
    month: Annotated[
        str | None, _option("Keep only the stays that began in this month.", "YYYY-MM")
    ] = None
    split: Annotated[
        Literal["all", "test", "train"], _option("Keep only the held-out stays, or only the rest.")
    ] = "all"
    keep: tuple[str, ...] = ()  # further columns that describe a stay; set by code, not by a flag
    score: str | None = None  # the column or code of a site's own score; set by code too

    def __post_init__(self) -> None:
        if self.gap_days is not None and not self.gap_days > 0:
            raise UnusableError("bad_option", "--gap-days must be above 0")
        try:
            " ".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UnusableError(
                "bad_option", "--encoding takes a name such as windows-1252 or utf-16-le"
            ) from None
        if self.month and not re.fullmatch(r"[12]\d{3}-(0[1-9]|1[0-2])", self.month):
            raise UnusableError("bad_option", "--month takes a month such as 2027-01")
        if self.sender and not self.site:
            raise UnusableError("bad_option", "--sender needs --site")


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """The NAME=VALUE settings of a repeatable option."""
    split = [text.rpartition("=") for text in given or []]
    if not all(name.strip() and value.strip() for name, _, value in split):
        raise UnusableError("bad_option", f"{option} takes two names with = between them")
    return {name.strip(): value.strip() for name, _, value in split}


def reads_cohort(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a Typer command's `reading: ReadOptions` parameter into its options.

    An UnusableError or a file error ends the command with its message and no traceback.
    """
    own = inspect.signature(command, eval_str=True).parameters.values()
    every = inspect.signature(ReadOptions).parameters.values()
    shared = [p for p in every if p.name not in ("keep", "score")]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in [*own, *shared] if p.name != "reading"]

    @wraps(command)
    def run(**given: Any) -> None:
        try:
            reading = ReadOptions(**{option.name: given.pop(option.name) for option in shared})
            command(reading=reading, **given)
        except UnusableError as error:
            raise SystemExit(f"Error: {error}") from None
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise SystemExit(f"Error: {place}{error.strerror or error}") from None

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
