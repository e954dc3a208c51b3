"""Sign-ins to the board, which every worker honours. Each is kept under its token's digest."""

from stream.runtime.redis import reaching_redis, redis_client
from stream.runtime.settings import Settings
from stream.runtime.small_writes import write_small


class SessionStore:
    def __init__(self, settings: Settings) -> None:
        self._client = redis_client(settings)
        self._prefix = f"{settings.key_prefix}board:session:"

    @reaching_redis()
    def holder(self, digest: str) -> bytes | None:
        stored: bytes | None = self._client.get(self._prefix + digest)
        return stored

    @reaching_redis()
    def open(self, digest: str, holder: bytes, seconds: int) -> None:
        write_small(self._client, ("SET", self._prefix + digest, holder, "EX", seconds))

    @reaching_redis()
    def prolong(self, digest: str, seconds: int) -> None:
        self._client.expire(self._prefix + digest, seconds)

    @reaching_redis()
    def close(self, digest: str) -> None:
        self._client.delete(self._prefix + digest)
