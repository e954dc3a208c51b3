"""Reads a cohort's tables, a chunk at a time, into a Cohort."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from chart.clock import HOUR_MS
from chart.errors import UnusableError
from chart.messages import MAX_TEXT_LENGTH
from cohort.codes import Codes
from cohort.cohort import Cohort
from cohort.grouping import Grouped, group, merge
from cohort.layout import Layout, Layouts, fact_name
from cohort.numbers import Numbers
from cohort.omissions import Omissions
from cohort.options import ReadOptions
from cohort.reconcile import reconcile
from cohort.splits import is_test
from cohort.stays import Stays, as_name, as_text
from cohort.tables import FILE, ROW, Table, find_tables
from cohort.times import ORIGIN_MS, Times, is_filled, join_date
from cohort.values import Values, distinct
from cohort.visits import cut_at_gaps
from cohort.whereabouts import Whereabouts

_COMMONEST_CODES = 20
_NO_TIME = "the time is missing or cannot be read"
_ENTRY = pl.Schema(
    {"variable": pl.UInt8(), "value": pl.Float64(), "comparator": pl.Enum(["<", "<=", ">", ">="])}
)


class Reader:
    """Good for one reading."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._omissions = Omissions()
        self._codes = Codes(options)
        self._layouts = Layouts(options, self._codes)
        self._values = Values(self._codes, self._omissions)
        self._stays = Stays(self._omissions, by_visit=bool(options.gap_days))
        self._whereabouts = Whereabouts(options.setting, self._omissions)
        self._pieces: list[Grouped] = []
        self._readings = 0

    def read(self, path: Path) -> Cohort:
        options = self._options
        side_files = [file for file in (options.stays, options.onsets) if file]
        side = [(file, *found) for file in side_files for found in self._find(file)]
        tables = self._find(path, *(file for file in side_files if file.exists()))
        self._layouts.check_names_were_found()
        # Values with no time cannot be placed among values that have one.
        untimed = all(layout.lacks() for _, layout in tables)
        if untimed:
            self._check_a_row_is_a_visit(tables)
        for table, layout in tables:
            if (lack := layout.lacks()) is None or (untimed and layout.is_untimed):
                self._read_observations(table, layout)
            elif not layout.is_movements:
                self._omissions.add(len(table.paths), "files", lack.partition(".")[0], table.name)
        for table, layout in tables:
            if layout.is_movements:
                self._read_movements(table, layout)
        self._codes.check_units_were_used()
        if not all(layout.is_physionet for _, layout in tables):  # whose units are published
            self._values.check_ranges()
        for file, table, layout in side:
            self._read_facts(table, layout, needs_onset=file == options.onsets)
        hourly = all(layout.is_physionet for _, layout in tables)
        return reconcile(self._assemble(path), paired_pressures=not hourly)

    def _find(self, path: Path, *skip: Path) -> list[tuple[Table, Layout]]:
        tables = find_tables(path, self._layouts.score, skip)
        return [(table, self._layouts.of(table.header.columns)) for table in tables]

    def _check_a_row_is_a_visit(self, tables: list[tuple[Table, Layout]]) -> None:
        untimed = [(table, layout) for table, layout in tables if layout.is_untimed]
        table, layout = (untimed or tables)[0]
        ids = [
            as_name(chunk[own.roles["encounter_id"]]).drop_nulls()
            for each, own in untimed
            for chunk in each.chunks([own.roles["encounter_id"]])
        ]
        if not ids or pl.concat(ids).is_duplicated().any():
            raise UnusableError("bad_file", f"{table.name}: {layout.lacks()}")
        self._omissions.note(
            "There is no time column and each id has one row, so a row is read as one set of"
            " values, at a nominal time."
        )

    def _read_movements(self, table: Table, layout: Layout) -> None:
        times = self._times(table, layout)
        for chunk in table.chunks(layout.columns):
            keys = self._keys(chunk, layout, times)
            self._whereabouts.learn(chunk, keys, layout, table.locate)
            lost = keys["stay"].is_not_null() & keys["time_ms"].is_null()
            if lost.any():
                place = table.locate(chunk[ROW].filter(lost)[0])
                self._omissions.add(int(lost.sum()), "rows", _NO_TIME, place)

    def _times(self, table: Table, layout: Layout) -> Times:
        roles = ("time", "date", "available_at", "onset")
        columns = [layout.roles[role] for role in roles if role in layout.roles]

        def all_times() -> Iterator[pl.Series]:
            return (chunk[column] for chunk in table.chunks(columns) for column in columns)

        return Times(self._options, self._codes.zone, self._omissions, all_times)

    def _read_observations(self, table: Table, layout: Layout) -> None:
        times, numbers = self._times(table, layout), Numbers(self._options.decimal)
        if layout.unused and not layout.is_physionet:
            self._omissions.note(f"Columns that were not used: {', '.join(layout.unused[:40])}.")
        placed = unplaced = 0
        first_unplaced = ""
        for chunk in table.chunks(layout.columns):
            keys = self._keys(chunk, layout, times)
            self._stays.learn(chunk, keys, layout, times, table.locate)
            self._whereabouts.learn(chunk, keys, layout, table.locate)
            cells = self._cells(chunk, keys, table, layout)
            readings = self._values.encode(cells, table, numbers)
            row_of = readings[ROW].to_numpy() - chunk[ROW][0]
            has_value = np.zeros(len(chunk), bool)
            has_value[row_of] = True
            for key, reason in [
                ("stay", f"no encounter_id, or one of over {MAX_TEXT_LENGTH} characters"),
                ("time_ms", _NO_TIME),
                ("available_ms", "available_at cannot be read"),
            ]:
                if len(wrong := np.flatnonzero(has_value & keys[key].is_null().to_numpy())):
                    place = table.locate(chunk[ROW][int(wrong[0])])
                    self._omissions.add(len(wrong), "rows", reason, place)
                    first_unplaced = first_unplaced or f"{place}: {reason}"
                    unplaced += len(wrong)
                    has_value[wrong] = False
            placed += int(has_value.sum())
            kept = has_value[row_of]
            self._add(keys.fill_null(0), row_of[kept], readings["entry"].to_numpy()[kept])
        if unplaced > placed:
            raise UnusableError(
                "bad_file",
                f"most rows cannot be used; the first is {first_unplaced}. See --column, and"
                " --time-format (excel, hours, minutes or a pattern)",
            )

    def _keys(self, chunk: pl.DataFrame, layout: Layout, times: Times) -> pl.DataFrame:
        """Each row's stay, time and time of arrival; null where it cannot be read."""
        column = {role: chunk[name] for role, name in layout.roles.items()}
        if "encounter_id" in column:
            ids = as_text(column["encounter_id"])
            ids = ids.set(ids.str.len_chars() > MAX_TEXT_LENGTH, None)
        else:
            files = chunk[FILE].unique()
            ids = chunk[FILE].replace_strict(files, [Path(f).name.partition(".")[0] for f in files])
        if layout.is_physionet:
            hours = as_text(column["ICULOS"]).str.replace(",", ".").cast(pl.Float64, strict=False)
            hours = hours.set(~hours.is_between(0, 1e6).fill_null(False), None)
            time = (hours * HOUR_MS).cast(pl.Int64) + ORIGIN_MS
        elif layout.is_untimed:
            time = pl.repeat(ORIGIN_MS, len(chunk), dtype=pl.Int64, eager=True)
        elif "date" in column:
            time = times.read(join_date(column["date"], column["time"]))
        else:
            time = times.read(column["time"])
        available = time
        if "available_at" in column:
            stated = times.read(column["available_at"])
            if (stated < time).any():
                self._omissions.note("Where available_at is before time, time is used for both.")
            later = pl.select(pl.max_horizontal(stated.alias("a"), time.alias("b"))).to_series()
            available = later.set(is_filled(column["available_at"]) & stated.is_null(), None)
        return pl.DataFrame(
            {"stay": self._stays.number(ids), "time_ms": time, "available_ms": available}
        )

    def _cells(
        self, chunk: pl.DataFrame, keys: pl.DataFrame, table: Table, layout: Layout
    ) -> list[pl.DataFrame]:
        def cells(value: pl.Series, unit: str | None, *code: pl.Series) -> pl.DataFrame:
            value = value.cast(pl.UInt8) if value.dtype == pl.Boolean else value
            units = [as_text(chunk[unit]).alias("unit")] if unit else []
            return pl.DataFrame([chunk[ROW], value.alias("value"), *units, *code])

        def complete(found: pl.DataFrame, code: str = "") -> pl.DataFrame:
            defaults = {"code": pl.lit(code), "unit": pl.lit(None, pl.String)}
            return found.with_columns(**{k: v for k, v in defaults.items() if k not in found})

        if not layout.is_long:
            return [
                complete(distinct(cells(chunk[column], unit)), column.strip())
                for column, unit in layout.variables.items()
            ]
        roles = layout.roles
        code, value = as_text(chunk[roles["code"]]).alias("code"), chunk[roles["value"]]
        self._stays.learn_meds(keys.with_columns(code))
        if "text_value" in roles:
            value = as_text(value).fill_null(as_text(chunk[roles["text_value"]]))
        filled = cells(value, roles.get("unit"), code).drop_nulls("value")
        return [complete(distinct(self._values.known(filled, table)))]

    def _add(self, rows: pl.DataFrame, row_of: np.ndarray, entry_of: np.ndarray) -> None:
        if len(entry_of):
            self._readings += len(entry_of)
            self._pieces.append(group(rows, row_of, entry_of))

    def _read_facts(self, table: Table, layout: Layout, needs_onset: bool) -> None:
        if needs_onset and "onset" not in layout.roles and "time" in layout.roles:
            layout.roles["onset"] = layout.facts["onset"] = layout.roles["time"]
        for role in ("encounter_id", "onset") if needs_onset else ("encounter_id",):
            if role not in layout.roles:
                raise UnusableError(
                    "bad_file", f"{table.name}: no {role} column. Name it with --column {role}=NAME"
                )
        if needs_onset:
            self._stays.expect_onsets()
        times, matched, unmatched = self._times(table, layout), 0, 0
        for chunk in table.chunks(layout.columns):
            ids = as_text(chunk[layout.roles["encounter_id"]])
            stay = self._stays.number(ids, add=False)
            matched += stay.count()
            unmatched += ids.count() - stay.count()
            keys = pl.DataFrame({"stay": stay})
            self._whereabouts.learn(chunk, keys, layout, table.locate)
            keys = keys.with_columns(time_ms=pl.lit(None, pl.Int64))
            self._stays.learn(chunk, keys, layout, times, table.locate)
        if unmatched and not matched:
            raise UnusableError(
                "bad_file",
                f"{table.name}: none of the ids in {layout.roles['encounter_id']} is in the cohort."
                " Name the column that both files share with --column encounter_id=NAME",
            )
        self._omissions.add(unmatched, "rows", "the stay has no observations", table.name)

    def _assemble(self, path: Path) -> Cohort:
        omissions, split = self._omissions, self._options.split
        if not self._pieces:
            causes = [f" {entry.amount}: {entry.reason}." for entry in omissions.largest_first()]
            hint = " Map codes with --code or --site." if self._values.unknown_codes else ""
            raise UnusableError(
                "no_value", f"{path.name} has no usable value.{''.join(causes[:3])}{hint}"
            )
        ids = pl.DataFrame({"encounter_id": list(self._stays.numbers)}).with_row_index("old")
        charted = pl.concat([piece.events["stay"].unique() for piece in self._pieces])
        kept = ids.filter(pl.col("old").is_in(charted.implode())).sort("encounter_id")
        omissions.add(len(ids) - len(kept), "stays", "no usable value")
        if split != "all":
            kept = kept.filter(
                pl.Series([is_test(i) == (split == "test") for i in kept["encounter_id"]])
            )
            if kept.is_empty():
                raise UnusableError("no_value", f"no stay falls in the {split} split")
        stay_numbers = np.full(len(ids), -1)
        stay_numbers[kept["old"].to_numpy()] = np.arange(len(kept))

        entries = pl.DataFrame(list(self._values.entries), _ENTRY, orient="row")
        entries = entries.with_row_index("old").sort(*_ENTRY)
        entry_numbers = entries["old"].arg_sort().to_numpy()
        events, counts, entry_of = merge(self._pieces, stay_numbers, entry_numbers)
        if split == "all":
            omissions.add(self._readings - len(entry_of), "values", "a repeat of another")
        elif omissions.largest_first():
            omissions.note(
                f"What was left out is counted in all stays, not only the {split} split."
            )

        extents = events.group_by("stay", maintain_order=True).agg(
            first_ms=pl.col("time_ms").min(), end_ms=pl.col("available_ms").max()
        )
        stays = self._stays.table(extents.hstack(kept)).with_columns(since_ms=-np.inf)
        if self._options.gap_days:
            stays, events = cut_at_gaps(stays, events, self._options.gap_days)
        events = self._whereabouts.place(events.select("stay", "time_ms", "available_ms"), stays)
        stays, outcome = self._stays.with_outcomes(stays.drop("record", "since_ms"))
        for name in self._options.keep:
            if fact_name(name) not in stays:
                raise UnusableError("bad_option", f"there is no column named {name!r}")
        return Cohort(
            stays,
            events,
            entries.drop("old"),
            entry_of,
            np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]),
            outcome,
            omissions.largest_first(),
            omissions.notes,
            self._values.unknown_codes.most_common(_COMMONEST_CODES),
        )
