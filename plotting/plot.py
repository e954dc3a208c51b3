"""A line chart that fills whatever width it is given, while its text keeps its size.

Positions are percentages of the frame. Labels hang outside it, so the page leaves them a margin.
The page's style sheet gives each series its colour, by the series' style.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup, escape

from plotting.axes import Axis, Tick


class Series(NamedTuple):
    style: str
    name: str  # in the legend, unless empty
    path: str
    dots: Sequence[tuple[float, float]]
    radius: float


@dataclass
class Plot:
    description: str  # for those who cannot see it
    x: Axis
    y: Axis
    height: int = 266
    series: list[Series] = field(default_factory=list)

    def across(self, value: float) -> float:
        return round(100 * self.x.share(value), 2)

    def down(self, value: float) -> float:
        return round(100 - 100 * self.y.share(value), 1)

    def add(
        self,
        style: str,
        xs: Sequence[float],
        ys: Sequence[float],
        name: str = "",
        line: bool = True,
        dots: bool = False,
        radius: float = 3,
        gap: float = math.inf,
    ) -> None:
        """The line breaks between points that are more than `gap` apart."""
        points = [(self.across(x), self.down(y)) for x, y in zip(xs, ys, strict=True)]
        path = "".join(
            f"L{x:g} {y:g}" if n and xs[n] - xs[n - 1] <= gap else f"M{x:g} {y:g}h0"
            for n, (x, y) in enumerate(points if line else ())
        )
        if points:
            inside = [(x, y) for x, y in points if dots and 0 <= x <= 100 and 0 <= y <= 100]
            self.series.append(Series(style, name, path, inside, radius))

    def level(self, style: str, y: float, name: str = "") -> None:
        self.add(style, [self.x.low, self.x.high], [y, y], name)

    def moment(self, style: str, x: float, name: str = "") -> None:
        self.add(style, [x, x], [self.y.low, self.y.high], name)

    def band(self, style: str, low: float, high: float) -> None:
        left, right = self.x.low, self.x.high
        self.add(style, [left, right, right, left], [low, low, high, high])

    def svg(self) -> Markup:
        parts = []
        for tick in self.y.ticks():
            y = f"{self.down(tick.value)}%"
            parts.append(f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>')
            parts.append(_text(tick.label, f'x="-6" y="{y}" dy="4"', "end"))
        for number, tick in enumerate(self.x.ticks()):
            x = f"{self.across(tick.value)}%"
            parts.append(f'<line class="grid" x1="{x}" x2="{x}" y2="100%"/>')
            if self.x.labelled:
                parts.append(_text(tick.label, f'x="{x}" y="100%" dy="16"{_marks(tick, number)}'))
        parts.append(_text(self.x.title, 'x="50%" y="100%" dy="35"'))
        upright = f'transform="translate(-43 {self.height / 2})rotate(-90)"'
        parts.append(_text(self.y.title, upright))
        return Markup(
            f'<svg class="plot" height="{self.height}" overflow="visible" role="img"'
            f' aria-label="{escape(self.description)}">'
            f"{''.join(parts)}{''.join(map(_trace, self.series))}</svg>"
        )

    def legend(self) -> Markup:
        """As HTML, with the series that is drawn on top coming first."""
        keys = "".join(
            f'<span><svg aria-hidden="true">{_trace(_sample(each))}</svg>{escape(each.name)}</span>'
            for each in reversed(self.series)
            if each.name
        )
        return Markup(f'<p class="legend">{keys}</p>' if keys else "")


def _text(words: str, place: str, anchor: str = "middle") -> str:
    return f'<text {place} text-anchor="{anchor}">{escape(words)}</text>' if words else ""


def _marks(tick: Tick, number: int) -> str:
    """Every second label is marked as minor, for a narrow screen to hide."""
    time = f' datetime="{tick.time.isoformat()}"' if tick.time else ""
    return time + (' class="minor"' if number % 2 else "")


def _sample(series: Series) -> Series:
    return series._replace(path=series.path and "M0 50H100", dots=series.dots and [(50, 50)])


def _trace(series: Series) -> str:
    # The inner svg stretches the line to the frame, and clips what leaves it.
    line = series.path and (
        '<svg viewBox="0 0 100 100" preserveAspectRatio="none">'
        f'<path d="{series.path}" vector-effect="non-scaling-stroke"/></svg>'
    )
    dots = (f'<circle cx="{x:g}%" cy="{y:g}%" r="{series.radius}"/>' for x, y in series.dots)
    return f'<g class="trace {escape(series.style)}">{line}{"".join(dots)}</g>'
