"""Decides who gets an answer, and words each refusal."""

from collections.abc import Collection
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from stream.board.access.following import FollowedFile
from stream.board.access.origin import HEADERS, check_source
from stream.board.access.roles import Grant, Identity, Role, Roles, User
from stream.board.access.sign_in import PATHS, SignIn
from stream.board.pages.rendering import html_response
from stream.runtime.errors import StoreUnavailableError

_USER = web.RequestKey("user", User)
_PROBES = ("/healthz", "/readyz", "/metrics")  # these hold no patient data
_WITHOUT_ROLES = (Grant.model_construct(role="answer"),)
_STORE_IS_DOWN = "The board cannot reach Redis, so it has no current risks or alerts."
_MAY_NOT: dict[Role, str] = {
    "display": "has no role on this board",
    "view": "may see only the wall display",
    "answer": "may not answer alerts",
    "administer": "may not read the access log",
}


class Gate:
    def __init__(
        self,
        sign_in: SignIn | None = None,
        roles: FollowedFile[Roles] | None = None,
        host_names: Collection[str] = (),
    ) -> None:
        self._sign_in, self._roles, self._host_names = sign_in, roles, host_names

    def routes(self) -> list[web.RouteDef]:
        return self._sign_in.routes() if self._sign_in else []

    def middleware(self) -> Middleware:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path in _PROBES:
                return await handler(request)
            try:
                check_source(request, self._host_names)
                if request.match_info.route.name != "static" and request.path not in PATHS:
                    await self._admit(request)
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

    async def _admit(self, request: web.Request) -> None:
        identity = await self._sign_in.identify(request) if self._sign_in else Identity("")
        if identity is None:
            raise _demand_sign_in(request)
        grants = self._roles.content().of(identity) if self._roles else _WITHOUT_ROLES
        request[_USER] = User(identity, grants, request.remote)
        if not require(request, "display").has("view") and self._sign_in:
            await self._sign_in.prolong(request)  # nobody stands by a wall to sign in each shift


def require(request: web.Request, role: Role) -> User:
    """The user, who has this role on some ward. A handler gets its user in no other way."""
    user = request[_USER]
    if not user.has(role):
        raise web.HTTPForbidden(text=f"Your account {_MAY_NOT[role]}. Ask its administrator.")
    return user


def _demand_sign_in(request: web.Request) -> web.HTTPException:
    if _wants_json(request):
        # A browser would answer the challenge with a dialog, and could then never sign out.
        is_page = "Origin" in request.headers or not request.path.startswith("/api/")
        challenge = {} if is_page else {"WWW-Authenticate": 'Basic realm="board"'}
        return web.HTTPUnauthorized(text="Sign in first.", headers=challenge)
    wanted = request.path_qs if request.method == "GET" else "/"
    return web.HTTPSeeOther(f"/sign-in?{urlencode({'next': wanted})}")


def _wants_json(request: web.Request) -> bool:
    return request.path.startswith("/api/") or "If-None-Match" in request.headers


def _refusal(request: web.Request, error: web.HTTPError) -> web.Response:
    if _wants_json(request):
        response = web.json_response({"error": error.text}, status=error.status)
    else:
        # What is refused now may be there soon, and a screen on a wall has nobody to reload it.
        user = request.get(_USER)
        passes = (503,) if user is None else (403, 404, 503)
        retries = request.method == "GET" and error.status in passes
        response = html_response(
            "problem.html", error.status, problem=error.text, retries=retries, user=user
        )
    for name in ("Allow", "Retry-After", "WWW-Authenticate"):
        if name in error.headers:
            response.headers[name] = error.headers[name]
    return response
