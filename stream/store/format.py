"""What is stored for an encounter, and what a store must do with it."""

import math
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import cramjam
import msgspec
from msgspec import Struct

from alerts.record import DEFAULT_POLICY, Alert
from chart.chart import Chart, ChartSnapshot
from chart.events import ANY_VARIABLE, Measurements
from chart.variables import VARIABLES
from model.interface import SavedState
from stream.engine.encounter import Encounter, EncounterState, HistoryEvent, MergeEvent
from stream.runtime.errors import CannotRunError
from stream.runtime.message import Message
from stream.runtime.worker_view import VERSION_BYTES

LAYOUT_VERSION = 2
NO_VERSION = b""
KEPT_REJECTIONS = 200

_KNOWN_VARIABLES = bytes([*(variable.id for variable in VARIABLES), ANY_VARIABLE])


class Entry(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What one write adds to an encounter's history: events in arrival order, and their results."""

    model: str
    events: list[HistoryEvent]
    risks: list[float | None]
    alerts: list[Alert] = []
    first: int = 0  # the first event's sequence number, which counts from the encounter's start
    policy: str = DEFAULT_POLICY  # the name of the site's
    checkpoint: EncounterState | None = None  # the state after it, if other rules decided that

    @property
    def end(self) -> int:
        return self.first + len(self.events)


class Record(Struct, forbid_unknown_fields=True, gc=False):
    state: EncounterState
    event_count: int  # it outlives the history, so no sequence number is used twice
    loose: int  # how many items follow the history's last block


class Snapshot(Struct, forbid_unknown_fields=True):
    """What the events so far have left in the engine, so that they need not be read again."""

    end: int  # the next event's sequence number
    chart: ChartSnapshot
    model: str = ""
    network: SavedState | None = None  # of use only under that model


class Stored(NamedTuple):
    version: bytes  # random, and new with each write
    state: EncounterState
    entries: list[Entry]
    event_count: int = 0


class Recent(NamedTuple):
    """As much of an encounter as it takes to go on with it."""

    version: bytes
    state: EncounterState
    event_count: int
    snapshot: Snapshot | None
    entries: list[Entry]  # since the snapshot

    def restore(self) -> tuple[Encounter, float]:
        """The encounter, and the earliest time whose readings have changed since the snapshot."""
        encounter = Encounter(self.state)
        if self.snapshot:
            encounter.chart.restore(self.snapshot.chart)
        changes = [encounter.add_to_chart(e) for entry in self.entries for e in entry.events]
        encounter.chart.timeline.settle()
        return encounter, min((at for at in changes if at is not None), default=math.inf)


class Change(Struct, gc=False):
    follows: bytes  # the version that it was computed from
    state: EncounterState
    entry: Entry
    loose: int  # as in Record, once it is written


class Compaction(NamedTuple):
    """Once a write's entry is added, the loose items give way to their blocks and a snapshot."""

    replaced: int
    items: list[bytes]


class Rejection(Struct, omit_defaults=True):
    """A message of which nothing could be used, with what can be told of whose it was."""

    time_ms: int  # of its Kafka record
    encounter_id: str | None
    ward: str | None
    reason: str
    record: str = ""  # its topic, partition and offset


@dataclass
class Write:
    version: bytes = field(default_factory=lambda: secrets.token_bytes(VERSION_BYTES))
    changes: list[Change] = field(default_factory=list)
    compactions: dict[str, Compaction] = field(default_factory=dict)  # by encounter
    listings: dict[str, bool] = field(default_factory=dict)  # by encounter: whether it is open
    outgoing: list[Message] = field(default_factory=list)
    rejections: Sequence[Rejection] = ()
    # By partition name, bookmarks: each starts with the offset of the next record to read.
    follows_offsets: Mapping[str, int | str | None] = field(default_factory=dict)
    offsets: Mapping[str, int | str] = field(default_factory=dict)
    on_sent: Callable[[], None] | None = None  # called as a store begins to wait for its server


class EncounterChangedError(Exception):
    """Someone else wrote an encounter since it was read. Nothing was written."""


class OffsetMovedError(Exception):
    """The stored offsets are not those that this write follows. Nothing was written."""


class Store(Protocol):
    def load(self, ids: Collection[str]) -> dict[str, Stored]:
        """The encounters that exist, each as of one moment, with their whole histories."""

    def load_recent(self, ids: Collection[str]) -> dict[str, Recent]:
        """Likewise, at a cost that does not grow with a stay."""

    def charts(self, ids: Collection[str]) -> dict[str, Chart]:
        """The condensed charts that the engine works on, merges included."""

    def versions(self, ids: Sequence[str]) -> list[bytes]: ...

    def write(self, write: Write) -> None:
        """Store all of it or none of it. `outgoing` joins the outbox under the write's version."""

    def open_encounters(self) -> list[str]:
        """Their ids. One that expired may linger for a day."""

    def states(self, ids: Sequence[str]) -> list[Stored]:
        """Those that exist, without their history."""

    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        """How many events each has had."""

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        """For each, the entries whose last event has one of these sequence numbers."""

    def rejections(self) -> list[Rejection]:
        """The newest ones of the last day, oldest first."""

    def current_as_of_ms(self) -> int | None:
        """The time up to which every input partition has been scored."""


encode = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(Record).decode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


def pack(version: bytes, state: EncounterState, event_count: int, loose: int) -> bytes:
    return version + encode(Record(state, event_count, loose))


@contextmanager
def decoding() -> Iterator[None]:
    """To go on past a record that is not understood would lose a part of it, or a patient."""
    try:
        yield
    except (msgspec.DecodeError, cramjam.DecompressionError) as error:
        raise CannotRunError(
            f"Redis holds a record that this release cannot read ({error}). If a newer release"
            " has run in this namespace, run that one; otherwise see docs/runbook.md"
        ) from None


def decode_record(packed: bytes) -> Record:
    with decoding():
        return _decode_record(packed[VERSION_BYTES:])


def decode_entries(packed: Sequence[bytes]) -> list[Entry]:
    with decoding():
        entries = list(map(_decode_entry, packed))
        variables = b"".join(
            part.variables
            for entry in entries
            for event in entry.events
            for part in (event.measurements if type(event) is MergeEvent else (event,))
            if type(part) is Measurements
        )
        check_variables(variables)
    return entries


def check_variables(ids: bytes) -> None:
    if unknown := ids.translate(None, _KNOWN_VARIABLES):
        raise msgspec.ValidationError(f"no variable has the id {unknown[0]}")


def offsets_of(bookmarks: Mapping[str, str | None]) -> dict[str, int | None]:
    return {n: None if at is None else int(at.partition(" ")[0]) for n, at in bookmarks.items()}
