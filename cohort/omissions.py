"""The account of what a cohort's files held that was not used."""

from dataclasses import dataclass
from typing import Literal

Counted = Literal["values", "rows", "stays", "files"]


@dataclass
class LeftOut:
    count: int
    what: Counted
    reason: str
    first: str | None = None  # the file and line of the first one

    @property
    def amount(self) -> str:
        return f"{self.count:,} {self.what.removesuffix('s') if self.count == 1 else self.what}"


class Omissions:
    def __init__(self) -> None:
        self._entries: dict[tuple[Counted, str], LeftOut] = {}
        self.notes: list[str] = []  # what was assumed, where nothing was left out

    def add(self, count: int, what: Counted, reason: str, first: str | None = None) -> None:
        if count:
            self._entries.setdefault((what, reason), LeftOut(0, what, reason, first)).count += count

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def largest_first(self) -> list[LeftOut]:
        return sorted(self._entries.values(), key=lambda entry: (-entry.count, entry.reason))
