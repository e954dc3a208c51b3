"""`python -m model.train`: makes a model folder from a labelled cohort."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import DataArgument, ReadOptions, reads_cohort

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
@reads_cohort
def main(
    data: DataArgument,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    start_from: Annotated[
        str | None,
        typer.Option(help="Fine-tune this model folder, or 'shipped'.", metavar="FOLDER"),
    ] = None,
    architecture: Literal["streaming", "bilstm"] = "streaming",
    epochs: Annotated[int, typer.Option(help="Of the streaming network.", min=1, max=1000)] = 14,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    width: Annotated[int, typer.Option(help="Of the bilstm.", min=4, max=2048)] = 512,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="For the bilstm.")] = "cpu",
    credit: Annotated[str, typer.Option(help="Whose data this is; kept in the folder.")] = "",
) -> None:
    """Train the model of each care setting that the stays are in. The others stay as they were.

    The same data and seed give the same model.
    """
    if find_spec("lightgbm") is None:
        raise UnusableError("no_lightgbm", "training needs LightGBM: pip install lightgbm")
    cohort = read_cohort(data, reading)

    import torch

    from cohort.terminal import errors, progress, tell_what_was_left_out
    from model.folder import ModelFolderError, load_model, save_model
    from model.training.charts import Charts, labelled_adults
    from model.training.fit import Plan, fit_model, settings_to_fit, starting_network

    tell_what_was_left_out(cohort)
    if device == "cuda" and not torch.cuda.is_available():
        raise UnusableError("bad_option", "the device is set to cuda, but PyTorch finds no GPU")
    try:
        model = load_model(None if start_from in (None, "shipped") else Path(start_from or ""))
    except ModelFolderError as error:
        raise UnusableError("bad_option", str(error)) from None
    cohort = labelled_adults(cohort)
    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the work
    origin = {"credit": credit, "started_from": start_from and model.name}
    fitted = {}
    for setting, charts in settings_to_fit(Charts.of(cohort), cohort, errors.print).items():
        base = starting_network(model, setting, charts) if start_from else None
        with progress(f"Training ({setting})", 1000) as advance:
            plan = Plan(setting, architecture, base, epochs, seed, width, device)
            part = fit_model(charts, plan, lambda share: advance(round(1000 * share)))
        fitted[setting] = replace(part, provenance=part.provenance | origin)
        print(
            f"Trained the {setting} model on {charts.stays:,} stays. It alerts at"
            f" {part.policy['upper']:.2%}; the usual risk is {part.usual_risk:.2%}."
        )
    save_model(model := model.with_settings(fitted), out)
    print(
        f"Wrote {model.name} to {out}.\n"
        f"Measure it on other stays: python -m replay.run OTHER_DATA --model {out}"
    )


if __name__ == "__main__":
    app(prog_name="python -m model.train")
