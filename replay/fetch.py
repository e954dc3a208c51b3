"""Copies the PhysioNet 2019 files, one for each stay, from a server that lists its folders."""

import asyncio
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import aiohttp

from cohort.terminal import progress

SETS = ("training_setA", "training_setB")
CONNECTIONS = 8
ATTEMPTS = 4
MAX_BYTES = 32 * 1024 * 1024

_LINK = re.compile(rb'href="(?:[^"]*/)?(p\d{6}\.psv)"')
_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=20, sock_read=60)


class DownloadError(Exception):
    pass


async def fetch_stays(source: str, folder: Path) -> tuple[int, int]:
    """Fetch the files that are missing. Returns their number, and the number listed."""
    source = source.rstrip("/")
    async with aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session:
        listed = []
        for name in SETS:
            files = sorted(set(_LINK.findall(await _get(session, f"{source}/{name}/"))))
            if not files:
                raise DownloadError(f"{source}/{name}/ lists no .psv files")
            listed += [f"{name}/{file.decode()}" for file in files]
            (folder / name).mkdir(parents=True, exist_ok=True)
        missing = [name for name in listed if not (folder / name).exists()]

        async def copy(names: Iterator[str], advance: Callable[[int], None]) -> None:
            for name in names:
                _save(await _get(session, f"{source}/{name}"), folder / name)
                advance(1)

        with progress("Downloading", len(missing)) as advance:
            queue = iter(missing)
            try:
                async with asyncio.TaskGroup() as tasks:
                    for _ in range(CONNECTIONS):
                        tasks.create_task(copy(queue, advance))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
    return len(missing), len(listed)


async def _get(session: aiohttp.ClientSession, url: str) -> bytes:
    for attempt in range(ATTEMPTS):
        await asyncio.sleep(attempt**2 / 2)
        try:
            async with session.get(url) as response:
                if response.ok:
                    return await _read(response)
                cause = f"the server answered {response.status}"
                if response.status < 500 and response.status != 429:
                    break
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"no whole answer ({type(error).__name__})"
    raise DownloadError(f"{url}: {cause}")


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for part in response.content.iter_any():
        body += part
        if len(body) > MAX_BYTES:
            raise DownloadError(f"{response.url} is over {MAX_BYTES >> 20} MiB")
    return bytes(body)


def _save(body: bytes, path: Path) -> None:
    """Whole or not at all, since a file that exists is never fetched again."""
    if b"|SepsisLabel" not in body.partition(b"\n")[0]:
        raise DownloadError(f"what the server sent for {path.name} is not a PhysioNet 2019 file")
    partial = path.with_suffix(".part")
    partial.write_bytes(body)
    partial.replace(path)
