import itertools

import pytest

from bridge.fhir.entries import MAX_ENTRIES
from chart.errors import UnusableError
from tests.bridge.feeds import bundle, concept, encounter, iso, observation, send

PATIENT = {"resourceType": "Patient", "id": "p1", "birthDate": "1950-06-01", "gender": "male"}


def component(code, value):
    absent = {"dataAbsentReason": concept("unknown")}
    quantity = {"valueQuantity": {"value": value, "unit": "mmHg"}}
    return {"code": concept(code)} | (absent if value is None else quantity)


def report(*results, **fields):
    references = [{"reference": reference} for reference in results]
    own = {"resourceType": "DiagnosticReport", "id": "r", "result": references}
    return observation("24323-8", None, **own | fields)


def test_the_half_of_a_pressure_that_is_present_is_kept():
    parts = [component("8480-6", 84), component("8462-4", None)]
    assert send(observation("85354-9", None, component=parts)).values == [("SBP", 84)]


def test_a_comparator_and_a_unit_without_a_code_are_read():
    quantity = {"value": 15, "comparator": ">", "unit": "mmol/L", "code": "258813002"}
    (seen,) = send(observation("2524-7", valueQuantity=quantity)).observations
    assert (seen["value"], seen["comparator"]) == (15, ">")


@pytest.mark.parametrize(
    ("category", "also", "name"),
    [
        ("vital-signs", [], "O2Sat"),
        ("laboratory", [], "SaO2"),
        ("laboratory", ["59408-5"], "O2Sat"),
    ],
)
def test_the_ambiguous_saturation_code_goes_by_its_context(category, also, name):
    codings = [concept(code)["coding"][0] for code in ["2708-6", *also]]
    resource = observation(value=91, unit="%", category=[concept(category)])
    assert send(resource | {"code": {"coding": codings}}).values == [(name, 91)]


@pytest.mark.parametrize(
    "later",
    [
        observation(id="o1", status="entered-in-error"),
        observation(id="o1", status="cancelled", value=None, effectiveDateTime=None),
        {"resourceType": "Observation", "id": "o1", "status": "entered-in-error"},
        bundle({"request": {"method": "DELETE", "url": "Observation/o1"}}, kind="transaction"),
        report("Observation/o1", status="entered-in-error"),
        bundle(report("Observation/o1"), observation(id="o1", status="entered-in-error")),
        bundle(report("Observation/o1", status="cancelled"), observation(id="o1")),
        observation(id="o1", status="corrected", value=None, dataAbsentReason=concept("error")),
        observation(id="o1", status="amended", focus=[{"display": "Fetus"}]),
    ],
)
def test_every_route_retracts_a_result(later):
    other = observation(id="o2", value=70, effectiveDateTime=iso("0900"))
    assert send(observation(id="o1", value=180), other, later).chart == [("HR", 70)]


def test_a_preliminary_value_goes_when_the_final_result_has_none_and_can_be_given_again():
    absent = observation(id="o1", value=None, dataAbsentReason=concept("error"))
    feed = send(observation(id="o1", status="preliminary"), absent)
    assert feed.chart == []
    assert feed.send(observation(id="o1", status="amended", value=90)).chart == [("HR", 90)]


def test_an_update_replaces_a_result_even_at_another_time():
    feed = send(observation(id="o1", value=180))
    feed.send(observation(id="o1", value=80, effectiveDateTime=iso("0900")), method="PUT")
    feed.send(observation(id="o1", value=81, effectiveDateTime=iso("0900")), method="PUT")
    assert feed.chart == [("HR", 81)]


def test_a_result_moved_to_another_patient_leaves_the_first():
    other = {"subject": {"reference": "Patient/p2"}, "encounter": {"reference": "Encounter/e2"}}
    feed = send(observation(id="o1"), observation(id="o1", status="amended", **other))
    assert feed.charts == {"Encounter/e2": [("HR", 80)]}


def test_bundle_references_resolve_in_any_order():
    subject, visit = {"reference": "urn:uuid:1"}, {"reference": "urn:uuid:2"}
    number = [{"system": "urn:oid:1.2.3", "value": "V1"}]
    entries = [
        {"fullUrl": "urn:uuid:1", "resource": PATIENT},
        {"fullUrl": "urn:uuid:2", "resource": encounter(subject=subject, identifier=number)},
        {"resource": observation(subject=subject, encounter=visit)},
    ]
    for order in itertools.permutations(entries):
        feed = send(bundle(*order))
        assert feed.charts == {"1.2.3|V1": [("HR", 80)]}
        assert (feed.state("1.2.3|V1").age, feed.state("1.2.3|V1").sex) == (75, "male")


@pytest.mark.parametrize(
    "reference",
    [
        {"reference": "Encounter/e1/_history/3"},
        {"reference": "https://ehr.example/fhir/Encounter/e1"},
        {"reference": "Encounter?identifier=urn:oid:1.2.3%7CV1"},
        {"identifier": {"system": "urn:oid:1.2.3", "value": "V1"}},
    ],
)
def test_every_form_of_reference_reaches_the_encounter(reference):
    visit = encounter(identifier=[{"system": "urn:oid:1.2.3", "value": "V1"}])
    feed = send(visit, observation(encounter=reference, subject=None))
    assert feed.charts == {"1.2.3|V1": [("HR", 80)]}


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (observation(subject={"reference": "urn:uuid:9"}, encounter=None), "no_subject"),
        (observation(subject={"reference": "Practitioner/1"}, encounter=None), "no_subject"),
        (observation(effectiveDateTime=None), "no_time"),
        (observation(effectiveDateTime="2026-03-10"), "no_time_zone"),
        (observation(valueQuantity=[1]), "bad_field"),
        (observation(status="done"), "bad_status"),
        ({"resource": 7}, "not_fhir"),
        (observation(resourceType="observation"), "not_fhir"),
    ],
)
def test_one_bad_entry_costs_only_itself(bad, reason):
    feed = send(bundle(bad, observation(value=99)))
    assert feed.values == [("HR", 99)]
    lost = [(issue.reason, issue.where) for issue in feed.issues if issue.severity == "lost"]
    assert lost == [(reason, ".entry[0]")]


def test_a_contained_result_takes_its_subject_and_time_from_its_report():
    inner = observation(id="a", subject=None, encounter=None, effectiveDateTime=None)
    feed = send(report("#a", contained=[inner], effectiveDateTime=iso("0715")))
    assert (feed.charts, feed.results[0]["time"]) == ({"Encounter/e1": [("HR", 80)]}, iso("0715"))


def test_a_panel_that_holds_itself_is_still_read():
    assert send(bundle(observation(id="a", hasMember=[{"reference": "Observation/a"}]))).values


def test_bundles_nested_too_deeply_are_refused():
    nested = observation()
    for _ in range(20):
        nested = bundle(nested)
    assert send(nested).reasons == ["too_deep"]


def test_an_encounter_goes_through_its_statuses():
    def place(ward, bed, clock):
        return [
            {
                "location": {"display": name},
                "physicalType": concept(kind),
                "period": {"start": iso(clock)},
            }
            for name, kind in [(ward, "wa"), (bed, "bd")]
        ]

    feed = send(encounter(status="planned"))
    assert not feed.events
    steps = [
        (encounter(location=place("ED", "1", "0800")), ("active", "ED", "1")),
        (encounter(location=place("ICU", "4", "0900")), ("active", "ICU", "4")),
        (encounter(status="finished", end="1500"), ("discharged", "ICU", "4")),
        (encounter(), ("active", "ICU", "4")),
        (encounter(status="finished", end="1400"), ("discharged", "ICU", "4")),
        (encounter(status="entered-in-error"), ("cancelled", "ICU", "4")),
    ]
    for resource, expected in steps:
        standing = feed.send(resource).state("Encounter/e1")
        assert (standing.status, standing.ward, standing.bed) == expected


def test_an_older_version_of_an_encounter_does_not_reopen_it():
    finished = encounter(status="finished", end="1500", meta={"lastUpdated": iso("1500")})
    feed = send(finished, encounter(meta={"lastUpdated": iso("0900")}))
    assert feed.state("Encounter/e1").status == "discharged"


def test_a_patient_who_arrives_after_the_results_is_known_to_be_a_child():
    feed = send(observation(), PATIENT | {"birthDate": "2019-01-01"})
    assert feed.state("Encounter/e1").is_child


@pytest.mark.parametrize(("kind", "stays"), [("replaces", 1), ("replaced-by", 1), ("seealso", 2)])
def test_only_a_replacing_link_merges_patients(kind, stays):
    other = {"reference": "Patient/p2"}
    feed = send(encounter(), encounter("e2", subject=other))
    assert len(feed.send(PATIENT | {"link": [{"type": kind, "other": other}]}).stays()) == stays


def test_a_bundle_of_too_many_entries_is_refused():
    with pytest.raises(UnusableError, match=str(MAX_ENTRIES)):
        send(bundle(*[observation()] * (MAX_ENTRIES + 1)))


@pytest.mark.parametrize("status", ["final", "amended"])
@pytest.mark.parametrize("field", ["issued", "meta"])
def test_an_update_back_to_an_earlier_value_is_no_resend(status, field):
    def version(value, clock):
        time = iso(clock) if field == "issued" else {"lastUpdated": iso(clock)}
        return observation(id="o1", value=value, status=status, **{field: time})

    versions = [version(130, "1030"), version(80, "1040"), version(130, "1050")]
    assert send().send(*versions, method="PUT").chart == [("HR", 130)]
    assert send().send(*versions, versions[1], method="PUT").chart == [("HR", 130)]


def test_an_overtaken_version_does_not_move_a_result_back_to_the_wrong_patient():
    other = {"subject": {"reference": "Patient/p2"}, "encounter": {"reference": "Encounter/e2"}}
    wrong = observation(id="o1", status="amended", issued=iso("1030"))
    right = observation(id="o1", status="amended", issued=iso("1040"), **other)
    assert send(wrong, right, wrong).charts == {"Encounter/e2": [("HR", 80)]}


def notification(kind, *entries):
    status = {"resourceType": "Parameters", "parameter": [{"name": "type", "valueCode": kind}]}
    return {"resourceType": "Bundle", "type": "history", "entry": [{"resource": status}, *entries]}


@pytest.mark.parametrize(
    ("resource", "lost"),
    [
        (notification("event-notification", {"fullUrl": "https://ehr.example/Observation/1"}), 1),
        (notification("event-notification", {"request": {"url": "Encounter/1"}}), 1),
        (notification("event-notification"), 1),
        (bundle({"resourceType": "SubscriptionStatus", "type": "event-notification"}), 1),
        (bundle({"request": {"method": "DELETE", "url": "Patient/p1"}}), 1),
        (bundle({"request": {"method": "DELETE", "url": "Observation?identifier=7"}}), 1),
        (notification("event-notification", {"resource": observation()}), 0),
        (notification("event-notification", {"fullUrl": "https://ehr.example/Task/1"}), 0),
        (notification("heartbeat"), 0),
    ],
)
def test_what_was_announced_or_asked_and_cannot_be_done_counts_as_lost(resource, lost):
    assert [issue.severity for issue in send(resource).issues].count("lost") == lost
