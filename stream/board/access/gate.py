"""Decides who gets an answer, signs people in and out, and words each refusal."""

import contextlib
from collections.abc import Collection
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler, Middleware

from stream.board.access.accounts import Accounts
from stream.board.access.origin import HEADERS, check_source
from stream.board.pages.rendering import render
from stream.runtime.errors import StoreUnavailableError

USER = web.RequestKey("user", str)  # empty where nobody signs in

_COOKIE = "sepsis_board"
_PROBES = ("/healthz", "/readyz", "/metrics")  # these hold no patient data
_STORE_IS_DOWN = "The board cannot reach Redis, so it has no current risks or alerts."


class Gate:
    def __init__(self, accounts: Accounts | None, host_names: Collection[str] = ()) -> None:
        self._accounts = accounts
        self._host_names = host_names

    def routes(self) -> list[web.RouteDef]:
        if self._accounts is None:
            return []
        return [web.route("*", "/sign-in", self._sign_in), web.post("/sign-out", self._sign_out)]

    def middleware(self) -> Middleware:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path in _PROBES:
                return await handler(request)
            try:
                check_source(request, self._host_names)
                request[USER] = await self._identify(request)
                response = await handler(request)
            except web.HTTPRedirection as redirection:
                redirection.headers.update(HEADERS)
                raise
            except web.HTTPError as error:
                response = _refusal(request, error)
            except StoreUnavailableError:
                response = _refusal(request, web.HTTPServiceUnavailable(text=_STORE_IS_DOWN))
            response.headers.update(HEADERS)
            return response

        return admit

    async def _identify(self, request: web.Request) -> str:
        is_public = request.match_info.route.name == "static" or request.path == "/sign-in"
        if self._accounts is None or is_public:
            return ""
        if (token := request.cookies.get(_COOKIE)) and (
            name := await self._accounts.signed_in(token)
        ):
            return name
        with contextlib.suppress(ValueError):
            given = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            if await self._accounts.check(given.login, given.password, request.remote):
                return str(given.login)
        if _wants_json(request):
            # A browser would answer the challenge with a dialog, and could then never sign out.
            is_page = "Origin" in request.headers or not request.path.startswith("/api/")
            challenge = {} if is_page else {"WWW-Authenticate": 'Basic realm="board"'}
            raise web.HTTPUnauthorized(text="Sign in first.", headers=challenge)
        wanted = request.path_qs if request.method == "GET" else "/"
        raise web.HTTPSeeOther(f"/sign-in?{urlencode({'next': wanted})}")

    async def _sign_in(self, request: web.Request) -> web.Response:
        assert self._accounts is not None
        if request.method != "POST":
            return _html("sign_in.html", problem="")
        form = await read_form(request)
        name, password = form.get("name", "").strip(), form.get("password", "")
        if not await self._accounts.check(name, password, request.remote):
            return _html("sign_in.html", 401, problem="That name and password do not match.")
        response = web.HTTPSeeOther(local_path(request.query.get("next", "")))
        is_https = request.secure or request.headers.get("Origin", "").startswith("https:")
        token = await self._accounts.sign_in(name)
        response.set_cookie(_COOKIE, token, httponly=True, samesite="Lax", secure=is_https)
        raise response

    async def _sign_out(self, request: web.Request) -> web.Response:
        assert self._accounts is not None
        await self._accounts.sign_out(request.cookies.get(_COOKIE, ""))
        response = web.HTTPSeeOther("/sign-in")
        response.del_cookie(_COOKIE)
        raise response


async def read_form(request: web.Request) -> dict[str, str]:
    return dict(parse_qsl((await request.read()).decode(errors="replace")))


def local_path(url: str) -> str:
    """Where to send a browser back to: always one of our own pages."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.path in ("/", "/patient"):
            return urlunsplit(("", "", parts.path, parts.query, ""))
    return "/"


def _wants_json(request: web.Request) -> bool:
    return request.path.startswith("/api/") or "If-None-Match" in request.headers


def _refusal(request: web.Request, error: web.HTTPError) -> web.Response:
    if _wants_json(request):
        response = web.json_response({"error": error.text}, status=error.status)
    else:
        retries = error.status == web.HTTPServiceUnavailable.status_code and request.method == "GET"
        response = _html("problem.html", error.status, problem=error.text, retries=retries)
    for name in ("Allow", "Retry-After", "WWW-Authenticate"):
        if name in error.headers:
            response.headers[name] = error.headers[name]
    return response


def _html(template: str, status: int = 200, **values: object) -> web.Response:
    return web.Response(text=render(template, **values), status=status, content_type="text/html")
