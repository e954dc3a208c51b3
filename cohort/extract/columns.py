"""Gives the values that a site file's filters, columns, look-ups and maps stand for."""

import polars as pl

from chart.errors import UnusableError
from cohort.cells import as_name, as_text
from cohort.codes import fold
from cohort.extract.description import Conditions, Origin, Rows
from cohort.extract.files import Files, headings_of
from cohort.numbers import MISSING
from cohort.omissions import Omissions
from cohort.tables import Table

_FOUND = "\0found"
# "None" may be an answer, as it is for an oxygen device.
_SAME = {"true": "1", "false": "0"} | {word: "" for word in MISSING if word != "none"}


class Columns:
    """Works on chunks whose columns have folded names."""

    def __init__(self, files: Files, omissions: Omissions) -> None:
        self._files, self._omissions = files, omissions
        self._looked_up: dict[str, pl.DataFrame] = {}

    def roles(self, rows: Rows, table: Table) -> dict[str, list[Origin]]:
        """Each role's origins that the extract has. A role needs only one of those it lists."""
        _require(table, rows.tested)
        roles = {}
        for role, origins in rows.roles().items():
            lacks = [self._lack(origin, table) for origin in origins]
            roles[role] = [origin for origin, lack in zip(origins, lacks, strict=True) if not lack]
            if not roles[role]:
                raise UnusableError(
                    "bad_file", f"{lacks[0]}, which the site file names for {role} of {rows.file}"
                )
            for lack in filter(None, lacks):
                self._omissions.note(f"{lack}, so the site file's other choice is used.")
        return roles

    def of(self, chunk: pl.DataFrame, origin: Origin) -> pl.Series:
        """What an origin gives for these rows, in the type that its file has."""
        cells = self._cells(chunk, origin)
        if not origin.map:
            return cells
        spelt = cells.unique()  # few, so that they are cheap to tidy
        words = _comparable(spelt)
        mapped = pl.repeat(origin.otherwise, len(spelt), dtype=pl.String, eager=True)
        mapped = mapped.set(words == "", None)
        for listed, value in reversed(origin.map.items()):
            mapped = mapped.set(words.str.contains(_pattern([listed])), value)
        return cells.replace_strict(spelt, mapped, return_dtype=pl.String)

    def _lack(self, origin: Origin, table: Table) -> str | None:
        if origin.file and not self._files.tables(origin.file):
            return f"The extract has no table named {origin.file}"
        return _lack(table, origin.own_columns)

    def _cells(self, chunk: pl.DataFrame, origin: Origin) -> pl.Series:
        if origin.column is None:
            return pl.repeat(origin.constant, len(chunk), dtype=pl.String, eager=True)
        if origin.file is None:
            return chunk[fold(origin.column)]
        keys = _keys(chunk, list(origin.on))
        other = self._look_up(origin, origin.file, origin.column)
        return keys.join(other, on=keys.columns, how="left", maintain_order="left")[_FOUND]

    def _look_up(self, origin: Origin, file: str, column: str) -> pl.DataFrame:
        wanted = [*origin.on.values(), column, *origin.tested]
        name = repr((file, wanted, origin.where, origin.unless))
        if name not in self._looked_up:
            keys = [str(number) for number in range(len(origin.on))]
            found = [pl.DataFrame(schema=dict.fromkeys([*keys, _FOUND], pl.String))]
            for table in self._files.tables(file):
                _require(table, wanted)
                self._files.expect(table)
                for chunk in self._files.chunks(table, wanted):
                    rows = chosen(chunk, origin.where, origin.unless)
                    cells = as_name(rows[fold(column)]).alias(_FOUND)
                    found.append(_keys(rows, list(origin.on.values())).hstack([cells]).drop_nulls())
            # Of several matches the first by name stands, whatever the order of the rows.
            self._looked_up[name] = pl.concat(found).group_by(keys).agg(pl.min(_FOUND))
        return self._looked_up[name]


def chosen(chunk: pl.DataFrame, where: Conditions, unless: Conditions) -> pl.DataFrame:
    for conditions, wanted in ((where, True), (unless, False)):
        for column, values in conditions.items():
            spelt = (cells := chunk[fold(column)]).unique()
            matching = _comparable(spelt).str.contains(_pattern(values))
            matches = cells.is_in(spelt.filter(matching).implode(), nulls_equal=True)
            chunk = chunk.filter(matches == wanted)
    return chunk


def _comparable(cells: pl.Series) -> pl.Series:
    """A flag is 1 whether it was saved as 1, 1.0 or true."""
    text = as_text(cells).str.to_lowercase().str.replace(r"^(\d+)[.,]0+$", "${1}")
    return text.replace(_SAME).fill_null("")


def _pattern(listed: list[str]) -> str:
    """Matches the whole of any of these, in which a star stands for any text."""
    words = _comparable(pl.Series(listed, dtype=pl.String)).str.escape_regex()
    return f"^(?:{'|'.join(words)})$".replace(r"\*", ".*")


def _keys(chunk: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    cells = (_comparable(chunk[fold(name)]) for name in columns)
    return pl.DataFrame({str(n): each.set(each == "", None) for n, each in enumerate(cells)})


def _lack(table: Table, columns: list[str]) -> str | None:
    headings = headings_of(table)
    absent = [name for name in columns if fold(name) not in headings]
    return f"{table.name} has no column {absent[0]}" if absent else None


def _require(table: Table, columns: list[str]) -> None:
    if lack := _lack(table, columns):
        raise UnusableError("bad_file", f"{lack}, which the site file names")
