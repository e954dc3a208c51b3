"""`python -m replay.study`: the paper's comparisons, on a cohort with onsets."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import DataArgument, ReadOptions, reads_cohort
from replay.study.settings import QUICK, Settings

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _setting(name: str, text: str, low: int = 1, high: int | None = None) -> Any:
    return typer.Option(help=f"{text} Default: {getattr(Settings, name)}.", min=low, max=high)


@app.command()
@reads_cohort
def main(
    data: DataArgument,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(help="The folder to write to, and to resume from.")],
    quick: Annotated[bool, typer.Option("--quick", help="Run every method, small.")] = False,
    by: Annotated[
        list[str] | None, typer.Option(help="Also give results by this column.", metavar="COLUMN")
    ] = None,
    width: Annotated[int | None, _setting("width", "The paper has 512.", high=2048)] = None,
    epochs: Annotated[int | None, _setting("epochs", "At most, for each network.")] = None,
    splits: Annotated[int | None, _setting("splits", "80/10/10 splits to pool.", high=5)] = None,
    controls: Annotated[int | None, _setting("controls_each", "At most, for each case.")] = None,
    onset_by: Annotated[
        int | None, _setting("onset_by_hours", "The last hour of onset for case 2.")
    ] = None,
    seed: Annotated[int | None, _setting("seed", "For records and weights.", 0, 10**6)] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(envvar="SEPSIS_DEVICE")
    ] = "auto",
) -> None:
    """Compare the paper's network, its baselines and the streaming network on past stays."""
    if find_spec("lightgbm") is None:
        raise UnusableError("no_extra", "the study needs LightGBM: pip install lightgbm")
    cohort = read_cohort(data, replace(reading, keep=tuple(by or ())))

    import torch

    from cohort.terminal import errors, progress, tell_what_was_left_out
    from replay.study import report
    from replay.study.methods import METHODS
    from replay.study.runner import build_tasks, run_task

    tell_what_was_left_out(cohort)
    has_gpu = device != "cpu" and torch.cuda.is_available()
    if device == "cuda" and not has_gpu:
        raise UnusableError("bad_option", "the device is set to cuda, but PyTorch finds no GPU")
    given: dict[str, Any] = {
        "width": width,
        "epochs": epochs,
        "splits": splits,
        "controls_each": controls,
        "onset_by_hours": onset_by,
        "seed": seed,
        "device": "cuda" if has_gpu else "cpu",
    }
    settings = replace(QUICK if quick else Settings(), **{k: v for k, v in given.items() if v})
    if settings.width <= Settings.width:  # too small a pass to gain from threads
        torch.set_num_threads(1)
    tasks = build_tasks(cohort, settings)
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    (kept := out / "progress").mkdir(mode=0o700, exist_ok=True)  # it holds patients' readings

    results = []
    with progress("Methods", len(tasks) * len(METHODS)) as advance:

        def done(method: str) -> None:
            errors.print(f"  {method}: done")
            advance(1)

        for task in tasks:
            count = f"{len(task.labels):,} records, {task.labels.sum():,} positive"
            errors.print(f"{task.name}: {count}")
            results.append(run_task(task, settings, kept, done))
    report.write(out, results, settings)


if __name__ == "__main__":
    app(prog_name="python -m replay.study")
