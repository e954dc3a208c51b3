"""A table whose rows are made from those of another."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from cohort.extract.description import TIME_ROLES
from cohort.tables import ROW, SOURCE, Header, Table

_HEADINGS = {"text": "text_value"}


class DerivedTable(Table):
    """`frames` have times as milliseconds. A frame's ROW, if it has one, is a row of `origin`."""

    def __init__(
        self, origin: Table, columns: Sequence[str], frames: Callable[[], Iterable[pl.DataFrame]]
    ) -> None:
        headings = tuple(_HEADINGS.get(name, name) for name in columns)
        super().__init__(Header(headings), origin.sources[:1], encoding_is_stated=True)
        self._origin, self._columns, self._frames = origin, columns, frames
        self._rows: pl.Series | None = None

    def chunks(self, columns: Iterable[str], also: Iterable[str] = ()) -> Iterator[pl.DataFrame]:
        for frame in filter(len, self._frames()):
            self._rows = frame.get_column(ROW, default=None)
            cells = (_typed(frame, name) for name in self._columns)
            chunk = pl.DataFrame(dict(zip(self.header.names, cells, strict=True)))
            yield chunk.with_row_index(ROW).with_columns(pl.lit(0, pl.UInt32).alias(SOURCE))

    def locate(self, row: int) -> str:
        """Of a row in the latest chunk."""
        return self.name if self._rows is None else self._origin.locate(self._rows[row])


def _typed(frame: pl.DataFrame, name: str) -> pl.Series:
    cells = frame[name] if name in frame else pl.Series(dtype=pl.String).clear(len(frame))
    return cells.cast(pl.Datetime("ms", "UTC")) if name in TIME_ROLES else cells
