"""What a message says, in terms that HL7 and FHIR share, before its encounter is known."""

from datetime import date
from typing import Literal, NamedTuple

from msgspec import Struct

from chart.errors import ParseIssue
from chart.events import AdtAction, Sex
from chart.messages import Observation
from chart.orders import OrderedCare

PatientClass = Literal["inpatient", "emergency", "outpatient", "other", "planned"]
# in_progress: an admit, a reopen or an update, whichever makes it so. mention: only its ids count.
VisitAction = AdtAction | Literal["in_progress", "mention"]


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
    patient_class: PatientClass | None = None
    ward: str | None = None
    bed: str | None = None
    facility: str = ""


class ResultVersion(NamedTuple):
    """One version of a result that may be sent again, at another time or for another patient."""

    key: str
    observation_id: str
    preliminary: bool = False
    replaces: bool = False  # says itself that it takes the place of earlier versions
    issued_ms: int | None = None
    order: str = ""  # what a cancellation will name


class Results(Struct):
    subject: Subject
    time_ms: int
    observations: list[Observation]
    versions: list[ResultVersion] = []
    where: str = ""


class Retraction(Struct):
    """A result is struck out. Its subject is needed only if the bridge has not seen it before."""

    subject: Subject
    time_ms: int
    version: ResultVersion
    where: str = ""
    if_sent: bool = False  # most such resources never gave an event, which is not worth a remark
    preliminary_of: tuple[str, ...] = ()  # only a preliminary value goes, of these variables


class Cancellation(Struct):
    """A test, or with no `observation_id` a whole order, will have no result."""

    subject: Subject
    time_ms: int
    order: str
    observation_id: str | None
    issued_ms: int | None
    moved: bool = False  # its id may have changed with its time: an order's only one is meant
    only_preliminary: bool = False  # a final result stands
    where: str = ""


class OrderUpdate(Struct):
    """News of a culture or of comfort care. Later news may name the order by its number alone."""

    subject: Subject
    time_ms: int
    order: str
    event: Literal["placed", "collected", "ended"]
    care: OrderedCare | None = None
    where: str = ""


class VisitUpdate(Struct):
    """An admission, transfer, discharge or other change to a visit."""

    subject: Subject
    action: VisitAction
    time_ms: int
    recorded_ms: int | None  # orders news of one visit; `time_ms` may be backdated
    start_ms: int | None = None
    end_ms: int | None = None
    message_hash: int = 0  # the same in a resend; 0 where a resend cannot be told
    replaces: tuple[Id, ...] = ()  # a visit whose number is retired in favour of this one
    part_of: tuple[Id, ...] = ()
    changed_ms: int | None = None  # the time of an update, if the message gives none for it
    ends_next: bool = False  # the admit of a visit that the same resource says is over
    from_outpatient: bool = False
    reassigned: bool = False  # the visit was filed under the wrong patient
    comfort_care: bool | None = None  # by its code status, if it gives one
    where: str = ""


class PatientUpdate(Struct):
    """Demographics of a patient, who may be the survivor of a merge."""

    subject: Subject
    time_ms: int
    replaces: tuple[Id, ...] = ()
    where: str = ""


Fact = Results | Retraction | Cancellation | OrderUpdate | VisitUpdate | PatientUpdate


class ParsedMessage(Struct):
    """All that one message, resource or bundle says."""

    sender: str = ""
    received_ms: int = 0
    facts: list[Fact] = []
    issues: list[ParseIssue] = []
