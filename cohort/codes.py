"""Which variable a code or a column heading stands for."""

import re
from pathlib import Path
from zoneinfo import ZoneInfo

from chart.codemap import (
    BLOOD_PRESSURE,
    GCS_PARTS,
    CodeMap,
    SiteFileError,
    Target,
    read_code_map,
    unit_error,
    validate,
)
from chart.errors import UnusableError
from chart.meaning import Meaning
from chart.terminology import Coding
from chart.units import fold as fold_unit
from chart.variables import BY_NAME, VARIABLES
from cohort.options import ReadOptions, pairs

# Whole headings only: "urine glucose" is not glucose.
_ALSO_CALLED = {
    "HR": "heartrate pulserate",
    "O2Sat": "spo2 o2saturation pulseox",
    "SBP": "systolic systolicbp bpsystolic systolicbloodpressure sysbp",
    "MAP": "meanarterialpressure meanbp mbp",
    "DBP": "diastolic diastolicbp bpdiastolic diastolicbloodpressure diasbp",
    "Resp": "rr resprate respiratoryrate respirationrate respirations",
    "Temp": "bodytemperature",
    "Hct": "hematocrit",
    "Hgb": "hemoglobin hb",
    "Lactate": "lacticacid",
    "Platelets": "plt plateletcount",
    "Bilirubin_total": "totalbilirubin",
    "PTT": "aptt",
    "GCS": "gcstotal",
    "AVPU": "acvpu",
    "O2Flow": "o2flowrate oxygenflowrate",
    "OnOxygen": "supplementalo2 airoroxygen ono2",
    "Neutrophils": "anc neutrophilcount absoluteneutrophils absoluteneutrophilcount neutrophilsabs"
    " neutrophilsabsolute absneutrophils neutabs",
    "TriageLevel": "esi esilevel acuity triageacuity triagecategory emergencyseverityindex ctas",
    "Ambulance": "arrivedbyambulance byambulance arrivaltransport arrivalmode modeofarrival ems",
    "Antibiotic": "antibiotics antimicrobial antibioticgiven",
    "BloodCulture": "bloodcultures",
    "Vasopressor": "vasopressors",
    "Ventilated": "mechanicalventilation",
    BLOOD_PRESSURE: "bp nibp bloodpressure",
}
_BRACKETED_UNIT = re.compile(r"(.+?)\s*(?:\((.+)\)|\[(.+)\])")
_TEMPERATURE_SCALE = re.compile(r"(temp|temperature)(?:deg)?(c|f|celsius|fahrenheit)")
_SYSTEM_PREFIX = re.compile(r"^(loinc|mdc|snomed)[/:|]+", re.IGNORECASE)


def fold(name: str) -> str:
    """The form in which headings are compared: Heart Rate is heart_rate."""
    return re.sub(r"[\W_]", "", name.lower())


_NAMES = (
    {alias: name for name, aliases in _ALSO_CALLED.items() for alias in aliases.split()}
    | {
        fold(text): variable.name
        for variable in VARIABLES
        for text in (variable.name, variable.label)
    }
    | {fold(part): part for part in GCS_PARTS}
)


def is_unit(text: str) -> bool:
    """Whether any variable can be measured in it."""
    is_spelt = any(letter.isalpha() or letter == "%" for letter in text)
    return is_spelt and bool(fold_unit(text)) and any(each.takes(text) for each in VARIABLES)


class Codes:
    """The site's map, the command line's additions to it, and then the built-in names."""

    def __init__(self, options: ReadOptions) -> None:
        try:
            self.site = read_code_map(options.site, options.sender) if options.site else CodeMap()
            self._given = validate(
                CodeMap, {"codes": pairs("--code", options.code)}, Path("--code")
            )
        except SiteFileError as error:
            raise UnusableError("bad_option", str(error)) from None
        self._units = {fold(name): unit for name, unit in pairs("--unit", options.unit).items()}
        self._targets: dict[str, Target | None] = {}
        self._unused_units = {fold(name): name for name in pairs("--unit", options.unit)}
        self.zone = _zone(options.timezone) if options.timezone else self.site.time_zone

    def target(self, code: str) -> Target | None:
        if code not in self._targets:
            target = self._given.target(code) or self.site.target(code) or _built_in(code)
            if target:
                of_code, of_variable = map(self._units.get, (fold(code), fold(target.name)))
                target = target._replace(unit=of_code or target.unit or of_variable)
                self._unused_units.pop(fold(code), None)
                if wrong := unit_error(target.name, of_code or of_variable):
                    raise UnusableError("bad_option", f"--unit: {wrong}")
            self._targets[code] = target
        return self._targets[code]

    def meaning(self, code: str) -> Meaning | None:
        return (target := self.target(code)) and Meaning(target, _coding(code))

    def is_mapped(self, code: str) -> bool:
        return bool(self._given.target(code) or self.site.target(code))

    def check_units_were_used(self) -> None:
        """A misspelt name in --unit must not pass for a conversion."""
        variables = {fold(name) for name in _NAMES.values()}
        for folded, name in self._unused_units.items():
            if folded not in variables:
                raise UnusableError(
                    "bad_option", f"--unit: {name!r} is no variable, nor a code or column in use"
                )


def _coding(code: str) -> Coding:
    return Coding.bare(_SYSTEM_PREFIX.sub("", code))


def _built_in(code: str) -> Target | None:
    if "%" in code and "neut" in code.lower():  # a share of the white cells, not their count
        return None
    if name := _coding(code).standard_name or _NAMES.get(fold(code)):
        return Target(name)
    if scale := _TEMPERATURE_SCALE.fullmatch(fold(code)):
        return Target("Temp", scale[2])
    heading = _BRACKETED_UNIT.fullmatch(code.strip()[:200])
    if heading and (name := _NAMES.get(fold(heading[1]))):
        return Target(name, heading[2] or heading[3])
    for gap in re.finditer(r"[\s_,]+(in[\s_])?", code[:200]):  # as in glucose_mmol_l
        variable = BY_NAME.get(_NAMES.get(fold(code[: gap.start()]), ""))
        unit = code[gap.end() :].replace("_per_", "/").replace("_", "/")
        if variable and "/" in unit and is_unit(unit) and variable.takes(unit):
            return Target(variable.name, unit)
    return None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UnusableError(
            "bad_option", f"--timezone: {name!r} is not a zone such as Europe/London"
        ) from None
