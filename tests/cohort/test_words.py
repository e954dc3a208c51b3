import pytest

from chart.errors import UnusableError


def column(heading, *cells):
    rows = (f"A;2024-03-13 {hour:02}:00;80;{cell}\n" for hour, cell in enumerate(cells))
    return f"encounter_id;time;HR;{heading}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("heading", "cells", "name", "values"),
    [
        ("acuity", ["1", "ESI 3", "Non-urgent", "9"], "TriageLevel", [1, 3, 5]),
        ("Arrival mode", ["WALK IN", "AMBULANCE", "Walk-in", "UNKNOWN"], "Ambulance", [0, 1, 0]),
        ("ambulance", ["Y", "no", "TRUE", "0"], "Ambulance", [1, 0, 1, 0]),
        ("Air or oxygen", ["Air", "Nasal cannula"], "OnOxygen", [0, 1]),
        ("ANC (cells/uL)", ["400"], "Neutrophils", [0.4]),
        ("Neutrophils %", ["8", "12"], "", []),
        ("Neutrophils (%)", ["8", "12"], "", []),
        ("Temp;Temp_unit", ["39;NULL", "102.2;deg F"], "Temp", [39, 39]),
    ],
)
def test_headings_and_words_as_people_write_them(read, listed, heading, cells, name, values):
    readings = [each[2:] for each in listed(read(column(heading, *cells))) if each[2] != "HR"]
    assert readings == [(name, value) for value in values]


def test_a_column_of_unlabelled_neutrophil_percentages_stops_the_reading(read):
    with pytest.raises(UnusableError, match="percentage") as refusal:
        read(column("Neutrophils", 8, 71, 65))
    assert "If they are in" not in str(refusal.value)


def test_a_value_left_out_for_its_unit_shows_that_unit(read):
    cohort = read(column("Temp;Temp_unit", "35.1;F", "310;Kelvin", "99;F", "98;F"))
    assert sorted(entry.reason.split()[-1] for entry in cohort.left_out) == ["'F'", "'Kelvin'"]
