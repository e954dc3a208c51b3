"""Calls to the stores, off the event loop that the board shares with the worker."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from stream.runtime.errors import StoreUnavailableError

_PATIENCE_SECONDS = 4
_T = TypeVar("_T")

# Not asyncio's own threads: however many people look, the worker must find one free.
_threads = ThreadPoolExecutor(2, "board")


async def ask(call: Callable[..., _T], *arguments: object) -> _T:
    """Make a quick call. Raises StoreUnavailableError if it fails or takes long."""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await asyncio.get_running_loop().run_in_executor(_threads, call, *arguments)
    except TimeoutError:
        raise StoreUnavailableError("TimeoutError") from None
