import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chart.variables import BY_NAME
from stream.engine.encounter import Encounter, EncounterState
from stream.store.memory import MemoryStore
from stream.worker.processor import BatchProcessor
from tests.support.patients import as_event, at, run_engine, shared_engine, ward_messages

RANGES = {"HR": (60, 150), "Temp": (36, 40), "Resp": (12, 36), "SBP": (75, 150), "Lactate": (1, 8)}
MINUTES = st.one_of(st.integers(0, 30), st.integers(0, 180), st.integers(0, 60 * 70))


def same(risks):
    return pytest.approx(risks, rel=2e-4)


@st.composite
def observations(draw):
    names = draw(st.lists(st.sampled_from(sorted(RANGES)), min_size=1, max_size=4))
    return [{"code": name, "value": draw(st.integers(*RANGES[name]))} for name in names]


@st.composite
def feeds(draw):
    """Messages of two encounters in no order of time, so that many are late."""
    message = st.fixed_dictionaries(
        {
            "encounter_id": st.sampled_from(["A", "B"]),
            "time": MINUTES.map(lambda minute: at(minute / 60)),
            "observations": observations(),
        }
    )
    return draw(st.lists(message, min_size=8, max_size=60))


def final_risks(messages, batch=10_000):
    encounters = run_engine(messages, batch)[2]
    return {name: encounter.state.risk for name, encounter in encounters.items()}


@settings(max_examples=40)
@given(feeds(), st.data())
def test_removing_later_events_changes_no_earlier_risk(messages, data):
    kept = data.draw(st.integers(1, len(messages)))
    assert run_engine(messages[:kept])[0] == same(run_engine(messages)[0][:kept])


@settings(max_examples=40)
@given(feeds(), st.sampled_from([1, 2, 7]))
def test_batch_size_changes_no_risk_and_no_alert(messages, batch):
    risks, alerts, _ = run_engine(messages)
    batched_risks, batched_alerts, _ = run_engine(messages, batch)
    assert batched_risks == same(risks)

    def gist(alert):
        return alert.id, [(reason.variable, reason.value) for reason in alert.contributors]

    assert [*map(gist, batched_alerts)] == [*map(gist, alerts)]


@settings(max_examples=60)
@given(feeds(), st.data())
def test_repeats_order_and_cutting_do_not_change_the_final_risk(messages, data):
    pieces = [m | {"observations": [one]} for m in messages for one in m["observations"]]
    repeats = data.draw(st.lists(st.sampled_from(messages + pieces), max_size=10))
    in_order = sorted(messages, key=lambda message: message["time"])
    jumbled = data.draw(st.permutations(pieces + repeats))
    assert final_risks(jumbled, batch=9) == same(final_risks(in_order))


@settings(max_examples=40)
@given(feeds(), st.data())
def test_corrected_and_retracted_results_give_the_risk_of_a_clean_feed(clean, data):
    dirty = []
    for number, message in enumerate(clean):
        first, *rest = message["observations"]
        wrong = first | {"id": f"r{number}", "value": BY_NAME[first["code"]].possible[1]}
        fault = data.draw(st.sampled_from(["none", "corrected", "retracted"]))
        if fault == "none":
            sent = [[first | {"id": f"r{number}"}]]
        elif fault == "corrected":
            sent = [[wrong], [wrong | first | {"status": "corrected"}]]
        else:
            sent = [[wrong], [wrong | {"status": "retracted"}], [first | {"id": f"n{number}"}]]
        sent += [[other | {"id": f"o{number}-{n}"}] for n, other in enumerate(rest)]
        dirty += [message | {"observations": some} for some in sent]
    assert final_risks(data.draw(st.permutations(dirty)), batch=11) == same(final_risks(clean))


@settings(max_examples=25)
@given(feeds())
def test_state_rebuilt_from_history_equals_the_running_state(messages):
    risks, alerts, encounters = run_engine(messages, batch=5)
    store, rebuilt_risks, rebuilt_alerts = MemoryStore(), [], []
    for start in range(0, len(messages), 5):
        shared_engine().scorer.reset()
        restarted = BatchProcessor(shared_engine(), store)
        outcome, _ = restarted.process([*map(as_event, messages[start : start + 5])])
        rebuilt_risks += outcome.risks
        rebuilt_alerts += outcome.alerts
    assert rebuilt_risks == same(risks)
    assert [alert.id for alert in rebuilt_alerts] == [alert.id for alert in alerts]
    for name, stored in store.load(encounters).items():
        running = msgspec.structs.replace(encounters[name].state, score=None, episode=None)
        assert msgspec.structs.replace(stored.state, score=None, episode=None) == running


@pytest.mark.parametrize("share", [0.5, 0.7])
def test_state_that_was_lost_is_rebuilt_to_the_same_episodes_and_pages(share):
    events = [*map(as_event, ward_messages(beds=120, hours=48))]
    _, expected, undisturbed = run_engine(events)
    published, encounters = run_engine(events[: int(share * len(events))])[1], {}
    for name in {alert.encounter_id for alert in published}:
        encounters[name] = Encounter(EncounterState(name))
        encounters[name].state.adopt([alert for alert in published if alert.encounter_id == name])
    later = shared_engine().process(events, encounters).alerts
    assert [alert.id for alert in published + later] == [alert.id for alert in expected]
    for name in {alert.encounter_id for alert in published}:
        rebuilt, original = encounters[name].state.episode, undisturbed[name].state.episode
        assert (rebuilt.organs, rebuilt.paged_risk) == (original.organs, same(original.paged_risk))
