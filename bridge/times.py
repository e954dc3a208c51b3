"""Times as HL7 and FHIR write them. The host's own zone is never used."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from chart.clock import MINUTE_MS, to_ms
from chart.errors import ParseIssue, UnusableError

_OFFSET = r"(Z|[+-]\d\d(?::?[0-5]\d)?)?"
_COMPACT = re.compile(
    rf"(\d{{4}})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?(\.\d{{1,12}})?)?{_OFFSET}", re.A
)
_ISO = re.compile(
    rf"(\d{{4}})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d))?(\.\d{{1,12}})?)?{_OFFSET}", re.A
)
_USUAL = re.compile(r"20\d{10}(?:\d\d)?(?:[+-]\d\d[0-5]\d)?", re.A)
_BIRTH = re.compile(r"(\d{4})(?:-?(\d\d)(?:-?(\d\d))?|$)", re.A)
_CLOCK_SKEW_MS = 5 * MINUTE_MS
_YEARS = range(1850, 9000)

_DATE_ONLY = ParseIssue(
    "noted", "date_only", "a date with no time of day was taken as its midnight"
)
_CLOCK_CHANGE = ParseIssue(
    "noted", "clock_change", "a time in a repeated or skipped hour: took the latest not yet to come"
)


class Written(NamedTuple):
    time: datetime  # naive where no offset was written
    date_only: bool


@lru_cache(maxsize=4096)
def parse_time(text: str) -> Written:
    if _USUAL.fullmatch(text):
        with suppress(ValueError):  # such as 2400 for midnight, which is read below
            return Written(datetime.fromisoformat(f"{text[:8]}T{text[8:]}"), False)
    found = _COMPACT.fullmatch(text) or _ISO.fullmatch(text)
    try:
        if not found or int(found[1]) not in _YEARS:
            raise ValueError
        year, month, day, hour, minute, second, fraction, offset = found.groups()
        time = datetime(int(year), int(month), int(day), tzinfo=_zone(offset))
        if hour is None:
            return Written(time, True)
        # Midnight may be written 2400, and a leap second 60.
        clock = int(hour), int(minute or 0), int(second or 0)
        if clock > (24, 0, 0) or clock[1] > 59 or clock[2] > 60:
            raise ValueError
        seconds = clock[0] * 3600 + clock[1] * 60 + clock[2]
        return Written(time + timedelta(0, seconds + float(fraction or 0)), False)
    except ValueError:
        raise UnusableError("bad_time", "not a date and time in HL7 or ISO 8601 form") from None


def _zone(offset: str | None) -> tzinfo | None:
    if offset is None:
        return None
    if offset == "Z":
        return UTC
    span = timedelta(hours=int(offset[1:3]), minutes=int(offset[3:].lstrip(":") or 0))
    return timezone(-span if offset[0] == "-" else span)


@lru_cache(maxsize=4096)
def parse_birth(text: str) -> date | None:
    """A partial date counts from its first day, so that no adult is taken for a child."""
    found = _BIRTH.match(text)
    try:
        return date(int(found[1]), int(found[2] or 1), int(found[3] or 1)) if found else None
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _instants(local: datetime, zone: tzinfo) -> tuple[int, int]:
    """The earlier and the later instant that a local time can be. They differ at a clock change."""
    one, other = to_ms(local.replace(tzinfo=zone)), to_ms(local.replace(tzinfo=zone, fold=1))
    return min(one, other), max(one, other)


class Clock:
    """Places a message's times: by their own offset, else its header's, else the sender's zone."""

    def __init__(
        self, zone: tzinfo | None, received_ms: int, issues: list[ParseIssue], sent: str = ""
    ) -> None:
        self._zone, self._received_ms, self._issues = zone, received_ms, issues
        self._known: dict[str, int] = {}
        try:
            self._sent = header = parse_time(sent).time if sent else None
        except UnusableError:
            self._sent = header = None
        # A zone that agrees with the header also knows the offset before a clock change.
        if (
            header
            and header.tzinfo
            and (not zone or header.astimezone(zone).utcoffset() != header.utcoffset())
        ):
            self._zone = header.tzinfo

    def read(self, text: str) -> int:
        if (known := self._known.get(text)) is None:
            time, date_only = parse_time(text)
            known = self._known[text] = to_ms(time) if time.tzinfo else self._place(time)
            if date_only:
                self._issues.append(_DATE_ONLY)
        return known

    def try_read(self, text: str | None) -> int | None:
        """For a time that the message can do without."""
        try:
            return self.read(text) if text else None
        except UnusableError:
            return None

    def read_issue_time(self, text: str | None) -> int | None:
        """It only puts versions in order, so what is assumed of it is not worth noting."""
        if not text:
            return None
        noted = len(self._issues)
        time_ms = self.try_read(text)
        if len(self._issues) > noted:
            del self._issues[noted:], self._known[text]
        return time_ms

    def is_ahead(self, time_ms: int) -> bool:
        """Whether a time was yet to come when the message was sent."""
        now_ms, sent = self._received_ms, self._sent
        if sent and sent.tzinfo:
            now_ms = to_ms(sent)
        elif sent and self._zone:
            now_ms = min(now_ms, to_ms(sent.replace(tzinfo=self._zone, fold=1)))
        return time_ms > now_ms + _CLOCK_SKEW_MS

    def _place(self, local: datetime) -> int:
        if self._zone is None:
            raise UnusableError(
                "no_time_zone",
                "a time has no UTC offset: set time_zone in the site file, or pass --time-zone",
            )
        earlier, later = _instants(local, self._zone)
        if earlier == later:
            return earlier
        self._issues.append(_CLOCK_CHANGE)
        return earlier if self.is_ahead(later) else later
