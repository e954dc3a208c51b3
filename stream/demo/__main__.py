"""`make demo`: a simulated ward through the real engine, in the terminal and on the ward board."""

import contextlib
import sys
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def demo(
    serve: Annotated[
        bool | None,
        typer.Option(help="Keep the ward running on the board. The default on a terminal."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="If it is taken, a free one is used.")
    ] = 6066,
) -> None:
    """Run a simulated ward through the engine and print its alerts. Needs no Kafka or Redis."""
    with contextlib.suppress(KeyboardInterrupt):
        from stream.demo.ward import DemoWard

        ward = DemoWard()
        ward.run_the_past()
        if sys.stdout.isatty() if serve is None else serve:
            ward.serve(port)


if __name__ == "__main__":
    app()
