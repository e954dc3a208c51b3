"""Treatment, comfort care and the site's policy: what is held back, and what is owed afterwards."""

import pytest

from alerts.record import decode_alert
from alerts.site import SitePolicy
from alerts.wording import MAX_SUMMARY_LENGTH
from chart.clock import to_ms
from chart.events import NotSepsisEvent
from stream.store.memory import MemoryStore
from stream.worker.processor import BatchProcessor
from tests.stream.test_engine_episodes import (
    FEBRILE,
    HOT,
    SHOCK,
    alerts_of,
    amend,
    hour_of,
    live,
    sets,
    state_of,
)
from tests.support.patients import WELL, as_event, movement, ms, vitals
from tests.support.scripted import scripted_engine

TREATED = {"BloodCulture": 1, "Antibiotic": 1}
FAILING = HOT | {"Lactate": 3}
SILENT = {"PACU": {"silent": True}}


def story(messages, **site):
    """Each alert's kind or reason and the hour of its decision, and its hold if it had one."""
    return [
        (a.reason or a.kind, hour_of(to_ms(a.clock)), *filter(None, [a.held]))
        for a in alerts_of(messages, **site)
    ]


def care(hour, **values):
    return vitals("A", hour, values)


def move(hour, ward):
    return movement("A", hour, "update", ward=ward)


class TestTreatment:
    @pytest.mark.parametrize("picture", [FEBRILE, FAILING])
    def test_a_page_is_held_for_six_hours_and_then_owed(self, picture):
        messages = [care(0, **TREATED), *sets(range(1, 12), picture)]
        assert story(messages) == [("raised", 1, "treated"), ("raised", 7)]
        held, page = alerts_of(messages)
        assert (page.episode_id, page.sequence) == (held.episode_id, held.sequence + 1)

    def test_nothing_is_owed_to_a_patient_who_got_better(self):
        messages = [care(0, **TREATED), vitals("A", 1, HOT), *sets(range(2, 12), WELL)]
        assert story(messages) == [("raised", 1, "treated"), ("recovered", 6, "treated")]

    def test_an_episode_that_paged_nobody_leaves_no_quiet_period(self):
        messages = [care(0, **TREATED), vitals("A", 1, HOT), *sets(range(2, 7), WELL)]
        assert story([*messages, vitals("A", 8, FEBRILE)])[-1] == ("raised", 8)

    @pytest.mark.parametrize(
        "done",
        [
            [care(0, Antibiotic=1)],
            [care(0, BloodCulture=1)],
            [care(0, Antibiotic=1, Culture=1)],
            [care(0, Antibiotic=0, BloodCulture=1)],
            [care(-6, BloodCulture=1), care(0, Antibiotic=1)],
        ],
    )
    def test_it_takes_both_a_blood_culture_and_a_dose(self, done):
        assert story([*done, vitals("A", 1, HOT)]) == [("raised", 1)]

    @pytest.mark.parametrize("setting", ["emergency", "ward", "icu"])
    def test_shock_pages_through_it(self, setting):
        messages = [care(0, **TREATED), vitals("A", 1, HOT), vitals("A", 3, SHOCK)]
        assert story(messages, setting=setting) == [("raised", 1, "treated"), ("raised", 3)]
        assert alerts_of(messages, setting=setting)[-1].level == "shock"

    @pytest.mark.parametrize(
        "collapse",
        [
            sets([3], HOT | {"SBP": 66, "DBP": 36}),
            sets([2, 3], WELL | {"HR": 120, "Resp": 26, "SBP": 82, "DBP": 50}),
            sets([3], WELL | {"HR": 120, "Lactate": 7}),
        ],
    )
    def test_shock_needs_no_sign_of_infection_once_one_is_being_treated(self, collapse):
        page = alerts_of([care(0, **TREATED), *collapse])[-1]
        assert (page.held, page.level, to_ms(page.time)) == (None, "shock", ms(3))
        assert page.contributors[0].variable in ("SBP", "Lactate")

    @pytest.mark.parametrize(("systolic", "held"), [(84, None), (96, "treated")])
    def test_in_intensive_care_a_low_mean_alone_may_be_sedation(self, systolic, held):
        low = sets([2, 3], HOT | {"SBP": systolic, "DBP": 46})
        assert alerts_of([care(0, **TREATED), *low], setting="icu")[-1].held == held

    def test_such_a_shock_that_was_withdrawn_pages_when_it_comes_true(self):
        cold = WELL | {"HR": 130, "Resp": 24, "Lactate": 5}
        wrong = [care(0, **TREATED), vitals("A", 1, cold), amend(1, "corrected", Lactate=3)]
        assert story([*wrong, vitals("A", 3, HOT | {"Lactate": 5})])[-1] == ("escalated", 3)

    def test_a_held_worsening_leaves_the_page_that_is_to_be_answered(self):
        messages = [vitals("A", 0, HOT), care(0.5, **TREATED), vitals("A", 2, FAILING)]
        assert story(messages) == [("raised", 0), ("escalated", 2, "treated")]
        state = state_of(messages)
        assert (state.page_sequence, state.episode.is_alerting) == (1, True)
        assert story([*messages, *sets(range(3, 12), FAILING)])[2:] == [("escalated", 7)]

    def test_neither_its_start_nor_its_end_pages_a_patient_who_is_no_worse(self):
        cold = WELL | {"HR": 120, "Resp": 26, "Lactate": 5}
        messages = [vitals("A", 0, cold), care(0.5, **TREATED), *sets(range(1, 12), cold)]
        assert story(messages) == [("raised", 0)]

    def test_a_dose_that_is_retracted_holds_nothing(self):
        messages = [care(0, **TREATED), vitals("A", 1, HOT), amend(0, "retracted", Antibiotic=1)]
        assert story(messages) == [("raised", 1, "treated"), ("raised", 1)]

    def test_the_hours_run_on_while_a_result_is_on_its_way(self):
        signs = vitals("A", 4, WELL | {"HR": 96, "Resp": 23})
        late = vitals("A", 4, {"Lactate": 3}, received=7)
        assert story(live([care(0, **TREATED), signs, late])) == [("raised", 4)]

    def test_it_holds_nothing_where_shock_could_not_page(self):
        assert story([care(0, **TREATED), vitals("A", 1, HOT)], screen=[]) == [("raised", 1)]


class TestWhatWasGiven:
    @staticmethod
    def dose(hour, drug):
        message = care(hour, Antibiotic=1)
        message["observations"][0]["text"] = drug
        return message

    def test_a_page_says_so(self):
        earlier = [care(-30, Vasopressor=1), self.dose(0, "ceftriaxone"), care(1, Fluids=500)]
        (page,) = alerts_of([*earlier, vitals("A", 2, FEBRILE)])
        assert [(done.variable, to_ms(done.time)) for done in page.given] == [
            ("Antibiotic", ms(0)),
            ("Fluids", ms(1)),
        ]
        assert "pulse 104" in page.summary
        assert "Has had antibiotic" in page.summary
        assert page.given[0].text == "antibiotic (ceftriaxone)"

    def test_a_long_drug_name_crowds_out_neither_the_treatments_nor_the_worst_finding(self):
        done = [self.dose(0, "pip\n" * 30), care(0, BloodCulture=1, Fluids=1000, Vasopressor=1)]
        (page,) = alerts_of([*done, vitals("A", 1, SHOCK, ward="Ward 7", bed="12")])
        assert len(page.summary) <= MAX_SUMMARY_LENGTH
        assert page.contributors[0].text in page.summary
        assert page.summary.endswith("Has had antibiotic, culture, fluid, vasopressor.")
        assert "\n" not in page.given[0].text


class TestComfortCare:
    @pytest.mark.parametrize("picture", [FEBRILE, SHOCK])
    def test_it_silences_and_its_end_restores(self, picture):
        messages = [care(0, ComfortCare=1), *sets(range(1, 300, 4), picture)]
        messages.append(care(298, ComfortCare=0))
        assert story(messages) == [("raised", 1, "comfort_care"), ("raised", 298)]

    def test_it_ends_the_calls_of_an_earlier_page(self):
        messages = [vitals("A", 0, FEBRILE), care(1, ComfortCare=1), vitals("A", 2, SHOCK)]
        assert story(messages) == [
            ("raised", 0),
            ("comfort_care", 1),
            ("raised", 1, "comfort_care"),
            ("escalated", 2, "comfort_care"),
        ]

    def test_an_order_that_was_entered_in_error_pages_again_at_once(self):
        wrong = [care(0, ComfortCare=1), vitals("A", 1, HOT), amend(0, "retracted", ComfortCare=1)]
        assert story(wrong)[-1] == ("raised", 1)

    def test_the_newest_word_stands_however_quickly_it_changes(self):
        orders = [care(minute / 60, ComfortCare=on) for minute, on in enumerate([1, 1, 1, 1, 0])]
        assert story([*orders, vitals("A", 1, HOT)]) == [("raised", 1)]

    def test_its_end_does_not_page_on_old_readings(self):
        messages = [care(0, ComfortCare=1), vitals("A", 1, HOT), care(9, ComfortCare=0)]
        assert story([*messages, vitals("A", 10, HOT)])[1:] == [("raised", 10)]

    @pytest.mark.parametrize(
        "another",
        [
            [movement("A", 2, "discharge"), movement("A", 4, "admit")],
            [movement("A", 4, "update", patient_id="P2")],
            [movement("A", 40, "admit")],
        ],
    )
    @pytest.mark.parametrize("done", [{"ComfortCare": 1}, TREATED])
    def test_the_care_of_another_stay_holds_nothing(self, another, done):
        hour = hour_of(as_event(another[-1]).time_ms) + 1
        messages = [vitals("A", 1, WELL | done, patient_id="P1"), *another, vitals("A", hour, HOT)]
        assert story(messages) == [("raised", hour)]

    def test_it_follows_a_merge_and_an_admission_from_the_emergency_department(self):
        messages = [vitals("old", 0, WELL | {"ComfortCare": 1}), movement("A", 1, "admit")]
        messages += [movement("old", 2, "merge", into="A"), vitals("A", 3, HOT)]
        assert story(messages) == [("raised", 3, "comfort_care")]


class TestSilentWards:
    def test_nobody_is_paged_until_the_patient_moves_out(self):
        messages = [vitals("A", 0, HOT, ward="pacu"), vitals("A", 2, SHOCK), move(3, "4B")]
        assert story(messages, wards=SILENT) == [
            ("raised", 0, "silent_ward"),
            ("escalated", 2, "silent_ward"),
            ("raised", 3),
        ]
        page = alerts_of(messages, wards=SILENT)[-1]
        assert (page.ward, page.level) == ("4B", "shock")

    def test_the_patient_is_scored_and_is_not_alerting(self):
        event = as_event(vitals("A", 0, HOT, ward="PACU"))
        result = scripted_engine(wards=SILENT).process([event], {})
        assert (result.risks, result.alerting) == ([0.6], [False])

    def test_a_patient_who_no_longer_meets_the_criteria_moves_out_unpaged(self):
        messages = [vitals("A", 0, HOT, ward="PACU"), vitals("A", 2, WELL), move(3, "4B")]
        assert story(messages, wards=SILENT) == [("raised", 0, "silent_ward")]
        assert story([*messages, vitals("A", 4, FEBRILE)], wards=SILENT)[-1] == ("raised", 4)

    def test_a_paged_patient_who_moves_in_calls_nobody_there(self):
        messages = [vitals("A", 0, HOT, ward="4B"), move(1, "PACU"), move(2, "7")]
        assert story(messages, wards=SILENT) == [
            ("raised", 0),
            ("silenced", 1),
            ("raised", 1, "silent_ward"),
            ("raised", 2),
        ]

    def test_one_ward_can_be_live_in_a_silent_hospital(self):
        site = {"silent": True, "wards": {"4B": {"silent": False}}}
        messages = [vitals(ward, 0, HOT, ward=ward) for ward in ("4B", "7")] + [vitals("?", 0, HOT)]
        held = [alert.held for alert in alerts_of(messages, **site)]
        assert held == [None, "silent_ward", "silent_ward"]

    def test_a_ward_that_goes_live_pages_for_those_who_are_still_ill(self):
        encounters = {}
        scripted_engine(silent=True).process([as_event(vitals("A", 0, HOT))], encounters)
        (page,) = scripted_engine().process([as_event(vitals("A", 1, HOT))], encounters).alerts
        assert (page.kind, page.held) == ("raised", None)

    def test_a_held_episode_that_was_judged_not_to_be_sepsis_is_not_owed(self):
        messages = [vitals("A", 0, HOT, ward="PACU")]
        (held,) = alerts_of(messages, wards=SILENT)
        messages += [NotSepsisEvent("A", ms(1), held.episode_id, held.sequence), move(2, "4B")]
        assert story(messages, wards=SILENT)[1:] == [("not_sepsis", 0, "silent_ward")]

    @pytest.mark.parametrize("silent", ["A", "old"])
    def test_a_merge_keeps_the_episode_that_was_paged(self, silent):
        messages = [vitals(n, 0, HOT, ward="PACU" if n == silent else "4B") for n in ("A", "old")]
        messages += [movement(n, 1, "update", ward="4B") for n in ("A", "old") if n != silent]
        messages.append(movement("old", 2, "merge", into="A"))
        assert story(messages, wards=SILENT)[2:] == [("merged", 2, "silent_ward")]
        assert state_of(messages, wards=SILENT).episode.is_alerting


class TestOutpatients:
    VISIT = (movement("A", 0, "admit", outpatient=True, ward="Clinic"), vitals("A", 1, HOT))

    def test_they_are_silent_until_they_are_admitted(self):
        admitted = movement("A", 2, "admit", outpatient=False, ward="4B")
        assert story([*self.VISIT, admitted]) == [("raised", 1, "outpatient"), ("raised", 2)]

    @pytest.mark.parametrize("ward", [{"silent": False}, {"setting": "emergency"}])
    def test_a_ward_can_page_for_them(self, ward):
        assert story(self.VISIT, wards={"clinic": ward}) == [("raised", 1)]


class TestExclusions:
    SITE = {"exclusions": {"surgery": {"after_wards": ["Theatre"], "hours": 12}}}  # noqa: RUF012
    BACK = (move(-3, "theatre"), move(0, "PACU"), move(1, "4B"))

    def test_a_page_is_held_for_its_hours_and_then_owed(self):
        messages = [*self.BACK, *sets(range(2, 20), FAILING)]
        assert story(messages, **self.SITE) == [("raised", 2, "excluded"), ("raised", 12)]

    def test_shock_pages_unless_the_site_says_otherwise(self):
        messages = [*self.BACK, vitals("A", 2, SHOCK)]
        assert story(messages, **self.SITE) == [("raised", 2)]
        total = {"surgery": self.SITE["exclusions"]["surgery"] | {"screen": []}}
        assert story(messages, exclusions=total) == [("raised", 2, "excluded")]

    def test_other_patients_of_the_ward_are_paged_for(self):
        messages = [move(0, "ED"), move(1, "4B"), vitals("A", 2, HOT)]
        assert story(messages, **self.SITE) == [("raised", 2)]


def test_the_default_holds_can_be_switched_off_and_the_sites_own_stay():
    messages = [
        vitals("treated", 0, HOT | TREATED),
        vitals("dying", 0, HOT | {"ComfortCare": 1}),
        movement("visiting", 0, "admit", outpatient=True),
        vitals("visiting", 0, HOT),
        vitals("waking", 0, HOT, ward="PACU"),
    ]
    engine, held = scripted_engine(), []
    for engine.site in (site := SitePolicy(wards=SILENT), site.without_default_holds()):
        held.append([alert.held for alert in engine.process(map(as_event, messages), {}).alerts])
    assert held == [
        ["treated", "comfort_care", "outpatient", "silent_ward"],
        [None, None, None, "silent_ward"],
    ]


def test_a_held_decision_is_stored_with_its_reason_and_never_published():
    store, published = MemoryStore(), []
    for message in (vitals("A", 0, HOT, ward="PACU"), move(1, "4B")):
        restarted = BatchProcessor(scripted_engine(wards=SILENT), store)
        _, write = restarted.process([as_event(message)])
        published += [decode_alert(sent.value) for sent in write.outgoing]
        stored = [alert.held for change in write.changes for alert in change.entry.alerts]
        assert stored == (["silent_ward"] if not published else [None])
    assert [(alert.kind, alert.ward, alert.held) for alert in published] == [("raised", "4B", None)]
