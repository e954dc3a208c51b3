"""Access tokens by OAuth client credentials: with a secret, or with SMART's signed assertion."""

import asyncio
import ssl
import time
from typing import Self

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import OAuth2Session
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import FilePath, HttpUrl, model_validator

from bridge.paging.endpoints import REQUEST_SECONDS, Secret, proxy_for, secret
from chart.codemap import Table

_ASSERTION_SECONDS = 240  # SMART allows five minutes, and the two clocks may differ
_USUAL_TOKEN_SECONDS = 300
_USED_SHARE = 0.8  # of a token's life, after which it is renewed


class NoTokenError(Exception):
    """Its text names the cause, and holds nothing secret."""


class OAuthClient(Table):
    token_url: HttpUrl
    client_id: str
    scope: str = "system/RiskAssessment.write system/Flag.write"
    client_secret_env: Secret | None = None
    private_key_file: FilePath | None = None  # read for each token, so that it can be replaced
    key_id: str | None = None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if bool(self.client_secret_env) == bool(self.private_key_file):
            raise ValueError("needs one of client_secret_env and private_key_file")
        if bool(self.private_key_file) != bool(self.key_id):
            raise ValueError("private_key_file and key_id go together")
        self._session().close()
        return self

    def _session(self) -> OAuth2Session:
        if self.private_key_file is None:
            return OAuth2Session(self.client_id, secret(self.client_secret_env or ""))
        pem = self.private_key_file.read_bytes()
        signing = PrivateKeyJWT(
            str(self.token_url),
            headers={"kid": self.key_id},
            alg=_algorithm(pem),
            expires_in=_ASSERTION_SECONDS,
        )
        return OAuth2Session(self.client_id, pem, token_endpoint_auth_method=signing)

    def fetch(self) -> tuple[str, float]:
        """A new token, and how many seconds it lasts. It blocks."""
        trusted, proxy = ssl.get_default_verify_paths(), proxy_for(self.token_url)
        try:
            with self._session() as session:
                session.trust_env = False  # the proxy and authorities are those of every page
                token = session.fetch_token(
                    str(self.token_url),
                    grant_type="client_credentials",
                    scope=self.scope,
                    timeout=REQUEST_SECONDS,
                    allow_redirects=False,
                    verify=trusted.cafile or trusted.capath or True,
                    proxies={"https": proxy} if proxy else {},
                )
            return token["access_token"], float(token.get("expires_in") or _USUAL_TOKEN_SECONDS)
        except AuthlibBaseError as error:
            raise NoTokenError(str(error.error)[:40]) from None  # such as invalid_client
        except (requests.RequestException, OSError, KeyError, TypeError, ValueError) as error:
            raise NoTokenError(type(error).__name__) from None


def _algorithm(pem: bytes) -> str:
    """Of the two that SMART names, the one for this key."""
    try:
        key = load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, rsa.RSAPrivateKey):
        return "RS384"
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp384r1":
        return "ES384"
    raise ValueError("private_key_file must hold an RSA or P-384 key, as PEM with no password")


class Tokens:
    """One receiver's token, shared by all its pages and renewed before it runs out."""

    def __init__(self, client: OAuthClient) -> None:
        self._client = client
        self._token, self._renew_at = "", 0.0
        self._fetching: asyncio.Task[None] | None = None

    async def current(self) -> str:
        """Raises NoTokenError. Pages that ask together share one request, and its failure."""
        if time.monotonic() >= self._renew_at:
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch())
            await asyncio.shield(self._fetching)
        return self._token

    def note_refused(self, token: str) -> None:
        if token == self._token:
            self._renew_at = 0

    async def _fetch(self) -> None:
        asked_at = time.monotonic()
        self._token, seconds = await asyncio.to_thread(self._client.fetch)
        self._renew_at = asked_at + _USED_SHARE * seconds
