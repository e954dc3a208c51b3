"""The bridge's commands. Each imports what it needs itself, so that --help is quick."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Connects a hospital: HL7 v2 and FHIR in, pages out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SiteOption = Annotated[
    Path | None,
    typer.Option(
        "--site",
        envvar="SEPSIS_SITE",
        metavar="FILE",
        help="The site file: each sender's local codes, default units and time zone.",
    ),
]
ZoneOption = Annotated[
    str | None,
    typer.Option(
        "--time-zone",
        metavar="ZONE",
        help="The zone of times that have no offset, such as Europe/London.",
    ),
]


@app.command()
def convert(
    files: Annotated[
        list[Path],
        typer.Argument(help="HL7 v2, FHIR JSON or NDJSON, plain or gzipped; - is standard input."),
    ],
    site: SiteOption = None,
    time_zone: ZoneOption = None,
    sender: Annotated[str, typer.Option(help="The site file's sender for FHIR files.")] = "",
) -> None:
    """Print the events that files amount to, as JSON Lines, and then what was left out."""
    from bridge.convert import Converter
    from bridge.site import read_site

    known = read_site(site, time_zone)
    if sender and sender.lower() not in known.senders:
        raise typer.BadParameter("the site file lists no such sender", param_hint="--sender")
    converter = Converter(known, sys.stdout.buffer, sender.lower())
    converter.convert_all(files)
    sys.stdout.buffer.flush()
    typer.echo(converter.report(), err=True)
    raise typer.Exit(1 if converter.unreadable else 0)


@app.command()
def serve(
    site: SiteOption = None,
    time_zone: ZoneOption = None,
    host: Annotated[
        str | None, typer.Option(help="The address to bind. [default: 127.0.0.1]")
    ] = None,
    mllp_port: Annotated[int | None, typer.Option(help="For HL7 v2. [default: 2575]")] = None,
    http_port: Annotated[
        int | None, typer.Option(help="For FHIR, health and metrics. [default: 8080]")
    ] = None,
) -> None:
    """Take HL7 v2 over MLLP and FHIR over HTTP, and publish their events to Kafka.

    Kafka, Redis, TLS and the token are set by SEPSIS_* variables: see docs/integration.md.
    """
    from bridge.serve import serve_feeds
    from bridge.settings import BridgeSettings, read_with_options
    from bridge.site import read_site
    from stream.runtime.startup import run_until_stopped

    options = {"bridge_host": host, "mllp_port": mllp_port, "bridge_port": http_port}
    settings = read_with_options(BridgeSettings, options)
    run_until_stopped(partial(serve_feeds, settings, read_site(site, time_zone)))


@app.command()
def page(
    receivers: Annotated[
        Path | None,
        typer.Option(
            envvar="SEPSIS_RECEIVERS",
            metavar="FILE",
            help="Receivers and routes. Without it nobody is paged: a silent trial.",
        ),
    ] = None,
    http_port: Annotated[
        int | None, typer.Option(help="For answers, health and metrics. [default: 8081]")
    ] = None,
) -> None:
    """Deliver alerts to paging systems: see docs/paging.md."""
    from bridge.paging.routes import read_routes
    from bridge.paging.service import deliver_pages
    from bridge.settings import PagerSettings, read_with_options
    from stream.runtime.startup import run_until_stopped

    settings = read_with_options(PagerSettings, {"pager_port": http_port})
    run_until_stopped(partial(deliver_pages, settings, read_routes(receivers)))


@app.command()
def trial() -> None:
    """Print what the silent trial would have sent, as JSON Lines."""
    from bridge.paging.store import print_trial
    from stream.runtime.settings import Settings, read_settings

    print_trial(read_settings(Settings))


@app.command()
def erase(
    patient: Annotated[
        list[str] | None, typer.Argument(help="The patient's id, as the board shows it.")
    ] = None,
    encounter: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Or one of their encounters.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    even_if_unknown: Annotated[
        bool, typer.Option("--even-if-unknown", help="For an id that only Kafka still has.")
    ] = False,
    wait: Annotated[float, typer.Option(help="Seconds to wait for the services.")] = 120,
) -> None:
    """Remove a patient from every service, for good: see docs/erasure.md."""
    from bridge.erasure.command import erase_patient
    from stream.runtime.settings import Settings, read_settings

    if not (patient or encounter):
        raise typer.BadParameter("give a patient's id, or --encounter")

    def confirm() -> None:
        if not yes:
            typer.confirm("Erase these? It cannot be undone", abort=True)

    settings = read_settings(Settings)
    erase_patient(
        settings, {*(patient or ())}, {*(encounter or ())}, even_if_unknown, confirm, wait
    )


def main() -> None:
    try:
        app(prog_name="python -m bridge")
    except ValueError as error:
        from chart.codemap import SiteFileError

        if not isinstance(error, SiteFileError):
            raise
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
