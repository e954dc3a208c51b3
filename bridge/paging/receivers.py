"""The kinds of receiver: their keys in the receivers file, and the requests that they get."""

import base64
import binascii
import hmac
import os
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import urlencode

import msgspec
from pydantic import AfterValidator, FilePath, HttpUrl, model_validator

from bridge.facts import Id
from bridge.paging.fhir import transaction
from bridge.paging.pages import Page, PageKind, digest
from chart.codemap import Table
from stream.runtime.listening import is_loopback

_MIN_SECRET_BYTES = 16
_MAX_SUMMARY = 1000  # PagerDuty takes 1,024 characters, and the reference follows it
_ROUTING_KEY_LENGTH = 32
_LOCAL_BOARD = "http://127.0.0.1:6066"
_ALERT_KINDS: tuple[PageKind, ...] = ("raised", "escalated", "cleared")


class Delivery(NamedTuple):
    page: Page
    now: datetime
    tried: Sequence[str] = ()  # ids of the episode's calls that may have reached this receiver
    known_ids: Sequence[Id] = ()  # all that the bridge has for the patient and the visit


class Post(NamedTuple):
    body: bytes
    headers: dict[str, str]


def _check_is_set(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        # The name is not quoted: it may be the secret itself, put here by mistake.
        raise ValueError("must name an environment variable that is set, to one line of ASCII")
    return name


Secret = Annotated[str, AfterValidator(_check_is_set)]


def _secret(name: str) -> str:
    return os.environ[name].strip()


def reference_to(page_id: str) -> str:
    """What an answer that comes back is matched by. It is short enough for a page's title."""
    return digest(page_id)[:12]


def webhook_body(page: Page, now: datetime, link: str | None = None) -> bytes:
    """The alert as it is on its topic. A reminder has its own id and kind, and names its alert."""
    own = {"id": page.id, "kind": page.kind, "alert_id": page.alert.id, "summary": page.text(now)}
    return msgspec.json.encode(msgspec.to_builtins(page.alert) | own | {"url": link})


class Trial:
    """Stands in for every receiver while none is configured."""

    takes: ClassVar[tuple[PageKind, ...]] = (*_ALERT_KINDS, "reminder")


class _Remote(Table):
    final_statuses: ClassVar[tuple[int, ...]] = ()  # after which a request must not be repeated
    throttled_seconds: ClassVar[float] = 0  # the first pause after a 429 that names none
    url: HttpUrl
    allow_http: bool = False
    board_url: HttpUrl | None = None

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if self.url.scheme == "http" and not (self._is_local or self.allow_http):
            raise ValueError("the url must be https, unless allow_http = true")
        if self.url.username:
            raise ValueError("the url must hold no credentials")
        return self

    @property
    def _is_local(self) -> bool:
        return is_loopback((self.url.host or "").strip("[]"))

    def link(self, **query: str) -> str | None:
        """To the patient's page. The board's default address is of use only on this machine."""
        board = str(self.board_url or (_LOCAL_BOARD if self._is_local else "")).rstrip("/")
        return f"{board}/patient?{urlencode(query)}" if board else None


class Webhook(_Remote):
    """JSON, signed as the Standard Webhooks specification says."""

    takes: ClassVar[tuple[PageKind, ...]] = (*_ALERT_KINDS, "reminder")
    type: Literal["webhook"]
    secret_env: Secret

    @model_validator(mode="after")
    def _check_secret(self) -> Self:
        try:
            enough = len(self._key()) >= _MIN_SECRET_BYTES
        except binascii.Error:
            enough = False
        if not enough:
            raise ValueError(
                "the secret must be base64 of 16 bytes or more: openssl rand -base64 32"
            )
        return self

    def _key(self) -> bytes:
        return base64.b64decode(_secret(self.secret_env).removeprefix("whsec_"), validate=True)

    def signature(self, message_id: str, timestamp: str, body: bytes) -> str:
        signed = f"{message_id}.{timestamp}.".encode(errors="replace") + body
        return f"v1,{base64.b64encode(hmac.digest(self._key(), signed, 'sha256')).decode()}"

    def posts(self, delivery: Delivery) -> list[Post]:
        page, sent = delivery.page, str(int(delivery.now.timestamp()))
        body = webhook_body(page, delivery.now, self.link(id=page.alert.encounter_id))
        headers = {
            "Content-Type": "application/json",
            "webhook-id": page.id,
            "webhook-timestamp": sent,
            "webhook-signature": self.signature(page.id, sent, body),
        }
        return [Post(body, headers)]


class PagerDuty(_Remote):
    """Events API v2. Each call has its own key: a trigger on an acknowledged one wakes nobody."""

    takes: ClassVar[tuple[PageKind, ...]] = (*_ALERT_KINDS, "reminder", "acknowledged")
    final_statuses: ClassVar[tuple[int, ...]] = (400,)
    throttled_seconds: ClassVar[float] = 60
    type: Literal["pagerduty"]
    url: HttpUrl = HttpUrl("https://events.pagerduty.com/v2/enqueue")
    routing_key_env: Secret
    webhook_secret_env: Secret | None = None
    send_identifiers: bool = False

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if len(_secret(self.routing_key_env)) != _ROUTING_KEY_LENGTH:
            raise ValueError(f"the routing key must have {_ROUTING_KEY_LENGTH} characters")
        return self

    def signature(self, body: bytes) -> str | None:
        """Of a webhook that PagerDuty sends to us."""
        if self.webhook_secret_env is None:
            return None
        return f"v1={hmac.digest(_secret(self.webhook_secret_env).encode(), body, 'sha256').hex()}"

    def posts(self, delivery: Delivery) -> list[Post]:
        page, alert = delivery.page, delivery.page.alert
        if not page.calls_someone:
            action = "resolve" if page.kind == "cleared" else "acknowledge"
            return [self._event(action, page_id) for page_id in delivery.tried]
        query = (
            {"id": alert.encounter_id} if self.send_identifiers else {"episode": alert.episode_id}
        )
        link = self.link(**query)
        links = {"links": [{"href": link, "text": "The patient's page"}]} if link else {}
        return [self._event("trigger", page.id, payload=self._payload(page, delivery.now), **links)]

    def _event(self, action: str, page_id: str, **rest: Any) -> Post:
        event = {
            "routing_key": _secret(self.routing_key_env),
            "event_action": action,
            "dedup_key": f"sepsis-{digest(page_id)}",
        }
        return Post(msgspec.json.encode(event | rest), {"Content-Type": "application/json"})

    def _payload(self, page: Page, now: datetime) -> dict[str, Any]:
        alert = page.alert
        details = {
            "kind": page.kind,
            "alert_id": alert.id,
            "source": alert.source,
            "risk": alert.risk if alert.source == "model" else None,
            "bed": alert.bed,
        }
        if self.send_identifiers:
            details |= {"patient_id": alert.patient_id, "encounter_id": alert.encounter_id}
        # An incident that was made from an event may come back without that event's key.
        reference = f" [sepsis-{reference_to(page.id)}]" if self.webhook_secret_env else ""
        payload = {
            "summary": page.text(now)[:_MAX_SUMMARY] + reference,
            "source": "bedside-sepsis",
            "severity": "critical",
            "timestamp": alert.time,
            "class": "sepsis risk",
            "custom_details": details,
        }
        return payload | {"group": alert.ward} if alert.ward else payload


class FhirServer(_Remote):
    """A record in the chart. Storing it pages nobody, so it gets no reminders."""

    takes: ClassVar[tuple[PageKind, ...]] = _ALERT_KINDS
    type: Literal["fhir"]
    token_env: Secret | None = None
    token_file: FilePath | None = None  # read for each request, so that it can be renewed

    def posts(self, delivery: Delivery) -> list[Post]:
        headers = {"Content-Type": "application/fhir+json", "Accept": "application/fhir+json"}
        if self.token_file:
            headers["Authorization"] = f"Bearer {self.token_file.read_text('utf-8-sig').strip()}"
        elif self.token_env:
            headers["Authorization"] = f"Bearer {_secret(self.token_env)}"
        alert, base = delivery.page.alert, str(self.url).rstrip("/")
        # A resource's id means something only on the server that gave it.
        own = [i for i in delivery.known_ids if i.logical and i.universal.rstrip("/") in (base, "")]
        bundle = transaction(alert, delivery.page.began or alert.time, own)
        return [Post(msgspec.json.encode(bundle), headers)]


Remote = Webhook | PagerDuty | FhirServer
