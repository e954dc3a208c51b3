"""Carries pages to one receiver, and knows when to try again."""

import asyncio
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import structlog

from bridge.paging.pages import Page
from bridge.paging.receivers import Delivery, FhirServer, Remote, Trial, webhook_body
from bridge.paging.store import PagerStore
from chart.clock import to_ms

log = structlog.get_logger(__name__)

REQUEST_SECONDS = 10
MAX_BACKOFF_SECONDS = 30
MAX_RETRY_AFTER_SECONDS = 600
# Retries have few connections of their own, so that they never stand before a new page.
_MAX_FIRST_TRIES = 256
_MAX_RETRIES = 16
_BUSY = (429, 503)  # these speak of the whole receiver; any other status, of one page


class Result(NamedTuple):
    outcome: Literal["sent", "refused", "failed"]
    wait_seconds: float = 0


class Notifier:
    def __init__(
        self, name: str, receiver: Remote | Trial, http: aiohttp.ClientSession, store: PagerStore
    ) -> None:
        self.name = name
        self.first_tries = asyncio.Semaphore(_MAX_FIRST_TRIES)
        self.retries = asyncio.Semaphore(_MAX_RETRIES)
        self._receiver, self._http, self._store = receiver, http, store
        self._quiet_until = 0.0
        self._throttles = 0  # in a row

    async def wait_until_welcome(self) -> None:
        while (seconds := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def deliver(self, page: Page, tried: Sequence[str]) -> Result:
        receiver, now = self._receiver, datetime.now(UTC)
        if isinstance(receiver, Trial):
            body = webhook_body(page, now)
            await asyncio.to_thread(self._store.record_trial, page.id, body, to_ms(now))
            log.info("would_have_sent", id=page.id, kind=page.kind)
            return Result("sent")
        is_fhir = isinstance(receiver, FhirServer)
        known_ids = await asyncio.to_thread(self._store.known_ids, page.alert) if is_fhir else ()
        result = Result("sent")
        try:
            for body, headers in receiver.posts(Delivery(page, now, tried, known_ids)):
                async with self._http.post(
                    str(receiver.url),
                    data=body,
                    headers=headers,
                    proxy=_proxy(receiver),
                    allow_redirects=False,  # a redirect could take a patient's data anywhere
                ) as response:
                    if response.status in receiver.final_statuses:
                        log.error(f"page_refused_by_{self.name}", status=response.status)
                        result = Result("refused")
                    elif not 200 <= response.status < 300:
                        log.warning(f"cannot_page_{self.name}", status=response.status)
                        return Result("failed", self._wait_after(response, receiver))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            log.warning(f"cannot_page_{self.name}", error=type(error).__name__)
            return Result("failed")
        self._throttles = 0
        log.info(result.outcome, receiver=self.name, id=page.id, kind=page.kind)
        return result

    def _wait_after(self, response: aiohttp.ClientResponse, receiver: Remote) -> float:
        seconds = retry_after_seconds(response.headers.get("Retry-After", ""), datetime.now(UTC))
        if response.status == 429 and not seconds and time.monotonic() >= self._quiet_until:
            seconds = receiver.throttled_seconds * 2 ** min(self._throttles, 2)
            self._throttles += 1
        if response.status in _BUSY:
            self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)
        return seconds


def _proxy(receiver: Remote) -> str | None:
    """HTTPS_PROXY, less NO_PROXY. Plain HTTP never goes through a proxy, which could read it."""
    url = receiver.url
    if url.scheme != "https" or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = getproxies().get("https")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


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
