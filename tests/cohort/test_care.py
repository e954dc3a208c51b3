"""Care events, in every shape of cohort."""

import pytest

from chart.variables import VARIABLES

AT = "E1,2024-03-13 10:00"
GIVEN = [
    ("Antibiotic", 1, "ceftriaxone"),
    ("Antibiotic", 1, "co-trimoxazole 160/800"),
    ("BloodCulture", 1, None),
]


def care(cohort):
    return [
        (VARIABLES[r[0]].name, *r[1:])
        for r in cohort.readings()["variable", "value", "text"].rows()
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"encounter_id,time,code,value,text_value\n{AT},Antibiotic,1,ceftriaxone\n"
        f"{AT},Antibiotic,1,co-trimoxazole 160/800\n{AT},BloodCulture,1,\n",
        f"encounter_id,time,code,value\n{AT},Antibiotic,ceftriaxone\n"
        f"{AT},Antibiotic,co-trimoxazole 160/800\n{AT},Blood culture,Yes\n",
        f"subject_id,time,code,numeric_value,text_value\n{AT},Antibiotic,,ceftriaxone\n"
        f"{AT},Antibiotic,,co-trimoxazole 160/800\n{AT},BloodCulture,,\n",
        f"encounter_id,time,Antibiotic,BloodCulture,text_value\n{AT},1,,ceftriaxone\n"
        f"{AT},1,,co-trimoxazole 160/800\n{AT},,1,\n",
        f"encounter_id,time,Antibiotics,Blood cultures\n{AT},ceftriaxone,Y\n"
        f"{AT},co-trimoxazole 160/800,\n",
    ],
    ids=["long", "named in the value", "meds", "wide", "wide and named"],
)
def test_every_shape_gives_the_same_care(read, text):
    cohort = read(text)
    assert care(cohort) == GIVEN
    assert not [note for note in cohort.notes if note.startswith("Some values")]
    assert [d.text for d in cohort.measurements()[0].details] == [text for *_, text in GIVEN]


@pytest.mark.parametrize("said", ["held", "Not given", "refused"])
def test_a_dose_that_was_not_given_is_none(read, said):
    in_status = f"encounter_id,time,code,value,status\n{AT},Antibiotic,1,{said}\n{AT},HR,80,\n"
    assert care(read(in_status)) == [("HR", 80, None)]
    assert read(f"encounter_id,time,Antibiotic\n{AT},{said}\n").entries["value"].to_list() == [0]


def test_drugs_and_drains_charted_later_correct_nothing(read):
    rows = [
        "Antibiotic,1,cefepime",
        "UrineOutput,50,",
        "Antibiotic,1,vancomycin",
        "UrineOutput,80,",
    ]
    lines = [f"{AT},{row},2024-03-13 1{number}:00\n" for number, row in enumerate(rows)]
    cohort = read("encounter_id,time,code,value,text_value,available_at\n" + "".join(lines))
    assert (len(cohort.entry_of), len(cohort.corrections)) == (4, 0)


def test_care_with_no_time_is_not_put_at_the_first_vital_signs(read):
    cohort = read("visit_id,HR,blood_culture,antibiotic\nV1,130,1,1\n")
    assert care(cohort) == [("HR", 130, None)]
    assert "not used: blood_culture, antibiotic" in " ".join(cohort.notes)
