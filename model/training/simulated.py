"""Simulated ward charts: the courses that intensive care data lacks. They have no outcomes."""

import numpy as np

from chart.variables import BY_NAME, VARIABLES
from model.training.charts import Charts

Range = tuple[float, float]

# For each vital sign: its range in health, its range in sepsis, and the most noise on a reading.
_VITALS: dict[str, tuple[Range, Range, float]] = {
    "HR": ((52, 95), (100, 160), 6),
    "O2Sat": ((94.5, 100), (84, 96), 1.2),
    "Temp": ((36.1, 37.4), (38, 40.6), 0.25),
    "SBP": ((102, 160), (65, 108), 9),
    "Resp": ((11, 20), (22, 42), 2),
}
_HYPOTHERMIA = (34, 35.8)
_SEPTIC_TESTS: dict[str, Range] = {
    "WBC": (12, 28),
    "Lactate": (2, 7),
    "Creatinine": (1.2, 3),
    "BUN": (20, 60),
    "Platelets": (60, 200),
    "HCO3": (14, 23),
    "Bilirubin_total": (0.8, 3),
}
_USUAL_TESTS = ("Glucose", "Potassium", "Chloride", "Calcium", "Magnesium", "Hgb", "Hct")
_MAX_HOURS = 96


def simulate(stays: int, random: np.random.Generator) -> Charts:
    """Hourly charts of patients who stay well, arrive ill or fall ill, and who may recover."""
    hour = np.arange(_MAX_HOURS)

    def each(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (stays, 1))

    def chance(share: float) -> np.ndarray:
        return each(0, 1) < share

    sliding = each(1, 12)
    falls_ill = np.where(chance(0.3), -sliding, each(0, 6.5) ** 2)
    mends = np.where(chance(0.6), falls_ill + sliding + each(2, 14), np.inf)
    severity = np.minimum((hour - falls_ill) / sliding, 1 - (hour - mends) / each(0.5, 8))
    severity = severity.clip(0, 1) * chance(0.8) * each(0.5, 1.4).clip(max=1)
    noisiness = each(-0.4, 1).clip(min=0)

    def course(well: np.ndarray, ill: np.ndarray, noise: float) -> np.ndarray:
        level = well + severity * (ill - well) * chance(0.88)
        return np.asarray(level + noise * noisiness * random.standard_normal(severity.shape))

    columns = {}
    for name, (well, ill, noise) in _VITALS.items():
        cold = chance(0.12) & (name == "Temp")
        columns[name] = course(each(*well), np.where(cold, each(*_HYPOTHERMIA), each(*ill)), noise)
    diastolic = course(each(0.5, 0.68), each(0.48, 0.62), 0.03) * columns["SBP"]
    columns["MAP"] = np.where(chance(0.5), (columns["SBP"] + 2 * diastolic) / 3, np.nan)
    columns["DBP"] = np.where(chance(0.75), diastolic, np.nan)
    columns["O2Sat"] = np.where(chance(0.9), columns["O2Sat"], np.nan)
    columns["FiO2"] = np.where(chance(0.1), np.full(severity.shape, 0.21), np.nan)

    interval = random.choice([6, 12, 24, 24, _MAX_HOURS], (stays, 1))
    drawn = chance(0.45) & (hour % interval == each(-8, 12).clip(min=0).astype(int) % interval)
    breadth = each(0.2, 1.2)
    for name in [*_SEPTIC_TESTS, *_USUAL_TESTS]:
        low, high = BY_NAME[name].normal
        normal = each(low, high)
        septic = each(*_SEPTIC_TESTS[name]) if name in _SEPTIC_TESTS else normal
        ordered = drawn & (each(0, 1) < breadth)
        columns[name] = np.where(ordered, course(normal, septic, (high - low) / 10), np.nan)

    values = np.full((stays, _MAX_HOURS, len(VARIABLES)), np.nan, np.float32)
    for name, column in columns.items():
        values[..., BY_NAME[name].id] = column.clip(*BY_NAME[name].possible)
    last_hour = np.where(chance(0.1), _MAX_HOURS, falls_ill.clip(min=0) + each(8, 36))
    stay, hours = np.nonzero(hour < last_hour)
    return Charts(values[stay, hours], stay, hours, hours.astype(float), np.full(stays, np.inf))
