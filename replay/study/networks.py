"""The paper's recurrent baselines and its ablations. Each gives a logit for each history."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.features import Features
from model.paper.events import BothWays, EventEmbedding, Histories
from model.paper.network import DROPOUT, PaperNetwork, PaperSpec


class Baseline(nn.Module):
    """Events are embedded as in the paper's network; a subclass sums a history up."""

    def __init__(self, features: Features, spec: PaperSpec, summary_width: int) -> None:
        super().__init__()
        self.embed = EventEmbedding(features, spec.embedding)
        self.out = nn.Linear(summary_width, 1)

    def forward(self, histories: Histories) -> Tensor:
        summary = self.summarise(self.embed(histories.values)[0], histories)
        logits: Tensor = self.out(functional.dropout(summary, DROPOUT, self.training))
        return logits[:, 0]

    def summarise(self, events: Tensor, histories: Histories) -> Tensor:
        raise NotImplementedError


class Gru(Baseline):
    kind: type[nn.GRU | nn.LSTM] = nn.GRU

    def __init__(self, features: Features, spec: PaperSpec) -> None:
        super().__init__(features, spec, spec.memory)
        self.layer = self.kind(spec.embedding, spec.memory)

    def summarise(self, events: Tensor, histories: Histories) -> Tensor:
        return histories.newest(self.layer(events)[0])


class Lstm(Gru):
    kind = nn.LSTM


class Retain(Baseline):
    """Choi and others, 2016: two GRUs run back in time, to weigh the steps and their units."""

    def __init__(self, features: Features, spec: PaperSpec) -> None:
        super().__init__(features, spec, spec.embedding)
        self.for_steps = nn.GRU(spec.embedding, spec.memory)
        self.for_units = nn.GRU(spec.embedding, spec.memory)
        self.step_interest = nn.Linear(spec.memory, 1)
        self.unit_weights = nn.Linear(spec.memory, spec.embedding)

    def summarise(self, events: Tensor, histories: Histories) -> Tensor:
        events = histories.reverse(events)
        weighted = self.unit_weights(self.for_units(events)[0]).tanh() * events
        return _attend(weighted, self.step_interest(self.for_steps(events)[0]), histories)


class Dipole(Baseline):
    """Ma and others, 2017: a GRU in each direction, with location-based attention."""

    def __init__(self, features: Features, spec: PaperSpec) -> None:
        super().__init__(features, spec, spec.memory)
        self.layer = BothWays(nn.GRU, spec.embedding, spec.memory)
        self.interest = nn.Linear(2 * spec.memory, 1)
        self.join = nn.Linear(4 * spec.memory, spec.memory)

    def summarise(self, events: Tensor, histories: Histories) -> Tensor:
        outputs = self.layer(events, histories)
        context = _attend(outputs, self.interest(outputs), histories)
        return torch.tanh(self.join(torch.cat([context, histories.newest(outputs)], -1)))


class WithoutEmbeddings(PaperNetwork):
    def __init__(self, features: Features, spec: PaperSpec) -> None:
        super().__init__(features, spec)
        self.embed = _PlainValues(features, spec.embedding)


class WithoutTime(PaperNetwork):
    def encode_time(self, age_hours: Tensor) -> Tensor:
        return age_hours.new_zeros(*age_hours.shape, 2 * self.spec.embedding)


class WithoutPooling(PaperNetwork):
    def pool(self, outputs: Tensor, histories: Histories) -> Tensor:
        """The last state of each direction."""
        onward, backward = outputs.chunk(2, -1)
        return torch.cat([histories.newest(onward), backward[0]], -1)


class _PlainValues(nn.Module):
    """Standardised values, zero where unmeasured, brought to the embeddings' width."""

    def __init__(self, features: Features, width: int) -> None:
        super().__init__()
        self.features = features
        self.widen = nn.Linear(features.count, width)

    def forward(self, values: Tensor) -> tuple[Tensor, None]:
        return self.widen(self.features.prepare(values).nan_to_num(0.0)), None


def _attend(sequence: Tensor, interest: Tensor, histories: Histories) -> Tensor:
    attention = interest.masked_fill(~histories.real.unsqueeze(-1), -torch.inf).softmax(0)
    return (attention * sequence).sum(0)
