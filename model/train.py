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
    """Train a model on stays with known onsets. The same data and seed give the same model."""
    if find_spec("lightgbm") is None:
        raise UnusableError("no_lightgbm", "training needs LightGBM: pip install lightgbm")
    cohort = read_cohort(data, reading)

    import torch

    from cohort.terminal import progress, tell_what_was_left_out
    from model.folder import SHIPPED, Model, ModelFolderError, load_model, save_model
    from model.training.charts import Charts, labelled_adults
    from model.training.fit import Plan, fit_model

    tell_what_was_left_out(cohort)
    if device == "cuda" and not torch.cuda.is_available():
        raise UnusableError("bad_option", "the device is set to cuda, but PyTorch finds no GPU")
    base = None
    if start_from is not None:
        try:
            base = load_model(SHIPPED if start_from == "shipped" else Path(start_from))
        except ModelFolderError as error:
            raise UnusableError("bad_option", str(error)) from None
    plan = Plan(architecture, base.settings["ward"] if base else None, epochs, seed, width, device)
    charts = Charts.of(labelled_adults(cohort))
    out.mkdir(parents=True, exist_ok=True)  # fail now, not after the work
    with progress("Training", plan.stages) as advance:
        model = fit_model(charts, plan, lambda: advance(1))
    model = replace(
        model, provenance=model.provenance | {"credit": credit, "started_from": base and base.name}
    )
    save_model(whole := Model(dict.fromkeys(("emergency", "ward", "icu"), model)), out)
    print(
        f"Wrote {whole.name} to {out}, trained on {charts.stays:,} stays.\n"
        f"It alerts at {model.policy['upper']:.2%}; the usual risk is {model.usual_risk:.2%}.\n"
        f"Measure it on other stays: python -m replay.run OTHER_DATA --model {out}"
    )


if __name__ == "__main__":
    app(prog_name="python -m model.train")
