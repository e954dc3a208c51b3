"""The catalogue of variables: names, units, ranges and codes.

This material contains content from LOINC (https://loinc.org), which is copyright Regenstrief
Institute, Inc. and the LOINC Committee, and is available at no cost under the licence at
https://loinc.org/license. SNOMED CT is copyright SNOMED International.
"""

from dataclasses import dataclass, field
from functools import cached_property

from chart import units
from chart.errors import UnusableError


@dataclass(frozen=True, eq=False)
class Variable:
    id: int  # permanent: stored histories hold it, so it is never changed or used again
    name: str
    label: str
    unit: str
    decimals: int
    possible: tuple[float, float]
    normal: tuple[float, float]  # only words a reason; no score depends on it
    bedside: bool = False  # charted routinely, not ordered from a laboratory
    factors: dict[str, float] = field(default_factory=dict)  # other unit -> multiplier
    loinc: str = ""
    mdc: str = ""
    snomed: str = ""
    care: bool = False  # what clinicians did, not the patient's state: never a model's input

    @cached_property
    def _factor_by_spelling(self) -> dict[str, float]:
        factors = {**self.factors, self.unit: 1.0}
        return {name: factor for unit, factor in factors.items() for name in units.spellings(unit)}

    def takes(self, unit: str | None) -> bool:
        spelling = units.fold(unit or "")
        return not spelling or spelling in self._factor_by_spelling

    def unknown_unit(self) -> UnusableError:
        known = ", ".join([self.unit, *self.factors])
        return UnusableError("unknown_unit", f"{self.name} takes the units {known}")

    def convert(self, value: float, unit: str | None = None) -> float:
        """The value in this variable's own unit and precision, if a patient can have it."""
        if unit and (spelling := units.fold(unit)):
            factor = self._factor_by_spelling.get(spelling)
            if factor is None:
                raise self.unknown_unit()
            value = (value - 32 if spelling in _FAHRENHEIT else value) * factor
        elif self.name == "FiO2" and value > 1:
            value /= 100  # possible fractions and possible percentages do not overlap
        elif self.name == "Neutrophils" and value > _HIGHEST_BARE_NEUTROPHILS:
            too_many = f"Neutrophils over {_HIGHEST_BARE_NEUTROPHILS} with no unit"
            raise UnusableError("out_of_range", f"{too_many} may be a percentage")
        value = float(round(value, self.decimals))
        low, high = self.possible
        if not low <= value <= high:
            limits = f"{low} to {high} (unit: {self.unit})"
            raise UnusableError("out_of_range", f"{self.name} must be {limits}")
        return value


def _act(number: int, name: str, label: str) -> Variable:
    return Variable(number, name, label, "{score}", 0, (0, 1), (0, 1), bedside=True, care=True)


def _dose_rate(number: int, name: str, label: str, highest: float) -> Variable:
    """From this time until the next rate; 0 when the infusion stops."""
    unit, factors = "ug/kg/min", {"mg/kg/min": 1000, "ug/kg/h": 1 / 60, "ng/kg/min": 0.001}
    return Variable(number, name, label, unit, 3, (0, highest), (0, 0), True, factors, care=True)


# In order of id, so that an id also finds a variable here and in an hour's array of values.
# fmt: off
VARIABLES: tuple[Variable, ...] = (
    Variable(
        0, "HR", "pulse", "/min", decimals=1, possible=(10, 350), normal=(51, 90),
        bedside=True,
        loinc="8867-4 69000-8 68999-2 69001-6 8889-8 8890-6 8891-4 8892-2 8893-0 60978-4 76282-3"
        " 76476-1 76477-9",
        mdc="147842 149514 149530 149546 149522 149554 149562",
        snomed="364075005 78564009 8499008",
    ),
    Variable(
        1, "O2Sat", "oxygen saturation", "%", decimals=1, possible=(20, 100), normal=(95, 100),
        bedside=True,
        loinc="59408-5 59410-1 59417-6",
        mdc="150456",
        snomed="431314004 103228002 866661000000106 866681000000102 866701000000100"
        " 866721000000109",
    ),
    Variable(
        2, "Temp", "temperature", "Cel", decimals=1, possible=(20, 46), normal=(36.1, 37.9),
        bedside=True,
        factors={"[degF]": 1 / 1.8},
        loinc="8310-5 8329-5 8331-1 8332-9 8333-7 8328-7 8334-5 60834-9 60836-4 75539-7"
        " 60838-0 104063-3 76011-6 8330-3",
        mdc="150344 150364 150368 150392 188420 188424 188428 188452 188436 150348 150352 150372"
        " 150380 150396 188496",
        snomed="386725007 276885007 415882003 415945006 415974002 307047009 431598003 698831002"
        " 698832009 1222808002 415922000 415929009 364246006 431807005 703421000",
    ),
    Variable(
        3, "SBP", "systolic pressure", "mm[Hg]", decimals=1, possible=(20, 350), normal=(101, 160),
        bedside=True,
        factors={"kPa": 7.5006},
        loinc="8480-6 76534-7 76215-3 8459-0 8461-6 8460-8 89268-7",
        mdc="150021 150033 150037 150301 150029",
        snomed="271649006 72313002 163030003 407554009 407556006 400974009",
    ),
    Variable(
        4, "MAP", "mean pressure", "mm[Hg]", decimals=1, possible=(10, 300), normal=(70, 110),
        bedside=True,
        factors={"kPa": 7.5006},
        loinc="8478-0 76536-2 76214-6",
        mdc="150023 150035 150039 150303 150031",
        snomed="6797001",
    ),
    Variable(
        5, "DBP", "diastolic pressure", "mm[Hg]", decimals=1, possible=(5, 300), normal=(55, 95),
        bedside=True,
        factors={"kPa": 7.5006},
        loinc="8462-4 76535-4 76213-8 8453-3 8455-8 8454-1",
        mdc="150022 150034 150038 150302 150030",
        snomed="271650006 163031004 1091811000000102 407555005 407557002 400975005",
    ),
    Variable(
        6, "Resp", "breathing rate", "/min", decimals=1, possible=(1, 120), normal=(12, 20),
        bedside=True,
        loinc="9279-1 76174-2 19840-8 76170-0 76171-8 76172-6 76270-8",
        mdc="151562 151570 151578 151594 151650 151658 152490 151554",
        snomed="86290005 250810003",
    ),
    Variable(
        7, "EtCO2", "end-tidal CO2", "mm[Hg]", decimals=1, possible=(2, 150), normal=(35, 45),
        bedside=True,
        factors={"kPa": 7.5006},
        loinc="19891-1",
        mdc="151708 151728",
    ),
    Variable(
        8, "BaseExcess", "base excess", "mmol/L", decimals=1, possible=(-50, 50), normal=(-2, 2),
        factors={"meq/L": 1},
        loinc="1925-7 11555-0",
        mdc="160108",
    ),
    Variable(
        9, "HCO3", "bicarbonate", "mmol/L", decimals=1, possible=(1, 70), normal=(22, 29),
        factors={"meq/L": 1},
        loinc="1963-8 1959-6 1960-4 14627-4",
        mdc="160008",
    ),
    Variable(
        10, "FiO2", "inspired oxygen", "1", decimals=2, possible=(0.21, 1), normal=(0.21, 0.21),
        bedside=True,
        factors={"%": 0.01},
        loinc="3150-0 19994-3 71835-3",
        mdc="152196",
        snomed="250774007",
    ),
    Variable(
        11, "pH", "pH", "[pH]", decimals=2, possible=(6.3, 8), normal=(7.35, 7.45),
        loinc="2744-1 11558-4 33254-4",
        mdc="159748",
    ),
    Variable(
        12, "PaCO2", "PaCO2", "mm[Hg]", decimals=1, possible=(8, 250), normal=(35, 45),
        factors={"kPa": 7.5006},
        loinc="2019-8 32771-8",
        mdc="159752",
    ),
    Variable(
        13, "SaO2", "arterial saturation", "%", decimals=1, possible=(10, 100), normal=(95, 100),
        factors={"1": 100},
        loinc="2708-6",
        mdc="150324",
        snomed="442476006 1097811000000106 1097821000000100",
    ),
    Variable(
        14, "AST", "AST", "U/L", decimals=0, possible=(1, 50000), normal=(5, 40),
        factors={"ukat/L": 60},
        loinc="1920-8 30239-8 88112-8",
    ),
    Variable(
        15, "BUN", "urea nitrogen", "mg/dL", decimals=1, possible=(0.5, 350), normal=(7, 20),
        factors={"mmol/L": 2.801},
        loinc="3094-0 6299-2 12961-9 12962-7 14937-7 59570-2",
    ),
    Variable(
        16, "Alkalinephos", "alkaline phosphatase", "U/L", decimals=0, possible=(3, 10000),
        normal=(35, 130),
        factors={"ukat/L": 60},
        loinc="6768-6",
    ),
    # Total calcium. The lower limit keeps out ionised values and unlabelled mmol/L.
    Variable(
        17, "Calcium", "calcium", "mg/dL", decimals=1, possible=(3, 30), normal=(8.5, 10.5),
        factors={"mmol/L": 4.008, "meq/L": 2.004},
        loinc="17861-6 49765-1 2000-8",
    ),
    Variable(
        18, "Chloride", "chloride", "mmol/L", decimals=0, possible=(50, 180), normal=(98, 107),
        factors={"meq/L": 1},
        loinc="2075-0 2069-3 41650-3 41649-5",
        mdc="160104",
    ),
    Variable(
        19, "Creatinine", "creatinine", "mg/dL", decimals=2, possible=(0.05, 40), normal=(0.5, 1.2),
        factors={"umol/L": 1 / 88.42, "mmol/L": 11.31},
        loinc="2160-0 38483-4 21232-4 14682-9 59826-8 77140-2",
    ),
    Variable(
        20, "Bilirubin_direct", "direct bilirubin", "mg/dL", decimals=2, possible=(0, 60),
        normal=(0, 0.3),
        factors={"umol/L": 1 / 17.1},
        loinc="1968-7 14629-0",
    ),
    Variable(
        21, "Glucose", "glucose", "mg/dL", decimals=0, possible=(10, 3000), normal=(70, 140),
        factors={"mmol/L": 18.016, "g/L": 100},
        loinc="2345-7 2339-0 41653-7 2340-8 32016-8 41651-1 41652-9 14749-6 15074-8 14743-9",
        mdc="160184 160020",
    ),
    Variable(
        22, "Lactate", "lactate", "mmol/L", decimals=2, possible=(0.1, 40), normal=(0.3, 2),
        factors={"mg/dL": 1 / 9.008, "meq/L": 1},
        loinc="2524-7 32693-4 2518-9 2519-7 19239-3 19240-1 14118-4 59032-3 30242-2 30241-4"
        " 51829-0",
    ),
    Variable(
        23, "Magnesium", "magnesium", "mg/dL", decimals=1, possible=(0.2, 20), normal=(1.6, 2.6),
        factors={"mmol/L": 2.431, "meq/L": 1.215},
        loinc="19123-9 2601-3",
    ),
    Variable(
        24, "Phosphate", "phosphate", "mg/dL", decimals=1, possible=(0.1, 30), normal=(2.5, 4.5),
        factors={"mmol/L": 3.097},
        loinc="2777-1 2774-8 14879-1 24519-1",
    ),
    Variable(
        25, "Potassium", "potassium", "mmol/L", decimals=1, possible=(1, 15), normal=(3.5, 5.1),
        factors={"meq/L": 1},
        loinc="2823-3 6298-4 32713-0 39789-3 39790-1 77142-8",
        mdc="160016",
    ),
    Variable(
        26, "Bilirubin_total", "bilirubin", "mg/dL", decimals=1, possible=(0, 80),
        normal=(0.1, 1.2),
        factors={"umol/L": 1 / 17.1},
        loinc="1975-2 42719-5 59827-6 59828-4 14631-6 54363-7",
    ),
    Variable(
        27, "TroponinI", "troponin I", "ng/mL", decimals=3, possible=(0, 1000), normal=(0, 0.04),
        factors={"ng/L": 0.001},
        loinc="10839-9 42757-5 49563-0 89579-7",
    ),
    Variable(
        28, "Hct", "haematocrit", "%", decimals=1, possible=(5, 80), normal=(36, 50),
        factors={"1": 100},
        loinc="4544-3 20570-8 4545-0 31100-1 48703-3 32354-3 41654-5 71833-8",
        mdc="160132",
    ),
    Variable(
        29, "Hgb", "haemoglobin", "g/dL", decimals=1, possible=(1.5, 30), normal=(12, 17),
        factors={"g/L": 0.1, "mmol/L": 1.611},
        loinc="718-7 20509-6 30313-1 30350-3 55782-7 59260-0",
        mdc="159764",
    ),
    Variable(
        30, "PTT", "PTT", "s", decimals=1, possible=(8, 400), normal=(23, 37),
        loinc="14979-9 3173-2",
    ),
    Variable(
        31, "WBC", "white cells", "10*3/uL", decimals=1, possible=(0, 1000), normal=(4, 11),
        factors={"/uL": 0.001},
        loinc="6690-2 26464-8 804-5 49498-9 33256-9 12227-5",
    ),
    Variable(
        32, "Fibrinogen", "fibrinogen", "mg/dL", decimals=0, possible=(15, 2500), normal=(200, 400),
        factors={"g/L": 100},
        loinc="3255-7 48664-7 30902-1",
    ),
    Variable(
        33, "Platelets", "platelets", "10*3/uL", decimals=0, possible=(0, 5000), normal=(150, 450),
        factors={"/uL": 0.001},
        loinc="777-3 26515-7 778-1 49497-1 97995-5",
    ),
    Variable(
        34, "GCS", "Glasgow coma score", "{score}", decimals=0, possible=(3, 15), normal=(15, 15),
        bedside=True,
        loinc="9269-2",
        mdc="153728",
        snomed="248241002",
    ),
    Variable(
        35, "O2Flow", "oxygen flow", "L/min", decimals=1, possible=(0, 100), normal=(0, 0),
        bedside=True,
        loinc="3151-8 19941-4",
        snomed="427081008",
    ),
    # 0 alert, 1 newly confused, 2 responds to voice, 3 to pain, 4 unresponsive.
    Variable(
        36, "AVPU", "responsiveness", "{score}", decimals=0, possible=(0, 4), normal=(0, 0),
        bedside=True,
        loinc="67775-7",
        snomed="1104441000000107",
    ),
    # The absolute count, never the percentage of white cells.
    Variable(
        37, "Neutrophils", "neutrophils", "10*3/uL", decimals=2, possible=(0, 500),
        normal=(1.5, 8),
        factors={"/uL": 0.001},
        loinc="751-8 26499-4 753-4",
    ),
    # On a five-level scale such as the Emergency Severity Index: 1 is the most urgent.
    Variable(
        38, "TriageLevel", "triage level", "{score}", decimals=0, possible=(1, 5), normal=(3, 5),
        bedside=True,
        loinc="75636-1",
        snomed="1255873000",
    ),
    # 1 if the patient came by ambulance, and 0 if not.
    Variable(
        39, "Ambulance", "arrival by ambulance", "{score}", decimals=0, possible=(0, 1),
        normal=(0, 0),
        bedside=True,
    ),
    # 1 on supplemental oxygen and 0 on room air, for charts that give no flow.
    Variable(
        40, "OnOxygen", "supplemental oxygen", "{score}", decimals=0, possible=(0, 1),
        normal=(0, 0),
        bedside=True,
        snomed="371825009",
    ),
    # 1: a dose of a systemic antimicrobial was given, or a culture taken. 0 says that none was.
    _act(41, "Antibiotic", "antibiotic"),
    _act(42, "BloodCulture", "blood culture"),
    _act(43, "Culture", "other culture"),
    # 1 from this time, and 0 when it ends.
    _act(44, "Vasopressor", "vasopressor"),
    _act(45, "Ventilated", "ventilation"),
    _act(46, "ComfortCare", "comfort care"),
    # The volume of one bolus or bag, not a running total.
    Variable(
        47, "Fluids", "intravenous fluid", "mL", decimals=0, possible=(0, 20000), normal=(0, 20000),
        bedside=True, care=True,
        factors={"L": 1000},
    ),
    Variable(
        48, "PaO2", "PaO2", "mm[Hg]", decimals=1, possible=(15, 800), normal=(75, 100),
        factors={"kPa": 7.5006},
        loinc="2703-7",
        mdc="159756",
    ),
    # The volume passed since the reading before, not a running total.
    Variable(
        49, "UrineOutput", "urine output", "mL", decimals=0, possible=(0, 10000), normal=(0, 10000),
        bedside=True,
        factors={"L": 1000},
        loinc="9187-6",
    ),
    _dose_rate(50, "NorepinephrineRate", "noradrenaline rate", highest=10),
    _dose_rate(51, "EpinephrineRate", "adrenaline rate", highest=10),
    _dose_rate(52, "DopamineRate", "dopamine rate", highest=100),
    _dose_rate(53, "DobutamineRate", "dobutamine rate", highest=100),
)
# fmt: on

BY_NAME = {variable.name: variable for variable in VARIABLES}
CARE_IDS = frozenset(variable.id for variable in VARIABLES if variable.care)
_HIGHEST_BARE_NEUTROPHILS = 30  # most percentages are above it, and only a low count matters
_FAHRENHEIT = frozenset(units.spellings("[degF]"))
