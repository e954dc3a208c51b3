"""One task with one split: all that a method is given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from model.features import Features
from replay.study.settings import Settings
from replay.study.tasks import Split, Task

Findings = dict[str, np.ndarray]  # "scores" has one for each test record, higher for more risk


@dataclass(frozen=True, eq=False)
class Trial:
    task: Task
    number: int
    settings: Settings

    @cached_property
    def split(self) -> Split:
        return self.task.split(self.number)

    @cached_property
    def features(self) -> Features:
        """With the deciles of the training records alone."""
        return self.task.charts.take(self.split.training)[0].fit_features()

    @property
    def seed(self) -> int:
        return 10 * self.settings.seed + self.number
