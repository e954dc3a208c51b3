"""Other people's messages: the traps in the public samples."""

import contextlib
import csv
import io
import json
from collections import Counter
from pathlib import Path

import pytest

from bridge.convert import Converter
from bridge.site import read_site
from chart.errors import UnusableError
from chart.messages import decode_adt_event, decode_measurements
from chart.variables import BY_NAME

SIMHOSPITAL = Path(__file__).parents[2] / "examples/bridge/simhospital.toml"


def convert(paths, site=None, zone="UTC"):
    converter = Converter(read_site(site, zone), output := io.BytesIO())
    converter.convert_all(paths)
    assert not converter.unreadable
    for line in output.getvalue().splitlines():
        assert not (decode_adt_event if b'"action"' in line else decode_measurements)(line)[1]
    return [*map(json.loads, output.getvalue().splitlines())], converter.report()


def values(events):
    observations = (seen for event in events for seen in event.get("observations", ()))
    return " ".join(f"{seen.get('code', '*')}={seen.get('value', 'x')}" for seen in observations)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_every_file_converts_to_events_that_the_worker_takes(test_data, zone):
    folders = ("hl7v2", "fhir", "mimic-iv-fhir-demo")
    paths = [path for folder in folders for path in (test_data / folder).iterdir()]
    assert len(paths) > 90
    for path in paths:
        events, report = convert([path], zone=zone)
        says_nothing_alone = any(word in path.name for word in ("Patient", "patient", "A40", "A34"))
        assert events or "count" in report or says_nothing_alone or "panel" in path.name, path.name


@pytest.mark.parametrize(
    ("pattern", "expected", "reported"),
    [
        ("hl7v2/ms-ADT-A01-01*", "", "the value repeats"),
        ("hl7v2/ms-ADT-A06-01*", "HR=44.0", "date_only"),
        ("hl7v2/ms-LAB-ORU-*", "Hct=40.1 Hct=39.7", "g/l-1"),
        ("hl7v2/ms-LRI*", "Hct=41.0 WBC=105.6 Platelets=210.0 Neutrophils=58.0", "g/mL"),
        ("hl7v2/ms-ORU-R01-RMGEAD*", "", "1554-5"),
        ("hl7v2/ms-ORU-R01-01*", "Culture=1.0", "a link"),
        ("hl7v2/ipf-*MaximumRequest2*", "DBP=x MAP=100.0", "flagged"),
        ("hl7v2/ipf-*request2*", "HR=60.0 MAP=92.0 SBP=120.0 DBP=80.0 HR=60.0", "150045"),
        ("hl7v2/ipf-*thermometer*", "Temp=37.0", ""),
        ("hl7v2/ipf-*scale*", "", "188736"),
        ("hl7v2/simhospital-fbc*", "Platelets=222.0 Hct=48.0 WBC=7.4 Hgb=16.8", ""),
        ("hl7v2/simhospital-urea*", "Potassium=5.1 BUN=15.3 Creatinine=0.98", "not_production"),
        (
            "hl7v2/simhospital-vitals*",
            "AVPU=0.0 FiO2=0.28 O2Flow=5.0 O2Sat=70.5 Temp=36.4 HR=122.7",
            "inverted_pressure",
        ),
        ("fhir/*f202*", "*=x", ""),
        ("fhir/*Observation-f203*", "HCO3=28.0", "issued_time"),
        ("fhir/*f204*", "", "20005"),
        ("fhir/*pressure-dar*", "SBP=107.0", "no_value"),
        ("fhir/*pressure-cancel*", "*=x", ""),
        ("fhir/*unsat*", "*=x", ""),
        ("fhir/*bp-data-absent*", "SBP=109.0", "no_value"),
        ("fhir/*glasgow*", "GCS=13.0", ""),
        ("fhir/*serum-bun*", "BUN=10.0", "date_only"),
        ("fhir/*serum-calcium*", "Calcium=7.7", "date_only"),
        ("fhir/*satO2-fiO2*", "O2Sat=95.0 O2Flow=6.0", ""),
        ("fhir/*average-blood*", "", "an average"),
        (
            "fhir/*ghp*",
            "Hgb=17.6 Hct=55.0 Platelets=444.0 WBC=4.6 Neutrophils=0.9"
            " Potassium=4.2 Chloride=105.0 HCO3=26.0"
            " Glucose=133.0 BUN=13.2 Creatinine=1.02 Bilirubin_total=0.4 Bilirubin_direct=0.18"
            " Alkalinephos=108.0 AST=30.0 Calcium=9.5 Phosphate=4.6",
            "2756-5",
        ),
    ],
)
def test_a_trap_gives_the_right_values_and_names_the_rest(test_data, pattern, expected, reported):
    events, report = convert(sorted(test_data.glob(pattern)), SIMHOSPITAL)
    assert values(events) == expected
    assert reported in report


def test_messages_that_share_a_control_id_all_count(test_data):
    names = ("ms-ADT-A01-02.hl7", "ms-ADT-A03-01.hl7", "ms-ADT-A13-02.hl7")
    events, _ = convert([test_data / "hl7v2" / name for name in names])
    changes = [(e["action"], e["time"][:19]) for e in events if e["action"] != "update"]
    assert [action for action, _ in changes] == ["admit", "discharge", "reopen"]
    assert changes[0][1] == "2015-02-08T10:24:19"


def test_a_doubled_backslash_in_the_header_is_forgiven(test_data):
    events, _ = convert(sorted(test_data.glob("hl7v2/lfh-sample_*")))
    assert [(event["action"], event["age"]) for event in events] == [("admit", 34)] * 2


def test_both_merges_of_one_message_take_effect(test_data, tmp_path):
    header = "MSH|^~\\&|||||201901010000+0000||ADT^A01|1|P|2.5\rPID|||{0}^^^BCBS\rPV1|{1}V{0}\r"
    (admits := tmp_path / "a.hl7").write_text(
        "".join(header.format(n, "|" * 18) for n in (56789, 569))
    )
    events, _ = convert([admits, test_data / "hl7v2/ms-ADT-A40-02.hl7"])
    owners = {event["encounter_id"]: event["patient_id"] for event in events}
    assert owners == {"V56789": "BCBS|12345", "V569": "BCBS|145"}


def test_bundle_local_references_all_resolve(test_data):
    events, report = convert([test_data / "fhir/synthea-bundle-Clemente.json"])
    admitted = {event["encounter_id"] for event in events if event.get("action") == "admit"}
    measured = {event["encounter_id"] for event in events if "observations" in event}
    assert measured
    assert measured <= admitted
    assert "unresolved" not in report


def test_emergency_vitals_are_the_same_by_fhir_as_by_csv(test_data):
    events, _ = convert(sorted((test_data / "mimic-iv-fhir-demo").iterdir()))
    by_fhir = Counter(
        (event["encounter_id"].partition("|")[2], seen["code"], seen["value"])
        for event in events
        for seen in event.get("observations", ())
    )
    columns = {"heartrate": "HR", "resprate": "Resp", "o2sat": "O2Sat", "sbp": "SBP", "dbp": "DBP"}
    by_csv = Counter()
    for table in ("vitalsign", "triage"):
        with (test_data / f"mimic-iv-ed-demo/{table}.csv").open() as file:
            for row in csv.DictReader(file):
                for column, name in (columns | {"temperature": "Temp"}).items():
                    unit = "[degF]" if name == "Temp" else None
                    with contextlib.suppress(UnusableError):
                        value = BY_NAME[name].convert(float(row[column] or "nan"), unit)
                        by_csv[row["stay_id"], name, value] += 1
    assert by_csv.total() > 6000
    assert by_fhir == by_csv
