import gzip
import random
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from chart.clock import HOUR_MS, to_ms
from chart.errors import UnusableError
from chart.events import PLAIN, AdtEvent, Detail
from cohort import grouping, read_cohort, tables
from cohort.options import ReadOptions
from cohort.splits import is_test

WIDE = """encounter_id,time,HR,Temp,age,sex,onset
A,2024-03-13 10:00,88,37.5,71,female,2024-03-13 16:00
A,2024-03-13 11:00,,,71,female,2024-03-13 16:00
A,2024-03-13 12:30,118,,71,female,2024-03-13 16:00
B,2024-03-14 09:00,72,36.6,,,
"""
LONG = """encounter_id,time,code,value,unit,age,sex,onset
B,2024-03-14T09:00:00Z,hr,72,,,,
A,2024-03-13T12:30:00Z,8867-4,118,bpm,71,F,
A,2024-03-13T10:00:00Z,8310-5,99.5,[degF],71,F,2024-03-13T16:00:00Z
B,2024-03-14T09:00:00Z,Temp,36.6,Cel,,,
A,2024-03-13T10:00:00Z,147842,88,,,,
"""
READINGS = [
    ("A", "2024-03-13 10:00", "HR", 88),
    ("A", "2024-03-13 10:00", "Temp", 37.5),
    ("A", "2024-03-13 12:30", "HR", 118),
    ("B", "2024-03-14 09:00", "HR", 72),
    ("B", "2024-03-14 09:00", "Temp", 36.6),
]
PSV = "HR|Temp|Age|Gender|ICULOS|SepsisLabel\n"


def at(day, hour):
    return to_ms(datetime(2024, 3, day, hour, tzinfo=UTC))


@pytest.mark.parametrize(
    "text",
    [
        WIDE,
        LONG,
        WIDE.replace(",", ";").replace(".", ","),
        WIDE.replace(",", "\t"),
        WIDE.replace(",", " | "),
        WIDE.upper(),
        WIDE.replace("encounter_id", "Stay ID").replace("HR,Temp", "Heart Rate,Temperature (°C)"),
        "\ufeff" + WIDE.replace("\n", "\r\n"),
        WIDE.replace("\n", "\r"),
        'Vitals, ward 5 "March\nTime,printed by the ward\n\n' + WIDE,
        WIDE.replace("\n", "\n\n,,,,,,\n") + "4 rows selected\n",
        WIDE.replace("\n", ",\n"),
        WIDE.replace(",,", ",NULL,"),
        WIDE + WIDE.partition("\n")[2],
        gzip.compress(LONG.encode(), mtime=0),
    ],
    ids=range(15),
)
def test_every_way_of_saving_a_cohort_gives_the_same_one(read, listed, text):
    cohort = read(text)
    assert listed(cohort) == READINGS
    assert len(cohort.events) == 3
    assert cohort.stays["onset_ms"].to_list() == [at(13, 16), None]
    assert cohort.admissions() == [
        AdtEvent("A", at(13, 10), "admit", 71, "female", received_ms=at(13, 10))
    ]


def test_files_joined_end_to_end_may_repeat_their_header(read, listed):
    assert listed(read(WIDE + WIDE)) == READINGS


def test_chunks_and_row_order_leave_no_trace(read, listed, monkeypatch):
    rows = [
        f"S{i % 7},2024-03-13 {i % 24:02}:00,{'HR' if i % 2 else 'SBP'},{60 + i}"
        for i in range(200)
    ]
    header = "encounter_id,time,code,value\n"
    expected = listed(read(header + "\n".join(rows)))
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 300)
    monkeypatch.setattr(grouping, "BLOCK_ROWS", 17)
    rows += rows[:20]
    random.Random(0).shuffle(rows)
    shuffled = read(header + "\n".join(rows))
    assert listed(shuffled) == expected
    assert len(expected) == 200
    assert [(entry.count, entry.reason) for entry in shuffled.left_out] == [
        (20, "a repeat of another")
    ]


def test_partitioned_parquet_takes_columns_from_its_folders(tmp_path, listed):
    frame = pl.read_csv(WIDE.encode(), try_parse_dates=True)
    for name, kind in [("A", pl.Float32), ("B", pl.Float64)]:
        folder = tmp_path / f"hospital=St%20{name}" / f"encounter_id={name}"
        folder.mkdir(parents=True)
        own = frame.filter(encounter_id=name).drop("encounter_id").cast({"Temp": kind})
        own.write_parquet(folder / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    cohort = read_cohort(tmp_path)
    assert listed(cohort) == READINGS
    assert cohort.stays["hospital"].to_list() == ["St A", "St B"]


def test_a_folder_may_mix_shapes_and_other_files_are_reported(tmp_path, listed):
    (tmp_path / "vitals.csv").write_text(WIDE)
    (tmp_path / "labs.csv").write_text(
        "encounter_id,time,code,value\nB,2024-03-14 09:00,Lactate,2.5"
    )
    (tmp_path / "wards.csv").write_text("ward,beds\nED,30\n")
    cohort = read_cohort(tmp_path)
    assert listed(cohort) == [*READINGS, ("B", "2024-03-14 09:00", "Lactate", 2.5)]
    assert [(entry.what, entry.first) for entry in cohort.left_out] == [("files", "wards.csv")]


def test_physionet_onset_is_six_hours_after_the_first_label(tmp_path, listed):
    (folder := tmp_path / "training_setB").mkdir()
    (folder / "p1.psv").write_text(PSV + "80|NaN|60|1|1|0\nNaN|NaN|60|1|2|1\n90|38|60|1|3|1\n")
    (folder / "p2.psv").write_text(PSV + "70|NaN|40.5|0|5|0\n")
    cohort = read_cohort(tmp_path)
    assert listed(cohort)[0] == ("p1", "2020-01-01 01:00", "HR", 80)
    hours = (pl.col("onset_ms") - pl.col("start_ms")) // HOUR_MS
    assert cohort.stays.select("age", "sex", "hospital", hours).rows() == [
        (60, "male", "B", 8),
        (40.5, "female", "B", None),
    ]
    assert not cohort.notes


def test_the_published_files_match_the_table(test_data, listed):
    files = read_cohort(test_data / "physionet2019/psv")
    table = read_cohort(test_data / "physionet2019/development.parquet")
    same = table.select(table.stays["encounter_id"].is_in(files.stays["encounter_id"].implode()))
    assert listed(files) == listed(same)
    assert files.stays["onset_ms"].equals(same.stays["onset_ms"])
    assert table.stays["onset_ms"].count() == 2344


def test_meds_gives_birth_and_sex_as_rows(tmp_path, listed):
    for folder in ("data/train", "metadata"):
        (tmp_path / folder).mkdir(parents=True)
    pl.DataFrame({"code": ["x"]}).write_parquet(tmp_path / "metadata/codes.parquet")
    pl.DataFrame(
        {
            "subject_id": [7] * 4,
            "time": [None, "1960-06-01", "2024-03-13 10:00", "2024-03-13 10:00"],
            "code": ["GENDER//M", "MEDS_BIRTH", "LOINC/8867-4", "Blood Pressure"],
            "numeric_value": [None, None, 91.0, None],
            "text_value": [None, None, None, "120/80"],
        }
    ).write_parquet(tmp_path / "data/train/0.parquet")
    cohort = read_cohort(tmp_path)
    assert [reading[2:] for reading in listed(cohort)] == [("HR", 91), ("SBP", 120), ("DBP", 80)]
    assert cohort.stays.select("encounter_id", "age", "sex").rows() == [("7", 63, "male")]
    assert not cohort.left_out


def test_events_come_in_order_of_arrival(read, listed):
    cohort = read(
        "encounter_id,time,code,value,available_at\n"
        "A,2024-03-13 10:00,Lactate,<0.5,2024-03-13 12:00\n"
        "A,2024-03-13 10:00,WBC,9,2024-03-13 12:00\n"
        "A,2024-03-13 10:00,HR,80,\n"
        "A,2024-03-13 11:00,HR,90,2024-03-13 09:00\n"
    )
    assert [reading[3] for reading in listed(cohort)] == [80, 90, 0.5, 9]
    assert cohort.events["available_ms"].to_list() == [at(13, 10), at(13, 11), at(13, 12)]
    assert cohort.measurements(np.array([2]))[0].details == [Detail(comparator="<"), PLAIN]
    assert cohort.outcome is None


def test_onsets_and_facts_come_from_other_files(read, tmp_path):
    (tmp_path / "onsets.csv").write_text("CSN;Onset\nA;13.03.2024 18:00\nZ;13.03.2024 18:00\n")
    (tmp_path / "stays.csv").write_text("csn,age,ward\nB,>89,ED\n")
    cohort = read(
        "csn,time,HR\nA,2024-03-13 10:00,80\nB,2024-03-13 10:00,80\n",
        onsets=tmp_path / "onsets.csv",
        stays=tmp_path / "stays.csv",
        keep=("Ward",),
    )
    assert cohort.outcome == "onset"
    assert cohort.stays.select("onset_ms", "age", "by Ward").rows() == [
        (at(13, 18), None, None),
        (None, 89, "ED"),
    ]
    assert cohort.left_out[0].reason == "the stay has no observations"


def test_onsets_for_other_ids_are_refused(read, tmp_path):
    (tmp_path / "onsets.csv").write_text("encounter_id,onset\nMRN7,2024-03-13 18:00\n")
    with pytest.raises(UnusableError, match="none of the ids"):
        read(WIDE, onsets=tmp_path / "onsets.csv")


def test_a_patients_record_is_cut_into_visits_each_with_its_onset(read):
    cohort = read(
        "patient_id,time,HR,age,onset\n"
        "P,2020-03-13 10:00,80,50,2020-03-13 12:00\n"
        "P,2020-03-14 10:00,80,,\n"
        "P,2022-03-15 10:00,80,,\n"
        "P,2024-03-14 10:00,80,,2024-03-14 09:00\n",
        gap_days=2,
    )
    assert cohort.stays.select("encounter_id", "age").rows() == [
        ("P", 50),
        ("P#2", 52),
        ("P#3", 54),
    ]
    assert cohort.stays["onset_ms"].to_list()[1:] == [None, at(14, 9)]
    assert cohort.stays["onset_ms"][0] == cohort.stays["start_ms"][0] + 2 * HOUR_MS
    assert cohort.events["stay"].to_list() == [0, 0, 1, 2]


def test_the_splits_share_out_the_stays(read):
    text = "encounter_id,time,HR\n" + "".join(
        f"S{i},2024-03-13 10:00,{60 + i}\n" for i in range(60)
    )
    test, train = (read(text, split=split).measurements() for split in ("test", "train"))
    assert len(test) + len(train) == 60
    assert all(is_test(event.encounter_id) for event in test)
    assert all(event.values == [60 + int(event.encounter_id[1:])] for event in test + train)


def test_options_name_a_sites_columns(tmp_path, listed):
    (tmp_path / "x.csv").write_text("Export\nFall,Zeit,PULS\n007,2024-03-13 10:00,88\n")
    options = ReadOptions(column=["encounter_id=fall", "time=Zeit"], code=["puls=HR"])
    assert listed(read_cohort(tmp_path / "x.csv", options)) == [
        ("007", "2024-03-13 10:00", "HR", 88)
    ]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        (WIDE.encode("utf-16-le"), {}, "--encoding utf-16-le"),
        (b"PAR1 and no more", {}, "damaged"),
        (gzip.compress(WIDE.encode())[:40], {}, "damaged"),
        (WIDE.replace("encounter_id", "who"), {}, "--column encounter_id=NAME"),
        (WIDE.replace("HR,Temp", "x,y"), {}, "--code"),
        (WIDE.replace("37.5", "37,5"), {}, "line 2 has more fields"),
        (WIDE.replace("A,", '"SECRET,', 1), {}, "quotation mark"),
        (WIDE.replace("2024-03-13 16:00", "SECRET"), {}, "line 2: onset is not a time"),
        (WIDE.replace("onset", "SepsisLabel"), {}, "SepsisLabel is not 0 or 1"),
        (WIDE, {"column": ["time=when"]}, "no such column"),
        (WIDE, {"column": ["pulse=HR"]}, "takes the roles"),
        (WIDE, {"code": ["HR"]}, "with = between"),
        (WIDE, {"code": ["HR=pulze"]}, "none of"),
        (WIDE, {"unit": ["Tmp=F"]}, "no variable"),
        (WIDE, {"unit": ["Temp=kg"]}, "takes the units"),
        (WIDE, {"timezone": "Mars/Base"}, "not a zone"),
        (WIDE, {"keep": ("ward",)}, "no column named"),
    ],
    ids=range(18),
)
def test_a_refusal_names_the_cause_and_quotes_no_cell(read, text, options, cause):
    with pytest.raises(UnusableError, match=cause) as refusal:
        read(text, **options)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("note", ['"seen\nby ""night"" team"', "plain"])
def test_a_large_file_is_cut_between_rows(read, monkeypatch, note, pack):
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 100)
    rows = [f"S{i},2024-03-13 10:00,{note},{900 if i == 40 else 80}\n" for i in range(50)]
    cohort = read(pack(("Title\nencounter_id,time,note,HR\n" + "".join(rows)).encode()))
    assert len(cohort.events) == 49
    assert cohort.left_out[0].first == "cohort.csv, line 43"
