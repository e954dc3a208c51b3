"""Finds the header of each of a cohort's files, and reads them a chunk at a time."""

import csv
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from chart.errors import UnusableError
from cohort.sources import Source

CHUNK_ROWS = 200_000
CHUNK_CHARACTERS = 16 * 1024 * 1024
MAX_TITLE_LINES = 30
MAX_LINES_IN_A_CELL = 10_000
MAX_COLUMNS = 5000
# Names that no header has. SOURCE holds a place in `Table.sources`.
SOURCE, ROW, _SURPLUS = "\0source", "\0row", "\0surplus"

_SEPARATORS = ",;\t|"
_PIECE_CHARACTERS = 64 * 1024
_NEXT_SOURCE = "\x1e\x1f"  # starts a line of our own, which says whose rows follow
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_PHYSIONET_SETS = {"training_setA": "Hospital=A", "training_setB": "Hospital=B"}

HeaderScore = Callable[[Sequence[str]], int]  # how many of these names mean something


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    separator: str | None = None  # None for Parquet
    line: int = 0
    partitions: tuple[tuple[str, str], ...] = ()  # from folders named key=value

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.names, *(key for key, _ in self.partitions))


class Table:
    """Files that share a header."""

    def __init__(self, header: Header, sources: list[Source], encoding_is_stated: bool) -> None:
        self.header, self.sources = header, sources
        self.name = sources[0].name
        self._encoding_is_stated = encoding_is_stated
        self._starts: list[tuple[int, int]] = []  # each source's first row, ascending

    def chunks(self, columns: Iterable[str], also: Iterable[str] = ()) -> Iterator[pl.DataFrame]:
        """These columns, with SOURCE and ROW. Every cell of a text file is text.

        The columns in `also` are only looked at, so nothing in them stops the reading.
        """
        wanted, rows = list(dict.fromkeys(columns)), 0
        partitions = [pl.lit(value).alias(key) for key, value in self.header.partitions]
        is_text = self.header.separator is not None
        kept = list(dict.fromkeys([*wanted, *also, SOURCE, *[_SURPLUS] * is_text]))
        try:
            for frame in self._text_parts(kept) if is_text else self._parquet_parts():
                chunk = frame.with_columns(partitions).select(pl.selectors.by_name(kept)).collect()
                chunk = chunk.with_row_index(ROW, rows)
                rows += len(chunk)
                self._check_types(chunk, wanted)
                self._note_starts(chunk)
                if len(chunk) and is_text:
                    self._check_width(chunk)
                    self._check_encoding(chunk, wanted)
                    yield self._blank_repeated_headers(chunk, wanted)
                elif len(chunk):
                    yield chunk
        except (pl.exceptions.PolarsError, OSError):  # their text quotes the file's contents
            raise self._damage() from None

    def locate(self, row: int) -> str:
        """Where a ROW is, in words."""
        start, number = self._starts[bisect_right(self._starts, row, key=itemgetter(0)) - 1]
        source = self.sources[number]
        if source.kind == "history":  # whose lines are not the table's
            return source.name
        noun = "line" if source.kind == "text" and source.converted is None else "row"
        return f"{source.name}, {noun} {row - start + self.header.line + 1}"

    # Parts are cut here, since polars' own streams read ahead on every core and fill the memory.

    def _parquet_parts(self) -> Iterator[pl.LazyFrame]:
        for number, source in enumerate(self.sources):  # one by one, since their types often differ
            frame = source.scan()
            for start in range(0, frame.select(pl.len()).collect().item(), CHUNK_ROWS):
                part = frame.slice(start, CHUNK_ROWS)
                yield part.with_columns(pl.lit(number, pl.UInt32).alias(SOURCE))

    def _text_parts(self, columns: list[str]) -> Iterator[pl.LazyFrame]:
        """Small files are parsed many at a time, as PhysioNet has one for each stay."""
        pieces: list[str] = []
        characters = lines = 0
        for number, source in enumerate(self.sources):
            for piece in _pieces(source, self.header.line):
                pieces += [f"{_NEXT_SOURCE}{number}\n", piece]
                characters, lines = characters + len(piece), lines + piece.count("\n")
                if characters > CHUNK_CHARACTERS or lines > CHUNK_ROWS:
                    yield self._parse(pieces, columns)
                    pieces, characters, lines = [], 0, 0
        if pieces:
            yield self._parse(pieces, columns)

    def _parse(self, pieces: list[str], columns: list[str]) -> pl.LazyFrame:
        names = [*self.header.names, _SURPLUS]
        rows = pl.scan_csv(
            "".join(pieces).encode(errors="replace"),
            has_header=False,
            separator=self.header.separator or ",",
            schema=dict.fromkeys(names, pl.String),
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).select(pl.selectors.by_name({names[0], *columns}.intersection(names)))
        parsed = rows.collect()
        is_ours = parsed[names[0]].str.starts_with(_NEXT_SOURCE).fill_null(False)
        if is_ours.sum() != len(pieces) / 2:  # a quotation mark has swallowed one
            raise self._damage()
        numbers = parsed[names[0]].filter(is_ours).str.strip_prefix(_NEXT_SOURCE).cast(pl.UInt32)
        sources = numbers.gather(is_ours.cum_sum() - 1).alias(SOURCE)
        return parsed.with_columns(sources).filter(~is_ours).lazy()

    def _damage(self) -> UnusableError:
        cause = "a quotation mark is not closed, or " if self.header.separator else ""
        among = " or a file beside it" if len(self.sources) > 1 else ""
        return UnusableError(
            "bad_file", f"{self.name}{among}: {cause}the file is damaged or cut short"
        )

    def _note_starts(self, chunk: pl.DataFrame) -> None:
        firsts = chunk.select(ROW, SOURCE).filter(pl.col(SOURCE).is_first_distinct())
        for row, number in firsts.rows():
            if not self._starts or number > self._starts[-1][1]:  # not on a second pass or chunk
                self._starts.append((row, number))

    def _blank_repeated_headers(self, chunk: pl.DataFrame, wanted: list[str]) -> pl.DataFrame:
        """Paged reports and joined files have the header again and again."""
        names = [name for name in wanted if name in self.header.names]
        headings = [name.strip() for name in self.header.names if name.strip()]
        if len(names) < 2 or not chunk[names[0]].is_in(headings).any():
            return chunk
        is_header = pl.sum_horizontal(pl.col(name).is_in(headings) for name in names) > 1
        is_same = pl.all_horizontal(
            pl.col(name).str.strip_chars().str.to_lowercase().eq_missing(name.strip().lower())
            for name in names
        )
        if len(other := chunk.filter(is_header & ~is_same)):
            raise UnusableError(
                "bad_file",
                f"{self.locate(other[ROW][0])} is a second header, with other columns or another"
                " order. Put each table in a file of its own, and give their folder",
            )
        return chunk.with_columns(pl.when(~is_header).then(pl.selectors.by_name(wanted)))

    def _check_types(self, chunk: pl.DataFrame, wanted: list[str]) -> None:
        for name in wanted:
            if (kind := chunk[name].dtype).is_nested() or kind in (pl.Binary, pl.Duration):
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

    def _check_encoding(self, chunk: pl.DataFrame, wanted: list[str]) -> None:
        for name in () if self._encoding_is_stated else wanted:
            if (undecoded := chunk[name].str.contains(_UNDECODED, literal=True)).any():
                raise _not_utf8(self.locate(chunk[ROW].filter(undecoded)[0]))


def _not_utf8(place: str) -> UnusableError:
    return UnusableError(
        "bad_file",
        f"{place} is not UTF-8 text. Name its encoding, as in --encoding windows-1252, or save it"
        " as CSV UTF-8",
    )


def _pieces(source: Source, title_lines: int) -> Iterator[str]:
    """Whole rows. A line break between quotation marks does not end one."""
    with source.open() as text:
        for _ in range(title_lines):
            source.read_line(text)
        while piece := text.read(min(_PIECE_CHARACTERS, CHUNK_CHARACTERS)):
            lines, quotes, length = [piece], piece.count('"'), 0
            while len(lines) == 1 or (
                quotes % 2 and len(lines) < MAX_LINES_IN_A_CELL and length < CHUNK_CHARACTERS
            ):
                lines.append(line := source.read_line(text))
                quotes, length = quotes + line.count('"'), length + len(line)
            yield "".join(lines).removesuffix("\n") + "\n"


def find_tables(
    sources: list[Source], folder: Path, score: HeaderScore, encoding_is_stated: bool
) -> list[Table]:
    """`score` tells a header from a title above it."""
    read_line = lru_cache(maxsize=256)(lambda line: _best_reading(line, score))
    groups: dict[tuple[Header, str], list[Source]] = {}
    for source in sources:
        header = _read_header(source, read_line)
        if _UNDECODED in "".join(header.names) and not encoding_is_stated:
            raise _not_utf8(f"{source.name}, line {header.line}")
        parts = source.path.parts[len(folder.parts) : -1]
        folders = [_PHYSIONET_SETS.get(part, part) for part in parts]
        keyed = dict(name.split("=", 1) for name in folders if "=" in name)
        partitions = tuple((key, unquote(keyed[key])) for key in keyed if key not in header.names)
        header = replace(header, partitions=partitions)
        groups.setdefault((header, source.kind), []).append(source)
    return [Table(header, own, encoding_is_stated) for (header, _), own in groups.items()]


_Line = tuple[int, tuple[str, ...], str]  # its score, its fields and its separator


def _read_header(source: Source, read_line: Callable[[str], _Line]) -> Header:
    best: tuple[_Line, int] = ((0, (), ","), 0)
    if source.kind != "text":
        try:
            names = tuple(source.scan().collect_schema())
        except pl.exceptions.PolarsError:
            raise UnusableError("bad_file", f"{source.name} is damaged or cut short") from None
    else:
        with closing(source.lines()) as lines:
            for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
                reading = read_line(line.rstrip("\n"))
                if reading[0] > best[0][0]:
                    best = reading, number
                if reading[0] >= 4:  # more than a title or a row of data would reach
                    break
        names = best[0][1]
    if len(names) > MAX_COLUMNS:
        raise UnusableError("too_large", f"{source.name} has over {MAX_COLUMNS:,} columns")
    if source.kind != "text":
        return Header(names)
    return Header(_distinct(names), best[0][2], best[1])


def _best_reading(line: str, score: HeaderScore) -> _Line:
    readings: list[_Line] = [(0, (), ",")]
    for separator in _SEPARATORS:
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            continue
        if len(fields) > 1:
            names = tuple(field.strip() for field in fields[: MAX_COLUMNS + 1])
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
