"""`python -m replay.tune`: fits a model's calibration and thresholds to a site."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import DataArgument, ReadOptions, reads_cohort

if TYPE_CHECKING:
    from replay.ward_thresholds import TunedWard

DEFAULT_CONTROLS_ALERTED = 0.1
_ROWS = {
    "caught_share": ("Septic stays caught", ".1%"),
    "controls_alerted_share": ("Other stays alerted", ".1%"),
    "stays_alerted_share": ("All stays alerted", ".1%"),
    "alerts_per_patient_day": ("Alerts per patient-day", ".3f"),
    "predicted_over_observed": ("Predicted risk over observed", ".2f"),
}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _goal(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="The goal: give at most one")


@app.command()
@reads_cohort
def main(
    data: DataArgument,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    model: Annotated[
        Path | None,
        typer.Option(help="The model folder to tune, if not the shipped.", envvar="SEPSIS_MODEL"),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(help="Your site's policy file.", envvar="SEPSIS_POLICY")
    ] = None,
    by_ward: Annotated[
        bool, typer.Option("--by-ward", help="Also write policy.toml, with each ward's threshold.")
    ] = False,
    controls_alerted: Annotated[
        float | None, _goal("The share of stays without sepsis to alert on; 0.1 by default.")
    ] = None,
    stays_alerted: Annotated[float | None, _goal("The share of all stays to alert on.")] = None,
    alerts_per_day: Annotated[float | None, _goal("Pages for each patient-day.")] = None,
    sensitivity: Annotated[
        float | None, _goal("The share of septic stays to catch, before onset if that is known.")
    ] = None,
) -> None:
    """Recalibrate a model on stays whose sepsis is known, and choose its thresholds for a goal."""
    given: dict[Any, float | None] = {
        "controls": controls_alerted,
        "stays": stays_alerted,
        "pages": alerts_per_day,
        "sensitivity": sensitivity,
    }
    goals = [(measure, amount) for measure, amount in given.items() if amount is not None]
    if len(goals) > 1:
        raise UnusableError("bad_option", "one threshold can meet only one goal: give just one")
    goals.append(("controls", DEFAULT_CONTROLS_ALERTED))
    measure, amount = goals[0]
    if measure == "pages" and not 0 < amount < math.inf:
        raise UnusableError("bad_option", "--alerts-per-day must be a number above 0")
    if measure != "pages" and not 0 < amount < 1:
        raise UnusableError("bad_option", "a share must lie between 0 and 1: 0.1 is 10%")
    cohort = read_cohort(data, reading)

    from alerts.site import read_site_policy
    from cohort.terminal import progress, tell_what_was_left_out
    from model.folder import load_model, save_model
    from replay.report.wording import RISK_OF
    from replay.thresholds import Goal, tune
    from replay.ward_thresholds import tune_wards, write_policy

    tell_what_was_left_out(cohort)
    if cohort.outcome is None:
        raise UnusableError(
            "no_labels",
            "the cohort has no onsets or diagnoses: add an onset or a sepsis column, or give"
            " --onsets FILE",
        )
    if by_ward and not cohort.events["ward"].count():
        raise UnusableError("bad_option", "--by-ward needs a ward column; see --column ward=NAME")
    try:
        base, site = load_model(model), read_site_policy(policy)
    except ValueError as error:
        raise UnusableError("bad_option", str(error)) from None
    with progress("Scoring", len(cohort.events)) as advance:
        tuned = tune(cohort, base, Goal(measure, amount), advance, site)
    save_model(tuned.model, out)
    settings = {
        setting: {"before": own.before, "after": own.after, "screen_fits": own.screen_fits}
        for setting, own in tuned.settings.items()
    }
    report = {"version": 1, "before": tuned.before, "after": tuned.after, "settings": settings}
    (out / "tuning.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    for setting, own in tuned.settings.items():
        _show(setting, own.before, own.after)
        print(
            f"The {setting} threshold moves from {base.settings[setting].policy['upper']:.2%} to"
            f" {own.part.policy['upper']:.2%}. The risk is of {RISK_OF[own.part.outcome]}, and"
            f" {own.part.usual_risk:.2%} is usual here."
        )
        if not own.screen_fits:
            print(
                "Warning: the screen alone is over this budget, so the goal is not met. The"
                " threshold meets it for the model alone. Choose a larger goal, or fewer of the"
                " screen's levels in the policy file."
            )
    for setting, cause in tuned.skipped.items():
        print(f"Warning: the {setting} setting is left as it was: {cause}.")
    serve = f"SEPSIS_MODEL={out}"
    if by_ward:
        wards = tune_wards(cohort, tuned.model, Goal(measure, amount), site)
        write_policy(wards, policy, out / "policy.toml")
        _show_wards(wards)
        serve += f" SEPSIS_POLICY={out / 'policy.toml'}"
    elif any(own.threshold for own in (site, *site.wards.values())):
        print("Warning: the policy file's thresholds overrule these, and the risks have changed.")
    print(f"Wrote {tuned.model.name}. Serve it with {serve}")


def _show_wards(wards: list["TunedWard"]) -> None:
    from rich.console import Console
    from rich.table import Table

    from replay.report import wording

    shown = {
        "caught_share": wording.percent,
        "controls_alerted_share": wording.percent,
        "alerts_per_patient_day": wording.fine,
    }
    caption = "Measured on the stays that set the thresholds, so expect others to differ."
    headings = (_ROWS[name][0] for name in shown)
    table = Table("Ward", "Stays", "Threshold", *headings, caption=caption, box=None)
    for ward in wards:
        cells = [f"its setting's: {ward.why_not}"]
        if ward.figures:
            figures = (wording.value(ward.figures, name, show) for name, show in shown.items())
            cells = [wording.risk(ward.threshold), *figures]
        table.add_row(ward.name, f"{ward.stays:,}", *cells)
    Console(markup=False, emoji=False).print(table)


def _show(setting: str, before: dict[str, Any], after: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    def cell(figures: dict[str, Any], name: str, style: str) -> str:
        if figures[name] is None:
            return "n/a"
        interval = " to ".join(format(end, style) for end in figures[f"{name}_interval"] or ())
        return f"{figures[name]:{style}} ({interval})"

    caption = "95% intervals. Each stay is judged by what was fitted on other stays."
    table = Table(setting, "As it was", "Tuned", caption=caption, box=None)
    for name, (label, style) in _ROWS.items():
        table.add_row(label, cell(before, name, style), cell(after, name, style))
    Console().print(table)


if __name__ == "__main__":
    app(prog_name="python -m replay.tune")
