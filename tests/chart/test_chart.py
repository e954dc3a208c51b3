import math
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chart.chart import Chart
from chart.clock import HOUR_MS, MINUTE_MS
from tests.support.patients import START_MS, as_event, at


def pulse(minute, value=None, **fields):
    observation = {"code": "HR", "value": value, **fields}
    return as_event({"encounter_id": "E", "time": at(minute / 60), "observations": [observation]})


def chart_of(*events):
    chart = Chart()
    for event in events:
        chart.apply(event)
    return chart


def merged(chart, *events):
    """A chart that takes this one in, and then the events. Which is the larger must not matter."""
    temperatures = [pulse(-hour * 60, 37, code="Temp") for hour in range(1, 300)]
    outcomes = []
    for survivor in (chart_of(*temperatures), Chart()):
        survivor.absorb(chart)
        for event in events:
            survivor.apply(event)
        outcomes.append([r for r in survivor.timeline.readings() if r.time_ms >= START_MS])
    assert outcomes[0] == outcomes[1]
    return survivor


def values(chart):
    return [reading.value for reading in chart.timeline.readings()]


def hourly(chart):
    return {hour - START_MS // HOUR_MS: row[0] for hour, row in chart.timeline.hours()}


def test_an_hours_value_is_its_newest_reading():
    assert hourly(chart_of(pulse(5, 80), pulse(50, 120), pulse(190, 90))) == {0: 120, 3: 90}


def test_one_artefact_in_a_monitors_readings_is_not_the_hours_value():
    assert hourly(chart_of(pulse(58, 80), pulse(59, 82), pulse(60, 220))) == {0: 82, 1: 82}


def test_an_unmeasured_variable_is_not_a_number():
    assert math.isnan(chart_of(pulse(0, 80)).timeline.newest_hour()[1])


def test_a_repeat_changes_nothing():
    chart = chart_of(pulse(0, 80), pulse(30, 81.3))
    assert chart.apply(pulse(30, 81.3)) is None
    assert values(chart) == [80, 81.3]


@pytest.mark.parametrize(
    ("events", "left"),
    [
        ([pulse(0, 180), pulse(0, 80, status="corrected")], [80]),
        ([pulse(0, 180, id="r"), pulse(0, 80, id="r", status="corrected")], [80]),
        ([pulse(0, 180), pulse(0, 80, id="r", status="corrected")], [80]),
        ([pulse(0, 180, id="r"), pulse(90, 80, id="r", status="corrected")], [80]),
        ([pulse(0, 180, id="r"), pulse(0, 70, id="s"), pulse(9, id="r", status="retracted")], [70]),
        ([pulse(0, 180, id="r"), pulse(9, id="r", code=None, status="retracted")], []),
        ([pulse(0, 180), pulse(0, 180, status="retracted"), pulse(0, 80)], [80]),
        ([pulse(0, 180), pulse(0, status="retracted"), pulse(60, 80)], [80]),
        (
            [
                pulse(0, 180, id="r"),
                pulse(0, 80, id="r", status="corrected"),
                pulse(0, id="r", status="retracted"),
            ],
            [],
        ),
    ],
)
def test_amendments_hold_in_any_order_and_after_repeats(events, left):
    for order in permutations(events):
        assert values(chart_of(*order)) == left
        assert values(chart_of(*order, *reversed(order))) == left
        assert values(merged(chart_of(*order), *order)) == left


def test_a_value_entered_anew_after_a_bare_retraction_counts():
    retraction = pulse(0, status="retracted")
    chart = chart_of(pulse(0, 180), retraction, pulse(0, 80), retraction)
    assert values(chart) == [80]
    assert values(merged(chart, pulse(0, 180))) == [80]


@pytest.mark.parametrize("status", ["final", "corrected"])
def test_the_later_of_two_values_for_one_result_stands_even_if_the_first_is_resent(status):
    first, second = pulse(0, 90, id="r", status=status), pulse(0, 95, id="r", status=status)
    chart = chart_of(first, second, first)
    assert values(chart) == [95]
    assert values(merged(chart, first)) == [95]


def test_a_correction_reports_the_time_of_what_it_replaced():
    chart = chart_of(pulse(0, 180, id="r"), pulse(300, 80))
    assert chart.apply(pulse(400, 90, id="r", status="corrected")) == START_MS


def test_a_comparator_is_kept():
    (reading,) = chart_of(pulse(0, 200, comparator=">")).timeline.readings()
    assert (reading.comparator, reading.value) == (">", 200)


def test_an_earlier_revision_can_be_read_back():
    chart = chart_of(pulse(0, 70), pulse(60, 180))
    revision = chart.timeline.revision
    chart.apply(pulse(60, 80, status="corrected"))
    chart.apply(pulse(30, 75))
    assert [r.value for r in chart.timeline.as_of(revision, 0).readings()] == [70, 180]
    assert [r.value for r in chart.timeline.as_of(revision, START_MS + 1).readings()] == [180]


_MINUTES = st.sampled_from([0, 3, 5, 9, 60, 61, 200])
_STATUSES = st.sampled_from(["final", "final", "corrected", "retracted"])


@given(st.lists(st.tuples(_MINUTES, st.integers(70, 73), _STATUSES), max_size=12), _MINUTES)
def test_every_revision_reads_back_as_it_stood(entered, until):
    chart, stood, until_ms = Chart(), {}, START_MS + until * 60_000
    for minute, value, status in entered:
        chart.apply(pulse(minute, value, status=status))
        timeline = chart.timeline
        stood[timeline.revision] = [*timeline.readings()], timeline.latest_values().tobytes()
    for revision, (readings, latest_values) in stood.items():
        past, earlier = (chart.timeline.as_of(revision, 0, end) for end in (None, until_ms))
        assert ([*past.readings()], past.latest_values().tobytes()) == (readings, latest_values)
        assert [*earlier.readings()] == [r for r in readings if r.time_ms <= until_ms]


@pytest.mark.parametrize("result", ["r", None])
def test_a_correction_back_to_an_earlier_value_stands_in_any_order_if_it_is_dated(result):
    versions = [
        pulse(0, value, id=result, status="corrected", issued=at(hour))
        for hour, value in enumerate([160, 75, 160, 75, 90], 1)
    ]
    for count, newest in [(3, 160), (4, 75), (5, 90)]:
        for order in permutations(versions[:count]):
            assert values(chart_of(*order, *order)) == [newest]
            assert values(merged(chart_of(*order), *order)) == [newest]


@pytest.mark.parametrize("second", ["final", "corrected"])
def test_a_final_result_issued_last_stands(second):
    versions = [
        pulse(0, value, code="Lactate", id="r", status=status, issued=at(hour))
        for hour, (value, status) in enumerate([(6, "final"), (1.5, second), (6, "final")], 1)
    ]
    assert values(chart_of(versions[1], versions[0])) == [1.5]
    assert values(chart_of(*versions, *versions[:2])) == [6]
    assert values(merged(chart_of(*versions), *versions[:2])) == [6]


def received(minute, event):
    event.received_ms = START_MS + minute * MINUTE_MS
    return event


def minutes(chart):
    return [(reading.time_ms - START_MS) // MINUTE_MS for reading in chart.timeline.readings()]


def test_a_reading_stamped_ahead_is_charted_once_at_its_receipt():
    chart = chart_of(*(received(minute, pulse(58, 70)) for minute in (0, 20, 90)))
    chart.apply(received(30, pulse(30, 130)))
    assert (minutes(chart), chart.timeline.latest(0).value) == ([0, 30], 130)


@pytest.mark.parametrize("minute", [10, 90])
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_reading_stamped_ahead_can_be_corrected_under_its_stamp(minute, is_merged):
    chart = chart_of(received(0, pulse(58, 170)))
    chart = merged(chart) if is_merged else chart
    chart.apply(received(minute, pulse(58, 70, status="corrected")))
    assert (minutes(chart), values(chart)) == ([0], [70])


def test_a_true_reading_at_the_time_of_a_false_stamp_keeps_its_time():
    assert minutes(chart_of(received(0, pulse(58, 70)), received(58, pulse(58, 130)))) == [0, 58]


def test_the_latest_value_follows_bursts_late_readings_and_retractions():
    chart = chart_of(pulse(0, 70), pulse(120, 80), pulse(121, 82), pulse(122, 220), pulse(60, 75))
    timeline = chart.timeline
    assert timeline.latest(0).value == timeline.latest_values()[0] == 82
    assert timeline.latest(0, until_ms=START_MS + HOUR_MS).value == 75
    assert timeline.latest(0, since_ms=START_MS + 3 * HOUR_MS) is None
    chart.apply(pulse(121, status="retracted"))
    chart.apply(pulse(122, status="retracted"))
    assert timeline.latest(0).value == timeline.latest_values()[0] == 80


@pytest.mark.parametrize("result", ["r", None])
def test_an_amendment_ahead_of_the_chart_bars_its_own_reading_and_no_other(result):
    chart = chart_of(pulse(0, 70), pulse(30, 180, id=result, status="retracted"))
    for event in (pulse(20, 75, id="q"), pulse(30, 180, id=result), pulse(40, 80, id="s")):
        chart.apply(event)
    assert values(chart) == [70, 75, 80]
    chart.apply(pulse(99, id="s", status="retracted"))
    assert values(chart) == [70, 75]
