"""Numbers a cohort's encounter ids, and stops where a spreadsheet has changed them."""

import re
from collections import defaultdict
from decimal import Decimal

import polars as pl

from chart.errors import UnusableError
from chart.messages import MAX_TEXT_LENGTH
from cohort.cells import as_label, as_text
from cohort.omissions import Omissions
from cohort.tables import ROW, SOURCE, Table

_KEPT_AS_TEXT = r"""^(?:'|=")(\d+)"?$|^(\d+)[.,]0+$|^'([-=+@].*)$"""  # '0123, ="0123", 123.0, '=A
_SCIENTIFIC = r"^\d(?:[.,]\d+[eE]\+?|[eE]\+)\d{1,2}$"
_ROUND_IN_R = re.compile(r"\de\+0\d")  # how R writes 100000
# A spreadsheet keeps 15 digits, and shows 6 of a number that has 12. With each length and the
# digits kept of it: how many zeros, in all such ids together, are too many for chance.
_ROUNDINGS = ((16, 15, 3), (12, 6, 12))
_EXACT_FLOATS: dict[object, int] = {pl.Float32(): 2**24, pl.Float64(): 2**53}
_PLACEHOLDER = re.compile(r"0{1,20}|-1|-9{1,20}|9{6,20}")
_CHANCE_COLLISIONS = 0.01  # the share of ids that may differ in letter case alone by chance
_SPELLING = "leading zeros, letter case or thousands separators"


def read_ids(chunk: pl.DataFrame, column: str, table: Table) -> pl.Series:
    """Null where a row has no id that can be used."""

    def rounded(where: pl.Series) -> UnusableError:
        return UnusableError(
            "bad_id",
            f"{table.locate(chunk[ROW].filter(where)[0])}: the ids in {column} have been rounded,"
            " as a spreadsheet does to long numbers, so patients would be mixed up. Export them"
            " again, as text",
        )

    cells = chunk[column]
    if (
        cells.dtype.is_float()
        and (inexact := cells.fill_nan(None) > _EXACT_FLOATS[cells.dtype]).any()
    ):
        raise rounded(inexact)
    cells = as_text(cells)
    given = cells.drop_nulls().unique()
    ids = as_label(given).str.normalize("NFKC").str.replace(_KEPT_AS_TEXT, "${1}${2}${3}")
    ids = ids.set(ids.str.len_chars() > MAX_TEXT_LENGTH, None)
    scientific = ids.str.contains(_SCIENTIFIC)
    if scientific.any():
        whole = pl.Series(map(_written_out, ids.filter(scientific)), dtype=pl.String)
        if whole.has_nulls():
            raise rounded(cells.is_in(given.filter(scientific).filter(whole.is_null()).implode()))
        ids = ids.scatter(scientific.arg_true(), whole)
    for length, kept, fewest_zeros in _ROUNDINGS:
        is_long = ids.str.contains(rf"^[1-9]\d{{{length - 1},}}$")
        tails = ids.filter(is_long).str.slice(kept).str.join().item()
        if len(tails) >= fewest_zeros and not tails.strip("0"):
            raise rounded(cells.is_in(given.filter(is_long).implode()))
    return cells if ids.equals(given) else cells.replace_strict(given, ids, default=None)


def _written_out(text: str) -> str | None:
    """A number such as 1.2345e4, if it still has all of its digits."""
    number = Decimal(text.replace(",", "."))
    is_whole = number == int(number) and int(number.as_tuple().exponent) <= 0
    return str(int(number)) if is_whole or _ROUND_IN_R.fullmatch(text) else None


class Ids:
    def __init__(self, omissions: Omissions) -> None:
        self.numbers: dict[str, int] = {}
        self._omissions = omissions
        self._first_file: list[str] = []  # of each number
        # The stays of each kind of table, which its first file, id column and header stand for.
        self._stays: dict[tuple[str, tuple[str, ...]], set[int]] = defaultdict(set)
        self._names: dict[tuple[str, tuple[str, ...]], str] = {}

    def add(self, ids: pl.Series, chunk: pl.DataFrame, table: Table) -> pl.Series:
        """Each id's number, new if need be."""
        kind = (ids.name, table.header.names)
        self._names.setdefault(kind, table.name)
        firsts = pl.DataFrame({"id": ids, SOURCE: chunk[SOURCE]}).drop_nulls()
        for encounter_id, source in firsts.unique("id", keep="first", maintain_order=True).rows():
            if encounter_id not in self.numbers:
                self.numbers[encounter_id] = len(self.numbers)
                self._first_file.append(table.sources[source].name)
            self._stays[kind].add(self.numbers[encounter_id])
        return self.find(ids)

    def find(self, ids: pl.Series) -> pl.Series:
        """Each id's number; null for one that has none."""
        distinct = ids.drop_nulls().unique()
        numbers = pl.Series([self.numbers.get(each) for each in distinct], dtype=pl.UInt32)
        return ids.replace_strict(distinct, numbers, default=None, return_dtype=pl.UInt32)

    def placeholders(self) -> list[int]:
        """The numbers of ids such as 0, -1 and 999999, where no other id is anything like them."""
        found = [each for each in self.numbers if _PLACEHOLDER.fullmatch(each)]
        others = self.numbers.keys() - found
        if not found or not others or any(len(each) < 4 or each[0] == "-" for each in others):
            return []
        nines = [each for each in found if each[0] == "9" and str(int(each) - 1) in others]
        return [self.numbers[each] for each in found if each not in nines]

    def check_files_agree(self) -> None:
        """One stay under two ids would be scored as two halves."""
        ids = pl.DataFrame(
            {"id": list(self.numbers), "file": self._first_file},
            dict.fromkeys(["id", "file"], pl.String),
        )
        alike = (
            ids.group_by(_plain(ids["id"]))
            .agg(
                pl.len(),
                files=pl.col("file").unique(),
                spelt=pl.col("id").str.to_lowercase().n_unique(),
            )
            .filter(pl.col("len") > 1)
        )
        across = alike.filter(pl.col("files").list.len() > 1)
        if (across["spelt"] > 1).any() or len(across) > _CHANCE_COLLISIONS * len(ids):
            one, other = min(map(sorted, across["files"].to_list()))[:2]
            raise _spelt_apart(one, other)
        if len(alike):
            self._omissions.note(f"Ids that differ only in {_SPELLING} are kept apart.")
        for kind, stays in self._stays.items():
            others = [own for other, own in self._stays.items() if other != kind]
            if others and all(map(stays.isdisjoint, others)):
                self._omissions.note(
                    f"No {kind[0]} of {self._names[kind]} is in another file. If the files are"
                    " about the same stays, give them one id, and name it with --column"
                    " encounter_id=NAME."
                )
        if len(columns := sorted({column.lower() for column, _ in self._stays} - {SOURCE})) > 1:
            self._omissions.note(f"The ids in {' and '.join(columns)} are taken to be of one kind.")

    def check_spelling(self, listed: pl.Series, name: str) -> None:
        """`listed` are the ids of a file about the stays. A near miss would lose a stay's facts."""
        known = pl.Series(list(self.numbers), dtype=pl.String)
        unlisted = _plain(known.filter(~known.is_in(listed.implode())))
        if _plain(listed.filter(~listed.is_in(known.implode()))).is_in(unlisted.implode()).any():
            raise _spelt_apart(name, "the cohort")


def _plain(ids: pl.Series) -> pl.Series:
    grouped = ids.str.contains(r"^\d{1,3}([,.'\s]\d{3})+$")
    bare = ids.str.replace_all(r"\D", "").zip_with(grouped, ids)
    return bare.str.to_lowercase().str.replace(r"^(\D*)0+(\d)", "${1}${2}").alias("plain")


def _spelt_apart(one: str, other: str) -> UnusableError:
    return UnusableError(
        "bad_id",
        f"some ids in {one} differ from those in {other} only in {_SPELLING}, as after a"
        " spreadsheet has read them as numbers. Write them in one way",
    )
