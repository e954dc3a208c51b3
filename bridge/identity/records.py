"""What the bridge remembers. These classes are the stored format: add fields at the end."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from bridge.facts import Id, PatientClass
from chart.events import Sex
from chart.orders import OrderedCare

FORMAT_VERSION = 1
MAX_NAME_LENGTH = 200
MAX_LINKS = 64  # ids of one record, and records under one number


class Patient(Struct, array_like=True):
    patient_id: str
    ids: list[Id]
    facility: str = ""
    born: date | None = None
    sex: Sex | None = None
    visits: list[str] = []
    merged_into: str | None = None


class Visit(Struct, array_like=True):
    encounter_id: str
    ids: list[Id]
    start_ms: int
    last_ms: int  # of its newest news, to the hour
    patient: str | None = None
    account: Id | None = None
    patient_class: PatientClass | None = None
    provisional: bool = False  # holds a patient's results until a visit is known
    admitted: bool = False
    ended: Literal["discharge", "cancel"] | None = None
    status_ms: int | None = None  # the time that its latest admit, end or reopening was given
    recorded_ms: int | None = None
    message_hashes: list[int] = []
    merged_into: str | None = None
    members: list[str] = []  # visits merged into this one, whose numbers are still in use
    last_sent: tuple[int | None, Sex | None, str | None] | None = None  # age, sex and patient
    class_ms: int | None = None  # when its patient class was last recorded
    emergency_ms: int | None = None  # of the newest `emergency` sent, until a `ward` follows it
    outpatient_ms: int | None = None  # likewise, of the newest message that said outpatient
    comfort_care: bool = False  # as its ADT messages last gave the code status


class ResultRecord(Struct, array_like=True):
    """Where a result went."""

    encounter_id: str
    time_ms: int
    preliminary: bool = False
    corrected: bool = False
    issued_ms: int | None = None


class OrderRecord(Struct, array_like=True):
    """An order's results, in case it is cancelled."""

    encounter_id: str = ""
    # By a result's id: the id that it was sent under, its issue time, and whether it is cancelled.
    results: dict[str, tuple[str, int | None, bool]] = {}
    care: OrderedCare | None = None


class PatientIndex(Struct, array_like=True):
    """The records known under one number, whatever the authority."""

    links: list[tuple[Id, str]] = []


class VisitIndex(PatientIndex):
    pass


Record = Patient | Visit | ResultRecord | OrderRecord | PatientIndex
Key = tuple[type[Any], str]  # a kind of record, and its name
KEY_NAMES: dict[type[Any], str] = {
    Patient: "patient",
    Visit: "visit",
    ResultRecord: "issue",
    OrderRecord: "order",
    PatientIndex: "patientindex",
    VisitIndex: "visitindex",
}
_RecordT = TypeVar("_RecordT", bound=Record)
_MergeableT = TypeVar("_MergeableT", Patient, Visit)
_encode = msgspec.msgpack.Encoder().encode


class RecordCache:
    """The records that a piece of work has touched. Change them in place."""

    def __init__(self, fetch: Callable[[Sequence[Key]], Sequence[bytes | None]] | None = None):
        self._fetch = fetch
        self._records: dict[Key, Any] = {}
        self.fetched: dict[Key, bytes | None] = {}

    def load(self, keys: Iterable[Key]) -> None:
        """Fetch at once what would otherwise be fetched one by one."""
        if self._fetch and (missing := list({key for key in keys if key not in self._records})):
            for key, stored in zip(missing, self._fetch(missing), strict=True):
                self.fetched[key] = stored
                self._records[key] = stored and msgspec.msgpack.decode(stored, type=key[0])

    def get(self, kind: type[_RecordT], name: str) -> _RecordT | None:
        key = (kind, name)
        if self._fetch and key not in self._records:
            self.load([key])
        record: _RecordT | None = self._records.get(key)
        return record

    def put(self, name: str, record: _RecordT) -> _RecordT:
        self.get(type(record), name)  # so that the write can be made conditional on what was there
        self._records[type(record), name] = record
        return record

    def changes(self) -> dict[Key, bytes]:
        encoded = {key: _encode(record) for key, record in self._records.items() if record}
        return {key: data for key, data in encoded.items() if data != self.fetched.get(key)}

    def free_name(self, kind: type[Record], name: str, distinction: object) -> str:
        """`name`, or if that is taken or too long, one that the same input always leads to."""
        while len(name) > MAX_NAME_LENGTH or self.get(kind, name):
            suffix = xxh3_64_hexdigest(f"{name}{distinction!r}".encode())
            name = f"{name[: MAX_NAME_LENGTH - len(suffix) - 1]}#{suffix}"
        return name

    def named(self, index: type[PatientIndex], number: str) -> list[tuple[Id, str]]:
        found = self.get(index, number)
        return found.links if found else []

    def link(self, index: type[PatientIndex], record: Patient | Visit, ids: Iterable[Id]) -> None:
        """Make a record known by these ids too. An id stays with the first record to claim it."""
        name = record.patient_id if isinstance(record, Patient) else record.encounter_id
        for new in ids:
            if new in record.ids or len(record.ids) >= MAX_LINKS:
                continue
            record.ids.append(new)
            links = (self.get(index, new.number) or self.put(new.number, index())).links
            if len(links) < MAX_LINKS and not any(known == new for known, _ in links):
                links.append((new, name))

    def survivor(self, record: _MergeableT) -> _MergeableT:
        """The record that this one was merged into, through any number of merges."""
        while record.merged_into and (later := self.get(type(record), record.merged_into)):
            if later.merged_into:
                record.merged_into = later.merged_into  # keeps a chain of merges short
            record = later
        return record


def contradict(these: Sequence[Id], those: Sequence[Id]) -> bool:
    """Whether one authority knows the two by different numbers."""
    for this in these:
        rivals = {that.number for that in those if that.shares_authority(this)}
        if rivals and not any(own.number in rivals for own in these if own.shares_authority(this)):
            return True
    return False
