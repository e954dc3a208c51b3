"""The compressed items of a history: blocks of old entries, and the snapshot that follows them.

A history is one list: blocks, then a snapshot, then the entries written since. docs/storage.md
describes each.
"""

import struct
from collections.abc import Iterator, Sequence

import cramjam
import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chart.events import Measurements
from chart.variables import VARIABLES
from stream.store.format import Entry, Snapshot, check_variables, decoding, encode

PACKED_EVERY = 64  # events, which is about an hour of a monitor
BLOCK, SNAPSHOT = b"B", b"S"  # an entry starts with neither

_LARGEST_BLOCK = 1024  # events; it ends with the entry that brings it there
_LEVEL = 1  # of Zstandard
_HEADER = struct.Struct("<cQQ")  # BLOCK, its first event's sequence number, and the next block's
_SCALES = np.ones(256)
_SCALES[: len(VARIABLES)] = [10**variable.decimals for variable in VARIABLES]


class _Block(Struct, array_like=True, forbid_unknown_fields=True):
    """Numbers lie in columns. What is left of the entries is so alike that it takes little room."""

    entries: list[Entry]  # without their risks, and their measurements' times and values
    times: bytes  # each as the change from the one before
    delays: bytes  # from each time to its receipt, or 0
    values: bytes  # sorted by variable, as whole numbers of its smallest step
    odd_values: list[tuple[int, float]]  # by position, those that are no such number
    risks: bytes  # NaN for None


_decode_block = msgspec.msgpack.Decoder(_Block).decode
_decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode
_decode_snapshot = msgspec.msgpack.Decoder(Snapshot).decode


def pack_blocks(entries: Sequence[Entry]) -> Iterator[bytes]:
    start = 0
    for end, entry in enumerate(entries, 1):
        if end == len(entries) or entry.end - entries[start].first >= _LARGEST_BLOCK:
            header = _HEADER.pack(BLOCK, entries[start].first, entry.end)
            yield header + _compress(_take_apart(_decode_entries(encode(entries[start:end]))))
            start = end


def span_of(block: bytes) -> range:
    """The sequence numbers of its events."""
    return range(*_HEADER.unpack_from(block)[1:])


@decoding()
def unpack_block(packed: bytes) -> list[Entry]:
    block = _decode_block(cramjam.zstd.decompress(packed[_HEADER.size :]))
    measurements = _measurements(block.entries)
    variables = b"".join([event.variables for event in measurements])
    check_variables(variables)
    ids = np.frombuffer(variables, np.uint8)
    numbers = np.empty(len(ids))
    numbers[np.argsort(ids, kind="stable")] = _from_planes(block.values, "<i4")
    values = (numbers / _SCALES[ids]).tolist()
    for position, value in block.odd_values:
        values[position] = value
    times = _from_planes(block.times, "<i8").cumsum().tolist()
    start = 0
    for event, time_ms, delay_ms in zip(
        measurements, times, _from_planes(block.delays, "<i8").tolist(), strict=True
    ):
        event.time_ms = time_ms
        if event.received_ms is not None:
            event.received_ms = time_ms + delay_ms
        event.values = values[start : (start := start + len(event.variables))]
    risks = [risk if risk == risk else None for risk in _from_planes(block.risks, "<f8").tolist()]
    first, start = span_of(packed).start, 0
    for entry in block.entries:
        entry.first = first + start
        entry.risks = risks[start : (start := start + len(entry.events))]
    return block.entries


def pack_snapshot(snapshot: Snapshot) -> bytes:
    return SNAPSHOT + _compress(snapshot)


@decoding()
def unpack_snapshot(packed: bytes) -> Snapshot:
    snapshot = _decode_snapshot(cramjam.zstd.decompress(packed[len(SNAPSHOT) :]))
    check_variables(snapshot.chart.variables)
    return snapshot


def _take_apart(entries: list[Entry]) -> _Block:
    measurements = _measurements(entries)
    ids = np.frombuffer(b"".join([event.variables for event in measurements]), np.uint8)
    times = np.array([event.time_ms for event in measurements], "<i8")
    delays = [0 if e.received_ms is None else e.received_ms - e.time_ms for e in measurements]
    values = np.array([value for event in measurements for value in event.values], float)
    risks = np.array([risk for entry in entries for risk in entry.risks], "<f8")
    with np.errstate(invalid="ignore", over="ignore"):
        numbers = np.rint(values * _SCALES[ids]).astype("<i4")
    odd = np.flatnonzero((numbers / _SCALES[ids]).view(np.int64) != values.view(np.int64))
    numbers[odd] = 0
    for event in measurements:
        event.time_ms, event.values = 0, []
        event.received_ms = None if event.received_ms is None else 0
    for entry in entries:
        entry.first, entry.risks = 0, []
    return _Block(
        entries,
        _to_planes(np.diff(times, prepend=0)),
        _to_planes(np.array(delays, "<i8")),
        _to_planes(numbers[np.argsort(ids, kind="stable")]),
        list(zip(odd.tolist(), values[odd].tolist(), strict=True)),
        _to_planes(risks),
    )


def _measurements(entries: list[Entry]) -> list[Measurements]:
    return [event for entry in entries for event in entry.events if type(event) is Measurements]


def _to_planes(column: NDArray[np.generic]) -> bytes:
    """Every number's first byte, then every second byte, and so on: the high ones hardly vary."""
    return column.view(np.uint8).reshape(-1, column.itemsize).T.tobytes()


def _from_planes(planes: bytes, kind: str) -> NDArray[np.generic]:
    width = np.dtype(kind).itemsize
    return np.frombuffer(np.frombuffer(planes, np.uint8).reshape(width, -1).T.tobytes(), kind)


def _compress(record: Struct) -> bytes:
    return bytes(cramjam.zstd.compress(encode(record), level=_LEVEL))
