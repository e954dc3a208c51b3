"""The pages that sign people in and out, and who a request's cookie or password shows to ask."""

import contextlib
from urllib.parse import parse_qsl, urlencode, urlsplit, urlunsplit

from aiohttp import BasicAuth, web

from stream.board.access.log import AccessLog
from stream.board.access.openid import RETURN_PATH, Attempt, Provider, ProviderError
from stream.board.access.passwords import Passwords
from stream.board.access.roles import Identity, User
from stream.board.access.sessions import Sessions
from stream.board.pages.rendering import html_response
from stream.runtime.errors import StoreUnavailableError

PATHS = ("/sign-in", "/sign-out", "/sign-on", RETURN_PATH)

_SESSION = "sepsis_board"
_LEFT = "sepsis_board_left"  # somebody signed out of this browser, and may have gone
_ATTEMPT = "sepsis_board_attempt_"  # and its state, since several tabs may be signing on at once
_ATTEMPT_SECONDS = 600
_LEFT_SECONDS = 30 * 24 * 3600
_PAGES = ("/", "/patient", "/wall", "/access-log")
_PROVIDER_FAILED = "Single sign-on is not working. Try again, and tell IT support if it goes on."


class SignIn:
    def __init__(
        self,
        sessions: Sessions,
        passwords: Passwords | None,
        provider: Provider | None,
        log: AccessLog,
    ) -> None:
        self.sessions = sessions
        self._passwords, self._provider, self._log = passwords, provider, log

    def routes(self) -> list[web.RouteDef]:
        routes = [web.get("/sign-in", self._ask), web.post("/sign-out", self._sign_out)]
        if self._passwords:
            routes.append(web.post("/sign-in", self._take_password))
        if self._provider:
            routes += web.get("/sign-on", self._leave), web.get(RETURN_PATH, self._return)
        return routes

    async def identify(self, request: web.Request) -> Identity | None:
        if (token := request.cookies.get(_SESSION)) and (
            identity := await self.sessions.identify(token)
        ):
            return identity
        with contextlib.suppress(ValueError):
            given = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            if self._passwords and (
                name := await self._passwords.check(given.login, given.password, request.remote)
            ):
                return Identity(name)
        return None

    async def prolong(self, request: web.Request) -> None:
        if token := request.cookies.get(_SESSION):
            await self.sessions.prolong(token)

    async def _ask(self, request: web.Request) -> web.Response:
        wanted = request.query.get("next", "")
        if self._passwords is None and _LEFT not in request.cookies:
            raise web.HTTPSeeOther(_sign_on_path(wanted))
        return self._form(wanted)

    def _form(
        self, wanted: str, status: int = 200, problem: str | None = "", name: str = ""
    ) -> web.Response:
        return html_response(
            "sign_in.html",
            status,
            name=name,
            problem=problem,
            sign_in=self._passwords and f"/sign-in?{urlencode({'next': local_path(wanted)})}",
            sign_on=self._provider and _sign_on_path(wanted),
        )

    async def _take_password(self, request: web.Request) -> web.Response:
        assert self._passwords is not None
        form, wanted = await read_form(request), request.query.get("next", "")
        typed, password = form.get("name", "").strip(), form.get("password", "")
        try:
            name = await self._passwords.check(typed, password, request.remote)
        except web.HTTPTooManyRequests as refusal:
            page = self._form(wanted, refusal.status, refusal.text, typed)
            page.headers["Retry-After"] = refusal.headers["Retry-After"]
            return page
        if name is None:
            return self._form(wanted, 401, "That name and password do not match.", typed)
        raise await self._welcome(request, Identity(name), wanted)

    async def _leave(self, request: web.Request) -> web.Response:
        assert self._provider is not None
        wanted, home = local_path(request.query.get("next", "")), self._provider.board_url
        if urlsplit(f"//{request.host}").hostname != urlsplit(home).hostname:
            raise web.HTTPSeeOther(home + _sign_on_path(wanted))  # where the cookie will be needed
        try:
            url, attempt = await self._provider.begin(ask_again=_LEFT in request.cookies)
        except ProviderError:
            return self._form(wanted, 502, _PROVIDER_FAILED)
        response = web.HTTPSeeOther(url)
        kept = urlencode(
            {"nonce": attempt.nonce, "verifier": attempt.code_verifier, "next": wanted}
        )
        name = _ATTEMPT + attempt.state
        self._set_cookie(request, response, name, kept, _ATTEMPT_SECONDS, RETURN_PATH)
        raise response

    async def _return(self, request: web.Request) -> web.Response:
        assert self._provider is not None
        state = request.query.get("state", "")
        kept = dict(parse_qsl(request.cookies.get(_ATTEMPT + state, "")))
        if kept.keys() != {"nonce", "verifier", "next"}:
            return self._form("/", 400, "That took too long, or began elsewhere. Sign in again.")
        if not (code := request.query.get("code")):
            return self._form(kept["next"], 401, "The hospital's sign-in did not let you in.")
        try:
            attempt = Attempt(state, kept["nonce"], kept["verifier"])
            identity = await self._provider.finish(attempt, code)
        except ProviderError:
            return self._form(kept["next"], 502, _PROVIDER_FAILED)
        response = await self._welcome(request, identity, kept["next"])
        response.del_cookie(_ATTEMPT + state, path=RETURN_PATH)
        if _LEFT in request.cookies:
            response.del_cookie(_LEFT)
        raise response

    async def _welcome(
        self, request: web.Request, identity: Identity, wanted: str
    ) -> web.HTTPSeeOther:
        await self._log.note(User(identity, (), request.remote), "sign_in")
        response = web.HTTPSeeOther(local_path(wanted))
        self._set_cookie(request, response, _SESSION, await self.sessions.open(identity))
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        if token := request.cookies.get(_SESSION):
            with contextlib.suppress(StoreUnavailableError):  # signing out must work without it
                if identity := await self.sessions.identify(token):
                    await self._log.note(User(identity, (), request.remote), "sign_out")
            await self.sessions.close(token)
        response = web.HTTPSeeOther("/sign-in")
        response.del_cookie(_SESSION)
        if self._provider:
            self._set_cookie(request, response, _LEFT, "1", _LEFT_SECONDS)
        raise response

    def _set_cookie(
        self,
        request: web.Request,
        response: web.Response,
        name: str,
        value: str,
        seconds: int | None = None,
        path: str = "/",
    ) -> None:
        # Behind a proxy, only the browser's own word or the board's address shows that it is TLS.
        home = self._provider.board_url if self._provider else ""
        secure = request.secure or request.headers.get("Origin", home).startswith("https:")
        response.set_cookie(
            name, value, max_age=seconds, path=path, httponly=True, samesite="Lax", secure=secure
        )


async def read_form(request: web.Request) -> dict[str, str]:
    return dict(parse_qsl((await request.read()).decode(errors="replace")))


def local_path(url: str) -> str:
    """Where to send a browser back to: always one of our own pages."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.path in _PAGES:
            return urlunsplit(("", "", parts.path, parts.query, ""))
    return "/"


def _sign_on_path(wanted: str) -> str:
    return f"/sign-on?{urlencode({'next': local_path(wanted)})}"
