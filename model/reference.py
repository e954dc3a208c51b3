"""The recurrent network's step in plain form: one patient, named state, and nothing done in place.

Read this first. Nothing is served by it: the tests hold the fast, batched step to its results.
Shapes are in brackets: I inputs, of which the first V are vital signs and the other T tests.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import silu

from model.features import NEVER_HOURS, FeatureSpec
from model.network import StreamingNetwork


@dataclass(frozen=True)
class Memory:
    """What is remembered of the chart by fixed rules. Values are standardised."""

    level: Tensor  # [I] the newest value
    age: Tensor  # [I] hours since it was measured
    change: Tensor  # [T] from the result before it
    tally: Tensor  # [I] a fading count of the hours in which it was measured
    quick_mean: Tensor  # [V]
    slow_mean: Tensor  # [V]
    highest: Tensor  # [V] drifts back towards the newest value
    lowest: Tensor  # [V] likewise
    steps: Tensor  # [1] a fading count of all charted hours
    newness: Tensor  # [1] 1 at the first step, and fading


@dataclass(frozen=True)
class State:
    memory: Memory
    hidden: Tensor  # [memory width] the LSTM's output
    cell: Tensor  # [memory width]
    pool: Tensor  # [memory width] a fading maximum of its outputs
    skipped_hours: float  # since the last step, in which nothing that is read was measured
    logit: float


def initial_state(network: StreamingNetwork) -> State:
    inputs, vitals = torch.zeros(network.features.count), torch.zeros(network.features.vitals)
    memory = Memory(
        level=inputs,
        age=inputs + NEVER_HOURS,
        change=inputs[len(vitals) :],
        tally=inputs,
        quick_mean=vitals,
        slow_mean=vitals,
        highest=vitals,
        lowest=vitals,
        steps=torch.zeros(1),
        newness=torch.ones(1),
    )
    blank = torch.zeros(network.spec.memory)
    return State(memory, blank, blank, blank - 1, 0, network.spec.no_data_logit)


def step(network: StreamingNetwork, state: State, values: Tensor, gap_hours: float) -> State:
    """Advance by one clock hour. `values` has an item for every variable, NaN if unmeasured."""
    new = network.features.prepare(values)  # [I]
    gap = state.skipped_hours + gap_hours if state.memory.steps > 0 else 0
    if new.isnan().all():
        return replace(state, skipped_hours=gap)

    memory, features = remember(network.features.spec, state.memory, new, gap)
    level, held = features[: 2 * len(new)].chunk(2)
    embedded = network.embed(level, held)  # [embedding width]
    hour = silu(network.mix(torch.cat([features, embedded])))  # [hour width]

    time = torch.tanh(gap / torch.tensor(network.spec.gap_scales_hours))
    before = (state.hidden[None], state.cell[None])
    _, ((hidden,), (cell,)) = network.lstm(torch.cat([hour, time])[None], before)
    pool = torch.maximum(hidden, state.pool - gap * network.spec.pool_fade)

    logit = network.out(silu(network.head(torch.cat([hour, pool]))))
    return State(memory, hidden, cell, pool, 0, float(logit))


def remember(spec: FeatureSpec, old: Memory, new: Tensor, gap: float) -> tuple[Memory, Tensor]:
    """The next memory, and the features that the network reads of it."""
    vitals, tests = slice(len(spec.vital_signs)), slice(len(spec.vital_signs), None)
    measured = ~new.isnan()  # [I]
    level = torch.where(measured, new, old.level)
    waited = old.age + gap

    # How far a value still counts: 1, then falling to 0 at its expiry.
    expiry = torch.full_like(new, spec.test_expiry_hours)
    expiry[vitals] = spec.vital_expiry_hours
    was_held = ((expiry - waited) / spec.fade_hours).clamp(0, 1)
    held = torch.where(measured, 1, was_held)

    def drift(trace: Tensor, hours: float) -> Tensor:
        """Towards a new reading: the further, the longer since the one before."""
        kept = torch.exp(-waited[vitals] / hours) * was_held[vitals]
        return torch.where(measured[vitals], kept * trace + (1 - kept) * level[vitals], trace)

    remembered = torch.tensor(-gap / spec.tally_hours).exp()
    now = Memory(
        level=level,
        age=torch.where(measured, 0, waited),
        change=torch.where(measured[tests], ((level - old.level) * was_held)[tests], old.change),
        tally=old.tally * remembered + measured,
        quick_mean=drift(old.quick_mean, spec.quick_mean_hours),
        slow_mean=drift(old.slow_mean, spec.slow_mean_hours),
        highest=torch.maximum(drift(old.highest, spec.extreme_hours), level[vitals]),
        lowest=torch.minimum(drift(old.lowest, spec.extreme_hours), level[vitals]),
        steps=old.steps * remembered + 1,
        newness=old.newness * torch.tensor(-gap / spec.newness_hours).exp(),
    )
    features = [
        level * held,
        held,
        now.change * held[tests],
        torch.exp(-now.age[tests] / spec.fresh_hours),
        torch.log(1 + now.tally[tests]),
        (level[vitals] - now.quick_mean) * held[vitals],
        (level[vitals] - now.slow_mean) * held[vitals],
        now.highest * held[vitals],
        now.lowest * held[vitals],
        now.tally[vitals] / now.steps,
        now.newness,
    ]
    return now, torch.cat(features)
