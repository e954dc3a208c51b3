"""Columns of any type as text, words and yes or no."""

import polars as pl

from cohort.numbers import MISSING

_YES_OR_NO = dict.fromkeys(["1", "true", "yes", "y", "t"], True) | dict.fromkeys(
    ["0", "false", "no", "n", "f"], False
)
_NOTHING = (
    r"(?i)^\W*(unk(nown)?|missing|blank|empty|nil|null|none|n\W?a|undefined|unspecified|unassigned"
    r"|unitless|(no|not)[ _][a-z _]+)\W*$|^[^\w%]+$"
    r"|^#[A-Z/0]+[!?]$"  # a spreadsheet's #REF!
)


def is_filled(column: pl.Series) -> pl.Series:
    """Which cells hold something, be it usable or not."""
    if column.dtype == pl.String:
        return ~column.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)
    return column.is_not_nan().fill_null(False) if column.dtype.is_float() else column.is_not_null()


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


def as_label(column: pl.Series) -> pl.Series:
    """As `as_name`, for an id or a unit, which is never a phrase such as "not recorded"."""
    text = as_name(column)
    distinct = text.drop_nulls().unique()
    nothing = distinct.filter(distinct.str.contains(_NOTHING))
    return text.set(text.is_in(nothing.implode()).fill_null(False), None) if len(nothing) else text


def as_word(column: pl.Series) -> pl.Series:
    """In the form in which words are compared: Entered-in-error is enteredinerror."""
    text = as_name(column)
    distinct = text.drop_nulls().unique()
    words = distinct.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\W_]", "")
    return text.replace_strict(distinct, words, default=None, return_dtype=pl.String)


def as_yes_or_no(column: pl.Series) -> pl.Series:
    """Null where a cell is neither."""
    words = as_text(column).str.to_lowercase().str.replace(r"[.,]0+$", "")
    return words.replace_strict(_YES_OR_NO, default=None, return_dtype=pl.Boolean)
