"""Clinicians' answers: a list for each episode, and an outbox for the actions topic."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Protocol

from alerts.answers import Answer, decode_answer, encode_answer
from chart.clock import expiry_seconds
from stream.runtime.redis import reaching_redis, redis_client
from stream.runtime.settings import Settings
from stream.runtime.small_writes import Command, write_small

_MAX_IN_A_LIST = 1000  # those given before any alert share one


class Answers(Protocol):
    def of_episodes(self, episode_ids: Collection[str]) -> dict[str, list[Answer]]: ...

    def keep(self, answers: Iterable[Answer], published: bool = True) -> None:
        """Keeping one twice changes nothing. Unless published, it joins the outbox as well."""

    def unpublished(self) -> list[Answer]: ...

    def note_published(self, answers: Sequence[Answer]) -> None: ...


class AnswerStore:
    """Each is stored as the JSON that is on the topic."""

    def __init__(self, settings: Settings) -> None:
        self._client = redis_client(settings)
        self._lists = f"{settings.key_prefix}board:actions:"
        self._outbox = f"{settings.key_prefix}board:outbox"
        self._seconds = expiry_seconds(settings.idle_days)

    @reaching_redis()
    def of_episodes(self, episode_ids: Collection[str]) -> dict[str, list[Answer]]:
        pipeline = self._client.pipeline(transaction=False)
        for episode_id in episode_ids:
            pipeline.lrange(self._lists + episode_id, 0, -1)
        return {
            episode_id: _once_each(map(decode_answer, stored))
            for episode_id, stored in zip(episode_ids, pipeline.execute(), strict=True)
        }

    @reaching_redis()
    def keep(self, answers: Iterable[Answer], published: bool = True) -> None:
        commands: list[Command] = []
        for answer in answers:
            key, encoded = self._lists + answer.episode_id, encode_answer(answer)
            commands += ("LREM", key, 0, encoded), ("RPUSH", key, encoded)
            commands += ("LTRIM", key, -_MAX_IN_A_LIST, -1), ("EXPIRE", key, self._seconds)
            if not published:
                commands.append(("HSET", self._outbox, answer.id, encoded))
                commands.append(("EXPIRE", self._outbox, self._seconds))
        write_small(self._client, *commands)

    @reaching_redis()
    def unpublished(self) -> list[Answer]:
        return list(map(decode_answer, self._client.hvals(self._outbox)))

    @reaching_redis()
    def note_published(self, answers: Sequence[Answer]) -> None:
        self._client.hdel(self._outbox, *(answer.id for answer in answers))

    @reaching_redis()
    def erase(self, is_erased: Callable[[str], bool]) -> None:
        """Forget the answers for those encounters. It reads every list, so it is slow."""
        for key in self._client.scan_iter(f"{self._lists}*", count=1000):
            for stored in self._client.lrange(key, 0, -1):
                if is_erased(decode_answer(stored).encounter_id):
                    self._client.lrem(key, 0, stored)
        if waiting := [each for each in self.unpublished() if is_erased(each.encounter_id)]:
            self.note_published(waiting)


def _once_each(answers: Iterable[Answer]) -> list[Answer]:
    """A receiver's answer that was sent again has one id and two times. The first counts."""
    newest_first = sorted(answers, key=lambda answer: answer.time, reverse=True)
    return list({answer.id: answer for answer in newest_first}.values())
