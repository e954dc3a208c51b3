"""Finds an extract's tables by name, and keeps count of how much of them has been read."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

import polars as pl

from chart.errors import UnusableError
from cohort.codes import fold
from cohort.omissions import Omissions
from cohort.sources import Source, files_under, find_sources
from cohort.tables import ROW, Table, find_tables


class Progress:
    """Counts bytes as they lie on the disk, since the rows of a packed file are not known."""

    def __init__(self) -> None:
        self.total = self._done = 0
        self.show: Callable[[int, int], None] = lambda done, total: None
        self._open: IO[str] | None = None

    @contextmanager
    def reading(self, text: IO[str]) -> Iterator[None]:
        outer, self._open = self._open, self._open or text
        try:
            yield
        finally:
            self._open = outer

    def update(self, finished: int = 0) -> None:
        self._done += finished
        within = os.lseek(self._open.fileno(), 0, os.SEEK_CUR) if self._open else 0
        self.show(min(self._done + within, self.total), self.total)


@dataclass(frozen=True, eq=False)
class _WatchedSource(Source):
    progress: Progress | None = None

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        with super().open() as text:
            if self.progress is None or self.converted is not None:
                yield text
            else:
                with self.progress.reading(text):
                    yield text


class Files:
    def __init__(
        self, folder: Path, columns: Iterable[str], encoding: str | None, omissions: Omissions
    ) -> None:
        """`columns` are all those that the site file names, by which a header is known."""
        if not folder.is_dir():
            cause = "is not a folder of tables" if folder.exists() else "does not exist"
            raise UnusableError("no_file", f"{folder} {cause}, as the site file describes it")
        self.progress = Progress()
        self._folder, self._encoding, self._omissions = folder, encoding, omissions
        self._columns = set(map(fold, columns))
        self._paths = files_under(folder, (), Omissions())  # most others are rightly not read
        self._tables: dict[str, list[Table]] = {}

    def tables(self, name: str) -> list[Table]:
        """The files with this name before their endings, or in a folder that has it."""
        if name not in self._tables:
            pattern = name.lower().partition(".")[0]
            sources: list[Source] = [
                _WatchedSource(**vars(source), progress=self.progress)
                for path in self._paths
                if any(
                    fnmatchcase(part.lower().partition(".")[0], pattern)
                    for part in path.relative_to(self._folder).parts
                )
                for source in find_sources(path, self._encoding, self._omissions)
            ]
            found = find_tables(sources, self._folder, self._score, bool(self._encoding))
            self._tables[name] = found
        return self._tables[name]

    def expect(self, table: Table) -> None:
        """Count a pass over this table in the whole of the work."""
        self.progress.total += _size(table)

    def chunks(self, table: Table, columns: Iterable[str]) -> Iterator[pl.DataFrame]:
        """ROW and those of these columns that the table has, under their folded names."""
        headings = headings_of(table)
        own = {headings[name]: name for name in map(fold, columns) if name in headings}
        for chunk in table.chunks(own):
            self.progress.update()
            yield chunk.select(pl.selectors.by_name(ROW, *own)).rename(own)
        self.progress.update(_size(table))

    def _score(self, names: Sequence[str]) -> int:
        return 2 * sum(fold(name) in self._columns for name in names)


def headings_of(table: Table) -> dict[str, str]:
    return {fold(name): name for name in reversed(table.header.columns)}


def _size(table: Table) -> int:
    return sum(path.stat().st_size for path in {source.path for source in table.sources})
