"""Reads a cohort's tables, a chunk at a time, and has them assembled into a Cohort."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from chart.clock import DAY_MS, HOUR_MS
from chart.errors import UnusableError
from chart.messages import MAX_OBSERVATION_AGE_MS, MAX_TEXT_LENGTH
from cohort import qualifiers
from cohort.assembly import Assembly
from cohort.cells import as_name, as_text, is_filled
from cohort.codes import Codes, fold
from cohort.cohort import Cohort
from cohort.extract.description import read_description
from cohort.extract.extract import Extract
from cohort.history import of_stays
from cohort.ids import read_ids
from cohort.labels.conventions import Site
from cohort.layout import Layout, Layouts
from cohort.omissions import Omissions
from cohort.options import TIME_FORMATS, ReadOptions
from cohort.readings import TableReadings
from cohort.sources import find_sources
from cohort.survey import Survey
from cohort.tables import ROW, SOURCE, Table, find_tables
from cohort.times import ORIGIN_MS, Times
from cohort.values import Values

_NO_TIME = "the time is missing or cannot be read"
_UNPLACED = {
    "stay": f"no encounter_id, or one of over {MAX_TEXT_LENGTH} characters",
    "time_ms": _NO_TIME,
    "available_ms": "available_at cannot be read, or is over"
    f" {MAX_OBSERVATION_AGE_MS // DAY_MS} days after the time",
}

_Found = list[tuple[Table, Layout]]


class Reader:
    """Good for one reading."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._omissions = Omissions()
        self._codes = Codes(options)
        self._description = read_description(options.site)
        self._extract: Extract | None = None
        self._values = Values(self._codes, self._omissions)
        self._assembly = Assembly(options, self._values, self._omissions)

    def read(self, path: Path) -> Cohort:
        tables, side_tables = self._find(path)
        # Values with no time cannot be placed among values that have one.
        timed = not all(layout.lacks() for _, layout in tables)
        if not timed:
            self._check_a_row_is_a_visit(tables)
        for table, layout in tables:
            if (lack := layout.lacks()) is None or (layout.is_untimed and not timed):
                self._read_observations(table, layout)
            elif not layout.is_movements:
                for source in table.sources:
                    self._omissions.add_file(source.name, lack.partition(".")[0])
        for table, layout in tables:
            if layout.is_movements:
                self._read_movements(table, layout)
        self._assembly.ids.check_files_agree()
        self._codes.check_units_were_used()
        is_physionet = all(layout.is_physionet for _, layout in tables)
        if not is_physionet:  # whose units are published
            self._values.check_ranges(forgive_rare_codes=self._description is not None)
        for table, layout in side_tables:
            self._read_facts(table, layout)
        cohort = self._assembly.finish(path.name, timed, hourly=is_physionet)
        if self._options.month:
            cohort = cohort.of_month(self._options.month, self._codes.zone)
        # Events from other files, or visits that are cut anew, have no place in a history.
        history = tables[0][0].sources[0].history if len(tables) == 1 else None
        if history is None or self._options.gap_days:
            return cohort
        return replace(cohort, history=of_stays(history, cohort.stays, self._options.setting))

    def site(self) -> Site:
        """What labelling needs besides the cohort, once that has been read."""
        return self._extract.site() if self._extract else Site(self._codes.zone)

    def _find(self, path: Path) -> tuple[_Found, _Found]:
        """The cohort's tables, and those of the --stays and --onsets files."""
        options, layouts = self._options, Layouts(self._options, self._codes)

        def tables_of(place: Path | None, *skip: Path) -> list[Table]:
            if place is None:
                return []
            sources = find_sources(place, options.encoding, self._omissions, skip, options.month)
            return find_tables(sources, place, layouts.score, bool(options.encoding))

        stays, onsets = tables_of(options.stays), tables_of(options.onsets)
        if self._description:
            readers = (self._codes, self._values, self._omissions)
            self._extract = Extract(path, self._description, options, *readers)
            own, stays = self._extract.tables, stays + self._extract.stays
        else:
            own = tables_of(path, *filter(None, (options.stays, options.onsets)))
        headers = [[table.header.columns for table in each] for each in (own, stays + onsets)]
        found = list(zip(own + stays + onsets, layouts.of_each(*headers), strict=True))
        for table, layout in found[len(own) :]:
            if table in onsets and "onset" not in layout.roles and "time" in layout.roles:
                layout.roles["onset"] = layout.facts["onset"] = layout.roles["time"]
            for role in ("encounter_id", "onset") if table in onsets else ("encounter_id",):
                if role not in layout.roles:
                    raise UnusableError(
                        "bad_file",
                        f"{table.name}: no {role} column. Name it with --column {role}=NAME",
                    )
        return found[: len(own)], found[len(own) :]

    def _check_a_row_is_a_visit(self, tables: _Found) -> None:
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

    def _read_observations(self, table: Table, layout: Layout) -> None:
        assembly, times = self._assembly, self._times(table, layout)
        readings = TableReadings(
            table, layout, self._options, self._codes, self._values, self._omissions
        )
        survey = Survey(table.name, layout, self._codes, self._omissions)
        placed = unplaced = 0
        first_unplaced = ""
        for chunk in table.chunks(layout.columns, also=survey.columns):
            keys = self._keys(chunk, table, layout, times)
            chunk = self._learn(chunk, keys, table, layout, times)
            found = readings.of(chunk, keys)
            row_of = found[ROW].to_numpy() - chunk[ROW][0]
            has_value = np.zeros(len(chunk), bool)
            has_value[row_of] = True
            if survey.columns:
                survey.look(chunk.filter(has_value), keys.filter(has_value))
            for key, reason in _UNPLACED.items():
                if len(wrong := np.flatnonzero(has_value & keys[key].is_null().to_numpy())):
                    place = table.locate(chunk[ROW][int(wrong[0])])
                    self._omissions.add(len(wrong), "rows", reason, place)
                    if key != "stay" or "patient_id" not in layout.roles:  # tests between visits
                        first_unplaced = first_unplaced or f"{place}: {reason}"
                        unplaced += len(wrong)
                    has_value[wrong] = False
            placed += int(has_value.sum())
            kept = has_value[row_of]
            rows = keys.fill_null(0).with_columns(status=qualifiers.statuses(chunk, layout))
            assembly.add(rows, row_of[kept], found["entry"].to_numpy()[kept])
        if unplaced > placed:
            raise UnusableError(
                "bad_file",
                f"most rows cannot be used; the first is {first_unplaced}. See --column, and"
                f" --time-format ({TIME_FORMATS})",
            )

    def _read_movements(self, table: Table, layout: Layout) -> None:
        times = self._times(table, layout)
        for chunk in table.chunks(layout.columns):
            keys = self._keys(chunk, table, layout, times)
            self._learn(chunk, keys, table, layout, times)
            lost = keys["stay"].is_not_null() & keys["time_ms"].is_null()
            if lost.any():
                place = table.locate(chunk[ROW].filter(lost)[0])
                self._omissions.add(int(lost.sum()), "rows", _NO_TIME, place)

    def _learn(
        self, chunk: pl.DataFrame, keys: pl.DataFrame, table: Table, layout: Layout, times: Times
    ) -> pl.DataFrame:
        """Take in all that is not a measurement. Gives the chunk without its rows of scores."""
        assembly, roles = self._assembly, layout.roles
        assembly.stays.learn(chunk, keys, layout, times, table.locate)
        assembly.whereabouts.learn(chunk, keys, layout, table.locate)
        rows, score = keys.with_columns(chunk[ROW]), assembly.site_score
        if score and "score" in roles:
            score.learn(rows, chunk[roles["score"]], table)
        if layout.is_long:
            code = as_text(chunk[roles["code"]]).alias("code")
            assembly.stays.learn_meds(keys.with_columns(code))
            if score:
                spelt = [c for c in code.drop_nulls().unique() if fold(c) == fold(score.name)]
                own = code.is_in(spelt).fill_null(False)
                score.learn(rows.filter(own), chunk[roles["value"]].filter(own), table)
                values = [roles[role] for role in ("value", "text_value") if role in roles]
                return chunk.with_columns(pl.when(~own).then(pl.selectors.by_name(values)))
        return chunk

    def _read_facts(self, table: Table, layout: Layout) -> None:
        assembly, column = self._assembly, layout.roles["encounter_id"]
        if "onset" in layout.facts:
            assembly.stays.expect_onsets()
        times, listed = self._times(table, layout), [pl.Series(dtype=pl.String)]
        for chunk in table.chunks(layout.columns):
            listed.append(read_ids(chunk, column, table))
            keys = pl.DataFrame({"stay": assembly.ids.find(listed[-1])})
            assembly.whereabouts.learn(chunk, keys, layout, table.locate)
            keys = keys.with_columns(time_ms=pl.lit(None, pl.Int64))
            assembly.stays.learn(chunk, keys, layout, times, table.locate)
        ids = pl.concat(listed).drop_nulls()
        assembly.ids.check_spelling(ids, table.name)
        unmatched = assembly.ids.find(ids).null_count()
        if unmatched and unmatched == len(ids):
            raise UnusableError(
                "bad_file",
                f"{table.name}: none of the ids in {column} is in the cohort."
                " Name the column that both files share with --column encounter_id=NAME",
            )
        self._omissions.add(unmatched, "rows", "the stay has no observations", table.name)

    def _times(self, table: Table, layout: Layout) -> Times:
        roles = ("time", "date", "available_at", "onset", "arrival_time", "discharge_time")
        all_times = _cells_of(table, layout, *roles)
        return Times(self._options, self._codes.zone, self._omissions, all_times)

    def _keys(
        self, chunk: pl.DataFrame, table: Table, layout: Layout, times: Times
    ) -> pl.DataFrame:
        """Each row's stay, time and time of arrival; null where it cannot be read."""
        column = {role: chunk[name] for role, name in layout.roles.items()}
        if "encounter_id" in column:
            ids = read_ids(chunk, layout.roles["encounter_id"], table)
        else:
            own = chunk[SOURCE].unique()
            names = [table.sources[number].path.name.partition(".")[0] for number in own]
            ids = chunk[SOURCE].replace_strict(own, names, return_dtype=pl.String)
        if layout.is_physionet:
            hours = as_text(column["ICULOS"]).str.replace(",", ".").cast(pl.Float64, strict=False)
            hours = hours.set(~hours.is_between(0, 1e6).fill_null(False), None)
            time = (hours * HOUR_MS).cast(pl.Int64) + ORIGIN_MS
        elif layout.is_untimed:
            time = pl.repeat(ORIGIN_MS, len(chunk), dtype=pl.Int64, eager=True)
        elif "date" in column:
            time = times.read_apart(
                column["date"], column["time"], _cells_of(table, layout, "time")
            )
        else:
            time = times.read(column["time"])
        available = time
        if "available_at" in column and not layout.is_untimed:
            stated = times.read(column["available_at"])
            if (stated < time).any():
                self._omissions.note("Where available_at is before time, time is used for both.")
            later = pl.select(pl.max_horizontal(stated.alias("a"), time.alias("b"))).to_series()
            usable = (stated - time <= MAX_OBSERVATION_AGE_MS).fill_null(False)
            available = later.set(is_filled(column["available_at"]) & ~usable, None)
        stay = self._assembly.ids.add(ids, chunk, table)
        return pl.DataFrame({"stay": stay, "time_ms": time, "available_ms": available})


def _cells_of(table: Table, layout: Layout, *roles: str) -> Callable[[], Iterator[pl.Series]]:
    """A second pass over these columns, for a question that only all of their cells can settle."""
    columns = [layout.roles[role] for role in roles if role in layout.roles]
    return lambda: (chunk[column] for chunk in table.chunks(columns) for column in columns)
