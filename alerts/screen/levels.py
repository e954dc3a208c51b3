"""Puts signs of inflammation and failing organs together into the screen's two levels."""

from collections.abc import Collection, Iterable, Sequence
from math import inf
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from alerts.record import ScreenLevel
from alerts.screen.organs import (
    AVPU,
    BEDSIDE,
    GCS,
    HIGH_LACTATE,
    HR,
    LACTATE,
    PERFUSION,
    PRESSURE,
    SBP,
    SOFT_PRESSURE,
    TESTS,
    WINDOW_MS,
    Baselines,
    Criterion,
    Organ,
    abnormal,
    if_new,
    may_be_failing,
    may_be_low_pressure,
    was_low_pressure,
)
from alerts.screen.signs import (
    COLD,
    FEVER,
    FEW_CELLS,
    HYPOTHERMIA,
    MANY_CELLS,
    NEUTROPENIC_CELLS,
    NEUTROPENIC_COUNT,
    NEUTROPHILS,
    RESP,
    TEMP,
    WBC,
    earlier_fever,
    has_fever,
    has_vital_sign,
    neutropenic_count,
    shows_infection,
    shows_inflammation,
    sirs_signs,
)
from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS
from chart.events import CareSetting
from chart.scores import SIRS_BREATHS, SIRS_PULSE
from chart.timeline import Reading, Timeline

LEVELS_BY_SETTING: dict[CareSetting, tuple[ScreenLevel, ...]] = {
    "emergency": ("sepsis", "shock"),
    "ward": ("sepsis", "shock"),
    "icu": ("shock",),  # failing organs are why most of its patients are there
}

LOOK_BACK_MS = 8 * DAY_MS  # no reading further back than this makes a difference

_LATE_TEST_MS = 12 * HOUR_MS  # a result this old still counts with the signs of its own time
_AROUND_DRAW_MS = 30 * MINUTE_MS  # on arrival, blood is often drawn before vital signs are charted
_QSOFA_BREATHS = 22
_SHOCKED_PULSE = 100
_HIGH_RISK = {HR: 130, RESP: 25}
_SHOCK_LACTATE = 4
_STAYS_LOW_MS = 15 * MINUTE_MS
_COLLAPSED_SBP = 70
# By variable, the range of grave values: a step beyond the limit, or any clouding of the mind.
_GRAVE = {
    rule.variable: sorted((round(rule.limit + rule.step, 3), rule.step * inf))
    for rule in BEDSIDE + TESTS
} | {LACTATE: [_SHOCK_LACTATE, inf], GCS: [-inf, 14], AVPU: [1, inf]}
_SEVERITY = attrgetter("severity")


class Finding(Struct, frozen=True, gc=False):
    level: ScreenLevel
    criteria: tuple[Criterion, ...]  # one for each failing organ, worst first; then the signs

    @property
    def organs(self) -> dict[str, float]:
        """The failing organs, each with its severity."""
        return {met.organ: met.severity for met in self.criteria if met.organ}

    @property
    def time_ms(self) -> int:
        return max([met.reading.time_ms for met in self.criteria])


def screen(
    timeline: Timeline,
    setting: CareSetting,
    levels: Collection[ScreenLevel],
    late: bool = False,
    baselines: Baselines | None = None,
) -> Finding | None:
    """The highest of `levels` that the chart meets at its newest time.

    If a result may have come `late`, tests are also put with the signs of their own time.
    `baselines` may be kept between calls to save work, and must be emptied when the past changes.
    """
    values, shock_only = timeline.latest_values(), "sepsis" not in levels
    failing: dict[Organ, Criterion] | None = None
    if _may_be_shock(values, setting) if shock_only else _may_be_sepsis(timeline, late):
        failing, signs = _failing_with_signs(timeline, setting, shock_only, late, baselines)
    if not failing and setting != "icu" and values[LACTATE] >= HIGH_LACTATE:
        failing, signs = _failing_circulation(timeline, baselines)
    if not failing:
        if shock_only or setting == "icu":
            return None
        nearing = values[SBP] <= SOFT_PRESSURE.limit and _nearing_shock(timeline, baselines)
        is_feverish = setting == "ward" and values[TEMP] >= FEVER
        return nearing or (_high_risk_fever(timeline) if is_feverish else None)
    may_be_sedated = setting == "icu" and not values[SBP] < _COLLAPSED_SBP
    is_shock = "shock" in levels and _is_shock(
        timeline, failing, shows_infection(signs, setting), may_be_sedated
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
    may_be_sedated = setting == "icu" and not timeline.latest_values()[SBP] < PRESSURE[0].limit
    if not (has_collapsed or _is_shock(timeline, failing, True, may_be_sedated)):
        return None
    signs = [met for met in finding.criteria if not met.organ] if finding else []
    return Finding("shock", (*sorted(failing.values(), key=_SEVERITY, reverse=True), *signs))


def has_grave_value(variables: Iterable[int], values: Sequence[float]) -> bool:
    for position, variable in enumerate(variables):
        if (grave := _GRAVE.get(variable)) and grave[0] <= values[position] <= grave[1]:
            return True
    return False


def grave_organs(timeline: Timeline) -> Finding | None:
    """What is too grave to wait for a sign of inflammation, once sepsis is suspected."""
    since_ms = (timeline.newest_ms or 0) - WINDOW_MS
    failing: dict[Organ, Criterion] = {}
    for rule, reading in abnormal(timeline, BEDSIDE + TESTS, since_ms):
        is_grave = has_grave_value([rule.variable], [reading.value])
        if is_grave and (met := if_new(timeline, rule, reading)):
            failing[rule.organ] = max(failing.get(rule.organ, met), met, key=_SEVERITY)
    criteria = sorted(failing.values(), key=_SEVERITY, reverse=True)
    return Finding("sepsis", tuple(criteria)) if criteria else None


def still_failing(
    timeline: Timeline, paged_for: Collection[str], levels: Collection[ScreenLevel]
) -> bool:
    """Whether an organ stands in the way of recovery, though the screen is no longer met.

    An organ that was paged for is judged with no baseline: by now the illness would be its own.
    """
    now_ms = timeline.newest_ms or 0
    has_sign = has_vital_sign(sirs_signs(timeline, now_ms))
    paged_rules = [rule for rule in BEDSIDE + TESTS if rule.organ in paged_for]
    for rule, reading in abnormal(timeline, paged_rules, now_ms - DAY_MS):
        if has_sign or (rule in BEDSIDE and rule.severity(reading.value) >= 1):
            return True
    bedside = abnormal(timeline, BEDSIDE, now_ms - WINDOW_MS)
    return "sepsis" in levels and any(if_new(timeline, *found) for found in bedside)


def _may_be_shock(values: Sequence[float], setting: CareSetting) -> bool:
    """The screen runs for every event, so the common answers come from the values alone."""
    if values[LACTATE] >= _SHOCK_LACTATE or values[SBP] < _COLLAPSED_SBP:
        return True
    return (setting != "icu" or values[LACTATE] >= HIGH_LACTATE) and may_be_low_pressure(values)


def _may_be_sepsis(timeline: Timeline, late: bool) -> bool:
    """Likewise, but for an earlier fever, which is looked for last."""
    values, now_ms = timeline.latest_values(), timeline.newest_ms or 0
    temperature, cells, lactate = values[TEMP], values[WBC], values[LACTATE]
    if cells <= NEUTROPENIC_CELLS or values[NEUTROPHILS] <= NEUTROPENIC_COUNT:
        return True
    count = (values[HR] > SIRS_PULSE) + (values[RESP] > SIRS_BREATHS) + (temperature < COLD)
    if not (count or late or temperature >= FEVER):
        return lactate >= HIGH_LACTATE and timeline.has_since(LACTATE, now_ms)
    if not may_be_failing(values):
        return False
    return (
        late
        or count + (cells < FEW_CELLS or cells > MANY_CELLS) >= 2
        or temperature >= FEVER
        or temperature <= HYPOTHERMIA
        or lactate >= _SHOCK_LACTATE
        or values[SBP] < PRESSURE[0].limit
        or (values[RESP] >= _QSOFA_BREATHS and (values[GCS] < 15 or values[AVPU] > 0))
        or bool(earlier_fever(timeline, now_ms - WINDOW_MS))
    )


def _failing_with_signs(
    timeline: Timeline,
    setting: CareSetting,
    shock_only: bool,
    late: bool,
    baselines: Baselines | None,
) -> tuple[dict[Organ, Criterion], list[Reading]]:
    """The newly failing organs that go with signs of inflammation, and those signs."""
    now_ms = timeline.newest_ms or 0
    since_ms = now_ms - WINDOW_MS
    tests, bedside = (PERFUSION, PRESSURE) if shock_only else (TESTS, BEDSIDE)
    suspects = abnormal(timeline, bedside, since_ms)
    suspects += abnormal(timeline, tests, now_ms - _LATE_TEST_MS if late else since_ms)
    neutropenia = None if shock_only else neutropenic_count(timeline, now_ms)
    if not suspects and not neutropenia:
        return {}, []
    signs = sirs_signs(timeline, now_ms)
    if not has_vital_sign(signs):
        # Normal vital signs do not excuse a result, but later ones are the start of a recovery.
        results = [neutropenia, *(reading for rule, reading in suspects if rule in tests)]
        if setting == "icu" or not any(r and (late or r.time_ms == now_ms) for r in results):
            return {}, []
    if setting == "icu":
        is_inflamed = len(signs) >= 2 or has_fever(signs)
    else:
        if not (signs and signs[0].variable == TEMP):
            signs = earlier_fever(timeline, since_ms) + signs
        is_inflamed = shows_inflammation(signs) or any(
            reading.time_ms >= since_ms
            and _needs_no_other_sign(reading, signs[0])
            and if_new(timeline, rule, reading, baselines)
            for rule, reading in (suspects if signs else ())
        )
    failing: dict[Organ, Criterion] = {}
    cited = signs
    for rule, reading in suspects:
        its_signs = signs
        if not (is_inflamed and reading.time_ms >= since_ms):
            if not (late and rule in tests and has_vital_sign(signs)):
                continue
            its_signs = sirs_signs(timeline, min(now_ms, reading.time_ms + _AROUND_DRAW_MS))
            if not shows_inflammation(its_signs):
                continue
        if met := if_new(timeline, rule, reading, baselines):
            cited = signs if is_inflamed else its_signs
            # The first rule of an organ is the one that a nurse would quote.
            first = failing.setdefault(rule.organ, met)
            if met.severity > first.severity:
                failing[rule.organ] = replace(first, severity=met.severity)
    if neutropenia and is_inflamed and signs[0].variable == TEMP:
        failing["neutropenia"] = Criterion(neutropenia, "neutropenia")
    return failing, cited


def _needs_no_other_sign(failing: Reading, sign: Reading) -> bool:
    """Whether a finding is too grave to wait for a second sign of inflammation."""
    if failing.variable == LACTATE:
        return failing.value >= _SHOCK_LACTATE
    if sign.variable == RESP:  # together they make two points of qSOFA
        return sign.value >= _QSOFA_BREATHS and failing.variable in (SBP, GCS, AVPU)
    return sign.variable == HR and sign.value >= _SHOCKED_PULSE and failing.variable == SBP


def _failing_circulation(
    timeline: Timeline, baselines: Baselines | None
) -> tuple[dict[Organ, Criterion], list[Reading]]:
    """A low systolic with a raised lactate needs one sign only, and that may be the white cells."""
    now_ms = timeline.newest_ms or 0
    if not timeline.latest_values()[SBP] < PRESSURE[0].limit:
        return {}, []
    suspects = abnormal(timeline, (PRESSURE[0], *PERFUSION), now_ms - WINDOW_MS)
    failing = {s[0].organ: met for s in suspects if (met := if_new(timeline, *s, baselines))}
    signs = sirs_signs(timeline, now_ms)
    return (failing, signs) if len(failing) == 2 and signs else ({}, [])


def _nearing_shock(timeline: Timeline, baselines: Baselines | None) -> Finding | None:
    """Two points of qSOFA, with a pulse above the pressure: the young keep theirs up until late."""
    values, now_ms = timeline.latest_values(), timeline.newest_ms or 0
    if not (values[RESP] >= _QSOFA_BREATHS and values[HR] > max(values[SBP], _SHOCKED_PULSE)):
        return None
    pressure = timeline.latest(SBP, now_ms - WINDOW_MS)
    if pressure is None or not if_new(timeline, SOFT_PRESSURE, pressure, baselines):
        return None
    signs = sirs_signs(timeline, now_ms)
    if not {HR, RESP} <= {sign.variable for sign in signs}:
        return None
    return Finding("sepsis", tuple(map(Criterion, (pressure, *signs))))


def _high_risk_fever(timeline: Timeline) -> Finding | None:
    """NICE's limits for pulse and breathing. The young seldom reach a ward's threshold on them."""
    values = timeline.latest_values()
    if not any(values[variable] >= limit for variable, limit in _HIGH_RISK.items()):
        return None
    signs = sirs_signs(timeline, timeline.newest_ms or 0)
    is_high = any(sign.value >= _HIGH_RISK.get(sign.variable, inf) for sign in signs)
    return Finding("sepsis", (*map(Criterion, signs),)) if is_high and has_fever(signs) else None


def _is_shock(
    timeline: Timeline, failing: dict[Organ, Criterion], is_infected: bool, may_be_sedated: bool
) -> bool:
    lactate, pressure = failing.get("lactate"), failing.get("pressure")
    if lactate and lactate.reading.value >= _SHOCK_LACTATE:
        return is_infected or pressure is not None
    if pressure is None or not is_infected:
        return False
    if may_be_sedated and lactate is None:
        return False  # sedation alone keeps many a pressure low in intensive care
    time_ms = pressure.reading.time_ms
    return was_low_pressure(timeline, time_ms - WINDOW_MS, time_ms - _STAYS_LOW_MS)
