"""Settings of the bridge and the pager, beyond those of Kafka and Redis."""

import os
import ssl
from collections.abc import Mapping
from typing import Annotated, Self, TypeVar

from pydantic import Field, FilePath, IPvAnyNetwork, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from stream.runtime.listening import is_loopback, server_tls
from stream.runtime.settings import Settings, read_settings

Port = Annotated[int, Field(ge=1, le=65535)]


class BridgeSettings(Settings):
    bridge_host: str = "127.0.0.1"
    bridge_port: Port = 8080
    bridge_token: Annotated[SecretStr, Field(min_length=16)] | None = None
    bridge_cert_file: FilePath | None = None
    bridge_key_file: FilePath | None = None
    bridge_max_bytes: Annotated[int, Field(ge=1024, le=16 * 1024 * 1024)] = 16 * 1024 * 1024
    bridge_max_connections: Annotated[int, Field(ge=1)] = 256
    bridge_read_seconds: Annotated[float, Field(gt=0)] = 60
    mllp_host: str | None = None
    mllp_port: Port = 2575
    mllp_client_ca_file: FilePath | None = None
    mllp_allow: Annotated[list[IPvAnyNetwork], NoDecode] = Field(default_factory=list)

    @field_validator("mllp_allow", mode="before")
    @classmethod
    def _split(cls, networks: object) -> object:
        return networks.replace(",", " ").split() if isinstance(networks, str) else networks

    @model_validator(mode="after")
    def _check_exposure(self) -> Self:
        if not is_loopback(self.bridge_host) and not self.bridge_token:
            raise ValueError("off loopback, FHIR needs SEPSIS_BRIDGE_TOKEN")
        guarded = self.mllp_client_ca_file or self.mllp_allow
        if not is_loopback(self.mllp_host or self.bridge_host) and not guarded:
            raise ValueError(
                "off loopback, MLLP needs SEPSIS_MLLP_CLIENT_CA_FILE or SEPSIS_MLLP_ALLOW;"
                " or set SEPSIS_MLLP_HOST=127.0.0.1"
            )
        if (self.mllp_client_ca_file or self.bridge_key_file) and not self.bridge_cert_file:
            raise ValueError("a key or client certificates need SEPSIS_BRIDGE_CERT_FILE")
        try:
            self.tls(check_clients=True)
        except ssl.SSLError:
            raise ValueError("a certificate, key or CA file of the bridge is not PEM") from None
        return self

    def tls(self, check_clients: bool = False) -> ssl.SSLContext | None:
        client_ca = self.mllp_client_ca_file if check_clients else None
        return server_tls(self.bridge_cert_file, self.bridge_key_file, client_ca)


class PagerSettings(Settings):
    pager_host: str = "127.0.0.1"  # gives out no patient data, and takes only signed answers
    pager_port: Port = 8081


_SettingsT = TypeVar("_SettingsT", bound=Settings)


def read_with_options(kind: type[_SettingsT], options: Mapping[str, object]) -> _SettingsT:
    """Read the environment, with those command-line options that were given in its place."""
    os.environ |= {f"SEPSIS_{k.upper()}": str(v) for k, v in options.items() if v is not None}
    return read_settings(kind)
