import json

import polars as pl
import pytest

from chart.antimicrobials import agents_in
from chart.codemap import CodeMap
from chart.drugs import Treatment, find_treatment
from chart.messages import decode_measurements
from chart.terminology import Coding

RXNORM, ATC = "http://www.nlm.nih.gov/research/umls/rxnorm", "http://www.whocc.no/atc"


def given(drug, *route, **site):
    """The variable that a drug counts as, or the reason why it does not count."""
    coding = Coding("", "", drug) if isinstance(drug, str) else Coding(*drug)
    found = find_treatment(CodeMap(**site), (coding,), route)
    return found.variable if isinstance(found, Treatment) else found.reason


@pytest.mark.parametrize(
    ("drug", "route"),
    [
        ("cefTRIAXone 2 g in sodium chloride 0.9% 100 mL IVPB", ()),
        ("PIPERACILLIN/TAZOBACTAM 4.5G", ("IV",)),
        ("Co-amoxiclav 625mg tablets", ("26643006",)),
        ("Co-trimoxazole", ("NG",)),
        ("Cefuroxim 1,5 g", ("i.v.",)),
        ("vancomicina", ("intravenosa",)),
        ("Céfépime", ("20045000",)),
        ("Cephalexin", ("PO", "Oral")),
        ("Benzylpenicillin sodium", ("IM",)),
        ("Zosyn", ("unknown",)),
        ("temocillin", ("IV",)),  # not listed: known by its family's ending
        ("micafungin", ("IV",)),
        ("acyclovir", ("IV",)),
        ("Metronidazole 0.5%", ("IV",)),
        (("2193", RXNORM), ("47625008",)),
        (("11124", "RXNORM"), ("IV",)),
        (("J01DH02", ATC), ()),
        (("J01DC07", "WC"), ("IV",)),
    ],
)
def test_a_systemic_antimicrobial_is_known_by_name_or_code(drug, route):
    assert given(drug, *route) == "Antibiotic"


@pytest.mark.parametrize(
    ("drug", "route", "reason"),
    [
        ("Gentamicin", ("BOTH EYES",), "not_systemic"),
        ("Ciprofloxacin", ("OU",), "not_systemic"),
        ("Ciprofloxacin 0.3%", (), "not_systemic"),
        ("Chloramphenicol eye drops", (), "not_systemic"),
        ("Fusidic acid cream", ("PO",), "not_systemic"),
        ("metroNIDAZOLE", ("6064005",), "not_systemic"),
        ("Tobramycin", ("IH", "Inhalation"), "not_systemic"),
        ("Vancomycin lock solution", ("IV",), "not_systemic"),
        ("Vancomycin", ("PO",), "not_systemic"),
        ("Vancomycin 125 MG Oral Capsule", (), "not_systemic"),
        ("Vancomycin trough level", (), "not_systemic"),
        ("Silver sulfadiazine", (), "not_systemic"),
        ("acyclovir", ("PO",), "not_systemic"),
        (("S01AA11", ATC, "gentamicin"), (), "other_drug"),
        (("2193", "LOCAL", "Paracetamol"), ("IV",), "other_drug"),
        ("Rifaximin", ("PO",), "other_drug"),
        ("Penicillamine", ("PO",), "other_drug"),
        ("Bleomycin", ("IV",), "other_drug"),
        ("Meropenem", ("ZVK",), "unknown_route"),
    ],
)
def test_what_does_not_treat_sepsis_is_left_out_with_its_reason(drug, route, reason):
    assert given(drug, *route) == reason


@pytest.mark.parametrize(
    ("drug", "route", "expected"),
    [
        ("NORepinephrine 4 mg in dextrose 5% 250 mL", ("IV",), "Vasopressor"),
        (("7512", RXNORM), (), "Vasopressor"),
        ("Argipressin", ("IV DRIP",), "Vasopressor"),
        ("Dobutamine", ("IV",), None),
        ("Adrenaline 1:1000", ("IM",), "not_systemic"),
        ("Lidocaine 1% with epinephrine", (), "not_systemic"),
        ("Phenylephrine nasal spray", (), "not_systemic"),
        ("Lactated Ringer's bolus", ("IV",), "Fluids"),
        ("Sodium chloride 0.9% flush", ("IV",), "not_systemic"),
        ("Heparin 25,000 units in sodium chloride", ("IV",), "not_systemic"),
        ("Sodium chloride 0.9%", ("NEB",), "not_systemic"),
    ],
)
def test_vasopressors_and_fluids_count_only_into_a_vein(drug, route, expected):
    assert given(drug, *route) == expected


def test_a_site_adds_and_removes_drugs_and_names_its_routes():
    site = {
        "antimicrobials": {"add": ["Fidaxomicin", "PHARM|77"], "remove": ["rifampicin"]},
        "routes": {"zvk": "intravenous"},
    }
    assert given("fidaxomicin 200 mg", "PO", **site) == "Antibiotic"
    assert given(("77", "pharm", "Study drug"), "IV", **site) == "Antibiotic"
    assert given("fidaxomicin", "topical", **site) == "not_systemic"
    assert given("RifAMPin 300 mg", "PO", **site) == "other_drug"
    assert given(("9384", RXNORM), "PO", **site) == "other_drug"
    assert given("Meropenem", "ZVK", **site) == "Antibiotic"


def test_each_spelling_of_a_drug_gives_one_generic_agent():
    for names in (["Zosyn", "Piperacillin-Tazobactam Na"], ["Sulfameth/Trimethoprim", "Bactrim"]):
        (only,) = {agents_in(name) for name in names}
        assert len(only) == 1


def test_a_kafka_dose_keeps_its_text_unless_that_belies_it():
    texts = ["ceftriaxone IV", "gentamicin eye drops", "cefepime (refused)", "our own blend"]
    doses = [{"code": "Antibiotic", "value": 1, "text": text} for text in texts]
    message = {"encounter_id": "a", "time": "2026-03-10T10:00:00Z", "observations": doses}
    event, problems = decode_measurements(json.dumps(message).encode())
    assert [detail.text for detail in event.details] == [texts[0], texts[3]]
    assert [problem.reason for problem in problems] == ["not_systemic"] * 2


def test_the_list_agrees_with_the_reference_on_real_prescriptions(test_data):
    folder = test_data / "mimic-iii-demo"
    reference = set(pl.read_parquet(folder / "reference/suspicion.parquet")["antibiotic_name"])
    rows = pl.read_csv(folder / "tables/prescriptions.csv.gz", columns=["drug", "route"])
    counts = rows.group_by("drug", "route").len().rows()
    differing = {
        (drug, route): count
        for drug, route, count in counts
        if (given(drug, route) == "Antibiotic") != (drug in reference)
    }
    assert sum(differing.values()) <= 0.05 * len(rows)
    missed = {drug for drug, _ in differing if drug in reference}
    assert missed == {"Vancomycin Oral Liquid", "Vancomycin Enema"}  # neither is absorbed
