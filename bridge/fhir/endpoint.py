"""FHIR R4 over HTTP. It takes resources and serves none."""

import asyncio
import hmac
from collections.abc import Iterator
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from xxhash import xxh3_128_hexdigest

from bridge.budget import MemoryBudget
from bridge.connections import Connections
from bridge.facts import ParsedMessage
from bridge.fhir.entries import DELETABLE, MAX_ENTRIES, NOT_DELETABLE
from bridge.fhir.outcomes import bundle_response, capability_statement, operation_outcome
from bridge.fhir.reader import read_resources
from bridge.fhir.resources import decode_json
from bridge.ingest import Ingester, IngestOutcome
from bridge.settings import BridgeSettings
from bridge.site import Site
from chart.clock import now_ms
from chart.errors import ParseIssue, UnusableError

_STATUSES = {
    "unauthorised": 401,
    "forbidden": 403,
    "not_found": 404,
    "not_deletable": 405,
    "too_slow": 408,
    "too_large": 413,
    "not_json": 415,
    "internal": 500,
    "unavailable": 503,
}
_HEADERS = {405: {"Allow": "PUT"}, 401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


class FhirEndpoint:
    def __init__(
        self, settings: BridgeSettings, site: Site, ingester: Ingester, budget: MemoryBudget
    ) -> None:
        self.connections = Connections(settings.bridge_max_connections)
        self._settings, self._site, self._ingester = settings, site, ingester
        self._budget = budget

    def routes(self) -> Iterator[web.RouteDef]:
        for base in ("/fhir", "/senders/{sender}/fhir"):
            yield web.get(f"{base}/metadata", self._metadata)
            for path in (base, f"{base}/", f"{base}/{{type}}"):
                yield web.post(path, self._take)
            yield web.put(f"{base}/{{type}}", self._take)
            yield web.put(f"{base}/{{type}}/{{id}}", self._take)
            yield web.delete(f"{base}/{{type}}/{{id}}", self._take)

    async def _metadata(self, _: web.Request) -> web.Response:
        return _answer(200, capability_statement())

    async def _take(self, request: web.Request) -> web.Response:
        try:
            self._admit(request)
            submission = _Submission(request, await self._body(request), self._site)
        except UnusableError as error:
            return _refusal(self._ingester.count("fhir", IngestOutcome(refusal=error)))
        self.connections.note_message(request.transport)
        outcome = await self._ingester.take("fhir", len(submission.body), submission.read)
        if outcome.refusal:
            return _refusal(outcome)
        if submission.batch:
            return _answer(200, bundle_response(*submission.batch, outcome.issues))
        status, headers = 422 if outcome.failed else 200, {}
        if status == 200 and submission.created:
            status, headers = 201, {"Location": f"{request.rel_url.raw_path}/{submission.created}"}
        return _answer(status, operation_outcome(outcome.issues), headers)

    def _admit(self, request: web.Request) -> None:
        if token := self._settings.bridge_token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            known = token.get_secret_value().encode()
            matches = hmac.compare_digest(given.strip().encode(errors="replace"), known)
            if scheme.lower() != "bearer" or not matches:
                raise UnusableError("unauthorised", "send the token as Authorization: Bearer")
        elif "Origin" in request.headers:
            raise UnusableError("forbidden", "without a token, requests from web pages are refused")
        sender = request.match_info.get("sender")
        if sender and sender.lower() not in self._site.senders:
            raise UnusableError("not_found", "the site file lists no such sender")
        if request.method == "DELETE" and request.match_info["type"] not in DELETABLE:
            raise UnusableError("not_deletable", NOT_DELETABLE)
        if "xml" in request.content_type:
            raise UnusableError("not_json", "send application/fhir+json")

    async def _body(self, request: web.Request) -> bytes:
        limit, seconds = self._settings.bridge_max_bytes, self._settings.bridge_read_seconds
        too_large = UnusableError("too_large", f"a body may have {limit} bytes at most, unzipped")
        if (request.content_length or 0) > limit:
            raise too_large
        body, transport = bytearray(), request.transport
        try:
            async with asyncio.timeout(seconds):
                async for chunk in request.content.iter_any():
                    body += chunk
                    if len(body) > limit:
                        raise too_large
                    self._budget.hold(transport, len(body))
            return bytes(body)
        except TimeoutError:
            raise UnusableError("too_slow", f"a body must arrive within {seconds:g} s") from None
        except (web.RequestPayloadError, HttpProcessingError, OSError):
            raise UnusableError("bad_json", "the body is cut short or wrongly zipped") from None
        finally:
            self._budget.hold(transport, 0)


class _Submission:
    def __init__(self, request: web.Request, body: bytes, site: Site) -> None:
        self.body = body
        self.batch: tuple[str, int] | None = None  # its type and number of entries
        self.created: str | None = None  # the id given to a resource that had none
        self._site, self._method = site, request.method
        self._is_ndjson = request.content_type.endswith("ndjson")
        self._path = dict(request.match_info)

    def read(self) -> ParsedMessage:
        issues: list[ParseIssue] = []
        kind, resource_id = self._path.get("type"), self._path.get("id")
        resources: list[tuple[str, Any]]
        if self._method == "DELETE":
            resources = [("", f"{kind}/{resource_id}")]
        elif self._is_ndjson:
            resources = list(self._lines(issues))
        else:
            resources = [self._document(kind, resource_id)]
        sender = self._path.get("sender", "").lower()
        parsed = read_resources(resources, self._site, sender, now_ms(), self._method)
        parsed.issues += issues
        return parsed

    def _lines(self, issues: list[ParseIssue]) -> Iterator[tuple[str, Any]]:
        lines = self.body.split(b"\n", MAX_ENTRIES + 1)
        if len(lines) > MAX_ENTRIES + 1:
            raise UnusableError("too_large", f"a body may have {MAX_ENTRIES} lines at most")
        for number, line in enumerate(lines, start=1):
            try:
                if line.strip():
                    yield f"line {number}", decode_json(line)
            except UnusableError as error:
                issues.append(ParseIssue("lost", error.reason, str(error), "", f"line {number}"))

    def _document(self, kind: str | None, resource_id: str | None) -> tuple[str, Any]:
        resource = decode_json(self.body)
        stated = resource.get("resourceType") if isinstance(resource, dict) else None
        if not isinstance(stated, str):
            raise UnusableError("not_fhir", "not a FHIR resource: it has no resourceType")
        if kind not in (None, stated) and stated != "Bundle":
            raise UnusableError("not_fhir", "the resourceType differs from the URL's")
        if resource_id and resource.setdefault("id", resource_id) != resource_id:
            raise UnusableError("not_fhir", "the resource's id differs from the URL's")
        if kind in ("Patient", "Encounter") and stated == kind and "id" not in resource:
            # The sender will refer to it by the id that it is told. A resend gets the same one.
            self.created = resource["id"] = xxh3_128_hexdigest(self.body)
        if stated == "Bundle" and resource.get("type") in ("batch", "transaction"):
            entries = resource.get("entry", [])
            self.batch = (resource["type"], len(entries)) if isinstance(entries, list) else None
        return stated[:60], resource


def _refusal(outcome: IngestOutcome) -> web.Response:
    status = _STATUSES.get(outcome.problems[0].reason, 400)
    return _answer(status, operation_outcome(outcome.problems), _HEADERS.get(status))


def _answer(status: int, resource: object, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(resource)
    return web.Response(
        status=status, body=body, content_type="application/fhir+json", headers=headers
    )
