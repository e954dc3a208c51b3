"""What standard codes and words stand for, beyond the catalogue's plain lists."""

import re
from typing import NamedTuple, TypeVar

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

    @property
    def is_standard(self) -> bool:
        return self.system.lower() in _SYSTEMS

    @property
    def is_drug_code(self) -> bool:
        """Whether it is from RxNorm or ATC, or may be."""
        return self.system == _ANY_SYSTEM or bool(_DRUG_SYSTEMS.search(self.system))

    @property
    def keys(self) -> list[str]:
        """The ways in which a list in the site file can name it."""
        texts = (self.code, f"{self.system}|{self.code}", self.display)
        return [text.lower() for text in texts if text]

    def __str__(self) -> str:
        """As the site file lists it, with the sender's name for it."""
        code = f"{self.system}|{self.code}" if self.system else self.code
        is_named = self.display not in ("", code)
        return f"{code[:120]} ({self.display[:60]})".lstrip() if is_named else code[:120]


_NameT = TypeVar("_NameT", bound=str)


def by_code(codes_by_name: dict[_NameT, str]) -> dict[str, _NameT]:
    return {code: name for name, codes in codes_by_name.items() for code in codes.split()}


OXYGEN_SATURATION = "2708-6"  # sent both by pulse oximeters and by blood-gas analysers
BODY_TEMPERATURE = "8310-5"  # blood-gas analysers also use it, for the temperature keyed in
SATURATIONS = frozenset({OXYGEN_SATURATION, "442476006", "1097811000000106", "1097821000000100"})
ON_OXYGEN, ROOM_AIR = "371825009", "722742002"
COMFORT_CARE = ("133918004", "385736008", "182964004")
VENTILATION = ("40617009", "1258985005", "444932008")
CODE_STATUS = ("304251008", "100823-4")  # their values name a status
CODE_STATUS_NAMES = ("codestatus", "resuscitationstatus", "resusstatus")
FINDINGS = frozenset({ON_OXYGEN, ROOM_AIR, *COMFORT_CARE, *VENTILATION})  # these need no value
_OXYGEN_SCORE = "1104331000000105"  # NEWS2's points: 0 on air, and 2 on oxygen
# A result under one of these codes or names says what the specimen of the others is.
SPECIMEN_QUESTIONS = frozenset(
    {
        "31208-2",
        "66746-9",
        "specimentype",
        "specimensource",
        "specimen",
        "sampletype",
        "samplesource",
    }
)
VENOUS_GAS_PANEL = "24339-4"
UREA_BY_MASS = frozenset({"3091-6", "20977-5"})
UREA_PER_NITROGEN = 2.14
IF_ARTERIAL = {"11557-6": "PaCO2", "11556-8": "PaO2", "20564-1": "SaO2"}
BLOOD_GAS_PANELS = frozenset({"24336-0", "24337-8", "24338-6", "24339-4"})

LOINC = (
    by_code({variable.name: variable.loinc for variable in VARIABLES})
    | by_code(
        {
            BLOOD_PRESSURE: "85354-9 55284-4 35094-2",
            "BUN": "22664-7 72903-8 3091-6 20977-5",  # urea
            "ComfortCare": " ".join(CODE_STATUS[1:]),
            **dict(zip(GCS_PARTS, ("9267-6", "9270-0", "9268-4"), strict=True)),
        }
    )
)
MDC = by_code({variable.name: variable.mdc for variable in VARIABLES}) | by_code(
    {
        IGNORE: "150016 150020 150028 150032 150036 150300",  # each heads three pressures
        **dict(zip(GCS_PARTS, ("153730", "153732", "153731"), strict=True)),
    }
)
SNOMED = by_code({variable.name: variable.snomed for variable in VARIABLES}) | by_code(
    {
        BLOOD_PRESSURE: "75367002 163020007 386534000 386536003 364090009 386532001 386533006"
        " 723237002 251076008 163033001 163034007 163035008",
        "OnOxygen": f"{ROOM_AIR} {_OXYGEN_SCORE}",
        "ComfortCare": " ".join([*COMFORT_CARE, CODE_STATUS[0]]),
        "Ventilated": " ".join(VENTILATION),
        **dict(zip(GCS_PARTS, ("281395000", "281397008", "281396004"), strict=True)),
    }
)
SNOMED_SYSTEMS = {
    "sct",
    "snm",
    "snm3",
    "snomed",
    "snomedct",
    "snomed-ct",
    "http://snomed.info/sct",
    "urn:oid:2.16.840.1.113883.6.96",
}
MDC_SYSTEMS = frozenset({"mdc", "urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24"})
# With no system, its check digit still marks a LOINC code.
LOINC_SYSTEMS = {"", "ln", "loinc", "http://loinc.org", "urn:oid:2.16.840.1.113883.6.1"}
_ANY_SYSTEM = "*"
_DRUG_SYSTEMS = re.compile(r"rxn|rxcui|atc|^wc$|\.113883\.6\.(88|73)$", re.IGNORECASE)
_NAMES = [*(variable.name for variable in VARIABLES), BLOOD_PRESSURE, *GCS_PARTS]
_SYSTEMS = {
    **dict.fromkeys(LOINC_SYSTEMS, LOINC),
    **dict.fromkeys(MDC_SYSTEMS, MDC),
    **dict.fromkeys(SNOMED_SYSTEMS, SNOMED),
    _ANY_SYSTEM: {name.lower(): name for name in _NAMES} | LOINC | MDC | SNOMED,
}

# FHIR's profiles put these on every vital sign of their kind, beside a code that says which it is.
GENERIC = frozenset(
    {BODY_TEMPERATURE, "8329-5", "386725007", "276885007", "150344", "150364", "150368"}
    | {*SATURATIONS, "103228002", "703421000", "8867-4", "364075005", "9279-1", "86290005"}
    | {"85354-9", "55284-4", "35094-2", "75367002"}
    | {"8480-6", "8462-4", "8478-0", "271649006", "271650006", "6797001"}
)
# These say no more than a generic code: panels, and measurements with no site.
UNSPECIFIC = frozenset(
    {"8716-3", "85353-1", "34565-2", "18684-1", "76278-1", "40443-4"}
    | {"11289-6", "11328-2", "11291-2", "11378-7"}
    | {"20564-1", "2710-2", "2713-6", "150017", "150018", "150019"}
)
OTHER_PRESSURE = "a pressure in the heart, lungs, veins or skull"
FETAL_RATE = "a fetal heart rate"
# Measurements that look like one of ours, and overrule any other code of the same result.
OTHER_MEASUREMENTS = by_code(
    {
        OTHER_PRESSURE: "76284-9 8440-0 8414-5 8385-7 75994-4"
        " 60985-9 60956-0 8404-6 8406-1 8430-1 8432-7 8375-8 8377-4 60998-2 60989-1 8399-8 8400-4"
        " 75933-2 60997-4 150044 150045 150046 150047 150052 150064 150065 150066 150067 150068"
        " 150069 150070 150071 150084 150087 150101 150102 150103 150105 150106 150107 153604"
        " 153608 153611 71420008 118433006 250844005 301141002 252076005 37476000 251068006"
        " 276760007 276755008 276769008 276756009 165077006 37087001 371829003 87179004",
        "the temperature of something other than the body": "60955-2 61009-7 98663-8 98657-0"
        " 39106-0 150356 150388 188500 188440 188508 188416 184296 364537001 248835004 250124002"
        " 364419004 364424001 364429006 431197002 364518005 363997004",
        FETAL_RATE: "55283-6 251670001 249043002",
        "a venous or regional saturation": "19224-5 97549-0 150332 160352 150688 2711-0"
        " 442349007 718059008 373638005 442381003 442386008",
        "a venous blood gas": "2021-4 2705-2 159800 159804",
        "a part of the breathing rate": "33438-3 19839-0 152498 151586",
        "an average, an extreme, a baseline or a target": "96607-7 96608-5 96609-3 723232008"
        " 716632005 315613000 428420003 852331000000103 928001000000104 852581000000105"
        " 927981000000106"
        " 852651000000100 852661000000102 852641000000103 852341000000107 852351000000105"
        " 852591000000107 852601000000101",
        "a test on another fluid than blood": "1964-6 16459-0 2756-5 5803-2 2748-2 2023-0 3095-7"
        " 3093-2 22700-9 17862-4 6874-2 2078-4 2070-1 15158-9 2161-8 14683-7 2162-6 2164-2 12190-5"
        " 2350-7 5792-7 25428-4 2349-9 2342-4 2344-0 19124-7 29365-4 2778-9 13539-2 2828-2 2821-7"
        " 15202-5 5770-3 1977-8 1974-5 11153-4 30398-2 17809-5 5794-3 5821-4 30405-5 33052-2",
        "ionised calcium": "1994-3 13959-2 83064-6",
        "a percentage of white cells": "770-8 769-0",
    }
)

# Close to a variable, but whether close enough is the site's decision.
SUGGESTIONS = by_code(
    {
        "HCO3": "2028-9 20565-8 34728-6 19230-2",
        "PaCO2": "11557-6 2020-6",
        "PaO2": "11556-8",
        "SaO2": "20564-1",
        "pH": "2746-6 19213-8 2745-8 2753-2",
        "BaseExcess": "1927-3 97547-4",
        "Bilirubin_direct": "15152-2",
        "Glucose": "99504-3",
        "AVPU": "80288-4",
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


def answer_key(value: str | float) -> str:
    """The form in which a value is looked up in ANSWERS: Walk-In is walkin."""
    return _SEPARATORS.sub("", value[:64].lower()) if isinstance(value, str) else f"{value:g}"


def _scale(lowest: int, *levels: str) -> dict[str, float]:
    numbered = enumerate(levels, lowest)
    return {answer_key(word): float(n) for n, words in numbered for word in words.split(",")}


def _lettered(letter: str, words: str) -> str:
    """Charts put a level's letter before or after its words, as in "A - Alert"."""
    both = (f"{word},{letter}{word},{word}{letter}" for word in words.split(","))
    return ",".join([letter, *both])


def _triage_level(level: int, code: str, *names: str) -> str:
    numbered = (f"{prefix}{level}" for prefix in ("", "ESI", "level", "ESI level", "category"))
    return ",".join([code, *names, *(n + name for n in numbered for name in ("", *names))])


_SEPARATORS = re.compile(r"(?<=.)[\s_:()-]+(?!\d)|(?<=[a-z])[\s_-]+")
_NO, _YES = "no,n,false,LA32-8,373067005", "yes,y,true,LA33-6,373066001"
_AIR = f"air,room air,RA,on air,breathing room air,none room air,{ROOM_AIR}"
_OXYGEN = (
    "oxygen,O2,on oxygen,patient on oxygen,supplemental oxygen,nasal cannula,nasal prongs,mask,"
    "face mask,simple mask,venturi mask,non-rebreather,non-rebreather mask,reservoir mask,"
    f"high flow nasal cannula,HFNC,{ON_OXYGEN},315041000"
)
# The words and answer codes that stand for a value: by variable, or by a code with its own scale.
ANSWERS = {
    "GCS_eye": _scale(1, "LA6553-7", "LA6554-5", "LA6555-2", "LA6556-0"),
    "GCS_verbal": _scale(1, "LA6557-8", "LA6558-6", "LA6559-4", "LA6560-2", "LA6561-0"),
    "GCS_motor": _scale(1, "LA6562-8", "LA6563-6", "LA6564-4", "LA6565-1", "LA6566-9", "LA6567-7"),
    "AVPU": _scale(
        0,
        _lettered("a", "alert,mentally alert,awake and alert,LA9340-6,248234008"),
        _lettered(
            "c",
            "confused,confusion,new confusion,newly confused,acute confusion,acutely confused,"
            "new onset confusion,confusion new,LA6560-2,130987000,40917007",
        ),
        _lettered(
            "v",
            "voice,verbal,responds to voice,responsive to voice,responds to verbal stimuli,"
            "LA17108-4,300202002",
        ),
        _lettered(
            "p",
            "pain,painful,responds to pain,responsive to pain,responds to painful stimuli,"
            "LA17107-6,450847001",
        ),
        _lettered("u", "unresponsive,unconscious,LA9343-0,422768004,418107008"),
    ),
    "TriageLevel": _scale(
        1,
        _triage_level(1, "LA21567-5", "resuscitation", "immediate"),
        _triage_level(2, "LA21752-3", "emergent", "very urgent"),
        _triage_level(3, "LA21753-1", "urgent"),
        _triage_level(4, "LA21754-9", "less urgent", "semi-urgent"),
        _triage_level(5, "LA21755-6", "non-urgent"),
    ),
    "Ambulance": _scale(
        0,
        f"{_NO},walk in,walked in,walk,on foot,ambulatory,self,car,private car,private vehicle,"
        "own transport,taxi,public transport,other",
        f"{_YES},ambulance,by ambulance,EMS,ground ambulance,air ambulance,helicopter",
    ),
    "OnOxygen": _scale(0, f"{_NO},{_AIR}", f"{_YES},{_OXYGEN}"),
    **dict.fromkeys(("Antibiotic", "BloodCulture", "Culture"), _scale(0, _NO, _YES)),
    "Vasopressor": _scale(0, f"{_NO},off,stopped", f"{_YES},on,started"),
    "Ventilated": _scale(0, f"{_NO},off,extubated", f"{_YES},on,intubated,{','.join(VENTILATION)}"),
    "ComfortCare": _scale(0, f"{_NO},0,0.0", f"{_YES},1,1.0"),
    "O2Flow": _scale(0, _AIR),
    "FiO2": dict.fromkeys(_scale(0, _AIR), 0.21),
    ROOM_AIR: _scale(0, f"{_YES},1,1.0,{_AIR}", f"{_NO},0,0.0"),
    _OXYGEN_SCORE: _scale(0, f"0,0.0,{_AIR}", f"2,2.0,{_OXYGEN}"),
}
OWN_SCALES = frozenset({ROOM_AIR, _OXYGEN_SCORE, *CODE_STATUS})  # a number under these is no value
