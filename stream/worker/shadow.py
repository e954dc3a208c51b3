"""Keeps a shadow from filling the live workers' Redis, which would stop their scoring too."""

import asyncio
import contextlib

from stream.runtime.errors import CannotRunError, StoreUnavailableError
from stream.runtime.settings import Settings
from stream.store.redis import RedisStore

_MOST_MEMORY_SHARE = 0.8
_CHECK_SECONDS = 1


async def leave_room(settings: Settings) -> None:
    """Raises CannotRunError once a Redis that live workers use is nearly full."""
    live = RedisStore(settings.model_copy(update={"shadow": None}))

    def is_crowded() -> bool:
        return live.memory_share() > _MOST_MEMORY_SHARE and live.current_as_of_ms() is not None

    while True:
        with contextlib.suppress(StoreUnavailableError):  # the work loop reports an outage
            if await asyncio.to_thread(is_crowded):
                raise CannotRunError(
                    f"Redis is over {_MOST_MEMORY_SHARE:.0%} full, and the live workers need the"
                    " rest: give it more memory, or give this shadow another SEPSIS_REDIS"
                )
        await asyncio.sleep(_CHECK_SECONDS)
