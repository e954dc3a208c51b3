import pytest

from chart.clock import HOUR_MS
from chart.timeline import Timeline
from chart.variables import BY_NAME, VARIABLES
from cohort import read_cohort
from cohort.options import ReadOptions
from model.interface import Subject
from stream.engine.loading import open_engine
from tests.support.patients import SEPTIC, WELL, shared_engine


def timeline_of(hours):
    timeline = Timeline()
    for hour, values in hours.items():
        for name, value in values.items():
            timeline.insert(hour * HOUR_MS, BY_NAME[name].id, value)
    return timeline


def explain(timelines, setting="icu"):
    return shared_engine().scorer.explain([Subject(each, setting, 70) for each in timelines])


def reasons(hours):
    [found] = explain([timeline_of(hours)])
    return {VARIABLES[reason.reading.variable].name: reason for reason in found}


def test_a_change_is_given_from_the_reading_before_it():
    fever = reasons({0: WELL, 2: WELL, 5: SEPTIC})["Temp"]
    assert (fever.reading.value, fever.reading.time_ms) == (SEPTIC["Temp"], 5 * HOUR_MS)
    assert (fever.earlier.value, fever.earlier.time_ms) == (WELL["Temp"], 2 * HOUR_MS)


@pytest.mark.parametrize("setting", ["emergency", "icu"])
def test_a_fever_and_a_low_pressure_are_named_beside_other_signs(setting):
    [found] = explain([timeline_of({0: WELL, 2: WELL, 5: SEPTIC})], setting)
    assert {"Temp", "SBP", "HR"} <= {VARIABLES[reason.reading.variable].name for reason in found}


def test_a_steady_value_is_given_with_no_change():
    fever = reasons(dict.fromkeys(range(60), SEPTIC))["Temp"]
    assert (fever.basis, fever.earlier) == ("value", None)


def test_a_fever_that_has_just_broken_is_given_at_its_height():
    fever = reasons({0: SEPTIC, 1: SEPTIC, 2: SEPTIC | {"Temp": 37.8}})["Temp"]
    assert fever.reading.value == SEPTIC["Temp"]


def test_reasons_do_not_depend_on_the_batch():
    charts = [{0: SEPTIC}, {}, {0: {"GCS": 4}}, {h: WELL if h < 65 else SEPTIC for h in range(70)}]
    timelines = [*map(timeline_of, charts)] * 20
    together = explain(timelines)
    assert [bool(found) for found in together[:4]] == [True, False, False, True]
    for timeline, found in zip(timelines, together, strict=True):
        [alone] = explain([timeline])
        assert [reason.reading for reason in alone] == [reason.reading for reason in found]
        assert [r.share for r in alone] == pytest.approx([r.share for r in found], abs=0.002)


def test_real_pages_give_charted_readings_and_no_normal_value_as_a_finding(test_data):
    cohort = read_cohort(test_data / "physionet2019/development.parquet", ReadOptions(split="test"))
    events = cohort.select(cohort.stays["stay"] % 5 == 0).measurements()
    charted = {
        (event.encounter_id, VARIABLES[variable].name, value)
        for event in events
        for variable, value in zip(event.variables, event.values, strict=True)
    }
    pages = [a for a in open_engine(device="cpu").process(events, {}).alerts if a.kind != "cleared"]
    assert len(pages) > 50
    for page in pages:
        assert page.contributors
        assert sum(reason.share for reason in page.contributors) <= 1.01
        for reason in page.contributors:
            low, high = BY_NAME[reason.variable].normal
            assert (page.encounter_id, reason.variable, reason.value) in charted
            assert reason.basis == "ordered" or not low <= reason.value <= high
