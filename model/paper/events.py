"""The front end of the paper's network and of its baselines: a vector for each hour of chart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from model.features import Features
from model.inputs import DECILES

MAX_STEPS = 100
GROUPS = 10

_STEPS_A_PASS = {"cpu": 4096, "cuda": 65_536}  # padding included


class Histories(NamedTuple):
    """Each history runs from its oldest step to its newest. What follows that is never read."""

    values: Tensor  # [steps, histories, variables]; NaN where unmeasured
    age_hours: Tensor  # [steps, histories]: how long before the newest step
    lengths: Tensor

    @property
    def real(self) -> Tensor:
        """Which of [steps, histories] are not padding."""
        return self._steps < self.lengths

    def reverse(self, sequence: Tensor) -> Tensor:
        """Turn [steps, histories, width] round in time, leaving the padding at the end."""
        order = torch.where(self.real, self.lengths - 1 - self._steps, self._steps)
        return sequence.gather(0, order.unsqueeze(-1).expand_as(sequence))

    def newest(self, sequence: Tensor) -> Tensor:
        return sequence[self.lengths - 1, torch.arange(len(self.lengths), device=sequence.device)]

    def to(self, device: torch.device) -> "Histories":
        return Histories(*(tensor.to(device) for tensor in self))

    @property
    def _steps(self) -> Tensor:
        return torch.arange(len(self.values), device=self.values.device).unsqueeze(1)


def like_lengths(lengths: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """The positions of the histories that are not empty, a pass at a time and longest first."""
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        size = max(1, _STEPS_A_PASS[device.type] // lengths[waiting[0]])
        yield waiting[:size]
        waiting = waiting[size:]


class EventEmbedding(nn.Module):
    """Embeds the decile of each value, and pools the values of one step by attention."""

    edges: Tensor
    known: Tensor
    ids: Tensor
    first_tokens: Tensor

    def __init__(self, features: Features, width: int) -> None:
        super().__init__()
        derived = {
            "edges": features.knots[:, DECILES].contiguous(),
            "known": features.known,
            "ids": features.ids,
            "first_tokens": torch.arange(features.count) * GROUPS,
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        # Small, so that what is learned soon outweighs the noise that it starts from.
        self.table = nn.Parameter(torch.randn(features.count * GROUPS, width) * 0.1)
        self.interest = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """A vector for each step, and the attention that each of its variables was given."""
        flat = values[..., self.ids].flatten(0, -2)
        step, variable = (flat.isfinite() & self.known).nonzero().T
        decile = (flat[step, variable].unsqueeze(1) > self.edges[variable]).sum(1)
        tokens = self.first_tokens[variable] + decile
        # Interest depends on the token alone, so it is worked out once for the whole table.
        interest = self.interest(self.table)[:, 0].clamp(-20, 20).exp()[tokens]
        weights = interest / flat.new_zeros(len(flat)).index_add(0, step, interest)[step]
        starts = torch.searchsorted(step.contiguous(), torch.arange(len(flat), device=step.device))
        vectors = functional.embedding_bag(
            tokens, self.table, starts, mode="sum", per_sample_weights=weights
        )
        attention = flat.new_zeros(len(flat), values.shape[-1])
        attention[step, self.ids[variable]] = weights.detach()
        return vectors.view(*values.shape[:-1], -1), attention.view(*values.shape[:-1], -1)


class BothWays(nn.Module):
    """A recurrent layer in each direction. Packed sequences would do the same, far more slowly."""

    def __init__(self, kind: type[nn.LSTM] | type[nn.GRU], inputs: int, width: int) -> None:
        super().__init__()
        self.onward = kind(inputs, width)
        self.backward = kind(inputs, width)

    def forward(self, inputs: Tensor, histories: Histories) -> Tensor:
        backward = histories.reverse(self.backward(histories.reverse(inputs))[0])
        return torch.cat([self.onward(inputs)[0], backward], -1)
