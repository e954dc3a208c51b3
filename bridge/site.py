"""The keys of the site file that only live feeds use: its `[feed]` table."""

import re
from functools import cached_property
from pathlib import Path

from pydantic import Field, field_validator

from bridge.facts import Id
from chart.codemap import CodeMap, SiteFile, Table, read_site_file, validate
from chart.errors import UnusableError
from chart.reading import Interpreter

_UNIVERSAL = re.compile(r"[0-2](\.\d+)+|\w+://.+|urn:.+")


class Feed(Table):
    encoding: str = "utf-8"
    default_authority: str = ""
    authorities: dict[str, str] = Field(default_factory=dict)
    production_only: bool = False
    results_give_location: bool = True
    repair_temperatures: bool = False

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            if b"MSH|".decode(name, "replace") == "MSH|":
                return name
        except (LookupError, ValueError):
            pass
        raise ValueError("must be an encoding that extends ASCII, such as utf-8 or cp1252")


class Sender(CodeMap):
    feed: Feed = Feed()

    @cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter(self, repair_temperatures=self.feed.repair_temperatures)

    @cached_property
    def _authorities(self) -> dict[str, str]:
        listed = self.feed.authorities
        own = {name.lower(): name for name in listed.values()}
        return own | {_without_scheme(other).lower(): name for other, name in listed.items()}

    def identify(self, number: str, namespace: str = "", universal: str = "") -> Id:
        """A number under its authority, spelt as every other sender's is."""
        if "\N{REPLACEMENT CHARACTER}" in number:
            raise UnusableError("bad_encoding", "an id cannot be decoded: set feed.encoding")
        if not (namespace or universal):
            namespace = self.feed.default_authority
        if not universal and _UNIVERSAL.fullmatch(namespace):
            namespace, universal = "", namespace
        universal = _without_scheme(universal)
        names = self._authorities
        name = names and (names.get(universal.lower()) or names.get(namespace.lower()))
        return Id(number, name) if name else Id(number, namespace, universal)


Site = SiteFile[Sender]


def read_site(path: Path | None, zone_name: str | None = None) -> Site:
    """Read the site file. The named zone is for the senders that it gives none."""
    time_zone = validate(CodeMap, {"time_zone": zone_name}, Path("--time-zone")).time_zone

    def with_zone(sender: Sender) -> Sender:
        return sender.model_copy(update={"time_zone": sender.time_zone or time_zone})

    site = read_site_file(path, Sender)
    return Site(with_zone(site.default), {name: with_zone(s) for name, s in site.senders.items()})


def _without_scheme(authority: str) -> str:
    return authority.removeprefix("urn:oid:").rstrip("/")
