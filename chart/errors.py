"""What is said of input that cannot be used."""

from typing import Literal, NamedTuple

# lost: wanted but unusable. skipped: not wanted. noted: used, on an assumption worth a look.
Severity = Literal["lost", "skipped", "noted"]


class ParseIssue(NamedTuple):
    """What was left out or assumed. Only `item`, a code or a unit, quotes the message."""

    severity: Severity
    reason: str
    detail: str
    item: str = ""
    where: str = ""


class UnusableError(ValueError):
    """`reason` is a short code, fit for a metric label. Neither it nor the text holds a value."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
