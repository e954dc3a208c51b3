"""`python -m replay.run`: what the live engine would have done on past stays."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import DataArgument, ReadOptions, reads_cohort

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _policy(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Trying another policy than the model's")


@app.command()
@reads_cohort
def main(
    data: DataArgument,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("replay-out"),
    by: Annotated[
        list[str] | None, typer.Option(help="Also give results by this column.", metavar="COLUMN")
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(help="The column or code of your present score, to compare.", metavar="NAME"),
    ] = None,
    score_cutoff: Annotated[
        float | None, typer.Option(help="The value at which your present score alerts.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(help="Your site's policy file.", envvar="SEPSIS_POLICY")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(help="A model folder, if not the shipped one.", envvar="SEPSIS_MODEL"),
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(envvar="SEPSIS_DEVICE")
    ] = "auto",
    jobs: Annotated[
        int | None,
        typer.Option(help="Processes to score with; 2 for a large cohort.", min=1, max=64),
    ] = None,
    threshold: Annotated[
        list[str] | None, _policy("Raise at this risk: 0.02 is 2%. For one setting: ward=0.05.")
    ] = None,
    lower: Annotated[
        float | None, _policy("Clear under this risk. By default it moves with --threshold.")
    ] = None,
    hold_hours: Annotated[float | None, _policy("How long risk stays low before clearing.")] = None,
    quiet_hours: Annotated[float | None, _policy("How long after clearing not to raise.")] = None,
    escalation_factor: Annotated[
        float | None, _policy("Page again at this multiple of the last paged odds.")
    ] = None,
) -> None:
    """Score past stays with the live engine: what it caught, how early and at what cost."""
    if score_cutoff is not None and not (score and math.isfinite(score_cutoff)):
        raise UnusableError("bad_option", "--score-cutoff takes a number, and needs --score")
    cohort = read_cohort(data, replace(reading, keep=tuple(by or ()), score=score))

    from cohort.exported import ExportFolder
    from cohort.terminal import progress, tell_what_was_left_out
    from replay import results
    from replay.evaluation.evaluation import SiteScore
    from replay.evaluation.summary import summarise
    from replay.processes import Pool, default_jobs
    from replay.runner import replay
    from replay.trial import Trial, read_thresholds

    tell_what_was_left_out(cohort)
    given = {
        "lower": lower,
        "hold_hours": hold_hours,
        "quiet_hours": quiet_hours,
        "escalation_factor": escalation_factor,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    trial = Trial(model, device, policy, read_thresholds(threshold or []), changes)
    engine = trial.open()
    out.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files hold patient data

    others = (jobs or default_jobs(len(cohort.events), device)) - 1
    with progress("Scoring", len(cohort.events)) as advance:
        replayed = replay(cohort, engine, advance, Pool(others, trial.open) if others else None)
    results.write_scores(out, cohort, replayed)
    site_score = SiteScore(score, score_cutoff) if score else None
    summary = summarise(cohort, replayed, engine, model is None, site_score, ExportFolder.at(data))
    results.write_summary(out, summary)
    results.show(summary, out)


if __name__ == "__main__":
    app(prog_name="python -m replay.run")
