"""Encodings, workbooks, messages, and files that are too large or are passed over."""

import gzip
import json
import zipfile
from datetime import date, datetime, time

import pytest
from openpyxl import Workbook

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import ReadOptions

LONG = "encounter_id;time;code;value;unit\r\nÉ1;2024-03-13 10:00;Creatinine;177;µmol/L\r\n"
WIDE = "encounter_id,time,HR\nE1,2024-03-13 10:00,80\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (LONG.encode("cp1252"), "windows-1252"),
        (LONG.encode("utf-16"), None),
        (b"\xfe\xff" + LONG.encode("utf-16-be"), None),
        (LONG.encode("utf-16-le"), "utf-16-le"),
        (LONG.encode("utf-8-sig"), "windows-1252"),
        (LONG.replace("\r", "\r\r").encode(), None),
    ],
    ids=range(6),
)
def test_the_mark_or_the_option_names_the_encoding(read, listed, data, encoding, pack):
    cohort = read(pack(data), encoding=encoding)
    assert listed(cohort) == [("É1", "2024-03-13 10:00", "Creatinine", 2.0)]


@pytest.mark.parametrize("text", [LONG, WIDE.replace("HR", "Temp (°C)")])
def test_bytes_that_are_not_utf8_stop_where_they_matter(read, text):
    with pytest.raises(UnusableError, match=r"line \d is not UTF-8.*--encoding windows-1252"):
        read(text.encode("cp1252"))


def test_bytes_that_are_not_utf8_do_no_harm_in_an_unused_column(read):
    assert len(read(WIDE.replace("HR", "HR,nurse").replace("80", "80,Zoë").encode("cp1252")).events)


@pytest.mark.parametrize("name", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(UnusableError, match="--encoding takes"):
        ReadOptions(encoding=name)


def test_a_workbook_is_read_as_its_cells_are_shown(tmp_path, listed):
    book = Workbook()
    vitals, labs, hidden = book.active, book.create_sheet("Labs"), book.create_sheet("Old")
    vitals.append(["Observations, March"])
    vitals.append([])
    vitals.append(["CSN", "Date", "Time", "Heart\nrate", "SpO2", "Temp", "sepsis"])
    vitals.append([815, date(2024, 3, 13), time(14, 5), 118, 0.94, "38,5", True])
    vitals["A4"].number_format, vitals["E4"].number_format = "000000", "0%"
    labs.append(["CSN", "time", "code", "value"])
    labs.append(["000815", datetime(2024, 3, 13, 15, 0), "pH", 7.312])  # noqa: DTZ001
    labs.append(["000815", datetime(2024, 3, 13, 15, 0), "Lactate", "2,5"])  # noqa: DTZ001
    hidden.append(["CSN", "time", "HR"])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "ward.xlsx")
    cohort = read_cohort(tmp_path / "ward.xlsx")
    assert {row[0] for row in listed(cohort)} == {"000815"}
    assert [(row[1][-5:], *row[2:]) for row in listed(cohort)] == [
        ("14:05", "HR", 118),
        ("14:05", "O2Sat", 94),
        ("14:05", "Temp", 38.5),
        ("15:00", "pH", 7.31),
        ("15:00", "Lactate", 2.5),
    ]
    assert cohort.stays["sepsis"].all()
    assert [(e.reason, e.first) for e in cohort.left_out] == [
        ("a hidden sheet", "ward.xlsx, sheet Old")
    ]


def test_every_file_of_a_folder_is_read_or_named(tmp_path):
    (tmp_path / "vitals.csv").write_text(WIDE)
    others = ["labs.xls", "gases.sas7bdat", "_more.csv", "fhir.ndjson", "a.csv", "b.csv"]
    for name in [*others, "~$lock.xlsx", ".DS_Store"]:
        (tmp_path / name).write_text('{"resourceType": "Patient"}' if "fhir" in name else "x,y\n")
    (tmp_path / "linked").symlink_to(tmp_path.parent)
    told = str(read_cohort(tmp_path).left_out)
    assert [name for name in [*others, "linked"] if name not in told] == []
    assert "lock" not in told


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(WIDE.encode() + b"\n" * 20_000_000), "unzips to over 200 times"),
        (WIDE + "E2," + "9" * 1_200_000 + "\n", "a line of over 1,048,576"),
        ("9" * 1_200_000, "a line of over"),
        (WIDE.replace("HR", "HR" + ",x" * 5100), "over 5,000 columns"),
        (b"PK\x03\x04 and no more", "not an .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(40), "not Parquet, .xlsx"),
        ('{"resourceType": "Bundle"}', "bridge convert"),
    ],
    ids=range(7),
)
def test_a_file_past_a_limit_or_of_another_kind_is_refused(read, data, cause):
    with pytest.raises(UnusableError, match=cause):
        read(data)


def test_a_workbook_that_unzips_to_too_much_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 20_000_000)
    with pytest.raises(UnusableError, match="unzips"):
        read_cohort(tmp_path / "x.xlsx")


def test_messages_are_read_as_they_finally_stood(read, listed):
    def message(encounter_id, hour, *observations, **fields):
        said = {"observations": observations} if observations else {}
        when = f"2024-03-13T{hour:02}:00:00Z"
        return json.dumps({"encounter_id": encounter_id, "time": when, **said, **fields})

    lactate = {"code": "Lactate", "id": "L1"}
    lines = [
        message("ED1", 8, action="admit", age=71, sex="F", setting="emergency"),
        message("ED1", 9, {"code": "Temp", "value": 102.2, "unit": "[degF]"}),
        message("ED1", 10, lactate | {"value": 9.1}, {"code": "WBC", "value": 2, "id": "W"}),
        "{cut short",
        message("ED1", 11, action="merge", into="IN1"),
        message("IN1", 10, lactate | {"value": 15, "comparator": ">", "status": "corrected"}),
        message("IN1", 10, lactate | {"value": 9.1}, {"id": "W", "status": "retracted"}),
        message("IN1", 12, {"code": "HR", "value": 180}, ward="7B", setting="ward"),
        message("IN1", 12, {"code": "HR", "value": 80, "status": "corrected"}),
    ]
    cohort = read("\n".join(lines), "events.jsonl")
    assert [row[2:] for row in listed(cohort)] == [("Temp", 39), ("Lactate", 15), ("HR", 80)]
    assert cohort.measurements()[1].details[0].comparator == ">"
    assert cohort.stays.select("encounter_id", "age", "sex").rows() == [("IN1", 71, "female")]
    assert list(cohort.events["setting"]) == ["emergency", "emergency", "ward"]
    assert [(entry.count, entry.first) for entry in cohort.left_out] == [
        (4, None),
        (1, "events.jsonl, line 4"),
    ]
