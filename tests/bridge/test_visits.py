"""Where a patient is: the care setting, the ward and the bed."""

import pytest
from pydantic import ValidationError

from tests.bridge.feeds import (
    HR,
    adt,
    at,
    concept,
    encounter,
    iso,
    msh,
    obx,
    oru,
    pid,
    pv1,
    segment,
    send,
)

V2 = "V2^^^HOSP"
ARRIVAL = adt("A04", "0800", setting="E", f44=at("0800"))


def pulse(clock, patient_class=""):
    return oru(obx(HR, 80), time=at(clock)).replace("PV1||", f"PV1||{patient_class}")


def setting(feed):
    ((state, _),) = feed.stays().values()
    return state.setting


def sent(feed):
    return [event["setting"] for event in feed.events if "setting" in event]


@pytest.mark.parametrize(
    "messages",
    [
        [ARRIVAL, pulse("0900")],
        [pulse("0900", "E")],
        [encounter(setting="EMER")],
        [ARRIVAL, pulse("0900"), pulse("0830", "I")],
    ],
)
def test_an_emergency_visit_has_that_setting(messages):
    assert setting(send(*messages)) == "emergency"


@pytest.mark.parametrize(
    "admission",
    [
        [adt("A06", "1200")],
        [adt("A08", "1200", setting="O")],
        [adt("A01", "1200", f44=at("0800"))],
        [adt("A01", "1200", visit=V2, f44=at("0900"))],
        [adt("A01", "1200", visit=V2), adt("A03", "1230", setting="E")],
        [adt("A03", "1130", setting="E"), adt("A01", "1200", visit=V2)],
        [adt("A06", "1200"), adt("A08", "0900", setting="E"), ARRIVAL],
        [pulse("1200", "I")],
    ],
)
def test_an_admission_ends_it_once_however_it_is_dated(admission):
    feed = send(ARRIVAL, pulse("1100"), *admission, pulse("1130", "E"), pulse("1300"))
    feed.send(adt("A02", "1400", place="ICU"))
    assert (setting(feed), sent(feed).count("ward"), sent(feed)[-1]) == ("ward", 1, "ward")


CLINIC = adt("A04", "0800", setting="O")


@pytest.mark.parametrize(
    ("messages", "outpatient"),
    [
        ([CLINIC, pulse("0900")], True),
        ([pulse("0900", "O")], True),
        ([encounter(setting="AMB")], True),
        ([adt("A01", "0800"), adt("A07", "0900", setting="O")], True),
        ([adt("A04", "0800", setting="O", place="ED^^4")], False),
        ([encounter(setting="LOCAL7")], False),
        ([adt("A04", "0800", setting="U")], False),
        ([adt("A01", "0800"), pulse("0900", "O")], False),
        ([CLINIC, pulse("0900", "I")], False),
        ([CLINIC, pulse("0700", "E")], False),
        ([CLINIC, adt("A06", "0900")], False),
        ([CLINIC, adt("A06", "0900", visit=V2)], False),
        ([CLINIC, adt("A08", "1000", setting="O"), adt("A01", "1100", f44=at("0900"))], False),
        ([ARRIVAL, adt("A08", "0900", setting="O"), adt("A02", "1000", setting="O")], False),
        ([encounter(setting="AMB"), encounter(setting="IMP")], False),
    ],
)
def test_only_a_visit_that_is_known_to_be_an_outpatient_one_is_marked(messages, outpatient):
    ((state, _),) = send(*messages).stays().values()
    assert bool(state.outpatient) == outpatient


def test_a_result_with_a_mistyped_year_does_not_put_off_the_end_of_it():
    feed = send(ARRIVAL, oru(obx(HR, 80), time="20360310100000+0000"), adt("A06", "1200"))
    assert (feed.events[-1]["setting"], feed.events[-1]["time"]) == ("ward", iso("1200"))


def test_an_inpatient_is_given_no_setting_that_could_overrule_intensive_care():
    assert sent(send(adt("A01", "0800"), pulse("0900", "I"), adt("A02", "1000"))) == []


def epic(name, patient_class, start):
    own = {"system": "urn:oid:1.2.3", "code": "3", "display": "Admission"}
    types = [{"text": patient_class}, {"text": "Hospital Encounter"}, {"text": "Emergency"}]
    return encounter(name, start=start, type=types) | {"class": own}


def test_a_vendors_own_class_still_joins_an_emergency_visit_to_its_admission():
    feed = send(epic("e1", "Emergency", "0800"))
    assert setting(feed) == "emergency"
    assert setting(feed.send(epic("e2", "Inpatient", "1200"))) == "ward"


def test_the_site_file_names_local_classes():
    assert send(encounter(setting="LOCAL7")).reasons == ["unknown_class"]
    site = {"feed": {"patient_classes": {"NOT": "emergency"}}}
    assert setting(send(encounter(setting="not"), **site)) == "emergency"
    assert setting(send(adt("A04", "0800", setting="NOT"), **site)) == "emergency"


@pytest.mark.parametrize(("modes", "charted"), [("A", [1]), ("HH", [1]), ("AF", [0]), ("U", [])])
def test_the_mode_of_arrival_is_read_and_can_be_put_right(modes, charted):
    messages = [
        adt(event, clock, segment("PV2", f38=mode), setting="E", f44=at("0800"))
        for mode, event, clock in zip(modes, ("A04", "A08"), ("0805", "0900"), strict=False)
    ]
    assert send(*messages).chart == [("Ambulance", value) for value in charted]


def test_the_site_file_says_where_ward_bed_and_class_are():
    positions = {"ward": "ZLO-2.2", "room": "", "bed": "PV1-3.1", "patient_class": "PV1-18"}
    message = adt("A01", "0800", "ZLO|1|x^Resus", place="4^9^9", f18="ED")
    state = send(message, feed=positions).state()
    assert (state.ward, state.bed, state.setting) == ("Resus", "4", "emergency")
    with pytest.raises(ValidationError, match="like PV1-3"):
        send(feed={"ward": "third"})


def place(name, kind=None, start=None):
    typed = {"physicalType": concept(kind)} if kind else {}
    return (
        {"location": {"display": name}}
        | typed
        | ({"period": {"start": iso(start)}} if start else {})
    )


@pytest.mark.parametrize(
    ("places", "parts", "expected"),
    [
        (["EAST 2", "ST ANNE", place("21", "ro"), place("21 / 21-B", "bd")], [], "EAST 2|21-B"),
        (
            ["Lakeside Medical Center", "EAST 2", place("2", "ro"), place("21", "bd")],
            [],
            "EAST 2|2-21",
        ),
        ([place("ICU", start="1000"), place("ED", start="0800")], [], "ICU|None"),
        (["Lakeside, Tower, 3N, 304, A"], [], "3N|304-A"),
        (["Lakeside, Tower, 3N, 304"], [], "3N|304"),
        (["Lakeside, Tower, 3N"], [], "3N|None"),
        (["Lakeside, ICU, 12, B"], [], "ICU|12-B"),
        (["Ward 5, Bed 3"], [], "Ward 5|Bed 3"),
        (["General Hospital, 5W"], [], "5W|None"),
        (["General Hospital, Main Building, 5, 512"], [], "5|512"),
        ([place("Lakeside, Tower, 3N, 304, A", "bd")], [], "3N|304-A"),
        (["Lakeside Hospital", "Lakeside Hospital ICU"], [], "Lakeside Hospital ICU|None"),
        (
            [place("ED", start="0800"), place("4", "bd", "0800"), place("3N", start="1000")],
            [],
            "3N|None",
        ),
        (["3N / 304 / A"], ["ward", "room", "bed"], "3N|304-A"),
        (["Medicine, Acute"], [], "Medicine, Acute|None"),
        (["B, Oak, Lakeside"], ["bed", "ward"], "Oak|B"),
    ],
)
def test_an_encounters_locations_give_a_ward_and_a_bed(places, parts, expected):
    listed = [place(each) if isinstance(each, str) else each for each in places]
    state = send(encounter(location=listed), feed={"location_parts": parts}).state("Encounter/e1")
    assert f"{state.ward}|{state.bed}" == expected


OLD_AND_NEW = [adt("A01", "0100"), adt("A03", "0200"), adt("A01", "0800", visit=V2)]


@pytest.mark.parametrize("event", ["A45", "A44", "A40"])
@pytest.mark.parametrize("step", [1, -1])
def test_each_mrg_goes_with_its_own_pv1(event, step):
    pairs = [[f"MRG|P1^^^HOSP||||{v}", pv1(v)][::step] for v in ("V1^^^HOSP", V2)]
    move = "\r".join([msh(f"ADT^{event}"), pid("P2^^^HOSP^MR"), *pairs[0], *pairs[1]])
    states = [state for state, _ in send(*OLD_AND_NEW, move).stays().values()]
    assert [(state.status, state.patient_id) for state in states] == [
        ("discharged", "HOSP|P2"),
        ("active", "HOSP|P2"),
    ]


def test_a_visit_can_be_moved_with_no_pv1():
    move = "\r".join([msh("ADT^A45"), pid("P2^^^HOSP^MR"), f"MRG|P1^^^HOSP||||{V2}"])
    states = [state for state, _ in send(*OLD_AND_NEW, move).stays().values()]
    assert [state.patient_id for state in states] == ["HOSP|P1", "HOSP|P2"]


def test_a_live_visit_merged_into_one_that_ended_before_it_is_not_silenced():
    feed = send(*OLD_AND_NEW, adt("A42", "1200", f"MRG|||||{V2}"))
    assert [state.status for state, _ in feed.stays().values()] == ["active"]
