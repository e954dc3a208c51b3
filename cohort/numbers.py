"""Values as people type them: 37,5 and <0.5 and 120/80 and 101.2 F."""

import re
from collections.abc import Iterable
from typing import NamedTuple, cast
from unicodedata import normalize

from chart.errors import UnusableError
from chart.events import Comparator

MISSING = ("", "na", "n/a", "nan", "nat", "null", "none", "-", "--", ".", "\\n", "#n/a")

_FOLDS = str.maketrans({"≤": "<=", "≥": ">=", "\N{MINUS SIGN}": "-", "\u2019": "'"})
_PLAIN = re.compile(r"-?\d{1,9}(\.(\d\d?|\d{4,20}))?")
_VALUE = re.compile(
    r"(?P<comparator>[<>]=?)?\s*"
    r"(?P<number>[-+]?(?:\d{1,3}(?:[ ']\d{3})+(?![\d*^])[\d.,]*|[.,]?\d[\d.,]*)"
    r"(?:[eE][-+]?\d{1,3})?)"
    r"\s*(?P<unit>[^\d\s.,:+-].*|10[*^].*)?"
)
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a fraction, or a thousand
_MARK = re.compile(r"([.,])\d*$")
_MAX_LENGTH = 64


class Value(NamedTuple):
    number: float
    comparator: Comparator | None = None
    unit: str | None = None


class AmbiguousNumberError(ValueError):
    """A number could be either of two, and nothing in the file says which."""


class Numbers:
    """Reads one table's values, with the decimal mark that its other values show."""

    def __init__(self, decimal: str | None) -> None:
        self._stated = {"point": ".", "comma": ",", None: None}[decimal]
        self._marks: set[str] = set()

    def learn(self, texts: Iterable[str]) -> None:
        for text in texts:
            can_tell = "," in text or ("." in text and "." not in self._marks)
            if can_tell and (match := _match(text)) and not _EITHER_WAY.fullmatch(match["number"]):
                mark = _MARK.search(match["number"])
                if mark and match["number"].count(mark[1]) == 1:
                    self._marks.add(mark[1])

    def read(self, text: str) -> Value:
        if _PLAIN.fullmatch(text):
            return Value(float(text))
        match = _match(text)
        if match is None:
            raise UnusableError("not_a_number", "not a number")
        digits = match["number"].replace(" ", "").replace("'", "")
        mark = self._decimal_mark(digits)
        whole, _, fraction = digits.partition(mark)
        first, *groups = whole.split("," if mark == "." else ".")
        if any(len(group) != 3 for group in groups) or not re.fullmatch(r"[^.,]*", fraction):
            raise UnusableError("not_a_number", "not a number")
        number = float("".join([first, *groups, "." if fraction else "", fraction]))
        return Value(number, cast("Comparator | None", match["comparator"]), match["unit"])

    def _decimal_mark(self, digits: str) -> str:
        last = _MARK.search(digits.lower().partition("e")[0])
        if last is None:
            return "."
        if not _EITHER_WAY.fullmatch(digits):
            return last[1] if digits.count(last[1]) == 1 else {".": ",", ",": "."}[last[1]]
        if self._stated:
            return self._stated
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if last[1] == ",":
            raise AmbiguousNumberError
        return "."


def _match(text: str) -> re.Match[str] | None:
    plain = normalize("NFKC", text).translate(_FOLDS)
    return _VALUE.fullmatch(plain) if len(text) <= _MAX_LENGTH else None
