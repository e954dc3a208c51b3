"""`make demo`: a simulated hospital through the real engine, in the terminal and on the board."""

import contextlib
import sys
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def demo(
    serve: Annotated[
        bool | None,
        typer.Option(help="Keep it running on the board. The default on a terminal."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="If it is taken, a free one is used.")
    ] = 6066,
) -> None:
    """Run simulated patients through the engine and print its alerts. Needs no Kafka or Redis."""
    with contextlib.suppress(KeyboardInterrupt):
        from stream.demo.hospital import DemoHospital

        hospital = DemoHospital()
        hospital.run_the_past()
        if sys.stdout.isatty() if serve is None else serve:
            hospital.serve(port)


if __name__ == "__main__":
    app()
