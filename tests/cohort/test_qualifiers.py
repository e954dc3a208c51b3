"""Columns that change what a row's value means."""

import pytest

from chart.errors import UnusableError
from chart.events import PLAIN


def long(heading, *rows):
    return f"encounter_id,time,code,{heading}\n" + "".join(
        f"A,2024-05-06 10:00,{r}\n" for r in rows
    )


@pytest.fixture
def values(read, listed):
    return lambda text, **options: [row[2:] for row in listed(read(text, **options))]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (long("value,Unit of measure", "Glucose,20,mmol/L"), {}),
        (long("value,unit,valueuom", "Glucose,20,ICU,mmol/L"), {}),
        (long("value,Einheit", "Glucose,20,mmol/L"), {"column": ["unit=Einheit"]}),
        ("csn,time,Glucose,unit_glucose\nA,2024-05-06 10:00,20,mmol/L", {}),
        ("csn,time,Glucose,unit\nA,2024-05-06 10:00,20,mmol/L", {"column": ["unit=unit"]}),
        ("csn,time,Glucose\n,,(mmol/L)\nA,2024-05-06 10:00,20", {}),
        ("csn,time,Glucose,crp,crp_unit\nA,2024-05-06 10:00,360,5,mg/dL", {}),
        (long("value,old", "Glucose,360,mmol/L"), {"code": ["old=ignore"]}),
    ],
    ids=range(8),
)
def test_a_unit_is_applied_wherever_it_is_stated(values, text, options):
    assert values(text, **options) == [("Glucose", 360)]


@pytest.mark.parametrize(
    "text",
    [
        long("value,Einheit", "Glucose,20,mmol/L", "HR,80,"),
        "csn,time,HR,Bilirubin,bili_u\nA,2024-05-06 10:00,80,14,umol/L",
        "csn,time,HR,Temp,scale\nA,2024-05-06 10:00,80,40,C",
    ],
)
def test_units_that_would_not_be_applied_stop_the_reading(read, text):
    with pytest.raises(UnusableError, match="holds units"):
        read(text)


def test_values_from_another_specimen_are_left_out(read, values):
    rows = ["Glucose,90,Serum", "Glucose,5000,Urine", "WBC,400,CSF", "PaCO2,60,Venous blood"]
    text = long("value,Specimen type", *rows, "Lactate,2,Venous blood", "HR,80,")
    assert values(text) == [("HR", 80), ("Glucose", 90), ("Lactate", 2)]
    assert sum(entry.count for entry in read(text).left_out) == 3
    wide = "csn,time,pH,fluid\nA,2024-05-06 10:00,7.3,blood\nA,2024-05-06 11:00,6.9,urine\n"
    assert values(wide) == [("pH", 7.3)]


@pytest.mark.parametrize(
    ("heading", "bad", "good"),
    [
        ("error", "1", "0"),
        ("is_deleted", "true", ""),
        ("valid", "N", "Y"),
        ("status", "Entered-in-error", "final"),
        ("status", "W", "F"),
        ("result_status", "Cancelled", ""),
        ("status", "preliminary", "final"),
        ("status", "final", "Corrected"),
    ],
)
def test_a_row_that_is_withdrawn_or_replaced_does_not_count(read, values, heading, bad, good):
    text = long(f"value,{heading}", f"Lactate,1.2,{good}", f"Lactate,8,{bad}")
    assert values(text) == [("Lactate", 1.2)]
    assert read(text).left_out[0].count == 1


def test_a_withdrawal_takes_the_first_copy_too(values):
    text = long("value,status", "Lactate,8,final", "HR,80,final", "Lactate,8,deleted")
    assert values(text) == [("HR", 80)]


@pytest.mark.parametrize("cell", ["Urine, random", "CANCELLED BY LAB"])
def test_doubtful_words_under_any_heading_are_pointed_out(read, cell):
    cohort = read(long("value,Material", "Creatinine,1,", f'Creatinine,20,"{cell}"'))
    assert any(f"Material says {cell[:5].lower()}" in note for note in cohort.notes)


def test_a_later_value_for_the_same_time_is_a_correction(read):
    arrivals = [(6, "10:30"), (1.5, "11:00"), (1.5, "11:30"), (6, "12:00")]
    cohort = read(long("value,available_at", *(f"Lactate,{v},2024-05-06 {t}" for v, t in arrivals)))
    details = [(event.details or [PLAIN])[0] for event in cohort.measurements()]
    assert [detail.status for detail in details] == ["final", "corrected", "final", "corrected"]
    assert details[3].issued_ms == cohort.events["available_ms"][3]
    assert "as a correction" in cohort.notes[0]


def test_two_values_with_nothing_to_order_them_are_pointed_out(read):
    assert "both count" in read(long("value", "Temp,39.1", "Temp,36.1")).notes[0]


@pytest.mark.parametrize(
    ("cells", "expected", "comparator"),
    [
        ("Lactate,___,6.8", [6.8], None),
        ("Lactate,see note,6.8", [6.8], None),
        ("Lactate,4.2,", [4.2], None),
        ("Lactate,>15,15", [15], ">"),
        ("Lactate,18 mg/dL,18", [2], None),
        ("GCS,14 confused,14", [14], None),
        ("BP,120/80,120", [120, 80], None),
        ("AVPU,Alert,1", [0], None),
    ],
)
@pytest.mark.parametrize("number", ["valuenum", "value_as_number"])
def test_a_value_given_as_text_and_as_a_number(read, number, cells, expected, comparator):
    (event,) = read(long(f"value,{number}", cells)).measurements()
    assert (event.values, (event.details or [PLAIN])[0].comparator) == (expected, comparator)


def test_a_bound_in_a_column_of_its_own(read):
    (event,) = read(long("value,operator", "Platelets,10,<", "HR,80,=")).measurements()
    assert [detail.comparator for detail in event.details] == [None, "<"]


@pytest.mark.parametrize(
    "text",
    [
        "csn,time,HR,EDI,onset\nA,1,80,10,4\nA,2,,70,\nA,3,81,,\nA,3.5,,20,\nA,5,,99,\nB,1,80,,",
        "csn,time,code,value,onset\nA,1,HR,80,4\nA,1,edi,10,\nA,2,edi,70,\nA,3,HR,81,\n"
        "A,3.5,edi,20,\nA,5,edi,99,\nB,1,HR,80,",
    ],
)
def test_a_sites_score_keeps_its_peaks_between_events_until_onset(read, text):
    cohort = read(text, score="EDI", time_format="hours")
    assert cohort.events.select("score", "score_peak").rows() == [(10, 70), (70, 70), (None, None)]
    assert not cohort.left_out
    with pytest.raises(UnusableError, match="no column or code 'ESM'"):
        read(text, score="ESM", time_format="hours")
