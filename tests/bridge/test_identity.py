import json

import pytest

from tests.bridge.feeds import HR, adt, at, encounter, msh, observation, obx, oru, pid, send

P2, V2 = "P2^^^HOSP^MR", "V2^^^HOSP"


def pulse(value, clock="1000", **who):
    return oru(obx(HR, value), time=at(clock), **who)


def pulses(*values):
    return [("HR", value) for value in values]


def merge(old, new, event="A40"):
    return "\r".join([msh(f"ADT^{event}"), pid(new), f"MRG|{old}"])


def test_an_admission_gives_age_sex_and_place_and_nothing_private():
    ids = "123-45-6789^^^USSSA^SS~N1^^^NHS~P1^^^HOSP^MR"
    feed = send(adt("A01", "0800", place="ICU^12^B", patient=ids), pulse(80))
    assert feed.events[0] == {
        "encounter_id": "HOSP|V1",
        "time": "2026-03-10T08:00:00Z",
        "action": "admit",
        "patient_id": "HOSP|P1",
        "age": 75,
        "sex": "female",
        "ward": "ICU",
        "bed": "12-B",
        "outpatient": False,
    }
    for private in ("Nightingale", "Flo", "Elm", "1950", "6789"):
        assert private not in json.dumps(feed.events)


def test_results_alone_tell_the_worker_of_a_child_once():
    child = pulse(130).replace("19500601", "20200101")
    feed = send(child, child)
    assert feed.state().is_child
    assert [event.get("action") for event in feed.events] == ["update", None, None]


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ("A04", "active"),
        ("A01 A02 A08 A12", "active"),
        ("A01 A03", "discharged"),
        ("A01 A03 A08", "discharged"),
        ("A01 A03 A13", "active"),
        ("A01 A03 A13 A03", "discharged"),
        ("A01 A11", "cancelled"),
        ("A01 A11 A01", "active"),
        ("A01 A15 A16", "active"),
    ],
)
@pytest.mark.parametrize("visit", ["V1^^^HOSP", ""])
def test_the_last_event_sets_the_status_despite_backdating_and_resends(events, status, visit):
    messages = [
        adt(event, f"12{minute:02}", visit=visit, f44=at("0800"), f45=at("1100"))
        for minute, event in enumerate(events.split())
    ]
    feed = send(*messages)
    for _ in range(2):
        *_, (standing, _) = feed.stays().values()
        assert standing.status == status
        feed.send(*reversed(messages))


def test_a_transfer_and_its_cancellation_move_the_patient():
    feed = send(adt("A01", "0800", place="ED^^1"), adt("A02", "0900", place="ICU^^4"))
    assert feed.state().ward == "ICU"
    assert feed.send(adt("A12", "0905", place="ED^^1")).state().ward == "ED"


@pytest.mark.parametrize(
    ("authority", "system", "site"),
    [
        ("HOSP&1.2.3&ISO", "urn:oid:1.2.3", {}),
        ("&https://h.example/visit&URI", "https://h.example/visit", {}),
        ("HOSP", "https://h.example/v", {"feed": {"authorities": {"https://h.example/v": "HOSP"}}}),
        ("", "urn:oid:1.2.3", {"feed": {"default_authority": "1.2.3"}}),
    ],
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (3, 0, 1, 2), (1, 3, 2, 0)])
def test_hl7_and_fhir_for_one_visit_reach_one_encounter(authority, system, site, order):
    messages = [
        adt("A01", "0800", visit=f"V1^^^{authority}"),
        pulse(70, "0900", visit=f"V1^^^{authority}"),
        encounter(identifier=[{"system": system, "value": "V1"}]),
        observation(value=80),
    ]
    feed = send(*(messages[position] for position in order), **site)
    feed.send(observation(value=90, encounter=None, effectiveDateTime="2026-03-10T11:00:00Z"))
    assert feed.chart == pulses(70, 80, 90)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("P1^^^A", "V1^^^A"), ("P1^^^B", "V1^^^B")),
        (("P1^^^A", "V1^^^A"), ("P1^^^A", "V1^^^B")),
        (("P1^^^A", "V1^^^X&1.1&ISO"), ("P1^^^B", "V1^^^X&1.2&ISO")),
        (("P1^^^A", "1"), ("P2^^^A", "1")),
        (("P1^^^A", "V1"), ("P1^^^B", "V1")),
        (("P1^^^A", "V1^^^A"), ("P2^^^A", "V1^^^A")),
        (("P1^^^A", ""), ("P1^^^B", "")),
        (("P1^^^A^MR~999^^^NHS", ""), ("P2^^^A^MR~999^^^NHS", "")),
    ],
)
def test_a_shared_number_does_not_mix_two_charts(one, other):
    feed = send(
        *(
            pulse(value, clock, patient=patient, visit=visit)
            for clock in ("1000", "1100")
            for value, (patient, visit) in [(70, one), (130, other)]
        )
    )
    assert sorted(feed.charts.values()) == [pulses(70, 70), pulses(130, 130)]


@pytest.mark.parametrize(
    ("patient", "visit"),
    [("P1^^^HOSP", "V1"), ("P1", "V1"), ("P1", ""), ("", "V1^^^HOSP"), ("L7^^^LAB", "V1^^^HOSP")],
)
def test_a_sender_that_names_less_still_reaches_the_visit(patient, visit):
    feed = send(adt("A01", "0800"), pulse(80, patient=patient, visit=visit))
    assert feed.charts == {"HOSP|V1": pulses(80)}


def test_a_result_that_names_only_the_patient_goes_to_the_visit_of_its_time():
    feed = send(
        adt("A01", "0100"),
        adt("A03", "0500"),
        adt("A01", "0800", visit=V2),
        adt("A04", "0830", visit="CLINIC^^^HOSP", setting="O"),
        adt("A08", "0840", visit="OLD^^^HOSP", f44=at("0000"), f45=at("0030")),
        pulse(70, "0400", visit=""),
        pulse(80, "0755", visit=""),
        pulse(90, "1000", visit=""),
    )
    assert feed.charts == {"HOSP|V1": pulses(70), "HOSP|V2": pulses(80, 90)}


def test_results_that_come_before_the_admission_join_it():
    feed = send(pulse(70, "0750", visit=""), adt("A01", "0800"), pulse(80, visit=""))
    assert feed.charts == {"HOSP|V1": pulses(70, 80)}


def test_a_late_result_for_someone_who_has_left_opens_nothing():
    feed = send(adt("A01", "0800"), adt("A03", "0950"), pulse(130, visit=""))
    assert [standing.status for standing, _ in feed.stays().values()] == ["discharged"]


def test_an_account_number_leads_to_its_visit():
    def billed(message):
        return message.replace(pid(), pid(f18="A1^^^HOSP"))

    feed = send(billed(adt("A01", "0800")), adt("A01", "0900", visit=V2))
    assert feed.send(billed(pulse(80, visit=""))).charts == {"HOSP|V1": pulses(80)}


@pytest.mark.parametrize(
    "admission",
    [
        [adt("A06", "1100", visit=V2)],
        [adt("A06", "1100", "MRG|||||V1^^^HOSP", visit=V2)],
        [adt("A03", "1050", setting="E"), adt("A01", "1100", visit=V2)],
        [adt("A01", "1100", visit=V2), adt("A03", "1110", setting="E", place="ED")],
    ],
)
def test_an_emergency_visit_that_becomes_an_admission_keeps_its_history(admission):
    feed = send(adt("A04", "0800", setting="E", place="ED"), pulse(70), *admission)
    feed.send(
        adt("A02", "1105", visit=V2, place="ICU"), pulse(80, "1030"), pulse(90, "1200", visit="")
    )
    assert feed.charts == {"HOSP|V2": pulses(70, 80, 90)}
    assert (feed.state("HOSP|V2").status, feed.state("HOSP|V2").ward) == ("active", "ICU")
    assert feed.send(adt("A03", "1500", visit=V2)).state("HOSP|V2").status == "discharged"


def test_a_fhir_emergency_visit_that_ends_after_the_admission_began_does_not_end_it():
    feed = send(encounter(setting="EMER"), observation(), encounter("e2", start="1100"))
    feed.send(encounter(setting="EMER", status="finished", end="1130"))
    assert feed.charts == {"Encounter/e2": pulses(80)}
    assert feed.state("Encounter/e2").status == "active"


def test_an_emergency_visit_long_before_is_another_stay():
    feed = send(adt("A04", "0100", setting="E"), adt("A03", "0200", setting="E"))
    assert len(feed.send(adt("A01", "2000", visit=V2)).stays()) == 2


def test_a_cancelled_admission_leaves_the_patient_in_the_emergency_visit():
    feed = send(adt("A04", "0800", setting="E"), adt("A01", "1100", visit=V2))
    assert feed.send(adt("A11", "1105", visit=V2)).state("HOSP|V2").status == "active"
    assert feed.send(pulse(80, "1200", visit="")).charts == {"HOSP|V2": pulses(80)}
    assert feed.send(adt("A03", "1300", setting="E")).state("HOSP|V2").status == "discharged"


@pytest.mark.parametrize("event", ["A40", "A34", "A47", "A18"])
def test_a_patient_merge_joins_the_open_visits_and_lasts(event):
    feed = send(adt("A01", "0800"), adt("A01", "0900", patient=P2, visit=V2))
    feed.send(pulse(70), pulse(80, "1100", patient=P2, visit=V2))
    feed.send(*[merge(P2, "P1^^^HOSP^MR", event)] * 2, pulse(90, "1300", patient=P2, visit=""))
    assert feed.charts == {"HOSP|V1": pulses(70, 80, 90)}
    assert (feed.state().patient_id, feed.reasons) == ("HOSP|P1", [])
    assert feed.send(adt("A11", "1400", visit=V2)).state().status == "active"


def test_a_new_patient_id_takes_over_the_open_visit():
    feed = send(adt("A01", "0800"), merge("P1^^^HOSP", P2, "A47"))
    assert feed.state().patient_id == "HOSP|P2"
    assert feed.send(pulse(80, patient=P2, visit="")).charts == {"HOSP|V1": pulses(80)}


def test_a_merge_into_itself_or_in_a_circle_is_refused():
    p1, p3 = "P1^^^HOSP", "P3^^^HOSP"
    feed = send(adt("A01", "0800"), merge(p1, p1), merge(p1, P2), merge(P2, p3), merge(p3, p1))
    assert feed.reasons == ["bad_merge", "bad_merge"]
    assert feed.send(pulse(80, "1300", visit="")).state().patient_id == "HOSP|P3"


@pytest.mark.parametrize("event", ["A42", "A50"])
def test_a_visit_number_can_be_retired(event):
    feed = send(adt("A01", "0800"), pulse(70), adt(event, "1100", "MRG|||||V1^^^HOSP", visit=V2))
    assert feed.send(pulse(80, "1200")).charts == {"HOSP|V2": pulses(70, 80)}


def test_a_visit_filed_under_the_wrong_patient_moves_without_merging_the_two():
    feed = send(adt("A01", "0800"), adt("A45", "0900", "MRG|||||V1^^^HOSP", patient=P2))
    feed.send(pulse(70, patient=P2, visit=""), pulse(130, visit=""))
    assert feed.charts["HOSP|V1"] == pulses(70)


def test_ids_too_long_for_the_worker_stay_apart():
    feed = send(pulse(70, visit="V" * 900 + "1"), pulse(80, visit="V" * 900 + "2"))
    assert sorted(feed.charts.values()) == [pulses(70), pulses(80)]


@pytest.mark.parametrize("event", ["A01", "A06"])
@pytest.mark.parametrize("visit", ["V1^^^HOSP", V2])
def test_an_admission_backdated_to_the_arrival_still_opens_the_stay_on_its_ward(event, visit):
    feed = send(adt("A04", "0800", setting="E"), adt("A03", "1100", setting="E", place="ED"))
    feed.send(adt(event, "1110", visit=visit, place="W7", f44=at("0800")))
    ((standing, _),) = feed.stays().values()
    assert (standing.status, standing.ward) == ("active", "W7")


def test_a_visit_that_is_already_over_does_not_swallow_newer_results():
    feed = send(observation(encounter=None), encounter(status="finished", start="0100", end="0200"))
    ((name, _),) = feed.charts.items()
    assert feed.state(name).status == "active"


@pytest.mark.parametrize(("trusted", "ward"), [(True, "ED"), (False, "ICU")])
def test_a_site_can_keep_results_from_moving_the_patient(trusted, ward):
    ordered_in_emergency = pulse(80).replace("PV1|||", "PV1|||ED")
    messages = [adt("A01", "0800", place="ICU"), ordered_in_emergency]
    assert send(*messages, feed={"results_give_location": trusted}).state().ward == ward
