"""Simulated stays on a monitor: what is condensed and packed must change no result."""

import math
import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from alerts.record import encode_alert
from chart.chart import Chart
from chart.clock import HOUR_MS, MINUTE_MS
from chart.condensing import KEPT_HOURS
from chart.events import ANY_VARIABLE, AdtEvent, Detail, Measurements
from chart.variables import BY_NAME
from model.network import StreamingNetwork
from stream.audit.reproduction import reproduce
from stream.engine.loading import open_engine
from stream.store.format import Entry, encode
from stream.store.memory import MemoryStore
from stream.store.packing import pack_blocks, unpack_block
from stream.worker.processor import BatchProcessor
from tests.support.monitors import measured, monitor
from tests.support.patients import SEPTIC, START_MS, run_engine, shared_engine


def same(risks):
    return pytest.approx(risks, rel=2e-4, nan_ok=True)


def numbers(risks):
    return [math.nan if risk is None else risk for risk in risks]


def admission(setting, name="A"):
    return AdtEvent(name, START_MS, "admit", age=70.0, setting=setting)


def troubled_stay(seed, hours=14):
    """It turns septic and recovers, amid late labs, corrections, retractions and repeats."""
    noise, events = random.Random(seed), []
    for minute in range(hours * 60):
        ill = 0.5 * hours < minute / 60 < 0.6 * hours
        events += monitor("A", [START_MS + minute * MINUTE_MS], noise, SEPTIC if ill else None)
        old = noise.choice(events)
        if (luck := noise.random()) < 0.01:
            events.append(measured("A", old.time_ms, {"Lactate": noise.randint(5, 60) / 10}))
        elif luck < 0.03:
            detail = Detail(status=noise.choice(["corrected", "retracted"]))
            amended = Measurements("A", old.time_ms, old.variables[:1], old.values[:1], [detail])
            events.append(amended)
        elif luck < 0.04:
            events.append(old)
    return events


def run_restarting(events, batch, store):
    risks, alerts = [], []
    for start in range(0, len(events), batch):
        shared_engine().scorer.reset()
        result, _ = BatchProcessor(shared_engine(), store).process(events[start : start + batch])
        risks += result.risks
        alerts += result.alerts
    return risks, alerts


def gist(alerts):
    return [(a.id, a.reason, [(c.variable, c.value) for c in a.contributors]) for a in alerts]


@pytest.mark.parametrize(
    ("seed", "setting", "batch"),
    [(0, "icu", 23), (1, "ward", 23), (2, "icu", 150), (3, "ward", 150)],
)
def test_a_worker_that_keeps_restarting_agrees_with_replay_and_audit(seed, setting, batch):
    events, store = [admission(setting), *troubled_stay(seed)], MemoryStore()
    risks, alerts, _ = run_engine(events, batch=batch)
    live_risks, live_alerts = run_restarting(events, batch, store)
    assert alerts
    assert (numbers(live_risks), gist(live_alerts)) == (same(numbers(risks)), gist(alerts))
    assert gist(run_engine(events)[1]) == gist(alerts)

    entries = store.load(["A"])["A"].entries
    assert [event for entry in entries for event in entry.events] == events
    assert [risk for entry in entries for risk in entry.risks] == live_risks
    audit = reproduce(entries, [shared_engine()], [])
    assert (audit.stored_alerts, audit.differing_risks, audit.differing_alerts) == (
        len(alerts),
        0,
        0,
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_condensed_chart_has_the_hourly_values_of_a_whole_one(seed):
    noise = random.Random(seed)
    events = monitor("A", range(START_MS, START_MS + 20 * HOUR_MS, 97_000), noise)
    events += [replace(e, values=[80.0] * 7) for e in noise.sample(events, 60)]
    fixes = [replace(e, details=[Detail(status="corrected")] * 7) for e in events[-30:]]
    events = noise.sample(events, len(events)) if seed else events
    whole, condensed = Chart(), Chart(condensed=True)
    fixes.append(
        replace(
            max(events[:99], key=lambda e: e.time_ms % HOUR_MS),
            details=[Detail(status="retracted")] * 7,
        )
    )
    for event in events + fixes:
        whole.apply(event)
        condensed.apply(event)
    hourly = [{h: v.tobytes() for h, v in c.timeline.hours()} for c in (whole, condensed)]
    assert hourly[0] == hourly[1]
    assert len(condensed.timeline) < len(whole.timeline) / 2


@cache
def month():
    times = range(START_MS, START_MS + 30 * 24 * HOUR_MS, HOUR_MS)
    comfort = measured("A", START_MS, {"ComfortCare": 1, "Creatinine": 3})
    return [admission("icu"), comfort, *monitor("A", times, random.Random(0))]


def test_only_the_newest_of_each_variable_outlives_the_kept_hours():
    timeline = run_engine(month())[2]["A"].chart.timeline
    assert len(dict(timeline.hours())) < KEPT_HOURS + 80
    assert timeline.latest(BY_NAME["ComfortCare"].id).value == 1
    assert timeline.latest(BY_NAME["Creatinine"].id).time_ms == START_MS


def test_results_for_hours_long_past_do_not_lengthen_the_chart():
    chart, lengths = run_engine(month())[2]["A"].chart, []
    for hour in range(1, 400):
        chart.apply(measured("A", START_MS + hour * HOUR_MS, {"HR": 70}))
        lengths.append(len(dict(chart.timeline.hours())))
    assert max(lengths[20:]) < KEPT_HOURS + 20


def test_another_model_rebuilds_its_state_from_the_summaries():
    *earlier, last = month()
    store, other = MemoryStore(), open_engine(device="cpu")
    other.model_name = "another"
    other.scorer.restore = None  # the snapshot's state is of no use to it
    run_restarting(earlier, 100, store)
    result, _ = BatchProcessor(other, store).process([last])
    assert result.risks == same(run_engine(month())[0][-1:])


def test_a_restart_reads_neither_old_entries_nor_old_hours(monkeypatch):
    *earlier, last = month()
    store, hours = MemoryStore(), []
    run_restarting(earlier, 50, store)
    assert len(store.load_recent(["A"])["A"].entries) <= 1
    count_steps(monkeypatch, hours)
    run_restarting([last], 1, store)
    assert sum(hours) < 64 + 5


def count_steps(monkeypatch, counts):
    step = StreamingNetwork.step

    def counted(self, state, *inputs):
        counts.append(len(state))
        return step(self, state, *inputs)

    monkeypatch.setattr(StreamingNetwork, "step", counted)


@pytest.mark.parametrize("kind", ["reversed", "corrected", "retracted"])
def test_a_backlog_costs_about_one_rerun_and_ends_at_the_clean_risk(kind, monkeypatch):
    admitted, _, *clean = month()[:202]
    wrong = [replace(e, values=[v + 1 for v in e.values]) for e in clean]
    fixes = {
        "reversed": clean[::-1],
        "corrected": [replace(e, details=[Detail(status="corrected")] * 7) for e in clean],
        "retracted": [replace(e, details=[Detail(status="retracted")] * 7) for e in wrong],
    }[kind]
    before = {"reversed": [], "corrected": wrong, "retracted": clean + wrong}[kind]
    expected, steps = run_engine([admitted, *clean])[0][-1], []
    encounters = run_engine([admitted, *before])[2]
    count_steps(monkeypatch, steps)
    assert shared_engine().process(fixes, encounters).risks[-1] == same(expected)
    assert sum(steps) < 2500  # one for each message would be 20,000


def test_a_chain_of_merges_stores_each_reading_once_and_can_be_audited():
    noise, store, events = random.Random(0), MemoryStore(), []
    for number in range(30):
        start_ms = START_MS + number * HOUR_MS
        events += monitor(f"V{number}", range(start_ms, start_ms + HOUR_MS, 3 * MINUTE_MS), noise)
        if number:
            events.append(AdtEvent(f"V{number - 1}", start_ms, "merge", into=f"V{number}"))
    readings = [event for event in events if isinstance(event, Measurements)]
    risks, _ = run_restarting(events, 33, store)
    as_one = run_engine([replace(event, encounter_id="A") for event in readings])[0]
    survivor = store.load(["V29"])["V29"]
    assert survivor.state.risk == same(as_one[-1])
    assert risks == same(run_engine(events, batch=33)[0])

    merged = store.load(survivor.state.merged_ids).values()
    stored = [e for each in (*merged, survivor) for entry in each.entries for e in entry.events]
    assert [event for event in stored if isinstance(event, Measurements)] == readings
    assert not any(getattr(event, "measurements", ()) for event in stored)
    assert not reproduce(survivor.entries, [shared_engine()], [], merged).differing_risks


def test_any_span_of_a_packed_history_can_be_read():
    store, events = MemoryStore(), troubled_stay(1, hours=8)
    run_restarting(events, 7, store)
    whole = store.load(["A"])["A"].entries
    assert [encode_alert(a) for entry in whole for a in entry.alerts]
    for size in (1, 50, 300):
        spans = [range(start, start + size) for start in range(0, len(events), size)]
        assert [entry for span in spans for entry in store.history({"A": span})[0]] == whole


VALUES = st.one_of(st.floats(), st.integers(0, 3000).map(lambda tenths: tenths / 10))
TIMES = st.integers(-(2**45), 2**45)
DETAILS = st.builds(Detail, st.integers(0, 2**64 - 1), text=st.none() | st.text(max_size=3))


@st.composite
def any_measurements(draw):
    ids = draw(st.lists(st.sampled_from([0, 2, 17, 41, ANY_VARIABLE]), max_size=4))
    details = [draw(DETAILS) for _ in ids] if draw(st.booleans()) else None
    values, received_ms = [draw(VALUES) for _ in ids], draw(st.none() | TIMES)
    return Measurements("A", draw(TIMES), bytes(ids), values, details, received_ms=received_ms)


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(any_measurements() | st.just(admission("icu")), min_size=1, max_size=3),
        min_size=1,
        max_size=3,
    )
)
def test_a_block_gives_back_its_entries_bit_for_bit(batches):
    entries = []
    for events in batches:
        risks = [None if n % 3 else 1 / math.e for n in range(len(events))]
        entries.append(Entry("m", events, risks, first=entries[-1].end if entries else 9))
    assert encode([e for block in pack_blocks(entries) for e in unpack_block(block)]) == encode(
        entries
    )


@pytest.mark.parametrize("setting", ["icu", "ward"])
def test_a_care_event_neither_moves_nor_refreshes_a_risk(setting):
    events = [admission(setting), *month()[2:12]]
    given_ms = events[-1].time_ms + 5 * HOUR_MS
    care = [measured("A", given_ms + n, {"Ventilated": on}) for n, on in enumerate([0, 0, 1])]
    late_lab = measured("A", events[-2].time_ms, {"Lactate": 5})
    risks, _, encounters = run_engine([*events, *care])
    assert risks[-4:] == [risks[-4]] * 4
    assert encounters["A"].state.measured_ms == events[-1].time_ms
    assert encounters["A"].chart.timeline.latest(BY_NAME["Ventilated"].id).value == 1
    with_care = run_engine([*events, *care, late_lab])[0][-1]
    assert with_care == same(run_engine([*events, late_lab])[0][-1])
