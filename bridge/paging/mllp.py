"""Carries reports to an HL7 receiver, over one connection and one at a time, as MLLP expects."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import structlog

from bridge.hl7.mllp import END, START
from bridge.paging.endpoints import REQUEST_SECONDS
from bridge.paging.notifier import Notifier, Result
from bridge.paging.oru import Report, encode_oru, report_of
from bridge.paging.pages import Page
from bridge.paging.receivers import Hl7System
from bridge.paging.store import PagerStore

log = structlog.get_logger(__name__)

# AE blames the message, but it is also the answer for a patient whose admission is on its way.
_MAX_ERRORS = 8
_IDLE_SECONDS = 120
_MSA = re.compile(rb"[\r\n]MSA(\W)([AC][AER])\1 *(\w*)")
_BROKEN = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


class Hl7Notifier(Notifier):
    def __init__(self, name: str, receiver: Hl7System, store: PagerStore) -> None:
        super().__init__(name, at_once=1)
        self.receiver, self._store, self._tls = receiver, store, receiver.tls_context()
        self._turn = asyncio.Lock()
        self._connection: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._used_at = 0.0
        self._errors = Counter[str]()  # by report

    async def deliver(self, page: Page, tried: Sequence[str]) -> Result:
        report = report_of(page.alert, page.text(datetime.now(UTC)))
        if (result := await self.send(report)).outcome != "refused":
            self._errors.pop(report.id, None)
            return result
        self._errors[report.id] += 1
        if self._errors[report.id] < _MAX_ERRORS:
            return Result("failed")
        del self._errors[report.id]
        log.error(f"page_refused_by_{self.name}", control_id=report.control_id)
        return result

    async def send(self, report: Report) -> Result:
        known = await asyncio.to_thread(
            self._store.known_ids, report.patient_id, report.encounter_id
        )
        async with self._turn:
            message = encode_oru(report, known, self.receiver, datetime.now(UTC))
            try:
                code = await self._exchange(message, report.control_id.encode())
            except _BROKEN as error:
                log.warning(f"cannot_page_{self.name}", error=type(error).__name__)
                return Result("failed")
        if code.endswith("A"):
            return Result("sent")
        # The acknowledgement's own text may name the patient.
        log.warning(f"cannot_page_{self.name}", code=code, control_id=report.control_id)
        return Result("refused" if code.endswith("E") else "failed")

    async def _exchange(self, message: bytes, control_id: bytes) -> str:
        """The code of its acknowledgement. Without one, the connection is of no more use."""
        # A firewall may have dropped an idle connection in silence.
        is_idle = time.monotonic() - self._used_at > _IDLE_SECONDS
        if self._connection and (is_idle or self._connection[0].at_eof()):
            self.close()
        self._used_at = time.monotonic()
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                address = self.receiver.host, self.receiver.port
                self._connection = reader, writer = (
                    self._connection or await asyncio.open_connection(*address, ssl=self._tls)
                )
                writer.write(START + message + END + b"\r")
                while True:  # a second acknowledgement of the message before may come first
                    found = _MSA.search(await reader.readuntil(END))
                    # A receiver that could not read the message cannot quote its id.
                    if found and (found[3] == control_id or not (found[3] or found[2][1:] == b"A")):
                        return found[2].decode()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection:
            self._connection[1].transport.abort()
            self._connection = None
