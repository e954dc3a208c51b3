"""POST /answers/RECEIVER: an answer that was given in a paging system, on its way to Kafka."""

import asyncio
import hmac
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, TypeVar

import msgspec
import structlog
from aiohttp import web
from msgspec import Meta, Struct

from alerts.answers import Choice, encode_answer
from bridge.paging.pages import digest
from bridge.paging.receivers import PagerDuty, Webhook, reference_to
from bridge.paging.routes import Routing
from bridge.paging.store import PagerStore
from chart.clock import now_ms, to_datetime
from stream.runtime.errors import StoreUnavailableError
from stream.runtime.kafka import KAFKA_ERRORS, Publisher
from stream.runtime.message import Message

log = structlog.get_logger(__name__)

MAX_BODY_BYTES = 256 * 1024  # PagerDuty sends nothing larger
_TOLERANCE_SECONDS = 300
_PATIENCE_SECONDS = 4  # PagerDuty waits for five
_SEEN = ("incident.acknowledged", "incident.resolved")
_REFERENCE = re.compile(r"sepsis-([0-9a-f]{12})")

_T = TypeVar("_T")


class _WebhookAnswer(Choice, kw_only=True):
    page_id: str


class _Agent(Struct):
    type: str = ""
    summary: str | None = None


class _Incident(Struct):
    incident_key: str | None = None
    title: str | None = None


class _Event(Struct):
    id: str
    event_type: str
    occurred_at: Annotated[datetime, Meta(tz=True)]
    agent: _Agent | None = None
    data: _Incident | None = None


class _PagerDutyWebhook(Struct):
    event: _Event


class Replies:
    def __init__(self, routing: Routing, store: PagerStore, publisher: Publisher, topic: str):
        self._routing, self._store, self._publisher, self._topic = routing, store, publisher, topic

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/answers/{receiver}", self._take)]

    async def _take(self, request: web.Request) -> web.Response:
        name, body = request.match_info["receiver"], await request.read()
        match receiver := self._routing.receivers.get(name):
            case Webhook():
                return await self._from_webhook(name, receiver, request, body)
            case PagerDuty():
                given = request.headers.get("X-PagerDuty-Signature", "").split(",")
                _check_signature(receiver.signature(body), given)
                return await self._from_pagerduty(name, _read(body, _PagerDutyWebhook).event)
        raise _unsigned()

    async def _from_webhook(
        self, name: str, receiver: Webhook, request: web.Request, body: bytes
    ) -> web.Response:
        message_id, sent, given = (
            request.headers.get(f"webhook-{part}", "") for part in ("id", "timestamp", "signature")
        )
        _check_signature(receiver.signature(message_id, sent, body), given.split())
        now = to_datetime(now_ms())
        is_number = re.fullmatch(r"[0-9]{1,12}", sent)
        if not (
            message_id and is_number and abs(now.timestamp() - int(sent)) <= _TOLERANCE_SECONDS
        ):
            raise web.HTTPUnauthorized(text="It needs an id, and a timestamp within five minutes.")
        choice = _read(body, _WebhookAnswer)
        if not await self._publish(name, reference_to(choice.page_id), message_id, choice, now):
            raise web.HTTPNotFound(text="This receiver was sent no page with that page_id.")
        return web.Response(status=202)

    async def _from_pagerduty(self, name: str, event: _Event) -> web.Response:
        """Whatever is not for us is accepted too: refusals make PagerDuty switch the hook off."""
        agent, incident = event.agent or _Agent(), event.data or _Incident()
        # The title's own reference is its last. What the pager itself acknowledged has no user.
        references = _REFERENCE.findall(f"{incident.title} {incident.incident_key}")
        if references and event.event_type in _SEEN and agent.type == "user_reference":
            time = min(event.occurred_at, to_datetime(now_ms()))
            choice = Choice(action="acknowledge", by=agent.summary or "")
            if not await self._publish(name, references[-1], event.id, choice, time):
                log.warning("answer_to_unknown_page", receiver=name)
        return web.Response(status=202)

    async def _publish(
        self, name: str, reference: str, message_id: str, choice: Choice, time: datetime
    ) -> bool:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                call = await asyncio.to_thread(self._store.call, name, reference)
                if call is None:
                    return False
                by = f"{choice.signed} (through {name})"
                answer = choice.answer(digest(f"{name} {message_id}"), *call, by, time)
                await asyncio.to_thread(self._store.log_access, answer)
                message = Message(self._topic, answer.encounter_id.encode(), encode_answer(answer))
                await self._publisher.publish([message])
        except (StoreUnavailableError, *KAFKA_ERRORS):
            raise web.HTTPServiceUnavailable(text="It is not saved. Send it again.") from None
        return True


def _check_signature(expected: str | None, given: Iterable[str]) -> None:
    signatures = (each.strip().encode(errors="replace") for each in given)
    if not (expected and any(hmac.compare_digest(expected.encode(), s) for s in signatures)):
        raise _unsigned()


def _unsigned() -> web.HTTPException:
    log.warning("answer_not_signed")
    return web.HTTPUnauthorized(text="It is not signed with the secret of a receiver of that name.")


def _read(body: bytes, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise web.HTTPBadRequest(text=f"{error}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise web.HTTPBadRequest(text="The body is not JSON.") from None
