"""A limit on open connections that silent clients cannot use to shut others out."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, cast


class Connections:
    """When full, closes the connection that has gone longest without bringing a whole message."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: dict[asyncio.BaseTransport, tuple[bool, float]] = {}

    def __len__(self) -> int:
        return len(self._open)

    def guard(self, factory: Callable[[], asyncio.Protocol]) -> Callable[[], asyncio.Protocol]:
        return lambda: _Counted(self, factory())

    def note_message(self, transport: asyncio.BaseTransport | None) -> None:
        if transport is not None and transport in self._open:
            self._open[transport] = (True, time.monotonic())

    def add(self, transport: asyncio.BaseTransport) -> None:
        if len(self._open) >= self._limit:
            idlest = min(self._open, key=self._open.__getitem__)
            del self._open[idlest]
            cast(asyncio.Transport, idlest).abort()
        self._open[transport] = (False, time.monotonic())

    def discard(self, transport: asyncio.BaseTransport) -> None:
        self._open.pop(transport, None)


class _Counted(asyncio.Protocol):
    def __init__(self, connections: Connections, inner: asyncio.Protocol) -> None:
        self._connections, self._inner = connections, inner

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._connections.add(transport)
        self._inner.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self._transport)
        self._inner.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def eof_received(self) -> Any:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
