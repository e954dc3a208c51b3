"""The streaming network for emergency departments and wards, in which worse never means safer.

It reads the patient's age and the newest value of each input. A value is embedded by how far it
has gone through each of a few spans, counted outwards from the values that carry no risk. No
weight is negative and every activation rises, so going further out cannot lower the risk, and a
normal test, which has entered no span, counts exactly as one that was not done.
"""

import math
from itertools import pairwise

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from model.inputs import VITAL_SIGNS, Inputs, InputSpec

AGE = "Age"  # an input beside the variables
TRIAGE = ("TriageLevel", "Ambulance")


class LatestValues(Inputs):
    """Its features are the newest value of each input, or NaN where that has expired."""

    def __init__(self, spec: InputSpec, knots: Tensor, known: Tensor) -> None:
        super().__init__(spec, knots, known)
        self.size = self.count

    def initial_state(self) -> Tensor:
        """Each input's value; the hours since each was measured; and hours not yet counted."""
        values = self.knots.new_full((self.count,), math.nan)
        return torch.cat([values, self.knots.new_zeros(self.count + 1)])

    def step(self, state: Tensor, new: Tensor, gap_hours: Tensor) -> tuple[Tensor, Tensor]:
        values, waited, skipped = state.split_with_sizes([self.count, self.count, 1])
        absent, gap = new.isnan(), skipped + gap_hours
        # An hour with nothing that is read lets nothing expire, so it cannot move the risk.
        idle = absent.all(0)
        waited = (waited + gap * ~idle) * absent
        values = torch.where(absent, values, new).masked_fill_(waited > self.expiry_hours, math.nan)
        return torch.cat([values, waited, gap * idle]), values


class MonotoneSpec(Struct, frozen=True, forbid_unknown_fields=True):
    # For each input, the edges of its spans downwards and upwards, each from the inside out.
    edges: dict[str, tuple[tuple[float, ...], tuple[float, ...]]]
    # What is known before anything is measured. It counts only beside enough vital signs, as it
    # did in training: nobody is to be paged for having been brought in.
    triage: tuple[str, ...] = TRIAGE
    vital_signs_for_triage: int = 3
    hidden: int = 32

    @property
    def spans(self) -> list[tuple[str, float, float]]:
        return [
            (name, inner, outer)
            for name, sides in self.edges.items()
            for side in sides
            for inner, outer in pairwise(side)
        ]


class MonotoneNetwork(nn.Module):
    span_inputs: Tensor
    span_starts: Tensor
    span_widths: Tensor
    flagged: Tensor
    is_triage: Tensor
    is_vital_sign: Tensor
    bends: Tensor
    typical: Tensor

    def __init__(self, features: LatestValues, spec: MonotoneSpec) -> None:
        super().__init__()
        self.features = features
        self.spec = spec
        self.state_size = len(features.initial_state())
        names, spans = [*features.names, AGE], spec.spans
        # Whole sites go without these, so the network is told when they are missing. It is not told
        # of a missing vital sign, which is most often just a moment behind the others.
        self.flagged_names = [name for name in names if name in (*spec.triage, AGE)]
        derived = {
            "span_inputs": torch.tensor([names.index(name) for name, _, _ in spans]),
            "span_starts": torch.tensor([float(inner) for _, inner, _ in spans]),
            "span_widths": torch.tensor([float(outer - inner) for _, inner, outer in spans]),
            "flagged": torch.tensor([names.index(name) for name in self.flagged_names]),
            "is_triage": torch.tensor([name in spec.triage for name in features.names]),
            "is_vital_sign": torch.tensor([name in VITAL_SIGNS for name in features.names]),
            # Half the units curve upwards, for signs that matter most together; half level off.
            "bends": torch.tensor([1.0, -1.0]).repeat(spec.hidden // 2),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        # What an input that is missing stands at: the average for a vital sign, and 0 for a test.
        self.register_buffer("typical", torch.zeros(len(spans)))
        embedded = len(spans) + len(self.flagged)
        self.hidden = nn.Linear(embedded, spec.hidden)
        self.direct = nn.Linear(embedded, 1)
        self.out = nn.Linear(spec.hidden, 1, bias=False)

    @property
    def constrained(self) -> list[Tensor]:
        """The weights that must not be negative."""
        return [layer.weight for layer in (self.hidden, self.direct, self.out)]

    def initial_state(self) -> Tensor:
        return self.features.initial_state()

    def step(
        self, state: Tensor, values: Tensor, gap_hours: Tensor, ages: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Advance [stays, state] by one clock hour of [stays, every variable]."""
        state, latest = self.features.step(state.T, self.features.prepare(values).T, gap_hours)
        return state.T, self(latest.T, ages)

    def passed(self, inputs: Tensor) -> Tensor:
        """[stays, spans]: how far each has been gone through, from 0 to 1; NaN if unmeasured."""
        distance = inputs.index_select(1, self.span_inputs) - self.span_starts
        return (distance / self.span_widths).clamp(0, 1)

    def forward(self, latest: Tensor, ages: Tensor) -> Tensor:
        """A logit for each row of [stays, inputs] and [stays] of ages, NaN where unknown."""
        measured = (~latest.isnan() & self.is_vital_sign).sum(1, keepdim=True)
        too_soon = self.is_triage & (measured < self.spec.vital_signs_for_triage)
        inputs = torch.cat([latest.masked_fill(too_soon, math.nan), ages[:, None]], 1)
        missing = inputs.index_select(1, self.flagged).isnan()
        embedded = torch.cat([(self.passed(inputs) - self.typical).nan_to_num(0.0), missing], 1)
        hidden = functional.softplus(self.hidden(embedded) * self.bends) * self.bends
        logits: Tensor = self.direct(embedded) + self.out(hidden)
        return logits[:, 0]
