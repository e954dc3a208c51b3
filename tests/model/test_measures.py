import numpy as np
import pytest

from model.measures import Outcomes
from model.training.offset import hour_offsets


def hourly(lengths, onsets):
    stay = np.repeat(np.arange(len(lengths)), lengths)
    return Outcomes(stay, np.arange(len(stay)) - np.searchsorted(stay, stay), np.array(onsets))


def test_only_hours_before_onset_and_inside_the_window_are_judged():
    outcomes = hourly([12, 60], [8, np.inf])
    assert outcomes.hours[outcomes.positive].tolist() == [4, 5, 6, 7]
    assert np.bincount(outcomes.stay[outcomes.judged]).tolist() == [8, 49]


def test_a_case_is_caught_only_before_onset_and_above_nine_controls_in_ten():
    outcomes = hourly([2] * 13, [np.inf] * 10 + [1, 1, 1])
    scores = np.array([*np.repeat(np.arange(10), 2), 8.5, 0, 8, 0, 0, 99])
    assert outcomes.reaching(scores, outcomes.threshold(scores)) == (pytest.approx(1 / 3), 0.1)


def test_utility_follows_the_challenge():
    outcomes = hourly([30, 20], [20, np.inf])
    gains = outcomes.utility_gains
    assert gains[[0, 8, 11, 14, 23, 24, 40]] == pytest.approx([-0.05, 0, 0.5, 1, 2, 0, -0.05])
    assert (outcomes.utility(gains > 0), outcomes.utility(gains > 9)) == (pytest.approx(1), 0)


def test_the_offset_rises_only_where_the_records_of_controls_end():
    onsets = np.random.default_rng(0).uniform(1, 100, 1000)
    for control_hours, rise in ((50, 3.7), (100, 0)):
        outcomes = hourly([100] * 1000 + [control_hours] * 9000, [*onsets, *[np.inf] * 9000])
        offsets = hour_offsets(outcomes, 4, np.array([5, 30, 45, 70]))
        assert offsets == pytest.approx([0, 0, 0, rise], abs=0.5)
