"""The kinds of receiver: their keys in the receivers file, and the requests that they get."""

import base64
import binascii
import hmac
import os
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import msgspec
from pydantic import AfterValidator, HttpUrl, model_validator
from xxhash import xxh3_128_hexdigest

from bridge.paging.fhir import transaction
from bridge.paging.pages import Page, PageKind
from chart.codemap import Table
from stream.runtime.listening import is_loopback

_MIN_SECRET_BYTES = 16
_MAX_SUMMARY = 1024
_ROUTING_KEY_LENGTH = 32
_ALERT_KINDS: tuple[PageKind, ...] = ("raised", "escalated", "cleared")


class Request(NamedTuple):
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


def webhook_body(page: Page, now: datetime) -> bytes:
    """The alert as it is on its topic. A reminder has its own id and kind, and names its alert."""
    fields = msgspec.to_builtins(page.alert)
    own = {"id": page.id, "kind": page.kind, "alert_id": page.alert.id, "summary": page.text(now)}
    return msgspec.json.encode(fields | own)


class Trial:
    """Stands in for every receiver while none is configured."""

    takes: ClassVar[tuple[PageKind, ...]] = (*_ALERT_KINDS, "reminder")


class _Remote(Table):
    url: HttpUrl
    allow_http: bool = False

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        local = is_loopback((self.url.host or "").strip("[]"))
        if self.url.scheme == "http" and not (local or self.allow_http):
            raise ValueError("the url must be https, unless allow_http = true")
        if self.url.username:
            raise ValueError("the url must hold no credentials")
        return self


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

    def requests(self, page: Page, tried: Sequence[str], now: datetime) -> list[Request]:
        body, sent = webhook_body(page, now), str(int(now.timestamp()))
        digest = hmac.digest(self._key(), f"{page.id}.{sent}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "webhook-id": page.id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        return [Request(body, headers)]


class PagerDuty(_Remote):
    """Events API v2. Each call has its own key: a trigger on an acknowledged one wakes nobody."""

    takes: ClassVar[tuple[PageKind, ...]] = (*_ALERT_KINDS, "reminder", "acknowledged")
    type: Literal["pagerduty"]
    url: HttpUrl = HttpUrl("https://events.pagerduty.com/v2/enqueue")
    routing_key_env: Secret
    send_identifiers: bool = False

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if len(_secret(self.routing_key_env)) != _ROUTING_KEY_LENGTH:
            raise ValueError(f"the routing key must have {_ROUTING_KEY_LENGTH} characters")
        return self

    def requests(self, page: Page, tried: Sequence[str], now: datetime) -> list[Request]:
        if page.calls_someone:
            return [self._event("trigger", page.id, payload=self._payload(page, now))]
        action = "resolve" if page.kind == "cleared" else "acknowledge"
        return [self._event(action, page_id) for page_id in tried]

    def _event(self, action: str, page_id: str, **rest: Any) -> Request:
        event = {
            "routing_key": _secret(self.routing_key_env),
            "event_action": action,
            "dedup_key": f"sepsis-{xxh3_128_hexdigest(page_id.encode())}",
        }
        return Request(msgspec.json.encode(event | rest), {"Content-Type": "application/json"})

    def _payload(self, page: Page, now: datetime) -> dict[str, Any]:
        alert = page.alert
        details = {"kind": page.kind, "alert_id": alert.id, "risk": alert.risk, "bed": alert.bed}
        if self.send_identifiers:
            details |= {"patient_id": alert.patient_id, "encounter_id": alert.encounter_id}
        payload = {
            "summary": page.text(now)[:_MAX_SUMMARY],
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

    def requests(self, page: Page, tried: Sequence[str], now: datetime) -> list[Request]:
        headers = {"Content-Type": "application/fhir+json", "Accept": "application/fhir+json"}
        if self.token_env:
            headers["Authorization"] = f"Bearer {_secret(self.token_env)}"
        return [
            Request(
                msgspec.json.encode(transaction(page.alert, page.began or page.alert.time)), headers
            )
        ]


Remote = Webhook | PagerDuty | FhirServer
