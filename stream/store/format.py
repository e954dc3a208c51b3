"""What is stored for an encounter, and what a store must do with it."""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import msgspec
from msgspec import Struct

from alerts.record import Alert
from stream.engine.encounter import EncounterState, HistoryEvent
from stream.runtime.errors import StoreUnavailableError as StoreUnavailableError
from stream.runtime.message import Message
from stream.runtime.worker_view import VERSION_BYTES

LAYOUT_VERSION = 1
NO_VERSION = b""


class Entry(Struct, array_like=True):
    """What one write adds to an encounter's history: events in arrival order, and their results."""

    model: str
    events: list[HistoryEvent]
    risks: list[float | None]
    alerts: list[Alert]


class Stored(NamedTuple):
    version: bytes  # random, and new with each write
    state: EncounterState
    entries: list[Entry]


class Change(NamedTuple):
    follows: bytes  # the version that it was computed from
    state: EncounterState
    entry: Entry


class Listing(NamedTuple):
    """A change to the index by ward. The empty name stands for an unknown ward."""

    encounter_id: str
    old_ward: str | None
    new_ward: str | None


@dataclass
class Write:
    version: bytes = field(default_factory=lambda: secrets.token_bytes(VERSION_BYTES))
    changes: list[Change] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    outgoing: list[Message] = field(default_factory=list)
    # By partition name, the offset of the next record to read.
    follows_offsets: Mapping[str, int | None] = field(default_factory=dict)
    offsets: Mapping[str, int] = field(default_factory=dict)
    on_sent: Callable[[], None] | None = None  # called as a store begins to wait for its server


class EncounterChangedError(Exception):
    """Someone else wrote an encounter since it was read. Nothing was written."""


class OffsetMovedError(Exception):
    """The stored offsets are not those that this write follows. Nothing was written."""


class Store(Protocol):
    def load(self, ids: Collection[str]) -> dict[str, Stored]:
        """The encounters that exist, each as of one moment, with their histories."""

    def versions(self, ids: Sequence[str]) -> list[bytes]: ...

    def write(self, write: Write) -> None:
        """Store all of it or none of it. `outgoing` joins the outbox under the write's version."""

    def open_encounters(self) -> list[str]:
        """Their ids, on every ward at one moment. One that expired may linger for a day."""

    def states(self, ids: Sequence[str]) -> list[Stored]:
        """Those that exist, without their history."""

    def history_lengths(self, ids: Sequence[str]) -> list[int]: ...

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        """Entries by position. A history is only ever added to, so a position keeps its entry."""

    def current_as_of_ms(self) -> int | None:
        """The time up to which every input partition has been scored."""


encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(EncounterState).decode
decode_entry = msgspec.msgpack.Decoder(Entry).decode


def decode(packed: bytes, entries: Sequence[bytes]) -> Stored:
    version, state = packed[:VERSION_BYTES], _decode_state(packed[VERSION_BYTES:])
    return Stored(version, state, [decode_entry(entry) for entry in entries])
