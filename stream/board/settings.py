"""The board's settings, beside those of the worker that serves it."""

import re
import ssl
from typing import Annotated, Self

from pydantic import Field, FilePath, field_validator, model_validator

from chart.clock import HORIZON_HOURS
from chart.scores import VALID_HOURS
from stream.runtime.listening import is_loopback, server_tls
from stream.runtime.settings import Settings

_HOST_NAME = re.compile(r"[\w.-]+")


class BoardSettings(Settings):
    board_users: FilePath | None = None
    board_hosts: str = ""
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

    @model_validator(mode="after")
    def _check_board(self) -> Self:
        if self.board_hosts and not self.board_users:
            raise ValueError(
                "SEPSIS_BOARD_HOSTS opens the board to other machines, so it needs"
                " SEPSIS_BOARD_USERS"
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
        return self.board_hosts.split(",") if self.board_hosts else []

    def board_tls(self) -> ssl.SSLContext | None:
        return server_tls(self.board_cert_file, self.board_key_file)

    def check_bind(self, host: str) -> None:
        if not is_loopback(host) and not self.board_users:
            raise ValueError(
                "the board shows patient data, so a --web-bind other than loopback needs"
                " SEPSIS_BOARD_USERS; make it with: python -m stream.board add-user FILE NAME"
            )
