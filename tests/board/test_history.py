import pytest

from chart.clock import DAY_MS, MINUTE_MS
from stream.board.queries.history import HistoryWindow, catch_up
from stream.store.memory import MemoryStore
from stream.worker.processor import BatchProcessor
from tests.support.monitors import measured
from tests.support.scripted import scripted_engine

WHOLE, SKETCH = HistoryWindow(72), HistoryWindow(72, sketch=True)
NOW_MS = 1000 * DAY_MS


class CountingStore(MemoryStore):
    events_read = 0

    def history(self, spans):
        found = super().history(spans)
        self.events_read += sum(len(entry.events) for entries in found for entry in entries)
        return found


def pulse(minutes_ago, value=80):
    return measured("E1", NOW_MS - minutes_ago * MINUTE_MS, {"HR": value})


def write(store, events, batch=1):
    processor = BatchProcessor(scripted_engine(), store)
    for start in range(0, len(events), batch):
        processor.process(events[start : start + batch])
    return [stored.state for stored in store.states(["E1"])]


def values(known):
    return [event.values[0] for event in known["E1"].measurements]


@pytest.mark.parametrize(("window", "days"), [(SKETCH, 1), (WHOLE, 3)])
def test_a_long_stay_is_read_back_only_so_far_and_then_only_as_it_grows(window, days):
    store, known = CountingStore(), {}
    stay = [pulse(minutes) for minutes in range(8 * 1440, 0, -1)]
    states, store.events_read = write(store, stay, batch=5), 0
    catch_up(store, states, known, window)
    assert days * 1440 < store.events_read < (days + 1.2) * 1440
    states, store.events_read = write(store, [pulse(-1, 133)]), 0
    catch_up(store, states, known, window)
    assert store.events_read == 5 + 1
    assert known["E1"].risks[-1][0] == NOW_MS + MINUTE_MS


def test_a_backfill_of_old_results_does_not_hide_the_present():
    store, known = MemoryStore(), {}
    backfill = [pulse(5 * 1440 + n) for n in range(300)]
    catch_up(store, write(store, [pulse(0, 120), *backfill]), known, WHOLE)
    assert values(known) == [120]


@pytest.mark.parametrize("rewritten", [1, 3, 5])
def test_a_history_that_redis_lost_and_wrote_anew_is_read_anew(cluster, rewritten):
    store, known = cluster.store, {}
    catch_up(store, write(store, [pulse(n, 70) for n in (30, 20, 10)]), known, WHOLE)
    store.client.delete(f"{store.prefix}history:E1", f"{store.prefix}encounter:E1")
    catch_up(store, write(store, [pulse(n, 99) for n in range(rewritten)]), known, WHOLE)
    assert values(known) == [99] * rewritten
