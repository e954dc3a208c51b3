"""Stories of pages that are easy to miss or to send for nothing, with the shipped model."""

from itertools import permutations

import pytest

from chart.clock import HOUR_MS, to_ms
from tests.support.patients import SEPTIC, START_MS, WELL, at, movement, run_engine, vitals

FEBRILE = {"HR": 114, "Temp": 38.9, "Resp": 24, "SBP": 104, "DBP": 60, "O2Sat": 94}
ILL = FEBRILE | {"Lactate": 3}
TREATED = {"Antibiotic": 1, "BloodCulture": 1}
ORDERS = list(permutations(("HR", "Temp", "Resp", "SBP")))[::3]


def taken(hour, values, **fields):
    return vitals("A", hour, values, received=hour, **fields)


def one_by_one(hour, values, order):
    return [taken(hour, {code: values[code]}) for code in (*order, "DBP", "O2Sat")]


def amended(hour, values, status):
    observations = [{"code": c, "value": v, "status": status} for c, v in values.items()]
    return {"encounter_id": "A", "time": at(hour), "observations": observations}


def story(*messages, age=60):
    messages = [movement("A", -1, "admit", age=age, received=-1), *messages]
    alone, together = (
        [
            (a.held or a.reason or a.kind, round((to_ms(a.time) - START_MS) / HOUR_MS, 2))
            for a in run_engine(messages, batch)[1]
        ]
        for batch in (1, 100)
    )
    assert alone == together
    return alone


class TestAnOrganThatGivesWayInAnOpenEpisode:
    @pytest.mark.parametrize("beside", [{}, WELL])
    @pytest.mark.parametrize(
        "organ", [{"Lactate": 9}, {"GCS": 6}, {"AVPU": 1}, {"O2Flow": 15}, {"Platelets": 20}]
    )
    def test_pages_once_with_no_sign_of_inflammation(self, organ, beside):
        later = [taken(hour, beside | organ) for hour in (8, 9, 12)]
        assert story(taken(0, ILL), *later) == [("raised", 0), ("escalated", 8)]

    @pytest.mark.parametrize("slight", [{"O2Flow": 2}, {"Platelets": 90}, {"Lactate": 3.5}])
    def test_a_slight_finding_alone_does_not(self, slight):
        assert story(taken(0, ILL), taken(8, slight)) == [("raised", 0)]

    def test_nor_does_one_that_was_there_when_the_model_paged(self):
        first = WELL | {"HR": 128, "Temp": 37.9, "SBP": 101, "GCS": 14}
        assert story(taken(0, first), taken(2, WELL | {"GCS": 14}), age=88) == [("raised", 0)]

    def test_it_is_owed_when_treatment_no_longer_holds_it(self):
        coma = [taken(hour, WELL | {"GCS": 5}) for hour in (2, 7)]
        expected = [("raised", 0), ("treated", 2), ("escalated", 7)]
        assert story(taken(0, ILL), taken(0.5, TREATED), *coma) == expected


def test_a_repeat_test_that_is_much_worse_pages_however_soon_it_was_drawn():
    first = taken(0, FEBRILE | {"Lactate": 4.5})
    assert story(first, taken(0.4, {"Lactate": 14})) == [("raised", 0), ("escalated", 0.4)]
    assert story(first, taken(0.4, {"Lactate": 5.5})) == [("raised", 0)]


class TestWhatWasWithdrawnHidesNothing:
    @pytest.mark.parametrize(("hour", "false"), [(1, {"Lactate": 8}), (8, {"GCS": 4})])
    def test_a_finding(self, hour, false):
        withdrawn = taken(hour, false), amended(hour, false, "retracted")
        expected = [("raised", 0), ("escalated", hour), ("escalated", hour + 1)]
        assert story(taken(0, ILL), *withdrawn, taken(hour + 1, false)) == expected

    def test_a_risk(self):
        warm = WELL | {"HR": 112, "Temp": 38.4, "Resp": 19}
        hot = WELL | {"HR": 128, "Temp": 39.9, "Resp": 24, "SBP": 102}
        messages = taken(0, warm), taken(3, hot), amended(3, warm, "corrected"), taken(6, hot)
        assert story(*messages, age=85) == [("raised", 0), ("escalated", 3), ("escalated", 6)]

    def test_a_recovery(self):
        better = [taken(hour, WELL) for hour in (1, 5.5)]
        withdrawn = [amended(hour, WELL, "retracted") for hour in (1, 5.5)]
        told = story(taken(0, SEPTIC), *better, *withdrawn, taken(6, FEBRILE | {"SBP": 95}))
        assert [what for what, _ in told] == ["raised", "recovered", "raised"]


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
class TestASetThatComesOneReadingAtATime:
    def test_a_well_one_does_not_page_at_the_end_of_a_hold(self, order):
        held = taken(0, TREATED), taken(1, ILL), taken(4, FEBRILE)
        assert story(*held, *one_by_one(7, WELL, order)) == [("treated", 1)]

    def test_an_ill_one_does(self, order):
        held = taken(0, TREATED), taken(1, ILL), taken(4, FEBRILE)
        assert story(*held, *one_by_one(7, FEBRILE, order)) == [("treated", 1), ("raised", 7)]

    def test_a_septic_one_does_not_clear_the_episode_first(self, order):
        before = taken(0, SEPTIC), taken(1, WELL), taken(2, WELL)
        told = story(*before, *one_by_one(10, SEPTIC, order), age=25)
        assert told == [("raised", 0), ("escalated", 10)]

    def test_a_well_one_clears_it(self, order):
        before = taken(0, SEPTIC), taken(1, WELL)
        assert story(*before, *one_by_one(6, WELL, order)) == [("raised", 0), ("recovered", 6)]


class TestAfterASilence:
    @pytest.mark.parametrize("hour", [26, 40, 60])
    def test_the_last_illness_is_not_the_patients_baseline(self, hour):
        shock = {"HR": 112, "Temp": 36.5, "Resp": 22, "SBP": 82, "DBP": 44}
        told = story(taken(0, SEPTIC), taken(hour, shock), age=25)
        assert told == [("raised", 0), ("lapsed", hour), ("raised", hour)]

    def test_what_the_patient_had_when_well_still_is(self):
        usual = WELL | {"O2Flow": 2}
        assert story(taken(0, usual), taken(30, usual | {"Temp": 38.1}), age=25) == []


class TestAnEarlierStay:
    @pytest.mark.parametrize("then", [{"outpatient": True}, {"setting": "icu"}, {"ward": "PACU"}])
    def test_does_not_decide_where_a_readmitted_patient_is(self, then):
        stay = movement("A", 0, "admit", **then), movement("A", 1, "discharge")
        (page,) = run_engine([*stay, movement("A", 50, "admit"), taken(50.1, ILL)])[1]
        assert (page.held, page.setting, page.ward) == (None, "ward", None)

    def test_one_that_goes_straight_on_keeps_its_place(self):
        stay = movement("A", 0, "admit", ward="ED"), movement("A", 1, "discharge")
        (page,) = run_engine([*stay, movement("A", 2, "admit"), taken(2.1, ILL)])[1]
        assert page.ward == "ED"

    @pytest.mark.parametrize(("closed", "decision"), [(-60, "raised"), (-1, "comfort_care")])
    def test_its_comfort_care_does_not_come_along_in_a_merge(self, closed, decision):
        old = vitals("B", closed - 5, {"ComfortCare": 1}), movement("B", closed, "discharge")
        merge = movement("B", 1, "merge", into="A")
        assert story(*old, taken(0, WELL), merge, taken(2, ILL)) == [(decision, 2)]

    def test_its_comfort_care_does_not_silence_a_live_visit_that_is_merged_into_it(self):
        old = vitals("B", -60, {"ComfortCare": 1}), movement("B", -55, "discharge")
        merge = movement("A", 1, "merge", into="B")
        assert story(*old, taken(0, WELL), merge, taken(2, ILL)) == [("raised", 2)]

    @pytest.mark.parametrize(("closed", "ending"), [(-30, []), (0.5, [("discharged", 1)])])
    def test_its_discharge_does_not_close_a_later_visit_that_sent_no_admission(
        self, closed, ending
    ):
        merge = movement("B", 1, "merge", into="A")
        messages = [movement("A", closed, "discharge"), vitals("B", 0, ILL), merge]
        told = [(a.reason or a.kind, a.time.isoformat()) for a in run_engine(messages)[1]]
        assert told == [(what, at(hour)) for what, hour in [("raised", 0), *ending]]
