"""Redis plumbing that every service shares: the client, its errors and the format check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.settings import Settings

_TIMEOUT_SECONDS = 10
_SENTINEL_SECONDS = 1  # then the next one is asked
# A full Redis lets a script go on writing once it has deleted something.
_MARK = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])"

_clients: WeakSet[redis.Redis] = WeakSet()


def redis_client(settings: Settings) -> Any:
    url = settings.redis.get_secret_value()
    if settings.redis_sentinels:
        client = _through_sentinels(settings, parse_url(url))  # type: ignore[no-untyped-call]
    else:
        client = redis.Redis.from_url(url, **_options(_TIMEOUT_SECONDS))
    _clients.add(client)
    return client


def _options(seconds: float) -> dict[str, Any]:
    # No retries in the client: after a write of unknown fate, the caller must read again.
    timeouts = {"socket_timeout": seconds, "socket_connect_timeout": seconds}
    return timeouts | {"retry": Retry(NoBackoff(), 0), "protocol": 2}


def _through_sentinels(settings: Settings, url: dict[str, Any]) -> Any:
    """The URL gives the login, database and TLS, and the sentinels give the address."""
    tls = {name: value for name, value in url.items() if name.startswith("ssl_")}
    if url.get("connection_class") is redis.SSLConnection:
        tls["ssl"] = True
    login = {name: url[name] for name in ("username", "password", "db") if name in url}
    asking = _options(_SENTINEL_SECONDS) | tls
    if password := settings.redis_sentinel_password:
        asking["password"] = password.get_secret_value()
    listed = [address.rpartition(":") for address in settings.redis_sentinels.split(",")]
    addresses = [(host.strip("[]"), int(port)) for host, _, port in listed]
    sentinels: Any = redis.Sentinel(addresses, sentinel_kwargs=asking)
    return sentinels.master_for(
        settings.redis_primary, **_options(_TIMEOUT_SECONDS), **tls, **login
    )


@contextmanager
def reaching_redis() -> Iterator[None]:
    """Turns the client's errors into StoreUnavailableError. Also a decorator."""
    try:
        yield
    except redis.RedisError as error:
        # Redis 6 reports a script's refused write as a plain error.
        if isinstance(error, redis.ReadOnlyError) or "-READONLY" in str(error):
            for client in list(_clients):  # after a failover, new connections reach the new primary
                client.connection_pool.disconnect(inuse_connections=False)
        # Only the kind: Redis's own text can quote a key, and so an encounter id.
        raise StoreUnavailableError(type(error).__name__) from None


def scan_values(client: Any, prefix: str) -> Iterator[tuple[bytes, bytes]]:
    """The keys that start with a prefix, each with its string, in steps that hold nobody up."""
    cursor = None
    while cursor != 0:
        cursor, keys = client.scan(cursor or 0, match=f"{prefix}*", count=1000)
        values = client.mget(keys) if keys else ()
        yield from ((key, value) for key, value in zip(keys, values, strict=True) if value)


def check_format(client: Any, key: str, version: int, mark_seconds: int | None = None) -> None:
    """Refuse records of another format. With `mark_seconds`, mark them as ours for that long."""
    stored = client.get(key)
    if stored not in (None, b"%d" % version):
        raise CannotRunError(
            f"{key} in Redis is {stored.decode(errors='replace')}, and this release reads format"
            f" {version}; a worker upgrades an older one, and a newer one needs a newer release"
        )
    if mark_seconds:
        client.eval(_MARK, 1, key, version, mark_seconds)
