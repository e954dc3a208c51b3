"""The bridge's records on Redis. Several bridges may share them."""

from collections.abc import Sequence

from bridge.identity.records import (
    FORMAT_VERSION,
    KEY_NAMES,
    Key,
    OrderRecord,
    RecordCache,
    ResultRecord,
)
from chart.clock import expiry_seconds
from stream.runtime.redis import check_format, reaching_redis, redis_client
from stream.runtime.settings import Settings

# Each key has three arguments: what was read, what to write (or nothing), and seconds to live.
_COMMIT = """
for i, key in ipairs(KEYS) do
  if (redis.call('GET', key) or '') ~= ARGV[3 * i - 2] then return 0 end
end
for i, key in ipairs(KEYS) do
  local value, seconds = ARGV[3 * i - 1], ARGV[3 * i]
  if value == '' then redis.call('EXPIRE', key, seconds)
  else redis.call('SET', key, value, 'EX', seconds) end
end
return 1
"""


class IdentityStore:
    """Its methods, and its caches', raise StoreUnavailableError."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._prefix = f"{settings.namespace}:bridge:"
        self._client = redis_client(settings)
        self._commit = self._client.register_script(_COMMIT)

    @reaching_redis()
    def check(self) -> None:
        seconds = expiry_seconds(self._settings.marker_days)
        check_format(self._client, f"{self._prefix}format", FORMAT_VERSION, seconds)

    def new_cache(self) -> RecordCache:
        return RecordCache(self._fetch)

    @reaching_redis()
    def commit(self, records: RecordCache, changes: dict[Key, bytes]) -> bool:
        """Write its changes, unless another bridge has changed what it read."""
        arguments: list[bytes | int] = []
        for key, fetched in records.fetched.items():
            of_results = key[0] in (ResultRecord, OrderRecord)
            days = self._settings.idle_days if of_results else self._settings.marker_days
            arguments += (fetched or b"", changes.get(key, b""), expiry_seconds(days))
        return bool(self._commit([self._name(key) for key in records.fetched], arguments))

    @reaching_redis()
    def _fetch(self, keys: Sequence[Key]) -> list[bytes | None]:
        return list(self._client.mget([self._name(key) for key in keys]))

    def _name(self, key: Key) -> str:
        return f"{self._prefix}{KEY_NAMES[key[0]]}:{key[1]}"
