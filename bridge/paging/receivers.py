"""The kinds of receiver: their keys in the receivers file, and the requests that they get."""

import base64
import binascii
import hmac
import ssl
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import urlencode

import msgspec
from pydantic import Field, FilePath, HttpUrl, model_validator

from bridge.paging.endpoints import Secret, secret
from bridge.paging.fhir import transaction
from bridge.paging.identifiers import KnownIds
from bridge.paging.oauth import OAuthClient
from bridge.paging.oru import Dialect
from bridge.paging.pages import Page, PageKind, digest
from chart.codemap import Table
from stream.runtime.listening import is_loopback
from stream.runtime.tls import client_tls

_MIN_SECRET_BYTES = 16
_MAX_SUMMARY = 1000  # PagerDuty takes 1,024 characters, and the reference follows it
_ROUTING_KEY_LENGTH = 32
_LOCAL_BOARD = "http://127.0.0.1:6066"
_ALERT_KINDS: tuple[PageKind, ...] = ("raised", "escalated", "cleared")


class Delivery(NamedTuple):
    page: Page
    now: datetime
    tried: Sequence[str] = ()  # ids of the episode's calls that may have reached this receiver
    known_ids: KnownIds = KnownIds()


class Post(NamedTuple):
    body: bytes
    headers: dict[str, str]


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


def _is_local(url: HttpUrl) -> bool:
    return is_loopback((url.host or "").strip("[]"))


class _HttpReceiver(Table):
    final_statuses: ClassVar[tuple[int, ...]] = ()  # after which a request must not be repeated
    throttled_seconds: ClassVar[float] = 0  # the first pause after a 429 that names none
    url: HttpUrl
    allow_http: bool = False
    board_url: HttpUrl | None = None

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        self._check_private(self.url, "url")
        return self

    def _check_private(self, url: HttpUrl, key: str) -> None:
        if url.scheme == "http" and not (_is_local(url) or self.allow_http):
            raise ValueError(f"the {key} must be https, unless allow_http = true")
        if url.username:
            raise ValueError(f"the {key} must hold no credentials")

    def link(self, **query: str) -> str | None:
        """To the patient's page. The board's default address is of use only on this machine."""
        board = str(self.board_url or (_LOCAL_BOARD if _is_local(self.url) else "")).rstrip("/")
        return f"{board}/patient?{urlencode(query)}" if board else None


class Webhook(_HttpReceiver):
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
        return base64.b64decode(secret(self.secret_env).removeprefix("whsec_"), validate=True)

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


class PagerDuty(_HttpReceiver):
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
        if len(secret(self.routing_key_env)) != _ROUTING_KEY_LENGTH:
            raise ValueError(f"the routing key must have {_ROUTING_KEY_LENGTH} characters")
        return self

    def signature(self, body: bytes) -> str | None:
        """Of a webhook that PagerDuty sends to us."""
        if self.webhook_secret_env is None:
            return None
        return f"v1={hmac.digest(secret(self.webhook_secret_env).encode(), body, 'sha256').hex()}"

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
            "routing_key": secret(self.routing_key_env),
            "event_action": action,
            "dedup_key": f"sepsis-{digest(page_id)}",
        }
        return Post(msgspec.json.encode(event | rest), {"Content-Type": "application/json"})

    def _payload(self, page: Page, now: datetime) -> dict[str, Any]:
        alert = page.alert
        details: dict[str, object] = {
            "kind": page.kind,
            "alert_id": alert.id,
            "source": alert.source,
            "bed": alert.bed,
        }
        if alert.source == "model":
            details |= {"risk": alert.risk, "outcome": alert.outcome}
        else:
            details |= {"level": alert.level}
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


class FhirServer(_HttpReceiver):
    """A record in the chart. Storing it pages nobody, so it gets no reminders."""

    takes: ClassVar[tuple[PageKind, ...]] = _ALERT_KINDS
    type: Literal["fhir"]
    token_env: Secret | None = None
    token_file: FilePath | None = None  # read for each request, so that it can be renewed
    oauth: OAuthClient | None = None

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        if sum(map(bool, (self.token_env, self.token_file, self.oauth))) > 1:
            raise ValueError("needs at most one of token_env, token_file and oauth")
        if self.oauth:
            self._check_private(self.oauth.token_url, "token_url")
        return self

    def posts(self, delivery: Delivery) -> list[Post]:
        headers = {"Content-Type": "application/fhir+json", "Accept": "application/fhir+json"}
        if self.token_file:
            headers["Authorization"] = f"Bearer {self.token_file.read_text('utf-8-sig').strip()}"
        elif self.token_env:
            headers["Authorization"] = f"Bearer {secret(self.token_env)}"
        alert, base = delivery.page.alert, str(self.url).rstrip("/")
        # A resource's id means something only on the server that gave it.
        known = (*delivery.known_ids.patient, *delivery.known_ids.visit)
        own = [i for i in known if i.logical and i.universal.rstrip("/") in (base, "")]
        bundle = transaction(alert, delivery.page.began or alert.time, own)
        return [Post(msgspec.json.encode(bundle), headers)]


class Hl7System(Dialect):
    """A record in the chart, as ORU^R01 over MLLP. Whether it calls anyone is the EHR's affair."""

    takes: ClassVar[tuple[PageKind, ...]] = _ALERT_KINDS
    type: Literal["hl7"]
    host: Annotated[str, Field(pattern=r"^([\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-fA-F:]+)$")]
    port: Annotated[int, Field(ge=1, le=65535)]
    tls: bool | None = None  # by default on, except on loopback with no certificate given
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    risk_minutes: Annotated[float, Field(gt=0, le=240)] | None = None

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file are of no use with tls = false")
        try:
            self.tls_context()
        except OSError:
            raise ValueError("ca_file, cert_file and key_file must be PEM") from None
        return self

    def tls_context(self) -> ssl.SSLContext | None:
        implied = self.ca_file or self.cert_file or not is_loopback(self.host)
        is_on = implied if self.tls is None else self.tls
        return client_tls(self.ca_file, self.cert_file, self.key_file) if is_on else None


HttpReceiver = Webhook | PagerDuty | FhirServer
Remote = HttpReceiver | Hl7System


def is_chart(receiver: Remote | Trial) -> bool:
    """Whether it keeps a record, and so wants an alert that it would be too late to page for."""
    return isinstance(receiver, FhirServer | Hl7System)
