"""Single sign-on: OpenID Connect's code flow with PKCE. Authlib speaks it and checks the tokens."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from joserfc.errors import JoseError

from alerts.answers import MAX_NAME_LENGTH
from stream.board.access.roles import Identity
from stream.board.settings import BoardSettings

log = structlog.get_logger(__name__)

RETURN_PATH = "/signed-on"

_TIMEOUT_SECONDS = 10
_T = TypeVar("_T")


class Attempt(NamedTuple):
    """What a browser keeps while it is away at the provider."""

    state: str
    nonce: str
    code_verifier: str


class ProviderError(Exception):
    """The provider is away, or what it gave is not valid. The worker's log has the cause."""


class _Client(OAuth2Mixin[Any], OpenIDMixin, BaseApp[Any]):
    client_cls = OAuth2Session


class Provider:
    def __init__(self, settings: BoardSettings) -> None:
        assert settings.board_oidc_issuer is not None
        secret = settings.board_oidc_client_secret
        self.board_url = settings.board_url
        self._name_claim = settings.board_oidc_name_claim
        self._groups_claim = settings.board_oidc_groups_claim
        self._threads = ThreadPoolExecutor(4, "board-sign-on")  # a slow provider delays no other
        self._client = _Client(
            FrameworkIntegration("board"),
            client_id=settings.board_oidc_client_id,
            client_secret=secret.get_secret_value() if secret else None,
            server_metadata_url=f"{settings.board_oidc_issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": f"openid {settings.board_oidc_scopes}",
                "redirect_uri": self.board_url + RETURN_PATH,
                "code_challenge_method": "S256",
                "default_timeout": _TIMEOUT_SECONDS,
            },
        )

    async def begin(self, ask_again: bool) -> tuple[str, Attempt]:
        """Where to send the browser. With `ask_again`, a sign-in at the provider does not count."""
        options = {"prompt": "login"} if ask_again else {}
        begun = await self._call(lambda: self._client.create_authorization_url(None, **options))
        return begun["url"], Attempt(begun["state"], begun["nonce"], begun["code_verifier"])

    async def finish(self, attempt: Attempt, code: str) -> Identity:
        claims = await self._call(lambda: self._claims(attempt, code))
        names = (claims.get(each) for each in (self._name_claim, "email", "name", "sub"))
        name = " ".join(str(next(filter(None, names))).split())[:MAX_NAME_LENGTH]
        groups = claims.get(self._groups_claim) or []
        listed = groups if isinstance(groups, list) else [groups]
        return Identity(name, str(claims["sub"]), tuple(map(str, listed)))

    def _claims(self, attempt: Attempt, code: str) -> Mapping[str, Any]:
        client = self._client
        token = client.fetch_access_token(code=code, code_verifier=attempt.code_verifier)
        if (claims := client.parse_id_token(token, attempt.nonce)) is None:
            raise ValueError("the provider gave no ID token")
        if self._groups_claim in claims or "userinfo_endpoint" not in client.server_metadata:
            return claims
        return {**client.userinfo(token={**token, "userinfo": claims}), **claims}

    async def _call(self, call: Callable[[], _T]) -> _T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except (AuthlibBaseError, JoseError, OSError, RuntimeError, ValueError) as error:
            code = getattr(error, "error", None)  # the rest of its text may quote a token
            log.error("single_sign_on_failed", error=type(error).__name__, code=code)
            raise ProviderError from None
