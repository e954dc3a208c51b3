"""Numbers and names as the pages show them. Each public function is a template filter."""

from datetime import timedelta

from alerts.record import Contributor, HoldReason
from alerts.wording import HELD_BECAUSE, spoken
from chart.clock import HORIZON_HOURS, to_ms
from chart.contribution import Outcome
from chart.events import CareSetting
from chart.timeline import Reading
from chart.variables import BY_NAME
from stream.board.queries.views import Amendment, Measured

_SETTINGS = {"emergency": "Emergency", "ward": "General ward", "icu": "Intensive care"}
_CARE_WORDS = {  # for the values 0 and 1
    "Antibiotic": ("not given", "given"),
    "BloodCulture": ("not taken", "taken"),
    "Culture": ("not taken", "taken"),
    "Vasopressor": ("stopped", "started"),
    "Ventilated": ("ended", "started"),
    "ComfortCare": ("ended", "started"),
}
_NEWS2_PARTS = {
    "breathing rate": "RR",
    "oxygen saturation": "SpO₂",
    "supplemental oxygen": "O₂",
    "systolic pressure": "BP",
    "consciousness": "ACVPU",
    "temperature": "temp",
}


def percent(risk: float) -> str:
    return "<0.1%" if risk < 0.0005 else f"{risk:.0%}" if risk >= 0.0995 else f"{risk:.1%}"


def duration(minutes: int) -> str:
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"


def exactly(minutes: int) -> str:
    return f"{minutes // 60} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes} min"


def minutes(span: timedelta) -> int:
    return round(span.total_seconds() / 60)


def number(value: float) -> str:
    return f"{value:g}"


def sentence(text: str) -> str:
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def abbreviate(part: str) -> str:
    return _NEWS2_PARTS.get(part, part)


def setting(name: CareSetting) -> str:
    return _SETTINGS[name]


def span(outcome: Outcome) -> str:
    return (
        "of a diagnosis this stay"
        if outcome == "diagnosis"
        else f"of onset within {HORIZON_HOURS} h"
    )


def because(reason: HoldReason) -> str:
    return HELD_BECAUSE[reason]


def label(variable: str) -> str:
    return BY_NAME[variable].label


def value(measured: Measured, variable: str) -> str:
    """As a page words it, less the variable's name: "60%", or "newly confused"."""
    if words := _CARE_WORDS.get(variable):
        return words[bool(measured.value)]
    known = BY_NAME[variable]
    reading = Reading(to_ms(measured.time), known.id, measured.value, 0, measured.comparator)
    return spoken(reading).removeprefix(f"{known.label} ")


def flag(measured: Measured, variable: str) -> str:
    """H or L outside the normal range, "!" where a value is in words, and otherwise nothing."""
    low, high = BY_NAME[variable].normal
    is_high = measured.value > high or (measured.comparator, measured.value) == (">", high)
    is_low = measured.value < low or (measured.comparator, measured.value) == ("<", low)
    if (is_high or is_low) and value(measured, variable)[0].isalpha():
        return "!"
    return "H" if is_high else "L" if is_low else ""


def amendment(reason: Contributor, amendments: list[Amendment]) -> Amendment | None:
    """What has since become of a reading that an alert quoted."""
    quoted = (reason.variable, reason.time, reason.value)
    return next((a for a in amendments if (a.variable, a.was.time, a.was.value) == quoted), None)


FILTERS = (
    percent,
    duration,
    exactly,
    minutes,
    number,
    sentence,
    abbreviate,
    setting,
    span,
    because,
    label,
    value,
    flag,
    amendment,
)
