"""A simulated bedside monitor, whose every reading is noisy."""

from chart.events import Measurements
from chart.variables import BY_NAME

_WELL = {"HR": 78, "O2Sat": 97, "Temp": 36.9, "SBP": 124, "MAP": 88, "DBP": 70, "Resp": 15}
_SPREAD = {"HR": 4, "O2Sat": 1, "Temp": 0.15, "SBP": 6, "MAP": 4, "DBP": 4, "Resp": 1.5}


def measured(encounter_id, time_ms, values):
    known = [BY_NAME[name] for name in values]
    rounded = [float(round(values[variable.name], variable.decimals)) for variable in known]
    return Measurements(encounter_id, time_ms, bytes(variable.id for variable in known), rounded)


def monitor(encounter_id, times_ms, noise, levels=None):
    """Seven vital signs at each time, around those of a well patient or the `levels` given."""
    levels = _WELL | (levels or {})
    events = []
    for time_ms in times_ms:
        values = {name: noise.gauss(level, _SPREAD[name]) for name, level in levels.items()}
        events.append(
            measured(encounter_id, time_ms, values | {"O2Sat": min(values["O2Sat"], 100)})
        )
    return events
