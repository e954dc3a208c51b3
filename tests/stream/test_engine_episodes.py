"""The rules of an episode, one story at a time, with risks that can be worked out by hand."""

import msgspec
import pytest

from alerts.episode import Episode
from chart.clock import HOUR_MS, to_ms
from chart.events import NotSepsisEvent
from stream.engine.encounter import Encounter, EncounterState
from tests.support.patients import START_MS, WELL, as_event, at, movement, ms, run_engine, vitals
from tests.support.scripted import scripted_engine

FEBRILE = WELL | {"HR": 104, "Temp": 37.9, "Resp": 19}  # 10% on a ward, and under the screen
HOT = WELL | {"HR": 118, "Temp": 39.2, "Resp": 24}  # as high as either scale goes
LOW = {"SBP": 82, "DBP": 44}
SHOCK = HOT | LOW | {"Lactate": 5}


def sets(hours, values, name="A", **fields):
    return [vitals(name, hour, values, **fields) for hour in hours]


def live(messages):
    """Those that do not say otherwise were received at their time."""
    return [{"received": hour_of(as_event(m).time_ms)} | m for m in messages]


def hour_of(time_ms):
    return (time_ms - START_MS) / HOUR_MS


def amend(hour, status, **values):
    observations = [{"code": c, "value": v, "status": status} for c, v in values.items()]
    return {"encounter_id": "A", "time": at(hour), "observations": observations}


def alerts_of(messages, **site):
    alerts = run_engine(messages, engine=scripted_engine(**site))[1]
    assert run_engine(messages, 1, scripted_engine(**site))[1] == alerts
    return alerts


def story(messages, **site):
    return [(a.reason or a.kind, hour_of(to_ms(a.time))) for a in alerts_of(messages, **site)]


def state_of(messages, name="A", **site):
    return run_engine(messages, engine=scripted_engine(**site))[2][name].state


@pytest.mark.parametrize("setting", ["ward", "icu"])
class TestWorsePagesAgain:
    @pytest.mark.parametrize("first", [HOT, SHOCK])
    def test_a_collapse_pages_though_the_risk_cannot_rise(self, setting, first):
        collapse = HOT | {"SBP": 50, "DBP": 25, "Lactate": 15}
        alerts = alerts_of([*sets(range(9), first), vitals("A", 9, collapse)], setting=setting)
        assert [alert.kind for alert in alerts] == ["raised", "escalated"]
        assert (alerts[1].level, alerts[1].time.isoformat()) == ("shock", at(9))

    @pytest.mark.parametrize("first", [HOT, SHOCK])
    def test_shock_breaks_the_quiet_period(self, setting, first):
        messages = [vitals("A", 0, first), *sets(range(1, 6), WELL), vitals("A", 7, SHOCK)]
        assert story(messages, setting=setting) == [("raised", 0), ("recovered", 5), ("raised", 7)]

    def test_the_same_illness_is_one_page(self, setting):
        assert story(sets(range(96), SHOCK), setting=setting) == [("raised", 0)]


@pytest.mark.parametrize("organ", [{"GCS": 11}, {"O2Flow": 4}, {"Platelets": 40}, {"Lactate": 3}])
def test_a_newly_failing_organ_pages_once(organ):
    first = HOT | {"Bilirubin_total": 4}
    messages = [*sets([0, 1], first), *sets(range(2, 30), first | organ)]
    assert story(messages) == [("raised", 0), ("escalated", 2)]


def test_a_pressure_that_hovers_at_its_limit_is_no_new_organ_until_it_falls():
    ill = WELL | {"HR": 112, "Resp": 24, "O2Flow": 2, "DBP": 58}
    pressures = [93, 89, 94, 88, 89, 82]
    messages = [vitals("A", hour, ill | {"SBP": value}) for hour, value in enumerate(pressures)]
    assert story(messages) == [("raised", 0), ("escalated", 5)]


def test_much_higher_odds_page_after_the_wait_and_a_leap_in_them_at_once():
    higher = FEBRILE | {"HR": 126}
    messages = [vitals("A", 0, FEBRILE), *sets([1, 2, 3], higher)]
    assert story(messages) == [("raised", 0), ("escalated", 2)]
    mild = WELL | {"HR": 106, "Temp": 37.3}
    assert story([vitals("A", 0, mild), vitals("A", 1, HOT)]) == [("raised", 0), ("escalated", 1)]


class TestAnIsolatedSign:
    FAST = WELL | {"HR": 118}  # 6% on a ward

    def test_its_risk_pages_only_at_three_times_the_odds(self):
        assert story(sets(range(9), self.FAST)) == []
        assert state_of(sets([0], self.FAST)).isolated
        assert story(sets([0], WELL | {"HR": 128, "Temp": 37})) == [("raised", 0)]

    @pytest.mark.parametrize(
        "other",
        [
            {"Temp": 37.3},
            {"O2Sat": 94},
            {"SBP": 100},
            {"Resp": 30},
            {"WBC": 13},
            {"GCS": 14},
            {"O2Flow": 2},
            {"Lactate": 2.5},
            {"Creatinine": 2},
            {"Neutrophils": 1},
        ],
    )
    def test_anything_else_that_is_abnormal_lets_it_page_at_once(self, other):
        assert story([*sets([0], self.FAST), vitals("A", 2, other)])[0][0] == "raised"

    def test_it_takes_a_current_temperature_to_speak_against_infection(self):
        assert story([vitals("A", 0, WELL), vitals("A", 7, {"HR": 118})]) == [("raised", 7)]

    @pytest.mark.parametrize(
        ("usual", "now", "pages"), [(90, 86, False), (130, 86, True), (84, 78, True)]
    )
    def test_a_low_pressure_counts_if_it_has_fallen_or_is_extreme(self, usual, now, pages):
        day = sets(range(0, 24, 4), WELL | {"SBP": usual, "DBP": 60})
        messages = [*day, vitals("A", 24, WELL | {"HR": 90, "Temp": 37.2, "SBP": now, "DBP": 60})]
        assert bool(story(messages, threshold=0.01)) == pages


def test_one_set_is_one_page_however_it_is_cut_into_messages():
    picture = HOT | {"O2Flow": 4, "GCS": 12}
    pieces = [vitals("A", hour, {k: v}) for hour in range(6) for k, v in picture.items()]
    assert story(pieces) == [("raised", 0)]


def test_a_mild_relapse_waits_for_the_end_of_the_quiet_period():
    messages = [vitals("A", 0, FEBRILE), *sets(range(1, 6), WELL), *sets(range(6, 13), FEBRILE)]
    assert story(messages) == [("raised", 0), ("recovered", 5), ("raised", 11)]


class TestOnlyEvidenceMovesAnEpisode:
    @pytest.mark.parametrize("with_vitals", [{}, WELL, {"Temp": 36.8}])
    def test_a_coma_on_high_flow_oxygen_is_no_recovery(self, with_vitals):
        later = vitals("A", 5, {"GCS": 3, "O2Flow": 15} | with_vitals)
        messages = [vitals("A", 0, FEBRILE), vitals("A", 1, WELL), later]
        assert story(messages) == [("raised", 0), ("escalated", 5)]

    def test_a_variable_that_the_model_does_not_read_leaves_a_risk_as_old_as_it_was(self):
        state = state_of([vitals("A", 0, WELL), vitals("A", 72, {"GCS": 15})])
        assert state.measured_ms == ms(0)

    @pytest.mark.parametrize("setting", ["ward", "icu"])
    def test_a_move_and_an_old_result_clear_nothing_and_the_relapse_pages(self, setting):
        messages = [
            vitals("A", 0, HOT),
            *sets([1, 2], WELL),
            movement("A", 9, "update", bed="2"),
            vitals("A", 1, {"Potassium": 4.1}, received=9),
            vitals("A", 9.5, HOT),
        ]
        assert story(live(messages), setting=setting) == [("raised", 0), ("escalated", 9.5)]

    def test_a_move_does_not_run_out_the_quiet_period(self):
        messages = [vitals("A", 0, FEBRILE), *sets(range(1, 6), WELL), *sets([8, 9], FEBRILE)]
        moved = movement("A", 12, "update", bed="2")
        assert story([*messages, moved]) == [("raised", 0), ("recovered", 5)]

    def test_an_alert_is_dated_by_its_readings_and_says_that_they_are_old(self):
        (alert,) = alerts_of([movement("A", 3, "update", ward="ED"), vitals("A", 0, FEBRILE)])
        assert (alert.time.isoformat(), alert.clock.isoformat()) == (at(0), at(3))
        assert "as of 3 h ago" in alert.summary

    @pytest.mark.parametrize("back", [12, 90])
    def test_a_readmission_does_not_page_on_the_old_stay(self, back):
        again = [movement("A", back, "admit"), vitals("A", back, {"AVPU": 0})]
        messages = [vitals("A", 0, SHOCK), movement("A", 2, "discharge"), *again]
        assert story(messages) == [("raised", 0), ("discharged", 2)]

    @pytest.mark.parametrize("organ", [{"O2Flow": 4}, {"GCS": 12}, {"Bilirubin_total": 5}])
    def test_an_illness_does_not_become_the_patients_baseline(self, organ):
        ill = WELL | {"HR": 96, "Resp": 24} | organ
        assert story(sets(range(0, 240, 4), ill)) == [("raised", 0)]


class TestStampedAhead:
    def test_a_normal_set_does_not_mask_those_that_follow(self):
        ahead = vitals("A", 58 / 60, WELL, received=0)
        messages = live([ahead, *sets([minute / 60 for minute in range(15, 50, 15)], HOT)])
        assert story(messages) == [("raised", 0.25)]

    @pytest.mark.parametrize("reopened", [1.1, 0.99])
    def test_a_discharge_can_be_undone(self, reopened):
        messages = [
            vitals("A", 0.5, HOT),
            movement("A", 1.5, "discharge", received=1),
            movement("A", reopened, "reopen", received=1.1),
        ]
        assert story(live(messages)) == [("raised", 0.5), ("discharged", 1), ("raised", 0.5)]


class TestLapse:
    @pytest.mark.parametrize("admission", [[], [movement("A", 239, "admit")]])
    def test_sepsis_after_ten_silent_days_is_a_new_episode(self, admission):
        alerts = alerts_of([vitals("A", 0, HOT), *admission, vitals("A", 240, HOT)])
        assert [alert.reason or alert.kind for alert in alerts] == ["raised", "lapsed", "raised"]
        assert alerts[0].episode_id == alerts[1].episode_id != alerts[2].episode_id

    def test_silence_alone_ends_nothing(self):
        later = [movement("A", 240, "update", bed="3"), vitals("A", 241, {"GCS": 15})]
        assert story([vitals("A", 0, HOT), *later]) == [("raised", 0)]

    def test_an_admission_from_the_emergency_department_is_the_same_illness(self):
        messages = [vitals("A", 0, HOT), movement("A", 3, "admit"), vitals("A", 4, HOT)]
        assert story(messages) == [("raised", 0)]

    def test_another_patient_is_paged_for_on_their_own_readings(self):
        messages = [
            vitals("A", 0, HOT, patient_id="P1"),
            movement("A", 1, "update", patient_id="P2"),
            movement("A", 1.5, "update", bed="2"),
            vitals("A", 2, HOT),
        ]
        assert story(messages) == [("raised", 0), ("lapsed", 0), ("raised", 2)]

    def test_feeds_that_know_one_patient_by_two_ids_cost_one_page_more(self):
        messages = [vitals("A", hour, HOT, patient_id=f"P{hour % 2}") for hour in range(12)]
        assert story(messages) == [("raised", 0), ("lapsed", 1), ("raised", 1)]

    def test_a_readmission_has_no_quiet_period(self):
        first = [vitals("A", 0, FEBRILE), *sets(range(1, 6), WELL), movement("A", 6, "discharge")]
        second = [movement("A", 8, "admit"), vitals("A", 8, FEBRILE)]
        assert story([*first, *second])[-1] == ("raised", 8)


class TestWithdrawal:
    FEVER = WELL | {"HR": 88, "Temp": 39}

    @pytest.mark.parametrize(
        "amendment", [amend(0, "retracted", Temp=39), amend(0, "corrected", Temp=36.9)]
    )
    @pytest.mark.parametrize("since", [[], sets([1, 2], WELL)])
    def test_an_alert_goes_with_its_temperature_and_leaves_no_quiet_period(self, amendment, since):
        messages = [vitals("A", 0, self.FEVER), *since, amendment, vitals("A", 4, FEBRILE)]
        alerts = alerts_of(messages)
        assert [alert.reason or alert.kind for alert in alerts] == ["raised", "retracted", "raised"]
        assert "retracted or corrected" in alerts[1].summary

    @pytest.mark.parametrize("later", [30, 240])
    @pytest.mark.parametrize("earlier", [HOT, SHOCK])
    def test_the_readings_of_an_earlier_illness_do_not_bear_it_out(self, earlier, later):
        messages = [vitals("A", 0, earlier), vitals("A", later, FEBRILE)]
        ends = story([*messages, amend(later, "retracted", **FEBRILE)])[2:]
        assert [kind for kind, _ in ends] == ["raised", "retracted"]

    def test_it_stays_if_later_readings_bore_it_out(self):
        messages = [*sets([0, 1], self.FEVER), vitals("A", 2, WELL), amend(0, "retracted", Temp=39)]
        assert story(messages) == [("raised", 0)]
        assert state_of(messages).episode.amended

    def test_it_stays_if_the_reading_made_no_difference(self):
        messages = [vitals("A", 0, self.FEVER), vitals("A", 1, WELL), amend(0, "corrected", DBP=70)]
        assert story(messages) == [("raised", 0)]

    def test_it_is_judged_by_the_rules_of_the_ward_that_was_paged(self):
        moved = [vitals("A", 0, FEBRILE), movement("A", 1, "update", setting="icu")]
        assert story([*moved, amend(0, "corrected", DBP=70)]) == [("raised", 0)]
        assert story([*moved, amend(0, "corrected", HR=70)])[-1] == ("retracted", 0)

    def test_a_lactate_corrected_and_corrected_back_pages_again(self):
        def version(value, hour):
            lactate = {"code": "Lactate", "value": value, "id": "L", "status": "corrected"}
            return amend(0, "") | {"observations": [lactate | {"issued": at(hour)}]}

        signs = vitals("A", 0, WELL | {"HR": 95, "Resp": 23})
        messages = [signs, version(6, 1), version(1.5, 2), version(6, 3), version(1.5, 2)]
        assert story(messages) == [("raised", 0), ("retracted", 0), ("raised", 0)]

    def test_a_lactate_that_is_corrected_upwards_pages_as_shock(self):
        messages = [vitals("A", 0, HOT | {"Lactate": 3}), amend(0, "corrected", Lactate=6)]
        assert [alert.level for alert in alerts_of(messages)] == ["sepsis", "shock"]

    def test_shock_that_was_withdrawn_pages_when_it_comes_true(self):
        wrong = [vitals("A", 0, HOT | {"Lactate": 6}), amend(0, "corrected", Lactate=1.1)]
        messages = [*wrong, vitals("A", 3, HOT | {"Lactate": 6})]
        assert story(messages) == [("raised", 0), ("escalated", 3)]


class TestBacklog:
    @staticmethod
    def backlog(pictures, step=1):
        return [vitals("A", 1 + n * step, p, received=13) for n, p in enumerate(pictures)]

    @pytest.mark.parametrize(
        "before", [[movement("A", 13, "update", bed="1")], live([vitals("A", 0, WELL)])]
    )
    @pytest.mark.parametrize("ill_hours", [3, 10])
    @pytest.mark.parametrize("order", [1, -1])
    def test_a_patient_who_is_now_well_is_not_paged_for_until_they_are_ill(
        self, before, ill_hours, order
    ):
        backlog = self.backlog([HOT] * ill_hours + [WELL] * (13 - ill_hours))[::order]
        assert story([*before, *backlog, vitals("A", 14, HOT)]) == [("raised", 14)]

    @pytest.mark.parametrize(("step", "count", "paged"), [(1, 13, 12), (2.5, 5, 11)])
    def test_a_patient_who_is_still_ill_is_paged_for_once(self, step, count, paged):
        messages = [*live([vitals("A", 0, WELL)]), *self.backlog([HOT] * count, step)]
        assert story(messages) == [("raised", paged)]

    def test_a_feed_that_is_always_late_pages_as_old(self):
        late = [vitals("A", hour, HOT, received=hour + 5) for hour in range(4)]
        (alert,) = alerts_of([movement("A", 0, "admit", received=0), *late])
        assert "as of 5 h ago" in alert.summary

    def test_a_load_of_the_past_pages_as_old_and_hides_nothing(self):
        loaded = self.backlog([FEBRILE] * 5 + [WELL] * 8)
        messages = [*loaded, vitals("A", 15, FEBRILE, received=15)]
        assert story(messages) == [("raised", 1), ("recovered", 10), ("raised", 15)]
        assert "as of 12 h ago" in alerts_of(messages)[0].summary

    @pytest.mark.parametrize("delay", [3, 8])
    def test_a_late_test_counts_with_the_signs_of_its_time(self, delay):
        signs = [vitals("A", 0, WELL | {"HR": 96, "Resp": 23})]
        signs += sets(range(1, delay), WELL | {"HR": 96})
        lactate = vitals("A", 0, {"Lactate": 3.4}, received=delay)
        assert [alert.source for alert in alerts_of(live([*signs, lactate]))] == ["screen"]


class TestMerge:
    MERGE = movement("old", 3, "merge", into="A")

    @pytest.mark.parametrize("urgent", ["old", "A"])
    def test_the_more_urgent_episode_goes_on_with_its_own_sequence(self, urgent):
        messages = [vitals(name, 0, HOT if name == urgent else FEBRILE) for name in ("old", "A")]
        messages += [vitals(urgent, 1, HOT), self.MERGE, vitals("A", 4, HOT)]
        *pages, cleared = alerts_of(messages)
        kept, ended = sorted(pages, key=lambda page: page.encounter_id != urgent)
        assert (cleared.reason, cleared.episode_id) == ("merged", ended.episode_id)
        assert cleared.sequence > ended.sequence
        state = state_of(messages)
        assert (state.episode.open, state.episode_id) == (True, kept.episode_id)
        assert state.page_sequence == kept.sequence

    def test_an_old_cleared_alert_does_not_unanswer_the_episode_that_joins_it(self):
        earlier = [vitals("A", -9, FEBRILE), *sets(range(-8, 0), WELL)]
        state = state_of([*earlier, vitals("old", 2, HOT), self.MERGE])
        assert (state.episode.open, state.page_sequence, state.alert_count) == (True, 1, 2)

    def test_a_forgotten_episode_does_not_displace_todays(self):
        messages = [vitals("A", -90, SHOCK), vitals("old", 2, FEBRILE), self.MERGE]
        _, today, cleared = alerts_of(messages)
        assert state_of(messages).episode_id == today.episode_id != cleared.episode_id

    def test_a_patient_who_came_back_is_not_discharged_by_a_merge_into_the_earlier_visit(self):
        messages = [movement("A", 0, "discharge"), movement("old", 1, "admit")]
        state = state_of([*messages, vitals("old", 2, HOT), self.MERGE])
        assert (state.status, state.episode.open) == ("active", True)


class TestNotSepsis:
    @staticmethod
    def dismissed(messages, sequence=1):
        episode_id = alerts_of(messages)[0].episode_id
        return [*messages, NotSepsisEvent("A", ms(99), episode_id, sequence, ms(99))]

    def test_the_same_picture_is_quiet_for_a_day(self):
        messages = [*self.dismissed([vitals("A", 0, HOT)]), *sets(range(1, 26), HOT)]
        assert story(messages) == [("raised", 0), ("not_sepsis", 0), ("raised", 24)]

    @pytest.mark.parametrize("worse", [FEBRILE | {"Resp": 24, "GCS": 12}, SHOCK, HOT])
    def test_worse_pages(self, worse):
        messages = [*self.dismissed([vitals("A", 0, FEBRILE)]), vitals("A", 3, worse)]
        assert story(messages)[-1] == ("raised", 3)

    def test_an_illness_after_a_recovery_is_new(self):
        later = [*sets(range(1, 7), WELL), vitals("A", 9, FEBRILE)]
        assert story([*self.dismissed([vitals("A", 0, HOT)]), *later])[-1] == ("raised", 9)

    def test_it_does_not_end_a_page_that_the_clinician_had_not_seen(self):
        messages = [vitals("A", 0, HOT), vitals("A", 3, SHOCK)]
        assert story(self.dismissed(messages)) == [("raised", 0), ("escalated", 3)]
        assert story(self.dismissed(messages, 2))[-1] == ("not_sepsis", 3)


class TestSettings:
    WARDS = {"micu": {"setting": "icu"}, "7": {"threshold": 0.2, "screen": ["shock"]}}  # noqa: RUF012

    def test_a_wards_policy_overrules_the_feed_and_is_named(self):
        (alert,) = alerts_of([vitals("A", 0, HOT, ward="MICU", setting="ward")], wards=self.WARDS)
        assert (alert.setting, alert.outcome, alert.threshold) == ("icu", "onset", 0.02)
        assert alert.policy == scripted_engine(wards=self.WARDS).site.name != "default"

    def test_a_ward_has_its_own_threshold_and_levels(self):
        confused = FEBRILE | {"Resp": 24, "GCS": 13}
        assert story([vitals("A", 0, confused, ward="7")], wards=self.WARDS) == []
        assert story([vitals("A", 0, confused, ward="8")], wards=self.WARDS) == [("raised", 0)]

    def test_the_newest_setting_stands(self):
        messages = [movement("A", 2, "update", setting="icu"), vitals("A", 1, WELL, setting="ward")]
        assert state_of(messages).setting == "icu"

    def test_a_patient_who_leaves_intensive_care_is_rescored_for_the_ward(self):
        messages = [vitals("A", 0, FEBRILE, ward="MICU"), movement("A", 1, "update", ward="4B")]
        (alert,) = alerts_of(messages, wards=self.WARDS)
        assert (alert.ward, alert.setting, alert.time.isoformat()) == ("4B", "ward", at(0))

    @pytest.mark.parametrize("wards", [("MICU", "4B"), ("4B", "MICU")])
    def test_an_open_episode_follows_a_transfer_and_pages_only_if_worse(self, wards):
        ill = HOT | {"O2Flow": 4}
        messages = [*sets(range(4), ill, ward=wards[0]), *sets(range(4, 9), ill, ward=wards[1])]
        messages.append(vitals("A", 9, SHOCK))
        assert story(messages, wards=self.WARDS) == [("raised", 0), ("escalated", 9)]

    def test_another_spelling_of_a_ward_is_no_transfer(self):
        state = state_of(
            [vitals("A", 0, WELL, ward="4B", bed="7"), vitals("A", 1, WELL, ward="4b")]
        )
        assert (state.ward, state.bed) == ("4B", "7")


class TestCarryingOn:
    @pytest.mark.parametrize("picture", [HOT, HOT | LOW, SHOCK])
    def test_an_episode_of_the_released_layout_pages_only_if_worse(self, picture):
        episode = Episode(open=True, paged_ms=ms(0), paged_risk=0.03)
        state = EncounterState("A", clock_ms=ms(0), score=0.03, measured_ms=ms(0), episode=episode)
        state.episode_id, state.alert_count = "released", 1
        encounters = {"A": Encounter(state, [as_event(vitals("A", 0, picture))])}
        later = [*sets(range(1, 9), picture), vitals("A", 9, picture | {"GCS": 8, "Lactate": 9})]
        (alert,) = scripted_engine().process(map(as_event, later), encounters).alerts
        assert (alert.kind, alert.episode_id, alert.sequence) == ("escalated", "released", 2)
        assert alert.time.isoformat() == at(9)

    def test_another_model_does_not_escalate_what_the_last_one_paged(self):
        encounters = run_engine([vitals("A", 0, HOT)], engine=scripted_engine())[2]
        encounters["A"].state.episode.paged_risk = 0.04
        events = map(as_event, sets(range(1, 9), HOT))
        assert scripted_engine("tuned").process(events, encounters).alerts == []

    @pytest.mark.parametrize("replayed", [True, False])
    def test_published_alerts_are_not_sent_again_after_state_is_lost(self, replayed):
        messages = [
            vitals("A", 0, FEBRILE, patient_id="P1"),
            amend(0, "corrected", HR=70),
            movement("A", 2, "update", bed="2"),
            vitals("A", 1, HOT),
            vitals("A", 3, HOT | {"GCS": 12}),
            vitals("A", 4, SHOCK, patient_id="P2"),
            *sets(range(5, 12), WELL | {"GCS": 15, "Lactate": 1}),
            vitals("A", 12, FEBRILE),
            *sets([13, 14], SHOCK),
        ]
        whole = alerts_of(messages)
        for lost_at in range(1, len(messages)):
            published = alerts_of(messages[:lost_at])
            state = EncounterState("A")
            assert state.adopt(published) == published
            state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=EncounterState)
            events = [*map(as_event, messages if replayed else messages[lost_at:])]
            sent = scripted_engine().process(events, {"A": Encounter(state)}).alerts
            if replayed and lost_at > 2:
                assert [alert.id for alert in published + sent] == [alert.id for alert in whole]
            assert len(published + sent) <= len(whole)
            assert (published + sent)[-1].level == "shock"

    @pytest.mark.parametrize(
        "messages",
        [
            [movement("A", 1, "admit"), vitals("A", 1, HOT)],
            [movement("A", 0, "discharge"), movement("A", 1, "admit"), vitals("A", 1, HOT)],
            [vitals("A", 1, HOT, ward="PACU"), movement("A", 1, "update", ward="4B")],
        ],
    )
    def test_what_came_before_an_alert_at_its_own_time_does_not_end_it(self, messages):
        site = {"wards": {"PACU": {"silent": True}}}
        state = EncounterState("A")
        state.adopt([alert for alert in alerts_of(messages, **site) if not alert.held])
        again = scripted_engine(**site).process(map(as_event, messages), {"A": Encounter(state)})
        assert (again.alerts, again.alerting[-1]) == ([], True)

    def test_an_alert_whose_chart_was_lost_is_not_taken_for_retracted(self):
        state = EncounterState("A")
        state.adopt(alerts_of([vitals("A", 0, HOT)]))
        moved = as_event(movement("A", 1, "update", bed="2"))
        assert scripted_engine().process([moved], {"A": Encounter(state)}).alerts == []
