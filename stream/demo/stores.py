"""The demo's stores, in memory. It has no pager, so nothing waits to be published."""

from collections.abc import Collection, Iterable, Sequence

from alerts.answers import Answer
from chart.clock import now_ms, to_datetime
from stream.store.format import Write
from stream.store.memory import MemoryStore


class FastStore(MemoryStore):
    """With a clock that may run ahead of the wall clock."""

    ahead_ms = 0

    def current_as_of_ms(self) -> int:
        return now_ms() + self.ahead_ms

    def write(self, write: Write) -> None:
        for change in write.changes:
            for alert in change.entry.alerts:  # the processor dated it by the wall clock
                alert.emitted_at = to_datetime(change.state.received_ms or now_ms())
        super().write(write)


class MemoryAnswers:
    def __init__(self) -> None:
        self._answers: list[Answer] = []

    def of_episodes(self, episode_ids: Collection[str]) -> dict[str, list[Answer]]:
        return {key: [a for a in self._answers if a.episode_id == key] for key in episode_ids}

    def keep(self, answers: Iterable[Answer], published: bool = True) -> None:
        self._answers += answers

    def unpublished(self) -> list[Answer]:
        return []

    def note_published(self, answers: Sequence[Answer]) -> None:
        pass
