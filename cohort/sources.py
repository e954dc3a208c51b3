"""Finds a cohort's files, and opens each as text unless it is Parquet."""

import codecs
import gzip
import io
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, cast

import polars as pl

from chart.errors import UnusableError
from cohort import history, messages, workbook
from cohort.exported import ExportFolder
from cohort.omissions import Omissions

MAX_LINE_CHARACTERS = 1024 * 1024
# Tables pack to about a tenth of their size. Only a file made to fill the memory packs this well.
MAX_PACKING = 200
ALWAYS_UNPACKED_BYTES = 16 * 1024 * 1024

_TEXT_SUFFIXES = (".csv", ".tsv", ".psv", ".txt", ".jsonl", ".ndjson")
_SUFFIXES = (".parquet", ".pq", ".xlsx", *(s + z for s in _TEXT_SUFFIXES for z in ("", ".gz")))
_NOT_DATA = (".", "~$", "_SUCCESS", "_metadata", "_common_metadata", "_delta_log", "_temporary")
_GZIP, _ZIP, _PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"PAR1"
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True, eq=False)
class Source:
    """A file, or a sheet of one."""

    path: Path
    name: str
    kind: Literal["text", "parquet", "history"] = "text"
    encoding: str = "utf-8"
    converted: bytes | None = None  # CSV, where the file itself is not
    history: pl.DataFrame | None = None  # of messages or of an export
    table: pl.DataFrame | None = None  # that history as a long table

    def scan(self) -> pl.LazyFrame:
        """Of a source that is not text."""
        if self.table is not None:
            return self.table.lazy()
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Every line ends in \\n. A byte that the encoding lacks becomes U+FFFD."""
        raw = _open(self.path) if self.converted is None else io.BytesIO(self.converted)
        with _intact(self.name), io.TextIOWrapper(raw, self.encoding, "replace") as text:
            yield text

    def read_line(self, text: IO[str]) -> str:
        line = text.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise UnusableError(
                "too_large", f"{self.name} has a line of over {MAX_LINE_CHARACTERS:,} characters"
            )
        return line

    def lines(self) -> Generator[str, None, None]:
        with self.open() as text:
            while line := self.read_line(text):
                yield line


def find_sources(
    path: Path,
    encoding: str | None,
    omissions: Omissions,
    skip: Iterable[Path] = (),
    month: str | None = None,
) -> list[Source]:
    """Of an export, which grows without end, `month` spares reading the other months."""
    if not path.exists():
        raise UnusableError("no_file", f"{path}: no such file or folder")
    if export := ExportFolder.at(path):
        return [_of_history(path, export.history(month), omissions)]
    files = files_under(path, skip, omissions) if path.is_dir() else [path]
    sources, feeds = [], []
    for file in files:
        for source in _sources_in(file, encoding or "utf-8", omissions):
            first = "" if source.kind == "parquet" else next(source.lines(), "")
            if not messages.is_json(first):
                sources.append(source)
            elif messages.is_message(first):
                feeds.append(source)
            elif path.is_dir():
                omissions.add_file(source.name, "JSON that `bridge convert` did not write")
            else:
                raise UnusableError(
                    "bad_file",
                    f"{source.name} is JSON, but not messages. For FHIR, run"
                    " `python -m bridge convert` first, and give its output",
                )
    if feeds:  # together, since a message in one file may amend a result in another
        sent = messages.as_history(((feed.name, feed.lines()) for feed in feeds), omissions)
        sources.append(_of_history(feeds[0].path, sent, omissions))
    if not sources:
        raise UnusableError("no_file", f"{path} holds no Parquet, CSV or PSV file, nor a workbook")
    return sources


def _of_history(path: Path, rows: pl.DataFrame, omissions: Omissions) -> Source:
    rows = history.by_stay(rows)
    return Source(
        path, path.name, "history", history=rows, table=history.as_cohort(rows, omissions)
    )


def files_under(folder: Path, skip: Iterable[Path], omissions: Omissions) -> list[Path]:
    is_meds = (folder / "data").is_dir() and (folder / "metadata").is_dir()
    skipped, files = {path.name: path for path in skip}, []
    for file in sorted((folder / "data" if is_meds else folder).rglob("*")):
        parts = file.parts[len(folder.parts) :]
        if any(part.startswith(_NOT_DATA) for part in parts) or (
            file.name in skipped and file.samefile(skipped[file.name])
        ):
            continue
        if not file.is_file():
            if file.is_symlink():
                omissions.add_file(file.name, "a link to a folder, or to nothing")
        elif any(part.startswith("_") for part in parts):
            omissions.add_file(file.name, "a name that starts with _")
        elif file.name.lower().endswith(_SUFFIXES):
            files.append(file)
        else:
            omissions.add_file(file.name, "not Parquet, CSV or .xlsx")
    return files


def _sources_in(path: Path, encoding: str, omissions: Omissions) -> list[Source]:
    most_bytes = max(ALWAYS_UNPACKED_BYTES, MAX_PACKING * path.stat().st_size)
    too_packed = UnusableError(
        "too_large", f"{path.name} unzips to over {MAX_PACKING} times its size, which no table does"
    )
    with _intact(path.name), _open(path) as file:
        head = file.read(16)
        if isinstance(file, gzip.GzipFile) and file.seek(most_bytes + 1) > most_bytes:
            raise too_packed
    if head.startswith(_PARQUET):
        return [Source(path, path.name, "parquet")]
    if head.startswith(_ZIP):
        if workbook.unzipped_bytes(path) > most_bytes:
            raise too_packed
        sheets = workbook.as_tables(path, omissions)
        return [Source(path, name, converted=table) for name, table in sheets]
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding)
    if "\0" in head.decode(encoding, "replace"):
        raise UnusableError(
            "bad_file",
            f"{path.name} is not Parquet, .xlsx or UTF-8 text. Save it as CSV UTF-8, or for UTF-16"
            " with no byte order mark give --encoding utf-16-le",
        )
    return [Source(path, path.name, encoding=encoding)]


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_packed = file.read(len(_GZIP)) == _GZIP
    return cast("IO[bytes]", gzip.open(path)) if is_packed else path.open("rb")


@contextmanager
def _intact(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError):  # which quote the contents
        raise UnusableError(
            "bad_file", f"{name} is damaged or cut short, or is not in the --encoding given"
        ) from None
