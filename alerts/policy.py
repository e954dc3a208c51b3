"""When to raise, escalate and clear: a pure state machine in event time."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from chart.clock import HOUR_MS

Kind = Literal["raised", "escalated", "cleared"]


class Episode(Struct, array_like=True, gc=False):
    """Where an encounter's latest episode stands. Part of the stored format."""

    open: bool = False
    paged_ms: int | None = None
    paged_risk: float = 0.0
    low_since_ms: int | None = None
    recovered_ms: int | None = None


@dataclass(frozen=True)
class Policy:
    upper: float
    lower: float
    hold_hours: float = 4
    quiet_hours: float = 6
    escalation_factor: float = 2
    escalation_hours: float = 2

    def __post_init__(self) -> None:
        if not 0 < self.lower <= self.upper < 1:
            raise ValueError("thresholds must satisfy 0 < lower <= upper < 1")
        if not all(h >= 0 for h in (self.hold_hours, self.quiet_hours, self.escalation_hours)):
            raise ValueError("the hold, quiet and escalation times must not be negative")
        if not self.escalation_factor > 1:
            raise ValueError("the escalation factor must be above 1")

    def decide(self, episode: Episode, time_ms: int, risk: float) -> Kind | None:
        """Advance an episode by one score. Times must not go backwards."""
        if not episode.open:
            if risk < self.upper:
                return None
            if self._is_quiet(episode, time_ms) and not self._has_climbed(episode, time_ms, risk):
                return None
            return _page(episode, time_ms, risk, "raised")
        if risk >= self.lower:
            episode.low_since_ms = None
            climbed = self._has_climbed(episode, time_ms, risk)
            return _page(episode, time_ms, risk, "escalated") if climbed else None
        if episode.low_since_ms is None:
            episode.low_since_ms = time_ms
        if time_ms - episode.low_since_ms < self.hold_hours * HOUR_MS:
            return None
        episode.open, episode.low_since_ms, episode.recovered_ms = False, None, time_ms
        return "cleared"

    def _is_quiet(self, episode: Episode, time_ms: int) -> bool:
        recovered_ms = episode.recovered_ms
        return recovered_ms is not None and time_ms - recovered_ms < self.quiet_hours * HOUR_MS

    def _has_climbed(self, episode: Episode, time_ms: int, risk: float) -> bool:
        return risk >= self.escalation_factor * episode.paged_risk and (
            episode.paged_ms is None
            or time_ms - episode.paged_ms >= self.escalation_hours * HOUR_MS
        )


def _page(episode: Episode, time_ms: int, risk: float, kind: Kind) -> Kind:
    episode.open, episode.recovered_ms = True, None
    episode.paged_ms, episode.paged_risk = time_ms, risk
    return kind
