"""`python -m replay.download`: fetch the PhysioNet 2019 data from its publisher."""

from pathlib import Path
from typing import Annotated

import typer

PUBLISHER = "https://physionet.org/files/challenge-2019/1.0.0/training/"

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    folder: Annotated[Path, typer.Argument(help="Where to put it.")],
    source: Annotated[str, typer.Option(help="A mirror's address.", metavar="URL")] = PUBLISHER,
) -> None:
    """Download the 40,336 stays of the PhysioNet 2019 challenge. Run it again to resume."""
    import asyncio

    from replay.fetch import DownloadError, fetch_stays

    try:
        fetched, stays = asyncio.run(fetch_stays(source, folder))
    except (DownloadError, OSError) as error:
        raise SystemExit(f"Error: {error}. Run the command again to resume.") from None
    print(f"{folder} holds {stays:,} stays, {fetched:,} of them new.")
    print("Credit: Reyna et al., PhysioNet/CinC Challenge 2019 v1.0.0, doi:10.13026/v64v-d857.")


if __name__ == "__main__":
    app(prog_name="python -m replay.download")
