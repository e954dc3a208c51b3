"""One limit on the memory that all unfinished frames and bodies hold together."""

import asyncio
from typing import cast

import structlog

log = structlog.get_logger(__name__)

MAX_UNFINISHED_BYTES = 64 * 1024 * 1024  # four of the largest messages


class MemoryBudget:
    """When it is spent, closes the connection that holds the most. Its sender will send again."""

    def __init__(self, limit: int = MAX_UNFINISHED_BYTES) -> None:
        self._limit = limit
        self._held: dict[asyncio.BaseTransport | None, int] = {}

    def hold(self, transport: asyncio.BaseTransport | None, size: int) -> None:
        """Note how much a connection holds now. It must end with a size of 0."""
        self._held.pop(transport, None)
        if not size or transport is None or transport.is_closing():
            return
        self._held[transport] = size
        while sum(self._held.values()) > self._limit:
            largest = max(self._held, key=self._held.__getitem__)
            del self._held[largest]
            cast(asyncio.Transport, largest).abort()
            log.warning("unfinished_message_dropped")
