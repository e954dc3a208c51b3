"""The demo's simulated ward: a day and a half at once, then live on a fast clock for ever."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from rich.console import Console
from rich.text import Text

from alerts.record import Alert
from chart.clock import HOUR_MS
from chart.events import AdtEvent, Event
from stream.board.access.gate import Gate
from stream.board.answering import AnswerService
from stream.board.queries.board import Board
from stream.board.server import board_application
from stream.demo.simulation import SimulatedPatient, simulate_ward, simulated_patients
from stream.demo.stores import FastStore, MemoryAnswers
from stream.engine.loading import open_engine
from stream.runtime.listening import listen
from stream.worker.processor import BatchProcessor

_BEDS = 12
_PAST_HOURS = 36
_PAST_SECONDS_AN_HOUR = 0.1
_LIVE_SECONDS_AN_HOUR = 30
_TICK_SECONDS = 0.25
_LATER_STAY_HOURS = 40
_FALLS_ILL_WHILE_WATCHED = "5"
_GOES_UNOBSERVED = "11"
_STYLES = {"raised": "bold red", "escalated": "bold magenta", "cleared": "green"}


class DemoWard:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._store = FastStore()
        self._processor = BatchProcessor(open_engine(), self._store)
        self._start_ms = (self._store.current_as_of_ms() // HOUR_MS - _PAST_HOURS) * HOUR_MS
        beds = [_bed(patient, self._start_ms) for patient in simulated_patients(_BEDS)]
        self._arrivals = heapq.merge(*beds, key=lambda arrival: arrival[0])
        self._next = next(self._arrivals)
        self._scored = 0
        self._paged: set[str] = set()

    def run_the_past(self) -> None:
        say = self._console.print
        say(f"A simulated ward: {_BEDS} beds, {_PAST_HOURS} hours. No real patients.\n")
        for hour in range(1, _PAST_HOURS + 1):
            self._run_until(self._start_ms + hour * HOUR_MS)
            if self._console.is_terminal:
                time.sleep(_PAST_SECONDS_AN_HOUR)
        paged = len(self._paged)
        say(f"{self._scored} events scored; {paged} of {_BEDS} simulated patients alerted.")

    def serve(self, port: int) -> None:
        asyncio.run(self._serve(port))

    async def _serve(self, port: int) -> None:
        answers, clock = MemoryAnswers(), self._store.current_as_of_ms
        board = Board(self._store, answers, self._processor.engine, simulated_clock=clock)
        application = board_application(board, AnswerService(board, answers), Gate(None))
        runner = await listen(application, "127.0.0.1", port, 0)
        self._console.print(
            f"\nThe ward goes on, an hour every {_LIVE_SECONDS_AN_HOUR} s, until Ctrl-C."
            f" Watch it at [bold]http://127.0.0.1:{runner.addresses[0][1]}/\n"
        )
        try:
            while True:
                self._run_until(self._store.current_as_of_ms())
                await asyncio.sleep(_TICK_SECONDS)
                gain_ms = _TICK_SECONDS * (HOUR_MS / _LIVE_SECONDS_AN_HOUR - 1000)
                self._store.ahead_ms += round(gain_ms)
        finally:
            await runner.cleanup()

    def _run_until(self, time_ms: int) -> None:
        events = []
        while self._next[0] < time_ms:
            events.append(self._next[1])
            self._next = next(self._arrivals)
        if events:
            outcome, _ = self._processor.process(events)
            self._scored += len(events)
            for alert in outcome.alerts:
                self._paged.add(alert.encounter_id)
                self._console.print(_show(alert))


def _bed(patient: SimulatedPatient, start_ms: int) -> Iterator[tuple[int, Event]]:
    """One stay after another. Of the later patients, every fifth falls ill and recovers."""
    number = int(patient.bed)
    hours = observed_hours = _PAST_HOURS + 12 + 2 * number
    if patient.bed == _FALLS_ILL_WHILE_WATCHED:
        patient = replace(patient, falls_ill_at_hour=_PAST_HOURS - 3, recovers=True)
    elif patient.bed == _GOES_UNOBSERVED:
        observed_hours = _PAST_HOURS - 6
    for serial in count(number, _BEDS):
        yield from simulate_ward([patient], start_ms, observed_hours, seed=serial)
        start_ms += hours * HOUR_MS
        yield start_ms, AdtEvent(patient.encounter_id, start_ms, "discharge")
        falls_ill_at_hour = None if serial % 5 else number
        patient = SimulatedPatient(f"SIM-{serial + _BEDS}", patient.bed, falls_ill_at_hour, True)
        hours = observed_hours = _LATER_STAY_HOURS


def _show(alert: Alert) -> Text:
    heading = (f"{alert.time.astimezone():%H:%M}  {alert.kind.upper()}", _STYLES[alert.kind])
    text = Text.assemble(heading, f"  {alert.summary}\n")
    for reason in alert.contributors:
        line = f"       {reason.share:4.0%}  {reason.text}, at {reason.time.astimezone():%H:%M}\n"
        text.append(line, "dim")
    return text
