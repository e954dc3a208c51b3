"""Carries pages to one receiver, and knows when to try again."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, NamedTuple

import aiohttp
import structlog

from bridge.paging.endpoints import REQUEST_SECONDS, proxy_for
from bridge.paging.oauth import NoTokenError, Tokens
from bridge.paging.pages import Page
from bridge.paging.receivers import Delivery, FhirServer, HttpReceiver, Post, webhook_body
from bridge.paging.store import PagerStore
from chart.clock import to_ms

log = structlog.get_logger(__name__)

MAX_BACKOFF_SECONDS = 30
MAX_RETRY_AFTER_SECONDS = 600
_BUSY = (429, 503)  # these speak of the whole receiver; any other status, of one page


class Result(NamedTuple):
    outcome: Literal["sent", "refused", "failed"]
    wait_seconds: float = 0


class Notifier(ABC):
    def __init__(self, name: str, at_once: int = 128) -> None:
        self.name = name
        # Retries have places of their own, so that they never stand before a new page.
        self.first_tries, self.retries = asyncio.Semaphore(at_once), asyncio.Semaphore(at_once)
        self._quiet_until = 0.0

    async def wait_until_welcome(self) -> None:
        while (seconds := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    @abstractmethod
    async def deliver(self, page: Page, tried: Sequence[str]) -> Result:
        """`tried` has the ids of the episode's calls that may have reached this receiver."""


class TrialNotifier(Notifier):
    def __init__(self, name: str, store: PagerStore) -> None:
        super().__init__(name)
        self._store = store

    async def deliver(self, page: Page, tried: Sequence[str]) -> Result:
        body = webhook_body(page, now := datetime.now(UTC))
        await asyncio.to_thread(self._store.record_trial, page.id, body, to_ms(now))
        log.info("would_have_sent", id=page.id, kind=page.kind)
        return Result("sent")


class HttpNotifier(Notifier):
    def __init__(
        self, name: str, receiver: HttpReceiver, http: aiohttp.ClientSession, store: PagerStore
    ) -> None:
        super().__init__(name)
        self._receiver, self._http, self._store = receiver, http, store
        oauth = receiver.oauth if isinstance(receiver, FhirServer) else None
        self._tokens = Tokens(oauth) if oauth else None
        self._throttles = 0  # in a row

    async def deliver(self, page: Page, tried: Sequence[str]) -> Result:
        delivery = Delivery(page, datetime.now(UTC), tried)
        if isinstance(self._receiver, FhirServer):
            names = page.alert.patient_id, page.alert.encounter_id
            known_ids = await asyncio.to_thread(self._store.known_ids, *names)
            delivery = delivery._replace(known_ids=known_ids)
        result = Result("sent")
        try:
            for post in self._receiver.posts(delivery):
                if (own := await self._post(post)).outcome == "failed":
                    return own
                result = own if own.outcome == "refused" else result
        except NoTokenError as error:
            log.warning(f"no_token_for_{self.name}", error=str(error))
            return Result("failed")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            log.warning(f"cannot_page_{self.name}", error=type(error).__name__)
            return Result("failed")
        self._throttles = 0
        return result

    async def _post(self, post: Post) -> Result:
        token = await self._tokens.current() if self._tokens else ""
        async with self._http.post(
            str(self._receiver.url),
            data=post.body,
            headers=post.headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            proxy=proxy_for(self._receiver.url),
            allow_redirects=False,  # a redirect could take a patient's data anywhere
        ) as response:
            if 200 <= response.status < 300:
                return Result("sent")
            if response.status in self._receiver.final_statuses:
                log.error(f"page_refused_by_{self.name}", status=response.status)
                return Result("refused")
            if response.status == 401 and self._tokens:
                self._tokens.note_refused(token)
            log.warning(f"cannot_page_{self.name}", status=response.status)
            return Result("failed", self._wait_after(response))

    def _wait_after(self, response: aiohttp.ClientResponse) -> float:
        seconds = retry_after_seconds(response.headers.get("Retry-After", ""), datetime.now(UTC))
        if response.status == 429 and not seconds and time.monotonic() >= self._quiet_until:
            seconds = self._receiver.throttled_seconds * 2 ** min(self._throttles, 2)
            self._throttles += 1
        if response.status in _BUSY:
            self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)
        return seconds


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
