"""Results that look like one of our variables, and those that are one under another code."""

import pytest

from tests.bridge.feeds import HR, TEMP, at, bundle, concept, observation, obx, oru, segment, send

MDC, SCT = "urn:iso:std:iso:11073:10101", "http://snomed.info/sct"
CREATININE = obx("2160-0^^LN", 2, "mg/dL")
GAS_CODES = {"pCO2": "PaCO2", "sO2": "SaO2", "GLU": "Glucose"}


def coded(*codes, **fields):
    """LOINC codes have a hyphen, MDC's six digits, and SNOMED CT's more."""
    systems = (MDC if code.isdigit() and len(code) == 6 else None for code in codes)
    return {
        "coding": [concept(c, s)["coding"][0] for c, s in zip(codes, systems, strict=True)]
    } | fields


def with_code(code, value=None, unit=None, **fields):
    return observation(value=value, unit=unit, **fields) | {"code": code}


def pressure(whole, systolic, **fields):
    part = {"code": systolic, "valueQuantity": {"value": 42, "code": "mm[Hg]"}}
    return with_code(whole, component=[part], **fields)


@pytest.mark.parametrize(
    "resource",
    [
        pressure(coded("85354-9"), coded("8480-6", "8440-0")),
        pressure(coded("85354-9"), coded("150101", "8480-6")),
        pressure(coded("85354-9"), coded("8480-6", "8441-8")),
        pressure(coded("85354-9", "150044"), coded("8480-6")),
        pressure(coded("85354-9", text="Right ventricular pressure"), coded("8480-6")),
        pressure(coded("85354-9"), coded("8480-6"), bodySite=coded("81040000")),
        pressure(coded("85354-9"), coded("8480-6"), bodySite={"text": "Pulmonary artery"}),
        with_code(coded("8310-5", "60955-2"), 33, "Cel"),
        with_code(coded("8310-5", "364537001"), 33, "Cel"),
        with_code(coded("8310-5", "8329-5", "91371-5"), 33, "Cel"),
        with_code(coded("8310-5"), 33, "Cel", bodySite={"text": "Great toe"}),
        with_code(coded("8310-5"), 33, "Cel", bodySite={"text": "Sonde 2"}),
        with_code(coded("8867-4", "55283-6"), 150, "/min"),
        with_code(coded("8867-4", text="Fetal heart rate"), 150, "/min"),
        with_code(coded("8867-4", "9279-1"), 30, "/min"),
        with_code(coded("2708-6", "19224-5"), 65, "%"),
        with_code(coded("2160-0", "2161-8"), 30, "mg/dL"),
        with_code(coded("2160-0", text="Creatinine, urine"), 30, "mg/dL"),
        with_code(coded("8480-6", "250768007"), 40, "mm[Hg]"),
        with_code(coded("8480-6", text="PA Systolic"), 40, "mm[Hg]"),
        with_code(coded("8478-0", text="Zentralvenöser Druck"), 12, "mm[Hg]"),
        with_code(coded("8478-0", text="Intra-abdominal pressure"), 20, "mm[Hg]"),
        with_code(coded("8478-0", text="Left atrial pressure"), 20, "mm[Hg]"),
        with_code(coded("8480-6"), 40, "mm[Hg]", method={"text": "Swan-Ganz"}),
        with_code(coded("8310-5", text="Hauttemperatur"), 33, "Cel"),
        with_code(coded("8867-4", "11948-7"), 150, "/min"),
        with_code(coded("8867-4", text="Alarm limit, high"), 150, "/min"),
        with_code(coded("9279-1", text="Ventilator set rate"), 14, "/min"),
        with_code(coded("2019-8", text="pCO2, venous"), 55, "mm[Hg]"),
        observation(subject={"reference": "Device/pump"}),
        observation(extension=[{"url": "http://hl7.org/fhir/observation-focusCode"}]),
        observation(modifierExtension=[{"url": "https://ehr.example/not-measured"}]),
        observation("2160-0", 30, "mg/dL", specimen={"display": "Nephrostomy output"}),
        observation(focus=[{"reference": "RelatedPerson/twin"}]),
        observation(focus=[{"display": "Baby A"}]),
        observation("2160-0", 30, "mg/dL", specimen={"display": "Drain fluid"}),
        observation(
            "2160-0",
            30,
            "mg/dL",
            specimen={"reference": "#s"},
            contained=[{"resourceType": "Specimen", "id": "s", "type": {"text": "Punktat"}}],
        ),
    ],
)
def test_another_measurement_is_left_out_and_counted(resource):
    feed = send(resource)
    assert (feed.values, len(feed.issues)) == ([], 1)


@pytest.mark.parametrize(
    ("resource", "name"),
    [
        (pressure(coded("85354-9", "8716-3"), coded("8480-6", "150017", "271649006")), "SBP"),
        (pressure(coded("75367002"), coded("72313002"), bodySite=coded("368208006")), "SBP"),
        (pressure(coded("85354-9", text="PA"), coded("8480-6", text="PA systolique")), "SBP"),
        (with_code(coded("8310-5", "8334-5", text="Urinary bladder"), 39, "Cel"), "Temp"),
        (with_code(coded("8310-5", "703421000"), 39, "Cel", bodySite={"text": "Left ear"}), "Temp"),
        (with_code(coded("8867-4", "8716-3", "11328-2", text="Vital signs set"), 80), "HR"),
        (with_code(coded("150324", "2708-6", "59408-5"), 90, "%"), "O2Sat"),
        (observation(focus=[{"reference": "Patient/p1"}], bodySite=coded("11527006")), "HR"),
        (observation("2160-0", 2, "mg/dL", specimen={"display": "Specimen 24-117"}), "Creatinine"),
    ],
)
def test_further_codes_and_sites_that_agree_cost_nothing(resource, name):
    feed = send(resource)
    assert ([code for code, _ in feed.values], feed.issues) == ([name], [])


def test_mapping_a_generic_code_does_not_let_in_a_pulmonary_pressure():
    resource = pressure(coded("85354-9"), coded("150017", "8440-0"))
    assert send(resource, codes={"150017": "SBP"}).values == []


def test_the_members_of_a_fetal_panel_are_not_the_mothers():
    panel = observation("85353-1", None, hasMember=[{"reference": "Observation/a"}])
    assert not send(bundle(panel | {"focus": [{"display": "Fetus"}]}, observation(id="a"))).values


def gas(*more, source="", **site):
    results = [obx("pCO2^M", 8, "kPa"), obx("sO2^M", 58, "%"), obx("GLU^M", 90, "mg/dL")]
    message = oru(segment("OBR", f7=at("1000"), f15=source), *results, *more)
    return " ".join(code for code, _ in send(message, codes=GAS_CODES, **site).values)


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("", "PaCO2 SaO2 Glucose"),
        ("Arterial^^^^^^P", "PaCO2 SaO2 Glucose"),
        ("ART&Blut arteriell&L", "PaCO2 SaO2 Glucose"),
        ("Venous^^^^^^P", "Glucose"),
        ("MV^Mixed venous", "Glucose"),
        ("Vollblut ven\\XF6\\s", "Glucose"),
        ("BLD^^^Central line", "Glucose"),
        ("Cord blood arterial", ""),
        ("BLD^^^^^^Q", ""),
        ("Pleural fl.", ""),
        ("Z17", ""),
    ],
)
def test_a_specimen_is_known_by_its_code_or_its_words(source, read):
    assert gas(source=source) == read


@pytest.mark.parametrize(
    "stated",
    [
        segment("SPM", f4="BLD^Blood", f8="^Left cephalic vein"),
        segment("SPM", f4="X1^^L^122555007^^SCT"),
        obx("31208-2^Specimen source^LN", "Venous", kind="ST"),
        obx("TYPE^Sample type^L", "Capillary", kind="ST"),
    ],
)
def test_a_specimen_may_be_stated_in_other_segments(stated):
    assert gas(stated) == "Glucose"


@pytest.mark.parametrize(
    ("panel", "name", "read"),
    [
        ("Renal profile", "Creatinine", True),
        ("Urine chemistry", "Creatinine", False),
        ("", "Creatinine (pleural fluid)", False),
        ("Clearance, urine and serum", "Creatinine", True),
        ("Flu screen + UR", "Creatinine", True),
        ("Fluid therapy checks", "Creatinine", True),
    ],
)
def test_a_local_code_that_every_specimen_shares_goes_by_its_names(panel, name, read):
    message = oru(obx(f"CREA^{name}", 2, "mg/dL")).replace("F1|", f"F1|^{panel}")
    site = {"codes": {"CREA": "Creatinine"}, "specimens": {"Fluid therapy checks": "blood"}}
    assert bool(send(message, **site).values) == read


def test_the_site_file_settles_an_unknown_specimen_or_body_site():
    message = oru(CREATININE, obx(TEMP, 39, "Cel", f20="T2"), obx(HR, 80), "SPM|1|||Z17")
    feed = send(message)
    assert (feed.values, feed.reasons) == ([("HR", 80)], ["unknown_specimen", "unknown_body_site"])
    assert "Z17" in feed.issues[0].item
    assert len(send(message, specimens={"z17": "blood"}, body_sites={"T2": "body"}).values) == 3


@pytest.mark.parametrize("code", ["UCR^Urine creatinine^L^2160-0^^LN", "2160-0^^LN^2161-8^^LN"])
def test_the_other_triplet_can_rule_a_result_out(code):
    feed = send(oru(obx(code, 30, "mg/dL")))
    assert (feed.values, [issue.severity for issue in feed.issues]) == ([], ["skipped"])


@pytest.mark.parametrize(
    ("code", "value", "unit", "read"),
    [
        (150301, 82, 266016, ("SBP", 82)),
        (150302, 44, 266016, ("DBP", 44)),
        (150039, 8, 265987, ("MAP", 60)),
        (151728, 30, 266016, ("EtCO2", 30)),
        (147842, 130, 264672, ("HR", 130)),
        (150348, 39.5, 268192, ("Temp", 39.5)),
        (188496, 39.1, 268192, ("Temp", 39.1)),
        (150372, 100.4, 266560, ("Temp", 38)),
        (160184, 5, 266866, ("Glucose", 90)),
    ],
)
def test_a_monitors_codes_and_units_are_read(code, value, unit, read):
    assert send(oru(obx(f"{code}^^MDC", value, f"{unit}^^MDC", "R"))).values == [read]


@pytest.mark.parametrize(
    ("message", "read"),
    [
        (with_code(coded("1104441000000107"), valueCodeableConcept=coded("300202002")), "AVPU=2"),
        (with_code(coded("67775-7"), valueCodeableConcept=coded("LA9343-0")), "AVPU=4"),
        (with_code(coded("371825009")), "OnOxygen=1"),
        (with_code(coded("722742002")), "OnOxygen=0"),
        (with_code(coded("371825009"), valueBoolean=False), "OnOxygen=0"),
        (with_code(coded("371825009"), dataAbsentReason=concept("unknown")), ""),
        (with_code({"text": "Air or O2"}, valueCodeableConcept=coded("371825009")), "OnOxygen=1"),
        (with_code(coded("75636-1"), valueCodeableConcept=coded("LA21752-3")), "TriageLevel=2"),
        (oru(obx("O2^^L", "722742002^^SCT", kind="CWE")), "OnOxygen=0"),
        (oru(obx("371825009^^SCT", "")), ""),
        (oru(obx("67775-7^^LN", "1^Alert^L", kind="CWE")), "AVPU=0"),
        (oru(obx("67775-7^^LN", "X^^L^130987000^^SCT", kind="CWE")), "AVPU=1"),
        (oru(obx("75636-1^^LN", "2^Two^L", kind="CWE")), "TriageLevel=2"),
    ],
)
def test_coded_answers_need_no_text(message, read):
    assert " ".join(f"{code}={value:g}" for code, value in send(message).values) == read


SYSTOLIC = obx("8480-6^Systolic^LN", 42, "mm[Hg]")


@pytest.mark.parametrize(
    ("title", "result", "read"),
    [
        ("FM^Fetal monitoring", obx(HR, 150), False),
        ("CTG", obx("P^Pulse", 150), False),
        ("55283-6^^LN", obx(HR, 150), False),
        ("FM^Fetal monitoring", obx("8867-4^Maternal pulse^LN", 90), True),
        ("FM^Fetal monitoring", SYSTOLIC, True),
        ("PA^Pulmonary artery catheter", SYSTOLIC, False),
        ("150044^^MDC", SYSTOLIC, False),
        ("RV^Right ventricular pressure", obx("85354-9^^LN", "42/19", "mm[Hg]"), False),
        ("PA^Pulmonary artery catheter", obx("76534-7^^LN", 90, "mm[Hg]"), True),
        ("PA^Pulmonary artery catheter", obx(HR, 90), True),
        ("PR^Pulmonary rehabilitation", SYSTOLIC, True),
        ("V^Baseline observations", obx(HR, 90), True),
        ("W4^Fetal medicine ward round", obx(HR, 90), True),
    ],
)
def test_a_heading_can_rule_out_a_generic_vital_sign(title, result, read):
    site = {"codes": {"P": "HR"}, "body_sites": {"Fetal medicine ward round": "body"}}
    in_order = oru(result).replace("F1|", f"F1|{title}")
    fields = result.split("|")
    in_tree = oru(obx(title, "", status="X", f4="1.0"), "|".join([*fields[:4], "1.1", *fields[5:]]))
    assert [bool(send(message, **site).values) for message in (in_order, in_tree)] == [read] * 2


def test_a_heading_rules_out_only_what_is_under_it():
    heading = obx("F^Fetus A", "", f4="1")
    assert send(oru(heading, obx(HR, 150, f4="1.1"), obx(HR, 90, f4="2.1"))).values == [("HR", 90)]


def test_a_reports_name_rules_out_a_generic_vital_sign():
    report = {"resourceType": "DiagnosticReport", "code": {"text": "Fetal ultrasound"}}
    report["result"] = [{"reference": "Observation/a"}]
    feed = send(bundle(report, observation(id="a", category=[concept("vital-signs")])))
    assert (feed.values, feed.reasons) == ([], ["other_measurement"])


def test_a_generic_saturation_in_a_venous_gas_is_not_arterial():
    assert not send(oru(obx("2708-6^^LN", 60, "%")).replace("F1|", "F1|^Venous gas")).values


def creatinine(status, specimen="SER", name="", sent="1200"):
    return oru(obx(f"2160-0^{name}^LN", 2, "mg/dL", status), f"SPM|1|||{specimen}", sent=at(sent))


def fhir_creatinine(status, specimen="Serum", code="2160-0", **fields):
    return observation(
        code, 2, "mg/dL", id="c", status=status, specimen={"display": specimen}, **fields
    )


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (creatinine("F"), creatinine("C", "UR")),
        (creatinine("F"), creatinine("D", "Z17")),
        (creatinine("F", ""), creatinine("C", "", "Urine creatinine")),
        (creatinine("P"), creatinine("F", "UR")),
        (oru(SYSTOLIC), oru(obx("8480-6^^LN", 42, "mm[Hg]", "C", f20="^Pulmonary artery"))),
        (fhir_creatinine("final"), fhir_creatinine("corrected", "Urine")),
        (fhir_creatinine("final"), fhir_creatinine("corrected", "Punktat")),
        (fhir_creatinine("final"), fhir_creatinine("amended", code="2951-2")),
        (fhir_creatinine("final"), fhir_creatinine("amended", modifierExtension=[{"url": "x"}])),
        (fhir_creatinine("preliminary"), fhir_creatinine("final", "Urine")),
    ],
)
def test_a_later_version_that_is_left_out_retracts_the_earlier(earlier, later):
    feed = send(earlier)
    assert feed.chart
    assert not feed.send(later).chart


@pytest.mark.parametrize(
    "later",
    [
        [creatinine("F", "UR")],
        [creatinine("C", "UR").replace("F1|", "F2|")],
        [creatinine("C", "UR"), creatinine("C", sent="1300")],
        [creatinine("F") + "\rOBR" + creatinine("C", "UR").partition("OBR")[2]],
    ],
)
def test_a_urine_result_spares_a_blood_result_that_still_stands(later):
    assert send(creatinine("F"), *later).chart == [("Creatinine", 2)]


LOCAL = concept("CREA", "https://lab.example")


@pytest.mark.parametrize(
    ("code", "specimens", "read"),
    [
        (coded("2160-0"), {}, True),
        (LOCAL, {}, False),
        (LOCAL | {"text": "Creatinine, serum"}, {}, True),
        (LOCAL | {"text": "Creatinine"}, {"Creatinine": "blood"}, True),
        (LOCAL, {"not sent": "blood"}, True),
    ],
)
def test_a_specimen_that_was_not_sent_is_blood_only_if_the_test_says_so(code, specimens, read):
    resource = with_code(code, 2, "mg/dL", specimen={"reference": "Specimen/s1"})
    feed = send(resource, codes={"CREA": "Creatinine"}, specimens=specimens)
    reason = "assumed_specimen" if read else "unknown_specimen"
    assert (bool(feed.values), feed.reasons) == (read, [reason])


@pytest.mark.parametrize(
    ("second", "specimen", "read"),
    [
        ("35674-1^^LN", "", False),
        ("35674-1^Creatinine^LN", "", False),
        ("35674-1^^LN", "SER", True),
        ("35203-9^Creat SerPl-msCnc^LN", "", True),
        ("38483-4^^LN", "", True),
        ("CREA^^L", "", True),
    ],
)
def test_an_unlisted_loinc_code_may_be_of_another_fluid(second, specimen, read):
    feed = send(oru(obx(f"2160-0^^LN^{second}", 2, "mg/dL"), f"SPM|1|||{specimen}"))
    assert (bool(feed.values), feed.reasons) == (read, [] if read else ["conflicting_codes"])
