"""A message for a receiver. Part of the pager's stored format: add fields at the end."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from alerts.record import Alert
from alerts.wording import place

_MENTIONED_MINUTES = 10

PageKind = Literal["raised", "escalated", "reminder", "acknowledged", "cleared"]


class Page(Struct, array_like=True):
    id: str  # the alert's, or for a reminder or an acknowledgement, its own
    kind: PageKind
    alert: Alert
    queued_ms: int
    late: bool = False  # it was not news when the pager read it
    settles_ms: int | None = None  # held until then, in case the episode's end is on its way
    began: datetime | None = None  # the episode
    moved: bool = False  # the ward and bed are newer than those in the summary
    arrival: bool = False  # it tells a ward of a patient who has come to it, answered or not

    @property
    def calls_someone(self) -> bool:
        return self.kind in ("raised", "escalated", "reminder")

    def text(self, now: datetime) -> str:
        """The sentence to show, which says so if it is no longer fresh."""
        text = self.alert.summary or f"Sepsis alert {self.alert.kind}."
        if self.moved:
            text = f"Now in {place(self.alert.ward, self.alert.bed)}. Earlier: {text}"
        if self.kind == "reminder":
            text = f"Reminder, still open{'.' if self.moved else ':'} {text}"
        minutes = int((now - self.alert.time).total_seconds() // 60)
        if self.calls_someone and minutes >= _MENTIONED_MINUTES:
            age = f"{minutes} min" if minutes < 120 else f"{minutes // 60} h"
            text = f"{text} (As of {age} ago.)"
        return text


def digest(text: str) -> str:
    return xxh3_128_hexdigest(text.encode(errors="replace"))
