"""What a message says, in terms that HL7 and FHIR share, before its encounter is known."""

from datetime import date
from typing import Literal, NamedTuple

from msgspec import Struct

from chart.events import AdtAction, Sex
from chart.messages import Observation

Setting = Literal["inpatient", "emergency", "other", "planned"]
# in_progress: an admit, a reopen or an update, whichever makes it so. mention: only its ids count.
News = AdtAction | Literal["in_progress", "mention"]


class Id(NamedTuple):
    """A number and the authority that assigned it, by local name, by OID or URL, or by both."""

    number: str
    namespace: str = ""
    universal: str = ""
    logical: bool = False  # a FHIR resource's id: the namespace is its type, the universal its base

    @property
    def bare(self) -> bool:
        return not (self.namespace or self.universal)

    def shares_authority(self, other: "Id") -> bool:
        if self.logical != other.logical:
            return False
        if self.universal and other.universal:
            return self.universal == other.universal
        if self.namespace:
            return self.namespace.lower() == other.namespace.lower()
        return self.bare and other.bare

    def same_as(self, other: "Id") -> bool:
        return self.number == other.number and self.shares_authority(other)

    def __str__(self) -> str:
        if self.logical:
            return f"{self.namespace}/{self.number}"
        return self.number if self.bare else f"{self.universal or self.namespace}|{self.number}"


class Subject(Struct, frozen=True, gc=False):
    """Whom a message names. The most trusted id of each kind comes first."""

    patient: tuple[Id, ...] = ()
    visit: tuple[Id, ...] = ()
    account: Id | None = None
    born: date | None = None
    sex: Sex | None = None
    setting: Setting | None = None
    ward: str | None = None
    bed: str | None = None
    facility: str = ""


class Version(NamedTuple):
    """One issue of a result that may be issued again, at another time or for another patient."""

    key: str
    observation_id: str
    preliminary: bool = False
    replaces: bool = False  # says itself that it takes the place of earlier issues


class Results(Struct):
    subject: Subject
    time_ms: int
    observations: list[Observation]
    versions: list[Version] = []
    where: str = ""


class Withdrawal(Struct):
    """A result is struck out. Its subject is needed only if the bridge has not seen it before."""

    subject: Subject
    time_ms: int
    version: Version
    where: str = ""


class Move(Struct):
    """News of a visit."""

    subject: Subject
    action: News
    time_ms: int
    recorded_ms: int | None  # orders news of one visit; `time_ms` may be backdated
    start_ms: int | None = None
    end_ms: int | None = None
    stamp: int = 0  # the same in a resend; 0 where a resend cannot be told
    replaces: tuple[Id, ...] = ()  # a visit whose number is retired in favour of this one
    part_of: tuple[Id, ...] = ()
    changed_ms: int | None = None  # the time of an update, if the message gives none for it
    ends_next: bool = False  # the admit of a visit that the same resource says is over
    from_outpatient: bool = False
    reassigned: bool = False  # the visit was filed under the wrong patient
    where: str = ""


class Person(Struct):
    """News of a patient, who may be the survivor of a merge."""

    subject: Subject
    time_ms: int
    replaces: tuple[Id, ...] = ()
    where: str = ""


Fact = Results | Withdrawal | Move | Person

# lost: wanted but unusable. skipped: not wanted. noted: used, on an assumption worth a look.
Severity = Literal["lost", "skipped", "noted"]


class ParseIssue(NamedTuple):
    """What was left out or assumed. Only `item`, a code or a unit, quotes the message."""

    severity: Severity
    reason: str
    detail: str
    item: str = ""
    where: str = ""


class Digest(Struct):
    """All that one message, resource or bundle says."""

    sender: str = ""
    facts: list[Fact] = []
    remarks: list[ParseIssue] = []
