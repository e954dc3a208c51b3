from datetime import UTC, date, datetime, time

import polars as pl
import pytest

from chart.errors import UnusableError
from cohort import read_cohort, tables
from cohort.options import ReadOptions


def with_times(*times):
    return "encounter_id;time;HR\n" + "".join(f"A;{text};80\n" for text in times)


def with_values(heading, *cells):
    rows = (f"A;2024-03-13 {hour:02}:00;{cell}\n" for hour, cell in enumerate(cells))
    return f"encounter_id;time;{heading}\n" + "".join(rows)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-13 14:05",
        "2024-03-13T14:05:00.000000",
        "2024-03-13T15:05:00+01:00",
        "2024-03-13 09:05:00-05",
        "2024-03-13 19:35 +0530",
        "2024-03-13 14:05:00 UTC",
        "2024/3/13 14:05",
        "13/03/2024 14:05",
        "3/13/24 2:05 PM",
        "13.03.2024 14.05",
        "13-MAR-24 02.05.00.000000 PM",
        "13MAR2024:14:05:00",
        "March 13th, 2024 at 2:05 p.m.",
        "Wed, 13 Mar 2024 14:05:00 GMT",
        "202403131405",
        "20240313090500-0500",
        "1710338700",
        "1710338700000",
    ],
)
def test_spellings_of_a_time(read, listed, text):
    assert listed(read(with_times(text)))[0][1] == "2024-03-13 14:05"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("3/13/2024 12:05 AM", {}, "2024-03-13 00:05"),
        ("3/13/2024 12:05 PM", {}, "2024-03-13 12:05"),
        ("2024-03-13 24:00", {}, "2024-03-14 00:00"),
        ("01.02.2024 10:00", {}, "2024-02-01 10:00"),
        ("01/02/2024 10:00", {"date_order": "dmy"}, "2024-02-01 10:00"),
        ("01/02/2024 10:00", {"date_order": "mdy"}, "2024-01-02 10:00"),
        ("45364,5", {"time_format": "excel"}, "2024-03-13 12:00"),
        ("90", {"time_format": "minutes"}, "2020-01-01 01:30"),
        ("130324 1405", {"time_format": "%d%m%y %H%M"}, "2024-03-13 14:05"),
        ("2024-07-01 12:00", {"timezone": "America/New_York"}, "2024-07-01 16:00"),
        ("2024-07-01T12:00:00Z", {"timezone": "America/New_York"}, "2024-07-01 12:00"),
        ("2150-01-01 12:00", {"timezone": "America/New_York"}, "2150-01-01 17:00"),
        ("2024-03-10 02:30", {"timezone": "America/New_York"}, "2024-03-10 07:30"),
        ("2024-11-03 01:30", {"timezone": "America/New_York"}, "2024-11-03 05:30"),
    ],
)
def test_times_under_options(read, listed, text, options, expected):
    assert listed(read(with_times(text), **options))[0][1] == expected


def test_the_last_row_can_settle_the_order_of_every_date(read, listed, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 50)
    cohort = read(with_times(*["01/02/2024 10:00"] * 5, "13/02/2024 10:00"))
    assert [reading[1] for reading in listed(cohort)] == ["2024-02-01 10:00", "2024-02-13 10:00"]


@pytest.mark.parametrize(
    ("times", "option"),
    [
        (["01/02/2024 10:00"], "--date-order"),
        (["13/02/2024 10:00", "02/13/2024 10:00"], "--date-order"),
        (["24/03/12 10:00", "24/03/13 10:00"], "--time-format"),
        (["45364.5"], "--time-format"),
        (["10:00", "11:00"], "--time-format"),
    ],
)
def test_ambiguous_times_stop_with_the_option_that_settles_them(read, times, option):
    with pytest.raises(UnusableError, match=option):
        read(with_times(*times))


def test_a_stray_time_costs_only_its_row(read):
    cohort = read(with_times("2024-03-13 10:00", "2024-02-30 10:00", "2024-03-13 11:00"))
    assert len(cohort.events) == 2
    assert (cohort.left_out[0].count, cohort.left_out[0].first) == (1, "cohort.csv, line 3")


@pytest.mark.parametrize(
    "columns",
    [
        {"date": ["13/03/2024"], "time": ["14:05"]},
        {"date": [date(2024, 3, 13)], "time": [time(14, 5)]},
        {"date": ["2024-03-13"], "time": ["2024-03-13 14:05"]},
        {"time": [datetime(2024, 3, 13, 14, 5, tzinfo=UTC)]},
    ],
)
def test_typed_and_separate_dates(tmp_path, listed, columns):
    path = tmp_path / "x.parquet"
    pl.DataFrame({"encounter_id": [12.0], "HR": [80], "Temp": [None], **columns}).write_parquet(
        path
    )
    assert listed(read_cohort(path)) == [("12", "2024-03-13 14:05", "HR", 80)]


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("Lactate", ["<0.5", "≥ 15", "2,5", "1.5e0"], [0.5, 15, 2.5, 1.5]),
        ("BaseExcess", ["\N{MINUS SIGN}3,5", "+2"], [-3.5, 2]),
        ("BP", ["120/80", "100 / 60 (73) mmHg"], [120, 80, 100, 73, 60]),
        ("SBP", ["120/80", "110"], [120, 80, 110]),
        ("Temp", ["102.2 F", "37°C"], [39, 37]),
        ("Temp [degF]", ["102.2"], [39]),
        ("temp_f", ["102.2"], [39]),
        ("Temp;Temp_unit", ["102.2;F", "37;C"], [39, 37]),
        ("O2Sat", ["94%"], [94]),
        ("FiO2", ["40", "0.4"], [0.4, 0.4]),
        ("AVPU", ["Alert", "V", "asleep"], [0, 2]),
        ("GCS", ["14/15"], [14]),
        ("gcs_eye;gcs_verbal;gcs_motor", ["3;4;6", "4;;6"], [13]),
        ("Platelets", ["1,250", "90.5"], [1250, 90]),
        ("Platelets", ["1.250", "90,5", "1 300"], [1250, 90, 1300]),
        ("TroponinI", ["1,250", "0,04"], [1.25, 0.04]),
        ("TroponinI", ["1.250"], [1.25]),
    ],
)
def test_values_as_people_type_them(read, listed, heading, cells, expected):
    assert [reading[3] for reading in listed(read(with_values(heading, *cells)))] == expected


def test_a_comma_that_could_be_either_needs_the_option(read, listed):
    text = with_values("AST", "1,250")
    with pytest.raises(UnusableError, match=r"line 2.*--decimal"):
        read(text)
    assert listed(read(text, decimal="point"))[0][3] == 1250


def test_an_unusable_value_is_counted_and_the_rest_of_its_row_is_kept(read, listed):
    cohort = read(with_values("HR;Resp", "900;20", "refused;18", "80;1.2.3", "81;n/a", "82;inf"))
    assert [reading[3] for reading in listed(cohort)] == [20, 18, 80, 81, 82]
    assert [(entry.count, entry.reason, entry.first[-6:]) for entry in cohort.left_out] == [
        (2, "Resp is not a number", "line 4"),
        (1, "HR is not a number", "line 3"),
        (1, "HR must be 10 to 350 (unit: /min)", "line 2"),
    ]


def test_fahrenheit_read_as_celsius_stops_with_an_option_that_works(read, listed):
    text = with_values("HR;temperature", "80;98.6", "80;102.2", "80;37")
    with pytest.raises(UnusableError, match=r"2 of 3 .* --unit 'temperature=\[degF\]'"):
        read(text)
    for unit in ("temperature=[degF]", "Temp=F"):
        assert [r[3] for r in listed(read(text, unit=[unit])) if r[2] == "Temp"] == [37, 39]
    assert {reading[2] for reading in listed(read(text, code=["temperature=ignore"]))} == {"HR"}


def test_values_that_are_possible_but_all_far_from_normal_are_noted(read):
    cohort = read(with_values("Bilirubin_total", *range(8, 20), *range(21, 30)))
    assert "umol/L" in cohort.notes[0]
    assert not read(
        with_values("Bilirubin_total", *range(8, 30)), unit=["bilirubin_total=umol/L"]
    ).notes


def test_the_site_file_gives_codes_units_and_the_zone(tmp_path, listed):
    site, data = tmp_path / "site.toml", tmp_path / "labs.csv"
    site.write_text(
        'time_zone = "Europe/Berlin"\n[codes]\nKREA = "Creatinine"\nPAIN = "ignore"\n'
        '[senders.LAB.default_units]\nCreatinine = "umol/L"\n'
    )
    rows = [f"A,2024-03-13 10:00,{cell}\n" for cell in ("krea,177", "PAIN,3", "XY,1")]
    data.write_text("encounter_id,time,code,value\n" + "".join(rows))
    cohort = read_cohort(data, ReadOptions(site=site, sender="LAB"))
    assert listed(cohort) == [("A", "2024-03-13 09:00", "Creatinine", 2.0)]
    assert cohort.unknown_codes == [("XY", 1)]


def test_a_column_of_lists_is_refused(tmp_path):
    path = tmp_path / "x.parquet"
    pl.DataFrame({"encounter_id": [[1]], "time": ["2024-03-13"], "HR": [80]}).write_parquet(path)
    with pytest.raises(UnusableError, match="encounter_id is not text"):
        read_cohort(path)
