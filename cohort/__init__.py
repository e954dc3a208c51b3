"""Cohort files: past stays, read into the events that the live engine would have been sent."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from cohort.cohort import Cohort
    from cohort.options import ReadOptions


def read_cohort(path: Path, options: ReadOptions | None = None) -> Cohort:
    """Read a file or a folder. Raises UnusableError, naming the cause, where that cannot be."""
    from cohort.labels.labelling import can_label, label  # loads polars, as `--help` must not
    from cohort.options import ReadOptions
    from cohort.reader import Reader

    options = options or ReadOptions()
    reader = Reader(options)
    cohort = reader.read(path)
    if options.definition or (cohort.outcome is None and can_label(cohort, "sepsis3")):
        return label(cohort, options.definition or "sepsis3", reader.site())
    return cohort
