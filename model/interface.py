"""What the engine asks of a scorer, and what a scorer asks of the code that runs one network."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from chart.contribution import Contribution
from chart.events import CareSetting
from chart.timeline import Timeline


class Subject(NamedTuple):
    """All that a risk depends on."""

    timeline: Timeline
    setting: CareSetting
    age: float | None


class SavedState(NamedTuple):
    """A network's state at the end of an hour, from which it can go on without the hours before."""

    hour: int
    step: int  # counted from the start of the stay
    values: bytes  # little-endian floats of 32 bits
    network: int = 0  # which of the model's


class _Cache(Protocol):
    """Whatever is kept about a timeline can be worked out again from it."""

    def forget(self, timeline: Timeline) -> None: ...

    def save(self, timeline: Timeline) -> SavedState | None:
        """A state from a few hours back, if one is kept. Nothing may be queued."""

    def restore(self, timeline: Timeline, saved: SavedState) -> None:
        """For a timeline that is new here, and unchanged up to the end of that hour."""

    def cached_bytes(self) -> int: ...

    def reset(self) -> None:
        """Drop every request and all that is cached, as after an error."""


class Scorer(_Cache, Protocol):
    def queue(
        self,
        timeline: Timeline,
        changed_from_ms: int | None,
        setting: CareSetting,
        age: float | None,
    ) -> None:
        """Ask for the risk of a timeline that has readings, as it stands now.

        `changed_from_ms` is the earliest time that changed since it was last queued, if any did.
        """

    def run(self) -> list[float]:
        """The risks asked for since the last run, in order."""

    def explain(self, subjects: Sequence[Subject]) -> list[list[Contribution]]:
        """For each subject, what raises its risk, largest share first."""


class NetworkRunner(_Cache, Protocol):
    """As a scorer, but it gives one network's logits and knows nothing of settings."""

    def queue(self, timeline: Timeline, changed_from_ms: int | None, age: float | None) -> None: ...

    def run(self) -> np.ndarray: ...

    def explain(self, subjects: Sequence[Subject]) -> list[list[Contribution]]: ...
