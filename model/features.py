"""What the network reads of a chart, updated hour by hour.

Nothing here is learned. Every memory fades with elapsed time, not with the number of steps, and
every feature belongs to one variable and is zero if that variable was never measured.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from chart.variables import VARIABLES

VITALS = 7  # the catalogue starts with pulse, saturation, temperature, pressures and breathing

# The quantiles at which values are embedded: the deciles, and two more in each tail.
KNOT_QUANTILES = (0.001, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 0.999)
DECILES = slice(2, 11)

Aspect = Literal["value", "trend", "ordered"]

_NEVER_HOURS = 1000.0
_VITAL_EXPIRY_HOURS = 36.0
_TEST_EXPIRY_HOURS = 72.0
_FADE_HOURS = 24.0  # a value fades out over this long, ending at its expiry
_MEAN_HOURS = (3.0, 16.0)
_EXTREME_HOURS = 12.0
_COUNT_HOURS = 16.0
_FRESH_HOURS = 3.0


class Features(nn.Module):
    knots: Tensor
    known: Tensor
    centre: Tensor
    spread: Tensor
    expiry: Tensor
    mean_rates: Tensor

    def __init__(self, knots: Tensor, known: Tensor) -> None:
        """`knots` holds each variable's training quantiles; `known`, whether it had enough data."""
        super().__init__()
        self.count = count = len(knots)
        self.register_buffer("knots", knots)
        self.register_buffer("known", known)
        low, centre, high = knots[:, DECILES][:, ::4].T
        spread = torch.maximum(high - low, (knots[:, -1] - knots[:, 0]) / 50).clamp(min=1e-3) / 2
        vital = torch.arange(count) < VITALS
        derived = {
            "centre": torch.where(known, centre, torch.nan),  # so unknown variables read as absent
            "spread": spread,
            "expiry": torch.where(vital, _VITAL_EXPIRY_HOURS, _TEST_EXPIRY_HOURS),
            "mean_rates": -1 / torch.tensor(_MEAN_HOURS).repeat_interleave(VITALS),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        tests = count - VITALS
        self._parts = [count, count, tests, count, 2 * VITALS, 2 * VITALS, 1, 1]
        self.state_size = sum(self._parts)
        everything, vitals = list(range(count)), list(range(VITALS))
        blocks: list[tuple[list[int], Aspect]] = [
            (everything, "value"),
            (everything, "ordered"),
            (everything[VITALS:], "trend"),
            (everything[VITALS:] * 2, "ordered"),
            (vitals * 2, "trend"),
            (vitals * 2, "value"),
            (vitals, "ordered"),
        ]
        # For each feature, its variable and what it says about it.
        self.layout = [(variable, aspect) for block, aspect in blocks for variable in block]
        self.size = len(self.layout) + 1  # the last says how new the stay is

    def initial_state(self) -> Tensor:
        state = self.knots.new_zeros(self.state_size)
        state[self.count : 2 * self.count] = _NEVER_HOURS
        state[-1] = 1
        return state

    def standardise(self, values: Tensor) -> Tensor:
        """Distance from the median, on a scale that tames the long tails of laboratory values."""
        distance = (values[..., : self.count] - self.centre) / self.spread
        return distance.abs().log1p().copysign(distance) * 1.5

    def step(self, state: Tensor, new: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        """The next state and the features, from an hour's standardised values."""
        parts = state.split_with_sizes(self._parts, 1)
        level, age, change, tally, means, extremes, steps, newness = parts
        gap = gap_hours.unsqueeze(1)
        measured = (new == new).to(state.dtype)
        age = age + gap
        was_held = ((self.expiry - age) / _FADE_HOURS).clamp(0, 1)
        moved = (new - level).nan_to_num(0.0)
        level = level + moved
        held = torch.maximum(was_held, measured)

        # A vital sign's first reading, or its first after expiry, starts its averages afresh.
        vital = level[:, :VITALS].repeat(1, 2)
        since = (age * measured)[:, :VITALS].repeat(1, 2)
        kept = 1 - (measured - was_held * measured)[:, :VITALS].repeat(1, 2)
        means = torch.lerp(vital, means, (since * self.mean_rates).clamp(min=-30).exp() * kept)
        extremes = torch.lerp(
            vital, extremes, (since / -_EXTREME_HOURS).clamp(min=-30).exp() * kept
        )
        highest = torch.maximum(extremes[:, :VITALS], level[:, :VITALS])
        lowest = torch.minimum(extremes[:, VITALS:], level[:, :VITALS])

        age = age - age * measured
        tested = measured[:, VITALS:]
        change = torch.lerp(change, (moved * was_held)[:, VITALS:], tested)
        remembered = (gap / -_COUNT_HOURS).clamp(min=-30).exp()
        tally = torch.addcmul(measured, tally + 1e-9, remembered)
        steps = steps * remembered + 1
        newness = (newness + 1e-9) * remembered**3
        fresh = (age[:, VITALS:] / -_FRESH_HOURS).clamp(min=-30).exp()
        vital_held = held[:, :VITALS]
        features = [
            level * held,
            held,
            change * held[:, VITALS:],
            fresh,
            tally[:, VITALS:].log1p(),
            (vital - means) * vital_held.repeat(1, 2),
            highest * vital_held,
            lowest * vital_held,
            tally[:, :VITALS] / steps,
            newness,
        ]
        state = torch.cat([level, age, change, tally, means, highest, lowest, steps, newness], 1)
        return state, torch.cat(features, 1)

    def over_hours(self, values: Tensor, gap_hours: Tensor) -> Tensor:
        """Features for [steps, stays, variables], from the start of each stay."""
        state = self.initial_state().expand(values.shape[1], -1)
        features = []
        for new, gap in zip(self.standardise(values), gap_hours, strict=True):
            state, hour = self.step(state, new, gap)
            features.append(hour)
        return torch.stack(features)


def variable_names(features: Features) -> list[str]:
    return [variable.name for variable in VARIABLES[: features.count]]
