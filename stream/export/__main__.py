"""`python -m stream.export --out DIR`: the live system's past, as a cohort."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    out: Annotated[Path, typer.Option(help="The folder to write, or to add what is new to.")],
    shadow: Annotated[
        list[str] | None,
        typer.Option(help="Also export this shadow worker's alerts. Repeatable.", metavar="NAME"),
    ] = None,
) -> None:
    """Export the history, alerts and answers in Redis. `python -m replay.run DIR` reviews them."""
    from chart.errors import UnusableError
    from cohort.terminal import progress
    from stream.export.writing import export
    from stream.runtime.errors import CannotRunError, StoreUnavailableError
    from stream.runtime.settings import Settings, read_settings

    settings, shadows = read_settings(Settings), [*dict.fromkeys(shadow or ())]
    try:
        counts, *of_shadows = export(settings, out, shadows, progress)
    except StoreUnavailableError as error:
        sys.exit(f"Cannot read Redis, so nothing was added: {error}")
    except (UnusableError, CannotRunError, OSError) as error:
        sys.exit(f"Cannot export: {error}")
    print(f"Added {counts.events:,} events and {counts.alerts:,} alerts to {out}.")
    for name, own in zip(shadows, of_shadows, strict=True):
        print(f"Added {own.alerts:,} alerts of the shadow {name}.")
    if counts.gaps:
        print(
            f"Warning: {counts.gaps:,} stays had lost events before they could be exported."
            f" Export at least every {settings.discharged_days:g} days.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    app(prog_name="python -m stream.export")
