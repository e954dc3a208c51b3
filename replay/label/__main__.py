"""`python -m replay.label`: which stays had sepsis, since when, and on what evidence."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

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
    out: Annotated[Path, typer.Option(help="The CSV to write: a row for each stay.")],
    sofa: Annotated[
        Path | None, typer.Option(help="Also write each stay's hourly SOFA to this CSV.")
    ] = None,
) -> None:
    """Find sepsis and its onset from readings, cultures and antibiotics."""
    for path in filter(None, (out, sofa)):  # before a long reading, not after it
        if path.is_dir() or path.resolve() == data.resolve() or (path is sofa and path == out):
            raise UnusableError("bad_option", f"{path} is a folder, or a file that is in use here")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    cohort = read_cohort(data, replace(reading, definition=reading.definition or "sepsis3"))

    from cohort.codes import Codes
    from cohort.terminal import errors, tell_what_was_left_out
    from replay.label.tables import write_labels, write_sofa

    tell_what_was_left_out(cohort)
    zone = Codes(reading).zone
    write_labels(out, cohort, zone)
    if sofa:
        write_sofa(sofa, cohort, zone)
    errors.print(f"Wrote {out}. Give it to replay.run with --onsets.")


if __name__ == "__main__":
    app(prog_name="python -m replay.label")
