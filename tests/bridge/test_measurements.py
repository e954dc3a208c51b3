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
