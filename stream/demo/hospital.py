"""The demo's simulated hospital: a day and a half at once, then live on a fast clock for ever."""

import asyncio
import heapq
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from rich.console import Console
from rich.text import Text

from alerts.answers import Answer, ending_event
from alerts.record import Alert
from alerts.wording import HELD_BECAUSE
from chart.clock import HOUR_MS
from chart.events import AdtEvent, Event, NotSepsisEvent
from stream.board.access.gate import Gate
from stream.board.access.log import AccessLog
from stream.board.answering import AnswerService
from stream.board.queries.board import Board
from stream.board.server import board_application
from stream.demo.simulation import SimulatedPatient, simulate_ward, simulated_patients
from stream.demo.stores import FastStore, MemoryAnswers
from stream.engine.loading import open_engine
from stream.runtime.listening import listen
from stream.worker.processor import BatchProcessor

_BEDS = 8
_BAYS = 4
_PAST_HOURS = 36
_PAST_SECONDS_AN_HOUR = 0.1
_LIVE_SECONDS_AN_HOUR = 30
_TICK_SECONDS = 0.25
_LATER_STAY_HOURS = 40
_FALLS_ILL_AT_HOUR = {"5": _PAST_HOURS - 1, "8": _PAST_HOURS - 9}  # by bed
_GOES_UNOBSERVED = "7"
_STYLES = {"raised": "bold red", "escalated": "bold magenta", "cleared": "green", "held": "yellow"}


class DemoHospital:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._store = FastStore()
        self._processor = BatchProcessor(open_engine(), self._store)
        self._start_ms = start_ms = self._store.current_as_of_ms() - _PAST_HOURS * HOUR_MS
        beds = [_bed(patient, start_ms) for patient in simulated_patients(_BEDS)]
        bays = [_bay(number, start_ms) for number in range(1, _BAYS + 1)]
        self._arrivals = heapq.merge(*beds, *bays, key=lambda arrival: arrival[0])
        self._next = next(self._arrivals)
        self._scored = 0
        self._paged: set[str] = set()

    def run_the_past(self) -> None:
        say = self._console.print
        say(
            f"A simulated ward of {_BEDS} beds for {_PAST_HOURS} hours, and a simulated emergency"
            f" department of {_BAYS}, where the patient in bed 2 has no fever. No real patients.\n"
        )
        for hour in range(1, _PAST_HOURS + 1):
            self._run_until(self._start_ms + hour * HOUR_MS)
            if self._console.is_terminal:
                time.sleep(_PAST_SECONDS_AN_HOUR)
        paged = len(self._paged)
        say(f"{self._scored} events scored; {paged} of {_BEDS + _BAYS} simulated patients alerted.")

    def serve(self, port: int) -> None:
        asyncio.run(self._serve(port))

    async def _serve(self, port: int) -> None:
        answers, clock = MemoryAnswers(), self._store.current_as_of_ms
        board = Board(self._store, answers, self._processor.engine, simulated_clock=clock)
        answering = AnswerService(board, answers, self._take_answers)
        application = board_application(board, answering, Gate(), AccessLog(lambda _: None))
        runner = await listen(application, "127.0.0.1", port, 0)
        self._console.print(
            f"\nIt goes on, an hour every {_LIVE_SECONDS_AN_HOUR} s, until Ctrl-C."
            f" Watch it at [bold]http://127.0.0.1:{runner.addresses[0][1]}/\n"
        )
        try:
            while True:
                self._run_until(clock())
                await asyncio.sleep(_TICK_SECONDS)
                gain_ms = _TICK_SECONDS * (HOUR_MS / _LIVE_SECONDS_AN_HOUR - 1000)
                self._store.ahead_ms += round(gain_ms)
        finally:
            await runner.cleanup()

    async def _take_answers(self, answers: list[Answer]) -> None:
        self._process([(e.time_ms, e) for answer in answers if (e := ending_event(answer))])

    def _run_until(self, time_ms: int) -> None:
        arrivals = []
        while self._next[0] < time_ms:
            arrivals.append(self._next)
            self._next = next(self._arrivals)
        self._process(arrivals)

    def _process(self, arrivals: Sequence[tuple[int, Event | NotSepsisEvent]]) -> None:
        for received_ms, event in arrivals:
            event.received_ms = received_ms
            result, _ = self._processor.process([event])
            self._scored += 1
            for alert in result.alerts:
                self._paged.add(alert.encounter_id)
                self._console.print(_show(alert))


def _bed(patient: SimulatedPatient, start_ms: int) -> Iterator[tuple[int, Event]]:
    """One stay after another. Of the later patients, every fifth falls ill and recovers."""
    number = int(patient.bed)
    hours = observed_hours = _PAST_HOURS + 12 + 2 * number
    patient = replace(patient, ward="Simulated ward", setting="ward")
    patient = replace(patient, is_treated=True, has_full_sets=True)
    if patient.bed in _FALLS_ILL_AT_HOUR:
        patient = replace(patient, falls_ill_at_hour=_FALLS_ILL_AT_HOUR[patient.bed], recovers=True)
    elif patient.bed == _GOES_UNOBSERVED:
        observed_hours = _PAST_HOURS - 6
    for serial in count(number, _BEDS):
        yield from simulate_ward([patient], start_ms, observed_hours, seed=serial)
        start_ms += hours * HOUR_MS
        yield start_ms, AdtEvent(patient.encounter_id, start_ms, "discharge")
        patient = replace(patient, encounter_id=f"SIM-{serial + _BEDS}", recovers=True)
        patient = replace(patient, falls_ill_at_hour=None if serial % 5 else number)
        hours = observed_hours = _LATER_STAY_HOURS


def _bay(number: int, start_ms: int) -> Iterator[tuple[int, Event]]:
    """Visits of some hours. One in seven arrives septic, and half of those with no fever."""
    start_ms += round((_PAST_HOURS - 1 - number / 2) * HOUR_MS)
    hours = 5 + number
    for serial in count(number, _BAYS):
        patient = SimulatedPatient(
            f"SIM-ED-{serial}",
            str(number),
            falls_ill_at_hour=-5 if serial % 7 == 2 else None,
            has_fever=serial % 2 == 1,
            has_full_sets=True,
            ward="Simulated ED",
            setting="emergency",
        )
        yield from simulate_ward([patient], start_ms, hours, seed=1000 + serial)
        start_ms += hours * HOUR_MS
        yield start_ms, AdtEvent(patient.encounter_id, start_ms, "discharge")


def _show(alert: Alert) -> Text:
    kind = "held" if alert.held and alert.kind != "cleared" else alert.kind
    heading = (
        f"{(alert.emitted_at or alert.time).astimezone():%H:%M}  {kind.upper()}",
        _STYLES[kind],
    )
    text = Text.assemble(heading, f"  {alert.summary}\n")
    if alert.held and kind == "held":
        return text.append(f"       Nobody is paged, because {HELD_BECAUSE[alert.held]}.\n", "dim")
    for reason in alert.contributors:
        share = f"{reason.share:4.0%}" if alert.source == "model" else " met"
        text.append(f"       {share}  {reason.text}, at {reason.time.astimezone():%H:%M}\n", "dim")
    return text
