from pathlib import Path

import pytest

from chart.errors import UnusableError
from chart.terminology import LOINC, Coding
from chart.variables import BY_NAME, VARIABLES


@pytest.mark.parametrize(
    ("name", "value", "unit", "expected"),
    [
        ("Temp", 102.2, "[degF]", 39.0),
        ("Temp", 98.6, "°F", 37.0),
        ("Temp", 37.04, None, 37.0),
        ("Creatinine", 176.84, "µmol/L", 2.0),
        ("Creatinine", 0.09, "mmol/L", 1.02),
        ("Lactate", 36, "mg/dL", 4.0),
        ("WBC", 12.5, "K/uL", 12.5),
        ("WBC", 12.5, "x10^9/L", 12.5),
        ("WBC", 12500, "{cells}/uL", 12.5),
        ("Hgb", 134, "g/L", 13.4),
        ("Hct", 0.48, "L/L", 48),
        ("FiO2", 40, "%", 0.4),
        ("FiO2", 40, None, 0.4),
        ("FiO2", 0.4, "", 0.4),
        ("PaCO2", 5.3, "kPa", 39.8),
        ("TroponinI", 45, "ng/L", 0.045),
        ("HR", 80, "{beats}/min", 80),
        ("HR", 80, "Beats per Minute", 80),
        ("Temp", 39.1, "degrees C", 39.1),
        ("Temp", 39.1, "\N{DEGREE CELSIUS}", 39.1),
        ("Temp", 102.2, "\N{MASCULINE ORDINAL INDICATOR}F", 39),
        ("Creatinine", 176.84, "mcmol/L", 2.0),
        ("O2Flow", 4, "litres per minute", 4),
        *[
            ("Platelets", 90, unit, 90)
            for unit in [
                "10*3/mcL",
                "10³/µL",
                "10E9/L",
                "10**3/mm3",
                "X10+9/L",
                "K/cumm",
                "Thousand/uL",
                "/nL",
            ]
        ],
    ],
)
def test_a_value_is_converted_to_the_variables_own_unit(name, value, unit, expected):
    assert BY_NAME[name].convert(value, unit) == expected


@pytest.mark.parametrize(
    ("name", "value", "unit", "reason"),
    [
        ("Temp", 101.3, "Cel", "out_of_range"),
        ("Temp", 38.5, "[degF]", "out_of_range"),
        ("Temp", float("nan"), None, "out_of_range"),
        ("HR", float("inf"), None, "out_of_range"),
        ("Creatinine", 88, None, "out_of_range"),
        ("Calcium", 1.15, None, "out_of_range"),
        ("FiO2", 4, None, "out_of_range"),
        ("FiO2", 1, "%", "out_of_range"),
        ("Lactate", 2, "furlongs", "unknown_unit"),
        ("HR", 80, "mmHg", "unknown_unit"),
    ],
)
def test_an_unusable_value_is_refused_with_its_reason(name, value, unit, reason):
    with pytest.raises(UnusableError) as refusal:
        BY_NAME[name].convert(value, unit)
    assert refusal.value.reason == reason


def test_every_variable_keeps_its_id():
    """Stored histories hold these ids. Add a new variable at the end."""
    in_order_of_id = (
        "HR O2Sat Temp SBP MAP DBP Resp EtCO2 BaseExcess HCO3 FiO2 pH PaCO2 SaO2 AST BUN"
        " Alkalinephos Calcium Chloride Creatinine Bilirubin_direct Glucose Lactate Magnesium"
        " Phosphate Potassium Bilirubin_total TroponinI Hct Hgb PTT WBC Fibrinogen Platelets GCS"
        " O2Flow AVPU Neutrophils TriageLevel Ambulance OnOxygen Antibiotic BloodCulture Culture"
        " Vasopressor Ventilated ComfortCare Fluids PaO2 UrineOutput NorepinephrineRate"
        " EpinephrineRate DopamineRate DobutamineRate"
    )
    assert [(v.id, v.name) for v in VARIABLES] == list(enumerate(in_order_of_id.split()))


def test_a_trip_through_fahrenheit_changes_no_temperature():
    temperature = BY_NAME["Temp"]
    for tenths in range(300, 430):
        assert temperature.convert(round(tenths * 0.18 + 32, 1), "[degF]") == tenths / 10


@pytest.mark.parametrize("code", ["HR", "hr", " Hr ", "8867-4", "147842"])
def test_a_variable_is_found_by_name_or_code(code):
    assert Coding.bare(code).standard_name == "HR"


@pytest.mark.parametrize("code", ["1994-3", "2756-5", "8440-0", "6598-7", "4548-4", "150045"])
def test_a_look_alike_code_is_not_taken_for_a_variable(code):
    assert Coding.bare(code).standard_name is None


def test_every_loinc_code_has_its_check_digit_and_one_variable():
    listed = [code for variable in VARIABLES for code in variable.loinc.split()]
    assert len(listed) == len(set(listed))
    for code in LOINC:
        digits = [int(digit) for digit in reversed(code.replace("-", ""))]
        assert sum(digits[::2] + [sum(divmod(2 * d, 10)) for d in digits[1::2]]) % 10 == 0, code


def test_the_manual_lists_every_variable_with_its_codes():
    docs = Path(__file__).parents[2] / "docs"
    measurements, care = ((docs / name).read_text() for name in ("messages.md", "care-events.md"))
    for v in VARIABLES:
        row = f"| {v.name} | `{v.unit}` | {v.possible[0]:g} to {v.possible[1]:g} |"
        codes = f"| {v.loinc} | {v.mdc} | {v.snomed} |"
        assert f"`{v.name}`" in care if v.care else row in measurements and codes in measurements
