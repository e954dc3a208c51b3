"""What the recurrent network reads of a chart, updated hour by hour.

Nothing here is learned. Every memory fades with elapsed time, not with the number of steps. Each
feature but the last belongs to one variable, and is zero if that variable was never measured.
model/reference.py has the same step in plain form.
"""

import torch
from msgspec import Struct
from torch import Tensor, nn

from chart.contribution import Basis
from chart.variables import BY_NAME

VITAL_SIGNS = ("HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp")

# The quantiles at which values are embedded: the deciles, and two more in each tail.
KNOT_QUANTILES = (0.001, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 0.999)
DECILES = slice(2, 11)

NEVER_HOURS = 1000.0  # the age of a value that was never measured: past every expiry
_TINY = 1e-9  # keeps decaying numbers out of the denormal range, where processors crawl
_LEAST_EXPONENT = -20  # likewise


class FeatureSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """The inputs and constants. A model folder holds them all, so defaults bind new models only."""

    vital_signs: tuple[str, ...]  # charted often, so that they have means, highs and lows
    tests: tuple[str, ...]  # all else: being measured at all says something
    derives_mean_pressure: bool = True
    vital_expiry_hours: float = 36  # three missed rounds of the least frequent routine
    test_expiry_hours: float = 72  # routine tests come every day or two
    fade_hours: float = 24  # a value fades out before its expiry, so that risk does not jump
    quick_mean_hours: float = 3  # about a round of observations
    slow_mean_hours: float = 16  # about the patient's own usual level
    extreme_hours: float = 12  # a fever that has broken still counts for a shift
    tally_hours: float = 16  # for how often a variable is measured
    fresh_hours: float = 3  # for whether a test was just done
    newness_hours: float = 16 / 3  # risk is higher in a stay's first hours
    scale: float = 1.5  # puts the first and ninth deciles near -1 and 1
    least_spread_share: float = 1 / 50  # of the whole range, for a variable that is mostly constant


def mean_pressure(systolic: Tensor, diastolic: Tensor) -> Tensor:
    """The bedside formula: the heart spends about twice as long in diastole."""
    return (systolic + 2 * diastolic) / 3


class Features(nn.Module):
    """Tensors here have a column for each stay, so that a block of variables is contiguous."""

    knots: Tensor
    known: Tensor
    ids: Tensor
    centre: Tensor
    spread: Tensor
    life: Tensor
    trace_rates: Tensor

    def __init__(self, spec: FeatureSpec, knots: Tensor, known: Tensor) -> None:
        """`knots` holds each input's training quantiles; `known`, whether it had enough data."""
        super().__init__()
        self.spec = spec
        self.inputs = [BY_NAME[name] for name in (*spec.vital_signs, *spec.tests)]
        self.count, self.vitals = count, vitals = len(self.inputs), len(spec.vital_signs)
        self.read_ids = [v.id for v, own in zip(self.inputs, known.tolist(), strict=True) if own]
        self.register_buffer("knots", knots)
        self.register_buffer("known", known)
        low, centre, high = knots[:, DECILES][:, ::4].T
        least_spread = (knots[:, -1] - knots[:, 0]) * spec.least_spread_share
        expiry = [spec.vital_expiry_hours] * vitals + [spec.test_expiry_hours] * len(spec.tests)
        trace_hours = [spec.quick_mean_hours, spec.slow_mean_hours, *[spec.extreme_hours] * 2]
        derived = {
            "ids": torch.tensor([variable.id for variable in self.inputs]),
            "centre": torch.where(known, centre, torch.nan),  # so unknown variables read as absent
            "spread": torch.maximum(high - low, least_spread).clamp(min=1e-3) / 2,
            "life": torch.tensor(expiry)[:, None] / spec.fade_hours,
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

    @property
    def deciles(self) -> dict[str, list[float]]:
        """The training deciles of each variable that is read."""
        rows = zip(self.inputs, self.knots[:, DECILES].tolist(), self.known.tolist(), strict=True)
        return {v.name: [round(e, v.decimals) for e in edges] for v, edges, known in rows if known}

    def initial_state(self) -> Tensor:
        start = {"age": NEVER_HOURS, "newness": 1.0}
        parts = [self.knots.new_full((n,), start.get(name, 0)) for name, n in self.parts.items()]
        return torch.cat(parts)

    def has_started(self, states: Tensor) -> Tensor:
        """For [stays, state], a column of 1 where a step has been taken, and otherwise 0."""
        *_, steps, _ = states.split_with_sizes([*self.parts.values()], 1)
        return steps.sign()

    def select(self, values: Tensor) -> Tensor:
        """From [..., every variable] to [..., inputs]."""
        chosen = values.index_select(-1, self.ids)
        if self.spec.derives_mean_pressure and "MAP" in self.spec.vital_signs:
            mean = chosen[..., self.spec.vital_signs.index("MAP")]
            derived = mean_pressure(values[..., BY_NAME["SBP"].id], values[..., BY_NAME["DBP"].id])
            mean.copy_(torch.where(mean.isnan(), derived, mean))
        return chosen

    def standardise(self, inputs: Tensor) -> Tensor:
        """Distance from the median, on a scale that tames the long tails of laboratory values."""
        distance = (inputs - self.centre) / self.spread
        return distance.abs().add_(1).log_().copysign_(distance).mul_(self.spec.scale)

    def step(self, state: Tensor, new: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        """The next [state, stays] and [features, stays], from standardised [inputs, stays]."""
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

    def over_hours(self, values: Tensor, gap_hours: Tensor) -> Tensor:
        """Features for [steps, stays, every variable], from the start of each stay."""
        state = self.initial_state()[:, None].repeat(1, values.shape[1])
        hours, features = self.standardise(self.select(values)).mT.contiguous(), []
        for new, gap in zip(hours, gap_hours, strict=True):
            state, hour = self.step(state, new, gap)
            features.append(hour)
        return torch.stack(features).mT


def _decay(exponent: Tensor) -> Tensor:
    return exponent.clamp_min_(_LEAST_EXPONENT).exp_()
