from dataclasses import replace

import pytest

from model.folder import load_model
from stream.engine.loading import build_engine
from tests.support.patients import SEPTIC, WELL, movement, run_engine, vitals


def ill(name="A", hours=range(3)):
    return [vitals(name, hour, SEPTIC) for hour in hours]


def story(messages, batch=10_000):
    alerts = run_engine(messages, batch)[1]
    return [(a.encounter_id, a.reason or a.kind) for a in alerts if a.kind != "escalated"]


def test_an_alert_names_real_measurements_and_the_newest_place():
    admit = movement("A", -1, "admit", age=71, ward="ED", bed="12", patient_id="P7")
    alert = run_engine([admit, *ill()])[1][0]
    assert (alert.kind, alert.ward, alert.bed, alert.patient_id) == ("raised", "ED", "12", "P7")
    assert len(alert.contributors) >= 2
    for reason in alert.contributors:
        assert reason.value == SEPTIC[reason.variable]
        assert reason.time <= alert.time
    assert alert.contributors[0].text in alert.summary


def test_an_encounter_with_no_readings_has_no_risk():
    assert run_engine([movement("A", 0, "admit", age=50)])[0] == [None]


def test_a_child_is_not_scored():
    risks, alerts, _ = run_engine([movement("A", 0, "admit", age=17.9), *ill()])
    assert (set(risks), alerts) == ({None}, [])


def test_learning_that_a_patient_is_a_child_clears_and_a_corrected_age_raises():
    ages = [movement("A", 3, "update", age=7), movement("A", 4, "update", age=70)]
    assert story([*ill(), *ages]) == [("A", "raised"), ("A", "under_18"), ("A", "raised")]


@pytest.mark.parametrize(
    ("action", "reason"), [("discharge", "discharged"), ("cancel", "cancelled")]
)
def test_closing_an_encounter_closes_its_episode_and_later_results_page_nobody(action, reason):
    messages = [*ill(), movement("A", 3, action), *ill(hours=[2.5, 4, 80])]
    assert story(messages) == [("A", "raised"), ("A", reason)]


def test_a_discharge_that_overtakes_the_vitals_and_the_admission_pages_nobody():
    assert story([movement("A", 5, "discharge"), movement("A", 0, "admit"), *ill()]) == []


def test_a_patient_discharged_by_mistake_is_alerted_on_when_reopened():
    mistake, reopen = movement("A", 1, "discharge"), movement("A", 3, "reopen")
    assert story([mistake, *ill(), reopen]) == [("A", "raised")]
    assert story([reopen, mistake, *ill()]) == [("A", "raised")]


def test_a_new_admission_under_an_old_id_does_not_page_on_the_old_risk():
    messages = [*ill(), movement("A", 3, "discharge"), movement("A", 90, "admit")]
    assert story(messages) == [("A", "raised"), ("A", "discharged")]


def test_retracting_every_reading_clears_the_episode():
    retractions = [
        message | {"observations": [o | {"status": "retracted"} for o in message["observations"]]}
        for message in ill()
    ]
    assert story([*ill(), *retractions]) == [("A", "raised"), ("A", "retracted")]


def test_an_older_message_does_not_move_the_patient_back():
    messages = [
        movement("A", 0, "admit", ward="ED", bed="12"),
        movement("A", 2, "update", ward="ICU"),
        vitals("A", 1, WELL, ward="ED", bed="12"),
    ]
    state = run_engine(messages)[2]["A"].state
    assert (state.ward, state.bed) == ("ICU", None)


@pytest.mark.parametrize("batch", [1, 100])
class TestMerge:
    def test_the_survivor_is_scored_on_both_histories_and_on_what_follows(self, batch):
        merged = [
            vitals("old", 0, {"Lactate": 5}),
            vitals("new", 1, WELL),
            movement("old", 2, "merge", into="new"),
            vitals("old", 3, {"HR": 105}),
        ]
        clean = [message | {"encounter_id": "new"} for message in merged if "action" not in message]
        risk = run_engine(merged, batch)[2]["new"].state.risk
        assert risk == pytest.approx(run_engine(clean)[0][-1], rel=1e-4)

    def test_an_open_episode_goes_on_without_a_second_page(self, batch):
        merge = movement("old", 3, "merge", into="new")
        messages = [*ill("old"), merge, merge, *ill("new", [4]), movement("new", 5, "discharge")]
        assert story(messages, batch) == [("old", "raised"), ("new", "discharged")]
        assert len({alert.episode_id for alert in run_engine(messages, batch)[1]}) == 1

    def test_of_two_open_episodes_one_is_cleared(self, batch):
        messages = [*ill("old"), *ill("new"), movement("old", 3, "merge", into="new")]
        assert story(messages, batch) == [("old", "raised"), ("new", "raised"), ("old", "merged")]

    def test_closing_the_old_id_leaves_the_survivor_open(self, batch):
        messages = [movement("old", 0, "merge", into="new"), movement("old", 1, "discharge")]
        assert story([*messages, *ill("old")], batch) == [("new", "raised")]

    def test_merging_back_makes_no_loop(self, batch):
        messages = [movement("a", 0, "merge", into="b"), movement("b", 1, "merge", into="a")]
        assert story([*messages, *ill("a")], batch) == [("b", "raised")]


def test_a_misspelt_policy_setting_is_named():
    model = load_model()
    ward = model.settings["ward"]
    with pytest.raises(ValueError, match=r"hold_hour$"):
        build_engine(model.with_settings({"ward": replace(ward, policy={"hold_hour": 2})}))
