"""Standard codes and words that need a rule, beyond the catalogue's plain lists."""

from typing import Literal, NamedTuple

from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, IGNORE, Target
from chart.variables import BY_LOINC, BY_MDC

Specimen = Literal["arterial", "venous", "other_blood", "not_blood"]


class Coding(NamedTuple):
    code: str
    system: str = ""
    display: str = ""


class Context(NamedTuple):
    """Where a reading was made, for the codes that mean two things."""

    laboratory: bool = False
    specimen: Specimen | None = None


BEDSIDE = Context()

OXYGEN_SATURATION = "2708-6"
BODY_TEMPERATURE = "8310-5"  # blood-gas analysers also use it, for the temperature keyed in
UREA_BY_MASS = frozenset({"3091-6", "20977-5"})
UREA_PER_NITROGEN = 2.14
IF_ARTERIAL = {"11557-6": "PaCO2", "20564-1": "SaO2"}
BLOOD_GAS_PANELS = frozenset({"24336-0", "24337-8", "24338-6", "24339-4"})

LOINC_SYSTEMS = frozenset({"ln", "loinc", "http://loinc.org", "urn:oid:2.16.840.1.113883.6.1"})
MDC_SYSTEMS = frozenset({"mdc", "urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24"})

LOINC = {
    code: Target(name)
    for code, name in {
        **{code: variable.name for code, variable in BY_LOINC.items()},
        **dict.fromkeys(("85354-9", "55284-4", "35094-2"), BLOOD_PRESSURE),
        **dict.fromkeys(("22664-7", "72903-8", *UREA_BY_MASS), "BUN"),
        **dict(zip(("9267-6", "9270-0", "9268-4"), GCS_PARTS, strict=True)),
    }.items()
}
MDC = {code: Target(variable.name) for code, variable in BY_MDC.items()} | {
    "150020": Target(IGNORE)  # heads a cuff's three pressures
}

# Close to a variable, but whether close enough is the site's decision.
SUGGESTIONS = {
    code: name
    for name, codes in {
        "HCO3": "2028-9 20565-8 34728-6 19230-2",
        "PaCO2": "11557-6 2020-6",
        "SaO2": "20564-1",
        "pH": "2746-6 19213-8 2745-8 2753-2",
        "BaseExcess": "1927-3 97547-4",
        "Bilirubin_direct": "15152-2",
        "Glucose": "99504-3",
        "SBP": "150017",
        "DBP": "150018",
        "MAP": "150019",
    }.items()
    for code in codes.split()
}

# Of the variables that have both molar and mass codes, the codes that promise moles.
_MOLAR = {
    "BUN": "14937-7 59570-2 22664-7 72903-8",
    "Calcium": "2000-8",
    "Creatinine": "14682-9 59826-8 77140-2",
    "Bilirubin_direct": "14629-0",
    "Bilirubin_total": "14631-6 54363-7",
    "Glucose": "14749-6 15074-8 14743-9",
    "Lactate": "2524-7 32693-4 2518-9 2519-7 19239-3 19240-1",
    "Magnesium": "2601-3",
    "Phosphate": "14879-1 24519-1",
    "Hgb": "59260-0",
}
PROMISES_MOLES = {
    code: code in _MOLAR[target.name].split()
    for code, target in LOINC.items()
    if target.name in _MOLAR
}

# Each part's LOINC answers, from one point upwards.
GCS_ANSWERS = dict(
    zip(
        GCS_PARTS,
        (
            ("LA6553-7", "LA6554-5", "LA6555-2", "LA6556-0"),
            ("LA6557-8", "LA6558-6", "LA6559-4", "LA6560-2", "LA6561-0"),
            ("LA6562-8", "LA6563-6", "LA6564-4", "LA6565-1", "LA6566-9", "LA6567-7"),
        ),
        strict=True,
    )
)

AVPU_WORDS = {
    word: level
    for level, words in enumerate(
        (
            "a,alert,mentally alert",
            "c,confused,confusion,new confusion,newly confused",
            "v,voice,verbal,responds to voice",
            "p,pain,painful,responds to pain",
            "u,unresponsive",
        )
    )
    for word in words.split(",")
}

# HL7 tables 0070 and 0487, then SNOMED CT.
_SPECIMEN_CODES: dict[Specimen, str] = {
    "arterial": "BLDA ABLD 122552005",
    "venous": "BLDV MBLD 122555007",
    "other_blood": "BLD WB SER PLAS BLDC 119297000 119364003 119361006 122554006",
    "not_blood": "UR URC URT URNS CSF STL FLU PLR PRT SNV DIAF SPT 122575003 258450006 119339001",
}
SPECIMENS = {code: kind for kind, codes in _SPECIMEN_CODES.items() for code in codes.split()}
