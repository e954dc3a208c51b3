"""What is known of each stay as a whole: its id, age, sex, onset and other columns."""

from collections.abc import Callable

import polars as pl

from chart.clock import HOUR_MS
from chart.contribution import Outcome
from chart.errors import UnusableError
from cohort.ages import plausible, read_ages, read_births
from cohort.cells import as_name, as_yes_or_no, is_filled
from cohort.layout import Layout
from cohort.omissions import Omissions
from cohort.tables import ROW
from cohort.times import ORIGIN_MS, Times
from cohort.visits import YEAR_MS

LABEL_LEAD_HOURS = 6  # PhysioNet's label turns to 1 this long before onset

_AGES_APART = 5  # years, beyond which two ages are two people
_SEXES = {
    "f": "female",
    "female": "female",
    "woman": "female",
    "man": "male",
    "m": "male",
    "male": "male",
    "o": "other",
    "other": "other",
}
_PHYSIONET_SEXES = {"0": "female", "1": "male"}
_FACTS = {
    "age": pl.Float64,
    "sex": pl.String,
    "onset_ms": pl.Int64,
    "labelled_ms": pl.Int64,  # the onset that a row's SepsisLabel implies
    "place": pl.String,  # of an onset, in words
    "sepsis": pl.Boolean,
    "patient_id": pl.String,
    "start_ms": pl.Int64,
    "born_ms": pl.Int64,
}
_YES_OR_NO = "0 or 1, true or false, or yes or no"


class Stays:
    def __init__(self, omissions: Omissions, by_visit: bool) -> None:
        """`by_visit` says that an id may cover several visits, each with its own diagnosis."""
        self._by_visit = by_visit
        self._outcomes: set[Outcome] = set()
        self._has_onsets = False  # which then overrule any SepsisLabel
        self._unread_diagnosis: str | None = None  # the place of the first
        self._omissions = omissions
        self._facts = [pl.DataFrame(schema={"stay": pl.UInt32, "time_ms": pl.Int64, **_FACTS})]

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
        facts = {name: as_name(found[name]) for name in layout.facts if name != "onset"}
        if "age" in facts:
            facts["age"] = self._noting_loss(found["age"], read_ages(facts["age"]), "an age")
        if facts.pop("birth_date", None) is not None:
            born_ms = read_births(found["birth_date"])
            facts["born_ms"] = self._noting_loss(found["birth_date"], born_ms, "a full date")
        if "sex" in facts:
            sexes = _SEXES | (_PHYSIONET_SEXES if layout.is_physionet else {})
            word = facts["sex"].str.to_lowercase().str.strip_suffix(".0")
            sex = word.replace_strict(sexes, default=None, return_dtype=pl.String)
            facts["sex"] = self._noting_loss(found["sex"], sex, "female, male or other")
        if "onset" in layout.facts:
            onset = times.read(found["onset"].alias(layout.facts["onset"]))
            wanted = "a time (see --time-format), or is a placeholder date"
            _refuse(found, "onset", onset, wanted, locate)
            rows = found[ROW].set(onset.is_null(), None)
            facts["onset_ms"], facts["place"] = onset, rows.map_elements(locate, pl.String)
        for name, fact in (("arrival_time", "start_ms"), ("discharge_time", "discharge_ms")):
            if facts.pop(name, None) is not None:
                facts[fact] = self._noting_loss(found[name], times.read(found[name]), "a time")
        for name in {"on_arrival", "esrd"}.intersection(facts):
            facts[name] = self._noting_loss(found[name], as_yes_or_no(found[name]), "yes or no")
        if "sepsis" in facts:
            facts["sepsis"] = said = as_yes_or_no(found["sepsis"])
            if len(unread := found[ROW].filter(is_filled(found["sepsis"]) & said.is_null())):
                self._unread_diagnosis = self._unread_diagnosis or locate(unread[0])
        if facts.pop("SepsisLabel", None) is not None:
            septic = as_yes_or_no(found["SepsisLabel"])
            _refuse(found, "SepsisLabel", septic, _YES_OR_NO, locate)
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

    def onsets(self) -> pl.DataFrame:
        """The stay, onset_ms and place of each onset that a file states."""
        return self._all_facts().select("stay", "onset_ms", "place").drop_nulls()

    def pooled(self, ids: pl.Series) -> pl.Series:
        """The numbers of the ids that cover several people, as a 0 for "not known" does."""
        years = (pl.max("time_ms") - pl.min("time_ms")).fill_null(0) / YEAR_MS
        signs = (
            self._all_facts()
            .group_by("stay")
            .agg(
                patients=pl.col("patient_id").drop_nulls().n_unique() > 1,
                sexes=pl.col("sex").drop_nulls().n_unique() > 1,
                ages=(pl.max("age") - pl.min("age") > years + _AGES_APART).fill_null(False),
            )
        )
        signs = signs.filter(pl.any_horizontal("patients", "sexes", "ages"))
        own = ids.gather(signs["stay"])
        placeholder = own.str.contains(r"^(0+|-\d+|9{3,})$")
        if (own.str.contains(r"^\d{3,}0{4}$") & ~placeholder).any():
            raise UnusableError(
                "bad_id",
                "an id that ends in zeros covers several patients, so a spreadsheet seems to have"
                " rounded the ids. Export them again, as text",
            )
        certain = placeholder | (
            signs.select(pl.sum_horizontal("patients", "sexes", "ages")).to_series() > 1
        )
        if doubtful := (~certain).sum():
            self._omissions.note(
                f"Some stays ({doubtful:,}) have two patient ids, sexes or ages. The first is used;"
                " check that each id is one patient's."
            )
        return signs["stay"].filter(certain)

    def _all_facts(self) -> pl.DataFrame:
        self._facts = [pl.concat(self._facts, how="diagonal_relaxed")]
        return self._facts[0]

    def table(self, kept: pl.DataFrame) -> pl.DataFrame:
        """The facts of the stays in `kept`: old (their number so far), first_ms and end_ms."""
        facts = self._all_facts().drop("place", "patient_id").sort("time_ms", maintain_order=True)
        if not self._has_onsets:
            facts = facts.with_columns(onset_ms=pl.col("labelled_ms").min().over("stay"))
        others = facts.drop("stay", "time_ms", "onset_ms", "labelled_ms", "sepsis").columns
        by_stay = facts.group_by(old="stay").agg(
            pl.col(others).first(ignore_nulls=True),
            onsets=pl.col("onset_ms").drop_nulls().unique(),
            sepsis=pl.col("sepsis").any(),
            is_denied=~pl.col("sepsis").max(),
            diagnoses=pl.col("time_ms").filter("sepsis").drop_nulls(),  # of the rows that say so
        )
        start = pl.min_horizontal("start_ms", "first_ms")
        years = plausible(((start - pl.col("born_ms")) / YEAR_MS).floor())
        return (
            kept.join(by_stay, on="old", how="left", maintain_order="left")
            .with_columns(start_ms=start, age=pl.coalesce("age", years))
            .drop("first_ms", "born_ms")
            .rename({"old": "record"})
        )

    def with_outcomes(
        self, stays: pl.DataFrame, timed: bool
    ) -> tuple[pl.DataFrame, Outcome | None]:
        """Settle each stay's onset_ms and sepsis, and what the cohort as a whole can tell.

        Unless the values are `timed`, an onset says only that there was sepsis.
        """
        if (stays["onsets"].list.len() > 1).any():
            self._omissions.note("Where a stay has several onsets, the earliest is used.")
        onset_ms = stays["onsets"].list.min()
        if self._unread_diagnosis:
            cause = f"{self._unread_diagnosis}: sepsis is not {_YES_OR_NO}"
            if not onset_ms.count():
                advice = "For a control, leave it empty; or pass it over with --code sepsis=ignore"
                raise UnusableError("bad_label", f"{cause}. {advice}")
            self._omissions.note(f"{cause}. For such stays, the onsets alone decide.")
        diagnosed = stays["sepsis"].fill_null(False)
        if denied := (stays["is_denied"] & onset_ms.is_not_null()).sum():
            self._omissions.note(
                f"Some stays ({denied:,}) have an onset, though their sepsis column says no. They"
                " count as septic. If such an onset only fills the column, leave it empty."
            )
        if not timed:
            diagnosed, onset_ms = diagnosed | onset_ms.is_not_null(), onset_ms.clear(len(stays))
        outcome: Outcome | None = None
        if timed and "onset" in self._outcomes and (onset_ms.count() or not diagnosed.any()):
            outcome = "onset"
        elif self._outcomes:
            outcome = "diagnosis"
        sepsis = diagnosed | onset_ms.is_not_null() if outcome else pl.lit(None, pl.Boolean)
        stays = stays.with_columns(onset_ms=onset_ms, sepsis=sepsis)
        return stays.drop("onsets", "diagnoses", "is_denied"), outcome

    def _noting_loss(self, given: pl.Series, read: pl.Series, wanted: str) -> pl.Series:
        if (is_filled(given) & read.is_null()).any():
            self._omissions.note(f"Where {given.name} is not {wanted}, it is taken as unknown.")
        return read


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
