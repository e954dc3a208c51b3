"""The sheets of an .xlsx workbook as CSV, so that they are read as any other table is."""

import csv
import io
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from chart.errors import UnusableError
from cohort.omissions import Omissions

MAX_ROWS = 2**20  # as in Excel
MAX_CELLS = 100_000_000
_DAMAGE = (BadZipFile, zlib.error, LookupError, ValueError, TypeError, SyntaxError, OSError)


def unzipped_bytes(path: Path) -> int:
    with _intact(path), ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def as_tables(path: Path, omissions: Omissions) -> list[tuple[str, bytes]]:
    """The name and the CSV of each sheet that is shown and is not empty."""
    from openpyxl import load_workbook  # slow to load, and seldom needed

    tables = []
    with _intact(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheets = load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
        for sheet in sheets:
            name = f"{path.name}, sheet {sheet.title}" if len(sheets) > 1 else path.name
            if sheet.sheet_state != "visible":
                omissions.add_file(name, "a hidden sheet")
                continue
            sheet.reset_dimensions()  # many writers misstate them
            if (table := _as_csv(name, sheet.iter_rows())).strip():
                tables.append((name, table))
    return tables


def _as_csv(name: str, rows: Iterable[tuple[Any, ...]]) -> bytes:
    table, cells = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", newline=""), 0
    writer = csv.writer(table, lineterminator="\n")
    for number, row in enumerate(rows):
        cells += len(row)
        if number > MAX_ROWS or cells > MAX_CELLS:
            raise UnusableError(
                "too_large", f"{name} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
            )
        writer.writerow(map(_text, row))
    return table.detach().getvalue()


def _text(cell: Any) -> object:
    value = cell.value
    if isinstance(value, str):
        return " ".join(value.splitlines())  # a wrapped heading must stay on the header's line
    if isinstance(value, bool | timedelta) or not isinstance(value, int | float):
        return value
    shown = cell.number_format
    if "%" in shown and '"%' not in shown and "\\%" not in shown:
        return f"{100 * value:.10g}%"
    if isinstance(value, int):
        return f"{value:0{len(shown)}}" if set(shown) == {"0"} else value  # an id such as 004711
    # A fourth decimal shows that the point of 7.345 does not mark thousands.
    return f"{value}0" if str(value)[-4:-3] == "." else value


@contextmanager
def _intact(path: Path) -> Iterator[None]:
    try:
        yield
    except UnusableError:
        raise
    except _DAMAGE:  # their text may quote a cell
        raise UnusableError(
            "bad_file",
            f"{path.name} is damaged, or is a zip file but not an .xlsx workbook. Unzip it, or"
            " save it as .xlsx or CSV",
        ) from None
