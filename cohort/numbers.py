"""Numbers as people type them: 37,5 and 1,250.5 and 1 300."""

import re
from collections.abc import Iterable

from chart.reading import parse_quantity

MISSING = ("", "na", "n/a", "nan", "nat", "null", "none", "-", "--", ".", "\\n", "#n/a")

_PLAIN = re.compile(r"-?\d{1,9}(\.(\d\d?|\d{4,20}))?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a fraction, or a thousand
_MARK = re.compile(r"([.,])\d*$")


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
            if can_tell and (quantity := parse_quantity(text)):
                mark = _MARK.search(digits := quantity[1])
                if mark and digits.count(mark[1]) == 1 and not _EITHER_WAY.fullmatch(digits):
                    self._marks.add(mark[1])

    def read(self, digits: str) -> float | None:
        if _PLAIN.fullmatch(digits):
            return float(digits)
        digits = digits.replace(" ", "").replace("'", "")
        mark = self._decimal_mark(digits)
        whole, _, fraction = digits.partition(mark)
        first, *groups = whole.split("," if mark == "." else ".")
        if any(len(group) != 3 for group in groups) or not re.fullmatch(r"[^.,]*", fraction):
            return None
        return float("".join([first, *groups, "." if fraction else "", fraction]))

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
