"""The thresholds and times by which a risk raises, escalates and clears an episode."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Policy:
    upper: float
    lower: float
    hold_hours: float = 4
    quiet_hours: float = 6
    escalation_factor: float = 2  # on the odds
    escalation_hours: float = 2

    def __post_init__(self) -> None:
        if not 0 < self.lower <= self.upper < 1:
            raise ValueError("thresholds must satisfy 0 < lower <= upper < 1")
        if not all(h >= 0 for h in (self.hold_hours, self.quiet_hours, self.escalation_hours)):
            raise ValueError("the hold, quiet and escalation times must not be negative")
        if not self.escalation_factor > 1:
            raise ValueError("the escalation factor must be above 1")

    def with_threshold(self, upper: float) -> "Policy":
        """The lower threshold keeps its proportion to the upper one."""
        return replace(self, upper=upper, lower=upper * (self.lower / self.upper))
