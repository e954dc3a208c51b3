"""What the network reads of a chart, updated hour by hour.

Nothing here is learned. Every memory fades with elapsed time, not with the number of steps. Each
feature but the last belongs to one variable, and is zero if that variable was never measured.
"""

import torch
from torch import Tensor, nn

from chart.contribution import Basis
from chart.variables import VARIABLES

VITALS = 7  # the catalogue starts with pulse, saturation, temperature, pressures and breathing

# The quantiles at which values are embedded: the deciles, and two more in each tail.
KNOT_QUANTILES = (0.001, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 0.999)
DECILES = slice(2, 11)

_NEVER_HOURS = 1000.0
_VITAL_EXPIRY_HOURS = 36.0
_TEST_EXPIRY_HOURS = 72.0
_FADE_HOURS = 24.0  # a value fades out over this long, ending at its expiry
# How long a vital sign's quick mean, slow mean, highest and lowest remember.
_TRACE_HOURS = (3.0, 16.0, 12.0, 12.0)
_TALLY_HOURS = 16.0
_FRESH_HOURS = 3.0
_TINY = 1e-9  # keeps decaying numbers out of the denormal range, where processors crawl


class Features(nn.Module):
    """Tensors here have a column for each stay, so that a block of variables is contiguous."""

    knots: Tensor
    known: Tensor
    centre: Tensor
    spread: Tensor
    life: Tensor
    trace_rates: Tensor

    def __init__(self, knots: Tensor, known: Tensor) -> None:
        """`knots` holds each variable's training quantiles; `known`, whether it had enough data."""
        super().__init__()
        self.count = count = len(knots)
        self.register_buffer("knots", knots)
        self.register_buffer("known", known)
        low, centre, high = knots[:, DECILES][:, ::4].T
        spread = torch.maximum(high - low, (knots[:, -1] - knots[:, 0]) / 50).clamp(min=1e-3) / 2
        expiry = torch.where(torch.arange(count) < VITALS, _VITAL_EXPIRY_HOURS, _TEST_EXPIRY_HOURS)
        derived = {
            "centre": torch.where(known, centre, torch.nan),  # so unknown variables read as absent
            "spread": spread,
            "life": expiry[:, None] / _FADE_HOURS,
            "trace_rates": -1 / torch.tensor(_TRACE_HOURS).view(-1, 1, 1),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        self._parts = [count, count, count - VITALS, count, len(_TRACE_HOURS) * VITALS, 1, 1]
        self.state_size = sum(self._parts)
        everything, vitals = list(range(count)), list(range(VITALS))
        blocks: list[tuple[list[int], Basis]] = [
            (everything, "value"),  # the newest value
            (everything, "ordered"),  # whether there is one
            (everything[VITALS:], "trend"),  # a test's change from the one before
            (everything[VITALS:] * 2, "ordered"),  # how lately and how often it was done
            (vitals * 2, "trend"),  # a vital sign against its quick and slow means
            (vitals * 2, "value"),  # its recent highest and lowest
            (vitals, "ordered"),  # the share of charted hours that have it
        ]
        # For each feature, its variable and what it says about it.
        self.layout = [(variable, basis) for block, basis in blocks for variable in block]
        self.size = len(self.layout) + 1  # the last says how new the stay is

    def initial_state(self) -> Tensor:
        state = self.knots.new_zeros(self.state_size)
        state[self.count : 2 * self.count] = _NEVER_HOURS
        state[-1] = 1
        return state

    def has_started(self, states: Tensor) -> Tensor:
        """For [stays, state], a column of 1 where a step has been taken, and otherwise 0."""
        return states[:, -2:-1].sign()

    def standardise(self, values: Tensor) -> Tensor:
        """Distance from the median, on a scale that tames the long tails of laboratory values."""
        distance = (values[..., : self.count] - self.centre) / self.spread
        return distance.abs().add_(1).log_().copysign_(distance).mul_(1.5)

    def step(self, state: Tensor, new: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        """The next state and the features, from [variables, stays] of standardised values."""
        level, age, change, tally, traces, steps, newness = state.split_with_sizes(self._parts)
        absent = (new * 0).nan_to_num_(1.0)
        measured = 1 - absent
        age = age + gap_hours
        was_held = self.life.add(age, alpha=-1 / _FADE_HOURS).clamp_(0, 1)
        moved = (new - level).nan_to_num_(0.0)
        level = level + moved
        held = torch.maximum(was_held, measured)
        change = torch.addcmul(change * absent[VITALS:], moved[VITALS:], was_held[VITALS:])

        # A vital sign's first reading, or its first after expiry, starts its traces afresh.
        vital, vital_absent = level[:VITALS], absent[:VITALS]
        kept = _decay(age[:VITALS] * self.trace_rates).mul_(was_held[:VITALS])
        traces = torch.lerp(vital, traces.view_as(kept), kept.clamp_min_(vital_absent))
        traces[2].clamp_min_(vital)
        traces[3].clamp_max_(vital)
        shown = torch.cat([vital - traces[:2], traces[2:]]).mul_(held[:VITALS])

        age = age.mul_(absent)
        remembered = _decay(gap_hours * (-1 / _TALLY_HOURS))
        tally = torch.addcmul(measured, tally + _TINY, remembered)
        steps = (steps * remembered).add_(1)
        newness = (newness + _TINY).mul_(remembered**3)
        features = [
            level * held,
            held,
            change * held[VITALS:],
            _decay(age[VITALS:] * (-1 / _FRESH_HOURS)),
            (tally[VITALS:] + 1).log_(),
            shown.flatten(0, 1),
            tally[:VITALS] / steps,
            newness,
        ]
        state = torch.cat([level, age, change, tally, traces.flatten(0, 1), steps, newness])
        return state, torch.cat(features)

    def over_hours(self, values: Tensor, gap_hours: Tensor) -> Tensor:
        """Features for [steps, stays, variables], from the start of each stay."""
        state = self.initial_state()[:, None].repeat(1, values.shape[1])
        features = []
        for new, gap in zip(self.standardise(values).mT.contiguous(), gap_hours, strict=True):
            state, hour = self.step(state, new, gap)
            features.append(hour)
        return torch.stack(features).mT


def _decay(exponent: Tensor) -> Tensor:
    return exponent.clamp_min_(-20).exp_()


def variable_names(features: Features) -> list[str]:
    return [variable.name for variable in VARIABLES[: features.count]]
