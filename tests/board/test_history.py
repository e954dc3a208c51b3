import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chart.chart import Chart
from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS
from chart.events import Detail, Measurements
from stream.board.queries.history import HistoryWindow, catch_up
from stream.engine.encounter import EncounterState
from stream.store.format import Change, Entry, Write
from stream.store.memory import MemoryStore
from stream.store.redis import RedisStore

SKETCH = HistoryWindow(72, sketch=True)
NOW_MS = 1000 * DAY_MS


class CountingSource(MemoryStore):
    entries_read = 0

    def history(self, spans):
        self.entries_read += sum(map(len, spans.values()))
        return super().history(spans)


def pulse(minutes_ago, value=80, status="final", variable=0):
    details = None if status == "final" else [Detail(status=status)]
    return Measurements("E1", NOW_MS - minutes_ago * MINUTE_MS, bytes([variable]), [value], details)


def store(source, events):
    state = EncounterState("E1", clock_ms=NOW_MS, measured_ms=NOW_MS)
    for event in events:
        (first,) = source.history_lengths(["E1"])
        entry = Entry("m", [event], [0.01], [], first)
        change = Change(source.versions(["E1"])[0], state, entry, first + 1)
        source.write(Write(b"version1", [change]))
    return [state]


def hours_of(chart):
    return [(hour, values.tobytes()) for hour, values in chart.timeline.hours()]


def test_a_month_of_a_monitor_is_read_back_one_day_and_then_only_as_it_grows():
    source, known = CountingSource(), {}
    states = store(source, (pulse(minutes) for minutes in range(30 * 1440, -1, -1)))
    catch_up(source, states, known, SKETCH)
    assert 1440 < source.entries_read < 2500
    assert len(known["E1"].chart.timeline) < 250
    source.entries_read = 0
    catch_up(source, store(source, [pulse(-1, 133)]), known, SKETCH)
    assert source.entries_read == 2
    assert list(known["E1"].chart.timeline.readings())[-1].value == 133


def test_a_backfill_of_old_results_does_not_hide_the_present():
    source, known = MemoryStore(), {}
    backfill = [pulse(5 * 1440 + n) for n in range(300)]
    catch_up(source, store(source, [pulse(0, 120), *backfill]), known, SKETCH)
    assert [reading.value for reading in known["E1"].chart.timeline.readings()] == [120]


@pytest.mark.parametrize("rewritten", [1, 3, 5])
def test_a_history_that_redis_lost_and_wrote_anew_is_read_anew(cluster, rewritten):
    source, known = RedisStore(cluster.settings), {}
    catch_up(source, store(source, [pulse(n, 70) for n in (30, 20, 10)]), known, SKETCH)
    source.client.delete(f"{source.prefix}history:E1")
    catch_up(source, store(source, [pulse(n, 99) for n in range(rewritten)]), known, SKETCH)
    assert [r.value for r in known["E1"].chart.timeline.readings()] == [99] * rewritten


@settings(max_examples=150)
@given(
    st.lists(
        st.builds(
            pulse,
            st.integers(0, HOUR_MS // MINUTE_MS + 10),
            st.integers(70, 73),
            st.sampled_from([*["final"] * 12, "corrected", "retracted"]),
            st.integers(0, 1),
        ),
        min_size=30,
        max_size=80,
    ),
    st.integers(0, 3),
)
def test_a_sketch_gives_the_model_the_same_hours_as_the_whole_chart(events, later):
    source, known, whole = MemoryStore(), {}, Chart()
    for part in (events[: len(events) - later], events[len(events) - later :]):
        catch_up(source, store(source, part), known, SKETCH)
    for event in events:
        whole.apply(event)
    assert hours_of(known["E1"].chart) == hours_of(whole)
