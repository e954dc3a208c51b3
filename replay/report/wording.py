"""The summary's figures in words, for the terminal and the page alike."""

from collections.abc import Callable, Iterator

from chart.clock import HORIZON_HOURS
from cohort.labels.labelling import ON_ARRIVAL_HOURS, RULES
from model.measures import WINDOW_HOURS
from replay.evaluation.evaluation import Figures
from replay.evaluation.resampling import FEWEST_STAYS
from replay.evaluation.review import PROMPT_MINUTES

NOT_MEASURED = "n/a"
TOO_FEW = "too few"
RISK_OF = {
    "onset": f"sepsis onset within {HORIZON_HOURS} hours",
    "diagnosis": "a sepsis diagnosis in this stay",
}
SETTINGS = {"emergency": "Emergency", "ward": "Ward", "icu": "Intensive care"}
HOLDS = {
    "treated": "Treatment under way",
    "comfort_care": "Comfort care",
    "silent_ward": "A silent ward",
    "outpatient": "An outpatient visit",
    "excluded": "An exclusion in the policy",
}
DEFINITIONS = {name: rule.title for name, rule in RULES.items()}

_RESULTS = {
    "better": "Better than {}.",
    "worse": "Worse than {}.",
    "unclear": "No clear difference from {}.",
    "too_few": "Too few stays for a verdict against {}.",
}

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


def minutes(number: float | None) -> str:
    return TOO_FEW if number is None else f"{number:,.0f} min"


def part(count: int, whole: int, noun: str = "") -> str:
    """With its share, unless the whole is too small for one."""
    share = f" ({percent(count / whole)})" if whole >= FEWEST_STAYS else ""
    return f"{count:,} of {counted(whole, noun) if noun else f'{whole:,}'}{share}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def times(number: float | None) -> str:
    return NOT_MEASURED if number is None else f"{number:.2f}"


def value(figures: Figures, name: str, show: Format) -> str:
    """A figure, unless it rests on too few stays to have an interval."""
    return show(figures[name]) if figures.get(f"{name}_interval", True) else TOO_FEW


def spread(figures: Figures, name: str, show: Format) -> str:
    """A figure's 95% interval, if it has one."""
    bounds = figures.get(f"{name}_interval")
    return f"{show(bounds[0])} to {show(bounds[1])}" if bounds else ""


def has_enough(summary: Figures) -> bool:
    """Whether there are septic stays and controls enough to set one against the other."""
    return bool(min(summary.get(n, 0) for n in ("septic_stays", "control_stays")) >= FEWEST_STAYS)


def scales(summary: Figures) -> list[str]:
    """What a risk means in each setting, and where it alerts."""
    return [
        f"{SETTINGS[setting]}: the risk is of {RISK_OF[own['outcome']]}. It pages at"
        f" {' or '.join(map(risk, own['thresholds']))}, where {risk(own['usual_risk'])} is usual."
        for setting, own in summary.get("settings", {}).items()
    ]


def verdicts(summary: Figures) -> list[tuple[str, str]]:
    """For each score that we are set against: the result, and the figures behind it."""
    span = f" before onset, in the first {WINDOW_HOURS} hours" if summary["labelled"] else ""
    found = []
    for row in summary.get("verdict", ()):
        name = row["score"].replace("Your ", "your ", 1)
        if row["result"] == "too_few":
            behind = f"It takes {FEWEST_STAYS} septic stays and {FEWEST_STAYS} others, all scored."
        else:
            low, high = (100 * end for end in row["gain_interval"])
            burden = percent(row["controls_alerted_share"])
            who = "the engine" if row["with_screen"] else "the model"
            behind = (
                f"At {row['cutoff']:g} or more it alerts on {burden}"
                f" of stays without sepsis, and catches {row['caught_share']:.0%} of"
                f" {row['cases']:,} septic ones{span}. Alerting on no more, {who} catches"
                f" {row['engine_caught_share']:.0%}:"
                f" a difference of {100 * row['gain']:+.0f} points ({low:+.0f} to {high:+.0f})."
            )
            if not row["with_screen"]:
                behind += " That is without the screen, which by itself alerts on more."
            behind += _at_our_burden(summary, row)
        found.append((_RESULTS[row["result"]].format(name), behind))
    if clinicians := summary.get("clinicians"):
        found.append(_against_clinicians(clinicians))
    return found


def _against_clinicians(own: Figures) -> tuple[str, str]:
    if not own["alerted_first_share_interval"]:
        return (
            _RESULTS["too_few"].format("the clinicians"),
            f"It takes {FEWEST_STAYS} septic stays with a culture or an antibiotic.",
        )
    behind = (
        "An alert came before the first culture or antibiotic in"
        f" {own['alerted_first']:,} of {own['septic_stays']:,}"
        f" ({spread(own, 'alerted_first_share', '{:.0%}'.format)})"
    )
    if own["median_hours_ahead_interval"]:
        behind += f", by a median of {own['median_hours_ahead']:,.1f} hours"
    elif own["alerted_first"]:
        behind += ", which is too few to say by how long"
    if blind := own["acted_by_first_vital_sign"]:
        behind += f". In {blind:,}, they had acted by the time of the first vital sign"
    return (
        f"Ahead of the clinicians in {own['alerted_first_share']:.0%} of septic stays.",
        f"{behind}.",
    )


def review(summary: Figures) -> list[str]:
    """What the live system sent, how it was answered, and whether the replay agrees."""
    own = summary["review"]
    sent = f"It sent {counted(own['pages'], 'page')} in {counted(own['episodes'], 'episode')}."
    if own["held"]:
        reasons = ", ".join(f"{HOLDS[why].lower()} {count:,}" for why, count in own["held"].items())
        sent += f" It held back {sum(own['held'].values()):,} more ({reasons})."
    answered = (
        f"Staff answered {part(own['answered'], own['pages'], 'page')},"
        f" {own['answered_promptly']:,} within {PROMPT_MINUTES} minutes."
    )
    if own["median_minutes_to_answer"] is not None:
        answered += (
            f" Half of the answers came within {minutes(own['median_minutes_to_answer'])}, and"
            f" nine in ten within {minutes(own['ninetieth_minutes_to_answer'])}."
        )
    agreement = f"The replay gives the same {counted(own['decisions'], 'decision')}."
    if not own["reproduced"] == own["decisions"] == own["replayed_decisions"]:
        agreement = (
            f"The replay gives {own['reproduced']:,} of its {own['decisions']:,} decisions, and"
            f" {own['replayed_decisions'] - own['reproduced']:,} others. They differ under another"
            " model or policy, or where a stay began before the first export."
        )
    return [sent, *[answered] * bool(own["pages"]), agreement]


def _at_our_burden(summary: Figures, usual: Figures) -> str:
    """In intensive care a usual cut-off alerts on most patients, which no ward would accept."""
    rows = summary["equal_burden"]["cutoffs"]
    row = next(row for row in rows if row["score"] == usual["score"] and row["nearest"])
    if not 0 < 2 * row["controls_alerted_share"] < usual["controls_alerted_share"]:
        return ""
    return (
        f" Nearer the engine's own burden, at {row['cutoff']:g} or more"
        f" ({percent(row['controls_alerted_share'])} alerted), it is {row['caught_share']:.0%}"
        f" against our {row['engine_caught_share']:.0%}."
    )


def opening(summary: Figures) -> list[str]:
    """How many were caught, how early, and at what cost."""
    if not summary["scored_stays"]:
        return ["No stay was scored."]
    cost = counted(summary["pages"], "page")
    if summary["alerts_per_patient_day_interval"] and has_durations(summary):
        cost += f", or {100 * summary['alerts_per_patient_day']:.1f} a day for every 100 patients"
    if not summary["outcome"]:
        return [
            f"The engine alerted on {summary['stays_alerted']:,} of"
            f" {counted(summary['scored_stays'], 'stay')}, with {cost}.",
            "With no onsets or diagnoses, replay cannot tell how many were caught, or how early.",
        ]

    when = "before onset in" if summary["labelled"] else "on"
    septic, controls = summary["septic_stays"], summary["control_stays"]
    sentences = [
        f"The engine alerted {when} {part(summary['caught'], septic, 'septic stay')}."
        if septic
        else "No stay in this cohort is septic."
    ]
    if summary["definition"]:
        sentences[0] += f" Sepsis is as {DEFINITIONS[summary['definition']]} defines it."
    if not summary["labelled"]:
        sentences.append("A diagnosis has no time, so replay cannot tell how early that was.")
    elif (lead := summary["lead_time"])["median_hours_interval"]:
        sentences.append(
            f"The first alert came a median of {lead['median_hours']:,.1f} hours ahead; half came"
            f" between {lead['lower_quartile_hours']:,.1f} and {lead['upper_quartile_hours']:,.1f}"
            " hours ahead."
        )
    elif septic:
        sentences.append("That is too few to measure a lead time.")
    if summary["labelled"] and septic:
        sentences += _of_kinds(summary)
    false = f", and alerts on {part(summary['controls_alerted'], controls, 'other stay')}"
    return [*sentences, f"The cost was {cost}{false if controls else ''}."]


def _of_kinds(summary: Figures) -> Iterator[str]:
    on_arrival, later = summary["on_arrival"], summary["later"]
    if on_arrival["septic_stays"]:
        yield (
            f"Where sepsis was there on arrival, it alerted by hour {ON_ARRIVAL_HOURS} in"
            f" {part(on_arrival['alerted_early'], on_arrival['septic_stays'])}. Where it began"
            f" later, it alerted before onset in {part(later['caught'], later['septic_stays'])}."
        )
    shares = [
        own["caught_share"]
        for own in summary["definitions"].values()
        if own["caught_share_interval"]
    ]
    if len(shares) > 1:
        yield f"From one definition to another, it catches {min(shares):.0%} to {max(shares):.0%}."


def has_durations(summary: Figures) -> bool:
    """False for single sets of values, where pages a day would mean nothing."""
    return bool(summary["events"] > summary["stays"])


def key_figures(summary: Figures) -> list[tuple[str, str, str]]:
    """Each one's name, value and interval."""

    def row(
        label: str, name: str, show: Format, figures: Figures = summary
    ) -> tuple[str, str, str]:
        return label, value(figures, name, show), spread(figures, name, show)

    def by_source(name: str) -> list[tuple[str, str, str]]:
        return [
            row(f"  by the {source} alone", name, percent, own["alone"])
            for source, own in summary["sources"].items()
        ]

    if not summary["scored_stays"]:
        return []
    pages = [row("Alerts per patient-day", "alerts_per_patient_day", fine)] * has_durations(summary)
    pages += [
        (f"Pages held for {HOLDS[why].lower()}", f"{own['decisions']:,}", "")
        for why, own in summary["held"].items()
    ]
    if not summary["outcome"]:
        alerted = row("Stays alerted", "stays_alerted_share", percent)
        return _without_empty_parts([alerted, *by_source("stays_alerted_share"), *pages])
    onsets, by_stay = summary["labelled"], "" if summary["labelled"] else ", by stay"
    rows = [
        row(f"Septic stays caught{' before onset' * onsets}", "caught_share", percent),
        *by_source("caught_share"),
    ]
    if onsets:
        lead = summary["lead_time"]
        rows += [
            *(
                row(f"  {mark['hours']} h or more ahead", "share_of_septic", percent, mark)
                for mark in lead["at_least"]
            ),
            row("  with an alert open in the last day", "caught_in_last_day_share", percent),
            row("Median lead time", "median_hours", hours, lead),
        ]
        if lead["median_hours_interval"]:
            quartiles = (hours(lead[f"{end}_quartile_hours"]) for end in ("lower", "upper"))
            rows.append(("  quartiles", ", ".join(quartiles), ""))
    at_ten = summary["equal_burden"]
    enough = min(at_ten["cases"], summary["control_stays"]) >= FEWEST_STAYS
    rows += [
        row("Controls alerted", "controls_alerted_share", percent),
        *by_source("controls_alerted_share"),
        *pages,
        row("PPV, by stay", "ppv", percent),
        (
            f"Caught at 10% of controls{f', first {WINDOW_HOURS} h' * onsets}",
            percent(at_ten["caught_at_10_percent"]) if enough else TOO_FEW,
            "",
        ),
        row(f"AUROC{by_stay}", "auroc", fine),
        row(f"AUROC of NEWS2{by_stay}", "news2_auroc", fine),
    ]
    if calibration := summary["calibration"]:
        rows.append(row("Mean risk over observed", "predicted_over_observed", times, calibration))
    if first := summary.get("first_set"):
        rows += [
            row("At the first set of vital signs: caught", "caught_share", percent, first),
            row("  controls alerted", "controls_alerted_share", percent, first),
            row("  AUROC", "auroc", fine, first),
            row("  AUROC of NEWS2", "news2_auroc", fine, first),
        ]
    return _without_empty_parts(rows)


def _without_empty_parts(rows: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """One "too few" says it for the rows that are indented under it."""
    return [row for row in rows if not (row[0].startswith(" ") and row[1] == TOO_FEW)]
