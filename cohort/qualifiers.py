"""What a row's other columns say of its value: a status, a specimen, a bound or a unit."""

import re

import polars as pl

from chart.variables import BY_NAME
from cohort.cells import as_name, as_text, as_word, as_yes_or_no, is_filled
from cohort.codes import fold, is_unit
from cohort.layout import Layout
from cohort.revisions import CORRECTED, FINAL, PRELIMINARY, WITHDRAWN

_STATUSES = {  # by how a status begins, as in "Canceled by lab"
    WITHDRAWN: "cancel|(entered|resulted|charted|result)?(in)?error|erroneous|delet|retract|void"
    "|invalid|withdrawn|reject|rewritten|supersed|wrong|not(given|done|administered|performed)"
    "|held|refused|omitted|missed",
    CORRECTED: "correct(ed|ion)|amend|modified|revised|edited",
    PRELIMINARY: "prelim|unverified",
}
_HL7_LETTERS = {"x": WITHDRAWN, "d": WITHDRAWN, "w": WITHDRAWN, "c": CORRECTED, "p": PRELIMINARY}
_WORDS_FOR_A_BOUND = re.compile(r"[<>≤≥]|\d\s*/\s*\d|than|above|below|over|under", re.IGNORECASE)
_NUMBER = r"[-+]?[\d.,' ]*\d"
_FLAGGED = re.compile(
    r"(?i)(.*\d.*?)(?:\s*[(\[]|\s+|(?<=\d)|(?=[*!]))(hh?|ll?|hi|lo|high|low|abn\w*|crit\w*|[*!]+)[)\]]?"
)


def statuses(chunk: pl.DataFrame, layout: Layout) -> pl.Series:
    """Each row's status, as `revisions` ranks them."""
    roles, status = layout.roles, pl.repeat(FINAL, len(chunk), dtype=pl.Int8, eager=True)
    if "status" in roles:
        words = as_word(chunk[roles["status"]])
        # Under a plain "status", a D may as well be a discharge.
        is_hl7 = fold(roles["status"]) != "status" or (words == "f").any()
        known = {word: _status(word, is_hl7) for word in words.drop_nulls().unique()}
        status = words.replace_strict(known, default=FINAL, return_dtype=pl.Int8).fill_null(FINAL)
    if "error" in roles:  # a yes, a reason, or the time of a deletion
        cells = chunk[roles["error"]]
        status = status.set(as_yes_or_no(cells).fill_null(is_filled(cells)), WITHDRAWN)
    if "valid" in roles:
        status = status.set(~as_yes_or_no(chunk[roles["valid"]]).fill_null(True), WITHDRAWN)
    return status


def _status(word: str, is_hl7: bool) -> int:
    if is_hl7 and word in _HL7_LETTERS:
        return _HL7_LETTERS[word]
    return next((status for status, start in _STATUSES.items() if re.match(start, word)), FINAL)


def without_flag(cell: str, name: str) -> str:
    """6.1 H is 6.1, though 2 L of oxygen is 2 L."""
    flagged = _FLAGGED.fullmatch(cell[:64])
    if not flagged or (
        flagged[2].isalpha() and name in BY_NAME and BY_NAME[name].takes(flagged[2])
    ):
        return cell
    return flagged[1]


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
