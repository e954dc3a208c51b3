"""Puts reasons and alerts into the words that a nurse reads."""

from functools import lru_cache

from msgspec.structs import astuple

from alerts.record import Alert, Contributor, HoldReason, Treatment
from alerts.screen import Finding
from chart.clock import HOUR_MS, MINUTE_MS, to_datetime, to_ms
from chart.contribution import Basis, Contribution
from chart.timeline import Reading
from chart.variables import BY_NAME, VARIABLES

MAX_SUMMARY_LENGTH = 160  # one text message
_MAX_REASONS = 3
_MAX_PLACE_LENGTH = 20
_MAX_DRUG_LENGTH = 60
_OLD_MS = HOUR_MS
_WORDS = {
    "AVPU": ("alert", "newly confused", "responds to voice", "responds to pain", "unresponsive"),
    "OnOxygen": ("on room air", "on oxygen"),
    "Ambulance": ("did not arrive by ambulance", "arrived by ambulance"),
}
_BRIEF = {"BloodCulture": "culture", "Fluids": "fluid"}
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
    "retracted": "the readings behind it were retracted or corrected",
    "lapsed": "it lapsed after a long silence, a new admission or a new patient id",
    "not_sepsis": "a clinician answered that it is not sepsis",
    "under_18": "the patient is under 18 and is not scored",
    "comfort_care": "the patient is under comfort care",
    "silenced": "the site's policy pages nobody here. The patient may still be ill",
}
HELD_BECAUSE: dict[HoldReason, str] = {
    "comfort_care": "the patient is under comfort care",
    "silent_ward": "this ward is silent",
    "outpatient": "this is an outpatient visit",
    "excluded": "an exclusion in the site's policy applies",
    "treated": "a blood culture and an antibiotic are charted in the last 6 h",
}


def describe(contribution: Contribution) -> Contributor:
    reading, share, basis, earlier = astuple(contribution)
    variable = VARIABLES[reading.variable]
    low, high = variable.normal
    # "Over 2" is abnormal, though 2 is not.
    if basis == "ordered" and (reading.comparator, reading.value) in ((">", high), ("<", low)):
        basis = "value"
    text = spoken(reading)
    if basis == "ordered":
        text = f"{variable.label} was {'checked' if variable.bedside else 'ordered'}"
    elif earlier is not None and variable.name not in _WORDS:
        direction = "up" if reading.value > earlier.value else "down"
        span = _duration(reading.time_ms - earlier.time_ms)
        text += f", {direction} from {_number(earlier)} in {span}"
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


def describe_finding(finding: Finding) -> list[Contributor]:
    """The criteria that were met. Rules have no weights, so the shares are equal."""
    share = 1000 // len(finding.criteria) / 1000
    contributors = []
    for met in finding.criteria:
        basis: Basis = "trend" if met.baseline else "value"
        contributor = describe(Contribution(met.reading, share, basis, met.baseline))
        if met.mean_pressure is not None:
            contributor.text += f" (mean {met.mean_pressure:g})"
        contributors.append(contributor)
    return contributors


def describe_treatment(done: Reading) -> Treatment:
    variable, detail = VARIABLES[done.variable], _one_line(done.text, _MAX_DRUG_LENGTH)
    text = spoken(done) if variable.name == "Fluids" else variable.label
    return Treatment(variable.name, to_datetime(done.time_ms), text + (detail and f" ({detail})"))


def spoken(reading: Reading) -> str:
    """A reading in words, such as "pulse 112" or "newly confused"."""
    variable = VARIABLES[reading.variable]
    if words := _WORDS.get(variable.name):
        return words[round(reading.value)]
    unit = _SPOKEN_UNITS.get(variable.unit, f" {variable.unit}")
    return f"{variable.label} {reading.comparator or ''}{_number(reading)}{unit}"


def summarise(alert: Alert, age_ms: int = 0) -> str:
    """A line for a pager. It names the place, never the patient.

    `age_ms` is how old the alert's newest reading was when it was decided.
    """
    where = f", {named}" if (named := place(alert.ward, alert.bed)) else ""
    if alert.reason is not None:
        return f"Sepsis alert cleared{where}: {_CLEARED_BECAUSE[alert.reason]}."
    head = _headline(alert) + where
    if age_ms >= _OLD_MS:
        head += f", as of {_duration(age_ms)} ago"
    texts = [contributor.text for contributor in alert.contributors]
    texts = texts if alert.source == "screen" else texts[:_MAX_REASONS]
    in_full, in_brief = _given(alert.given, to_ms(alert.time) + age_ms)
    # What is least needed goes first: reasons beyond the third, the detail of treatment, reasons.
    for given, fewest in ((in_full, min(len(texts), _MAX_REASONS)), (in_brief, 0)):
        for count in range(len(texts), fewest - 1, -1):
            summary = f"{head}{': ' if count else ''}{'; '.join(texts[:count])}.{given}"
            if len(summary) <= MAX_SUMMARY_LENGTH:
                return summary
    return f"{head}."


@lru_cache(maxsize=4096)
def place(ward: str | None, bed: str | None) -> str:
    """Such as "4B bed 7": short, on one line, and empty if neither is known."""
    ward, bed = _one_line(ward), _one_line(bed)
    return f"{ward} bed {bed}".strip() if bed else ward


def _given(given: list[Treatment], now_ms: int) -> tuple[str, str]:
    """What the patient has had, in full and in brief."""
    if not given:
        return "", ""
    first, *others = given
    in_full = [f"{first.text} {_duration(now_ms - to_ms(first.time))} ago"]
    in_full += [other.text for other in others]
    in_brief = [_BRIEF.get(done.variable, BY_NAME[done.variable].label) for done in given]
    return f" Has had {', '.join(in_full)}.", f" Has had {', '.join(in_brief)}."


def _headline(alert: Alert) -> str:
    is_worse = alert.kind == "escalated"
    if alert.source == "screen":
        name = "Septic shock" if alert.level == "shock" else "Sepsis"
        return f"{name} screen met{', worse' if is_worse else ''}"
    span = "this stay" if alert.outcome == "diagnosis" else f"within {alert.horizon_hours} h"
    rising = "up to " if is_worse else ""
    return f"Sepsis risk {rising}{alert.risk:.1%} {span} (usual {alert.usual_risk:.1%})"


def _number(reading: Reading) -> str:
    is_fraction = VARIABLES[reading.variable].unit == "1"  # spoken as a percentage
    return f"{reading.value * (100 if is_fraction else 1):g}"


def _one_line(text: str | None, length: int = _MAX_PLACE_LENGTH) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text or "")
    return " ".join(printable.split())[:length]


def _duration(span_ms: int) -> str:
    minutes = max(1, round(span_ms / MINUTE_MS))
    return f"{minutes} min" if minutes < 60 else f"{round(minutes / 60)} h"
