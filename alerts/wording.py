"""Puts reasons and alerts into the words that a nurse reads."""

from alerts.record import Alert, Contributor
from chart.clock import MINUTE_MS, to_datetime
from chart.contribution import Contribution
from chart.variables import VARIABLES

MAX_SUMMARY_LENGTH = 160  # one text message
_MAX_REASONS = 3
_MAX_PLACE_LENGTH = 20
_SPOKEN_UNITS = {
    "Cel": " C",
    "%": "%",
    "mm[Hg]": " mmHg",
    "10*3/uL": " K/uL",
    "/min": "",
    "1": "%",
    "[pH]": "",
    "{score}": "",
}
_CLEARED_BECAUSE = {
    "recovered": "risk has stayed low",
    "discharged": "the patient was discharged",
    "cancelled": "the visit was cancelled",
    "merged": "it goes on under the merged visit",
    "retracted": "its measurements were retracted",
    "under_18": "the patient is under 18 and is not scored",
}


def describe(contribution: Contribution) -> Contributor:
    reading, share, basis, earlier = contribution
    variable = VARIABLES[reading.variable]
    unit = _SPOKEN_UNITS.get(variable.unit, f" {variable.unit}")
    scale = 100 if variable.unit == "1" else 1  # a fraction is spoken as a percentage
    text = f"{variable.label} {reading.comparator or ''}{reading.value * scale:g}{unit}"
    if basis == "ordered":
        text = f"{variable.label} was {'checked' if variable.bedside else 'ordered'}"
    elif earlier is not None:
        direction = "up" if reading.value > earlier.value else "down"
        span = _duration(reading.time_ms - earlier.time_ms)
        text += f", {direction} from {earlier.value * scale:g} in {span}"
    return Contributor(
        variable=variable.name,
        value=reading.value,
        unit=variable.unit,
        time=to_datetime(reading.time_ms),
        share=round(share, 3),
        basis=basis,
        text=text,
        comparator=reading.comparator,
        earlier_value=earlier.value if earlier else None,
        earlier_time=to_datetime(earlier.time_ms) if earlier else None,
    )


def summarise(alert: Alert) -> str:
    """One sentence for a pager. It names the place, never the patient."""
    place = _place(alert)
    if alert.reason is not None:
        return f"Sepsis alert cleared{place}: {_CLEARED_BECAUSE[alert.reason]}."
    rising = "up to " if alert.kind == "escalated" else ""
    head = (
        f"Sepsis risk {rising}{alert.risk:.1%} within {alert.horizon_hours} h"
        f" (usual {alert.usual_risk:.1%}){place}"
    )
    for count in range(min(_MAX_REASONS, len(alert.contributors)), 0, -1):
        reasons = "; ".join(contributor.text for contributor in alert.contributors[:count])
        if len(sentence := f"{head}: {reasons}.") <= MAX_SUMMARY_LENGTH:
            return sentence
    return f"{head}."


def _place(alert: Alert) -> str:
    ward, bed = _one_line(alert.ward), _one_line(alert.bed)
    place = f"{ward} bed {bed}".strip() if bed else ward
    return f", {place}" if place else ""


def _one_line(text: str | None) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text or "")
    return " ".join(printable.split())[:_MAX_PLACE_LENGTH]


def _duration(span_ms: int) -> str:
    minutes = max(1, round(span_ms / MINUTE_MS))
    return f"{minutes} min" if minutes < 60 else f"{round(minutes / 60)} h"
