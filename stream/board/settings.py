"""The board's settings, beside those of the worker that serves it."""

import re
import ssl
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from chart.clock import HORIZON_HOURS
from chart.scores import VALID_HOURS
from stream.runtime.listening import is_loopback, server_tls
from stream.runtime.settings import Settings

_HOST_NAME = re.compile(r"[\w.-]+")


class BoardSettings(Settings):
    board_users: FilePath | None = None
    board_roles: FilePath | None = None
    board_hosts: str = ""
    board_url: str = ""  # as browsers reach it
    board_oidc_issuer: str | None = None
    board_oidc_client_id: str | None = None
    board_oidc_client_secret: SecretStr | None = None
    board_oidc_scopes: str = "profile"
    board_oidc_name_claim: str = "preferred_username"
    board_oidc_groups_claim: str = "groups"
    board_cert_file: FilePath | None = None
    board_key_file: FilePath | None = None
    board_stale_hours: Annotated[float, Field(gt=0, le=VALID_HOURS)] = HORIZON_HOURS
    board_quiet_hours: Annotated[float, Field(gt=0, le=VALID_HOURS)] | None = None

    @field_validator("board_hosts")
    @classmethod
    def _check_hosts(cls, hosts: str) -> str:
        names = [name.strip().lower() for name in hosts.split(",") if name.strip()]
        if not all(_HOST_NAME.fullmatch(name) for name in names):
            raise ValueError("must be host names with commas between, and no scheme or port")
        return ",".join(names)

    @field_validator("board_url", "board_oidc_issuer")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url:
            parts = urlsplit(url)
            is_local = parts.scheme == "http" and is_loopback(parts.hostname or "")
            if not (parts.hostname and (parts.scheme == "https" or is_local)):
                raise ValueError("must be an https:// address")
        return url and url.removesuffix("/.well-known/openid-configuration").rstrip("/")

    @model_validator(mode="after")
    def _check_sign_on(self) -> Self:
        client = self.board_oidc_issuer, self.board_oidc_client_id
        if any(client) and not all((*client, self.board_url, self.board_roles)):
            raise ValueError(
                "single sign-on needs SEPSIS_BOARD_OIDC_ISSUER, SEPSIS_BOARD_OIDC_CLIENT_ID,"
                " SEPSIS_BOARD_URL and SEPSIS_BOARD_ROLES"
            )
        if urlsplit(self.board_url).path:
            raise ValueError("SEPSIS_BOARD_URL must have no path: the board is at its host's root")
        return self

    @model_validator(mode="after")
    def _check_board(self) -> Self:
        for name in ("board_hosts", "board_url", "board_roles"):
            if getattr(self, name) and not self._has_sign_in:
                raise ValueError(
                    f"SEPSIS_{name.upper()} is for a board that people sign in to, so it needs"
                    " SEPSIS_BOARD_USERS or SEPSIS_BOARD_OIDC_ISSUER"
                )
        if self.board_key_file and not self.board_cert_file:
            raise ValueError("SEPSIS_BOARD_KEY_FILE needs SEPSIS_BOARD_CERT_FILE")
        try:
            self.board_tls()
        except OSError:
            raise ValueError("a SEPSIS_BOARD_*_FILE is not a PEM certificate or key") from None
        return self

    @property
    def host_names(self) -> list[str]:
        return [n for n in (*self.board_hosts.split(","), urlsplit(self.board_url).hostname) if n]

    @property
    def _has_sign_in(self) -> bool:
        return bool(self.board_users or self.board_oidc_issuer)

    def board_tls(self) -> ssl.SSLContext | None:
        return server_tls(self.board_cert_file, self.board_key_file)

    def check_bind(self, host: str) -> None:
        if not is_loopback(host) and not self._has_sign_in:
            raise ValueError(
                "the board shows patient data, so a --web-bind other than loopback needs"
                " single sign-on or SEPSIS_BOARD_USERS; make that with:"
                " python -m stream.board add-user FILE NAME"
            )
