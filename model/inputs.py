"""The variables that a network reads, by name, with their spread in training."""

import torch
from msgspec import Struct
from torch import Tensor, nn

from chart.variables import BY_NAME

VITAL_SIGNS = ("HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp")
SYSTOLIC, MEAN, DIASTOLIC = (BY_NAME[name].id for name in ("SBP", "MAP", "DBP"))

# The quantiles that are kept: the deciles, and two more in each tail.
KNOT_QUANTILES = (0.001, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 0.999)
DECILES = slice(2, 11)


class InputSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """A model folder holds every field of a spec, so defaults bind new models only."""

    vital_signs: tuple[str, ...]  # charted routinely
    tests: tuple[str, ...]  # all else
    derives_mean_pressure: bool = True
    vital_expiry_hours: float = 36  # three rounds of the least frequent routine
    test_expiry_hours: float = 72  # routine tests come every day or two


class Inputs(nn.Module):
    """Carries a chart from hour to hour. Tensors of state have a column for each stay."""

    knots: Tensor
    known: Tensor
    ids: Tensor
    expiry_hours: Tensor
    size: int  # how many features a step gives

    def __init__(self, spec: InputSpec, knots: Tensor, known: Tensor) -> None:
        """`knots` holds each input's training quantiles; `known`, whether it had enough data."""
        super().__init__()
        self.spec = spec
        self.names = [*spec.vital_signs, *spec.tests]
        self.count, self.vitals = len(self.names), len(spec.vital_signs)
        ids = torch.tensor([BY_NAME[name].id for name in self.names])
        self.read_ids: list[int] = ids[known].tolist()
        expiry = [spec.vital_expiry_hours] * self.vitals + [spec.test_expiry_hours] * len(
            spec.tests
        )
        self.register_buffer("knots", knots)
        self.register_buffer("known", known)
        self.register_buffer("ids", ids, persistent=False)
        self.register_buffer("expiry_hours", torch.tensor(expiry)[:, None], persistent=False)

    @property
    def deciles(self) -> dict[str, list[float]]:
        """The training deciles of each variable that is read."""
        rows = zip(self.names, self.knots[:, DECILES].tolist(), self.known.tolist(), strict=True)
        return {
            name: [round(edge, BY_NAME[name].decimals) for edge in edges]
            for name, edges, known in rows
            if known
        }

    def prepare(self, values: Tensor) -> Tensor:
        """From [..., every variable] to the [..., inputs] that `step` takes. NaN is unmeasured."""
        chosen = values.index_select(-1, self.ids)
        if self.spec.derives_mean_pressure and "MAP" in self.names:
            chosen[..., self.names.index("MAP")] = mean_pressure(values)
        return chosen

    def initial_state(self) -> Tensor:
        raise NotImplementedError

    def step(self, state: Tensor, new: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        """The next [state, stays] and [features, stays], from one hour's [inputs, stays]."""
        raise NotImplementedError

    def over_hours(self, values: Tensor, gap_hours: Tensor) -> Tensor:
        """Features for [steps, stays, every variable], from the start of each stay."""
        state = self.initial_state()[:, None].repeat(1, values.shape[1])
        features = []
        for new, gap in zip(self.prepare(values).mT.contiguous(), gap_hours, strict=True):
            state, hour = self.step(state, new, gap)
            features.append(hour)
        return torch.stack(features).mT


def mean_pressure(values: Tensor) -> Tensor:
    """As sent, or else by the bedside formula: a third of the way from diastolic to systolic."""
    sent, derived = values[..., MEAN], (values[..., SYSTOLIC] + 2 * values[..., DIASTOLIC]) / 3
    return torch.where(sent.isnan(), derived, sent)
