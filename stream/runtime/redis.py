"""Redis plumbing that every service shares: the client, its errors and the format check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.settings import Settings

_TIMEOUT_SECONDS = 10


def redis_client(settings: Settings) -> Any:
    # No retries in the client: after a write of unknown fate, the caller must read again.
    return redis.Redis.from_url(
        settings.redis.get_secret_value(),
        socket_timeout=_TIMEOUT_SECONDS,
        socket_connect_timeout=_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
    )


@contextmanager
def reaching_redis() -> Iterator[None]:
    """Turns the client's errors into StoreUnavailableError. Also a decorator."""
    try:
        yield
    except redis.RedisError as error:
        # Only the kind: Redis's own text can quote a key, and so an encounter id.
        raise StoreUnavailableError(type(error).__name__) from None


def check_format(client: Any, key: str, version: int, mark_seconds: int | None = None) -> None:
    """Refuse records of another format. With `mark_seconds`, mark them as ours for that long."""
    stored = client.get(key)
    if stored not in (None, b"%d" % version):
        raise CannotRunError(
            f"{key} in Redis is {stored.decode(errors='replace')}, and this release reads format"
            f" {version}; a worker upgrades an older one, and a newer one needs a newer release"
        )
    if mark_seconds:
        client.set(key, version, ex=mark_seconds)
