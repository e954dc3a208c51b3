"""`python -m replay.feed`: publish a cohort to Kafka, its times shifted to the present."""

from typing import Annotated

import typer

from cohort import read_cohort
from cohort.options import DataArgument, ReadOptions, reads_cohort

_SLOWEST = 0.01

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
@reads_cohort
def main(
    data: DataArgument,
    reading: ReadOptions,
    speed: Annotated[
        float,
        typer.Option(help="1 is real time, 3600 an hour each second, and 0 as fast as possible."),
    ] = 0,
    prefix: Annotated[
        str, typer.Option(help="Put before each encounter's id, to keep two feeds apart.")
    ] = "",
) -> None:
    """Publish a cohort to the Kafka at SEPSIS_KAFKA, its times shifted to the present."""
    if not (speed == 0 or speed >= _SLOWEST):
        raise typer.BadParameter(f"must be 0, or at least {_SLOWEST}", param_hint="--speed")

    import asyncio
    import logging

    from chart.clock import DAY_MS, now_ms
    from cohort.terminal import errors, progress, tell_what_was_left_out
    from replay.publish import publish
    from replay.schedule import MAX_LAG_MS, plan
    from stream.runtime.settings import Settings, read_settings

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # a failure is told once, below
    settings = read_settings(Settings)
    cohort = read_cohort(data, reading)
    tell_what_was_left_out(cohort)
    schedule = plan(cohort, speed, now_ms())
    days = MAX_LAG_MS // DAY_MS
    if schedule.aligned:
        errors.print(
            f"The cohort spans over {days} days, so its stays are moved to start together."
        )
    if schedule.too_long:
        errors.print(f"Stays left out for lasting over {days} days: {schedule.too_long:,}.")
    with progress("Publishing", len(schedule.rows)) as advance:
        asyncio.run(publish(cohort, schedule, settings, prefix, advance))
    stays = len(cohort.stays) - schedule.too_long
    print(
        f"Published {len(schedule.rows):,} events of {stays:,} stays to {settings.topic('vitals')}."
    )


if __name__ == "__main__":
    app(prog_name="python -m replay.feed")
