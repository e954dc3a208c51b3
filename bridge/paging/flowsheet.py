"""Sends each patient's current risk to an HL7 receiver, so that a flowsheet has it before an alert.

Nothing is queued: a risk that could not be sent is overtaken by the next one.
"""

import asyncio
import random

from alerts.site import fold_ward
from bridge.paging.metrics import Metrics
from bridge.paging.mllp import Hl7Notifier
from bridge.paging.oru import Report, risk_rows
from bridge.paging.routes import Routing
from chart.clock import HORIZON_HOURS, HOUR_MS, now_ms, to_datetime
from chart.contribution import Outcome
from chart.events import ADULT_AGE
from stream.runtime.worker_view import StoredStay, WorkerView

_FRESH_MS = HORIZON_HOURS * HOUR_MS
_MAX_FAILURES = 3  # in a row, after which the receiver is left alone until the next round


class Flowsheet:
    def __init__(
        self, notifier: Hl7Notifier, routing: Routing, worker: WorkerView, metrics: Metrics
    ) -> None:
        self._notifier, self._routing, self._worker = notifier, routing, worker
        self._metrics = metrics
        self._sent: set[str] = set()  # ids of reports that are still current

    async def run(self, minutes: float) -> None:
        while True:
            await self._send_changes()
            await asyncio.sleep(60 * minutes)

    async def _send_changes(self) -> None:
        reports = await asyncio.to_thread(self._current_reports)
        self._sent &= {report.id for report in reports}
        # In a new order each time, so that one which always fails cannot hold up the same others.
        failures = 0
        for report in random.sample(reports, len(reports)):
            if report.id not in self._sent and failures < _MAX_FAILURES:
                outcome = (await self._notifier.send(report)).outcome
                self._metrics.risks.labels(self._notifier.name, outcome).inc()
                failures = failures + 1 if outcome == "failed" else 0
                if not failures:
                    self._sent.add(report.id)

    def _current_reports(self) -> list[Report]:
        outcomes, name = self._worker.outcomes(), self._notifier.name
        return [
            report
            for stay in self._worker.open_stays()
            if name in self._routing.for_ward(fold_ward(stay.ward or ""))
            and stay.setting in outcomes
            and (report := _report(stay, outcomes[stay.setting]))
        ]


def _report(stay: StoredStay, outcome: Outcome) -> Report | None:
    is_child = stay.age is not None and stay.age < ADULT_AGE
    if is_child or stay.score is None or not stay.measured_ms:
        return None
    if now_ms() - stay.measured_ms > _FRESH_MS:
        return None
    rows = risk_rows(stay.score, outcome)
    report_id = f"risk {stay.encounter_id} {stay.measured_ms} {rows}"
    place, time = (stay.ward, stay.bed, stay.setting), to_datetime(stay.measured_ms)
    return Report(report_id, stay.encounter_id, stay.patient_id, *place, time, rows)
