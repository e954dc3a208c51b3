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
_PUBLIC = ("/sign-in", "/sign-out")
_STORE_IS_DOWN = "The board cannot reach Redis, so it has no current risks or alerts."


class Gate:
    def __init__(self, accounts: Accounts | None, host_names: Collection[str] = ()) -> None:
        self._accounts = accounts
        self._host_names = host_names

    def routes(self) -> list[web.RouteDef]:
        if self._accounts is None:
            return []
        return [web.route("*", "/sign-in", self._sign_in), web.post("/sign-out", self._sign_out)]

    async def finish_sign_outs(self) -> None:
        if self._accounts is not None:
            await self._accounts.finish_sign_outs()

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
        is_public = request.match_info.route.name == "static" or request.path in _PUBLIC
        if self._accounts is None or is_public:
            return ""
        if (token := request.cookies.get(_COOKIE)) and (
            name := await self._accounts.signed_in(token)
        ):
            return name
        with contextlib.suppress(ValueError):
            given = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            if name := await self._accounts.check(given.login, given.password, request.remote):
                return name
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
            return _html("sign_in.html", name="", problem="")
        form = await read_form(request)
        typed, password = form.get("name", "").strip(), form.get("password", "")
        # The form comes back at its own address, which says where the user was going.
        try:
            name = await self._accounts.check(typed, password, request.remote)
        except web.HTTPTooManyRequests as refusal:
            page = _html("sign_in.html", refusal.status, name=typed, problem=refusal.text)
            page.headers["Retry-After"] = refusal.headers["Retry-After"]
            return page
        if name is None:
            problem = "That name and password do not match."
            return _html("sign_in.html", 401, name=typed, problem=problem)
        response = web.HTTPSeeOther(local_path(request.query.get("next", "")))
        is_https = request.secure or request.headers.get("Origin", "").startswith("https:")
        token = await self._accounts.sign_in(name)
        response.set_cookie(_COOKIE, token, httponly=True, samesite="Lax", secure=is_https)
        raise response

    async def _sign_out(self, request: web.Request) -> web.Response:
        assert self._accounts is not None
        if token := request.cookies.get(_COOKIE):
            await self._accounts.sign_out(token)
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
