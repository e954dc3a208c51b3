"""What would be misread in silence: each is read rightly, pointed out, or stops with its cause."""

import pytest

from chart.errors import UnusableError

AT = "E1,2024-03-13 10:00"
LONG = "encounter_id,time,code,value"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("encounter_id,date,taken,HR\nE1,2024-03-13,22:00,80\nE1,2024-03-13,2:00,90", "time=taken"),
        ("encounter_id,date,hour,HR\nE1,2024-03-13,22,80\nE1,2024-03-13,2,90", "time=hour"),
        (
            "encounter_id,obs_date,time,HR\nE1,2024-03-13,2000-01-01 22:00,80\n"
            "E1,2024-03-14,2000-01-01 02:00,90",
            "date=obs_date",
        ),
        ("encounter_id,date,time,am_pm,HR\nE1,2024-03-13,10:00,PM,80", "AM and PM"),
        (f"encounter_id,time,tz,HR\n{AT},EST,80", "--timezone"),
        (f"{LONG},label\n{AT},Glucose,22.4,Glucose (mmol/L)", "Glucose=UNIT"),
        (f"{LONG},range\n{AT},Bilirubin,14,3 - 21 umol/L", "Bilirubin=UNIT"),
        (f"{LONG},units,as_sent\n{AT},Glucose,22.4,,mmol/L", "Glucose=UNIT"),
        (f"{LONG},unit_concept_id\n{AT},Glucose,22.4,8753", "holds units"),
        (f"encounter_id,time,HR,age,age_unit\n{AT},150,20,months", "not in years"),
        (f"encounter_id,time,HR,SBP\n{AT},80,120\nencounter_id,time,SBP,HR\n{AT},130,70", "line 3"),
        ("csn,time,HR\n100234000000,2024-03-13 10:00,72\n100235000000,2024-03-13 10:00,9", "round"),
    ],
)
def test_what_would_change_a_time_a_unit_or_a_patient_stops_the_reading(read, text, cause):
    with pytest.raises(UnusableError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        f"encounter_id,time,day_date,HR\n{AT},2024-03-13,80\nE1,2024-03-14 02:00,2024-03-14,90",
        f"encounter_id,time,tz,HR\n{AT},UTC,80",
        f"{LONG},range\n{AT},Glucose,99,70-100 mg/dL",
        f"{LONG},unit,range\n{AT},Glucose,5.5,mmol/L,3.9-5.6 mmol/L",
        f"encounter_id,time,HR,age,age_unit\n{AT},80,50,Years",
    ],
)
def test_columns_that_agree_with_what_is_read_do_not(read, text):
    assert len(read(text).notes) == 1


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (f"{LONG},source\n{AT},Creatinine,3,UR", "source says ur"),
        (f"{LONG},panel\n{AT},PaCO2,55,VBG", "panel says vbg"),
        (f"{LONG},comment\n{AT},HR,155,Wrong patient", "comment says wrong"),
        (f"{LONG},is_current\n{AT},HR,155,N\n{AT},Resp,15,Y", "valid=is_current"),
        (f"{LONG},deleted_at\n{AT},HR,155,2024-03-13\n{AT},Resp,15,", "error=deleted_at"),
        (f"encounter_id,time,HR,onset,sepsis\n{AT},80,2024-03-15 10:00,0", "column says no"),
        ("encounter_id,time,HR\nE1,1710324005,80", "Unix time"),
    ],
)
def test_what_casts_doubt_is_pointed_out(read, text, note):
    assert note in " ".join(read(text).notes)


@pytest.mark.parametrize(
    ("heading", "bad", "good"),
    [
        ("status", "Canceled by lab", "Auth (Verified)"),
        ("status", "Rewritten", "FinishedRunning"),
        ("error", "wrong patient", ""),
        ("DELETE_FLAG", "1", "0"),
    ],
)
def test_a_row_that_is_withdrawn_in_other_words(read, listed, heading, bad, good):
    cohort = read(f"{LONG},{heading}\n{AT},HR,155,{bad}\n{AT},Resp,15,{good}")
    assert [row[2:] for row in listed(cohort)] == [("Resp", 15)]


@pytest.mark.parametrize(
    ("row", "name", "value"),
    [
        *((f"HR,118,{unit}", "HR", 118) for unit in ("NULL", "(null)", "<NA>", "No units", "?")),
        ("Temp,102.2,Deg. F", "Temp", 39),
        ("HR,112,BPM", "HR", 112),
        ("Lactate,GREATER THAN 15,mmol/L", "Lactate", 15),
        ("Potassium,6.1 H,", "Potassium", 6.1),
        ("Glucose,>600 (HH),mg/dL", "Glucose", 600),
        ("Platelets,12*,", "Platelets", 12),
        ("Fluids,1 L,", "Fluids", 1000),
        ("glucose_mmol_l,22.4,", "Glucose", 404),
        ("Bilirubin in umol/L,14,", "Bilirubin_total", 0.8),
    ],
)
def test_units_flags_and_bounds_as_extracts_write_them(read, listed, row, name, value):
    assert listed(read(f"{LONG},unit\n{AT},{row}"))[0][2:] == (name, value)


@pytest.mark.parametrize("nothing", ["0", "-1", "99999999", "not recorded", "*Unspecified"])
def test_an_id_that_stands_for_none_makes_no_stay(read, nothing):
    rows = "".join(f"{each},2024-03-13 10:00,80\n" for each in (nothing, "9001", "9002"))
    cohort = read(f"hadm_id,time,HR\n{rows}")
    assert (list(cohort.stays["encounter_id"]), len(cohort.left_out)) == (["9001", "9002"], 1)
