"""Holds what has been read of a cohort, and puts it together."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from chart.errors import UnusableError
from cohort import revisions, strays
from cohort.cohort import Cohort
from cohort.grouping import Grouped, group, merge
from cohort.ids import Ids
from cohort.layout import fact_name
from cohort.omissions import Omissions
from cohort.options import ReadOptions
from cohort.reconcile import reconcile
from cohort.site_score import SiteScore
from cohort.splits import is_test
from cohort.stays import Stays
from cohort.values import Values
from cohort.visits import cut_at_gaps
from cohort.whereabouts import Whereabouts

_COMMONEST_CODES = 20
_ENTRY = pl.Schema(
    {
        "variable": pl.UInt8(),
        "value": pl.Float64(),
        "comparator": pl.Enum(["<", "<=", ">", ">="]),
        "text": pl.String(),
    }
)


class Assembly:
    def __init__(self, options: ReadOptions, values: Values, omissions: Omissions) -> None:
        self.ids = Ids(omissions)
        self.stays = Stays(omissions, by_visit=bool(options.gap_days))
        self.whereabouts = Whereabouts(options.setting, omissions)
        self.site_score = SiteScore(options.score, omissions) if options.score else None
        self._options, self._values, self._omissions = options, values, omissions
        self._pieces: list[Grouped] = []
        self._marked: list[pl.DataFrame] = []
        self._repeats = 0

    def add(
        self, rows: pl.DataFrame, row_of: NDArray[np.integer], entry_of: NDArray[np.uint32]
    ) -> None:
        """Take readings, given by their row and entry. `rows` has KEYS and status."""
        status = rows["status"].to_numpy()[row_of]
        if (is_marked := status != revisions.FINAL).any():
            self._marked.append(rows[row_of[is_marked]].with_columns(entry=entry_of[is_marked]))
            stands = status != revisions.WITHDRAWN
            self._omissions.add(int((~stands).sum()), "values", "marked as cancelled or in error")
            row_of, entry_of = row_of[stands], entry_of[stands]
        if len(entry_of):
            self._pieces.append(group(rows, row_of, entry_of))
            self._repeats += len(entry_of) - len(self._pieces[-1].entry_of)

    def finish(self, name: str, timed: bool, hourly: bool) -> Cohort:
        """`timed` is false where times are nominal. `hourly` says that a row sums up an hour."""
        options, omissions = self._options, self._omissions
        entries = pl.DataFrame(list(self._values.entries), _ENTRY, orient="row")
        self._revise(entries)
        kept = self._choose_stays(name)
        grouped, entries = self._merge(kept, entries)
        onsets = self.stays.onsets().join(
            kept.with_row_index("new"), left_on="stay", right_on="old", maintain_order="left"
        )
        onsets = onsets.with_columns(stay="new")
        strays.check_times_have_dates(grouped.events)
        strays.check_onsets(onsets, grouped.events if timed else None)
        if not options.gap_days:
            grouped = self._without_strays(grouped, onsets)

        events = grouped.events.select("stay", "time_ms", "available_ms")
        extents = events.group_by("stay", maintain_order=True).agg(
            first_ms=pl.col("time_ms").min(), end_ms=pl.col("available_ms").max()
        )
        stays = self.stays.table(extents.hstack(kept)).with_columns(since_ms=-np.inf)
        if options.gap_days:
            stays, events = cut_at_gaps(stays, events, options.gap_days)
        stays, outcome = self.stays.with_outcomes(stays, timed)
        events = self.whereabouts.place(events, stays)
        if self.site_score:
            events = self.site_score.attach(events, stays)
        for column in options.keep:
            if fact_name(column) not in stays:
                raise UnusableError("bad_option", f"there is no column named {column!r}")
        offsets = np.concatenate([[0], np.cumsum(grouped.counts, dtype=np.int64)])
        cohort = Cohort(
            stays.drop("record", "since_ms"),
            events,
            entries,
            grouped.entry_of,
            offsets,
            outcome,
            omissions.largest_first(),
            omissions.notes,
            self._values.unknown_codes.most_common(_COMMONEST_CODES),
        )
        cohort = reconcile(cohort, paired_pressures=not hourly)
        return replace(cohort, notes=[*cohort.notes, *revisions.conflicts(cohort)])

    def _count(self) -> int:
        return sum(len(piece.entry_of) for piece in self._pieces)

    def _revise(self, entries: pl.DataFrame) -> None:
        if self._marked and self._pieces:
            before, variable_of = self._count(), entries["variable"].to_numpy()
            self._pieces = revisions.revise(self._pieces, pl.concat(self._marked), variable_of)
            self._omissions.add(
                before - self._count(), "values", "another row replaces or withdraws it"
            )

    def _choose_stays(self, name: str) -> pl.DataFrame:
        """The encounter_id, in order, and the `old` number of each stay to keep."""
        omissions, split = self._omissions, self._options.split
        ids = pl.DataFrame(
            {"encounter_id": list(self.ids.numbers)}, {"encounter_id": pl.String}
        ).with_row_index("old")
        charted = [piece.events["stay"].unique() for piece in self._pieces] or [ids["old"].clear()]
        kept = ids.filter(pl.col("old").is_in(pl.concat(charted).implode())).sort("encounter_id")
        if len(kept):
            omissions.add(len(ids) - len(kept), "stays", "no usable value")
        is_placeholder = kept["old"].is_in(self.ids.placeholders())
        omissions.add(
            int(is_placeholder.sum()), "stays", "the id, such as 0 or -1, stands for none"
        )
        kept = kept.filter(~is_placeholder)
        is_pooled = kept["old"].is_in(self.stays.pooled(ids["encounter_id"]).implode())
        omissions.add(int(is_pooled.sum()), "stays", "the id covers several patients")
        if (kept := kept.filter(~is_pooled)).is_empty():
            causes = [f" {entry.amount}: {entry.reason}." for entry in omissions.largest_first()]
            hint = " Map codes with --code or --site." if self._values.unknown_codes else ""
            raise UnusableError(
                "no_value", f"{name} has no usable value.{''.join(causes[:3])}{hint}"
            )
        if split != "all":
            kept = kept.filter(
                pl.Series([is_test(i) == (split == "test") for i in kept["encounter_id"]])
            )
            if kept.is_empty():
                raise UnusableError("no_value", f"no stay falls in the {split} split")
            if omissions.largest_first():
                omissions.note(
                    f"What was left out is counted in all stays, not only the {split} split."
                )
        return kept

    def _merge(self, kept: pl.DataFrame, entries: pl.DataFrame) -> tuple[Grouped, pl.DataFrame]:
        """Join the pieces, with stays and entries renumbered in order."""
        stay_numbers = np.full(len(self.ids.numbers), -1)
        stay_numbers[kept["old"].to_numpy()] = np.arange(len(kept))
        entries = entries.with_row_index("old").sort(*_ENTRY)
        before = sum(
            int(piece.counts[stay_numbers[piece.events["stay"].to_numpy()] >= 0].sum())
            for piece in self._pieces
        )
        grouped = merge(self._pieces, stay_numbers, entries["old"].arg_sort().to_numpy())
        repeats = self._repeats + before - len(grouped.entry_of)
        self._omissions.add(repeats, "values", "a repeat of another")
        return grouped, entries.drop("old")

    def _without_strays(self, grouped: Grouped, onsets: pl.DataFrame) -> Grouped:
        stray, silent = strays.find_strays(grouped.events, onsets)
        if silent:
            self._omissions.note(
                f"Some stays ({silent:,}) are silent for over {strays.STRAY_DAYS} days. Either a"
                " date is wrong, or the ids name patients, for which give --gap-days 2."
            )
        if not stray.any():
            return grouped
        self._omissions.add(
            int(grouped.counts[stray].sum()),
            "values",
            f"a stray time, over {strays.STRAY_DAYS} days from the rest of its stay (if ids name"
            " patients, give --gap-days 2)",
        )
        return grouped.keep(np.repeat(~stray, grouped.counts))
