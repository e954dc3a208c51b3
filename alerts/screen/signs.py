"""Signs of inflammation and of infection: the SIRS signs, an earlier fever, and neutropenia."""

from alerts.screen.organs import HR, WINDOW_MS
from chart.clock import DAY_MS, MINUTE_MS
from chart.events import CareSetting
from chart.scores import SIRS_BREATHS, SIRS_PULSE, SIRS_TEMPERATURES, SIRS_WHITE_CELLS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME

RESP, TEMP, WBC, NEUTROPHILS = (BY_NAME[name].id for name in ("Resp", "Temp", "WBC", "Neutrophils"))
COLD, FEVER = SIRS_TEMPERATURES
FEW_CELLS, MANY_CELLS = SIRS_WHITE_CELLS
HYPOTHERMIA = 35
NEUTROPENIC_COUNT, NEUTROPENIC_CELLS = 0.5, 1.0  # the cells stand in if there is no differential
_NO_SIGN = (  # the temperature comes first, and the white cells last
    (TEMP, COLD, FEVER - 0.05),
    (HR, 0, SIRS_PULSE),
    (RESP, 0, SIRS_BREATHS),
    (WBC, FEW_CELLS, MANY_CELLS),
)
_FEVER_SAMPLED_MS = 25 * MINUTE_MS  # so that a probe costs little more than a nurse's rounds
_NEUTROPENIC = {NEUTROPHILS: NEUTROPENIC_COUNT, WBC: NEUTROPENIC_CELLS}
_NEUTROPENIA_MS = 2 * DAY_MS
_ICU_SIGNS = 3


def sirs_signs(timeline: Timeline, time_ms: int) -> list[Reading]:
    """The SIRS signs among the latest values of the six hours up to a time."""
    is_now, values, signs = time_ms == timeline.newest_ms, timeline.latest_values(), []
    for variable, low, high in _NO_SIGN:
        if is_now and low <= values[variable] <= high:
            continue
        reading = timeline.latest(variable, time_ms - WINDOW_MS, None if is_now else time_ms)
        if reading and not low <= reading.value <= high:
            signs.append(reading)
    return signs


def earlier_fever(timeline: Timeline, since_ms: int) -> list[Reading]:
    """Paracetamol often takes a fever down before the tests are back."""
    reading = timeline.latest(TEMP, since_ms)
    while reading and reading.value < FEVER:
        reading = timeline.latest(TEMP, since_ms, reading.time_ms - _FEVER_SAMPLED_MS)
    return [reading] if reading else []


def neutropenic_count(timeline: Timeline, now_ms: int) -> Reading | None:
    values = timeline.latest_values()
    for variable, limit in _NEUTROPENIC.items():
        if values[variable] <= limit and (
            count := timeline.latest(variable, now_ms - _NEUTROPENIA_MS)
        ):
            return count
    return None


def has_vital_sign(signs: list[Reading]) -> bool:
    return bool(signs) and signs[0].variable != WBC


def has_fever(signs: list[Reading]) -> bool:
    return any(sign.variable == TEMP and sign.value >= FEVER for sign in signs)


def shows_inflammation(signs: list[Reading]) -> bool:
    """Two SIRS signs. Fever or hypothermia is enough: age and beta blockers mute the others."""
    return len(signs) >= 2 or any(
        sign.variable == TEMP and not HYPOTHERMIA < sign.value < FEVER for sign in signs
    )


def shows_infection(signs: list[Reading], setting: CareSetting) -> bool:
    """A fast pulse and fast breathing alone go with any kind of shock."""
    if setting == "icu" and len(signs) < _ICU_SIGNS:  # surgery alone gives two
        return has_fever(signs)
    return any(sign.variable in (TEMP, WBC) for sign in signs)
