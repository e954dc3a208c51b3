"""The geometry of a line chart. The page's template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 16, 12, 42


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    percent: bool = False
    most_ticks: int = 6

    def ticks(self) -> list[tuple[float, str]]:
        span = self.high - self.low
        decade = 10.0 ** math.floor(math.log10(span / self.most_ticks))
        step = next(decade * m for m in (1, 2, 5, 10) if span / (decade * m) <= self.most_ticks)
        numbers = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [
            (n * step, f"{100 * n * step:g}%" if self.percent else f"{n * step:g}") for n in numbers
        ]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class Series(NamedTuple):
    name: str  # in the legend, unless empty
    style: str  # a class of the style sheet
    points: list[tuple[float, float]]
    line: bool
    dots: bool


@dataclass
class Plot:
    description: str  # for those who cannot see it
    x: Axis
    y: Axis
    width: int = 460
    height: int = 320
    series: list[Series] = field(default_factory=list)

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return _LEFT, _TOP, self.width - _RIGHT, self.height - (_BOTTOM if self.x.title else _TOP)

    def across(self, value: float) -> float:
        left, _, right, _ = self.frame
        return round(left + self.x.share(value) * (right - left), 1)

    def up(self, value: float) -> float:
        _, top, _, bottom = self.frame
        return round(bottom - self.y.share(value) * (bottom - top), 1)

    def add(
        self,
        style: str,
        xs: Sequence[float],
        ys: Sequence[float],
        name: str = "",
        line: bool = True,
        dots: bool = False,
    ) -> None:
        points = [(self.across(x), self.up(y)) for x, y in zip(xs, ys, strict=True)]
        if points:
            self.series.append(Series(name, style, points, line, dots))

    def level(self, style: str, y: float, name: str = "") -> None:
        self.add(style, [self.x.low, self.x.high], [y, y], name)

    def moment(self, style: str, x: float, name: str = "") -> None:
        self.add(style, [x, x], [self.y.low, self.y.high], name)
