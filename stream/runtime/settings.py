"""Settings from the environment, shared by every command that talks to Kafka or Redis."""

import re
import ssl
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    DirectoryPath,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from stream.runtime.tls import client_tls

Topic = Literal[
    "vitals", "labs", "encounters", "alerts", "rejected", "actions", "erasures", "access"
]
FEEDS: tuple[Topic, ...] = ("encounters", "vitals", "labs")  # an admission first, in a tie

_PREFIX = "SEPSIS_"
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    kafka: str = "127.0.0.1:9092"
    kafka_tls: bool | None = None  # by default on, once a certificate or a password is given
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    partitions: Annotated[int, Field(ge=1, le=1000)] = 6
    redis: SecretStr = SecretStr("redis://127.0.0.1:6379/0")
    redis_sentinels: str = ""
    redis_primary: str = "mymaster"  # its name among the sentinels
    redis_sentinel_password: SecretStr | None = None
    namespace: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")] = "sepsis"
    shadow: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$")] | None = None
    rollout_minutes: Annotated[float, Field(gt=0)] = 10  # for which live workers may disagree
    model: DirectoryPath | None = None
    policy: FilePath | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cache_mb: Annotated[int, Field(ge=1)] = 768
    idle_days: Annotated[float, Field(gt=0)] = 30
    discharged_days: Annotated[float, Field(gt=0)] = 7
    marker_days: Annotated[float, Field(gt=0)] = 90
    access_log_days: Annotated[float, Field(gt=0)] = 400

    @field_validator("kafka", "redis_sentinels")
    @classmethod
    def _check_addresses(cls, addresses: str) -> str:
        listed = [address.strip() for address in addresses.split(",")]
        if addresses and not all(map(_ADDRESS.fullmatch, listed)):
            raise ValueError("must be host:port, or several with commas between")
        return ",".join(listed)

    @field_validator("redis")
    @classmethod
    def _check_redis(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            valid = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
        except ValueError:  # its text would quote a part of the URL
            valid = False
        if not valid:
            raise ValueError("must be a redis://, rediss:// or unix:// URL")
        return url

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        login = (self.kafka_sasl, self.kafka_username, self.kafka_password)
        if any(login) and not all(login):
            raise ValueError(
                "SEPSIS_KAFKA_SASL, SEPSIS_KAFKA_USERNAME and SEPSIS_KAFKA_PASSWORD go together"
            )
        if self.kafka_key_file and not self.kafka_cert_file:
            raise ValueError("SEPSIS_KAFKA_KEY_FILE needs SEPSIS_KAFKA_CERT_FILE")
        try:
            self.kafka_options()
        except ssl.SSLError:
            raise ValueError("a SEPSIS_KAFKA_*_FILE is not a PEM certificate or key") from None
        return self

    @property
    def key_prefix(self) -> str:
        """Of what a worker keeps in Redis. A shadow reads the same topics, and has its own keys."""
        return f"{self.namespace}:shadow:{self.shadow}:" if self.shadow else f"{self.namespace}:"

    @property
    def metric_prefix(self) -> str:
        """A shadow that is scoring must not hide that no live worker is."""
        return "sepsis_shadow_" if self.shadow else "sepsis_"

    def topic(self, name: Topic) -> str:
        return f"{self.namespace}.{name}"

    def kafka_options(self) -> dict[str, Any]:
        """The keyword arguments that connect any aiokafka client."""
        implied = self.kafka_ca_file or self.kafka_cert_file or self.kafka_sasl
        tls = bool(implied) if self.kafka_tls is None else self.kafka_tls
        protocol = "SSL" if tls else "PLAINTEXT"
        options: dict[str, Any] = {
            "bootstrap_servers": self.kafka.split(","),
            "security_protocol": f"SASL_{protocol}" if self.kafka_sasl else protocol,
        }
        if tls:
            options["ssl_context"] = client_tls(
                self.kafka_ca_file, self.kafka_cert_file, self.kafka_key_file
            )
        if self.kafka_password:
            options["sasl_mechanism"] = self.kafka_sasl
            options["sasl_plain_username"] = self.kafka_username
            options["sasl_plain_password"] = self.kafka_password.get_secret_value()
        return options


_SettingsT = TypeVar("_SettingsT", bound=Settings)


def read_settings(kind: type[_SettingsT]) -> _SettingsT:
    """Read the environment, or exit naming each wrong variable but never its value."""
    try:
        return kind()
    except ValidationError as error:
        lines = [
            "".join(f"{_PREFIX}{name}: ".upper() for name in problem["loc"][:1])
            + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()
        ]
        raise SystemExit("Wrong settings:\n  " + "\n  ".join(lines)) from None
