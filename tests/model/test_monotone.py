"""What the shipped emergency and ward model promises, whatever its weights turn out to be."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from chart.clock import HOUR_MS
from chart.timeline import Timeline
from chart.variables import BY_NAME, VARIABLES
from model.folder import load_model
from model.inputs import VITAL_SIGNS
from model.scorer import StreamingScorer
from tests.support.patients import SEPTIC, WELL, movement, run_engine, vitals

EMERGENCY = load_model().settings["emergency"]
TESTS = [v for v in VARIABLES if v.name not in EMERGENCY.network.features.names]

ages = st.none() | st.integers(18, 105)
charts = st.fixed_dictionaries(
    {}, optional={name: st.floats(*BY_NAME[name].possible) for name in VITAL_SIGNS if name != "MAP"}
)


@cache
def scorer():
    return StreamingScorer(load_model(), torch.device("cpu"))


def risk(*hours, age=70, apart=1):
    timeline = Timeline()
    for hour, values in enumerate(hours):
        for name, value in values.items():
            timeline.insert(hour * apart * HOUR_MS, BY_NAME[name].id, value)
    scorer().queue(timeline, None, "emergency", age)
    scorer().forget(timeline)
    return scorer().run()[0]


@settings(max_examples=300)
@given(charts, ages, st.sampled_from(VITAL_SIGNS), st.booleans(), st.floats(0, 1), st.floats(0, 1))
def test_a_worse_value_never_lowers_the_risk(chart, age, name, upwards, first, second):
    variable = BY_NAME[name]
    start, end = variable.normal[upwards], variable.possible[upwards]
    if name in ("SBP", "DBP"):  # or the mean derived from them could move towards normal
        chart = chart | {"MAP": 80}
    better, worse = (start + share * (end - start) for share in sorted((first, second)))
    assert risk(chart | {name: worse}, age=age) >= risk(chart | {name: better}, age=age) * 0.9999


@pytest.mark.parametrize("age", [20, 55, 90, None])
def test_risk_rises_at_each_step_of_a_slide_into_sepsis(age):
    slide = [{k: v + n / 20 * (SEPTIC[k] - v) for k, v in WELL.items()} for n in range(21)]
    risks = [risk(chart, age=age) for chart in slide]
    assert risks == sorted(set(risks))


@given(charts.filter(bool), ages, st.sampled_from(TESTS), st.floats(0, 1), st.integers(0, 30))
def test_a_normal_result_changes_nothing_however_late_it_is(chart, age, variable, share, hours):
    low, high = variable.normal
    result = {variable.name: low + share * (high - low)}
    assert risk(chart, result, age=age, apart=hours) == pytest.approx(
        risk(chart, age=age), rel=1e-4
    )


@pytest.mark.parametrize("chart", [WELL, SEPTIC])
def test_a_mean_pressure_that_is_sent_counts_as_one_that_is_derived(chart):
    sent = chart | {"MAP": round((chart["SBP"] + 2 * chart["DBP"]) / 3)}
    assert risk(sent) == pytest.approx(risk(chart), rel=0.02)


def test_with_no_age_the_risk_lies_between_those_of_the_young_and_the_old():
    for chart in (WELL, SEPTIC, WELL | {"Temp": 39}):
        assert risk(chart, age=25) < risk(chart, age=None) < risk(chart, age=85)


@pytest.mark.parametrize("setting", ["emergency", "ward", "icu"])
def test_it_makes_no_difference_whether_age_or_vital_signs_came_first(setting):
    admitted, measured = movement("E", 0, "admit", age=82, setting=setting), vitals("E", 0, SEPTIC)
    first, second = (
        run_engine(order)[0][-1] for order in ([admitted, measured], [measured, admitted])
    )
    assert first == pytest.approx(second, rel=1e-5)


@pytest.mark.parametrize(
    "known", [{"TriageLevel": 1, "Ambulance": 1}, {"WBC": 7}, *({k: v} for k, v in WELL.items())]
)
def test_nobody_reaches_the_threshold_for_age_and_a_chart_that_has_hardly_begun(known):
    assert risk(known, age=100) < EMERGENCY.policy["upper"]


def test_triage_counts_once_vital_signs_are_in():
    chart = WELL | {"HR": 104, "Temp": 37.8}
    urgent, minor = {"TriageLevel": 2, "Ambulance": 1}, {"TriageLevel": 5, "Ambulance": 0}
    assert risk(minor, chart) < risk(chart) < risk(urgent, chart)


def test_a_vital_sign_is_carried_for_half_a_day():
    fever, pulse = {"Temp": 39.5}, {"HR": 100}
    assert risk(fever, pulse, apart=12) == pytest.approx(risk(fever | pulse), rel=1e-4)
    assert risk(fever, pulse, apart=13) == pytest.approx(risk(pulse), rel=1e-4)
