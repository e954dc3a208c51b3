"""From cells to readings. Each distinct cell is converted once, by the live feed's own rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from chart.antimicrobials import is_no_treatment
from chart.codemap import GCS_PARTS, IGNORE
from chart.errors import UnusableError
from chart.events import Comparator
from chart.reading import Interpreter, parse_quantity
from chart.terminology import BODY_TEMPERATURE, OXYGEN_SATURATION, SATURATIONS
from chart.variables import BY_NAME, VARIABLES, Variable
from cohort.care import value_and_text
from cohort.codes import Codes
from cohort.numbers import MISSING, AmbiguousNumberError, Numbers
from cohort.omissions import Omissions
from cohort.qualifiers import without_flag
from cohort.tables import ROW, Table

# What these are depends on the other values of their time. They have ids beyond the variables'
# until cohort.reconcile has seen those.
_PENDING = (*GCS_PARTS, OXYGEN_SATURATION, BODY_TEMPERATURE)
PENDING = {name: number for number, name in enumerate(_PENDING, len(VARIABLES))}
IDS = {variable.name: variable.id for variable in VARIABLES} | PENDING

_ENOUGH_TO_JUDGE = 5
_RARE_SHARE = 0.2
# Ordinary values in these units pass the range check as those of the very ill.
_EASILY_MISREAD = {"Bilirubin_total": "umol/L", "Bilirubin_direct": "umol/L", "Lactate": "mg/dL"}
_EXTREME = 4
_NO_DOSE = "its text says that it was no systemic dose of an antibiotic"

Entry = tuple[int, float, Comparator | None, str | None]  # variable, value, comparator, text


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
        self._rules = Interpreter(codes.site, assume_own_unit=True)
        self._sources: dict[tuple[str, str | None], _Source] = defaultdict(_Source)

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
            text = pl.col("text") if "text" in cells else pl.lit(None).alias("text")
            facts = cells.select("code", "value", "unit", text, rows.len(), first=rows.first())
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
        text: str | None,
        count: int,
        row: int,
    ) -> list[int]:
        meaning = self._codes.meaning(code)
        if meaning is None or (isinstance(cell, str) and cell.lower() in MISSING):
            return []
        standard = OXYGEN_SATURATION if meaning.coding.code in SATURATIONS else meaning.coding.code
        pending = standard in PENDING and not self._codes.is_mapped(code)
        cell = without_flag(cell, meaning.target.name) if isinstance(cell, str) else cell
        source, entries, units = self._sources[code, unit], [], (unit or "",)
        cell, text = value_and_text(meaning.target.name, cell, text)
        if meaning.target.name == "Antibiotic" and text and is_no_treatment(text):
            self._omissions.add(count, "values", _NO_DOSE, table.locate(row))
            return []
        for name, part in meaning.split(cell, units):
            try:
                value, sign, _ = self._rules.measure(meaning, name, part, units, numbers.read)
            except AmbiguousNumberError:
                raise UnusableError(
                    "ambiguous",
                    f"{table.locate(row)}: the comma in a value of {code} may mark decimals or"
                    " thousands. Give --decimal comma or --decimal point",
                ) from None
            except UnusableError as error:
                stated = unit or meaning.target.unit or self._codes.site.default_units.get(name)
                about_unit = stated and error.reason in ("unknown_unit", "out_of_range")
                reason = f"{error}; these were in {str(stated)[:20]!r}" if about_unit else error
                self._omissions.add(count, "values", str(reason), table.locate(row))
                if error.reason == "out_of_range" and name in BY_NAME:
                    source.refused += count
                    source.cause, source.first = str(error), source.first or table.locate(row)
                    fitting = _fitting(BY_NAME[name], part, numbers)
                    source.fitting_units.update(dict.fromkeys(fitting, count))
                continue
            entry = IDS[standard if pending else name], value, sign, text
            entries.append(self.entries.setdefault(entry, len(self.entries)))
            source.usable += count
            if name in _EASILY_MISREAD and value > _EXTREME * BY_NAME[name].normal[1]:
                source.extreme += count
                source.likely_unit = _EASILY_MISREAD[name]
        return entries

    def check_ranges(self, forgive_rare_codes: bool = False) -> None:
        """Stop where most of a code's values are impossible: its unit must be another.

        A raw extract has many codes for a variable, and a rare one may hold only mistakes.
        """
        variables = {
            code: getattr(self._codes.target(code), "name", "") for code, _ in self._sources
        }
        usable: Counter[str] = Counter()
        for (code, _), source in self._sources.items():
            usable[variables[code]] += source.usable
        for (code, unit), source in self._sources.items():
            if forgive_rare_codes and 0 < source.refused < _RARE_SHARE * usable[variables[code]]:
                continue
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
                elif fitting and "percentage" not in source.cause:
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
    """Each distinct code, value, unit and text, with the list of its rows, as they appear."""
    kind = cells["value"].dtype
    present = pl.col("value").is_not_nan() if kind.is_float() else pl.col("value").is_not_null()
    keys = [name for name in ("code", "value", "unit", "text") if name in cells]
    grouped = cells.filter(present).group_by(keys, maintain_order=True).agg(ROW)
    value = pl.col("value").cast(pl.String).str.strip_chars()
    # By way of text, since a 32-bit 36.55 widens to 36.549999.
    return grouped.with_columns(value.cast(pl.Float64) if kind.is_numeric() else value)


def _fitting(variable: Variable, value: str | float, numbers: Numbers) -> Iterator[str]:
    """The units in which a patient can have this value."""
    if isinstance(value, str):
        quantity = parse_quantity(value)
        value = (quantity and numbers.read(quantity[1])) or 0
    for unit in [variable.unit, *variable.factors]:
        with suppress(UnusableError):
            variable.convert(value, unit)
            yield unit
