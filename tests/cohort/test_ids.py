"""Ids that would pool two patients, or split one."""

import polars as pl
import pytest

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import ReadOptions


def with_ids(*ids):
    return "csn;time;HR\n" + "".join(f"{i};2024-03-13 1{n}:00;80\n" for n, i in enumerate(ids))


def ids_of(cohort):
    return cohort.stays["encounter_id"].to_list()


@pytest.fixture
def folder(tmp_path):
    def folder(onsets=None, **files):
        (data := tmp_path / "data").mkdir()
        for name, text in files.items():
            (data / f"{name}.csv").write_text(text)
        (tmp_path / "onsets.csv").write_text(onsets or "")
        return read_cohort(data, ReadOptions(onsets=onsets and tmp_path / "onsets.csv"))

    return folder


@pytest.mark.parametrize(
    "ids",
    [["55", "7.70123E+11"], ["7,7E+11"], ["2E+12"], ["123456789012345000", "123456789012346000"]],
)
def test_rounded_ids_stop_the_reading(read, ids):
    with pytest.raises(UnusableError, match=r"line \d: the ids in csn have been rounded"):
        read(with_ids(*ids))


@pytest.mark.parametrize(("kind", "number"), [(pl.Float32, 30_000_001), (pl.Float64, 2**60)])
def test_ids_too_long_for_their_type_stop_the_reading(tmp_path, kind, number):
    rows = pl.read_csv(with_ids(number).encode(), separator=";").cast({"csn": kind})
    rows.write_parquet(tmp_path / "x.parquet")
    with pytest.raises(UnusableError, match="rounded"):
        read_cohort(tmp_path / "x.parquet")


def test_rounded_ids_that_were_written_out_show_by_their_people(read):
    text = (
        "csn,time,HR,age\n770123000000,2024-03-13 10:00,80,30\n770123000000,2024-03-13 11:00,80,80"
    )
    with pytest.raises(UnusableError, match="rounded"):
        read(text)


def test_ids_that_lost_nothing_are_read(read):
    cohort = read(with_ids("1.2345e+04", "1e+05", "77.0", "'0012", "12E45", "0", "007", "7"))
    assert set(ids_of(cohort)) == {"12345", "100000", "77", "0012", "12E45", "0", "007", "7"}


@pytest.mark.parametrize("nothing", ["NULL", "\\N", "nan", "<NA>", "Unknown", "?", "#REF!"])
def test_a_word_for_no_id_is_no_stay(read, nothing):
    cohort = read(with_ids("A", "A", nothing))
    assert ids_of(cohort) == ["A"]
    assert cohort.left_out[0].reason.startswith("no encounter_id")


@pytest.mark.parametrize("placeholder", ["0", "-1", "99999"])
def test_a_number_for_no_id_is_told_by_its_patients(read, placeholder):
    rows = [("P1", "5"), ("P2", placeholder), ("P3", placeholder)]
    lines = "".join(f"{patient},{stay},2024-03-13 10:00,80\n" for patient, stay in rows)
    cohort = read("subject_id,hadm_id,time,HR\n" + lines)
    assert ids_of(cohort) == ["5"]
    assert "the id covers several patients" in [entry.reason for entry in cohort.left_out]


@pytest.mark.parametrize(("ours", "theirs"), [("0815", "815"), ("e9", "E9"), ("1200", '"1,200"')])
def test_an_id_spelt_in_two_ways_stops_the_reading(folder, ours, theirs):
    onsets = f"csn,onset\n{theirs},2024-03-13 15:00\nB,2024-03-13 15:00\n"
    with pytest.raises(UnusableError, match="leading zeros, letter case"):
        folder(onsets, vitals=with_ids(ours, "B"))


def test_two_files_must_spell_their_ids_alike(folder):
    with pytest.raises(UnusableError, match=r"labs\.csv differ from those in vitals\.csv"):
        folder(vitals=with_ids("0815", "B"), labs=with_ids("815", "B"))


@pytest.mark.parametrize(
    ("vitals", "labs", "stay"),
    [("stay_id,csn", "csn", "csn"), ("hadm_id,subject_id", "subject_id", "subject_id")],
)
def test_files_are_joined_by_the_id_that_they_share(folder, vitals, labs, stay):
    cohort = folder(
        vitals=f"{vitals},time,HR\n{vitals.upper()},2024-03-13 10:00,80\n".replace("_ID", "_1"),
        labs=f"{labs},time,WBC\n{labs.upper()},2024-03-13 11:00,8\n".replace("_ID", "_1"),
    )
    assert ids_of(cohort) == [stay.upper().replace("_ID", "_1")]


def test_onsets_choose_among_a_tables_visit_ids(folder):
    vitals = "stay_id,hadm_id,time,HR\nI1,H1,2024-03-13 10:00,80\n"
    cohort = folder("hadm_id,onset\nH1,2024-03-13 15:00\n", vitals=vitals)
    assert cohort.stays.select("encounter_id", "sepsis").rows() == [("H1", True)]


def test_files_that_share_no_id_are_pointed_out(folder):
    cohort = folder(vitals=with_ids("A"), labs="stay_id,time,WBC\n1,2024-03-13 11:00,8\n")
    assert "No stay_id of labs.csv is in another file" in cohort.notes[0]
