from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alerts.policy import Episode, Policy
from chart.clock import HOUR_MS, MINUTE_MS

POLICY = Policy(upper=0.02, lower=0.01, hold_hours=4, quiet_hours=6, escalation_hours=2)


def decisions(risks_by_hour):
    episode = Episode()
    decided = {h: POLICY.decide(episode, h * HOUR_MS, risk) for h, risk in risks_by_hour.items()}
    return {hour: kind for hour, kind in decided.items() if kind}


def test_an_alert_is_raised_once_at_the_upper_threshold():
    assert decisions({0: 0.019, 1: 0.02, 2: 0.015, 3: 0.03}) == {1: "raised"}


def test_it_clears_only_after_risk_has_stayed_low_for_the_hold_time():
    risks = {0: 0.03, 1: 0.005, 4: 0.005, 5: 0.012, 6: 0.005, 9: 0.005, 10: 0.005}
    assert decisions(risks) == {0: "raised", 10: "cleared"}


def test_silence_clears_nothing():
    assert decisions({0: 0.03, 100: 0.005}) == {0: "raised"}


def test_a_climb_escalates_but_not_straight_after_a_page():
    assert decisions({0: 0.02, 1: 0.05, 2: 0.05, 5: 0.09, 6: 0.1}) == {
        0: "raised",
        2: "escalated",
        6: "escalated",
    }


def test_a_relapse_in_the_quiet_period_waits_for_its_end():
    risks = {0: 0.03, 1: 0.005, 5: 0.005, 6: 0.03, 11: 0.03}
    assert decisions(risks) == {0: "raised", 5: "cleared", 11: "raised"}


def test_a_much_worse_relapse_breaks_the_quiet_period():
    assert decisions({0: 0.03, 1: 0.005, 5: 0.005, 6: 0.07})[6] == "raised"


@pytest.mark.parametrize(
    "wrong",
    [{"lower": 0.03}, {"upper": 1}, {"hold_hours": float("nan")}, {"escalation_factor": 1}],
)
def test_a_senseless_policy_is_refused(wrong):
    with pytest.raises(ValueError, match="must"):
        Policy(**{"upper": 0.02, "lower": 0.01} | wrong)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 1, 30, 60, 150, 300]),
            st.sampled_from([0.001, 0.009, 0.01, 0.019, 0.02, 0.045, 0.2]),
        ),
        min_size=20,
        max_size=80,
    )
)
def test_the_policy_never_flaps(steps):
    times = accumulate(minutes * MINUTE_MS for minutes, _ in steps)
    scores = list(zip(times, [risk for _, risk in steps], strict=True))
    episode, alerts = Episode(), []
    for position, (time_ms, risk) in enumerate(scores):
        if kind := POLICY.decide(episode, time_ms, risk):
            alerts.append((kind, time_ms, risk))
        if kind == "cleared":
            last_high = max(i for i in range(position) if scores[i][1] >= POLICY.lower)
            assert time_ms - scores[last_high + 1][0] >= 4 * HOUR_MS
    pages = [alert for alert in alerts if alert[0] != "cleared"]
    assert all(later[1] - earlier[1] >= 2 * HOUR_MS for earlier, later in pairwise(pages))
    for position, (earlier, later) in enumerate(pairwise(alerts)):
        assert (later[0] == "raised") == (earlier[0] == "cleared")
        if later[0] == "raised" and later[1] - earlier[1] < 6 * HOUR_MS:
            assert later[2] >= 2 * alerts[position - 1][2]
