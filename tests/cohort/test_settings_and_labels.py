import pytest

from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import ReadOptions

MOVES = """encounter_id,time,HR,setting,ward,available_at
A,2024-03-13 09:00,80,,,
A,2024-03-13 10:00,81,ED,Resus,
A,2024-03-13 11:00,82,,,2024-03-13 14:00
A,2024-03-13 12:00,,Intensive care,MICU,
A,2024-03-13 13:00,83,,,
B,2024-03-13 13:00,84,NULL,NULL,
"""


def places(cohort):
    return [(event.setting, event.ward) for event in cohort.measurements()]


def test_setting_and_ward_hold_from_their_time_within_a_stay(read):
    cohort = read(MOVES)
    resus, nowhere = ("emergency", "Resus"), (None, None)
    assert places(cohort) == [nowhere, resus, ("icu", "MICU"), resus, nowhere]
    assert [e.received_ms for e in cohort.measurements()] == list(cohort.events["available_ms"])


def test_the_option_fills_only_what_is_unknown(read):
    settings = read(MOVES, setting="ward").events["setting"]
    assert list(settings) == ["ward", "emergency", "icu", "emergency", "ward"]


def test_an_unknown_setting_ends_intensive_care_and_is_counted(read):
    cohort = read(
        "encounter_id,time,HR,setting\nA,2024-03-13 09:00,80,icu\nA,2024-03-13 10:00,81,stepdown\n"
    )
    assert list(cohort.events["setting"]) == ["icu", "ward"]
    assert "taken as ward" in cohort.left_out[0].reason


def test_physionet_is_intensive_care_unless_told_otherwise(read):
    text = "HR|ICULOS|SepsisLabel\n80|1|0\n81|2|0\n"
    assert set(read(text, "p1.psv").events["setting"]) == {"icu"}
    assert set(read(text, "p1.psv", setting="ward").events["setting"]) == {"ward"}


def test_movements_and_whole_stays_may_have_files_of_their_own(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "vitals.csv").write_text(
        "encounter_id,time,HR\nA,2024-03-13 09:00,80\nA,2024-03-13 11:00,81\nB,2024-03-13 09:00,82"
    )
    (data / "moves.csv").write_text("encounter_id,time,setting\nA,2024-03-13 10:00,ward\n")
    (tmp_path / "stays.csv").write_text("encounter_id,setting,sepsis\nA,emergency,yes\nB,icu,no\n")
    cohort = read_cohort(data, ReadOptions(stays=tmp_path / "stays.csv"))
    assert list(cohort.events["setting"]) == ["emergency", "ward", "icu"]
    assert (cohort.outcome, list(cohort.stays["sepsis"])) == ("diagnosis", [True, False])
    assert not cohort.left_out


def test_a_later_visit_has_its_own_setting_and_diagnosis(read):
    cohort = read(
        "encounter_id,time,HR,setting,sepsis\nP,2024-01-13 09:00,80,icu,1\n"
        "P,2024-02-13 09:00,81,,0\nP,2024-03-13 09:00,82,icu,1\n",
        gap_days=2,
    )
    assert list(cohort.events["setting"]) == ["icu", None, "icu"]
    assert list(cohort.stays["sepsis"]) == [True, False, True]


def test_a_patients_diagnosis_is_not_spread_over_their_visits(read, tmp_path):
    (stays := tmp_path / "stays.csv").write_text("encounter_id,sepsis\nP,1\n")
    text = "encounter_id,time,HR\nP,2024-01-13 09:00,80\nP,2024-02-13 09:00,81\n"
    with pytest.raises(UnusableError, match="which had sepsis"):
        read(text, gap_days=2, stays=stays)


@pytest.mark.parametrize(
    ("heading", "cells", "outcome", "sepsis"),
    [
        ("sepsis", ["1", "0"], "diagnosis", [True, False]),
        ("Sepsis", ["TRUE", ""], "diagnosis", [True, False]),
        ("sepsis", ["No", "1.0"], "diagnosis", [False, True]),
        ("onset", ["2024-03-13 12:00", ""], "onset", [True, False]),
        ("onset,sepsis", ["2024-03-13 12:00,1", ",1"], "onset", [True, True]),
        ("onset,sepsis", [",1", ",0"], "diagnosis", [True, False]),
        ("note", ["a", "b"], None, [None, None]),
    ],
)
def test_what_is_known_of_sepsis(read, heading, cells, outcome, sepsis):
    rows = [f"E{n},2024-03-13 09:00,80,{cell}\n" for n, cell in enumerate(cells)]
    cohort = read(f"encounter_id,time,HR,{heading}\n{''.join(rows)}")
    assert (cohort.outcome, list(cohort.stays["sepsis"])) == (outcome, sepsis)


def test_an_unreadable_diagnosis_stops_the_reading(read):
    with pytest.raises(UnusableError, match="line 2: sepsis is not 0 or 1"):
        read("encounter_id,time,HR,sepsis\nA,2024-03-13 09:00,80,possible\n")


def test_a_row_for_each_visit_needs_no_time(read, listed):
    text = "visit_id,hr,rr,later_hr,triage_level\nA,120,24,70,2\n"
    assert [row[2:] for row in listed(read(text, code=["triage_level=ignore"]))] == [
        ("HR", 120),
        ("Resp", 24),
    ]
    with pytest.raises(UnusableError, match="no time column"):
        read(text + "A,80,16,70,2\n")


@pytest.mark.parametrize("in_own_file", [False, True])
def test_beside_onsets_a_sepsis_column_of_other_words_does_not_stop_the_reading(
    read, tmp_path, in_own_file
):
    (onsets := tmp_path / "onsets.csv").write_text("encounter_id,onset\nA,2024-03-13 12:00\n")
    cohort = read(
        "encounter_id,time,HR,sepsis,onset\n"
        f"A,2024-03-13 09:00,80,severe,{'' if in_own_file else '2024-03-13 12:00'}\n"
        "B,2024-03-13 09:00,80,ruled out,\n",
        onsets=onsets if in_own_file else None,
    )
    assert (cohort.outcome, list(cohort.stays["sepsis"])) == ("onset", [True, False])
    assert any("line 2: sepsis is not 0 or 1" in note for note in cohort.notes)
