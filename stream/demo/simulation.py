"""A simulated ward, for showing and testing the engine. It says nothing about accuracy."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from chart.clock import HOUR_MS, MINUTE_MS
from chart.events import AdtEvent, CareSetting, Detail, Event, Measurements
from chart.variables import BY_NAME

# For each variable: its level in a well patient, its level in sepsis, and the noise on a reading.
_VITALS: dict[str, tuple[float, float, float]] = {
    "HR": (76, 128, 3),
    "O2Sat": (97.5, 91, 0.7),
    "Temp": (36.8, 39.4, 0.12),
    "SBP": (124, 88, 5),
    "DBP": (72, 48, 3),
    "Resp": (15, 30, 1),
}
_LABS: dict[str, tuple[float, float, float]] = {
    "WBC": (7.5, 19, 0.8),
    "Creatinine": (0.9, 1.9, 0.08),
    "Platelets": (240, 130, 20),
}
_WITHOUT_FEVER = _VITALS | {"Temp": (36.8, 36.4, 0.12)}
_EMERGENCY_LABS = _LABS | {"Lactate": (1.1, 5.2, 0.15)}
_SLIDE_HOURS = 6
_ILL_HOURS = 4
_RECOVERY_HOURS = 4
_LAB_DELAY_MS = 70 * MINUTE_MS
_LAB_INTERVAL_HOURS = 24
# Hours after falling ill, what is done or found, its value, and its text.
_TREATMENT = (
    (4.5, "Lactate", 2.9, None),
    (4.6, "BloodCulture", 1, None),
    (4.9, "Antibiotic", 1, "piperacillin-tazobactam"),
    (5.2, "Fluids", 500, None),
)


@dataclass(frozen=True)
class SimulatedPatient:
    encounter_id: str
    bed: str
    falls_ill_at_hour: float | None = None
    recovers: bool = False
    has_fever: bool = True  # when ill
    is_treated: bool = False
    has_full_sets: bool = False  # with consciousness and oxygen, which NEWS2 needs
    ward: str = "Simulated"
    setting: CareSetting | None = None

    def severity(self, hour: float) -> float:
        if self.falls_ill_at_hour is None:
            return 0
        ill_for = hour - self.falls_ill_at_hour
        mending_for = ill_for - _SLIDE_HOURS - _ILL_HOURS if self.recovers else 0
        return max(0, min(1, ill_for / _SLIDE_HOURS, 1 - mending_for / _RECOVERY_HOURS))


def simulated_patients(count: int) -> list[SimulatedPatient]:
    """Of every twelve, one falls ill early and recovers, and one falls ill later."""
    courses = {2: (2, True), 8: (20, False)}
    return [
        SimulatedPatient(f"SIM-{n + 1}", str(n + 1), *courses.get(n % 12, (None, False)))
        for n in range(count)
    ]


def simulate_ward(
    patients: list[SimulatedPatient], start_ms: int, hours: int, seed: int = 0
) -> list[tuple[int, Event]]:
    """Events with the times at which they reach the chart, in that order."""
    noise = random.Random(seed)
    arrivals = [item for patient in patients for item in _stay(patient, start_ms, hours, noise)]
    return sorted(arrivals, key=lambda item: item[0])


def _stay(
    patient: SimulatedPatient, start_ms: int, hours: int, noise: random.Random
) -> Iterator[tuple[int, Event]]:
    encounter_id = patient.encounter_id
    vitals = _VITALS if patient.has_fever else _WITHOUT_FEVER
    if patient.has_full_sets:
        vitals = vitals | {"AVPU": (0, 0, 0), "OnOxygen": (0, 0, 0)}
    labs = _EMERGENCY_LABS if patient.setting == "emergency" else _LABS

    def measure(levels: dict[str, tuple[float, float, float]], time_ms: int) -> Measurements:
        severity = patient.severity((time_ms - start_ms) / HOUR_MS)
        variables, values = [BY_NAME[variable] for variable in levels], []
        for variable, (well, septic, spread) in zip(variables, levels.values(), strict=True):
            value = noise.gauss(well + severity * (septic - well), spread)
            digits = variable.decimals if well < 40 and variable.name != "Resp" else 0
            values.append(variable.convert(min(round(value, digits), variable.possible[1])))
        return Measurements(encounter_id, time_ms, bytes(v.id for v in variables), values)

    age = noise.randint(25, 90)
    admission = AdtEvent(encounter_id, start_ms, "admit", age, ward=patient.ward, bed=patient.bed)
    admission.setting = patient.setting
    yield start_ms, admission
    for hour in range(hours):
        time_ms = start_ms + hour * HOUR_MS + noise.randint(5, 25) * MINUTE_MS
        yield time_ms, measure(vitals, time_ms)
        if hour % _LAB_INTERVAL_HOURS == 0:
            yield time_ms + _LAB_DELAY_MS, measure(labs, time_ms)
    if patient.is_treated and patient.falls_ill_at_hour is not None:
        for after_hours, name, value, text in _TREATMENT:
            time_ms = start_ms + round((patient.falls_ill_at_hour + after_hours) * HOUR_MS)
            done = bytes([BY_NAME[name].id]), [float(value)], [Detail(text=text)]
            yield time_ms, Measurements(encounter_id, time_ms, *done)
