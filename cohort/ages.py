"""Ages and dates of birth, as extracts write them."""

import polars as pl

from chart.messages import MAX_AGE
from cohort.cells import as_name
from cohort.omissions import Omissions
from cohort.options import ReadOptions
from cohort.times import Times

# To hide an age over 89, MIMIC-III moves the birth to 300 years before the first admission.
_HIDDEN_AGES, _AGE_HIDDEN = (299, 320), 90
_AGE = (
    r"^(?P<bound><|under|less than)?(?:>=?|≥|over|older than)?\s*(?P<number>\d+(?:[.,]\d+)?)\s*"
    r"(?:\+|or (?:older|over|more)|and (?:older|over)|(?P<unit>[ymwdh])(?:[a-z/. ][^-]*)?)?$"
)
_A_YEAR = {"y": 1.0, "m": 12.0, "w": 52.18, "d": 365.25, "h": 8766.0}


def plausible(years: pl.Expr) -> pl.Expr:
    hidden = pl.when(years.is_between(*_HIDDEN_AGES)).then(float(_AGE_HIDDEN))
    return hidden.when(years.is_between(0, MAX_AGE)).then(years)


def read_ages(cells: pl.Series) -> pl.Series:
    """In years, from 71, 071Y, >89 or 18 months; null for anything else."""
    parts = cells.str.to_lowercase().str.extract_groups(_AGE).struct.unnest()
    number = pl.col("number").str.replace(",", ".").cast(pl.Float64)
    years = number / pl.col("unit").fill_null("y").replace_strict(_A_YEAR, return_dtype=pl.Float64)
    below = pl.when(pl.col("bound").is_null()).then(years).otherwise((years - 1).clip(0))
    return parts.select(plausible(below)).to_series()


def read_births(cells: pl.Series) -> pl.Series:
    """Null for a date with a two-digit year, which could make a child of a patient of 100."""
    texts = as_name(cells).str.replace(r"^(\d{4})$", "${1}-07-01")  # a year alone
    texts = texts.set(~texts.str.contains(r"\d{4}") | texts.str.starts_with("1900-01-01"), None)
    # Which of day and month comes first moves an age by less than a year.
    day_first, month_first = (
        Times(ReadOptions(date_order=order), None, Omissions(), list).read(texts)
        for order in ("dmy", "mdy")
    )
    return day_first.fill_null(month_first)
