"""The account of what a cohort's files held that was not used."""

from dataclasses import dataclass
from typing import Literal

Counted = Literal["values", "rows", "stays", "files"]

_NAMED_FILES = 10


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
        self._files: dict[str, list[str]] = {}
        self.notes: list[str] = []  # what was assumed, where nothing was left out

    def add(self, count: int, what: Counted, reason: str, first: str | None = None) -> None:
        if count:
            self._entries.setdefault((what, reason), LeftOut(0, what, reason, first)).count += count

    def add_file(self, name: str, reason: str) -> None:
        self._files.setdefault(reason, []).append(name)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def largest_first(self) -> list[LeftOut]:
        entries = list(self._entries.values())
        for reason, names in self._files.items():
            others = f", also {', '.join(names[1:_NAMED_FILES])}" if len(names) > 1 else ""
            entries.append(LeftOut(len(names), "files", reason + others, names[0]))
        return sorted(entries, key=lambda entry: (-entry.count, entry.reason))
