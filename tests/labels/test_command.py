import csv
from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.label import SITE, compare
from cohort import read_cohort
from cohort.options import ReadOptions
from replay.label.__main__ import app

LONG = """encounter_id,time,code,value,text_value,route,available_at
=A,2024-03-04 08:00,HR,80,,,
=A,2024-03-06 09:00,BloodCulture,1,,,
=A,2024-03-06 10:00,Antibiotic,1,=ceftriaxone,IVPB,
=A,2024-03-06 11:00,Platelets,60,,,
B,2024-03-04 09:00,Culture,1,urine,,
B,2024-03-04 10:00,Antibiotic,1,ceftriaxone,IV,
B,2024-03-04 11:00,Platelets,26,,,2024-03-04 11:30
B,2024-03-04 11:00,Platelets,260,,,2024-03-04 12:30
C,2024-03-04 09:00,Culture,1,,,
C,2024-03-04 10:00,Antibiotic,erythromycin,,OU,
C,2024-03-04 11:00,Platelets,26,,,
"""
WIDE = """csn;time;Platelets;Blood culture;Antibiotic
7;04.03.2024 08:00;250;0;0
7;06.03.2024 09:00;;yes;
7;06.03.2024 10:00;60;;1
"""


def label(data, *options):
    out = Path(data).parent / "out" / "labels.csv"
    result = CliRunner().invoke(app, [str(data), "--out", str(out), *map(str, options)])
    assert result.exit_code == 0, result.exception
    return out, list(csv.DictReader(out.read_text().splitlines()))


def test_each_stay_gets_a_row_with_its_evidence_which_replay_reads_back(tmp_path):
    (data := tmp_path / "long.csv").write_text(LONG)
    out, (septic, corrected, eye_drops) = label(data, "--timezone", "Europe/Paris")
    assert septic["onset"] == septic["culture_at"] == "2024-03-06T09:00:00+01:00"
    assert (septic["present_on_arrival"], septic["sofa_coagulation"]) == ("false", "2")
    assert (septic["encounter_id"], septic["antibiotic_name"]) == ("'=A", "'=ceftriaxone IV")
    assert (corrected["onset"], eye_drops["evidence"]) == ("", "no antibiotic")
    assert out.stat().st_mode & 0o077 == 0

    direct, given = (
        read_cohort(data, ReadOptions(timezone="Europe/Paris", onsets=onsets)).stays
        for onsets in (None, out)
    )
    assert given["onset_ms", "on_arrival"].equals(direct["onset_ms", "on_arrival"])


def test_a_wide_cohort_is_labelled_and_scored_by_the_hour(tmp_path):
    (data := tmp_path / "wide.csv").write_text(WIDE)
    _, (row,) = label(data, "--sofa", tmp_path / "sofa.csv")
    assert row["onset"] == "2024-03-06T09:00:00+00:00"
    hours = list(csv.DictReader((tmp_path / "sofa.csv").read_text().splitlines()))
    assert [hour["sofa"] for hour in hours] == ["0"] * 50 + ["2"]


@pytest.mark.parametrize(
    ("out", "cause"), [("a.csv", "in use"), ("b.csv", "no Antibiotic and no BloodCulture")]
)
def test_it_stops_before_it_overwrites_or_labels_nothing(tmp_path, out, cause):
    (data := tmp_path / "a.csv").write_text("encounter_id,time,HR\n1,2024-03-04 08:00,80\n")
    result = CliRunner().invoke(app, [str(data), "--out", str(tmp_path / out)])
    assert cause in str(result.exception)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_the_mimic_iii_demo_agrees_with_its_reference(test_data, tmp_path):
    demo, sofa = test_data / "mimic-iii-demo", tmp_path / "sofa.csv"
    (tables := tmp_path / "tables").symlink_to(demo / "tables")
    out, rows = label(tables, "--site", SITE, "--sofa", sofa)
    shares = {name.strip(): agrees.mean() for name, agrees in compare(demo, out, sofa)[0].items()}
    assert len(rows) == 75
    assert shares["The same Sepsis-3 label"] >= 0.9
    assert shares["Onset within 12 h of the two times"] >= 0.8
    for organ in ("coagulation", "liver", "cardiovascular", "cns"):
        assert shares[f"{organ} alone"] >= 0.99
