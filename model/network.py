"""The streaming network: decile embeddings, attention, time encoding, an LSTM and max pooling."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.features import Features

_POOL_HOURS = 12.0
_GAP_SCALES_HOURS = (1.0, 4.0, 16.0, 64.0)
_NO_DATA_LOGIT = -2.0


@dataclass(frozen=True)
class Widths:
    embedding: int = 32
    hour: int = 96
    memory: int = 32
    head: int = 48


class DecileAttention(nn.Module):
    """Embeds each variable's value between its deciles, and pools the variables by attention."""

    slopes: Tensor
    intercepts: Tensor

    def __init__(self, features: Features, width: int) -> None:
        super().__init__()
        knots = features.standardise(features.knots.T.contiguous()).nan_to_num(0.0)
        # How far a value has gone through each span between knots, counted from the median out.
        below = torch.arange(len(knots) - 1)[:, None] < len(knots) // 2
        slopes = torch.where(below, -1, 1) / knots.diff(dim=0).clamp(min=0.05)
        intercepts = -torch.where(below, knots[1:], knots[:-1]) * slopes
        self.register_buffer("slopes", slopes, persistent=False)
        self.register_buffer("intercepts", intercepts, persistent=False)
        # A row is the step from one knot's embedding to the next, so neighbours stay alike.
        self.steps = nn.Linear(slopes.numel(), width, bias=False)
        self.interest = nn.Parameter(torch.zeros(3, features.count))

    def forward(self, level: Tensor, held: Tensor) -> Tensor:
        passed = torch.addcmul(self.intercepts, level.unsqueeze(-2), self.slopes).clamp_(0, 1)
        base, by_level, by_distance = self.interest
        interest = torch.addcmul(torch.addcmul(base, level, by_level), level.abs(), by_distance)
        weight = interest.exp() * held
        # The constant lets attention rest nowhere, so a lone reading is not given all of it.
        attention = weight * (32 / (weight.sum(-1, keepdim=True) + 16))
        embedded: Tensor = self.steps((passed * attention.unsqueeze(-2)).flatten(-2))
        return embedded


class StreamingNetwork(nn.Module):
    gap_rates: Tensor

    def __init__(self, features: Features, widths: Widths) -> None:
        super().__init__()
        self.features = features
        self.widths = widths
        self.register_buffer("gap_rates", 1 / torch.tensor(_GAP_SCALES_HOURS), persistent=False)
        self.embed = DecileAttention(features, widths.embedding)
        self.mix = nn.Linear(features.size + widths.embedding, widths.hour)
        self.lstm = nn.LSTM(widths.hour + len(_GAP_SCALES_HOURS), widths.memory)
        self.head = nn.Linear(widths.hour + widths.memory, widths.head)
        self.out = nn.Linear(widths.head, 1)
        # After the features: h, c, the pool, hours not yet stepped over, and the last logit.
        self._parts = [features.state_size, *[widths.memory] * 3, 1, 1]
        self.state_size = sum(self._parts)

    def initial_state(self) -> Tensor:
        features = self.features.initial_state()
        memory = features.new_zeros(3, self.widths.memory)
        memory[2] = -1
        return torch.cat([features, memory.flatten(), features.new_tensor([0, _NO_DATA_LOGIT])])

    def step(self, state: Tensor, values: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        """Advance by one clock hour that has data. Unmeasured values are NaN."""
        carried, hidden, cell, pool, skipped, _ = state.split_with_sizes(self._parts, 1)
        new = self.features.standardise(values)
        gap = (gap_hours.unsqueeze(1) + skipped).mul_(self.features.has_started(carried))
        carried, features = self.features.step(_flip(carried), _flip(new), gap[:, 0])
        hour = self._read_hour(_flip(features))
        width = self.widths.memory
        from_input, from_hidden, bias, other_bias = self.lstm.parameters()
        inputs = torch.cat([hour, self._encode_time(gap)], 1)
        gates = functional.linear(inputs, from_input, bias + other_bias).addmm_(
            hidden, from_hidden.T
        )
        candidate = _tanh(gates[:, 2 * width : 3 * width])
        admit, keep, _, show = gates.sigmoid_().chunk(4, 1)
        cell = torch.addcmul(keep * cell, admit, candidate)
        hidden = _tanh(cell).mul_(show)
        pool = torch.maximum(hidden, pool.add(gap, alpha=-2 / _POOL_HOURS))
        logit = self._judge(hour, pool)
        stepped = torch.cat([_flip(carried), hidden, cell, pool, torch.zeros_like(gap), logit], 1)
        # An hour with nothing that the network knows changes nothing but the time.
        idle = new.nan_to_num_(-math.inf).amax(1) == -math.inf
        if idle.is_cuda or idle.any():  # asking a GPU would cost more than the work saved
            unchanged = torch.cat([state[:, :-2], gap, state[:, -1:]], 1)
            stepped = torch.where(idle[:, None], unchanged, stepped)
        return stepped, stepped[:, -1].clone()

    def forward(self, features: Tensor, gap_hours: Tensor) -> Tensor:
        """Logits for [steps, stays, features], as `step` would give them."""
        gap = gap_hours.unsqueeze(-1)
        hour = self._read_hour(features)
        hidden, _ = self.lstm(torch.cat([hour, self._encode_time(gap)], -1))
        # A maximum in which older hours are marked down until they cannot win.
        markdown = gap.clamp(max=_POOL_HOURS).cumsum(0) * (2 / _POOL_HOURS)
        pool = (hidden + markdown).cummax(0).values - markdown
        return self._judge(hour, pool)[..., 0]

    def _read_hour(self, features: Tensor) -> Tensor:
        count = self.features.count
        embedded = self.embed(features[..., :count], features[..., count : 2 * count])
        return functional.silu(self.mix(torch.cat([features, embedded], -1)))

    def _encode_time(self, gap: Tensor) -> Tensor:
        return (gap * self.gap_rates).tanh()

    def _judge(self, hour: Tensor, pool: Tensor) -> Tensor:
        logits: Tensor = self.out(functional.silu(self.head(torch.cat([hour, pool], -1))))
        return logits


def _flip(table: Tensor) -> Tensor:
    return table.T.contiguous()


def _tanh(x: Tensor) -> Tensor:
    """By way of the sigmoid, which PyTorch computes several times faster on a CPU."""
    return (x * 2).sigmoid_().mul_(2).sub_(1)
