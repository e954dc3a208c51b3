"""HL7 v2 over MLLP: frames in, acknowledgements out, in order."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import structlog

from bridge.budget import MemoryBudget
from bridge.connections import Connections
from bridge.hl7.ack import AckCode, acknowledge
from bridge.hl7.reader import read_message
from bridge.ingest import Ingester, IngestOutcome
from bridge.settings import BridgeSettings
from bridge.site import Site
from chart.clock import now_ms
from chart.errors import UnusableError

log = structlog.get_logger(__name__)

START, END = b"\x0b", b"\x1c"

_HEADER_BYTES = 8192
_READ_BYTES = 1 << 16
# The message's content is not at fault, or was never looked at.
_REJECTED = frozenset(
    {"not_hl7", "batch", "too_large", "internal", "no_type", "unsupported_processing"}
)


class Frame(NamedTuple):
    content: bytes  # only its beginning, if oversize
    oversize: bool


class Framer:
    """Cuts a byte stream into frames, passing over whatever lies between them."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._content: bytearray | None = None
        self._oversize = False

    @property
    def inside_frame(self) -> bool:
        return self._content is not None

    @property
    def size(self) -> int:
        return len(self._content or b"")

    def feed(self, data: bytes) -> Iterator[Frame]:
        *closed, rest = data.split(END)
        for part in closed:
            self._add(part)
            if self._content is not None:
                yield Frame(bytes(self._content), self._oversize)
                self._content = None
        self._add(rest)

    def _add(self, part: bytes) -> None:
        # A sender that gives a frame up starts again. A lone start byte in a note is only text.
        start = part.rfind(START + b"MSH")
        if start < 0 and self._content is None:
            start = part.find(START)
        if start >= 0:
            self._content, self._oversize, part = bytearray(), False, part[start + 1 :]
        if self._content is None or self._oversize:
            return
        self._content += part
        if len(self._content) > self._max_bytes:
            self._oversize = True
            del self._content[_HEADER_BYTES:]


class MllpServer:
    def __init__(
        self, settings: BridgeSettings, site: Site, ingester: Ingester, budget: MemoryBudget
    ) -> None:
        self.connections = Connections(settings.bridge_max_connections)
        self._settings, self._site, self._ingester = settings, site, ingester
        self._budget = budget

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._converse)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Cancellation comes at shutdown; what was not acknowledged will be sent again.
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            if not self._is_allowed(writer):
                log.warning("mllp_peer_not_allowed")
                return
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            try:
                await self._answer_frames(reader, writer)
            finally:
                self._budget.hold(writer.transport, 0)

    async def _answer_frames(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        framer, patience = Framer(self._settings.bridge_max_bytes), None
        opening = True
        while True:
            async with asyncio.timeout_at(patience):
                data = await reader.read(_READ_BYTES)
            # A web page can make a browser post anything to a loopback port.
            if not data or (opening and data.startswith(b"POST ")):
                return
            opening = False
            for frame in framer.feed(data):
                patience = None
                self._budget.hold(writer.transport, 0)
                self.connections.note_message(writer.transport)
                if (answer := await self._answer(frame)) is None:
                    return
                writer.write(START + answer + END + b"\r")
                async with asyncio.timeout(self._settings.bridge_read_seconds):
                    await writer.drain()
                del frame  # or an idle connection would keep its last message in memory
            self._budget.hold(writer.transport, framer.size)
            if framer.inside_frame and patience is None:
                patience = asyncio.get_running_loop().time() + self._settings.bridge_read_seconds

    def _is_allowed(self, writer: asyncio.StreamWriter) -> bool:
        if not self._settings.mllp_allow:
            return True
        peer = writer.get_extra_info("peername")
        return bool(peer) and any(
            ipaddress.ip_address(peer[0]) in network for network in self._settings.mllp_allow
        )

    async def _answer(self, frame: Frame) -> bytes | None:
        """None in an outage. Engines such as Mirth take any ACK as final, but retry without one."""
        if frame.oversize:
            detail = f"a message may have {self._settings.bridge_max_bytes} bytes at most"
            outcome = self._ingester.count(
                "hl7", IngestOutcome(refusal=UnusableError("too_large", detail))
            )
        else:
            read = partial(read_message, frame.content, self._site, now_ms())
            outcome = await self._ingester.take("hl7", len(frame.content), read)
        if outcome.refusal and outcome.refusal.reason == "unavailable":
            return None
        code: AckCode = "AE" if outcome.failed else "AA"
        if outcome.refusal and outcome.refusal.reason in _REJECTED:
            code = "AR"
        return acknowledge(frame.content, code, outcome.problems)
