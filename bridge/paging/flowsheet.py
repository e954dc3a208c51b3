"""Sends each patient's current risk to an HL7 receiver, so that a flowsheet has it before an alert.

Nothing is queued: a risk that could not be sent is overtaken by the next one.
"""

import asyncio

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
_RETRY_SECONDS = 30


class Flowsheet:
    def __init__(
        self, notifier: Hl7Notifier, routing: Routing, worker: WorkerView, metrics: Metrics
    ) -> None:
        self._notifier, self._routing, self._worker = notifier, routing, worker
        self._metrics = metrics
        self._sent: dict[str, str] = {}  # by encounter: the id of its last report

    async def run(self, minutes: float) -> None:
        while True:
            is_done = await self._send_changes()
            await asyncio.sleep(60 * minutes if is_done else min(60 * minutes, _RETRY_SECONDS))

    async def _send_changes(self) -> bool:
        name, reports = self._notifier.name, await asyncio.to_thread(self._current_reports)
        self._sent = {r.encounter_id: self._sent.get(r.encounter_id, "") for r in reports}
        # Those that failed last time come last, so that one of them cannot hold up the others.
        for report in sorted(reports, key=lambda each: self._sent[each.encounter_id] == "failed"):
            if self._sent[report.encounter_id] == report.id:
                continue
            outcome = (await self._notifier.send(report)).outcome
            self._metrics.risks.labels(name, outcome).inc()
            self._sent[report.encounter_id] = "failed" if outcome == "failed" else report.id
            if outcome == "failed":
                return False
        return True

    def _current_reports(self) -> list[Report]:
        outcomes, name = self._worker.outcomes(), self._notifier.name
        reports = (
            _report(each, outcomes[each.setting])
            for each in self._worker.open_stays()
            if each.setting in outcomes
            and name in self._routing.for_ward(fold_ward(each.ward or ""))
        )
        return [report for report in reports if report]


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
