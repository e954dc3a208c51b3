"""What standard codes and words stand for, beyond the catalogue's plain lists."""

from typing import Literal, NamedTuple

from chart.codemap import BLOOD_PRESSURE, GCS_PARTS, IGNORE
from chart.variables import VARIABLES


class Coding(NamedTuple):
    code: str
    system: str = ""
    display: str = ""

    @classmethod
    def bare(cls, code: str) -> "Coding":
        """A code from a format with no place for its system. It may be a variable's name."""
        return cls(code.strip().lower(), _ANY_SYSTEM)

    @property
    def standard_name(self) -> str | None:
        """A variable's name, IGNORE, BLOOD_PRESSURE or one of GCS_PARTS."""
        return _SYSTEMS.get(self.system.lower(), {}).get(self.code)

    def __str__(self) -> str:
        """As the site file lists it, with the sender's name for it."""
        code = f"{self.system}|{self.code}" if self.system else self.code
        return f"{code[:120]} ({self.display[:60]})" if self.display else code[:120]


def by_code(codes_by_name: dict[str, str]) -> dict[str, str]:
    return {code: name for name, codes in codes_by_name.items() for code in codes.split()}


OXYGEN_SATURATION = "2708-6"  # sent both by pulse oximeters and by blood-gas analysers
BODY_TEMPERATURE = "8310-5"  # blood-gas analysers also use it, for the temperature keyed in
UREA_BY_MASS = frozenset({"3091-6", "20977-5"})
UREA_PER_NITROGEN = 2.14
IF_ARTERIAL = {"11557-6": "PaCO2", "20564-1": "SaO2"}
BLOOD_GAS_PANELS = frozenset({"24336-0", "24337-8", "24338-6", "24339-4"})

LOINC = by_code({variable.name: variable.loinc for variable in VARIABLES}) | by_code(
    {
        BLOOD_PRESSURE: "85354-9 55284-4 35094-2",
        "BUN": "22664-7 72903-8 3091-6 20977-5",  # urea
        **dict(zip(GCS_PARTS, ("9267-6", "9270-0", "9268-4"), strict=True)),
    }
)
MDC = by_code({variable.name: variable.mdc for variable in VARIABLES}) | {
    "150020": IGNORE  # heads a cuff's three pressures
}
MDC_SYSTEMS = frozenset({"mdc", "urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24"})
# With no system, its check digit still marks a LOINC code.
LOINC_SYSTEMS = {"", "ln", "loinc", "http://loinc.org", "urn:oid:2.16.840.1.113883.6.1"}
_ANY_SYSTEM = "*"
_NAMES = [*(variable.name for variable in VARIABLES), BLOOD_PRESSURE, *GCS_PARTS]
_SYSTEMS = {
    **dict.fromkeys(LOINC_SYSTEMS, LOINC),
    **dict.fromkeys(MDC_SYSTEMS, MDC),
    _ANY_SYSTEM: {name.lower(): name for name in _NAMES} | LOINC | MDC,
}

# Close to a variable, but whether close enough is the site's decision.
SUGGESTIONS = by_code(
    {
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
    }
)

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
    code: code in _MOLAR[name].split() for code, name in LOINC.items() if name in _MOLAR
}


def _scale(lowest: int, *levels: str) -> dict[str, float]:
    numbered = enumerate(levels, lowest)
    return {word: float(n) for n, words in numbered for word in words.lower().split(",")}


# The words and answer codes, in lower case, that stand for a value.
ANSWERS = {
    "GCS_eye": _scale(1, "LA6553-7", "LA6554-5", "LA6555-2", "LA6556-0"),
    "GCS_verbal": _scale(1, "LA6557-8", "LA6558-6", "LA6559-4", "LA6560-2", "LA6561-0"),
    "GCS_motor": _scale(1, "LA6562-8", "LA6563-6", "LA6564-4", "LA6565-1", "LA6566-9", "LA6567-7"),
    "AVPU": _scale(
        0,
        "a,alert,mentally alert",
        "c,confused,confusion,new confusion,newly confused",
        "v,voice,verbal,responds to voice",
        "p,pain,painful,responds to pain",
        "u,unresponsive",
    ),
}

Specimen = Literal["arterial", "venous", "other_blood", "not_blood"]

# HL7 tables 0070 and 0487, then SNOMED CT.
_SPECIMEN_CODES: dict[Specimen, str] = {
    "arterial": "BLDA ABLD 122552005",
    "venous": "BLDV MBLD 122555007",
    "other_blood": "BLD WB SER PLAS BLDC 119297000 119364003 119361006 122554006",
    "not_blood": "UR URC URT URNS CSF STL FLU PLR PRT SNV DIAF SPT 122575003 258450006 119339001",
}
SPECIMENS = {code: kind for kind, codes in _SPECIMEN_CODES.items() for code in codes.split()}
