from datetime import UTC, datetime

import hl7
import pytest

from bridge.hl7.ack import acknowledge
from bridge.hl7.message import MAX_SEGMENTS
from chart.errors import ParseIssue, UnusableError
from tests.bridge.feeds import (
    HR,
    LACTATE,
    TEMP,
    Feed,
    adt,
    at,
    iso,
    msh,
    obx,
    orm,
    oru,
    pid,
    pv1,
    segment,
    send,
)

CREATININE, PRESSURE = "2160-0^^LN", "85354-9^^LN"
VITALS = oru(obx(HR, 118, "/min"), "NTE|1||a note", obx(TEMP, 102.2, "[degF]"))


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n", "\r\r", "\n\n", "\r\n\r\n", " \r"])
def test_any_line_end_gives_the_same_values(end):
    assert send(VITALS.replace("\r", end) + end).values == [("HR", 118), ("Temp", 39)]


def test_a_line_feed_inside_a_field_does_not_end_its_segment():
    message = oru(obx(HR, 118, "/min", f7="see\nbelow", status="W"), obx(TEMP, 38, "Cel"))
    assert send(message).chart == [("Temp", 38)]


@pytest.mark.parametrize("delimiters", ["#$*@%", "|~^\\&"])
def test_a_message_may_choose_its_delimiters(delimiters):
    message = VITALS.translate(str.maketrans("|^~\\&", delimiters))
    assert send(message).events == send(VITALS).events


@pytest.mark.parametrize("version", ["2.3", "2.3.1", "2.4", "2.5.1", "2.6", "2.7", "2.8.2"])
def test_every_version_is_read_and_answered_in_kind(version):
    message = oru(obx(HR, 80, "/min"), version=version)
    message = message.replace("\\&", "\\&#") if version >= "2.7" else message
    assert send(message).values == [("HR", 80)]
    problem = ParseIssue("lost", "no_unit", "a|b^c", "", "OBX 2")
    ack = hl7.parse(acknowledge(message.encode(), "AE", [problem]).decode())
    assert (ack["MSH.F12"], ack["MSH.F5"], ack["MSA.F2"]) == (version, "APP", "C1")
    assert (ack["MSA.F1"], ack["MSA.F3"]) == ("AE", "OBX 2: a|b^c")


@pytest.mark.parametrize(
    ("declared", "codec", "site"),
    [
        ("UNICODE UTF-8", "utf-8", {}),
        ("8859/1", "latin-1", {}),
        ("", "utf-8", {}),
        ("", "cp1252", {"feed": {"encoding": "cp1252"}}),
    ],
)
def test_micromoles_survive_each_character_set(declared, codec, site):
    message = oru(obx(CREATININE, 177, "µmol/L"), charset=declared)
    assert send(message.encode(codec), **site).values == [("Creatinine", 2)]


def test_an_undecodable_byte_spoils_only_its_own_field():
    message = oru(obx(CREATININE, 1, "µmol/L"), obx(HR, 80, "/min")).replace("Flo", "Zoë")
    feed = send(message.encode("latin-1"))
    assert feed.values == [("HR", 80)]
    assert feed.reasons == ["bad_encoding", "unknown_unit"]


def test_escapes_are_undone_in_a_ward_name():
    feed = send(adt("A01", "0800", place="A\\T\\E \\X4e\\orth^^<b>\\F\\1"))
    assert (feed.state().ward, feed.state().bed) == ("A&E North", "<b>|1")


@pytest.mark.parametrize(
    ("field", "sent", "zone", "expected"),
    [
        ("202603101000-0500", "202603101200+0100", "Asia/Tokyo", "2026-03-10T15:00:00Z"),
        ("202603101000", "202603101200+0100", "Asia/Tokyo", "2026-03-10T09:00:00Z"),
        ("202603101000", "202603101200", "Asia/Tokyo", "2026-03-10T01:00:00Z"),
        ("2026-03-10T10:00:05.25+02:00", "", None, "2026-03-10T08:00:05.250000Z"),
        ("202603092400+0000", "", None, "2026-03-10T00:00:00Z"),
        # Drawn before the clocks went forward, and sent after.
        ("202603080130", "202603080330-0400", "America/New_York", "2026-03-08T06:30:00Z"),
    ],
)
def test_a_time_takes_its_own_offset_then_the_headers_then_the_zone(field, sent, zone, expected):
    feed = send(oru(obx(HR, 80, time=field), sent=sent), time_zone=zone)
    assert feed.results[0]["time"] == expected


@pytest.mark.parametrize(("received", "hour"), [((0, 40), "00"), ((1, 40), "01"), ((9, 0), "01")])
def test_in_the_repeated_hour_the_latest_past_instant_is_taken_and_flagged(received, hour):
    feed = Feed(datetime(2026, 10, 25, *received, tzinfo=UTC), time_zone="Europe/London")
    feed.send(oru(obx(HR, 80), time="202610250130", sent="202610250131"))
    assert feed.results[0]["time"] == f"2026-10-25T{hour}:30:00Z"
    assert feed.reasons == ["clock_change"]


def test_a_time_with_no_offset_anywhere_is_refused_with_the_setting_to_add():
    feed = send(oru(obx(HR, 80), time="202603101000", sent="202603101200"))
    assert not feed.events
    assert "time_zone" in feed.issues[0].detail


@pytest.mark.parametrize("time", ["20261310100000+0000", "2026", "10/03/2026", "202603102561+0000"])
def test_a_malformed_time_costs_only_its_own_result(time):
    feed = send(oru(obx(HR, 80, time=time), obx(TEMP, 37, "Cel")))
    assert (feed.values, feed.reasons) == ([("Temp", 37)], ["bad_time"])


@pytest.mark.parametrize(
    ("kind", "text", "value", "comparator"),
    [
        ("SN", "<^0.5", 0.5, "<"),
        ("SN", ">=^15", 15, ">="),
        ("SN", "=^2.1", 2.1, None),
        ("SN", "^2.1", 2.1, None),
        ("ST", ">15", 15, ">"),
        ("ST", "< 0.5", 0.5, "<"),
        ("NM", "+004.50", 4.5, None),
        ("NM", " .9 ", 0.9, None),
    ],
)
def test_a_number_keeps_its_bound_and_comparator(kind, text, value, comparator):
    (seen,) = send(oru(obx(LACTATE, text, "mmol/L", kind=kind))).observations
    assert (seen["value"], seen.get("comparator")) == (value, comparator)


@pytest.mark.parametrize(
    "text", ["<>^2", "^1^-^2", "^1^:^2", "^2^+", "NaN", "inf", "1,5", "1_0", "2~3"]
)
def test_what_is_not_one_number_is_no_value(text):
    feed = send(oru(obx(LACTATE, text, "mmol/L", kind="SN")))
    assert (feed.values, feed.reasons) == ([], ["bad_value"])


def lactate(value, status, clock="1000", **more):
    return oru(obx(LACTATE, value, "mmol/L", status, at(clock)), **more)


@pytest.mark.parametrize(
    ("later", "charted"),
    [
        ([lactate(3, "F")], [3]),
        ([lactate(3, "F", "1020")], [3]),
        ([lactate(3, "F", "1020"), lactate(2, "P")], [3]),
        ([lactate(3, "C"), lactate(2, "P")], [3]),
        ([lactate(3, "C"), lactate(4, "C"), lactate(3, "C")], [4]),
        ([lactate("", "D")], []),
        ([lactate(2, "W"), lactate(2, "P")], []),
        ([lactate("haemolysed", "C")], []),
        ([lactate("haemolysed", "C"), lactate(5, "C")], [5]),
        ([lactate("", "U"), lactate(9, "I"), lactate("", "X", order="F2")], [2]),
        ([lactate("mislabelled", "X")], []),
        ([lactate(3, "F"), lactate("", "X", "1020")], []),
        ([lactate("", "X"), lactate(2, "P")], []),
        ([lactate("", "X"), lactate(4, "F")], [4]),
        ([lactate("", "X"), lactate(4, "F", sent=at("1300")), lactate("", "X")], [4]),
        ([lactate("", "X", sent=at("1300")), lactate(2, "F")], []),
        ([oru().replace("OBR|", "ORC|OC\rOBR|")], []),
        ([lactate("Cancelled", "F")], []),
        ([lactate("", "N")], []),
        ([lactate(3, "F"), lactate("See note", "F")], [3]),
        ([orm("", control="OC", order="F1", clock="1300")], []),
        ([lactate(3, "F"), orm(LACTATE, control="CA", order="F1", clock="1300")], [3]),
        ([oru() + "|" * 18 + "X"], []),
        ([lactate(3, "F", "1100", order="F2"), lactate("", "D", order="F2")], [2]),
    ],
)
def test_later_statuses_replace_or_retract_a_result(later, charted):
    assert send(lactate(2, "P"), *later).chart == [("Lactate", value) for value in charted]


def test_a_monitor_that_keeps_one_order_number_loses_only_the_deleted_reading():
    def pulse(value, clock, status="R"):
        return oru(obx("147842^^MDC", value, "264864^^MDC", status, at(clock)))

    feed = send(pulse(80, "1000"), pulse(190, "1001"), pulse("", "1001", "D"), pulse(82, "1002"))
    assert feed.chart == [("HR", 80), ("HR", 82)]


def test_a_deleted_flowsheet_reading_can_be_entered_anew():
    messages = [oru(obx(HR, v, status=s), order="") for v, s in [(180, "F"), (180, "D"), (80, "F")]]
    assert send(*messages).chart == [("HR", 80)]


@pytest.mark.parametrize("flag", ["QUES", "H~TEST", "DEMO", "CAL^^HL70078"])
def test_a_value_that_its_monitor_doubts_is_left_out(flag):
    feed = send(oru(obx(HR, 80, status="R", f8=flag), obx(TEMP, 39, "Cel", f8="H")))
    assert (feed.values, feed.reasons) == ([("Temp", 39)], ["flagged"])


@pytest.mark.parametrize(
    ("code", "value", "unit", "expected", "reasons"),
    [
        ("14118-4", 4, "mmol/L", ("Lactate", 4), ["unit_mismatch"]),
        ("2524-7", 36, "mg/dL", ("Lactate", 4), ["unit_mismatch"]),
        ("6690-2", 14.2, "K/uL", ("WBC", 14.2), []),
        ("6690-2", 14.2, "10^9/L", ("WBC", 14.2), []),
        ("6690-2", 14.2, "10\\S\\3/uL", ("WBC", 14.2), []),
        ("9279-1", 22, "{resp}/min", ("Resp", 22), []),
        ("8867-4", 80, "BPMX^/min^L", ("HR", 80), []),
        ("3091-6", 42.8, "mg/dL", ("BUN", 20), []),
        ("3091-6", 5, "mmol/L", ("BUN", 14), ["unit_mismatch"]),
        ("3150-0", 40, "", ("FiO2", 0.4), []),
        ("3150-0", 0.4, "", ("FiO2", 0.4), []),
        ("3151-8", 4, "L/min", ("O2Flow", 4), []),
        ("67775-7", "Alert", "", ("AVPU", 0), []),
        ("67775-7", "X1^Responds to pain^L", "", ("AVPU", 3), []),
    ],
)
def test_the_unit_decides_the_conversion(code, value, unit, expected, reasons):
    feed = send(oru(obx(f"{code}^^LN", value, unit)))
    assert (feed.values, feed.reasons) == ([expected], reasons)


@pytest.mark.parametrize(
    ("code", "value", "unit", "reason"),
    [
        ("2160-0", 30, "", "no_unit"),
        ("8310-5", 98.6, "Cel", "out_of_range"),
        ("8310-5", 37, "[degF]", "out_of_range"),
        ("3150-0", 1, "%", "out_of_range"),
        ("3150-0", 4, "", "out_of_range"),
        ("3150-0", 4, "L/min", "unknown_unit"),
        ("8867-4", "120/80", "", "bad_value"),
        ("67775-7", "asleep", "", "bad_value"),
        ("2756-5", 7.0, "[pH]", "other_measurement"),
        ("8440-0", 25, "mm[Hg]", "other_measurement"),
    ],
)
def test_a_doubtful_value_is_counted_and_never_guessed(code, value, unit, reason):
    feed = send(oru(obx(f"{code}^^LN", value, unit)))
    assert (feed.values, feed.reasons) == ([], [reason])


def test_the_site_gives_codes_default_units_and_spellings():
    feed = send(
        oru(obx("CR^^L", 177), obx("T^^L", 102.2), obx("L1^^L^2524-7^^LN", 4, "mM"), obx(HR, 80)),
        codes={"cr": "creatinine", "L|T": {"variable": "Temp", "unit": "F"}, "8867-4": "ignore"},
        default_units={"Creatinine": "umol/L"},
        unit_spellings={"mM": "mmol/L"},
    )
    assert feed.values == [("Creatinine", 2), ("Temp", 39), ("Lactate", 4)]


def test_a_standard_number_under_another_system_is_not_that_code():
    assert send(oru(obx("8867-4^^LOCAL", 80), obx("HR^Pulse^L", 80))).values == []


def test_a_temperature_is_repaired_only_on_request_and_flagged():
    feed = send(oru(obx(TEMP, 102.2, "Cel")), feed={"repair_temperatures": True})
    assert (feed.values, feed.reasons) == ([("Temp", 39)], ["repaired"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("120/80", [("SBP", 120), ("DBP", 80)]),
        ("^120^/^80", [("SBP", 120), ("DBP", 80)]),
        ("90 / 50 (63)", [("SBP", 90), ("DBP", 50), ("MAP", 63)]),
        ("84/", [("SBP", 84)]),
        ("/40", [("DBP", 40)]),
        ("80/120", []),
        ("120", []),
    ],
)
def test_a_blood_pressure_is_split(text, expected):
    assert send(oru(obx(PRESSURE, text, "mm[Hg]", kind="SN"))).values == expected


def test_coma_parts_add_up_only_when_all_share_a_time():
    eye, verbal = obx("9267-6^^LN", 3), obx("9270-0^^LN", 4)
    assert send(oru(eye, verbal, obx("9268-4^^LN", 6))).values == [("GCS", 13)]
    assert send(oru(eye, verbal, obx("9268-4^^LN", 6, time=at("1100")))).values == []


def test_a_blood_gas_gives_arterial_saturation_and_no_bedside_temperature():
    saturation, temperature = obx("2708-6^^LN", 91, "%"), obx(TEMP, 37, "Cel")
    gas = [obx("11557-6^^LN", 5, "kPa"), saturation, temperature]
    assert send(oru(*gas, "SPM|1|||BLDA")).values == [("PaCO2", 37.5), ("SaO2", 91)]
    assert send(oru(*gas, "SPM|1|||BLDV")).values == []
    assert send(oru(*gas, obx(HR, 80))).values == [("O2Sat", 91), ("Temp", 37), ("HR", 80)]


def test_each_specimen_of_an_oul_message_has_its_own_kind_and_time():
    glucose = obx("2345-7^^LN", 90, "mg/dL")
    blood, urine = segment("SPM", f4="SER", f17=at("0700")), segment("SPM", f4="UR")
    lines = [msh("OUL^R22"), pid(), pv1(), blood, "OBR|1||F1", "ORC|SC", glucose]
    feed = send("\r".join([*lines, urine, "OBR|2||F2", glucose]))
    assert [(event["time"], len(event["observations"])) for event in feed.results] == [
        (iso("0700"), 1)
    ]


def test_two_patients_in_one_message_keep_their_own_results():
    second = [pid("P2^^^HOSP"), pv1("V2^^^HOSP"), segment("OBR", f7=at("1000")), obx(HR, 130)]
    assert send(oru(obx(HR, 70), *second)).charts == {
        "HOSP|V1": [("HR", 70)],
        "HOSP|V2": [("HR", 130)],
    }


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("hello", "not_hl7"),
        (msh(""), "no_type"),
        (msh("ORU^R01", charset="KLINGON"), "bad_encoding"),
        (f"{VITALS}\r{VITALS}", "batch"),
        (VITALS + "\rNTE|1" * MAX_SEGMENTS, "too_large"),
        (VITALS.replace("|P|2.5", "|T|2.5"), "unsupported_processing"),
    ],
    ids=lambda value: value[:12],
)
def test_a_message_that_cannot_be_used_is_refused_with_its_cause(message, reason):
    with pytest.raises(UnusableError) as refusal:
        send(message, feed={"production_only": True})
    assert refusal.value.reason == reason


@pytest.mark.parametrize("kind", ["RGV^O15", "VXU^V04", "RDE^O11", "MDM^T02", "SIU^S12"])
def test_a_type_that_is_not_wanted_is_counted_and_not_refused(kind):
    feed = send("\r".join([msh(kind), pid(), pv1(), obx(HR, 80)]))
    assert (feed.events, [(i.severity, i.item) for i in feed.issues]) == (
        [],
        [("skipped", kind[:3])],
    )


def test_a_test_that_is_cancelled_before_any_result_says_nothing():
    assert send(lactate("", "X")).events == []


def test_a_cancelled_preliminary_vital_sign_goes_and_its_neighbours_stay():
    first = oru(obx(HR, 180, status="P"), obx(TEMP, 39, "Cel", "P"))
    assert send(first, oru(obx(HR, "", status="X"))).chart == [("Temp", 39)]


@pytest.mark.parametrize(
    ("where", "status"), [("MSH", "C"), ("OBR", "C"), ("OBX", "C"), ("OBR", "F"), ("OBX", "F")]
)
def test_a_correction_back_to_an_earlier_value_is_no_resend(where, status):
    def version(value, clock):
        times = {where: at(clock)}
        order = segment("OBR", f3="F1", f7=at("1000"), f22=times.get("OBR", ""))
        result = obx(LACTATE, value, "mmol/L", status, f19=times.get("OBX", ""))
        return oru(order, result, sent=times.get("MSH"))

    versions = [version(6, "1030"), version(1.5, "1040"), version(6, "1050")]
    assert send(*versions).chart == [("Lactate", 6)]
    assert send(*versions, versions[1]).chart == [("Lactate", 6)]


def monitor(path, code="69965", value="", clock=None, **more):
    time = at(clock) if clock else ""
    return obx(f"{code}^^MDC", value, "", "R" if value else "X", time, f4=path, **more)


@pytest.mark.parametrize(
    ("segments", "clocks"),
    [
        ([monitor("1.0.1", clock="0600"), monitor("1.0.1.1", 150021, 120)], ["0600"]),
        ([monitor("1.0.0.0", clock="0700"), monitor("1.2.1.4", 150021, 120)], ["0700"]),
        ([monitor("1.0.1", clock="0600"), monitor("1.0.10.1", 150021, 120)], ["1000"]),
        ([monitor("1.0.1", clock="0600"), monitor("1.0.1.1", 150021, 120, "0800")], ["0800"]),
        ([monitor("1.1.1.1", 150021, 120), monitor("1.1.1.0", clock="0600")], ["0600"]),
        (
            [
                monitor("1", clock="0900"),
                monitor("1.1.1.0", clock="0600"),
                monitor("1.1.1.1", 150021, 120),
                monitor("1.1.1.0", clock="0700"),
                monitor("1.1.1.1", 150021, 110),
                monitor("1.2.1.1", 147842, 80),
            ],
            ["0600", "0700", "0900"],
        ),
        ([monitor("1.1.0", f20="^Pulmonary artery"), monitor("1.1.1", 150033, 42)], []),
    ],
)
def test_a_result_takes_the_time_and_site_of_its_nearest_heading(segments, clocks):
    assert [event["time"] for event in send(oru(*segments)).results] == [*map(iso, clocks)]
