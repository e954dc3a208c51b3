"""Puts signs of inflammation and failing organs together into the screen's two levels."""

from collections.abc import Collection
from typing import NamedTuple

from alerts.record import ScreenLevel
from alerts.screen import organs
from alerts.screen.organs import HR, LACTATE, SBP, Criterion, Organ
from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS
from chart.events import CareSetting
from chart.scores import SIRS_BREATHS, SIRS_PULSE, SIRS_TEMPERATURES, SIRS_WHITE_CELLS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME

LEVELS_BY_SETTING: dict[CareSetting, tuple[ScreenLevel, ...]] = {
    "emergency": ("sepsis", "shock"),
    "ward": ("sepsis", "shock"),
    "icu": ("shock",),  # failing organs are why most of its patients are there
}

RESP, TEMP, WBC, NEUTROPHILS = (BY_NAME[name].id for name in ("Resp", "Temp", "WBC", "Neutrophils"))
LOOK_BACK_MS = 8 * DAY_MS  # no reading further back than this makes a difference

_WINDOW_MS = 6 * HOUR_MS
_LATE_TEST_MS = 12 * HOUR_MS  # a result this old still counts with the signs of its own time
_AROUND_DRAW_MS = 30 * MINUTE_MS  # on arrival, blood is often drawn before vital signs are charted
_COLD, _FEVER = SIRS_TEMPERATURES
_FEW_CELLS, _MANY_CELLS = SIRS_WHITE_CELLS
_NEUTROPENIC = {NEUTROPHILS: 0.5, WBC: 1.0}  # white cells stand in where there is no differential
_NEUTROPENIA_MS = 2 * DAY_MS
_SHOCK_LACTATE = 4
_STAYS_LOW_MS = 15 * MINUTE_MS
_COLLAPSED_SBP = 70


class Finding(NamedTuple):
    level: ScreenLevel
    criteria: tuple[Criterion, ...]  # one for each failing organ, worst first; then the signs

    @property
    def organs(self) -> dict[str, float]:
        """The failing organs, each with its severity."""
        return {met.organ: met.severity for met in self.criteria if met.organ}

    @property
    def time_ms(self) -> int:
        return max(met.reading.time_ms for met in self.criteria)


def screen(
    timeline: Timeline, setting: CareSetting, levels: Collection[ScreenLevel]
) -> Finding | None:
    """The highest of `levels` that the chart meets at its newest time."""
    # This runs for every event, so the common answers come from a look at the values alone.
    values = timeline.latest_values
    shock_only = "sepsis" not in levels
    if (
        shock_only
        and setting == "icu"
        and not (values[LACTATE] > 2 or values[SBP] < _COLLAPSED_SBP)
    ):
        return None
    temperature = values[TEMP]
    if not (
        values[HR] > SIRS_PULSE
        or values[RESP] > SIRS_BREATHS
        or temperature >= _FEVER
        or temperature < _COLD
    ):
        return None
    now_ms = timeline.newest_ms
    assert now_ms is not None
    failing, signs = _failing_with_signs(timeline, now_ms, shock_only)
    if not failing:
        return None
    is_shock = "shock" in levels and _is_shock(timeline, setting, failing, signs)
    if shock_only and not is_shock:
        return None
    worst_first = sorted(failing.values(), key=lambda met: -met.severity)
    cited = {met.reading.variable for met in worst_first}
    inflammation = [Criterion(sign) for sign in signs if sign.variable not in cited]
    return Finding("shock" if is_shock else "sepsis", (*worst_first, *inflammation))


def still_failing(
    timeline: Timeline, paged_for: Collection[str], levels: Collection[ScreenLevel]
) -> bool:
    """Whether an organ stands in the way of recovery, though the screen is no longer met.

    An organ that was paged for is judged with no baseline: by now the illness would be its own.
    """
    now_ms = timeline.newest_ms or 0
    has_sign = any(sign.variable != WBC for sign in _signs(timeline, now_ms))
    paged_rules = [rule for rule in organs.BEDSIDE + organs.TESTS if rule.organ in paged_for]
    for rule, reading in organs.abnormal(timeline, paged_rules, now_ms - DAY_MS):
        if has_sign or (rule in organs.BEDSIDE and rule.severity(reading.value) >= 1):
            return True
    bedside = organs.abnormal(timeline, organs.BEDSIDE, now_ms - _WINDOW_MS)
    return "sepsis" in levels and any(organs.if_new(timeline, *found) for found in bedside)


def _failing_with_signs(
    timeline: Timeline, now_ms: int, shock_only: bool
) -> tuple[dict[Organ, Criterion], list[Reading]]:
    """The newly failing organs that go with signs of inflammation, and those signs."""
    tests = organs.PERFUSION if shock_only else organs.TESTS
    suspects = organs.abnormal(timeline, tests, now_ms - _LATE_TEST_MS)
    values = timeline.latest_values
    if _could_be_inflamed(values[HR], values[RESP], values[TEMP], values[WBC]):
        bedside = organs.PRESSURE if shock_only else organs.BEDSIDE
        suspects += organs.abnormal(timeline, bedside, now_ms - _WINDOW_MS)
    neutropenia = None if shock_only else _neutropenia(timeline, now_ms)
    if not suspects and not neutropenia:
        return {}, []
    signs = signs_now = _signs(timeline, now_ms)
    if all(sign.variable == WBC for sign in signs_now):
        return {}, []
    is_inflamed = _is_inflamed(signs_now)
    failing: dict[Organ, Criterion] = {}
    for rule, reading in suspects:
        counts_now = is_inflamed and now_ms - reading.time_ms <= _WINDOW_MS
        if not (counts_now or rule in tests) or not (met := organs.if_new(timeline, rule, reading)):
            continue
        if not counts_now:
            signs_then = _signs(timeline, min(now_ms, reading.time_ms + _AROUND_DRAW_MS))
            if not _is_inflamed(signs_then):
                continue
            signs = signs_now if is_inflamed else signs_then
        # The first rule of an organ is the one that a nurse would quote.
        first = failing.setdefault(rule.organ, met)
        if met.severity > first.severity:
            failing[rule.organ] = first._replace(severity=met.severity)
    if neutropenia and any(sign.variable == TEMP for sign in signs_now):
        failing["neutropenia"] = Criterion(neutropenia, "neutropenia")
    return failing, signs


def _could_be_inflamed(pulse: float, breaths: float, temperature: float, cells: float) -> bool:
    count = (pulse > SIRS_PULSE) + (breaths > SIRS_BREATHS) + (temperature < _COLD)
    return temperature >= _FEVER or count + (cells < _FEW_CELLS or cells > _MANY_CELLS) >= 2


def _is_inflamed(signs: list[Reading]) -> bool:
    """Two SIRS signs. A fever is enough, since age and beta blockers mute the other signs."""
    return len(signs) >= 2 or any(s.variable == TEMP and s.value >= _FEVER for s in signs)


def _signs(timeline: Timeline, time_ms: int) -> list[Reading]:
    """The SIRS signs among the latest values of the six hours up to a time."""
    temperature, pulse, breaths, cells = (
        timeline.latest(variable, time_ms - _WINDOW_MS, time_ms)
        for variable in (TEMP, HR, RESP, WBC)
    )
    signs = []
    if temperature and not _COLD <= temperature.value < _FEVER:
        signs.append(temperature)
    if pulse and pulse.value > SIRS_PULSE:
        signs.append(pulse)
    if breaths and breaths.value > SIRS_BREATHS:
        signs.append(breaths)
    if cells and not _FEW_CELLS <= cells.value <= _MANY_CELLS:
        signs.append(cells)
    return signs


def _neutropenia(timeline: Timeline, now_ms: int) -> Reading | None:
    for variable, limit in _NEUTROPENIC.items():
        if timeline.latest_values[variable] <= limit and (
            count := timeline.latest(variable, now_ms - _NEUTROPENIA_MS)
        ):
            return count
    return None


def _is_shock(
    timeline: Timeline, setting: CareSetting, failing: dict[Organ, Criterion], signs: list[Reading]
) -> bool:
    lactate, pressure = failing.get("lactate"), failing.get("pressure")
    # A fast pulse and fast breathing alone go with any kind of shock.
    is_infected = any(sign.variable in (TEMP, WBC) for sign in signs)
    if lactate and lactate.reading.value >= _SHOCK_LACTATE:
        return is_infected or pressure is not None
    if pressure is None or not is_infected:
        return False
    if setting == "icu" and lactate is None and not timeline.latest_values[SBP] < _COLLAPSED_SBP:
        return False  # sedation alone keeps many a pressure low there
    time_ms = pressure.reading.time_ms
    return organs.was_low_pressure(timeline, time_ms - _WINDOW_MS, time_ms - _STAYS_LOW_MS)
