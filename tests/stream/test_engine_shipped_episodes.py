"""The commonest stories of an episode again, with the shipped model in each care setting."""

import pytest

from chart.clock import to_ms
from tests.stream.test_engine_episodes import amend, hour_of, live, sets
from tests.support.patients import SEPTIC, WELL, movement, run_engine, vitals

SHOCK = SEPTIC | {"Lactate": 5, "WBC": 19}
TREATED = {"BloodCulture": 1, "Antibiotic": 1}


@pytest.fixture(params=["emergency", "ward", "icu"])
def story(request):
    """What is published, by kind or reason, with the hour of its readings."""

    def story(*messages):
        admitted = movement("A", -1, "admit", age=70, setting=request.param)
        alerts = run_engine(live([admitted, *messages]))[1]
        return [(a.reason or a.kind, hour_of(to_ms(a.time))) for a in alerts if not a.held]

    return story


def test_a_collapse_pages_again(story):
    collapse = SEPTIC | {"SBP": 50, "DBP": 25, "Lactate": 15}
    first, *_, last = story(*sets(range(9), SHOCK), vitals("A", 9, collapse))
    assert (first, last) == (("raised", 0), ("escalated", 9))


def test_shock_pages_in_the_quiet_period(story):
    better = [vitals("A", 0, SHOCK), *sets(range(1, 40), WELL)]
    _, (ending, hour) = story(*better)
    relapse = [*better[: int(hour) + 1], vitals("A", hour + 2, SHOCK)]
    assert (ending, story(*relapse)[-1]) == ("recovered", ("raised", hour + 2))


def test_sepsis_after_ten_silent_days_pages(story):
    assert story(vitals("A", -240, SHOCK), vitals("A", 0, SHOCK))[-1] == ("raised", 0)


def test_a_coma_is_no_recovery(story):
    coma = vitals("A", 5, {"GCS": 3, "O2Flow": 15})
    assert "recovered" not in dict(story(vitals("A", 0, SHOCK), vitals("A", 1, WELL), coma))


def test_a_readmission_does_not_page_on_the_old_stay(story):
    again = [movement("A", 90, "admit"), vitals("A", 90, {"AVPU": 0})]
    told = story(vitals("A", 0, SHOCK), movement("A", 2, "discharge"), *again)
    assert told == [("raised", 0), ("discharged", 2)]


def test_the_backlog_of_a_patient_who_is_now_well_does_not_page(story):
    backlog = [vitals("A", h, SEPTIC if h < 5 else WELL, received=13) for h in range(1, 14)]
    assert story(vitals("A", 0, WELL), *backlog, vitals("A", 14, SHOCK)) == [("raised", 14)]


def test_a_set_stamped_ahead_masks_nothing(story):
    later = sets([minute / 60 for minute in range(5, 55, 5)], SHOCK)
    assert story(vitals("A", 58 / 60, WELL, received=0), *later)[0][0] == "raised"


def test_a_retraction_withdraws_the_alert(story):
    wrong = [vitals("A", 0, WELL), vitals("A", 4, SHOCK), amend(4, "retracted", **SHOCK)]
    wrong[-1]["received"] = 4.5
    assert [kind for kind, _ in story(*wrong)] == ["raised", "retracted"]


def test_shock_pages_through_treatment_and_not_under_comfort_care(story):
    assert story(vitals("A", 0, WELL | TREATED), vitals("A", 3, SHOCK)) == [("raised", 3)]
    dying = [vitals("A", 0, {"ComfortCare": 1}), vitals("A", 3, SHOCK)]
    assert story(*dying) == []
    assert story(*dying, vitals("A", 4, {"ComfortCare": 0})) == [("raised", 3)]
