"""`make demo`: a simulated ward through the real engine, with its alerts in the terminal."""

import time
from itertools import groupby

from rich.console import Console
from rich.text import Text

from alerts.record import Alert
from chart.clock import HOUR_MS, now_ms
from stream.keeper import Keeper
from stream.loading import open_engine
from stream.memory_store import MemoryStore
from stream.simulation import simulate_ward, simulated_patients

_BEDS = 12
_HOURS = 36
_SECONDS_AN_HOUR = 0.2
_STYLES = {"raised": "bold red", "escalated": "bold magenta", "cleared": "green"}


def main() -> None:
    console = Console(highlight=False, soft_wrap=True)
    console.print(f"A simulated ward: {_BEDS} beds, {_HOURS} hours. No real patients.\n")
    keeper = Keeper(open_engine(), MemoryStore())
    start_ms = (now_ms() // HOUR_MS - _HOURS - 1) * HOUR_MS
    arrivals = simulate_ward(simulated_patients(_BEDS), start_ms, _HOURS)
    alerts: list[Alert] = []
    for _, hour in groupby(arrivals, key=lambda arrival: arrival[0] // HOUR_MS):
        outcome, _ = keeper.keep([event for _, event in hour])
        alerts += outcome.alerts
        for alert in outcome.alerts:
            console.print(_show(alert))
        if console.is_terminal:
            time.sleep(_SECONDS_AN_HOUR)
    paged = len({alert.encounter_id for alert in alerts})
    console.print(f"{len(arrivals)} events scored; {paged} of {_BEDS} simulated patients alerted.")


def _show(alert: Alert) -> Text:
    heading = (f"{alert.time:%H:%M}  {alert.kind.upper()}", _STYLES[alert.kind])
    text = Text.assemble(heading, f"  {alert.summary}\n")
    for reason in alert.contributors:
        text.append(f"       {reason.share:4.0%}  {reason.text}, at {reason.time:%H:%M}\n", "dim")
    return text


if __name__ == "__main__":
    main()
