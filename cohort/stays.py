"""What is known of each stay as a whole: its id, age, sex, onset and other columns."""

from collections.abc import Callable

import polars as pl

from chart.clock import HOUR_MS
from chart.contribution import Outcome
from chart.errors import UnusableError
from chart.messages import MAX_AGE
from cohort.layout import Layout
from cohort.omissions import Omissions
from cohort.tables import ROW
from cohort.times import ORIGIN_MS, Times, is_filled
from cohort.visits import YEAR_MS

LABEL_LEAD_HOURS = 6  # PhysioNet's label turns to 1 this long before onset

_SEXES = {
    "f": "female",
    "female": "female",
    "m": "male",
    "male": "male",
    "o": "other",
    "other": "other",
}
_PHYSIONET_SEXES = {"0": "female", "1": "male"}
_YES_OR_NO = dict.fromkeys(["1", "true", "yes", "y", "t"], True) | dict.fromkeys(
    ["0", "false", "no", "n", "f"], False
)
_FACTS = {
    "age": pl.Float64,
    "sex": pl.String,
    "onset_ms": pl.Int64,
    "labelled_ms": pl.Int64,  # the onset that a row's SepsisLabel implies
    "sepsis": pl.Boolean,
    "start_ms": pl.Int64,
    "born_ms": pl.Int64,
}


def as_text(column: pl.Series) -> pl.Series:
    """A column of names. A spreadsheet's 1001.0 is 1001, and a blank is null."""
    if column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = column.cast(pl.String).str.strip_chars()
    return text.set(text == "", None)


def as_name(column: pl.Series) -> pl.Series:
    """As `as_text`, and a word for nothing, such as NULL, is null too."""
    text = as_text(column)
    return text.set(~is_filled(text), None)


class Stays:
    def __init__(self, omissions: Omissions, by_visit: bool) -> None:
        """`by_visit` says that an id may cover several visits, each with its own diagnosis."""
        self.numbers: dict[str, int] = {}
        self._by_visit = by_visit
        self._outcomes: set[Outcome] = set()
        self._has_onsets = False  # which then overrule any SepsisLabel
        self._omissions = omissions
        self._facts = [pl.DataFrame(schema={"stay": pl.UInt32, "time_ms": pl.Int64, **_FACTS})]

    def number(self, ids: pl.Series, add: bool = True) -> pl.Series:
        """Each id's number; null for a missing one, or for a new one unless `add`."""
        known, distinct = self.numbers, ids.drop_nulls().unique(maintain_order=True)
        numbers = [known.setdefault(i, len(known)) if add else known.get(i) for i in distinct]
        return ids.replace_strict(
            distinct, pl.Series(numbers, dtype=pl.UInt32), default=None, return_dtype=pl.UInt32
        )

    def learn(
        self,
        chunk: pl.DataFrame,
        keys: pl.DataFrame,
        layout: Layout,
        times: Times,
        locate: Callable[[int], str],
    ) -> None:
        """Take in a chunk's facts. `keys` has each row's stay and time_ms."""
        self._has_onsets |= "onset" in layout.facts
        if self._has_onsets or "SepsisLabel" in layout.facts:
            self._outcomes.add("onset")
        if "sepsis" in layout.facts:
            self._outcomes.add("diagnosis")
        each_time = ["time_ms"] if self._by_visit and "sepsis" in layout.facts else []
        columns = [chunk[column].alias(name) for name, column in layout.facts.items()]
        found = (
            keys.select("stay", "time_ms", chunk[ROW], *columns)
            .drop_nulls("stay")
            .group_by(
                "stay",
                *layout.facts,
                *[pl.col(n).alias("at") for n in each_time],
                maintain_order=True,
            )
            .agg(pl.col("time_ms", ROW).min())
        )
        facts = {name: as_text(found[name]) for name in layout.facts if name != "onset"}
        if "age" in facts:
            age = facts["age"].str.extract(r"^>?=?\s*(\d+([.,]\d+)?)\s*(\+|y.*)?$")
            age = age.str.replace(",", ".").cast(pl.Float64, strict=False)
            facts["age"] = self._noting_loss(
                found["age"], age.set(age > MAX_AGE, None), "an age in years"
            )
        if "sex" in facts:
            sexes = _SEXES | (_PHYSIONET_SEXES if layout.is_physionet else {})
            word = facts["sex"].str.to_lowercase().str.strip_suffix(".0")
            sex = word.replace_strict(sexes, default=None, return_dtype=pl.String)
            facts["sex"] = self._noting_loss(found["sex"], sex, "female, male or other")
        if "onset" in layout.facts:
            onset = times.read(found["onset"].alias(layout.facts["onset"]))
            _refuse(found, "onset", onset, "a time (see --time-format)", locate)
            facts["onset_ms"] = onset
        if "sepsis" in facts:
            facts["sepsis"] = _yes_or_no(found, "sepsis", locate)
        if facts.pop("SepsisLabel", None) is not None:
            septic = _yes_or_no(found, "SepsisLabel", locate)
            onset = found["time_ms"] + LABEL_LEAD_HOURS * HOUR_MS
            facts["labelled_ms"] = onset.set(~septic.fill_null(False), None)
        if layout.is_physionet:
            facts["start_ms"] = pl.repeat(ORIGIN_MS, len(found), dtype=pl.Int64, eager=True)
        self._facts.append(found.select("stay", "time_ms", **facts))

    def expect_onsets(self) -> None:
        """A file of onsets with no row says that every stay is a control."""
        self._outcomes.add("onset")

    def learn_meds(self, rows: pl.DataFrame) -> None:
        """MEDS gives birth and sex as rows of their own. `rows` has stay, time_ms and code."""
        code = pl.col("code").str.to_lowercase()
        sex = code.str.extract(r"^(?:gender|sex)//?(\w+)$").replace_strict(_SEXES, default=None)
        facts = rows.filter(pl.col("code").str.contains(r"^(MEDS_BIRTH|GENDER/|SEX/|Gender/)"))
        born = pl.when(code == "meds_birth").then("time_ms")
        self._facts.append(facts.select("stay", sex=sex, born_ms=born))

    def table(self, kept: pl.DataFrame) -> pl.DataFrame:
        """The facts of the stays in `kept`: old (their number so far), first_ms and end_ms."""
        facts = pl.concat(self._facts, how="diagonal_relaxed").sort("time_ms", maintain_order=True)
        if not self._has_onsets:
            facts = facts.with_columns(onset_ms=pl.col("labelled_ms").min().over("stay"))
        others = facts.drop("stay", "time_ms", "onset_ms", "labelled_ms", "sepsis").columns
        by_stay = facts.group_by(old="stay").agg(
            pl.col(others).first(ignore_nulls=True),
            onsets=pl.col("onset_ms").drop_nulls().unique(),
            sepsis=pl.col("sepsis").any(),
            diagnoses=pl.col("time_ms").filter("sepsis").drop_nulls(),  # of the rows that say so
        )
        start = pl.min_horizontal("start_ms", "first_ms")
        years = ((start - pl.col("born_ms")) / YEAR_MS).floor().clip(0, MAX_AGE)
        return (
            kept.join(by_stay, on="old", how="left", maintain_order="left")
            .with_columns(start_ms=start, age=pl.coalesce("age", years))
            .drop("first_ms", "born_ms")
            .rename({"old": "record"})
        )

    def with_outcomes(self, stays: pl.DataFrame) -> tuple[pl.DataFrame, Outcome | None]:
        """Settle each stay's onset_ms and sepsis, and what the cohort as a whole can tell."""
        if (stays["onsets"].list.len() > 1).any():
            self._omissions.note("Where a stay has several onsets, the earliest is used.")
        onset_ms = stays["onsets"].list.min()
        diagnosed = stays["sepsis"].fill_null(False)
        outcome: Outcome | None = None
        if "onset" in self._outcomes and (onset_ms.count() or not diagnosed.any()):
            outcome = "onset"
        elif self._outcomes:
            outcome = "diagnosis"
        sepsis = diagnosed | onset_ms.is_not_null() if outcome else pl.lit(None, pl.Boolean)
        stays = stays.with_columns(onset_ms=onset_ms, sepsis=sepsis)
        return stays.drop("onsets", "diagnoses"), outcome

    def _noting_loss(self, given: pl.Series, read: pl.Series, wanted: str) -> pl.Series:
        if (is_filled(given) & read.is_null()).any():
            self._omissions.note(f"Where {given.name} is not {wanted}, it is taken as unknown.")
        return read


def _yes_or_no(found: pl.DataFrame, name: str, locate: Callable[[int], str]) -> pl.Series:
    words = as_text(found[name]).str.to_lowercase().str.replace(r"[.,]0+$", "")
    said = words.replace_strict(_YES_OR_NO, default=None, return_dtype=pl.Boolean)
    _refuse(found, name, said, "0 or 1, true or false, or yes or no", locate)
    return said


def _refuse(
    found: pl.DataFrame, name: str, read: pl.Series, wanted: str, locate: Callable[[int], str]
) -> None:
    """An outcome that cannot be read would pass a septic stay off as a control."""
    wrong = found[ROW].filter(is_filled(found[name]) & read.is_null())
    if len(wrong):
        raise UnusableError(
            "bad_label",
            f"{locate(wrong[0])}: {name} is not {wanted}. For a control, leave it empty",
        )
