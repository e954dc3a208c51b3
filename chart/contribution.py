"""A reason for a risk: what the model finds, and what an alert puts into words."""

from typing import Literal

from msgspec import Struct

from chart.timeline import Reading

# What a risk is the chance of: onset within the horizon, or a diagnosis of sepsis in this stay.
Outcome = Literal["onset", "diagnosis"]

# The reading's level is the reason; or its change; or only the fact that the test was ordered.
Basis = Literal["value", "trend", "ordered"]


class Contribution(Struct, frozen=True, gc=False):
    reading: Reading
    share: float  # of all that pushes the risk up, 0 to 1
    basis: Basis = "value"
    earlier: Reading | None = None  # what it changed from, where the change matters
