import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from chart.variables import VARIABLES
from model.inputs import DECILES
from model.paper.events import BothWays, EventEmbedding, Histories, like_lengths
from model.paper.network import PaperNetwork, PaperSpec
from replay.study import networks

KINDS = [
    PaperNetwork,
    networks.Gru,
    networks.Lstm,
    networks.Retain,
    networks.Dipole,
    networks.WithoutEmbeddings,
    networks.WithoutTime,
    networks.WithoutPooling,
]


@pytest.fixture
def batch(features):
    """The padding holds values like any others, so nothing can rely on its being empty."""
    torch.manual_seed(0)
    lengths = torch.tensor([1, 12, 5, 30])
    values = torch.full((30, 4, len(VARIABLES)), torch.nan)
    values[..., features.ids] = features.knots.T[torch.randint(13, (30, 4))]
    values[..., 1:] = values[..., 1:].masked_fill(torch.rand_like(values[..., 1:]) < 0.7, torch.nan)
    return Histories(values, 2.0 * (lengths - 1 - torch.arange(30)[:, None]), lengths)


def build(kind, features):
    return kind(features, PaperSpec(8, 6)).eval().requires_grad_(False)


@pytest.mark.parametrize("kind", KINDS)
def test_padding_and_other_histories_change_no_score(kind, features, batch):
    network = build(kind, features)
    alone = [
        network(Histories(batch.values[:n, [i]], batch.age_hours[:n, [i]], batch.lengths[[i]]))
        for i, n in enumerate(batch.lengths)
    ]
    torch.testing.assert_close(network(batch), torch.cat(alone))
    assert len(set(network(batch).tolist())) == 4


def test_contributions_and_the_bias_sum_to_the_logit(features, batch):
    network = build(PaperNetwork, features)
    trace = network.trace(batch)
    torch.testing.assert_close(trace.effects.sum((0, 2)) + trace.bias, network(batch))
    assert not trace.effects[~batch.real].any()
    assert not trace.effects[batch.values.isnan()].any()


def test_rates_follow_equations_5_and_6(features, batch):
    network = build(PaperNetwork, features)
    trace = network.trace(batch)
    step_rates = trace.rates.sum(-1)
    raising = (step_rates > 0).any(0)
    assert raising.any()
    torch.testing.assert_close(step_rates.clamp(min=0).sum(0), raising.float())
    attention = network.embed(batch.values)[1]
    torch.testing.assert_close(trace.rates, step_rates[..., None] * attention)


def test_a_value_counts_only_by_its_decile(features):
    embed, edges = EventEmbedding(features, 8), features.knots[0, DECILES].tolist()
    values = torch.full((3, 1, len(VARIABLES)), torch.nan)
    values[:, 0, 0] = torch.tensor([edges[-1] + 1, edges[-1] + 50, edges[-1] - 1])
    vectors, attention = embed(values)
    torch.testing.assert_close(vectors[:, 0], embed.table[[9, 9, 8]])
    assert attention.sum(-1).flatten().tolist() == [1, 1, 1]


def test_the_time_encoding_is_equation_1(features):
    encoded = build(PaperNetwork, features).encode_time(torch.tensor([5.0]))[0]
    angles = [5 / 51_200 ** (j / 8) for j in range(8)]
    expected = [*map(math.sin, angles), *map(math.cos, angles)]
    assert encoded.tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kind", "heeds"), [(PaperNetwork, True), (networks.WithoutTime, False)])
def test_only_the_time_encoding_tells_how_far_apart_steps_are(kind, heeds, features, batch):
    network = build(kind, features)
    spread_out = batch._replace(age_hours=batch.age_hours * 3)
    assert torch.equal(network(batch), network(spread_out)) != heeds


def test_both_ways_is_pytorchs_bidirectional_lstm(batch):
    ours, theirs = BothWays(nn.LSTM, 3, 4), nn.LSTM(3, 4, bidirectional=True)
    backward = {f"{name}_reverse": weights for name, weights in ours.backward.state_dict().items()}
    theirs.load_state_dict(ours.onward.state_dict() | backward)
    inputs = torch.randn(30, 4, 3)
    packed = pack_padded_sequence(inputs, batch.lengths, enforce_sorted=False)
    expected = pad_packed_sequence(theirs(packed)[0])[0]
    torch.testing.assert_close(ours(inputs, batch)[batch.real], expected[batch.real])


def test_every_history_that_is_not_empty_is_in_one_pass_however_long():
    lengths = np.array([3, 0, 50_000, 7, *[100] * 90])
    passes = list(like_lengths(lengths, torch.device("cpu")))
    assert sorted(np.concatenate(passes)) == np.flatnonzero(lengths).tolist()
    assert [len(numbers) for numbers in passes] == [1, 40, 40, 12]
