"""Converts HL7 and FHIR files to events, with no server, and accounts for what is left out."""

import codecs
import gzip
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BufferedReader, RawIOBase
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from bridge.facts import ParsedMessage
from bridge.fhir.reader import read_resources
from bridge.fhir.resources import decode_json
from bridge.hl7.message import split_messages
from bridge.hl7.reader import read_message
from bridge.identity.records import RecordCache
from bridge.identity.resolver import resolve
from bridge.site import Site
from chart.clock import now_ms
from chart.errors import ParseIssue, UnusableError
from stream.runtime.collector import seldom_collecting

MAX_DOCUMENT_BYTES = 256 * 1024 * 1024
STANDARD_INPUT = Path("-")

_LINES_AT_ONCE = 2000
_PEEK_BYTES = 1 << 16
_RESOURCE_TYPE = re.compile(rb'"resourceType"\s*:\s*"(\w+)"')
_BULK_ORDER = {b"Patient": 0, b"Encounter": 1}
_SEVERITIES = {"lost": "left out", "skipped": "skipped", "noted": "assumed"}
_NOT_WORTH_A_ROW = ("ignored_code",)
_encode = msgspec.json.Encoder().encode_lines


class Converter:
    def __init__(self, site: Site, output: IO[bytes], fhir_sender: str = "") -> None:
        self.messages = self.events = 0
        self.unreadable: list[str] = []
        self._site, self._output, self._fhir_sender = site, output, fhir_sender
        self._records = RecordCache()
        self._now_ms = now_ms()
        self._counts: Counter[tuple[str, str, str, str, str]] = Counter()
        self._first_seen: dict[tuple[str, str, str, str, str], str] = {}

    def convert_all(self, paths: Sequence[Path]) -> None:
        for path in sorted(paths, key=_bulk_turn):
            try:
                with _opened(path) as file, seldom_collecting():
                    name = path.name
                    for place, parsed in self._parse(file):
                        self._emit(parsed, name + place)
            except BrokenPipeError:
                raise
            except (OSError, EOFError, zlib.error, UnusableError) as error:
                self.unreadable.append(f"{path}: {getattr(error, 'strerror', None) or error}")

    def _parse(self, file: BufferedReader) -> Iterator[tuple[str, ParsedMessage]]:
        if file.peek(_PEEK_BYTES).lstrip(b"\xef\xbb\xbf\r\n\t ")[:1] in (b"{", b"["):
            yield from self._fhir(file)
            return
        number, encoding = 0, "utf-8" if isinstance(file.raw, _Utf16AsUtf8) else None
        for raw in split_messages(file):
            try:
                parsed = read_message(raw, self._site, self._now_ms, encoding)
            except UnusableError as error:
                if error.reason == "not_hl7" and number == 0:
                    continue  # a title, or a batch's header
                parsed = _refusal(error, "")
            number += 1
            self.messages += 1
            yield f" message {number}", parsed
        if number == 0:
            raise UnusableError("unknown_format", "neither HL7 v2 messages nor FHIR JSON")

    def _fhir(self, file: BufferedReader) -> Iterator[tuple[str, ParsedMessage]]:
        lines = _lines(file)
        head = list(islice(lines, 2))
        if len(head) == 1 or not any(_is_resource(line) for _, line in head):
            rest = file.read(MAX_DOCUMENT_BYTES)
            if file.read(1):
                raise UnusableError(
                    "too_large", f"JSON may have {MAX_DOCUMENT_BYTES} bytes at most"
                )
            document = decode_json(b"".join([*(line for _, line in head), rest]))
            listed = document if isinstance(document, list) else [document]
            if not any(isinstance(each, dict) and "resourceType" in each for each in listed):
                raise UnusableError("not_fhir", "not a FHIR resource: it has no resourceType")
            yield "", self._read([("", each) for each in listed])
            return
        while chunk := head + list(islice(lines, _LINES_AT_ONCE)):
            head = []
            resources: list[tuple[str, Any]] = []
            for number, line in chunk:
                try:
                    resource = decode_json(line)
                    if isinstance(resource, dict) and resource.get("resourceType") == "Bundle":
                        # References hold within one Bundle only.
                        yield "", self._read(resources)
                        resources = []
                        yield "", self._read([(f"line {number}", resource)])
                    else:
                        resources.append((f"line {number}", resource))
                except UnusableError as error:
                    yield "", _refusal(error, f"line {number}")
            yield "", self._read(resources)

    def _read(self, resources: list[tuple[str, Any]]) -> ParsedMessage:
        self.messages += len(resources)
        return read_resources(resources, self._site, self._fhir_sender, self._now_ms)

    def _emit(self, parsed: ParsedMessage, place: str) -> None:
        events = resolve(parsed, self._records)
        if events:
            self.events += len(events)
            self._output.write(_encode(events))
        for issue in parsed.issues:
            key = (parsed.sender, *issue[:4])
            if key not in self._counts:
                self._first_seen[key] = f"{place} {issue.where.lstrip('.')}".strip()
            self._counts[key] += 1

    def report(self) -> str:
        """A table of what was left out or assumed, the most frequent first, and the totals."""
        lines = []
        for severity, heading in _SEVERITIES.items():
            rows = [("count", heading, "sender", "item", "why", "first in")]
            for key, times in self._counts.most_common():
                sender, kind, reason, detail, item = key
                if kind == severity and reason not in _NOT_WORTH_A_ROW:
                    where = self._first_seen[key]
                    rows.append((str(times), reason, sender.strip("|"), item, detail, where))
            lines += [*_aligned(rows), ""] if len(rows) > 1 else []
        lines += [f"Cannot read {problem}" for problem in self.unreadable]
        lines.append(f"{self.messages} messages or resources read, {self.events} events written.")
        return "\n".join(lines)


def _aligned(rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    # Control characters from a file must not reach the terminal.
    shown = [["".join(c if c.isprintable() else "?" for c in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for number, *cells in shown:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths[1:], strict=True))
        yield "  ".join([number.rjust(widths[0]), *padded]).rstrip()


def _refusal(error: UnusableError, where: str) -> ParsedMessage:
    return ParsedMessage(issues=[ParseIssue("lost", error.reason, str(error), "", where)])


def _lines(file: BufferedReader) -> Iterator[tuple[int, bytes]]:
    for number in count(1):
        line = file.readline(MAX_DOCUMENT_BYTES + 1)
        if len(line) > MAX_DOCUMENT_BYTES:
            raise UnusableError("too_large", f"line {number} is over {MAX_DOCUMENT_BYTES} bytes")
        if not line:
            return
        if line.strip():
            yield number, line


def _is_resource(line: bytes) -> bool:
    bare = line.strip(b"\xef\xbb\xbf\r\n\t ")
    return bare.startswith(b"{") and bare.endswith(b"}")


@contextmanager
def _opened(path: Path) -> Iterator["BufferedReader[Any]"]:
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        buffered = BufferedReader(cast(RawIOBase, file), _PEEK_BYTES)
        stack.callback(buffered.detach)  # standard input must stay open
        if buffered.peek(2).startswith(b"\x1f\x8b"):
            buffered = BufferedReader(cast(RawIOBase, gzip.GzipFile(fileobj=buffered)), _PEEK_BYTES)
        if buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            buffered = BufferedReader(_Utf16AsUtf8(buffered), _PEEK_BYTES)
        yield buffered


class _Utf16AsUtf8(RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        chunks = iter(partial(file.read, _PEEK_BYTES), b"")
        self._texts, self._pending = codecs.iterdecode(chunks, "utf-16", "replace"), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or next(self._texts, "").encode()
        size = min(len(data), len(buffer))
        buffer[:size], self._pending = data[:size], data[size:]
        return size


def _bulk_turn(path: Path) -> int:
    """A bulk export has a file for each type: its patients and visits must be read first."""
    if ".ndjson" not in path.suffixes or not path.is_file():
        return len(_BULK_ORDER)
    try:
        with _opened(path) as file:
            found = _RESOURCE_TYPE.search(file.read(_PEEK_BYTES))
    except (OSError, EOFError, zlib.error):
        found = None
    return _BULK_ORDER.get(found[1] if found else b"", len(_BULK_ORDER))
