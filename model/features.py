"""What the recurrent network reads of a chart, updated hour by hour.

Nothing here is learned. Every memory fades with elapsed time, not with the number of steps. Each
feature but the last belongs to one variable, and is zero if that variable was never measured.
model/reference.py has the same step in plain form.
"""

import torch
from torch import Tensor

from chart.contribution import Basis
from model.inputs import DECILES, Inputs, InputSpec

NEVER_HOURS = 1000.0  # the age of a value that was never measured: past every expiry
_TINY = 1e-9  # keeps decaying numbers out of the denormal range, where processors crawl
_LEAST_EXPONENT = -20  # likewise


class FeatureSpec(InputSpec, frozen=True):
    fade_hours: float = 24  # a value fades out before its expiry, so that risk does not jump
    quick_mean_hours: float = 3  # about a round of observations
    slow_mean_hours: float = 16  # about the patient's own usual level
    extreme_hours: float = 12  # a fever that has broken still counts for a shift
    tally_hours: float = 16  # for how often a variable is measured
    fresh_hours: float = 3  # for whether a test was just done
    newness_hours: float = 16 / 3  # risk is higher in a stay's first hours
    scale: float = 1.5  # puts the first and ninth deciles near -1 and 1
    least_spread_share: float = 1 / 50  # of the whole range, for a variable that is mostly constant


class Features(Inputs):
    spec: FeatureSpec
    centre: Tensor
    spread: Tensor
    life: Tensor
    trace_rates: Tensor

    def __init__(self, spec: FeatureSpec, knots: Tensor, known: Tensor) -> None:
        super().__init__(spec, knots, known)
        count, vitals = self.count, self.vitals
        low, centre, high = knots[:, DECILES][:, ::4].T
        least_spread = (knots[:, -1] - knots[:, 0]) * spec.least_spread_share
        trace_hours = [spec.quick_mean_hours, spec.slow_mean_hours, *[spec.extreme_hours] * 2]
        derived = {
            "centre": torch.where(known, centre, torch.nan),  # so unknown variables read as absent
            "spread": torch.maximum(high - low, least_spread).clamp(min=1e-3) / 2,
            "life": self.expiry_hours / spec.fade_hours,
            "trace_rates": -1 / torch.tensor(trace_hours).view(-1, 1, 1),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        # The state's parts, in order, with their sizes.
        self.parts = {
            "level": count,
            "age": count,
            "change": count - vitals,
            "tally": count,
            "traces": len(trace_hours) * vitals,
            "steps": 1,
            "newness": 1,
        }
        self.state_size = sum(self.parts.values())
        inputs = list(range(count))
        blocks: list[tuple[list[int], Basis]] = [
            (inputs, "value"),  # the newest value
            (inputs, "ordered"),  # whether there is one
            (inputs[vitals:], "trend"),  # a test's change from the one before
            (inputs[vitals:] * 2, "ordered"),  # how lately and how often it was done
            (inputs[:vitals] * 2, "trend"),  # a vital sign against its quick and slow means
            (inputs[:vitals] * 2, "value"),  # its recent highest and lowest
            (inputs[:vitals], "ordered"),  # the share of charted hours that have it
        ]
        # For each feature, its input and what it says about it.
        self.layout = [(position, basis) for block, basis in blocks for position in block]
        self.size = len(self.layout) + 1  # the last says how new the stay is

    def initial_state(self) -> Tensor:
        start = {"age": NEVER_HOURS, "newness": 1.0}
        parts = [self.knots.new_full((n,), start.get(name, 0)) for name, n in self.parts.items()]
        return torch.cat(parts)

    def has_started(self, states: Tensor) -> Tensor:
        """For [stays, state], a column of 1 where a step has been taken, and otherwise 0."""
        *_, steps, _ = states.split_with_sizes([*self.parts.values()], 1)
        return steps.sign()

    def prepare(self, values: Tensor) -> Tensor:
        return self.standardise(super().prepare(values))

    def standardise(self, inputs: Tensor) -> Tensor:
        """Distance from the median, on a scale that tames the long tails of laboratory values."""
        distance = (inputs - self.centre) / self.spread
        return distance.abs().add_(1).log_().copysign_(distance).mul_(self.spec.scale)

    def step(self, state: Tensor, new: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        spec, vitals, tests = self.spec, slice(self.vitals), slice(self.vitals, None)
        parts = state.split_with_sizes([*self.parts.values()])
        level, age, change, tally, traces, steps, newness = parts
        absent = (new * 0).nan_to_num_(1.0)
        measured = 1 - absent
        age = age + gap_hours
        was_held = self.life.add(age, alpha=-1 / spec.fade_hours).clamp_(0, 1)
        moved = (new - level).nan_to_num_(0.0)
        level = level + moved
        held = torch.maximum(was_held, measured)
        change = torch.addcmul(change * absent[tests], moved[tests], was_held[tests])

        # A vital sign's first reading, or its first after expiry, starts its traces afresh.
        vital = level[vitals]
        kept = _decay(age[vitals] * self.trace_rates).mul_(was_held[vitals])
        traces = torch.lerp(vital, traces.view_as(kept), kept.clamp_min_(absent[vitals]))
        means, extremes = traces.chunk(2)
        extremes[0].clamp_min_(vital)
        extremes[1].clamp_max_(vital)
        shown = torch.cat([vital - means, extremes]).mul_(held[vitals])

        age = age.mul_(absent)
        remembered = _decay(gap_hours * (-1 / spec.tally_hours))
        tally = torch.addcmul(measured, tally + _TINY, remembered)
        steps = (steps * remembered).add_(1)
        newness = (newness + _TINY).mul_(_decay(gap_hours * (-1 / spec.newness_hours)))
        features = [
            level * held,
            held,
            change * held[tests],
            _decay(age[tests] * (-1 / spec.fresh_hours)),
            (tally[tests] + 1).log_(),
            shown.flatten(0, 1),
            tally[vitals] / steps,
            newness,
        ]
        state = torch.cat([level, age, change, tally, traces.flatten(0, 1), steps, newness])
        return state, torch.cat(features)


def _decay(exponent: Tensor) -> Tensor:
    return exponent.clamp_min_(_LEAST_EXPONENT).exp_()
