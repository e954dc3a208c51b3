"""The board's pages and its JSON API. Each names the role that it needs."""

import asyncio
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct
from xxhash import xxh3_128_hexdigest

from stream.board.access.gate import require
from stream.board.access.log import AccessLog
from stream.board.access.roles import User
from stream.board.access.sign_in import local_path, read_form
from stream.board.answering import AnswerRequest, AnswerService, Confirmation, OutdatedError
from stream.board.pages.fields import read_fields
from stream.board.pages.rendering import PAGE_SIZE, draw_charts, json_response, link, render
from stream.board.queries.board import Board
from stream.board.queries.patients import Patient
from stream.board.queries.views import Group, PatientView
from stream.board.threads import ask
from stream.runtime.errors import StoreUnavailableError

_FIRST_PATIENCE_SECONDS = 0.2
_LIVE_PATIENCE_SECONDS = 0.1
# The same whether or not another ward has it.
_NO_SUCH_ENCOUNTER = "There is no such encounter on your wards. It may have moved or expired."


class _WardQuery(Struct):
    ward: str | None = None
    group: Group | None = None
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1)] | None = None


class _PatientQuery(Struct):
    id: str


class Handlers:
    def __init__(self, board: Board, answering: AnswerService, log: AccessLog) -> None:
        self._board, self._answering, self._log = board, answering, log

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.ward_page),
            web.get("/wall", self.wall_page),
            web.get("/patient", self.patient_page),
            web.post("/actions", self.answer_form),
            web.get("/api/patients", self.ward_json),
            web.get("/api/patient", self.patient_json),
            web.post("/api/actions", self.answer_json),
        ]

    async def ward_page(self, request: web.Request) -> web.Response:
        query = read_fields(dict(request.query), _WardQuery)
        if not (require(request, "display").has("view") or _is_live(request)):
            raise web.HTTPSeeOther(link("/wall", ward=query.ward))
        user = require(request, "view")
        wanted = user.wards("view"), query.ward, query.group
        patience = _LIVE_PATIENCE_SECONDS if _is_live(request) else _FIRST_PATIENCE_SECONDS
        view = await self._board.ward(*wanted, query.offset, PAGE_SIZE, patience)
        if query.offset and not view.patients:  # the list has become shorter
            last = max(0, view.total - 1) // PAGE_SIZE * PAGE_SIZE
            view = await self._board.ward(*wanted, last, PAGE_SIZE, patience)
        await self._log.note_new(user, "list", view.patients)
        return _page(request, "ward.html", user=user, view=view, query=query)

    async def ward_json(self, request: web.Request) -> web.Response:
        user, query = require(request, "view"), read_fields(dict(request.query), _WardQuery)
        wanted = user.wards("view"), query.ward, query.group
        view = await self._board.ward(*wanted, query.offset, query.limit)
        await self._log.note_new(user, "list", view.patients)
        return json_response(view)

    async def wall_page(self, request: web.Request) -> web.Response:
        user = require(request, "display")
        view = await self._board.wall(user.wards("display"), request.query.get("ward"))
        return _page(request, "wall.html", user=user, view=view)

    async def patient_page(self, request: web.Request) -> web.Response:
        user = require(request, "view")
        if episode_id := request.query.get("episode"):  # from a page that may name no patient
            if not (encounter_id := await self._board.encounter_of(user.wards("view"), episode_id)):
                raise web.HTTPNotFound(
                    text="That alert is over, or not on your wards. The board lists any newer one."
                )
            raise web.HTTPSeeOther(link("/patient", id=encounter_id))
        view = await self._patient(request, user)
        charts = await ask(draw_charts, view)
        return _page(request, "patient.html", user=user, view=view, charts=charts)

    async def patient_json(self, request: web.Request) -> web.Response:
        return json_response(await self._patient(request, require(request, "view")))

    async def answer_form(self, request: web.Request) -> web.Response:
        """For a browser without JavaScript."""
        await self._answer(require(request, "answer"), await read_form(request))
        raise web.HTTPSeeOther(local_path(request.headers.get("Referer", "")))

    async def answer_json(self, request: web.Request) -> web.Response:
        user = require(request, "answer")
        try:
            fields = msgspec.json.decode(await request.read(), type=dict)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise web.HTTPBadRequest(text="The body is not a JSON object.") from None
        confirmation = await self._answer(user, fields)
        return json_response(confirmation, 201 if confirmation.published else 202)

    async def _patient(self, request: web.Request, user: User) -> PatientView:
        encounter_id = read_fields(dict(request.query), _PatientQuery).id
        if (patient := await self._find(user, encounter_id)) is None:
            raise web.HTTPNotFound(text=_NO_SUCH_ENCOUNTER)
        note = self._log.note_new if _is_live(request) else self._log.note
        await note(user, "view", [patient.stored.state])
        return await self._board.patient(user.wards("view"), patient)

    async def _find(self, user: User, encounter_id: str) -> Patient | None:
        patient = await self._board.find(encounter_id)
        if patient is None or user.may("view", patient.stored.state.ward):
            return patient
        await self._log.note_new(user, "refused", [patient.stored.state])
        return None

    async def _answer(self, user: User, fields: object) -> Confirmation:
        wanted = read_fields(fields, AnswerRequest)
        by = user.identity.name or f"{wanted.signed} (not signed in)"

        async def take() -> Confirmation:
            if (patient := await self._find(user, wanted.encounter_id)) is None:
                raise OutdatedError(_NO_SUCH_ENCOUNTER)
            if not user.may("answer", (state := patient.stored.state).ward):
                await self._log.note(user, "refused", [state], wanted.action)
                raise web.HTTPForbidden(text="Your account may not answer alerts on this ward.")
            confirmation = await self._answering.take(wanted, by)
            await self._log.note(user, "answer", [state], wanted.action)
            return confirmation

        try:
            return await asyncio.shield(take())  # a browser that goes away must not stop it halfway
        except OutdatedError as error:
            raise web.HTTPConflict(text=str(error)) from None
        except StoreUnavailableError:
            text = "Redis did not confirm this, so it may not be saved. Try again."
            raise web.HTTPServiceUnavailable(text=text) from None


def _is_live(request: web.Request) -> bool:
    return "If-None-Match" in request.headers


def _page(request: web.Request, template: str, **values: object) -> web.Response:
    """An open page asks for itself again and again, so one that has not changed is not sent."""
    body = render(template, **values).encode()
    headers = {"ETag": f'"{xxh3_128_hexdigest(body)}"'}
    if request.headers.get("If-None-Match", "").removeprefix("W/") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=headers)
