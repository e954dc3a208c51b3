"""The paper's network: event embeddings, time encodings, a BiLSTM and global max pooling."""

from typing import NamedTuple

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from model.features import Features
from model.paper.events import MAX_STEPS, BothWays, EventEmbedding, Histories

DROPOUT = 0.2  # the paper names none


class PaperSpec(Struct, frozen=True, forbid_unknown_fields=True):
    embedding: int = 512  # the time encoding is twice as wide
    memory: int = 512  # in each direction
    slowest_hours: float = 51_200  # of the time encoding, as in the paper's equation 1
    steps: int = MAX_STEPS


class Trace(NamedTuple):
    """A logit is the bias plus its `effects`, which are [steps, histories, every variable]."""

    logits: Tensor
    effects: Tensor
    bias: Tensor

    @property
    def rates(self) -> Tensor:
        """Equations 5 and 6: each effect, over the sum of the steps' positive effects."""
        raised = self.effects.sum(-1).clamp(min=0).sum(0)
        return self.effects / torch.where(raised > 0, raised, torch.inf).unsqueeze(-1)


class PaperNetwork(nn.Module):
    rates: Tensor

    def __init__(self, features: Features, spec: PaperSpec) -> None:
        """Of `features`, only the deciles are used."""
        super().__init__()
        self.features = features
        self.spec = spec
        width = spec.embedding
        rates = spec.slowest_hours ** (-torch.arange(width) / width)
        self.register_buffer("rates", rates, persistent=False)
        self.embed: nn.Module = EventEmbedding(features, width)
        self.lstm = BothWays(nn.LSTM, 3 * width, spec.memory)
        self.out = nn.Linear(2 * spec.memory, 1)

    def forward(self, histories: Histories) -> Tensor:
        """A logit for each history."""
        outputs, _ = self._read(histories)
        pooled = functional.dropout(self.pool(outputs, histories), DROPOUT, self.training)
        logits: Tensor = self.out(pooled)
        return logits[:, 0]

    def trace(self, histories: Histories) -> Trace:
        """Each pooled unit's part of the logit goes to the step at which that unit peaked."""
        outputs, attention = self._read(histories)
        pooled, peak_steps = _mask(outputs, histories).max(0)
        by_step = outputs.new_zeros(outputs.shape[:2]).T
        by_step = by_step.scatter_add(1, peak_steps, pooled * self.out.weight).T
        return Trace(self.out(pooled)[:, 0], by_step.unsqueeze(-1) * attention, self.out.bias[0])

    def encode_time(self, age_hours: Tensor) -> Tensor:
        """Equation 1, read as a Transformer's position encoding: sin(age / 51200 ** (j / d))."""
        angles = age_hours.unsqueeze(-1) * self.rates
        return torch.cat([angles.sin(), angles.cos()], -1)

    def pool(self, outputs: Tensor, histories: Histories) -> Tensor:
        return _mask(outputs, histories).max(0).values

    def _read(self, histories: Histories) -> tuple[Tensor, Tensor]:
        events, attention = self.embed(histories.values)
        inputs = torch.cat([events, self.encode_time(histories.age_hours)], -1)
        return self.lstm(inputs, histories), attention


def _mask(outputs: Tensor, histories: Histories) -> Tensor:
    return outputs.masked_fill(~histories.real.unsqueeze(-1), -torch.inf)
