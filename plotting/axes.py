"""Where a value lies along an axis, and where the ticks go."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

_HOUR_SECONDS = 3600
_TICK_HOURS = (1, 2, 3, 6, 12, 24)


class Tick(NamedTuple):
    value: float
    label: str
    time: datetime | None = None  # so that a page can put the label into its reader's zone


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    percent: bool = False
    most_ticks: int = 6
    labelled: bool = True

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[Tick]:
        return [self._tick(value) for value in self._tick_values()] if self.most_ticks else []

    def _tick_values(self) -> list[float]:
        least = (self.high - self.low) / self.most_ticks
        decade = 10.0 ** math.floor(math.log10(least))
        return self._multiples(next(decade * m for m in (1, 2, 5, 10) if decade * m >= least))

    def _multiples(self, step: float) -> list[float]:
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [n * step for n in range(first, last + 1)]

    def _tick(self, value: float) -> Tick:
        return Tick(value, f"{100 * value:g}%" if self.percent else f"{value:g}")


class LogAxis(Axis):
    def share(self, value: float) -> float:
        return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)

    def _tick_values(self) -> list[float]:
        first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
        return [10.0**power for power in range(first, last + 1)]


class TimeAxis(Axis):
    """Its values are POSIX timestamps."""

    def _tick_values(self) -> list[float]:
        least = (self.high - self.low) / self.most_ticks / _HOUR_SECONDS
        hours = next((step for step in _TICK_HOURS if step >= least), _TICK_HOURS[-1])
        # A label at either end would hang over the edge of a small screen.
        return [at for at in self._multiples(hours * _HOUR_SECONDS) if 0.04 < self.share(at) < 0.94]

    def _tick(self, value: float) -> Tick:
        time = datetime.fromtimestamp(value, UTC)
        return Tick(value, f"{time:%H:%M} UTC", time)
