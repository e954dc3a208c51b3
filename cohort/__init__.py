"""Cohort files: past stays, read into the events that the live engine would have been sent."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from cohort.cohort import Cohort
    from cohort.options import ReadOptions


def read_cohort(path: Path, options: ReadOptions | None = None) -> Cohort:
    """Read a file or a folder. Raises UnusableError, naming the cause, where that cannot be."""
    from cohort.options import ReadOptions
    from cohort.reader import Reader  # loads polars, which `--help` must not wait for

    return Reader(options or ReadOptions()).read(path)
