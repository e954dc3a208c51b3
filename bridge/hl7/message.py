"""HL7 v2 bytes, cut into segments and fields."""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

from bridge.site import LAST_FIELD, Sender, Site
from chart.errors import UnusableError

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
MAX_SEGMENTS = 20_000
MAX_FIELD_LENGTH = 2000  # of a field that is read; documents in others may be of any length

Segment = list[str]  # indexed by field number, and long enough for every field that is read

PHARMACY = frozenset({"ORC", "RXA", "RXC", "RXR"})
_READ = PHARMACY | {"MSH", "EVN", "PID", "MRG", "PV1", "PV2", "TQ1", "OBR", "OBX", "SPM"}
_FIELDS = LAST_FIELD + 1
_PADDING = [""] * _FIELDS
ABSENT: Segment = _PADDING
_STANDARD = "|^~\\&"
_ESCAPES = dict(zip("FSRET", _STANDARD, strict=True))
_ESCAPING = {ord(char): f"\\{letter}\\" for letter, char in _ESCAPES.items()}
_ESCAPE = re.compile(r"\\([FSRETHN]|X(?:[0-9A-Fa-f]{2})+)\\")
_HEADER = re.compile(rb"MSH([!-/:-@\[-`{-~])([!-/:-@\[-`{-~]{2,6}?)\1[^\r\n]{0,8000}")
_BARE_LINE_FEED = re.compile(r"\n(?=[ \t]{0,16}[A-Z][A-Z0-9]{2}\|)")
_NEXT_MESSAGE = re.compile(rb"MSH(?<=[\r\n\x0b\x1c\xbf \t]MSH)([^\w\s])[^\w\s]{2,6}?\1")
_FILLER = b"\x00\x0b\x1a\x1c\r\n\t " + codecs.BOM_UTF8
_CODECS = {
    **dict.fromkeys(("ASCII", "USASCII", "ISOIR6", "UNICODE", "UNICODEUTF8", "UTF8"), "utf-8"),
    **{f"{iso}8859{n}": f"iso8859-{n}" for n in (*range(1, 10), 15) for iso in ("", "ISO")},
    **{"ISOIR100": "latin-1", "WINDOWS1252": "cp1252", "CP1252": "cp1252"},
    **{"GB180302000": "gb18030", "BIG5": "big5", "KSX1001": "euc-kr"},
}


class Message(NamedTuple):
    header: Segment
    segments: list[Segment]  # those that the bridge reads, in order
    sender_name: str
    sender: Sender
    garbled: bool


def read_header(raw: bytes) -> Segment:
    """The MSH segment, with each byte as one character, so that an answer can echo it."""
    found = _HEADER.match(raw.lstrip(_FILLER))
    if not found:
        raise UnusableError("not_hl7", "a message must begin with an MSH segment")
    line = _standardise(found[0].decode("latin-1"))
    return ["MSH", "|", *line.split("|", _FIELDS)[1:], *_PADDING]


def parse(raw: bytes, site: Site, encoding: str | None = None) -> Message:
    """`encoding` overrules MSH-18, for text that has been converted since it was sent."""
    if len(raw) > MAX_MESSAGE_BYTES:
        raise UnusableError("too_large", f"a message may have {MAX_MESSAGE_BYTES} bytes at most")
    raw = raw.lstrip(_FILLER).rstrip(b"\x00\x0b\x1a\x1c\r\n")
    header = read_header(raw)
    application, facility = first(header[3]), first(header[4])
    sender_name = f"{application}|{facility}"
    sender = site.sender(sender_name, application, f"|{facility}")
    # An undecodable byte stays as a mark: it spoils a unit or an id, but a name costs no result.
    text = _standardise(raw.decode(encoding or _codec(header[18], sender), "replace"))
    if "\n" in text:
        text = _BARE_LINE_FEED.sub("\r", text)
    lines = text.split("\r", MAX_SEGMENTS)
    if len(lines) > MAX_SEGMENTS:
        raise UnusableError("too_large", f"a message may have {MAX_SEGMENTS} segments at most")
    segments, wanted = [], _wanted(sender)
    for line in lines[1:]:
        line = line.strip()
        if line[:3] in wanted:
            fields = line.split("|", _FIELDS)
            if len(line) > MAX_FIELD_LENGTH:
                fields = [field[:MAX_FIELD_LENGTH] for field in fields]
            if fields[0] == "MSH":
                raise UnusableError("batch", "send one message in each frame")
            segments.append(fields + _PADDING)
    return Message(header, segments, sender_name, sender, "\N{REPLACEMENT CHARACTER}" in text)


@lru_cache(maxsize=256)
def _wanted(sender: Sender) -> frozenset[str]:
    return _READ | {name for name, _, _ in (*sender.positions, sender.feed.code_status) if name}


def split_messages(file: IO[bytes]) -> Iterator[bytes]:
    """A file's messages, with or without MLLP frames, after whatever precedes the first."""
    pending = b""
    while chunk := file.read(1 << 20):
        searched = max(len(pending) - 16, 1)
        pending += chunk
        start = 0
        for found in _NEXT_MESSAGE.finditer(pending, searched):
            yield pending[start : found.start()].removesuffix(codecs.BOM_UTF8)
            start = found.start()
        pending = pending[start:]
        if len(pending) > MAX_MESSAGE_BYTES + 32:  # keep enough to refuse it, and to find the next
            pending = pending[: MAX_MESSAGE_BYTES + 16] + pending[-16:]
    yield pending


@lru_cache(maxsize=4096)
def first(field: str) -> str:
    """The text of a field's first component."""
    if "^" in field or "~" in field or "&" in field:
        field = field.partition("~")[0].partition("^")[0].partition("&")[0]
    return text_of(field)


def components(field: str, count: int) -> list[str]:
    """The first components of a field's first repetition, still escaped."""
    return (field.partition("~")[0].split("^", count) + _PADDING)[:count]


def text_of(part: str) -> str:
    if "\\" in part:
        part = _ESCAPE.sub(_unescape, part)
    part = part.strip()
    return "" if part == '""' else part  # two quotes say that there is no value


def escape(text: str) -> str:
    return text.translate(_ESCAPING)


def _unescape(found: re.Match[str]) -> str:
    if found[1][0] != "X":
        return _ESCAPES.get(found[1], "")
    data = bytes.fromhex(found[1][1:])
    # The message's own encoding is not known here; bytes that are valid UTF-8 are rarely Latin-1.
    text = data.decode("utf-8", "replace")
    return data.decode("latin-1") if "\N{REPLACEMENT CHARACTER}" in text else text


def _standardise(text: str) -> str:
    """The same message with the usual delimiters."""
    if text.startswith("MSH" + _STANDARD):
        return text
    # A doubled backslash in MSH-2 is a common slip, hence the removal of repeats.
    own = "".join(dict.fromkeys(text[3] + text[4:11].partition(text[3])[0]))
    return text.translate(_ESCAPING | dict(zip(map(ord, own), _STANDARD, strict=False)))


@lru_cache(maxsize=256)
def _codec(declared: str, sender: Sender) -> str:
    if not declared.strip():
        return sender.feed.encoding
    name = "".join(filter(str.isalnum, first(declared))).upper()
    if name in ("", "ASCII"):  # whatever extends ASCII reads it too
        return sender.feed.encoding
    if name in _CODECS:
        return _CODECS[name]
    if "encoding" in sender.feed.model_fields_set:
        return sender.feed.encoding
    raise UnusableError("bad_encoding", "MSH-18 is no known character set: set feed.encoding")
