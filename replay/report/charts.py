"""The report's charts, each drawn from the summary alone."""

from bisect import bisect_left
from dataclasses import replace

from chart.variables import BY_NAME
from plotting.axes import Axis
from plotting.plot import Plot
from replay.evaluation.evaluation import MODEL, Figures

_UNITS = {"Cel": "°C", "mm[Hg]": "mmHg"}
_HEADROOM = 1.1
_LEAST_RECALL = 0.02


def _share(title: str, high: float = 1) -> Axis:
    return Axis(0, high, title, percent=True)


def _style(score: str) -> str:
    return "own" if " " in score else score.lower()


def burden(summary: Figures) -> Plot:
    plot = Plot(
        "Cases caught against controls alerted, for the model and each bedside score",
        _share("Controls alerted"),
        _share("Cases caught"),
    )
    for name, curve in reversed(summary["equal_burden"]["curves"].items()):
        xs, ys = [0, *curve["controls_alerted_share"]], [0, *curve["caught_share"]]
        plot.add(_style(name), xs, ys, name, dots=name != MODEL)
    return plot


def roc(summary: Figures) -> Plot:
    plot = Plot("ROC curves", _share("False positive rate"), _share("Sensitivity"))
    plot.add("guide", [0, 1], [0, 1])
    for name, figures in reversed(summary["discrimination"].items()):
        curve = figures["curve"]
        plot.add(_style(name), [0, *curve["false_positive_rate"]], [0, *curve["recall"]], name)
    return plot


def precision_recall(summary: Figures) -> Plot:
    recalls, precisions = {}, {}
    for name, figures in summary["discrimination"].items():
        curve = figures["curve"]
        # Over the first few events precision leaps about, and would flatten all the rest.
        steady = bisect_left(curve["recall"], _LEAST_RECALL)
        recalls[name], precisions[name] = curve["recall"][steady:], curve["precision"][steady:]
    top = min(1, _HEADROOM * max(max(own, default=0) for own in precisions.values()))
    plot = Plot("Precision against recall", _share("Recall"), _share("Precision", top))
    plot.level("guide", precisions[MODEL][-1])
    for name in reversed(recalls):
        plot.add(_style(name), recalls[name], precisions[name], name, dots=name != MODEL)
    return plot


def calibration(summary: Figures) -> Plot:
    bins = summary["calibration"]["bins"]
    predicted, observed = ([row[key] for row in bins] for key in ("predicted", "observed"))
    bounds = [row["observed_interval"] or [0, 0] for row in bins]
    top = min(1, _HEADROOM * max(*predicted, *observed, *(high for _, high in bounds), 1e-6))
    plot = Plot(
        "Observed against predicted risk", _share("Predicted", top), _share("Observed", top)
    )
    plot.add("guide", [0, 1], [0, 1], "Perfect")
    for x, bound in zip(predicted, bounds, strict=True):
        plot.add("whisker", [x, x], bound)
    plot.add("model", predicted, observed, "Tenths, by risk", line=False, dots=True)
    return plot


def timeline(example: Figures) -> list[Plot]:
    """A stay's vitals above its risk, on one axis of time."""
    onset = [] if example["onset_hours"] is None else [example["onset_hours"]]
    hours = [*example["hours"], *onset]
    margin = max(0.25, (max(hours) - min(hours)) / 50)
    start, end = min(hours) - margin, max(hours) + margin
    top = _HEADROOM * max(*example["risk"], 1.2 * max(example["upper"]))
    time = Axis(start, end, "Hours since the stay began", most_ticks=12)
    risk = Plot("Risk over time", time, Axis(0, top, "Risk", True, 4), 136)
    for style, key, name in (("upper", "upper", "Raise"), ("guide", "lower", "Clear")):
        levels = example[key]
        risk.add(style, [start, *example["hours"], end], [levels[0], *levels, levels[-1]], name)
    risk.add("model", example["hours"], example["risk"], "Risk", dots=len(example["hours"]) < 3)
    pages = [alert for alert in example["alerts"] if alert["kind"] != "cleared"]
    xs, ys = ([alert[key] for alert in pages] for key in ("hours", "risk"))
    risk.add("page", xs, ys, "Page", line=False, dots=True, radius=5)

    plots = []
    for name, vital in example["vitals"].items():
        variable, values = BY_NAME[name], vital["values"]
        low, high = min(*values, variable.normal[0]), max(*values, variable.normal[1])
        margin = 0.1 * (high - low)
        title = f"{name}, {_UNITS.get(variable.unit, variable.unit)}"
        axis = Axis(low - margin, high + margin, title, most_ticks=4)
        plots.append(Plot(variable.label, replace(time, title="", labelled=False), axis, 70))
        plots[-1].add("vital", vital["hours"], values, dots=True, radius=1.6)
    plots.append(risk)
    for plot in plots:
        for hour in onset:
            plot.moment("onset", hour, "Onset" if plot is risk else "")
    return plots
