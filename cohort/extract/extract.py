"""Presents an extract as ordinary cohort tables, so that the usual rules read it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from chart.errors import UnusableError
from cohort.codes import Codes
from cohort.extract import placing
from cohort.extract.columns import Columns
from cohort.extract.derived import DerivedTable
from cohort.extract.description import ID_ROLES, Antibiotics, Description, Lasting, Rows
from cohort.extract.files import Files
from cohort.extract.part import Part
from cohort.extract.treatment import EVENT, Treatments
from cohort.ids import Ids
from cohort.labels.conventions import Site
from cohort.omissions import Omissions
from cohort.options import TIME_FORMATS, ReadOptions
from cohort.sources import Source
from cohort.tables import ROW, SOURCE, Header, Table
from cohort.terminal import progress_by_share
from cohort.values import Values

_OBSERVATION = (*EVENT, "comparator", "specimen", "status", "available_at")
_MOVEMENT = ("encounter_id", "time", "setting", "ward")
_ENOUGH_TO_JUDGE = 10


class Extract:
    """Good for one reading, in which `tables` are read in their order."""

    def __init__(
        self,
        folder: Path,
        description: Description,
        options: ReadOptions,
        codes: Codes,
        values: Values,
        omissions: Omissions,
    ) -> None:
        self._options, self._zone = options, codes.zone
        self._conventions = description.labels
        self._values, self._omissions = values, omissions
        self._files = Files(folder, description.columns(), options.encoding, omissions)
        self._columns = Columns(self._files, omissions)
        self._treatments = Treatments(codes.site, codes.zone, omissions)
        self._ids = Ids(omissions)

        # Every table and column is looked for before any is read, so that a mistake shows at once.
        first, others = self._parts(description.stays[:1]), self._parts(description.stays[1:])
        movements, charted = self._parts(description.movements), self._parts(description.charted())
        stays = {part: self._read_stays(part) for part in first + others}
        self._admissions = self._admit({part: stays[part] for part in first})
        self.stays: list[Table] = [self._stay_table(*each) for each in stays.items()]
        treatments = Table(Header(()), [Source(folder, "the drugs and support")], True)
        self.tables: list[Table] = [
            *self._by_table(charted, _OBSERVATION),
            DerivedTable(treatments, EVENT, self._treatments.events),
            *self._by_table(movements, _MOVEMENT),
        ]

    def site(self) -> Site:
        """Once the tables have been read."""
        return Site(self._zone, self._conventions, self._treatments.orders())

    def _parts(self, entries: Iterable[Rows]) -> list[Part]:
        parts = []
        for rows in entries:
            if not (tables := self._files.tables(rows.file)):
                lack = f"extract has no table named {rows.file}"
                if not rows.optional:
                    raise UnusableError(
                        "no_file",
                        f"the {lack}. If that is meant, give it optional = true in the site file",
                    )
                self._omissions.note(f"The {lack}, so what that would hold is missing.")
            readers = (self._columns, self._options, self._zone, self._omissions)
            parts += [Part(rows, table, *readers) for table in tables]
        return parts

    def _read_stays(self, part: Part) -> pl.DataFrame:
        self._files.expect(part.table)
        chunks = self._files.chunks(part.table, part.columns)
        frames = [part.cells(part.chosen(chunk), part.roles) for chunk in chunks]
        nothing = pl.DataFrame(schema={"encounter_id": pl.String})
        stays = pl.concat([nothing, *frames], how="diagonal")
        if len(unnamed := stays.filter(pl.col("encounter_id").is_null())):
            place = part.table.locate(unnamed[ROW][0])
            self._omissions.add(len(unnamed), "rows", "no encounter_id", place)
        return stays.drop_nulls("encounter_id")

    def _admit(self, listed: dict[Part, pl.DataFrame]) -> placing.Admissions:
        if not any(map(len, listed.values())):
            raise UnusableError("no_value", "the extract's first table of stays lists none")
        for part, stays in listed.items():
            sources = pl.DataFrame({SOURCE: [0] * len(stays)})
            self._ids.add(stays["encounter_id"], sources, part.table)
        return placing.Admissions(list(listed.values()), self._zone)

    def _stay_table(self, part: Part, stays: pl.DataFrame) -> Table:
        self._ids.check_spelling(stays["encounter_id"], part.table.name)
        own = stays.filter(self._ids.find(stays["encounter_id"]).is_not_null())
        return DerivedTable(part.table, list(part.roles), lambda: [own])

    def _by_table(self, parts: list[Part], columns: Sequence[str]) -> Iterator[Table]:
        """One pass over a table serves all the entries that name it."""
        shared: dict[Table, list[Part]] = defaultdict(list)
        for part in parts:
            shared[part.table].append(part)
        for table, own in shared.items():
            self._files.expect(table)
            yield DerivedTable(table, columns, partial(self._read, table, own))

    def _read(self, table: Table, parts: list[Part]) -> Iterator[pl.DataFrame]:
        counts: Counter[str | None] = Counter()
        firsts: dict[str, str] = {}
        columns = [name for part in parts for name in part.columns]
        with progress_by_share(f"Reading {table.name}") as self._files.progress.show:
            for chunk in self._files.chunks(table, columns):
                frames = []
                for part in parts:
                    rows = self._admissions.place(self._wanted(part, part.chosen(chunk)))
                    faults = rows.group_by("fault").agg(pl.len(), pl.min(ROW)).sort(ROW)
                    for fault, count, row in faults.rows():
                        counts[fault] += count
                        if fault:
                            firsts.setdefault(fault, table.locate(row))
                            self._omissions.add(count, "rows", fault, firsts[fault])
                    if len(unlisted := rows.filter(fault=placing.OTHER_STAY)["encounter_id"]):
                        self._ids.check_spelling(unlisted.unique(), table.name)
                    frames += self._sort_out(part, rows.filter(pl.col("fault").is_null()))
                if frames:
                    yield pl.concat(frames, how="diagonal")
        _check_most_were_placed(counts, firsts)
        if not counts[None]:
            self._omissions.note(f"{table.name} has no row that can be used.")

    def _wanted(self, part: Part, chunk: pl.DataFrame) -> pl.DataFrame:
        """The rows that matter, by role. Those that do not are dropped before they cost much."""
        named = chunk.select(ROW)
        if "drug" in part.roles:
            named = self._treatments.among(part.cells(chunk, ["drug", "route"]), part)
        elif "code" in part.roles:
            codes = part.cells(chunk, ["code"])
            if (last := part.roles["code"][-1]).tested or last.map:  # which picks its rows
                codes = codes.drop_nulls()
            score = (self._options.score or "").lower()
            is_score = (codes["code"].str.to_lowercase() == score).fill_null(False)
            known = self._values.known(codes.filter(~is_score), part.table)
            named = known.vstack(codes.filter(is_score)).sort(ROW)
        chunk = chunk.filter(chunk[ROW].is_in(named[ROW].implode()))
        roles = {*part.roles, *ID_ROLES, "time", "date"} - {*named.columns, "drug", "route"}
        rows = part.cells(chunk, sorted(roles)).with_columns(named)
        return rows.drop_nulls("value") if "value" in rows else rows

    def _sort_out(self, part: Part, rows: pl.DataFrame) -> list[pl.DataFrame]:
        """The rows that can be read at once. Treatments wait, since they span rows and tables."""
        if rows["dated"].any():
            self._omissions.note(
                f"Rows of {part.rows.file} with only a date are put in the middle of the part of"
                " that day that the stay covers, so their times may be 12 hours out."
            )
        if isinstance(part.rows, Antibiotics | Lasting):
            self._treatments.add(rows, part.rows)
            return []
        return [rows]


def _check_most_were_placed(counts: Counter[str | None], firsts: dict[str, str]) -> None:
    """A wrong column or format would otherwise pass for a table with little in it."""
    placed = counts[None]
    if counts[fault := placing.NO_TIME] > placed + counts[placing.OTHER_STAY]:
        remedy = f"its time in the site file, and --time-format ({TIME_FORMATS})"
    elif counts[fault := placing.OUTSIDE_STAY] > max(placed, _ENOUGH_TO_JUDGE):
        remedy = "its time in the site file, and --date-order"
    elif not placed and (
        counts[fault := placing.OTHER_STAY]
        or counts[fault := placing.BETWEEN_STAYS] > _ENOUGH_TO_JUDGE
    ):
        remedy = "its encounter_id and patient_id in the site file"
    else:
        return
    raise UnusableError(
        "bad_file", f"most rows cannot be used; the first is {firsts[fault]}: {fault}. See {remedy}"
    )
