"""Carries pages to one receiver, and knows when to try again."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import aiohttp
import structlog

from bridge.paging.pages import Page
from bridge.paging.receivers import Remote, Trial, webhook_body
from bridge.paging.store import PagerStore
from chart.clock import to_ms

log = structlog.get_logger(__name__)

REQUEST_SECONDS = 10
MAX_IN_FLIGHT = 16
MAX_BACKOFF_SECONDS = 30
MAX_RETRY_AFTER_SECONDS = 600


class Notifier:
    def __init__(
        self, name: str, receiver: Remote | Trial, http: aiohttp.ClientSession, store: PagerStore
    ) -> None:
        self.name = name
        self.slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._receiver, self._http, self._store = receiver, http, store
        self._quiet_until = 0.0

    async def wait_until_welcome(self) -> None:
        """Retry-After speaks for the whole receiver, not for one page."""
        while (seconds := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def deliver(self, page: Page, tried: Sequence[str]) -> bool:
        now = datetime.now(UTC)
        if isinstance(self._receiver, Trial):
            body = webhook_body(page, now)
            await asyncio.to_thread(self._store.record_trial, page.id, body, to_ms(now))
            log.info("would_have_sent", id=page.id, kind=page.kind)
            return True
        try:
            for body, headers in self._receiver.requests(page, tried, now):
                # A redirect could take a patient's data anywhere.
                async with self._http.post(
                    str(self._receiver.url), data=body, headers=headers, allow_redirects=False
                ) as response:
                    if not 200 <= response.status < 300:
                        wait = retry_after_seconds(response.headers.get("Retry-After", ""), now)
                        self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
                        log.warning(f"cannot_page_{self.name}", status=response.status)
                        return False
        except (aiohttp.ClientError, OSError, ValueError) as error:
            log.warning(f"cannot_page_{self.name}", error=type(error).__name__)
            return False
        log.info("sent", receiver=self.name, id=page.id, kind=page.kind)
        return True


def new_session() -> aiohttp.ClientSession:
    # Notifiers limit themselves: a shared pool would let a dead receiver use it up.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def retry_after_seconds(header: str, now: datetime) -> float:
    try:
        if header.strip().isdecimal():
            return min(int(header), MAX_RETRY_AFTER_SECONDS)
        seconds = (parsedate_to_datetime(header) - now).total_seconds()
    except (ValueError, TypeError):
        return 0
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
