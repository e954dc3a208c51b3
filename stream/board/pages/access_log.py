"""The administrator's search of the access log, as a page and as JSON."""

from contextlib import aclosing

from aiohttp import web

from stream.board.access.archive import AccessArchive, Search
from stream.board.access.gate import require
from stream.board.access.log import AccessLog
from stream.board.access.roles import User
from stream.board.pages.fields import read_fields
from stream.board.pages.rendering import html_response, json_response
from stream.runtime.access_log import Access
from stream.runtime.kafka import KAFKA_ERRORS

_MAX_FOUND = 100_000  # entries, and patients in them
_TOO_MANY = "That finds too much. Ask for fewer days, or use: python -m stream.board access-log"


class AccessLogHandlers:
    def __init__(self, archive: AccessArchive, log: AccessLog) -> None:
        self._archive, self._log = archive, log

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/access-log", self.page), web.get("/api/access-log", self.json)]

    async def page(self, request: web.Request) -> web.Response:
        user, search = require(request, "administer"), read_fields(dict(request.query), Search)
        entries = await self._search(user, search) if _names_someone(search) else None
        return html_response("access_log.html", user=user, search=search, entries=entries)

    async def json(self, request: web.Request) -> web.Response:
        user, search = require(request, "administer"), read_fields(dict(request.query), Search)
        if not _names_someone(search):
            raise web.HTTPBadRequest(text='Give a "patient", a "user" or both.')
        return json_response({"entries": await self._search(user, search)})

    async def _search(self, user: User, search: Search) -> list[Access]:
        asked = {"patient": search.patient, "user": search.user}
        await self._log.note(
            user, "search", (), ", ".join(f"{k} {v}" for k, v in asked.items() if v)
        )
        entries, size = [], 0
        try:
            async with aclosing(self._archive.search(search, user.wards("administer"))) as found:
                async for access in found:
                    entries.append(access)
                    if (size := size + 1 + len(access.patients)) > _MAX_FOUND:
                        raise web.HTTPBadRequest(text=_TOO_MANY)
        except KAFKA_ERRORS:
            raise web.HTTPBadGateway(text="Kafka did not give the access log's topic.") from None
        return sorted(entries, key=lambda access: access.time, reverse=True)


def _names_someone(search: Search) -> bool:
    return bool(search.patient.strip() or search.user.strip())
