"""Figures 4 and 5, as SVG files that stand alone."""

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from chart.variables import BY_NAME
from plotting.axes import Axis
from plotting.plot import Plot

SHOWN_VARIABLES = 9
TEMPLATES = Environment(
    loader=PackageLoader("replay.study"),
    autoescape=lambda name: name != "report.md",
    undefined=StrictUndefined,
    trim_blocks=True,
)


def against_time(table: pl.DataFrame) -> str:
    hours = (-table["hours_before_end"]).to_list()
    rates = _axis([0, *table["low"], *table["high"]], "Mean contribution rate", percent=True)
    title = "Contribution by time (dashed: if all hours of a record contributed alike)"
    plot = Plot(title, _axis([0, *hours], "Hours from the end of the record"), rates)
    plot.add("guide", hours, table["even_rate"].to_list())
    _add_means(plot, hours, table, "rate")
    return _draw([plot], 1, 640)


def against_value(table: pl.DataFrame) -> str:
    table, plots = table.with_columns(pl.col("effect", "low", "high") * 100), []
    for own in table.partition_by("variable", maintain_order=True)[:SHOWN_VARIABLES]:
        variable, values = BY_NAME[own["variable"][0]], own["value"].to_list()
        title = f"{variable.name}: {own['influence'][0]:.0%} of all contribution"
        across = _axis(values, f"{variable.label} (dashed: normal limits)")
        effects = _axis([0, *own["low"], *own["high"]], "Logit, in hundredths")
        plots.append(plot := Plot(title, across, effects, 146))
        plot.level("onset", 0)
        for limit in variable.normal:
            plot.moment("guide", limit)
        _add_means(plot, values, own, "effect")
    return _draw(plots, 3, 310)


def _add_means(plot: Plot, xs: list[float], table: pl.DataFrame, column: str) -> None:
    for x, bounds in zip(xs, table.select("low", "high").rows(), strict=True):
        plot.add("whisker", [x, x], bounds)
    plot.add("model", xs, table[column].to_list(), dots=True)


def _axis(values: list[float], title: str, percent: bool = False) -> Axis:
    margin = (max(values) - min(values)) / 20 or 1
    return Axis(min(values) - margin, max(values) + margin, title, percent)


def _draw(plots: list[Plot], columns: int, width: int) -> str:
    return TEMPLATES.get_template("figure.svg").render(plots=plots, columns=columns, width=width)
