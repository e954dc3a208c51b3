"""Gives each patient the calibrated risk of their care setting, from that setting's network."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch

from chart.contribution import Contribution
from chart.events import DEFAULT_SETTING, CareSetting
from chart.timeline import Timeline
from model.folder import Model
from model.interface import NetworkRunner, SavedState, Subject
from model.paper.network import PaperNetwork
from model.paper.runner import HistoryRunner
from model.stepping import SteppingRunner


class StreamingScorer:
    def __init__(self, model: Model, device: torch.device, cache_bytes: int = 0) -> None:
        """`cache_bytes` sizes the pools of states ahead of use; they grow if they have to."""
        networks = model.networks
        self._runners: list[NetworkRunner] = [
            HistoryRunner(network, device)
            if isinstance(network, PaperNetwork)
            else SteppingRunner(network, device, cache_bytes // len(networks))
            for network in networks
        ]
        parts = model.settings.values()
        # Settings are numbered, so that a batch is sorted and calibrated in a few array operations.
        self._runner_numbers = np.array([networks.index(part.network) for part in parts])
        self._calibrations = torch.tensor(
            [(part.calibration.slope, part.calibration.intercept) for part in parts]
        )
        self._routes = {
            setting: (number, self._runners[self._runner_numbers[number]])
            for number, setting in enumerate(model.settings)
        }
        self._last_runners: dict[Timeline, NetworkRunner] = {}
        self._asked = bytearray()  # each request's setting

    def queue(
        self,
        timeline: Timeline,
        changed_from_ms: int | None,
        setting: CareSetting = DEFAULT_SETTING,
        age: float | None = None,
    ) -> None:
        number, runner = self._routes[setting]
        if self._last_runners.get(timeline) is not runner:
            self.forget(timeline)  # the network that it leaves will not hear of later changes
            self._last_runners[timeline] = runner
        self._asked.append(number)
        runner.queue(timeline, changed_from_ms, age)

    def run(self) -> list[float]:
        asked, self._asked = np.array(self._asked, np.int64), bytearray()
        logits, runner_numbers = np.empty(len(asked), np.float32), self._runner_numbers[asked]
        for number, runner in enumerate(self._runners):
            logits[runner_numbers == number] = runner.run()
        slopes, intercepts = self._calibrations[asked].T
        return torch.sigmoid(torch.from_numpy(logits) * slopes + intercepts).tolist()

    def explain(self, subjects: Sequence[Subject]) -> list[list[Contribution]]:
        runners = [self._routes[subject.setting][1] for subject in subjects]
        found = {
            runner: iter(runner.explain([*compress(subjects, (r is runner for r in runners))]))
            for runner in set(runners)
        }
        return [next(found[runner]) for runner in runners]

    def forget(self, timeline: Timeline) -> None:
        if runner := self._last_runners.pop(timeline, None):
            runner.forget(timeline)

    def save(self, timeline: Timeline) -> SavedState | None:
        runner = self._last_runners.get(timeline)
        if runner is None or (saved := runner.save(timeline)) is None:
            return None
        return saved._replace(network=self._runners.index(runner))

    def restore(self, timeline: Timeline, saved: SavedState) -> None:
        runner = self._last_runners[timeline] = self._runners[saved.network]
        runner.restore(timeline, saved)

    def cached_bytes(self) -> int:
        return sum(runner.cached_bytes() for runner in self._runners)

    def reset(self) -> None:
        self._last_runners.clear()
        self._asked.clear()
        for runner in self._runners:
            runner.reset()
