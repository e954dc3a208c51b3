"""Runs the paper's network, which rereads the last 100 steps for every event."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from chart.clock import HOUR_MS
from chart.contribution import Contribution
from chart.timeline import Timeline
from chart.variables import VARIABLES
from model.findings import largest_shares
from model.interface import SavedState, Subject
from model.paper.events import Histories, like_lengths
from model.paper.network import PaperNetwork

_MAX_QUEUED = 4096  # bounds the memory that waiting histories take
_NO_DATA_LOGIT = -30.0


class _History(NamedTuple):
    """The newest hours that hold something which the network knows. Never changed once made."""

    hours: np.ndarray
    values: np.ndarray


_EMPTY = _History(np.empty(0, np.int64), np.empty((0, len(VARIABLES)), np.float32))


class HistoryRunner:
    def __init__(self, network: PaperNetwork, device: torch.device) -> None:
        self._known = network.features.read_ids
        self._network = network.to(device).eval()
        self._device = device
        self.reset()

    def reset(self) -> None:
        self._histories: dict[Timeline, _History] = {}
        self._cached_bytes = 0
        self._queued: list[_History] = []
        self._logits: list[float] = []

    def queue(self, timeline: Timeline, changed_from_ms: int | None, age: float | None) -> None:
        history = self._histories.get(timeline, _EMPTY)
        self._cached_bytes -= history.values.nbytes
        if changed_from_ms is not None or history is _EMPTY:
            history = self._refresh(history, timeline, changed_from_ms or 0)
        self._histories[timeline] = history
        self._cached_bytes += history.values.nbytes
        self._queued.append(history)
        if len(self._queued) >= _MAX_QUEUED:
            self._execute()

    def run(self) -> np.ndarray:
        self._execute()
        logits, self._logits = self._logits, []
        return np.array(logits)

    @torch.inference_mode()
    def explain(self, subjects: Sequence[Subject]) -> list[list[Contribution]]:
        timelines = [subject.timeline for subject in subjects]
        histories = [self._refresh(_EMPTY, timeline, 0) for timeline in timelines]
        explained: list[list[Contribution]] = [[] for _ in timelines]
        for numbers, batch in self._batches(histories):
            effects = self._network.trace(batch).effects.transpose(0, 1).cpu().numpy()
            for number, own in zip(numbers, effects, strict=True):
                explained[number] = _contributions(timelines[number], histories[number], own)
        return explained

    def forget(self, timeline: Timeline) -> None:
        self._cached_bytes -= self._histories.pop(timeline, _EMPTY).values.nbytes

    def save(self, timeline: Timeline) -> None:
        """It carries nothing from hour to hour."""

    def restore(self, timeline: Timeline, saved: SavedState) -> None:
        pass

    def cached_bytes(self) -> int:
        return self._cached_bytes

    def _refresh(self, old: _History, timeline: Timeline, changed_from_ms: int) -> _History:
        """Read the changed hours anew, and keep the others."""
        changed_hour = changed_from_ms // HOUR_MS
        kept = int(np.searchsorted(old.hours, changed_hour))
        charted = dict(timeline.hours(changed_hour if kept else None))
        values = np.frombuffer(b"".join(charted.values()), np.float32).reshape(-1, len(VARIABLES))
        useful = np.isfinite(values[:, self._known]).any(axis=1)
        hours = np.concatenate([old.hours[:kept], np.array(list(charted), np.int64)[useful]])
        if kept and len(hours) < len(old.hours):  # a retraction may bring older hours into view
            return self._refresh(_EMPTY, timeline, 0)
        values = np.concatenate([old.values[:kept], values[useful]])
        newest = slice(-self._network.spec.steps, None)
        return _History(hours[newest].copy(), values[newest].copy())

    @torch.inference_mode()
    def _execute(self) -> None:
        queued, self._queued = self._queued, []
        logits = torch.full((len(queued),), _NO_DATA_LOGIT)
        for numbers, batch in self._batches(queued):
            logits[numbers] = self._network(batch).cpu()
        self._logits += logits.tolist()

    def _batches(self, histories: list[_History]) -> Iterator[tuple[list[int], Histories]]:
        lengths = np.array([len(history.hours) for history in histories], np.int64)
        for numbers in like_lengths(lengths, self._device):
            values = np.full(
                (lengths[numbers[0]], len(numbers), len(VARIABLES)), np.nan, np.float32
            )
            ages = np.zeros(values.shape[:2], np.float32)
            for column, number in enumerate(numbers):
                hours, own = histories[number]
                values[: len(hours), column] = own
                ages[: len(hours), column] = hours[-1] - hours
            batch = Histories(*map(torch.from_numpy, (values, ages, lengths[numbers])))
            yield numbers.tolist(), batch.to(self._device)


def _contributions(
    timeline: Timeline, history: _History, effects: np.ndarray
) -> list[Contribution]:
    """Each variable's positive rates by equation 6, and the reading that has the highest."""
    found = []
    for variable, share in largest_shares(effects.clip(min=0).sum(axis=0, keepdims=True))[0]:
        hour = int(history.hours[effects[:, variable].argmax()])
        reading = timeline.representative(hour, variable)
        assert reading is not None
        found.append(Contribution(reading, share))
    return found
