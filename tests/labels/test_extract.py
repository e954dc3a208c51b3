"""Extracts of simulated patients."""

import gzip
from pathlib import Path

import polars as pl
import pytest

from chart.clock import to_datetime
from chart.errors import UnusableError
from chart.variables import VARIABLES
from cohort import read_cohort
from cohort.extract.description import read_description
from cohort.options import ReadOptions

OMOP = Path(__file__).parents[2] / "examples" / "replay" / "omop.toml"
SITE = """
[[extract.stays]]
file = "visits"
encounter_id = "visit"
patient_id = "person"
arrival_time = "came"
discharge_time = "went"
sex = { file = "people", on = { person = "id" }, column = "sex" }

[[extract.movements]]
file = "moves"
optional = true
encounter_id = "visit"
time = "at"
ward = "place"
setting = { column = "place", map = { "*icu" = "icu" }, otherwise = "ward" }

[[extract.observations]]
file = "results"
unless = { wrong = 1 }
encounter_id = "visit"
patient_id = "person"
time = "at"
code = "test"
value = "result"

[[extract.antibiotics]]
file = "orders"
encounter_id = "visit"
date = "from"
end_date = "to"
drug = "drug"
route = "how"

[[extract.antibiotics]]
file = "given"
encounter_id = "visit"
time = "at"
drug = "drug"

[[extract.infusions]]
file = "given"
encounter_id = "visit"
time = "at"
end = "until"
gap_hours = 2
drug = "drug"
rate = "rate"

[codes]
PLT = "Platelets"
"""
TABLES = {
    "visits": "visit,person,came,went,kind\n01,P,2024-03-13 18:00,2024-03-17 09:00,urgent\n",
    "people": "id,sex\nP,F\nQ,M\n",
    "moves": "visit,at,place\n01,2024-03-13 18:00,7B\n01,2024-03-14 06:00,MICU\n",
    "results": "visit,person,at,test,result,wrong\n01,P,2024-03-13 19:00,PLT,200,\n"
    "01,P,2024-03-14 07:00,BloodCulture,1,0\n01,P,2024-03-14 08:00,PLT,70,0\n",
    "orders": "visit,from,to,drug,how\n",
    "given": "visit,at,until,drug,rate\n",
}


@pytest.fixture
def read(tmp_path):
    """Read TABLES with more rows. A table given as None is left out."""

    def read(site=SITE, options=None, **more):
        (folder := tmp_path / "extract").mkdir(exist_ok=True)
        for name, text in TABLES.items():
            if (rows := more.get(name, "")) is not None:
                (folder / f"{name}.csv").write_text(text + rows)
        (tmp_path / "site.toml").write_text(site)
        return read_cohort(folder, ReadOptions(site=tmp_path / "site.toml", **options or {}))

    return read


def listed(cohort, name):
    own = cohort.readings().filter(variable=next(v.id for v in VARIABLES if v.name == name))
    rows = own.sort("time_ms", "text")["time_ms", "value", "text"].rows()
    return [
        (f"{to_datetime(time):%d %H:%M}", (text if value else f"{text} off") if text else value)
        for time, value, text in rows
    ]


def test_replay_gets_each_stays_facts_and_whereabouts(read):
    cohort = read(options={"keep": ("kind",)})
    assert cohort.stays["encounter_id", "sex", "by kind"].rows() == [("01", "female", "urgent")]
    assert f"{to_datetime(cohort.stays['start_ms'][0]):%d %H:%M}" == "13 18:00"
    assert cohort.events["setting", "ward"].rows() == [("ward", "7B")] + [("icu", "MICU")] * 2


def test_a_row_with_no_visit_goes_by_its_patient_and_time(read):
    cohort = read(
        results=",P,2024-03-13 17:00,PLT,210,\n,P,2024-02-01 10:00,PLT,11,\n"
        ",Q,2024-03-14 10:00,PLT,12,\n02,P,2024-03-14 11:00,PLT,13,\n"
        "01,P,2025-03-14 10:00,PLT,14,\n01,P,2024-03-14 12:00,PLT,15,true\n"
    )
    assert listed(cohort, "Platelets") == [("13 17:00", 210), ("13 19:00", 200), ("14 08:00", 70)]
    assert [(entry.count, entry.first) for entry in cohort.left_out] == [
        (2, "results.csv, line 6"),
        (1, "results.csv, line 9"),
        (1, "results.csv, line 8"),
    ]


def test_an_order_gives_a_dose_a_day_unless_a_dose_is_timed(read):
    cohort = read(
        orders="01,2024-03-13,2024-03-30,Zosyn,IV\n01,2024-03-13,2024-03-15,Heparin,SC\n"
        "01,2024-03-13,2024-03-15,Erythromycin,OU\n01,2024-03-14,,Cefazolin,ZZ\n",
        given="01,2024-03-15 03:10,,piperacillin-tazobactam,\n",
    )
    assert listed(cohort, "Antibiotic") == [
        ("13 21:00", "Zosyn IV"),
        ("14 12:00", "Zosyn IV"),
        ("15 03:10", "piperacillin-tazobactam"),
        ("16 12:00", "Zosyn IV"),
        ("17 09:00", "Zosyn IV"),
    ]
    assert "the route 'ZZ' is not known" in cohort.left_out[0].reason


def test_rows_of_an_infusion_join_into_spells(read):
    rows = [(1, 3, 0.1), (2, 4, 0.1), (4, 5, 0.2), (6, None, 0.2), (7, None, 0), (15, 17, 0.05)]
    given = "".join(
        f"01,2024-03-14 {start:02}:00,{f'2024-03-14 {end:02}:00' if end else ''},Levophed,{rate}\n"
        for start, end, rate in rows
    )
    cohort = read(given=given + "01,2024-03-15 08:00,,phenylephrine,\n")  # a single push
    assert listed(cohort, "NorepinephrineRate") == [
        ("14 01:00", 0.1),
        ("14 04:00", 0.2),
        ("14 07:00", 0),
        ("14 15:00", 0.05),
        ("14 17:00", 0),
    ]
    drug = "norepinephrine"
    assert listed(cohort, "Vasopressor") == [
        ("14 01:00", drug),
        ("14 07:00", f"{drug} off"),
        ("14 15:00", drug),
        ("14 17:00", f"{drug} off"),
    ]


@pytest.mark.parametrize(
    ("convention", "onset"),
    [
        ("", "13 21:00"),
        ('suspect_from = "orders"', "14 07:00"),  # 13 hours after the order could have begun
        ('sofa_in = ["emergency"]', None),
    ],
)
def test_a_site_can_choose_other_conventions(read, convention, onset):
    cohort = read(f"[extract.labels]\n{convention}\n{SITE}", orders="01,2024-03-13,,Zosyn,IV\n")
    onset_ms = cohort.stays["onset_ms"][0]
    assert (onset_ms and f"{to_datetime(onset_ms):%d %H:%M}") == onset


def test_tables_may_be_packed_in_capitals_in_parts_or_typed(read, tmp_path):
    plain, folder = read(orders="01,2024-03-13,2024-03-15,Zosyn,IV\n"), tmp_path / "extract"
    (folder / "results").mkdir()
    results = pl.read_csv(
        folder / "results.csv", try_parse_dates=True, schema_overrides={"visit": pl.String}
    )
    for number, part in enumerate(results.iter_slices(2)):
        part.write_parquet(folder / "results" / f"{number}.parquet")
    header, rows = (folder / "orders.csv").read_text().split("\n", 1)
    text = f"Orders for March\n{header.upper()}\n{rows}".replace(",", ";")
    (folder / "ORDERS.csv.gz").write_bytes(gzip.compress(text.encode()))
    for name in ("results.csv", "orders.csv"):
        (folder / name).unlink()
    again = read_cohort(folder, ReadOptions(site=tmp_path / "site.toml"))
    assert again.readings().equals(plain.readings())


def test_a_missing_optional_table_is_noted(read):
    assert "The extract has no table named moves" in read(moves=None).notes[0]


@pytest.mark.parametrize(
    ("change", "more", "cause"),
    [
        (("", ""), {"orders": None}, "no table named orders"),
        (('"result"', '"res"'), {}, "results.csv has no column res"),
        (("gap_hours", "gap"), {}, "extract.infusions.0.gap: not a known key"),
        (('time = "at"\ncode', 'time = "test"\ncode'), {}, "results.csv, line 2: the time is"),
        (("", ""), {"given": "77,2024-03-15 03:10,,Zosyn,\n"}, "not one of those listed"),
        (("", ""), {"given": "1,2024-03-15 03:10,,Zosyn,\n"}, "leading zeros"),
        (("", ""), {"visits": "02,Q,soon,,\n"}, "line 3: came is not a time"),
        (("", ""), {"orders": "01,03/04/2024,,Zosyn,IV\n"}, "--date-order"),
    ],
)
def test_a_mistake_stops_the_reading_and_is_named(read, change, more, cause):
    with pytest.raises(UnusableError, match=cause):
        read(SITE.replace(*change), **more)


def test_a_rare_code_full_of_mistakes_costs_only_itself(read):
    def pulses(code, value, count):
        return "".join(f"01,P,2024-03-15 10:{n:02},{code},{value},\n" for n in range(count))

    site = SITE + 'SPARE = "HR"'
    assert len(listed(read(site, results=pulses("HR", 80, 40) + pulses("SPARE", 0, 6)), "HR")) == 40
    with pytest.raises(UnusableError, match="6 of 6 values of SPARE"):
        read(site, results=pulses("SPARE", 0, 6))


OMOP_TABLES = {
    "CONCEPT": """concept_id,concept_name,domain_id,vocabulary_id,concept_code
0,No matching concept,Metadata,None,No matching concept
1,Creatinine [Moles/volume] in Serum or Plasma,Measurement,LOINC,14682-9
2,micromole per liter,Unit,UCUM,umol/L
3,Bacteria identified in Blood by Culture,Measurement,LOINC,600-7
4,ceftriaxone 1000 MG Injection,Drug,RxNorm,1665021
5,Intravenous,Route,SNOMED,47625008
6,4 ML norepinephrine 1 MG/ML Injection,Drug,RxNorm,242969
7,"Respiratory Ventilation, 24-96 Consecutive Hours",Procedure,ICD10PCS,5A1945Z
""",
    "person": "person_id,gender_concept_id,year_of_birth\n9,8532,1950\n",
    "visit_occurrence": "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,"
    "visit_start_datetime,visit_end_date,visit_end_datetime,discharged_to_concept_id\n"
    "10,9,262,2024-03-13,2024-03-13 08:00,2024-03-16,2024-03-16 20:00,4216643\n"
    "11,9,9202,2023-01-05,,2023-01-05,,0\n",
    "visit_detail": "visit_occurrence_id,visit_detail_concept_id,visit_detail_start_date,"
    "visit_detail_start_datetime,care_site_id\n10,9203,2024-03-13,2024-03-13 08:00,1\n"
    "10,32037,2024-03-15,2024-03-15 11:00,2\n",
    "measurement": "person_id,visit_occurrence_id,measurement_concept_id,measurement_date,"
    "measurement_datetime,operator_concept_id,value_as_number,unit_concept_id,"
    "measurement_source_value,unit_source_value,value_source_value\n"
    "9,11,1,2023-01-05,,,70,2,CREA,,\n9,10,1,2024-03-13,2024-03-13 09:00,,80,2,CREA,,\n"
    "9,10,3,2024-03-15,2024-03-15 09:00,,,0,BCX,,No growth\n"
    "9,,1,2024-03-15,2024-03-15 10:00,4172704,260,2,CREA,,\n",
    "drug_exposure": "person_id,visit_occurrence_id,drug_concept_id,drug_exposure_start_date,"
    "drug_exposure_start_datetime,drug_exposure_end_date,drug_exposure_end_datetime,"
    "route_concept_id,drug_source_value,route_source_value\n"
    "9,10,4,2024-03-15,2024-03-15 09:30,2024-03-16,,5,,\n"
    "9,10,6,2024-03-15,2024-03-15 12:00,2024-03-16,2024-03-16 12:00,0,,IV\n",
    "procedure_occurrence": "person_id,visit_occurrence_id,procedure_concept_id,procedure_date,"
    "procedure_datetime\n9,10,7,2024-03-15,2024-03-15 14:00\n",
}


def test_the_omop_site_file(tmp_path):
    for name, text in OMOP_TABLES.items():
        (tmp_path / f"{name}.csv").write_text(text)
    cohort = read_cohort(tmp_path, ReadOptions(site=OMOP, definition="ase"))
    (stay,) = cohort.stays.rows(named=True)
    assert (stay["age"], stay["sex"], stay["on_arrival"]) == (73, "female", False)
    assert stay["onset_ms sepsis3"] == stay["onset_ms"] == stay["evidence"]["culture_ms"]
    assert stay["evidence"]["evidence"] == (
        "blood culture; 2 antimicrobial days, to the end of care; creatinine, vasopressor,"
        " ventilation"
    )
    assert cohort.events["setting"].unique(maintain_order=True).to_list() == ["emergency", "icu"]


def test_the_site_file_in_the_docs_is_valid(tmp_path):
    page = (OMOP.parents[2] / "docs" / "labelling.md").read_text()
    (site := tmp_path / "site.toml").write_text(page.split("```toml")[1].split("```")[0])
    assert [rows.file for rows in read_description(site).charted()] == [
        "results",
        "microbiology",
        "mar",
    ]


def test_a_table_that_gives_nothing_is_noted(read):
    cohort = read(orders="01,2024-03-13,2024-03-15,Unheardofmycine,IV\n")
    assert "orders.csv has no row that can be used." in cohort.notes
