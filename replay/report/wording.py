"""The summary's figures in words, for the terminal and the page alike."""

from collections.abc import Callable

from replay.evaluation.evaluation import Figures

NOT_MEASURED = "n/a"

Format = Callable[[float | None], str]


def percent(share: float | None) -> str:
    return NOT_MEASURED if share is None else f"{share:.1%}"


def risk(share: float | None) -> str:
    return NOT_MEASURED if share is None else f"{share:.2%}"


def decimal(number: float | None) -> str:
    return NOT_MEASURED if number is None else f"{number:,.1f}"


def fine(number: float | None) -> str:
    return NOT_MEASURED if number is None else f"{number:.3f}"


def hours(number: float | None) -> str:
    return NOT_MEASURED if number is None else f"{number:,.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spread(figures: Figures, name: str, show: Format) -> str:
    """A figure's 95% interval, if it has one."""
    bounds = figures.get(f"{name}_interval")
    return f"{show(bounds[0])} to {show(bounds[1])}" if bounds else ""


def opening(summary: Figures) -> list[str]:
    """How many were caught, how early, and at what cost."""
    if not summary["scored_stays"]:
        return ["No stay was scored."]
    cost = (
        f"{counted(summary['pages'], 'page')}, or {100 * summary['alerts_per_patient_day']:.1f} a"
        " day for every 100 patients"
    )
    if not summary["labelled"]:
        return [
            f"The engine alerted on {summary['stays_alerted']:,} of"
            f" {counted(summary['scored_stays'], 'stay')}.",
            "With no onset times, replay cannot tell how many were caught, or how early.",
            f"It sent {cost}.",
        ]
    lead = summary["lead_time"]
    caught = (
        f"The engine alerted before onset in {summary['caught']:,} of"
        f" {counted(summary['septic_stays'], 'septic stay')} ({summary['caught_share']:.0%})."
        if summary["septic_stays"]
        else "No stay in this cohort is septic."
    )
    early = (
        f"The first alert came a median of {lead['median_hours']:,.1f} hours ahead; half came"
        f" between {lead['lower_quartile_hours']:,.1f} and {lead['upper_quartile_hours']:,.1f}"
        " hours ahead."
        if summary["caught"]
        else "So there is no lead time to measure."
    )
    false = (
        f", and alerts on {summary['controls_alerted_share']:.0%} of the stays without sepsis"
        if summary["control_stays"]
        else ""
    )
    return [caught, early, f"The cost was {cost}{false}."]


def key_figures(summary: Figures) -> list[tuple[str, str, str]]:
    """Each one's name, value and interval."""

    def row(
        label: str, name: str, show: Format, figures: Figures = summary
    ) -> tuple[str, str, str]:
        return label, show(figures[name]), spread(figures, name, show)

    if not summary["scored_stays"]:
        return []
    pages = row("Alerts per patient-day", "alerts_per_patient_day", fine)
    if not summary["labelled"]:
        return [row("Stays alerted", "stays_alerted_share", percent), pages]
    lead = summary["lead_time"]
    quartiles = f"{hours(lead['lower_quartile_hours'])}, {hours(lead['upper_quartile_hours'])}"
    return [
        row("Septic stays caught before onset", "caught_share", percent),
        *(
            row(f"  by {mark['hours']} h or more", "share_of_septic", percent, mark)
            for mark in lead["at_least"]
        ),
        row("  with an alert open in the last day", "caught_in_last_day_share", percent),
        row("Median lead time", "median_hours", hours, lead),
        ("  quartiles", quartiles, ""),
        row("Controls alerted", "controls_alerted_share", percent),
        pages,
        row("PPV, by stay", "ppv", percent),
        row(
            "Caught at 10% of controls, first 48 h",
            "caught_at_10_percent",
            percent,
            summary["equal_burden"],
        ),
        row("AUROC", "auroc", fine),
        row("AUROC of NEWS2", "news2_auroc", fine),
    ]
