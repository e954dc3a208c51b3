"""Finds a cohort's files and their headers, and reads them a chunk at a time."""

import csv
import gzip
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BufferedIOBase
from operator import itemgetter
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from chart.errors import UnusableError

CHUNK_ROWS = 200_000
CHUNK_BYTES = 16 * 1024 * 1024
MAX_HEAD_BYTES = 256 * 1024
MAX_TITLE_LINES = 30
MAX_LINES_IN_A_CELL = 10_000
MAX_COLUMNS = 5000
FILE, ROW, _SURPLUS = "\0file", "\0row", "\0surplus"  # names that no header has

_SEPARATORS = ",;\t|"
_TEXT_SUFFIXES = (".csv", ".tsv", ".psv", ".txt")
_SUFFIXES = (".parquet", ".pq", *_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES))
_DAMAGE = (pl.exceptions.PolarsError, gzip.BadGzipFile, zlib.error, EOFError)
_PHYSIONET_SETS = {"training_setA": "Hospital=A", "training_setB": "Hospital=B"}

HeaderScore = Callable[[Sequence[str]], int]  # how many of these names mean something


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    separator: str | None = None  # None for Parquet
    line: int = 0
    line_end: str = "\n"
    partitions: tuple[tuple[str, str], ...] = ()  # from folders named key=value

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.names, *(key for key, _ in self.partitions))


class Table:
    """Files that share a header."""

    def __init__(self, header: Header, paths: list[Path]) -> None:
        self.header, self.paths = header, paths
        self.name = paths[0].name
        self._starts: list[tuple[int, str]] = []  # each file's first row, ascending

    def chunks(self, columns: Iterable[str]) -> Iterator[pl.DataFrame]:
        """These columns, with FILE and ROW. Every cell of a text file is text."""
        wanted, rows = list(dict.fromkeys(columns)), 0
        partitions = [pl.lit(value).alias(key) for key, value in self.header.partitions]
        is_text = self.header.separator is not None
        kept = pl.selectors.by_name(*wanted, FILE, *[_SURPLUS] * is_text)
        try:
            for frame in self._text_parts() if is_text else self._parquet_parts():
                chunk = frame.with_columns(partitions).select(kept).collect()
                chunk = chunk.with_row_index(ROW, rows)
                rows += len(chunk)
                self._check_types(chunk)
                self._note_starts(chunk)
                if len(chunk) and is_text:
                    self._check_width(chunk)
                    yield self._blank_repeated_headers(chunk, wanted)
                elif len(chunk):
                    yield chunk
        except (*_DAMAGE, OSError):  # their text quotes the file's contents
            cause = "a quotation mark is not closed, or " if is_text else ""
            among = " or a file beside it" if len(self.paths) > 1 else ""
            raise UnusableError(
                "bad_file", f"{self.name}{among}: {cause}the file is damaged or cut short"
            ) from None

    def locate(self, row: int) -> str:
        """Where a ROW is, in words."""
        start, file = self._starts[bisect_right(self._starts, row, key=itemgetter(0)) - 1]
        noun = "line" if self.header.separator else "row"
        return f"{Path(file).name}, {noun} {row - start + self.header.line + 1}"

    # Parts are cut here, since polars' own streams read ahead on every core and fill the memory.

    def _parquet_parts(self) -> Iterator[pl.LazyFrame]:
        for path in self.paths:  # one by one, since their column types often differ
            frame = pl.scan_parquet(
                path, glob=False, hive_partitioning=False, include_file_paths=FILE
            )
            for start in range(0, frame.select(pl.len()).collect().item(), CHUNK_ROWS):
                yield frame.slice(start, CHUNK_ROWS)

    def _text_parts(self) -> Iterator[pl.LazyFrame]:
        small: list[Path] = []  # read many at a time, as PhysioNet has a file for each stay
        size = 0
        for path in self.paths:
            if (own := path.stat().st_size) < CHUNK_BYTES / 20:
                small.append(path)
                size += own
            else:
                for number, block in enumerate(_blocks(path)):
                    frame = self._scan_text(block, 0 if number else self.header.line)
                    yield frame.with_columns(pl.lit(str(path)).alias(FILE))
            if small and (size > CHUNK_BYTES or path is self.paths[-1]):
                yield self._scan_text(small, self.header.line)
                small, size = [], 0

    def _scan_text(self, source: list[Path] | bytes, skip_lines: int) -> pl.LazyFrame:
        return pl.scan_csv(
            source,
            has_header=False,
            separator=self.header.separator or ",",
            skip_lines=skip_lines,
            eol_char=self.header.line_end,
            schema=dict.fromkeys([*self.header.names, _SURPLUS], pl.String),
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
            glob=False,
            include_file_paths=FILE,
        )

    def _note_starts(self, chunk: pl.DataFrame) -> None:
        for row, file in chunk.select(ROW, FILE).filter(pl.col(FILE).is_first_distinct()).rows():
            last_row, last_file = self._starts[-1] if self._starts else (-1, "")
            if row > last_row and file != last_file:  # not on a second pass, nor a second chunk
                self._starts.append((row, file))

    def _blank_repeated_headers(self, chunk: pl.DataFrame, wanted: list[str]) -> pl.DataFrame:
        """Paged reports and joined files have the header again and again."""
        names = [name for name in wanted if name in self.header.names]
        if not (names and (chunk[names[0]] == names[0]).any()):
            return chunk
        is_data = pl.any_horizontal(pl.col(name).ne_missing(name) for name in names[:2])
        return chunk.with_columns(pl.when(is_data).then(pl.selectors.by_name(wanted)))

    def _check_types(self, chunk: pl.DataFrame) -> None:
        for name, kind in chunk.schema.items():
            if kind.is_nested() or kind in (pl.Binary, pl.Duration):
                raise UnusableError(
                    "bad_file", f"{self.name}: {name} is not text, numbers or times"
                )

    def _check_width(self, chunk: pl.DataFrame) -> None:
        if len(wide := chunk.filter(pl.col(_SURPLUS).str.strip_chars() != "")):
            raise UnusableError(
                "bad_file",
                f"{self.locate(wide[ROW][0])} has more fields than the header. A value that holds"
                " the separator, such as a decimal comma, needs quotation marks",
            )


def _open(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_packed else path.open("rb")


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole rows. A line break between quotation marks does not end one."""
    with _open(path) as file:
        while block := file.read(CHUNK_BYTES):
            lines, quotes = [block], block.count(b'"')
            while len(lines) == 1 or (quotes % 2 and len(lines) < MAX_LINES_IN_A_CELL):
                lines.append(file.readline())
                quotes += lines[-1].count(b'"')
            yield b"".join(lines)


def find_tables(path: Path, score: HeaderScore, skip: Iterable[Path] = ()) -> list[Table]:
    """The tables of a file or a folder. `score` tells a header from a title above it."""
    if not path.exists():
        raise UnusableError("no_file", f"{path}: no such file or folder")
    paths = _files_under(path, skip) if path.is_dir() else [path]
    if not paths:
        raise UnusableError("no_file", f"{path} holds no Parquet, CSV or PSV file")
    read_line = lru_cache(maxsize=256)(lambda line: _best_reading(line, score))
    groups: dict[Header, list[Path]] = {}
    for file in paths:
        header = _read_header(file, read_line)
        folders = [_PHYSIONET_SETS.get(part, part) for part in file.parts[len(path.parts) : -1]]
        keyed = dict(folder.split("=", 1) for folder in folders if "=" in folder)
        partitions = tuple((key, unquote(keyed[key])) for key in keyed if key not in header.names)
        groups.setdefault(replace(header, partitions=partitions), []).append(file)
    return [Table(header, files) for header, files in groups.items()]


def _files_under(folder: Path, skip: Iterable[Path]) -> list[Path]:
    is_meds = (folder / "data").is_dir() and (folder / "metadata").is_dir()
    skipped = {path.name: path for path in skip}
    return sorted(
        file
        for file in (folder / "data" if is_meds else folder).rglob("*")
        if file.name.lower().endswith(_SUFFIXES)
        and not any(part.startswith((".", "_")) for part in file.parts[len(folder.parts) :])
        and not (file.name in skipped and file.samefile(skipped[file.name]))
        and file.is_file()
    )


_Line = tuple[int, tuple[str, ...], str]  # its score, its fields and its separator


def _read_header(path: Path, read_line: Callable[[str], _Line]) -> Header:
    try:
        with _open(path) as file:
            head = file.read(MAX_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return Header(tuple(pl.scan_parquet(path, glob=False).collect_schema()))
    except _DAMAGE:
        raise UnusableError("bad_file", f"{path.name} is damaged or cut short") from None
    if b"\0" in head[:16]:  # a workbook, an archive or UTF-16
        raise UnusableError(
            "bad_file", f"{path.name} is neither Parquet nor plain text. Save it as CSV UTF-8"
        )
    best: tuple[_Line, int] = ((0, (), ","), 0)
    line_end = "\n" if b"\n" in head else "\r"
    for number, line in enumerate(
        head.split(line_end.encode(), MAX_TITLE_LINES + 1)[:-1] or [head], 1
    ):
        reading = read_line(line.decode("utf-8-sig", "replace").rstrip("\r"))
        if reading[0] > best[0][0]:
            best = reading, number
        if reading[0] >= 4:  # more than a title or a row of data would reach
            break
    (_, names, separator), number = best
    return Header(_distinct(names), separator, number, line_end)


def _best_reading(line: str, score: HeaderScore) -> _Line:
    readings: list[_Line] = [(0, (), ",")]
    for separator in _SEPARATORS:
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            continue
        if 1 < len(fields) <= MAX_COLUMNS:
            names = tuple(field.strip() for field in fields)
            readings.append((score(names), names, separator))
    return max(readings, key=lambda reading: reading[0])


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    """Polars needs distinct names. A repeat gets trailing spaces, which matching ignores."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += " "
        seen[name] = None
    return tuple(seen)
