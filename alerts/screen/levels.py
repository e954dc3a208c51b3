"""Puts signs of inflammation and failing organs together into the screen's two levels."""

from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from alerts.record import ScreenLevel
from alerts.screen.organs import (
    BEDSIDE,
    HIGH_LACTATE,
    HR,
    LACTATE,
    PERFUSION,
    PRESSURE,
    SBP,
    TESTS,
    WINDOW_MS,
    Criterion,
    Organ,
    abnormal,
    if_new,
    may_be_low_pressure,
    was_low_pressure,
)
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

_LATE_TEST_MS = 12 * HOUR_MS  # a result this old still counts with the signs of its own time
_AROUND_DRAW_MS = 30 * MINUTE_MS  # on arrival, blood is often drawn before vital signs are charted
_COLD, _FEVER = SIRS_TEMPERATURES
_FEW_CELLS, _MANY_CELLS = SIRS_WHITE_CELLS
_NO_SIGN = (  # the temperature comes first, and the white cells last
    (TEMP, _COLD, _FEVER - 0.05),
    (HR, 0, SIRS_PULSE),
    (RESP, 0, SIRS_BREATHS),
    (WBC, _FEW_CELLS, _MANY_CELLS),
)
_NEUTROPENIC = {NEUTROPHILS: 0.5, WBC: 1.0}  # white cells stand in where there is no differential
_NEUTROPENIA_MS = 2 * DAY_MS
_SHOCK_LACTATE = 4
_STAYS_LOW_MS = 15 * MINUTE_MS
_COLLAPSED_SBP = 70
_ICU_SIGNS = 3
_SEVERITY = attrgetter("severity")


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
    timeline: Timeline, setting: CareSetting, levels: Collection[ScreenLevel], late: bool = False
) -> Finding | None:
    """The highest of `levels` that the chart meets at its newest time.

    If a result may have come `late`, tests are also put with the signs of their own time.
    """
    # This runs for every event, so the common answers come from a look at the values alone.
    values, shock_only = timeline.latest_values, "sepsis" not in levels
    if shock_only and not (
        values[LACTATE] >= _SHOCK_LACTATE
        or values[SBP] < _COLLAPSED_SBP
        or ((setting != "icu" or values[LACTATE] >= HIGH_LACTATE) and may_be_low_pressure(values))
    ):
        return None
    temperature, cells = values[TEMP], values[WBC]
    if not (late or temperature >= _FEVER):
        count = (values[HR] > SIRS_PULSE) + (values[RESP] > SIRS_BREATHS) + (temperature < _COLD)
        if count + (cells < _FEW_CELLS or cells > _MANY_CELLS) < 2:
            return None
    failing, signs = _failing_with_signs(timeline, shock_only, late)
    if not failing:
        return None
    is_shock = "shock" in levels and _is_shock(
        timeline, setting, failing, _is_infected(signs, setting)
    )
    if shock_only and not is_shock:
        return None
    criteria = sorted(failing.values(), key=_SEVERITY, reverse=True)
    neutropenia = failing.get("neutropenia")
    criteria += [Criterion(s) for s in signs if not (neutropenia and s == neutropenia.reading)]
    return Finding("shock" if is_shock else "sepsis", tuple(criteria))


def shock_given_infection(
    timeline: Timeline, setting: CareSetting, finding: Finding | None
) -> Finding | None:
    """The shock level for a patient who is being treated for an infection, so needs no sign of one.

    `finding` is the screen's own, whose other criteria are kept.
    """
    since_ms = (timeline.newest_ms or 0) - WINDOW_MS
    failing = {met.organ: met for met in finding.criteria if met.organ} if finding else {}
    for rule, reading in abnormal(timeline, PRESSURE + PERFUSION, since_ms):
        if met := if_new(timeline, rule, reading):
            failing.setdefault(rule.organ, met)
    pressure = failing.get("pressure")
    # The next set may be hours away, so a collapse does not have to be seen twice.
    has_collapsed = pressure is not None and pressure.severity >= 1
    if not (has_collapsed or _is_shock(timeline, setting, failing, is_infected=True)):
        return None
    signs = [met for met in finding.criteria if not met.organ] if finding else []
    return Finding("shock", (*sorted(failing.values(), key=_SEVERITY, reverse=True), *signs))


def still_failing(
    timeline: Timeline, paged_for: Collection[str], levels: Collection[ScreenLevel]
) -> bool:
    """Whether an organ stands in the way of recovery, though the screen is no longer met.

    An organ that was paged for is judged with no baseline: by now the illness would be its own.
    """
    now_ms = timeline.newest_ms or 0
    has_sign = _has_vital_sign(_signs(timeline, now_ms))
    paged_rules = [rule for rule in BEDSIDE + TESTS if rule.organ in paged_for]
    for rule, reading in abnormal(timeline, paged_rules, now_ms - DAY_MS):
        if has_sign or (rule in BEDSIDE and rule.severity(reading.value) >= 1):
            return True
    bedside = abnormal(timeline, BEDSIDE, now_ms - WINDOW_MS)
    return "sepsis" in levels and any(if_new(timeline, *found) for found in bedside)


def _failing_with_signs(
    timeline: Timeline, shock_only: bool, late: bool
) -> tuple[dict[Organ, Criterion], list[Reading]]:
    """The newly failing organs that go with signs of inflammation, and those signs."""
    now_ms = timeline.newest_ms or 0
    since_ms = now_ms - WINDOW_MS
    tests, bedside = (PERFUSION, PRESSURE) if shock_only else (TESTS, BEDSIDE)
    suspects = abnormal(timeline, bedside, since_ms)
    suspects += abnormal(timeline, tests, now_ms - _LATE_TEST_MS if late else since_ms)
    neutropenia = None if shock_only else _neutropenia(timeline, now_ms)
    if not suspects and not neutropenia:
        return {}, []
    signs = signs_now = _signs(timeline, now_ms)
    if not _has_vital_sign(signs_now):
        return {}, []
    is_inflamed = _is_inflamed(signs_now)
    failing: dict[Organ, Criterion] = {}
    for rule, reading in suspects:
        its_signs = signs
        if not (is_inflamed and reading.time_ms >= since_ms):
            if not (late and rule in tests):
                continue
            its_signs = _signs(timeline, min(now_ms, reading.time_ms + _AROUND_DRAW_MS))
            if not _is_inflamed(its_signs):
                continue
        if met := if_new(timeline, rule, reading):
            signs = signs_now if is_inflamed else its_signs
            # The first rule of an organ is the one that a nurse would quote.
            first = failing.setdefault(rule.organ, met)
            if met.severity > first.severity:
                failing[rule.organ] = first._replace(severity=met.severity)
    if neutropenia and is_inflamed and signs_now[0].variable == TEMP:
        failing["neutropenia"] = Criterion(neutropenia, "neutropenia")
    return failing, signs


def _has_vital_sign(signs: list[Reading]) -> bool:
    return bool(signs) and signs[0].variable != WBC


def _is_inflamed(signs: list[Reading]) -> bool:
    """Two SIRS signs. A fever is enough, since age and beta blockers mute the other signs."""
    return len(signs) >= 2 or _has_fever(signs)


def _has_fever(signs: list[Reading]) -> bool:
    return any(sign.variable == TEMP and sign.value >= _FEVER for sign in signs)


def _signs(timeline: Timeline, time_ms: int) -> list[Reading]:
    """The SIRS signs among the latest values of the six hours up to a time."""
    is_now, signs = time_ms == timeline.newest_ms, []
    for variable, low, high in _NO_SIGN:
        if is_now and low <= timeline.latest_values[variable] <= high:
            continue
        reading = timeline.latest(variable, time_ms - WINDOW_MS, None if is_now else time_ms)
        if reading and not low <= reading.value <= high:
            signs.append(reading)
    return signs


def _neutropenia(timeline: Timeline, now_ms: int) -> Reading | None:
    for variable, limit in _NEUTROPENIC.items():
        if timeline.latest_values[variable] <= limit and (
            count := timeline.latest(variable, now_ms - _NEUTROPENIA_MS)
        ):
            return count
    return None


def _is_infected(signs: list[Reading], setting: CareSetting) -> bool:
    """A fast pulse and fast breathing alone go with any kind of shock."""
    if setting == "icu" and len(signs) < _ICU_SIGNS:  # surgery alone gives two
        return _has_fever(signs)
    return any(sign.variable in (TEMP, WBC) for sign in signs)


def _is_shock(
    timeline: Timeline, setting: CareSetting, failing: dict[Organ, Criterion], is_infected: bool
) -> bool:
    lactate, pressure = failing.get("lactate"), failing.get("pressure")
    if lactate and lactate.reading.value >= _SHOCK_LACTATE:
        return is_infected or pressure is not None
    if pressure is None or not is_infected:
        return False
    if setting == "icu" and lactate is None and not timeline.latest_values[SBP] < _COLLAPSED_SBP:
        return False  # sedation alone keeps many a pressure low there
    time_ms = pressure.reading.time_ms
    return was_low_pressure(timeline, time_ms - WINDOW_MS, time_ms - _STAYS_LOW_MS)
