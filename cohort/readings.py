"""Picks the cells that hold values out of a long or a wide table, each with its code and unit."""

from collections.abc import Container

import polars as pl

from chart import terminology
from chart.meaning import find_specimen, other_specimen
from cohort import care
from cohort.cells import as_label, as_name, as_text, is_filled
from cohort.codes import Codes, is_unit
from cohort.layout import Layout
from cohort.numbers import Numbers
from cohort.omissions import Omissions
from cohort.options import ReadOptions
from cohort.qualifiers import long_values
from cohort.tables import ROW, SOURCE, Table
from cohort.values import Values, distinct

_HEAD_ROWS = 3  # a row of units is among a file's first


class TableReadings:
    def __init__(
        self,
        table: Table,
        layout: Layout,
        options: ReadOptions,
        codes: Codes,
        values: Values,
        omissions: Omissions,
    ) -> None:
        self._table, self._layout, self._numbers = table, layout, Numbers(options.decimal)
        self._codes, self._values, self._omissions = codes, values, omissions
        self._row_units: dict[str, dict[int, str]] = {}  # column -> source -> unit

    def of(self, chunk: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
        """ROW and entry of each reading."""
        if self._layout.is_long:
            groups = [distinct(self._long(chunk))]
        else:
            place = pl.int_range(pl.len()).over(SOURCE)
            heads = chunk.filter((place < _HEAD_ROWS) & keys["time_ms"].is_null())
            groups = [self._wide(chunk, heads, column) for column in self._layout.variables]
        return self._values.encode(groups, self._table, self._numbers)

    def _long(self, chunk: pl.DataFrame) -> pl.DataFrame:
        roles = self._layout.roles
        code = as_text(chunk[roles["code"]])
        names = {
            each: target.name
            for each in code.drop_nulls().unique()
            if (target := self._codes.target(each))
        }

        def rows_of(variables: Container[str]) -> pl.Series:
            codes = [each for each, name in names.items() if name in variables]
            return code.is_in(codes).fill_null(False)

        is_named, others = rows_of(care.NAMED), {}
        value = long_values(chunk, self._layout, rows_of(terminology.ANSWERS), is_named)
        if "text_value" in roles and is_named.any():
            others["text"] = as_name(chunk[roles["text_value"]]).set(~is_named, None)
        if "route" in roles and (is_dose := rows_of({"Antibiotic"})).any():
            routes = as_name(chunk[roles["route"]]).set(~is_dose, None)
            others["text"] = care.with_routes(others.get("text"), value, routes, self._codes.site)
        if self._layout.is_meds and (is_bare := rows_of(care.ACTS) & value.is_null()).any():
            value = as_text(value).set(is_bare, "1")
        unit = as_label(chunk[roles["unit"]]) if "unit" in roles else pl.lit(None, pl.String)
        cells = self._cells(chunk, value, code=code, unit=unit, **others).drop_nulls("value")
        return self._from_blood(self._values.known(cells, self._table))

    def _wide(self, chunk: pl.DataFrame, heads: pl.DataFrame, column: str) -> pl.DataFrame:
        """The `distinct` cells of one column. `heads` are the rows that may be of units."""
        code, units = pl.lit(column.strip()), {}
        if unit_column := self._layout.variables[column]:
            units["unit"] = as_label(chunk[unit_column])
        stated = heads.select(ROW, SOURCE, unit=as_text(heads[column]).str.strip_chars("()[]"))
        unit_rows = [row for row in stated.drop_nulls().rows() if is_unit(row[2])]
        if unit_rows:
            self._row_units.setdefault(column, {}).update(row[1:] for row in unit_rows)
        if by_source := self._row_units.get(column):
            usual = chunk[SOURCE].replace_strict(by_source, default=None, return_dtype=pl.String)
            units["unit"] = units.get("unit", usual).fill_null(usual)
        cells = self._cells(chunk, chunk[column], **units)
        text, target = self._layout.roles.get("text_value"), self._codes.target(column.strip())
        if text and target and target.name in care.NAMED:
            cells = cells.with_columns(text=as_name(chunk[text]))
        if unit_rows:
            cells = cells.filter(~pl.col(ROW).is_in([row[0] for row in unit_rows]))
        if "specimen" in cells:
            cells = self._from_blood(cells.with_columns(code=code))
        # Columns that are the same throughout are added last, since grouping by them is slow.
        found = distinct(cells).with_columns(code=code)
        return found if units else found.with_columns(unit=pl.lit(None, pl.String))

    def _cells(
        self, chunk: pl.DataFrame, value: pl.Series, **others: pl.Series | pl.Expr
    ) -> pl.DataFrame:
        if column := self._layout.roles.get("specimen"):
            names = as_name(chunk[column])
            others["specimen"] = names.set(names.str.contains(r"\d{3}"), None)  # a tube's number
        value = value.cast(pl.UInt8) if value.dtype == pl.Boolean else value
        return chunk.select(ROW, value=value, **others)

    def _from_blood(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Without the values whose specimen is not the one that their variable is measured in."""
        if "specimen" not in cells:
            return cells
        stated = cells.filter(is_filled(cells["value"])).drop_nulls("specimen")
        wrong = []
        for code, specimen, rows in (
            stated.group_by("code", "specimen", maintain_order=True).agg(ROW).rows()
        ):
            meaning = self._codes.meaning(code)
            if meaning and (
                issue := other_specimen(meaning, find_specimen(self._codes.site, (specimen,)))
            ):
                self._omissions.add(len(rows), "values", issue.detail, self._table.locate(rows[0]))
                wrong += rows
        return cells.filter(~pl.col(ROW).is_in(wrong))
