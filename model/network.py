"""The streaming network for intensive care.

It has decile embeddings, attention, a time encoding, an LSTM and max pooling.
"""

import math

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from model.features import Features


class NetworkSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """The layers' widths, and the constants. A model folder holds them all."""

    embedding: int = 32
    hour: int = 96
    memory: int = 32
    head: int = 48
    pool_hours: float = 12  # a peak fades out of the pool, so that risk can fall on recovery
    gap_scales_hours: tuple[float, ...] = (1, 4, 16, 64)  # from a monitor's gaps to a weekend's
    no_data_logit: float = -2  # well under the usual risk, which is 0
    attention_total: float = 32  # shared among the inputs: about 1 each in a full chart
    attention_rest: float = 16  # lets attention rest nowhere, so a lone reading gets little
    least_knot_span: float = 0.05  # deciles coincide where values are coarse

    @property
    def pool_fade(self) -> float:
        """What the pool loses in an hour. The LSTM's outputs span 2, from -1 to 1."""
        return 2 / self.pool_hours


class DecileAttention(nn.Module):
    """Embeds each variable's value between its deciles, and pools the variables by attention."""

    slopes: Tensor
    intercepts: Tensor

    def __init__(self, features: Features, spec: NetworkSpec) -> None:
        super().__init__()
        self._spec = spec
        knots = features.standardise(features.knots.T.contiguous()).nan_to_num(0.0)
        # How far a value has gone through each span between knots, counted from the median out.
        below = torch.arange(len(knots) - 1)[:, None] < len(knots) // 2
        slopes = torch.where(below, -1, 1) / knots.diff(dim=0).clamp(min=spec.least_knot_span)
        intercepts = -torch.where(below, knots[1:], knots[:-1]) * slopes
        self.register_buffer("slopes", slopes, persistent=False)
        self.register_buffer("intercepts", intercepts, persistent=False)
        # A row is the step from one knot's embedding to the next, so neighbours stay alike.
        self.steps = nn.Linear(slopes.numel(), spec.embedding, bias=False)
        self.interest = nn.Parameter(torch.zeros(3, features.count))

    def forward(self, level: Tensor, held: Tensor) -> Tensor:
        passed = torch.addcmul(self.intercepts, level.unsqueeze(-2), self.slopes).clamp_(0, 1)
        base, by_level, by_distance = self.interest
        interest = torch.addcmul(torch.addcmul(base, level, by_level), level.abs(), by_distance)
        weight = interest.exp() * held
        total, rest = self._spec.attention_total, self._spec.attention_rest
        attention = weight * (total / (weight.sum(-1, keepdim=True) + rest))
        embedded: Tensor = self.steps((passed * attention.unsqueeze(-2)).flatten(-2))
        return embedded


class StreamingNetwork(nn.Module):
    gap_rates: Tensor

    def __init__(self, features: Features, spec: NetworkSpec) -> None:
        super().__init__()
        self.features = features
        self.spec = spec
        self.register_buffer("gap_rates", 1 / torch.tensor(spec.gap_scales_hours), persistent=False)
        self.embed = DecileAttention(features, spec)
        self.mix = nn.Linear(features.size + spec.embedding, spec.hour)
        self.lstm = nn.LSTM(spec.hour + len(spec.gap_scales_hours), spec.memory)
        self.head = nn.Linear(spec.hour + spec.memory, spec.head)
        self.out = nn.Linear(spec.head, 1)
        # The state's parts, in order, with their sizes.
        self.parts = {
            "carried": features.state_size,
            "hidden": spec.memory,
            "cell": spec.memory,
            "pool": spec.memory,
            "skipped_hours": 1,
            "logit": 1,
        }
        self.state_size = sum(self.parts.values())

    def initial_state(self) -> Tensor:
        carried, start = (
            self.features.initial_state(),
            {"pool": -1, "logit": self.spec.no_data_logit},
        )
        _, *own = (carried.new_full((n,), start.get(name, 0)) for name, n in self.parts.items())
        return torch.cat([carried, *own])

    def step(
        self, state: Tensor, values: Tensor, gap_hours: Tensor, ages: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Advance [stays, state] by one clock hour of [stays, every variable], NaN if unmeasured.

        This network does not read age. model/reference.py has the same step in plain form.
        """
        parts = state.split_with_sizes([*self.parts.values()], 1)
        carried, hidden, cell, pool, skipped, last_logit = parts
        new = self.features.prepare(values)
        gap = (gap_hours.unsqueeze(1) + skipped).mul_(self.features.has_started(carried))
        carried, features = self.features.step(_flip(carried), _flip(new), gap[:, 0])
        hour = self._read_hour(_flip(features))
        width = self.spec.memory
        from_input, from_hidden, bias, other_bias = self.lstm.parameters()
        inputs = torch.cat([hour, self._encode_time(gap)], 1)
        gates = functional.linear(inputs, from_input, bias + other_bias).addmm_(
            hidden, from_hidden.T
        )
        candidate = _tanh(gates[:, 2 * width : 3 * width])
        admit, keep, _, show = gates.sigmoid_().chunk(4, 1)
        cell = torch.addcmul(keep * cell, admit, candidate)
        hidden = _tanh(cell).mul_(show)
        pool = torch.maximum(hidden, pool.add(gap, alpha=-self.spec.pool_fade))
        logit = self._judge(hour, pool)
        stepped = torch.cat([_flip(carried), hidden, cell, pool, torch.zeros_like(gap), logit], 1)
        # An hour with nothing that the network knows changes nothing but the time.
        idle = new.nan_to_num_(-math.inf).amax(1) == -math.inf
        if idle.is_cuda or idle.any():  # asking a GPU would cost more than the work saved
            unchanged = torch.cat([*parts[:-2], gap, last_logit], 1)
            stepped = torch.where(idle[:, None], unchanged, stepped)
        return stepped, stepped[:, -1].clone()

    def forward(self, features: Tensor, gap_hours: Tensor) -> Tensor:
        """Logits for [steps, stays, features], as `step` would give them."""
        gap = gap_hours.unsqueeze(-1)
        hour = self._read_hour(features)
        hidden, _ = self.lstm(torch.cat([hour, self._encode_time(gap)], -1))
        # A maximum in which older hours are marked down until they cannot win.
        markdown = gap.clamp(max=self.spec.pool_hours).cumsum(0) * self.spec.pool_fade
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
