"""Doses, cultures and code status, from HL7 and from FHIR."""

import csv
from operator import attrgetter

import pytest

from chart.clock import to_datetime
from chart.variables import VARIABLES
from cohort import read_cohort
from tests.bridge.feeds import (
    HR,
    administration,
    adt,
    at,
    bundle,
    concept,
    encounter,
    iso,
    msh,
    observation,
    obx,
    orm,
    oru,
    ras,
    record,
    rxa,
    segment,
    send,
)
from tests.support.patients import run_engine

CEFTRIAXONE, NORADRENALINE = "2193^ceftriaxone^RXNORM", "77^Noradrenaline 4 mg in 50 mL^L"
BLOOD_CULTURE, COMFORT = "LAB462^CULTURE, BLOOD^L", "COD3^Comfort Measures Only^L"
DOSE, TAKEN = "1000 Antibiotic=1", "1000 BloodCulture=1"
IN_ORDER = attrgetter("time_ms", "variable", "value")
COMFORT_ENDED = "1000 ComfortCare=1 1400 ComfortCare=0"


def care_in(encounters):
    return " ".join(
        f"{to_datetime(reading.time_ms):%H%M} {VARIABLES[reading.variable].name}={reading.value:g}"
        for stay in encounters.values()
        if stay.state.status != "merged"
        for reading in sorted(stay.chart.timeline.readings(), key=IN_ORDER)
        if VARIABLES[reading.variable].care
    )


def charted(*messages, **site):
    return care_in(run_engine(send(*messages, **site).events)[2])


def quantity(value, unit):
    return {"value": value, "unit": unit}


def request(name, status="active", kind="ServiceRequest", **fields):
    return record(kind, status=status, code={"text": name}, **fields)


def specimen(kind, *requests, **fields):
    asked = [{"reference": f"ServiceRequest/{name}"} for name in requests]
    collection = {"collectedDateTime": iso("1000")}
    return (
        record("Specimen", "s1", type={"text": kind}, request=asked, collection=collection) | fields
    )


def updated(clock):
    return {"meta": {"lastUpdated": iso(clock)}}


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([ras(rxa(CEFTRIAXONE))], DOSE),
        ([ras(rxa(CEFTRIAXONE))] * 2, DOSE),
        ([ras(rxa("J01DD04^^WC", status="", amount="999"), route="")], DOSE),
        ([ras(rxa(CEFTRIAXONE, status="PA", end="1030"))], DOSE),
        ([ras("RXC|B|1^NaCl 0.9%", "RXC|A|2^Meropenem", rxa("9^Piggyback"))], DOSE),
        ([ras(rxa(CEFTRIAXONE), rxa(CEFTRIAXONE, "2000"))], f"{DOSE} 2000 Antibiotic=1"),
        (
            [ras(rxa(CEFTRIAXONE), "RXR|IV", "ORC|RE|RX2", rxa("3^Ofloxacin", "1100"), route="OP")],
            DOSE,
        ),
        ([ras(rxa(CEFTRIAXONE, status="NA")), ras(rxa(CEFTRIAXONE))], DOSE),
        *[([ras(rxa(CEFTRIAXONE, status=s))], "") for s in ("RE", "NA", "Held", "Not Given", "ZZ")],
        ([ras(rxa(CEFTRIAXONE, status="", f18="00^Patient decision"))], ""),
        ([ras(rxa(CEFTRIAXONE, status="", f9="^Held for level"))], ""),
        ([ras(rxa(CEFTRIAXONE, amount="0"))], ""),
        ([ras(rxa("5^Clindamycin", f8="^Cream"), route="")], ""),
        ([ras(rxa(CEFTRIAXONE)), ras(rxa(CEFTRIAXONE, f21="D"))], ""),
        ([ras(rxa(CEFTRIAXONE)), ras(rxa(CEFTRIAXONE, status="RE", f21="U"))], ""),
        ([ras(rxa("4^Gentamicin")), ras(rxa("4^Gentamicin", f21="U"), route="OP")], ""),
        ([ras(rxa(CEFTRIAXONE, "0900")), ras(rxa(CEFTRIAXONE, f21="U"))], DOSE),
        (
            [
                ras(rxa(CEFTRIAXONE), rxa(CEFTRIAXONE, "2000")),
                ras(rxa(CEFTRIAXONE, "2000", f21="D")),
            ],
            DOSE,
        ),
        (
            [
                first := ras(rxa(CEFTRIAXONE), sent="1005"),
                ras(rxa(CEFTRIAXONE, f21="D"), sent="1010"),
                first,
            ],
            "",
        ),
        ([orm("", f"RXO|{CEFTRIAXONE}|2||g", "RXR|IV")], ""),
        ([ras(rxa(CEFTRIAXONE)).replace("RAS^O17", "RDE^O11")], ""),
        ([administration("Ceftriaxone 2 g")], DOSE),
        (
            [administration("Ceftriaxone", status="in-progress"), administration("Ceftriaxone")],
            DOSE,
        ),
        *[
            ([administration("Ceftriaxone", status=status)], "")
            for status in ("not-done", "on-hold", "entered-in-error", "unknown")
        ],
        ([administration("Ceftriaxone"), administration("Ceftriaxone", status="not-done")], ""),
        ([administration("Ceftriaxone", "0900"), administration("Ceftriaxone")], DOSE),
        ([administration("Gentamicin", route="54485002")], ""),
        ([administration("Ceftriaxone") | {"resourceType": "MedicationRequest"}], ""),
        (
            [
                administration("Ceftriaxone"),
                bundle({"request": {"method": "DELETE", "url": "MedicationAdministration/m1"}}),
            ],
            "",
        ),
        (
            [
                administration(
                    "",
                    medicationReference={"reference": "#bag"},
                    contained=[
                        {
                            "resourceType": "Medication",
                            "id": "bag",
                            "ingredient": [{"itemCodeableConcept": {"text": "Vancomycin"}}],
                        }
                    ],
                )
            ],
            DOSE,
        ),
        (
            [
                administration(
                    "", medicationReference={"reference": "Medication/7", "display": "Zosyn"}
                )
            ],
            DOSE,
        ),
    ],
)
def test_only_a_dose_that_was_given_counts(messages, expected):
    assert charted(*messages) == expected


def test_a_dose_names_its_drug_and_route_and_an_unnamed_drug_is_counted_as_lost():
    unnamed = administration("", medicationReference={"reference": "Medication/7"})
    feed = send(ras(rxa(CEFTRIAXONE), rxa("29561^^RXNORM")), unnamed)
    assert [seen["text"] for seen in feed.observations] == ["ceftriaxone IV", "meropenem IV"]
    assert [(issue.severity, issue.reason) for issue in feed.issues] == [("lost", "no_drug")]


RUNNING = "1000 Vasopressor=1 1000 NorepinephrineRate=0.1"
STOPPED = f"{RUNNING} 1400 Vasopressor=0 1400 NorepinephrineRate=0"
BY_WEIGHT = {"amount": "0.1", "unit": "mcg/kg/min"}
RATE = {"rateQuantity": quantity(0.1, "ug/kg/min")}
FROM_TEN = {"start": iso("1000")}


def infusion(status, period, **fields):
    return administration(
        "norepinephrine", dosage=RATE, status=status, effectivePeriod=period, **fields
    )


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([ras(rxa(NORADRENALINE, **BY_WEIGHT))], RUNNING),
        ([ras(rxa(NORADRENALINE, amount="0.1", unit="ug/kg", f12="M1"))], RUNNING),
        ([ras(rxa(NORADRENALINE, end="1400", **BY_WEIGHT))], STOPPED),
        ([ras(rxa(NORADRENALINE, end="1400", **BY_WEIGHT), sent="1001")], RUNNING),
        ([ras(rxa(NORADRENALINE, **BY_WEIGHT), rxa(NORADRENALINE, "1400", amount="0"))], STOPPED),
        (
            [ras(rxa(NORADRENALINE, **BY_WEIGHT), rxa("7512^^RXN", "1400", status="Stopped"))],
            STOPPED,
        ),
        ([ras(rxa(NORADRENALINE, amount="8", unit="mL/h"))], "1000 Vasopressor=1"),
        ([ras(rxa("8^Phenylephrine", amount="100", unit="mcg"))], ""),
        ([ras(rxa("8^Dobutamine", amount="5", unit="mcg/kg/min"))], "1000 DobutamineRate=5"),
        ([ras(rxa("6^Hartmann's solution", amount="1", unit="L"))], "1000 Fluids=1000"),
        ([ras(rxa("6^Sodium chloride 0.9%", amount="10", unit="mL"))], ""),
        ([ras(rxa("6^Sodium chloride 0.9%", amount="125", unit="mL/hr"))], ""),
        ([infusion("in-progress", FROM_TEN)], RUNNING),
        (
            [
                infusion("in-progress", FROM_TEN),
                infusion("completed", FROM_TEN | {"end": iso("1400")}),
            ],
            STOPPED,
        ),
        ([infusion("stopped", FROM_TEN, **updated("1400"))], STOPPED),
        (
            [
                infusion("completed", FROM_TEN | {"end": iso("1400")}),
                infusion("entered-in-error", FROM_TEN),
            ],
            "",
        ),
        (
            [administration("Normal saline", dosage={"dose": quantity(500, "mL")})],
            "1000 Fluids=500",
        ),
    ],
)
def test_an_infusion_starts_and_stops(messages, expected):
    assert charted(*messages) == expected


SPM = segment("SPM", f4="BLD^Whole blood", f17=at("1000"))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([orm(BLOOD_CULTURE, f7=at("1000"))], TAKEN),
        ([orm("600-7^^LN", SPM, kind="OML^O21")], TAKEN),
        ([orm("7^Culture and sensitivity", SPM, kind="OML^O21")], TAKEN),
        ([orm("7^Blutkultur", kind="OML^O33").replace("\rORC", f"\r{SPM}\rORC")], TAKEN),
        ([orm("7^Urine culture", f7=at("1000"))], "1000 Culture=1"),
        ([orm(BLOOD_CULTURE, f7=at("1000"), f15="Peritoneal fluid")], "1000 Culture=1"),
        ([oru().replace("F1|", f"F1|{BLOOD_CULTURE}")], TAKEN),
        ([orm(BLOOD_CULTURE, f6=at("1000"))], ""),
        ([orm(BLOOD_CULTURE, f7=at("1000"), f11="L")], ""),
        ([orm(BLOOD_CULTURE, f7=at("1800"))], ""),
        ([orm(BLOOD_CULTURE), orm(BLOOD_CULTURE, control="SC", sent="1020", f7=at("1000"))], TAKEN),
        ([orm(BLOOD_CULTURE, SPM), orm(BLOOD_CULTURE, SPM, control="CA", clock="1100")], ""),
        ([orm(BLOOD_CULTURE, SPM), orm("", control="CA", clock="1100")], ""),
        ([orm(BLOOD_CULTURE, SPM), orm("", control="CA", clock="1100", order="O2")], TAKEN),
        ([orm("7^Complete blood count", SPM)], ""),
        ([request("Blood culture", authoredOn=iso("1000"))], ""),
        ([request("Blood culture", "completed", occurrenceDateTime=iso("1000"))], TAKEN),
        (
            [bundle(specimen("Blood", "r1"), request("Blood culture", authoredOn=iso("0900")))],
            TAKEN,
        ),
        ([request("Blood culture", **updated("0900")), specimen("Blood", "r1")], TAKEN),
        ([request("Blood culture", **updated("0900")), specimen("Blood", "r2")], ""),
        (
            [
                request("Blood culture", **updated("0900")),
                specimen("Blood", "r1"),
                request("Blood culture", "entered-in-error"),
            ],
            "",
        ),
        ([specimen("Blood", type=concept("446131002"))], TAKEN),
        ([specimen("Blood", container=[{"type": {"text": "Aerobic culture bottle"}}])], TAKEN),
        ([specimen("Blood")], ""),
        ([observation("600-7", None, status="registered")], TAKEN),
    ],
)
def test_a_culture_counts_once_it_is_taken(messages, expected):
    assert charted(*messages) == expected


def code_status(value, clock="1000", code="CS^Code Status^L"):
    return oru(obx(code, value, kind="CWE"), time=at(clock))


def consent(status, **fields):
    provision = {"period": FROM_TEN, "code": [{"text": "Comfort care"}]}
    patient = {"reference": "Patient/p1"}
    stated = {"status": status, "patient": patient, "provision": provision}
    return {"resourceType": "Consent", "id": "c1"} | stated | fields


def with_code_status(clock, status):
    return adt("A08", clock, segment("PV2", f45=status))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([orm(COMFORT)], "1000 ComfortCare=1"),
        ([orm(COMFORT), orm(COMFORT, control="DC", clock="1400")], COMFORT_ENDED),
        ([orm(COMFORT), orm("", control="DC", clock="1400")], COMFORT_ENDED),
        ([orm(COMFORT), orm("1^Full code", clock="1400", order="O2")], COMFORT_ENDED),
        ([orm(COMFORT), orm(COMFORT, control="DC", sent="1400", f7=at("1000"))], COMFORT_ENDED),
        ([orm(COMFORT), orm(COMFORT, control="DC", sent="1400")], "1000 ComfortCare=0"),
        ([orm(COMFORT), orm("", control="DC", clock="1400", order="O2")], "1000 ComfortCare=1"),
        *[
            ([orm(f"9^{name}")], "")
            for name in ("DNR/DNI", "DNRCC-Arrest", "Palliative care", "Comfort care consult")
        ],
        ([code_status("4^DNR - Comfort Care"), code_status("1^Full", "1400")], COMFORT_ENDED),
        ([code_status("133918004^^SCT", code="304251008^^SCT")], "1000 ComfortCare=1"),
        *[
            ([code_status(v)], "1000 ComfortCare=0")
            for v in ("DNACPR", "Y", "1", "Not for comfort care")
        ],
        (
            [orm("9^Code status", obx("CS^Code status", "CMO", time=at("1000")))],
            "1000 ComfortCare=1",
        ),
        (
            [
                with_code_status(*each)
                for each in [("1000", "CMO"), ("1200", "CMO"), ("1400", "DNR")]
            ],
            COMFORT_ENDED,
        ),
        ([orm(COMFORT), with_code_status("1400", "DNR")], "1000 ComfortCare=1"),
        (
            [
                request("Comfort care only", authoredOn=iso("1000")),
                request("Comfort care only", "revoked", authoredOn=iso("1000"), **updated("1400")),
            ],
            COMFORT_ENDED,
        ),
        ([request("Comfort care", "draft", authoredOn=iso("1000"))], ""),
        ([request("Comfort care", intent="proposal", authoredOn=iso("1000"))], ""),
        ([consent("active"), consent("inactive", **updated("1400"))], COMFORT_ENDED),
        ([consent("active"), consent("entered-in-error")], ""),
        ([consent("active", provision={"type": "deny", "code": [{"text": "Comfort care"}]})], ""),
        ([orm(COMFORT), orm("1^Code status: DNR", clock="1400", order="O2")], COMFORT_ENDED),
        (
            [
                request(
                    "Code status", authoredOn=iso("1000"), orderDetail=[{"text": "Comfort only"}]
                )
            ],
            "1000 ComfortCare=1",
        ),
        ([request("End of life care", kind="Flag", period=FROM_TEN)], "1000 ComfortCare=1"),
        (
            [
                observation(
                    "304251008", None, valueCodeableConcept={"text": "Comfort-focused treatment"}
                )
            ],
            "1000 ComfortCare=1",
        ),
        (
            [observation("304251008", None, valueCodeableConcept=concept("304253006"))],
            "1000 ComfortCare=0",
        ),
        (
            [
                request(
                    "Mechanical ventilation",
                    "completed",
                    "Procedure",
                    performedPeriod=FROM_TEN | {"end": iso("1400")},
                )
            ],
            "1000 Ventilated=1 1400 Ventilated=0",
        ),
        ([request("Mechanical ventilation", authoredOn=iso("1000"))], ""),
    ],
)
def test_comfort_care_and_ventilation_begin_and_end(messages, expected):
    assert charted(*messages) == expected


def test_the_site_file_names_local_orders_and_code_statuses():
    site = {"codes": {"M17": "BloodCulture", "LAB462": "ignore"}, "comfort_care": ["Level D"]}
    orders = [orm("M17^Sepsis set", SPM), orm(BLOOD_CULTURE, f7=at("0900"), order="O2")]
    assert charted(*orders, code_status("level d", "1100"), **site) == f"{TAKEN} 1100 ComfortCare=1"


@pytest.mark.parametrize("message", [msh("RAS^O17"), orm("7^Chest X-ray"), ras(rxa("1^Aspirin"))])
def test_care_that_is_not_wanted_is_counted_and_not_refused(message):
    feed = send(message)
    assert (feed.events, [issue.severity for issue in feed.issues]) == ([], ["skipped"])


def test_a_result_quoted_in_an_order_is_not_charted_again():
    assert send(orm("7^CT with contrast", obx(HR, 80))).observations == []


# One simulated day: treated before falling ill, then in shock, then under comfort care for a time.
UNITS = {
    "8867-4": "/min",
    "8310-5": "Cel",
    "9279-1": "/min",
    "8480-6": "mm[Hg]",
    "2524-7": "mmol/L",
}
DAY = [
    ("0600", (76, 36.8, 15, 124, 1.0)),
    ("0700", "BloodCulture"),
    ("0720", "Antibiotic"),
    ("0800", (124, 39.3, 28, 112, 2.8)),
    ("0900", "Fluids"),
    ("1000", "ComfortCare"),
    ("1100", (138, 39.6, 32, 78, 5.5)),
    ("1200", "full code"),
    ("1230", (140, 39.6, 33, 76, 6.0)),
    ("1300", "Vasopressor"),
]
PLAIN = {
    "BloodCulture": ("BloodCulture", 1, None),
    "Antibiotic": ("Antibiotic", 1, "ceftriaxone IV"),
    "Fluids": ("Fluids", 500, "Saline"),
    "ComfortCare": ("ComfortCare", 1, None),
    "full code": ("ComfortCare", 0, None),
    "Vasopressor": ("Vasopressor", 1, "vasopressin"),
}


def day_as_hl7(_):
    care = {
        "BloodCulture": lambda c: orm("600-7^Blood culture^LN", clock=c, f7=at(c)),
        "Antibiotic": lambda c: ras(rxa(CEFTRIAXONE, c)),
        "Fluids": lambda c: ras(rxa("1^Saline", c, amount="500", unit="mL")),
        "ComfortCare": lambda c: orm(COMFORT, clock=c, order="O2"),
        "full code": lambda c: orm("1^Full code", clock=c, order="O3"),
        "Vasopressor": lambda c: ras(rxa("2^Vasopressin", c)),
    }
    messages = [
        care[what](clock)
        if what in care
        else oru(
            *(obx(f"{c}^^LN", v, UNITS[c]) for c, v in zip(UNITS, what, strict=True)),
            time=at(clock),
            order=clock,
        )
        for clock, what in DAY
    ]
    return send(adt("A01", "0500"), *messages).events


def day_as_fhir(_):
    volume = {"dose": quantity(500, "mL")}
    care = {
        "BloodCulture": lambda c: request("Blood culture", "completed", occurrenceDateTime=iso(c)),
        "Antibiotic": lambda c: administration("ceftriaxone", c, c),
        "Fluids": lambda c: administration("Saline", c, c, dosage=volume),
        "ComfortCare": lambda c: request("Comfort care", id=c, authoredOn=iso(c)),
        "full code": lambda c: request("Full code", id=c, authoredOn=iso(c)),
        "Vasopressor": lambda c: administration("Vasopressin", c, c, status="in-progress"),
    }
    messages = [
        care[what](clock)
        if what in care
        else bundle(
            *(
                observation(c, v, UNITS[c], effectiveDateTime=iso(clock))
                for c, v in zip(UNITS, what, strict=True)
            )
        )
        for clock, what in DAY
    ]
    patient = {"resourceType": "Patient", "id": "p1", "birthDate": "1950-06-01", "gender": "female"}
    return send(patient, encounter(start="0500"), *messages).events


def plain_readings(what):
    return [PLAIN[what]] if what in PLAIN else zip(UNITS, what, [None] * 5, strict=True)


def day_as_json(_):
    messages = [
        {"encounter_id": "E", "time": iso("0500"), "action": "admit", "age": 75, "sex": "F"}
    ]
    for clock, what in DAY:
        seen = [{"code": c, "value": v, "text": text} for c, v, text in plain_readings(what)]
        messages.append({"encounter_id": "E", "time": iso(clock), "observations": seen})
    return messages


def day_as_csv(folder):
    rows = [
        ("E", iso(clock), 75, "F", *each) for clock, what in DAY for each in plain_readings(what)
    ]
    with (path := folder / "day.csv").open("w", newline="") as file:
        heading = ("encounter_id", "time", "age", "sex", "code", "value", "text_value")
        csv.writer(file).writerows([heading, *rows])
    cohort = read_cohort(path)
    return [*cohort.admissions(), *cohort.measurements()]


@pytest.mark.parametrize("day", [day_as_hl7, day_as_fhir, day_as_json, day_as_csv])
def test_one_day_gives_the_same_care_holds_and_pages_by_every_route(day, tmp_path):
    _, alerts, encounters = run_engine(day(tmp_path))
    _, expected, _ = run_engine(day_as_json(tmp_path))
    assert care_in(encounters) == (
        "0700 BloodCulture=1 0720 Antibiotic=1 0900 Fluids=500 1000 ComfortCare=1"
        " 1200 ComfortCare=0 1300 Vasopressor=1"
    )

    def decisions(listed):
        return [(a.time, a.kind, a.source, a.held, a.risk, a.summary) for a in listed]

    assert decisions(alerts) == decisions(expected)
    assert [alert.held for alert in alerts] == ["treated", "comfort_care", None]


@pytest.mark.parametrize(
    ("code", "read"), [("100823-4", True), ("75320-2", False), ("81329-5", False)]
)
def test_a_recorded_wish_is_not_a_code_status(code, read):
    feed = send(oru(obx(f"{code}^^LN", "Comfort measures only", kind="ST")))
    assert feed.values == [("ComfortCare", 1)] * read
