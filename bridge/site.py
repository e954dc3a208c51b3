"""The keys of the site file that only live feeds use: its `[feed]` table."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from bridge.facts import Id, PatientClass
from chart.codemap import CodeMap, LowerCase, SiteFile, Table, read_site_file, validate
from chart.errors import UnusableError
from chart.reading import Interpreter
from chart.vocabulary import any_of

_UNIVERSAL = re.compile(r"[0-2](\.\d+)+|\w+://.+|urn:.+")
_POSITION = re.compile(r"([A-Z][A-Z0-9]{2})[-.](\d\d?)(?:\.([1-9]\d?))?")
# HL7 table 0004, FHIR's ActEncounterCode, and words.
_CLASS_NAMES: dict[PatientClass, str] = {
    "inpatient": "i,b,imp,acute,nonac,obsenc,ss,ip,inpatient,inpatient encounter,observation,"
    "inpatient admission,hospital admission,surgery admit",
    "emergency": "e,emer,ed,er,emergency,emergency room,emergency department,"
    "emergency visit,ed visit",
    "outpatient": "o,r,amb,hh,vr,op,outpatient,ambulatory",
    "other": "fld",
    "planned": "p,prenc,preadmit",
}
_CLASSES = {name: kind for kind, names in _CLASS_NAMES.items() for name in names.split(",")}

_EMERGENCY = any_of("ed er a&e emerg* notaufnahme zna urgences obs observation")

LAST_FIELD = 45  # of an HL7 segment, that can be read


def _position(text: object) -> tuple[str, int, int]:
    if text == "":
        return "", 0, 1
    found = _POSITION.fullmatch(str(text).upper())
    if not found or found[1] == "MSH" or not 1 <= int(found[2]) <= LAST_FIELD:
        raise ValueError(f"must be like PV1-3 or PV1-3.2, up to field {LAST_FIELD} and not in MSH")
    return found[1], int(found[2]), int(found[3] or 1)


Position = Annotated[tuple[str, int, int], BeforeValidator(_position)]  # segment, field, component


class Feed(Table):
    encoding: str = "utf-8"
    default_authority: str = ""
    authorities: dict[str, str] = Field(default_factory=dict)
    production_only: bool = False
    results_give_location: bool = True
    repair_temperatures: bool = False
    ward: Position = ("PV1", 3, 1)
    room: Position = ("PV1", 3, 2)
    bed: Position = ("PV1", 3, 3)
    patient_class: Position = ("PV1", 2, 1)
    code_status: Position = ("PV2", 45, 1)
    patient_classes: dict[LowerCase, PatientClass] = Field(default_factory=dict)
    location_parts: list[Literal["ward", "room", "bed", ""]] = Field(default_factory=list)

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
    extract: dict[str, Any] = Field(default_factory=dict)  # only labelling reads it

    __hash__ = object.__hash__  # so that what is read for one sender can be cached

    @cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter(self, repair_temperatures=self.feed.repair_temperatures)

    @cached_property
    def _authorities(self) -> dict[str, str]:
        listed = self.feed.authorities
        own = {name.lower(): name for name in listed.values()}
        return own | {_without_scheme(other).lower(): name for other, name in listed.items()}

    @cached_property
    def positions(self) -> tuple[Position, ...]:
        """Of the ward, the room, the bed and the visit's class."""
        return self.feed.ward, self.feed.room, self.feed.bed, self.feed.patient_class

    def patient_class(self, texts: Sequence[str]) -> PatientClass | None:
        """The class that one of these codes or names stands for, at this site or anywhere."""
        for classes in (self.feed.patient_classes, _CLASSES):
            for text in texts:
                if found := classes.get(text.strip().lower()):
                    return found
        return None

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


def class_in_ward(stated: PatientClass | None, ward: str | None) -> PatientClass | None:
    """Emergency visits are billed as outpatient ones, and some feeds say so. They must page."""
    return "other" if stated == "outpatient" and ward and _EMERGENCY.search(ward) else stated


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
