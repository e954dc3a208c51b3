"""What a row's other columns say of its value: a status, a specimen, a bound or a unit."""

import re

import polars as pl

from chart.errors import UnusableError
from chart.units import fold as fold_unit
from chart.variables import VARIABLES
from cohort.cells import as_name, as_text, as_word, as_yes_or_no
from cohort.codes import fold
from cohort.layout import UNIT_WORDS, Layout
from cohort.omissions import Omissions
from cohort.revisions import CORRECTED, FINAL, PRELIMINARY, WITHDRAWN
from cohort.tables import Table

MOST_SURVEYED = 100  # unused columns of one table

_STATUS_WORDS = {
    WITHDRAWN: "cancelled canceled enteredinerror inerror error erroneous deleted retracted void"
    " voided invalid withdrawn rejected notgiven notdone notadministered held refused omitted"
    " missed",
    CORRECTED: "corrected amended modified revised editedresultfinal",
    PRELIMINARY: "preliminary prelim preliminaryresult unverified",
}
_STATUSES = {word: status for status, words in _STATUS_WORDS.items() for word in words.split()}
_HL7_LETTERS = {"x": WITHDRAWN, "d": WITHDRAWN, "w": WITHDRAWN, "c": CORRECTED, "p": PRELIMINARY}
_DOUBTFUL = (
    r"(?i)\b(urine|urinary|csf|cerebrospinal|pleural|ascit\w+|peritoneal|pericardial|synovial"
    r"|stool|body fluid|dialysate|venous|cancell?ed|in.error|error|erroneous|deleted|voided"
    r"|retracted|invalid|art[ei]fact|ha?emoly[sz]ed|contaminated|pulmonary artery|fetal)\b"
)
_WORDS_FOR_A_BOUND = re.compile(r"[<>≤≥]|\d\s*/\s*\d|than|above|below|over|under", re.IGNORECASE)
_NUMBER = r"[-+]?[\d.,' ]*\d"
_UNIT_SHARE = 0.2


def statuses(chunk: pl.DataFrame, layout: Layout) -> pl.Series:
    """Each row's status, as `revisions` ranks them."""
    roles, status = layout.roles, pl.repeat(FINAL, len(chunk), dtype=pl.Int8, eager=True)
    if "status" in roles:
        words = as_word(chunk[roles["status"]])
        # Under a plain "status", a D may as well be a discharge.
        is_hl7 = fold(roles["status"]) != "status" or (words == "f").any()
        known = _STATUSES | _HL7_LETTERS if is_hl7 else _STATUSES
        status = words.replace_strict(known, default=FINAL, return_dtype=pl.Int8).fill_null(FINAL)
    for role, when in (("error", True), ("valid", False)):
        if role in roles:
            status = status.set(
                (as_yes_or_no(chunk[roles[role]]) == when).fill_null(False), WITHDRAWN
            )
    return status


def long_values(
    chunk: pl.DataFrame, layout: Layout, worded: pl.Series, named: pl.Series
) -> pl.Series:
    """Each row's value, from the columns that a long table spreads it over.

    Beside a number, text is used only where it says more: a bound, a unit or a second number.
    `worded` marks the rows whose variable is charted in words, and `named` those whose text is
    a drug or a specimen.
    """
    roles = layout.roles
    value = chunk[roles["value"]]
    if "text_value" in roles:
        number, text = as_name(value), as_name(chunk[roles["text_value"]])
        rich = text.filter(number.is_not_null() & ~text.str.contains(f"^{_NUMBER}$")).unique()
        telling = pl.Series([each for each in rich if _says_more(each)], dtype=pl.String)
        prefers_text = (text.is_in(telling.implode()) | worded) & ~named & text.is_not_null()
        value = text.zip_with(prefers_text.fill_null(False), number).fill_null(text)
    if "comparator" in roles:
        signs = as_name(chunk[roles["comparator"]]).str.extract(r"^([<>]=?|[≤≥])$")
        text = as_text(value)
        value = (signs + text).zip_with(text.str.contains(r"^[-+.\d]"), text).fill_null(text)
    return value


def _says_more(text: str) -> bool:
    with_unit = re.fullmatch(rf"{_NUMBER}(.+)", text[:64])
    if _WORDS_FOR_A_BOUND.search(text):
        return any(map(str.isdigit, text))
    return bool(with_unit and is_unit(with_unit[1]))


def is_unit(text: str) -> bool:
    """Whether any variable can be measured in it."""
    is_spelt = any(letter.isalpha() or letter == "%" for letter in text)
    return is_spelt and bool(fold_unit(text)) and any(each.takes(text) for each in VARIABLES)


def survey(rows: pl.DataFrame, layout: Layout, table: Table, omissions: Omissions) -> None:
    """Look through the unused columns of the rows that gave a value, for what would change it."""
    for name in layout.unused[:MOST_SURVEYED]:
        if rows[name].dtype not in (pl.String, pl.Categorical, pl.Enum):
            continue
        cells = as_name(rows[name]).drop_nulls().alias("cell").value_counts(sort=True)
        if words := sorted(set(cells["cell"].str.extract(_DOUBTFUL).str.to_lowercase()) - {None}):
            omissions.note(
                f"{table.name}: column {name} says {' or '.join(words[:4])} beside some values,"
                " which were read like the others. If they should not count, name the column with"
                " --column specimen=NAME or --column status=NAME, or take those rows out."
            )
        if "unit" not in layout.roles and _holds_units(name, cells.head(50), layout):
            remedy = (
                f"Give --column 'unit={name}'"
                if layout.is_long or len(layout.variables) == 1
                else "Name it after its variable, as in Temp_unit"
            )
            raise UnusableError(
                "ambiguous",
                f"{table.name}: column {name} holds units, which would not be applied. {remedy},"
                f" or pass it over with --code '{name}=ignore'",
            )


def _holds_units(name: str, cells: pl.DataFrame, layout: Layout) -> bool:
    subject = re.sub("|".join(UNIT_WORDS), "", fold(name))
    if not layout.is_long and subject != fold(name) and subject in map(fold, layout.unused):
        return False  # they are those of a column that is not read
    # A lone F may be a sex, and an S a status.
    shortest = 1 if subject != fold(name) else 2
    units = sum(
        count
        for cell, count in cells.rows()
        if (len(cell) >= shortest or cell == "%") and is_unit(cell)
    )
    return bool(units > _UNIT_SHARE * sum(cells["count"]))
