"""The workers' part of an erasure: stop each other, remove the patient, and go on without them."""

import asyncio

from stream.runtime.erasures import Erasures, Ledger, watch_erasures
from stream.runtime.redis import reaching_redis
from stream.runtime.settings import Settings
from stream.runtime.small_writes import write_small
from stream.store.answers import AnswerStore
from stream.store.redis import RedisStore

# It is kept among the offsets, on which every write is conditional. Once it has moved, no worker
# can write until it has resumed, and so has read the erasures.
_FENCE = "erasures"


class Eraser:
    def __init__(self, settings: Settings, store: RedisStore) -> None:
        self.erasures = Erasures()
        self.fence: dict[str, int | None] = {}
        self._settings, self._store = settings, store
        self._answers = AnswerStore(settings)
        self._ledger = Ledger(store.client, store.prefix)

    async def apply(self) -> None:
        """Do the erasures that Redis has not had. Call it before reading any event."""
        while True:
            self.fence = await asyncio.to_thread(self._store.offsets, [_FENCE])
            await self.erasures.catch_up(self._settings)
            if not (pending := await asyncio.to_thread(self._ledger.pending, self.erasures)):
                return
            await asyncio.to_thread(self._erase, pending)

    async def watch(self) -> None:
        """Make the workers resume whenever there is an erasure to do."""
        await watch_erasures(
            self._settings, self._ledger, lambda _: asyncio.to_thread(self._move_fence)
        )

    def _erase(self, pending: Erasures) -> None:
        self._move_fence()
        self._store.erase(pending.names_encounter)
        self._answers.erase(pending.names_encounter)
        self._ledger.note_done(pending)

    @reaching_redis()
    def _move_fence(self) -> None:
        write_small(self._store.client, ("HINCRBY", self._store.prefix + "offsets", _FENCE, 1))
