"""Times that can be read in two ways, or cannot be meant."""

import pytest

from chart.errors import UnusableError


def timed(heading, *cells):
    rows = (f"A;{cell};{70 + n}\n" for n, cell in enumerate(cells))
    return f"encounter_id;{heading};HR\n" + "".join(rows)


def apart(*clocks):
    return timed("date;time", *(f"2024-05-2{n};{clock}" for n, clock in enumerate(clocks)))


@pytest.mark.parametrize(
    ("clocks", "time_format"),
    [
        (["1899-12-30 21:30:00", "1899-12-30 06:00:00"], None),
        (["12/30/1899 9:30 PM", "12/30/1899 6:00 AM"], None),
        (["1970-01-01T21:30:00.000", "1970-01-01T06:00:00.000"], None),
        (["2130", "600"], None),
        (["213000", "60000"], None),
        (["21.30", "6.00"], None),
        (["77400", "21600"], "seconds"),
        (["1290", "360"], "minutes"),
        (["21,5", "6"], "hours"),
        (["0.8958333333", "0.25"], "days"),
        (["2130", "0600"], "%Y-%m-%d %H%M"),
    ],
)
def test_a_time_of_day_goes_with_the_date_beside_it(read, listed, clocks, time_format):
    cohort = read(apart(*clocks), time_format=time_format)
    assert [row[1] for row in listed(cohort)] == ["2024-05-20 21:30", "2024-05-21 06:00"]


def test_a_spreadsheets_day_and_fraction_go_together(read, listed):
    cohort = read(timed("date;time", "45364;0,5", "45365;06:30"), time_format="excel")
    assert [row[1] for row in listed(cohort)] == ["2024-03-13 12:00", "2024-03-14 06:30"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (apart("36000", "54000"), "count from midnight"),
        (apart("600", "840"), "count from midnight"),
        (apart("9", "14"), "count from midnight"),
        (apart("9.50", "14.25"), "count from midnight"),
        (apart("0.25", "0.5"), "count from midnight"),
        (apart("2025-01-05 21:30", "2025-01-05 06:00"), "different dates"),
        (apart("2024-05-20 21:30", "2024-05-20 06:00"), "different dates"),
        (timed("time", "1899-12-30 21:30", "1899-12-30 06:00"), "placeholder date"),
        (timed("time", "259200000", "262800000"), "--time-format"),
        (timed("time", "1728000000", "1731600000"), "count from 1970 or from another start"),
        (timed("time", "1728000017", "1731600042", "60000"), "count from 1970"),
        (timed("time", "2024052010", "2024052011"), "spell a date"),
        (timed("time", "2405201030", "2405201145"), "spell a date"),
    ],
    ids=range(13),
)
def test_an_ambiguous_time_stops_the_reading(read, text, cause):
    with pytest.raises(UnusableError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [
        (["259200000", "262800000"], "milliseconds"),
        (["0", "3600"], "seconds"),
        (["900000000", "900003600"], "unix"),
    ],
)
def test_the_option_gives_a_counts_unit(read, cells, time_format):
    times = read(timed("time", *cells), time_format=time_format).events["time_ms"]
    assert times[1] - times[0] == 3_600_000


def test_dates_with_no_time_of_day_are_noted(read):
    assert "read as 00:00" in read(timed("date", "2024-05-20")).notes[0]


@pytest.mark.parametrize(
    "stray", ["2042-05-06 10:30", "2024-06-05 10:30", "1900-01-01 00:00", "2014-05-06 10:30"]
)
def test_a_stray_time_is_left_out_and_changes_nothing_else(read, listed, stray):
    times = ["2024-05-06 10:00", "2024-05-06 11:00"]
    clean, cohort = read(timed("time", *times)), read(timed("time", *times, stray))
    assert listed(cohort) == listed(clean)
    assert cohort.stays.equals(clean.stays)
    assert cohort.left_out[0].reason.startswith("a stray time")


def test_visits_under_patients_ids_are_not_strays(read):
    times = ["2024-01-06 10:00", "2024-05-06 10:00", "2024-05-06 11:00"]
    rows = "".join(f"P{n},{time},80\n" for n in range(6) for time in times)
    cohort = read("patient_id,time,HR\n" + rows)
    assert len(cohort.events) == 18
    assert "(6) are silent for over 27 days" in cohort.notes[0]


def test_a_result_later_than_a_worker_would_take_is_left_out(read):
    now = "2024-05-06 10:00"
    cohort = read(timed("time;available_at", f"{now};", f"{now};2999-12-31 00:00"))
    assert len(cohort.entry_of) == 1
    assert "over 30 days after" in cohort.left_out[0].reason


@pytest.mark.parametrize(
    "onsets",
    [
        ["1970-01-01 00:00", ""],
        ["12/30/1899", ""],
        ["9999-12-31", ""],
        ["0000-00-00 00:00:00", ""],
        ["2099-12-31", ""],
        ["2024-01-01", "2024-01-01"],
    ],
)
def test_an_onset_that_is_a_placeholder_stops_the_reading(read, onsets):
    rows = "".join(f"E{n},2024-05-06 10:00,80,{onset}\n" for n, onset in enumerate(onsets))
    with pytest.raises(UnusableError, match=r"line 2: .*placeholder date"):
        read("encounter_id,time,HR,onset\n" + rows)


def test_with_no_times_an_onset_is_a_diagnosis(read):
    cohort = read("encounter_id,HR,onset\nA,80,2024-05-06 10:00\nB,80,\n")
    assert (cohort.outcome, list(cohort.stays["sepsis"])) == ("diagnosis", [True, False])


@pytest.mark.parametrize(
    ("heading", "cell", "age"),
    [
        ("age", "307", 90),
        ("age", "999", None),
        ("age", "> 89", 89),
        ("age", "90 or older", 90),
        ("age", "064Y", 64),
        ("age", "18 months", 1.5),
        ("age", "<18", 17),
        ("dob", "1950-06-01", 73),
        ("dob", "06/25/2015", 8),
        ("dob", "01/02/20", None),
    ],
)
def test_ages_as_extracts_write_them(read, heading, cell, age):
    assert read(timed(f"time;{heading}", f"2024-05-06 10:00;{cell}")).stays["age"][0] == age
