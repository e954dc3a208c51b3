import pytest

from alerts.episode import count_pages
from alerts.policy import Policy
from chart.clock import HOUR_MS, to_ms
from tests.support.patients import WELL, as_event, vitals
from tests.support.scripted import WARD, scripted_engine

POLICY = Policy(upper=0.02, lower=0.01, hold_hours=4, quiet_hours=6, escalation_hours=2)


@pytest.mark.parametrize(
    ("risks_by_hour", "pages"),
    [
        ({1: 0.019, 2: 0.01}, 0),
        ({1: 0.019, 2: 0.02, 3: 0.005, 4: 0.03}, 1),
        ({1: 0.02, 2: 0.05}, 1),
        ({1: 0.02, 2: 0.05, 3: 0.05, 6: 0.09, 7: 0.1}, 3),
        ({1: 0.6, 4: 0.76}, 2),
        ({1: 0.03, 2: 0.005, 6: 0.005, 7: 0.03, 11: 0.03}, 1),
        ({1: 0.03, 2: 0.005, 6: 0.005, 7: 0.03, 12: 0.03}, 2),
        ({1: 0.03, 2: 0.005, 6: 0.005, 7: 0.07}, 2),
        ({1: 0.03, 2: 0.005, 5: 0.005, 6: 0.012, 7: 0.005, 10: 0.005, 13: 0.03}, 1),
        ({1: 0.03, 100: 0.03}, 2),
    ],
)
def test_recorded_risks_are_decided_by_the_policy(risks_by_hour, pages):
    times_ms = [hour * HOUR_MS for hour in risks_by_hour]
    assert count_pages(POLICY, times_ms, [*risks_by_hour.values()]) == pages


def test_the_count_agrees_with_the_engine():
    ill, shock = WELL | {"HR": 105, "Temp": 37.9}, {"Lactate": 5, "Temp": 39}
    pictures = [ill] * 3 + [WELL] * 12 + [ill] * 4 + [ill | shock] * 3
    events = [as_event(vitals("A", hour, picture)) for hour, picture in enumerate(pictures)]
    result = scripted_engine().process(events, {})
    paged_ms = [to_ms(alert.time) for alert in result.alerts if alert.kind != "cleared"]
    times_ms = [event.time_ms for event in events]
    findings = [step.finding for step in result.steps]
    assert count_pages(WARD.policy, times_ms, result.risks, findings) == len(paged_ms) == 3


@pytest.mark.parametrize(
    "wrong",
    [{"lower": 0.03}, {"upper": 1}, {"hold_hours": float("nan")}, {"escalation_factor": 1}],
)
def test_a_senseless_policy_is_refused(wrong):
    with pytest.raises(ValueError, match="must"):
        Policy(**{"upper": 0.02, "lower": 0.01} | wrong)
