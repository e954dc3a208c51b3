"""What the board reads and keeps: the engine's store, with actions and sign-ins beside it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

import redis

from alerts.actions import Action, decode_action, encode_action
from chart.clock import DAY_MS, now_ms
from stream.store.format import Entry, Stored, StoreUnavailableError, decode, decode_entry
from stream.store.memory import MemoryStore
from stream.store.redis import RedisStore

UNAVAILABLE = (StoreUnavailableError, redis.RedisError, TimeoutError)


class Source(Protocol):
    def now_ms(self) -> int: ...

    def current_as_of_ms(self) -> int | None: ...

    def listed(self) -> list[str]:
        """The ids of the open encounters of every ward."""

    def states(self, ids: Sequence[str]) -> list[Stored]:
        """Those that exist, without their history."""

    def history_lengths(self, ids: Sequence[str]) -> list[int]: ...

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        """Entries by position. A history is only ever added to, so a position keeps its entry."""

    def actions(self, episode_ids: Collection[str]) -> dict[str, list[Action]]:
        """Each episode's actions, oldest first."""

    def record(self, action: Action) -> None:
        """Keep an action and put it in the outbox: both or neither."""

    def unpublished(self) -> list[Action]: ...

    def note_actions_published(self, actions: Sequence[Action]) -> None: ...


class RedisSource(RedisStore):
    def now_ms(self) -> int:
        return now_ms()

    def listed(self) -> list[str]:
        pipeline = self.client.pipeline()  # one moment, or a patient who moves could be missed
        for ward in self.wards():
            pipeline.zrangebyscore(self._key("ward", ward), now_ms() // 1000, "+inf")
        return list({name.decode() for names in pipeline.execute() for name in names})

    def states(self, ids: Sequence[str]) -> list[Stored]:
        states = self.client.mget([self._key("state", name) for name in ids]) if ids else []
        return [decode(state, ()) for state in states if state]

    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        pipeline = self.client.pipeline(transaction=False)
        for name in ids:
            pipeline.llen(self._key("history", name))
        return list(pipeline.execute())

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        pipeline = self.client.pipeline(transaction=False)
        for name, span in spans.items():
            pipeline.lrange(self._key("history", name), span.start, span.stop - 1)
        return [list(map(decode_entry, entries)) for entries in pipeline.execute()]

    def actions(self, episode_ids: Collection[str]) -> dict[str, list[Action]]:
        pipeline = self.client.pipeline(transaction=False)
        for episode_id in episode_ids:
            pipeline.lrange(self._key("board:actions", episode_id), 0, -1)
        found = zip(episode_ids, pipeline.execute(), strict=True)
        return {name: list(map(decode_action, actions)) for name, actions in found}

    def record(self, action: Action) -> None:
        key, encoded = self._key("board:actions", action.episode_id), encode_action(action)
        keep_ms = round(self._settings.idle_days * DAY_MS)
        pipeline = self.client.pipeline()
        pipeline.rpush(key, encoded).pexpire(key, keep_ms)
        pipeline.hset(self._outbox_key, action.id, encoded).pexpire(self._outbox_key, keep_ms)
        pipeline.execute()

    def unpublished(self) -> list[Action]:
        return list(map(decode_action, self.client.hvals(self._outbox_key)))

    def note_actions_published(self, actions: Sequence[Action]) -> None:
        self.client.hdel(self._outbox_key, *(action.id for action in actions))

    def session(self, digest: str) -> bytes | None:
        stored: bytes | None = self.client.get(self._key("board:session", digest))
        return stored

    def open_session(self, digest: str, holder: bytes, seconds: int) -> None:
        self.client.set(self._key("board:session", digest), holder, ex=seconds)

    def close_session(self, digest: str) -> None:
        self.client.delete(self._key("board:session", digest))

    @property
    def _outbox_key(self) -> str:
        return self.prefix + "board:outbox"


class MemorySource(MemoryStore):
    """For the demo, which has no pager: nothing waits to be published."""

    def __init__(self) -> None:
        super().__init__()
        self._actions: defaultdict[str, list[Action]] = defaultdict(list)
        self.ahead_ms = 0  # a simulated ward may run faster than the wall clock

    def now_ms(self) -> int:
        return now_ms() + self.ahead_ms

    def current_as_of_ms(self) -> int | None:
        return self.now_ms()

    def listed(self) -> list[str]:
        return list(self._wards)

    def states(self, ids: Sequence[str]) -> list[Stored]:
        return [decode(self._states[name], ()) for name in ids if name in self._states]

    def history_lengths(self, ids: Sequence[str]) -> list[int]:
        return [len(self._histories[name]) for name in ids]

    def history(self, spans: Mapping[str, range]) -> list[list[Entry]]:
        return [
            list(map(decode_entry, self._histories[name][span.start : span.stop]))
            for name, span in spans.items()
        ]

    def actions(self, episode_ids: Collection[str]) -> dict[str, list[Action]]:
        return {name: list(self._actions.get(name, ())) for name in episode_ids}

    def record(self, action: Action) -> None:
        self._actions[action.episode_id].append(action)

    def unpublished(self) -> list[Action]:
        return []

    def note_actions_published(self, actions: Sequence[Action]) -> None:
        pass
