"""What the engine asks of a scorer."""

from collections.abc import Sequence
from typing import Protocol

from chart.contribution import Contribution
from chart.timeline import Timeline


class Scorer(Protocol):
    """Gives the risk of sepsis onset within four hours. Whatever it keeps is only a cache."""

    def queue(self, timeline: Timeline, changed_from_ms: int | None) -> None:
        """Ask for the risk of a timeline that has readings, as it stands now.

        `changed_from_ms` is the earliest time that changed since it was last queued, if any did.
        """

    def run(self) -> list[float]:
        """The risks asked for since the last run, in order."""

    def explain(self, timelines: Sequence[Timeline]) -> list[list[Contribution]]:
        """For each timeline, what raises its risk, largest share first."""

    def forget(self, timeline: Timeline) -> None:
        """Free what is cached for a timeline."""

    def cached_bytes(self) -> int: ...

    def reset(self) -> None:
        """Drop every request and all that is cached, as after an error."""
