"""From cells to readings. Each distinct cell is converted once, by the live feed's own rules."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import polars as pl

from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, IGNORE, Target
from chart.errors import UnusableError
from chart.events import Comparator
from chart.variables import BY_NAME, VARIABLES, Variable
from cohort.codes import Codes
from cohort.numbers import MISSING, AmbiguousNumberError, Numbers, Value
from cohort.omissions import Omissions
from cohort.tables import ROW, Table

FIRST_GCS_PART = len(VARIABLES)  # parts stand beyond the variables until they are summed

_GCS_PART_MAXIMUM = dict(zip(GCS_PARTS, (4, 5, 6), strict=True))
_PRESSURES = re.compile(r"([\d.,]+)\s*/\s*([\d.,]+)\s*(?:\(([\d.,]+)\))?\s*([a-zA-Z].*)?")
_RESPONSES = {
    spelling: float(level)
    for level, word in enumerate(["alert", "confused", "voice", "pain", "unresponsive"])
    for spelling in (word, word[0])
} | {"confusion": 1.0, "new confusion": 1.0, "verbal": 2.0}
_ENOUGH_TO_JUDGE = 5
# Ordinary values in these units pass the range check as those of the very ill.
_EASILY_MISREAD = {"Bilirubin_total": "umol/L", "Bilirubin_direct": "umol/L", "Lactate": "mg/dL"}
_EXTREME = 4

Entry = tuple[int, float, Comparator | None]  # a variable's index, its value, its comparator


@dataclass
class _Source:
    """How the values of one code in one unit have fared."""

    usable: int = 0
    extreme: int = 0  # of the usable ones: possible, but several times the upper normal
    refused: int = 0
    likely_unit: str = ""
    cause: str = ""
    first: str = ""
    fitting_units: Counter[str] = field(default_factory=Counter)


class Values:
    """Numbers the distinct readings, so that a cohort holds four bytes for each reading."""

    def __init__(self, codes: Codes, omissions: Omissions) -> None:
        self.entries: dict[Entry, int] = {}
        self.unknown_codes: Counter[str] = Counter()
        self._codes, self._omissions = codes, omissions
        self._sources: dict[tuple[str, str | None], _Source] = defaultdict(_Source)

    def number(self, entry: Entry) -> int:
        return self.entries.setdefault(entry, len(self.entries))

    def known(self, cells: pl.DataFrame, table: Table) -> pl.DataFrame:
        """The cells of a long table whose code is wanted."""
        wanted = []
        for code, count, row in (
            cells.group_by("code").agg(pl.len(), pl.col(ROW).min()).sort(ROW).rows()
        ):
            target = self._codes.target(code or "")
            if target is None:
                self.unknown_codes[(code or "")[:80]] += count
                self._omissions.add(count, "values", "the code is not known", table.locate(row))
            elif target.name != IGNORE:
                wanted.append(code)
        return cells.filter(pl.col("code").is_in(wanted))

    def encode(self, groups: list[pl.DataFrame], table: Table, numbers: Numbers) -> pl.DataFrame:
        """ROW and entry of each reading, from frames of `distinct` cells."""
        for cells in groups:
            if cells["value"].dtype == pl.String:
                numbers.learn(cells["value"])
        encoded = []
        for cells in groups:
            rows = pl.col(ROW).list
            facts = cells.select("code", "value", "unit", count=rows.len(), first=rows.first())
            entries = [self._encode(table, numbers, *cell) for cell in facts.rows()]
            frame = cells.select(ROW, entry=pl.Series(entries, dtype=pl.List(pl.UInt32)))
            encoded.append(
                frame.filter(pl.col("entry").list.len() > 0).explode("entry").explode(ROW)
            )
        return pl.concat(encoded)

    def _encode(
        self,
        table: Table,
        numbers: Numbers,
        code: str,
        cell: str | float,
        unit: str | None,
        count: int,
        row: int,
    ) -> list[int]:
        target = self._codes.target(code)
        if target is None or (isinstance(cell, str) and cell.lower() in MISSING):
            return []
        source, entries = self._sources[code, unit], []
        try:
            parts = _parts(target.name, cell, numbers)
        except AmbiguousNumberError:
            raise UnusableError(
                "ambiguous",
                f"{table.locate(row)}: the comma in a value of {code} may mark decimals or"
                " thousands. Give --decimal comma or --decimal point",
            ) from None
        except UnusableError as error:
            self._omissions.add(count, "values", f"{target.name} is {error}", table.locate(row))
            return []
        for name, value in parts:
            try:
                entry = self._convert(name, value, unit, target)
                entries.append(self.number(entry))
                source.usable += count
                if name in _EASILY_MISREAD and entry[1] > _EXTREME * BY_NAME[name].normal[1]:
                    source.extreme += count
                    source.likely_unit = _EASILY_MISREAD[name]
            except UnusableError as error:
                self._omissions.add(count, "values", str(error), table.locate(row))
                if error.reason == "out_of_range" and name in BY_NAME:
                    source.refused += count
                    source.cause, source.first = str(error), source.first or table.locate(row)
                    source.fitting_units.update(dict.fromkeys(_fitting(name, value.number), count))
        return entries

    def _convert(self, name: str, value: Value, unit: str | None, target: Target) -> Entry:
        if name in GCS_PARTS:
            if value.number not in range(1, _GCS_PART_MAXIMUM[name] + 1):
                raise UnusableError(
                    "out_of_range", f"{name} must be 1 to {_GCS_PART_MAXIMUM[name]}"
                )
            return FIRST_GCS_PART + GCS_PARTS.index(name), value.number, None
        variable = BY_NAME[name]
        unit = self._codes.site.unit(variable, value.unit or unit, target)
        return (
            variable.id,
            variable.convert(value.number * target.factor, unit),
            value.comparator,
        )

    def check_ranges(self) -> None:
        """Stop where most of a code's values are impossible: its unit must be another."""
        for (code, unit), source in self._sources.items():
            if not unit and source.extreme >= max(4 * _ENOUGH_TO_JUDGE, 0.75 * source.usable):
                self._omissions.note(
                    f"Most values of {code} are extremely high. If they are in"
                    f" {source.likely_unit}, give --unit '{code}={source.likely_unit}'."
                )
            fitting = [u for u, count in source.fitting_units.items() if count > source.refused / 2]
            if source.refused > source.usable and source.refused >= (
                2 if fitting else _ENOUGH_TO_JUDGE
            ):
                if unit:
                    remedy = "The unit that the file states for them may be wrong. Mend it"
                elif fitting:
                    remedy = f"If they are in {fitting[0]}, give --unit '{code}={fitting[0]}'"
                else:
                    remedy = f"State their unit with --unit '{code}=UNIT'"
                raise UnusableError(
                    "out_of_range",
                    f"{source.refused:,} of {source.refused + source.usable:,} values of {code} are"
                    f" out of range, first at {source.first}: {source.cause}. {remedy}, or leave"
                    f" them out with --code '{code}=ignore'",
                )


def distinct(cells: pl.DataFrame) -> pl.DataFrame:
    """Each distinct code, value and unit, with the list of its rows, in order of appearance."""
    kind = cells["value"].dtype
    present = pl.col("value").is_not_nan() if kind.is_float() else pl.col("value").is_not_null()
    keys = [name for name in ("code", "value", "unit") if name in cells]
    grouped = cells.filter(present).group_by(keys, maintain_order=True).agg(ROW)
    value = pl.col("value").cast(pl.String).str.strip_chars()
    # By way of text, since a 32-bit 36.55 widens to 36.549999.
    return grouped.with_columns(value.cast(pl.Float64) if kind.is_numeric() else value)


def _parts(name: str, cell: str | float, numbers: Numbers) -> list[tuple[str, Value]]:
    """The one value of a cell, or the two or three of a blood pressure."""
    if isinstance(cell, str):
        if name in (BLOOD_PRESSURE, "SBP", "DBP") and (match := _PRESSURES.fullmatch(cell[:64])):
            return [
                (part, numbers.read(text)._replace(unit=match[4]))
                for part, text in zip(("SBP", "DBP", "MAP"), match.groups(), strict=False)
                if text
            ]
        if name == "AVPU" and cell.lower() in _RESPONSES:
            cell = _RESPONSES[cell.lower()]
        elif name == "GCS":
            cell = cell.removesuffix("/15")
    if name == BLOOD_PRESSURE:
        raise UnusableError("not_a_number", "not written like 120/80")
    return [(name, numbers.read(cell) if isinstance(cell, str) else Value(cell))]


def _fitting(name: str, number: float) -> list[str]:
    variable = BY_NAME[name]
    return [unit for unit in [variable.unit, *variable.factors] if _fits(variable, number, unit)]


def _fits(variable: Variable, number: float, unit: str) -> bool:
    try:
        variable.convert(number, unit)
    except UnusableError:
        return False
    return True
