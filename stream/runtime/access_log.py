"""Entries of the access log, and where they wait in Redis until a worker publishes them."""

import secrets
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from chart.clock import expiry_seconds, now_ms
from stream.runtime.redis import reaching_redis, redis_client
from stream.runtime.settings import Settings
from stream.runtime.small_writes import write_small

AccessKind = Literal["list", "view", "answer", "refused", "search", "sign_in", "sign_out"]


class Seen(Struct, frozen=True):
    encounter_id: str
    patient_id: str | None
    ward: str | None


class Access(Struct, kw_only=True):
    """As it is on the access topic."""

    format: Literal[1] = 1
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    action: AccessKind
    user: str
    subject: str | None = None  # the OpenID provider's lasting id for the user
    address: str | None = None
    detail: str = ""
    patients: list[Seen] = []


encode_access = msgspec.json.Encoder().encode
decode_access = msgspec.json.Decoder(Access).decode


class AccessOutbox:
    def __init__(self, settings: Settings) -> None:
        self._client = redis_client(settings)
        self._key = f"{settings.key_prefix}board:access"
        self._seconds = expiry_seconds(settings.access_log_days)

    @reaching_redis()
    def add(self, access: Access) -> None:
        oldest_ms = max(0, now_ms() - 1000 * self._seconds)
        write_small(
            self._client,
            ("XADD", self._key, "MINID", "~", oldest_ms, "*", "entry", encode_access(access)),
            ("EXPIRE", self._key, self._seconds),
        )

    @reaching_redis()
    def waiting(self, count: int, after: bytes = b"0") -> dict[bytes, bytes]:
        """Encoded entries by their positions, oldest first."""
        stored = self._client.xrange(self._key, b"(" + after, count=count)
        return {position: fields[b"entry"] for position, fields in stored}

    @reaching_redis()
    def note_published(self, positions: list[bytes]) -> None:
        self._client.xdel(self._key, *positions)
