"""What one entry of a site file takes from one table."""

from collections.abc import Iterable, Iterator
from zoneinfo import ZoneInfo

import polars as pl

from chart.errors import UnusableError
from cohort.cells import as_name, is_filled
from cohort.codes import fold
from cohort.extract.columns import Columns, chosen
from cohort.extract.description import ID_ROLES, STAY_TIME_ROLES, TIME_ROLES, Origin, Rows, Stays
from cohort.extract.files import headings_of
from cohort.ids import read_ids
from cohort.omissions import Omissions
from cohort.options import ReadOptions
from cohort.tables import ROW, Table
from cohort.times import Times


class Part:
    def __init__(
        self,
        rows: Rows,
        table: Table,
        columns: Columns,
        options: ReadOptions,
        zone: ZoneInfo | None,
        omissions: Omissions,
    ) -> None:
        self.rows, self.table, self.roles = rows, table, columns.roles(rows, table)
        if isinstance(rows, Stays):
            kept = (name for name in options.keep if fold(name) in headings_of(table))
            self.roles = {fold(name): [Origin(column=name)] for name in kept} | self.roles
        self._columns, self._omissions = columns, omissions
        self._times = Times(options, zone, omissions, self._all_times)
        self._dates = Times(options, zone, Omissions(), self._all_times)  # which have no hour

    @property
    def columns(self) -> list[str]:
        own = (name for role in self.roles.values() for each in role for name in each.own_columns)
        return [*self.rows.tested, *own]

    def chosen(self, chunk: pl.DataFrame) -> pl.DataFrame:
        return chosen(chunk, self.rows.where, self.rows.unless)

    def cells(self, chunk: pl.DataFrame, roles: Iterable[str]) -> pl.DataFrame:
        """ROW and these roles: times as milliseconds, and all else as text."""
        found = {ROW: chunk[ROW]}
        for role in roles:
            kind = pl.Int64 if role in TIME_ROLES else pl.String
            found[role] = pl.Series(dtype=kind).clear(len(chunk))
            for origin in self.roles.get(role, []):
                cells = self._columns.of(chunk, origin).alias(origin.column or role)
                found[role] = found[role].fill_null(self._read(role, cells, chunk[ROW]))
        return pl.DataFrame(found)

    def _read(self, role: str, cells: pl.Series, rows: pl.Series) -> pl.Series:
        if role in ID_ROLES:
            return read_ids(pl.DataFrame([rows, cells]), cells.name, self.table)
        if role not in TIME_ROLES:
            return as_name(cells)
        times = (self._dates if role.endswith("date") else self._times).read(cells)
        if times.has_nulls() and len(wrong := rows.filter(is_filled(cells) & times.is_null())):
            place, fault = self.table.locate(wrong[0]), f"{cells.name} is not a time"
            if role in STAY_TIME_ROLES:  # which would misplace a whole stay, or lose its sepsis
                raise UnusableError("bad_file", f"{place}: {fault}. See --time-format")
            if role != "time" or "date" in self.roles:  # or else its row is counted, as left out
                self._omissions.add(len(wrong), "values", fault, place)
        return times

    def _all_times(self) -> Iterator[pl.Series]:
        headings = headings_of(self.table)
        origins = [each for role in TIME_ROLES for each in self.roles.get(role, [])]
        own = [headings[fold(each.column)] for each in origins if each.column and not each.file]
        return (chunk[name] for chunk in self.table.chunks(own) for name in own)
