"""One table of readings, sent as Kafka JSON, as HL7, as FHIR and as a CSV file."""

import csv
import json

import pytest

from chart.errors import UnusableError
from chart.messages import decode_measurements
from chart.variables import VARIABLES
from cohort import read_cohort
from tests.bridge import feeds

PH, PULSE = ("2744-1", 7.31, "[pH]"), ("8867-4", 80, "/min")
EYE, VERBAL, MOTOR = "9267-6", "9270-0", "9268-4"

# The code, value and unit of each reading of one time, and what the chart then holds.
CASES = [
    ([("8310-5", 102.2, "[degF]")], "Temp=39"),
    ([("8310-5", "101.3 F", "")], "Temp=38.5"),
    ([("8310-5", 98.6, "Cel"), PULSE], "HR=80"),
    ([("2708-6", 94, "%")], "O2Sat=94"),
    ([("2708-6", 70, "%"), PH], "SaO2=70 pH=7.31"),
    ([("2708-6", 91, "%"), PH, PULSE], "HR=80 O2Sat=91 pH=7.31"),
    ([("59408-5", 91, "%"), PH], "O2Sat=91 pH=7.31"),
    ([("8310-5", 37, "Cel"), ("1925-7", -6, "mmol/L")], "BaseExcess=-6"),
    ([("8332-9", 39, "Cel"), PH], "Temp=39 pH=7.31"),
    ([("85354-9", "120/80", "mm[Hg]")], "DBP=80 SBP=120"),
    ([("85354-9", "90 / 50 (63) mmHg", "")], "DBP=50 MAP=63 SBP=90"),
    ([("85354-9", "12/8", "kPa")], "DBP=60 SBP=90"),
    ([("85354-9", "84/", "")], "SBP=84"),
    ([("85354-9", "60/120", ""), PULSE], "HR=80"),
    ([("8480-6", 60, ""), ("8462-4", 120, ""), ("8478-0", 70, "")], "MAP=70"),
    ([("8480-6", 60, ""), ("76215-3", 130, ""), ("8462-4", 70, "")], "DBP=70 SBP=130 SBP=60"),
    ([("85354-9", 120, ""), PULSE], "HR=80"),
    ([("8867-4", "120/80", ""), PH], "pH=7.31"),
    ([("22664-7", 10, "mmol/L")], "BUN=28"),
    ([("3091-6", 42.8, "mg/dL")], "BUN=20"),
    ([("14118-4", 4, "mmol/L")], "Lactate=4"),
    ([("2524-7", ">15", "mmol/L")], "Lactate>15"),
    ([("2524-7", "≤ 4.5", "mg/dL")], "Lactate<=0.5"),
    ([("2524-7", "1-2", "mmol/L"), PULSE], "HR=80"),
    ([("2160-0", 177, "µmol/L")], "Creatinine=2"),
    ([("6690-2", 14200, "{cells}/uL")], "WBC=14.2"),
    ([("9279-1", 22, "{resp}/min")], "Resp=22"),
    ([("3150-0", 40, "")], "FiO2=0.4"),
    ([(EYE, 3, ""), (VERBAL, 4, ""), (MOTOR, 6, "")], "GCS=13"),
    ([(EYE, "LA6553-7", ""), (VERBAL, "LA6557-8", ""), (MOTOR, "LA6563-6", "")], "GCS=4"),
    ([(EYE, 3, ""), (VERBAL, 4, ""), PULSE], "HR=80"),
    ([(EYE, 5, ""), (VERBAL, 4, ""), (MOTOR, 6, ""), PULSE], "HR=80"),
    ([(EYE, 3, ""), (EYE, 1, ""), (VERBAL, 4, ""), (MOTOR, 6, ""), PULSE], "HR=80"),
    ([(EYE, 3, ""), (VERBAL, 4, ""), (MOTOR, 6, ""), ("9269-2", 12, "")], "GCS=12"),
    ([("9269-2", "14/15", "")], "GCS=14"),
    ([("67775-7", "responds to voice", "")], "AVPU=2"),
    ([("67775-7", "asleep", ""), PULSE], "HR=80"),
    ([("2756-5", 6.5, "[pH]"), PULSE], "HR=80"),
    ([("85354-9", "78/palp", "")], "SBP=78"),
    ([("2524-7", "GREATER THAN 15", "mmol/L")], "Lactate>15"),
    ([("777-3", "less than or equal to 5", "thou/cumm")], "Platelets<=5"),
    ([("8310-5", 102.2, "Deg. F"), ("8889-8", 99, "beats per min")], "HR=99 Temp=39"),
    ([("76214-6", 8, "265987"), ("76270-8", 30, "264672")], "MAP=60 Resp=30"),
    ([("12227-5", 0.6, "x10(3)/mcL"), ("751-8", 200, "cells/mm3")], "Neutrophils=0.2 WBC=0.6"),
    ([("751-8", 12, "%"), ("770-8", 12, "%"), PULSE], "HR=80"),
    ([("751-8", 65, ""), PULSE], "HR=80"),
    ([("67775-7", "LA17107-6", "")], "AVPU=3"),
    ([("3151-8", "Room air", ""), ("3150-0", "RA", "")], "FiO2=0.21 O2Flow=0"),
    ([("75636-1", "ESI-2", "")], "TriageLevel=2"),
    ([("75636-1", "3 - Urgent", "")], "TriageLevel=3"),
    ([("75636-1", 4, "")], "TriageLevel=4"),
    ([("364075005", 121, "/min"), ("75367002", "82/44", "")], "DBP=44 HR=121 SBP=82"),
    ([("1104441000000107", "130987000", "")], "AVPU=1"),
    ([("371825009", "yes", "")], "OnOxygen=1"),
    ([("371825009", "373067005", "")], "OnOxygen=0"),
    ([("371825009", 4, "L/min")], "O2Flow=4"),
    ([("371825009", 28, "%")], "FiO2=0.28"),
    ([("722742002", 1, "")], "OnOxygen=0"),
    ([("1104331000000105", 2, "")], "OnOxygen=1"),
    ([("8867-4", "150+", ""), ("9279-1", "5 or less", "")], "HR>=150 Resp<=5"),
    ([("1975-2", "2+", "mg/dL"), PULSE], "HR=80"),
    ([("6690-2", 2.1, "G/L"), ("718-7", 9.5, "gm%")], "Hgb=9.5 WBC=2.1"),
    ([("67775-7", "C - New confusion", "")], "AVPU=1"),
    ([("866661000000106", 91, "%")], "O2Sat=91"),
    ([("2703-7", 8, "kPa"), ("9187-6", 0.2, "L")], "PaO2=60 UrineOutput=200"),
    ([("304251008", "Comfort measures only", "")], "ComfortCare=1"),
    ([("304251008", 1, "")], "ComfortCare=0"),
    ([("1258985005", "yes", "")], "Ventilated=1"),
    ([("442476006", 70, "%"), PH], "SaO2=70 pH=7.31"),
]


def written(events):
    readings = [
        f"{VARIABLES[variable].name}{(event.details and event.details[at].comparator) or '='}{x:g}"
        for event in filter(None, events)
        for at, (variable, x) in enumerate(zip(event.variables, event.values, strict=True))
    ]
    return " ".join(sorted(readings))


def by_kafka(readings, _):
    observations = [dict(zip(("code", "value", "unit"), each, strict=True)) for each in readings]
    message = {"encounter_id": "E", "time": feeds.iso("1000"), "observations": observations}
    return written([decode_measurements(json.dumps(message).encode())[0]])


def through_the_bridge(message):
    results = feeds.send(message).results
    return written(decode_measurements(json.dumps(event).encode())[0] for event in results)


def by_hl7(readings, _):
    segments = (feeds.obx(f"{c}^^{'LN' if '-' in c else 'SCT'}", *rest) for c, *rest in readings)
    return through_the_bridge(feeds.oru(*segments))


def by_fhir(readings, _):
    return through_the_bridge(feeds.bundle(*(feeds.observation(*each) for each in readings)))


def by_csv(readings, folder):
    with (path := folder / "cohort.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [("E", feeds.iso("1000"), *each) for each in readings]
        csv.writer(file).writerows([("encounter_id", "time", "code", "value", "unit"), *rows])
    return written(read_cohort(path).measurements())


ROUTES = [by_kafka, by_hl7, by_fhir, by_csv]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("readings", "charted"), CASES)
def test_every_route_gives_the_same_chart(route, readings, charted, tmp_path):
    assert route(readings, tmp_path) == charted


@pytest.mark.parametrize(
    ("reading", "own"), [(("2524-7", 18, ""), "Lactate=18"), (("67775-7", 1, ""), "AVPU=1")]
)
def test_only_kafka_and_files_take_a_bare_number_in_the_variables_own_unit(reading, own, tmp_path):
    assert [route([reading], tmp_path) for route in ROUTES] == [own, "", "", own]


def test_the_labs_topic_makes_a_saturation_arterial_and_still_takes_a_temperature():
    observations = [{"code": "2708-6", "value": 91}, {"code": "8310-5", "value": 39}]
    message = {"encounter_id": "E", "time": feeds.iso("1000"), "observations": observations}
    event, _ = decode_measurements(json.dumps(message).encode(), laboratory=True)
    assert written([event]) == "SaO2=91 Temp=39"


def test_a_file_pairs_values_that_arrived_apart_and_counts_what_it_leaves_out(tmp_path):
    (path := tmp_path / "cohort.csv").write_text(
        "encounter_id,time,available_at,code,value\n"
        + "".join(
            f"{stay},2026-03-10 10:00,2026-03-10 10:{minute},{code},{value}\n"
            for stay, minute, code, value in [
                ("A", 10, "SBP", 60),
                ("A", 20, "DBP", 120),
                ("B", 10, EYE, 3),
                ("B", 30, VERBAL, 4),
                ("B", 20, MOTOR, 6),
            ]
        )
    )
    cohort = read_cohort(path)
    (event,) = cohort.measurements()
    assert (event.encounter_id, written([event])) == ("B", "GCS=13")
    assert event.received_ms - event.time_ms == 30 * 60_000
    assert (cohort.left_out[0].count, "diastolic" in cohort.left_out[0].reason) == (2, True)


def test_a_file_of_nothing_but_impossible_pressures_says_so(tmp_path):
    with pytest.raises(UnusableError, match="diastolic"):
        by_csv([("85354-9", "60/120", "")], tmp_path)
