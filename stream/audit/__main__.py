"""`python -m stream.audit ENCOUNTER_ID`: reproduces an encounter's risks and alerts."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def audit(
    encounter_id: str,
    model: Annotated[
        list[Path] | None,
        typer.Option(help="A model folder that scored this stay, beside SEPSIS_MODEL. Repeatable."),
    ] = None,
    policy: Annotated[
        list[Path] | None,
        typer.Option(help="A policy file that held during it, beside SEPSIS_POLICY. Repeatable."),
    ] = None,
) -> None:
    """Score an encounter's stored history again, in arrival order, and compare the results.

    Prints a JSON line for each event. Exits with 1 if anything differs from what is stored.
    """
    import msgspec

    from alerts.site import read_site_policy
    from stream.audit.reproduction import reproduce
    from stream.engine.loading import open_engine
    from stream.runtime.errors import CannotRunError, StoreUnavailableError
    from stream.runtime.settings import Settings, read_settings
    from stream.store.redis import RedisStore

    settings = read_settings(Settings)
    try:
        sites = [read_site_policy(path) for path in [settings.policy, *(policy or ())]]
        store = RedisStore(settings)
        store.check()
        stored = store.load([encounter_id]).get(encounter_id)
        if stored is None or not stored.entries:
            raise ValueError("no history is stored under that id; it may have expired")
        engines = [open_engine(folder, "cpu") for folder in [settings.model, *(model or ())]]
        merged = store.load(stored.state.merged_ids).values()
        result = reproduce(stored.entries, engines, sites, merged)
    except StoreUnavailableError as error:
        sys.exit(f"Cannot read Redis: {error}")
    except (ValueError, CannotRunError) as error:
        sys.exit(f"Cannot audit: {error}")
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(result.steps))
    print(
        f"{len(result.steps)} events: {result.differing_risks} risks and"
        f" {result.differing_alerts} of {result.stored_alerts} alerts differ from what is stored.",
        file=sys.stderr,
    )
    if count := result.inherited_alerts:
        print(f"An earlier release decided {count} more, shown as stored.", file=sys.stderr)
    if count := stored.entries[0].first:
        print(f"Its first {count} events have expired, so results may differ.", file=sys.stderr)
    raise typer.Exit(1 if result.differing_risks or result.differing_alerts else 0)


if __name__ == "__main__":
    app()
