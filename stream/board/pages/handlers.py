"""The board's pages and its JSON API."""

import asyncio
import re
from typing import Annotated, TypeVar, get_args

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from xxhash import xxh3_128_hexdigest

from alerts.answers import MAX_NAME_LENGTH, MAX_REASON_LENGTH, MAX_SNOOZE_MINUTES, AnswerKind
from stream.board.access.gate import USER, local_path, read_form
from stream.board.answering import AnswerRequest, AnswerService, Confirmation, OutdatedError
from stream.board.pages.rendering import PAGE_SIZE, draw_charts, link, render
from stream.board.queries.board import Board
from stream.board.queries.views import Group, PatientView
from stream.board.threads import ask
from stream.runtime.errors import StoreUnavailableError

_FIRST_PATIENCE_SECONDS = 0.2
_LIVE_PATIENCE_SECONDS = 0.1
_MUST_BE = {
    "offset": "a whole number, 0 or more",
    "limit": "a whole number, 1 or more",
    "group": f"one of {', '.join(get_args(Group))}",
    "id": "the encounter's id",
    "encounter_id": "the encounter's id",
    "episode_id": "the alert's episode_id",
    "sequence": "the alert's sequence, a whole number",
    "action": f"one of {', '.join(get_args(AnswerKind))}",
    "minutes": f"a whole number from 1 to {MAX_SNOOZE_MINUTES}",
    "reason": f"text of up to {MAX_REASON_LENGTH} characters",
    "by": f"a name of up to {MAX_NAME_LENGTH} characters",
}
_FIELD = re.compile(r"(?:at `\$\.|field `)([^`]*)`$")  # as msgspec names it

_T = TypeVar("_T")


class _WardQuery(Struct):
    ward: str | None = None
    group: Group | None = None
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1)] | None = None


class _PatientQuery(Struct):
    id: str


class Handlers:
    def __init__(self, board: Board, answering: AnswerService) -> None:
        self._board = board
        self._answering = answering

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.ward_page),
            web.get("/patient", self.patient_page),
            web.post("/actions", self.answer_form),
            web.get("/api/patients", self.ward_json),
            web.get("/api/patient", self.patient_json),
            web.post("/api/actions", self.answer_json),
        ]

    async def ward_page(self, request: web.Request) -> web.Response:
        query = _read(dict(request.query), _WardQuery)
        patience = _LIVE_PATIENCE_SECONDS if _is_live(request) else _FIRST_PATIENCE_SECONDS
        view = await self._board.ward(query.ward, query.group, query.offset, PAGE_SIZE, patience)
        if query.offset and not view.patients:  # the list has become shorter
            last = max(0, view.total - 1) // PAGE_SIZE * PAGE_SIZE
            view = await self._board.ward(query.ward, query.group, last, PAGE_SIZE, patience)
        return _page(request, "ward.html", view=view, query=query)

    async def ward_json(self, request: web.Request) -> web.Response:
        query = _read(dict(request.query), _WardQuery)
        return _json(await self._board.ward(query.ward, query.group, query.offset, query.limit))

    async def patient_page(self, request: web.Request) -> web.Response:
        if episode_id := request.query.get("episode"):  # from a page that may name no patient
            if (encounter_id := await self._board.encounter_of(episode_id)) is None:
                raise web.HTTPNotFound(text="That alert is over. The board lists any newer one.")
            raise web.HTTPSeeOther(link("/patient", id=encounter_id))
        view = await self._patient(request)
        return _page(request, "patient.html", view=view, charts=await ask(draw_charts, view))

    async def patient_json(self, request: web.Request) -> web.Response:
        return _json(await self._patient(request))

    async def answer_form(self, request: web.Request) -> web.Response:
        """For a browser without JavaScript."""
        await self._answer(request, await read_form(request))
        raise web.HTTPSeeOther(local_path(request.headers.get("Referer", "")))

    async def answer_json(self, request: web.Request) -> web.Response:
        try:
            fields = msgspec.json.decode(await request.read(), type=dict)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise web.HTTPBadRequest(text="The body is not a JSON object.") from None
        confirmation = await self._answer(request, fields)
        return _json(confirmation, 201 if confirmation.published else 202)

    async def _patient(self, request: web.Request) -> PatientView:
        view = await self._board.patient(_read(dict(request.query), _PatientQuery).id)
        if view is None:
            raise web.HTTPNotFound(text="There is no such encounter. It may have expired.")
        return view

    async def _answer(self, request: web.Request, fields: object) -> Confirmation:
        wanted = _read(fields, AnswerRequest)
        by = request[USER] or f"{wanted.signed} (not signed in)"
        try:
            # A browser that goes away must not stop an answer halfway.
            return await asyncio.shield(self._answering.take(wanted, by))
        except OutdatedError as error:
            raise web.HTTPConflict(text=str(error)) from None
        except StoreUnavailableError:
            text = "Redis did not confirm this, so it may not be saved. Try again."
            raise web.HTTPServiceUnavailable(text=text) from None


def _read(fields: object, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        text = f"{error}."
        if field := _FIELD.search(str(error)):
            must = _MUST_BE.get(field[1])
            text = f'"{field[1]}" must be {must}.' if must else f'There is no field "{field[1]}".'
        raise web.HTTPBadRequest(text=text) from None


def _is_live(request: web.Request) -> bool:
    return "If-None-Match" in request.headers


def _page(request: web.Request, template: str, **values: object) -> web.Response:
    """An open page asks for itself again and again, so one that has not changed is not sent."""
    body = render(template, user=request[USER], **values).encode()
    headers = {"ETag": f'"{xxh3_128_hexdigest(body)}"'}
    if request.headers.get("If-None-Match", "").removeprefix("W/") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=headers)


def _json(value: Struct, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
