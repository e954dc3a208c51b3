"""Gathers readings into events: one for each stay, time and time of arrival."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cohort.cohort import spans

KEYS = ("stay", "available_ms", "time_ms")
BLOCK_ROWS = 200_000


class Grouped(NamedTuple):
    events: pl.DataFrame  # KEYS, sorted and distinct
    counts: NDArray[np.int32]  # of each event's readings
    entry_of: NDArray[np.uint32]

    def readings(self) -> pl.DataFrame:
        return self.events[self._event_of()].with_columns(entry=self.entry_of)

    def keep(self, readings: NDArray[np.bool_]) -> "Grouped":
        """The readings that a mask marks, without the events that are left empty."""
        counts = np.bincount(self._event_of()[readings], minlength=len(self.counts))
        events = self.events.filter(pl.Series(counts > 0))
        return Grouped(events, counts[counts > 0].astype(np.int32), self.entry_of[readings])

    def _event_of(self) -> NDArray[np.uint32]:
        return np.repeat(np.arange(len(self.counts), dtype=np.uint32), self.counts)


def group(rows: pl.DataFrame, row_of: NDArray[np.integer], entry_of: NDArray[np.uint32]) -> Grouped:
    """Sort readings, given by their row and entry, into events, and drop repeats."""
    events, event_of_row = _distinct(rows)
    packed = event_of_row[row_of].astype(np.uint64) << np.uint64(32)
    packed |= entry_of
    packed.sort()
    packed = packed[np.concatenate([[True], packed[1:] != packed[:-1]])[: len(packed)]]
    counts = np.bincount((packed >> np.uint64(32)).astype(np.int64), minlength=len(events))
    return Grouped(
        events.filter(pl.Series(counts > 0)),
        counts[counts > 0].astype(np.int32),
        packed.astype(np.uint32),
    )


def merge(
    pieces: list[Grouped], stay_numbers: NDArray[np.int64], entry_numbers: NDArray[np.uint32]
) -> Grouped:
    """Join the pieces, renumbering stays and entries. A stay numbered -1 is dropped.

    It goes through a block of stays at a time, so that its working memory stays small.
    """
    rows = pl.concat([piece.events for piece in pieces])
    counts = np.concatenate([piece.counts for piece in pieces])
    entry_of = np.concatenate([piece.entry_of for piece in pieces])
    pieces.clear()
    offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    stay = stay_numbers.astype(np.int32)[rows["stay"].to_numpy()]
    order = np.argsort(stay, kind="stable").astype(np.int32)
    stay = stay[order]
    cuts = np.unique(np.searchsorted(stay, np.maximum(stay[::BLOCK_ROWS], 0)))
    blocks = []
    for start, end in zip(cuts, [*cuts[1:], len(stay)], strict=True):
        chosen = order[start:end]
        blocks.append(
            group(
                rows[chosen].with_columns(stay=stay[start:end].astype(np.uint32)),
                np.repeat(np.arange(len(chosen)), counts[chosen]),
                entry_numbers[entry_of[spans(offsets, chosen)[0]]],
            )
        )
    del rows, entry_of, offsets, order
    return Grouped(
        pl.concat([block.events for block in blocks], rechunk=True),
        np.concatenate([block.counts for block in blocks]),
        np.concatenate([block.entry_of for block in blocks]),
    )


def _distinct(rows: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
    ordered = rows.select(KEYS).with_row_index("row").sort(KEYS)
    changes = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in KEYS)
    is_first = ordered.select(changes).to_series()
    event_of_row = np.empty(len(rows), np.uint32)
    event_of_row[ordered["row"].to_numpy()] = is_first.cum_sum().to_numpy() - 1
    return ordered.select(KEYS).filter(is_first), event_of_row
