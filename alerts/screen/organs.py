"""When an organ is failing, and whether that is new for this patient."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS
from chart.timeline import Reading, Timeline
from chart.variables import BY_NAME

Organ = Literal[
    "pressure", "lactate", "kidney", "liver", "platelets", "mind", "oxygen", "neutropenia"
]

HR, SBP, MAP, DBP, LACTATE = (BY_NAME[name].id for name in ("HR", "SBP", "MAP", "DBP", "Lactate"))
GCS, AVPU = BY_NAME["GCS"].id, BY_NAME["AVPU"].id

WINDOW_MS = 6 * HOUR_MS  # within which criteria must lie of each other
HIGH_LACTATE = 2
_LOW_SBP, _LOW_MAP = 90, 65

# A value is the patient's own only once it has stood this long.
_SETTLED_MS = 12 * HOUR_MS
# A bedside baseline is the median of the values in force this long ago. Sampling, not averaging,
# costs the same for a monitor as for a nurse's rounds.
_SAMPLED_HOURS_AGO = (12, 16, 20, 24, 36, 48)
_ILL_FROM = {BY_NAME["Temp"].id: 38, HR: 100}
_TEST_BASELINE_MS = 7 * DAY_MS
_TEST_BASELINE_RESULTS = 40
_TEST_CHANGE = 1.5  # times the best earlier result
_KIDNEY_RISE, _KIDNEY_RISE_MS = 0.5, 2 * DAY_MS  # of creatinine: enough from any baseline
_DIALYSIS_CREATININE = 4.0  # from such a start, creatinine swings widely between sessions
_SAME_CUFF_MS = 5 * MINUTE_MS
_LOW_FLOW_SEVERITY = 0.3  # of oxygen whose amount was charted in another way: 2 to 3 L a minute


class Criterion(Struct, frozen=True, gc=False):
    """A reading that meets a rule. A sign of inflammation has no organ."""

    reading: Reading
    organ: Organ | None = None
    severity: float = 0.0  # how many of its rule's steps it lies beyond the limit
    baseline: Reading | None = None
    mean_pressure: float | None = None  # where it was derived, and `reading` is the diastolic


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    organ: Organ
    variable: int
    limit: float  # a value beyond this is abnormal
    step: float  # a change that makes it much worse; negative where low values are bad
    margin: float = 0  # the least change from a bedside baseline that counts
    is_score: bool = False  # any change from a normal baseline counts
    slack: float = 0  # none for a test, whose value at the limit may carry a comparator

    def severity(self, value: float) -> float:
        return (value - self.limit) / self.step

    def is_abnormal(self, reading: Reading) -> bool:
        if reading.comparator is None:
            return self.severity(reading.value) > 0
        points_to_worse = (reading.comparator[0] == ">") == (self.step > 0)
        return points_to_worse and self.severity(reading.value) >= 0


def _rule(organ: Organ, name: str, limit: float, step: float, margin: float = 0) -> Rule:
    is_score = organ == "mind" or name in _AIR_BY_NAME
    slack = 1e-9 if BY_NAME[name].bedside else 0
    return Rule(organ, BY_NAME[name].id, limit, step, margin, is_score, slack)


_AIR_BY_NAME = {"O2Flow": 0.0, "FiO2": 0.21, "OnOxygen": 0.0}
_AIR = {BY_NAME[name].id: value for name, value in _AIR_BY_NAME.items()}

PRESSURE = (
    _rule("pressure", "SBP", limit=_LOW_SBP, step=-20, margin=10),
    _rule("pressure", "MAP", limit=_LOW_MAP, step=-15, margin=8),
)
SOFT_PRESSURE = _rule("pressure", "SBP", limit=100, step=-20, margin=10)  # as in qSOFA
BEDSIDE = (
    *PRESSURE,
    _rule("mind", "GCS", limit=15, step=-5, margin=2),
    _rule("mind", "AVPU", limit=0, step=2, margin=1),
    _rule("oxygen", "O2Flow", limit=0, step=8, margin=2),
    _rule("oxygen", "FiO2", limit=0.215, step=0.35, margin=0.075),
    _rule("oxygen", "OnOxygen", limit=0, step=4, margin=1),
    _rule("oxygen", "O2Sat", limit=90, step=-10, margin=4),
)
PERFUSION = (_rule("lactate", "Lactate", limit=HIGH_LACTATE, step=4),)
TESTS = (
    *PERFUSION,
    _rule("kidney", "Creatinine", limit=1.2, step=2),
    _rule("liver", "Bilirubin_total", limit=2, step=6),
    _rule("platelets", "Platelets", limit=100, step=-60),
)

# The variables with the limit that a bad value is at or above, and those with one to be below.
_Limits = tuple[list[tuple[int, float]], list[tuple[int, float]]]
# A bedside value's usual severity, and the reading that stands for it if one was charted.
_Usual = tuple[float, Reading | None]
# What a chart's baselines were found to be, and in which hour. It is void once the past changes.
Baselines = dict[Rule, tuple[int, _Usual | None]]


def split_limits(rules: Sequence[Rule]) -> _Limits:
    upper = [(rule.variable, rule.limit + rule.slack) for rule in rules if rule.step > 0]
    return upper, [(rule.variable, rule.limit - rule.slack) for rule in rules if rule.step < 0]


def reaches_limit(values: Sequence[float], limits: _Limits) -> bool:
    """A quick look at the latest values, however old. One that is missing reaches no limit."""
    for variable, limit in limits[0]:
        if values[variable] >= limit:
            return True
    for variable, limit in limits[1]:  # noqa: SIM110 (a generator takes twice as long)
        if values[variable] <= limit:
            return True
    return False


_ALL_LIMITS = split_limits(BEDSIDE + TESTS)


def abnormal(
    timeline: Timeline, rules: Iterable[Rule], since_ms: int
) -> list[tuple[Rule, Reading]]:
    """The rules whose latest value is beyond its limit, whatever the patient's baseline."""
    values, found = timeline.latest_values(), []
    for rule in rules:
        variable = rule.variable
        if variable == MAP:
            is_suspect = _may_be_low_mean(values)
        else:
            is_suspect = (values[variable] - rule.limit) * rule.step >= rule.slack
        if not is_suspect:
            continue
        reading = _latest(timeline, variable, since_ms)
        if reading is None or not rule.is_abnormal(reading):
            continue
        if variable not in _AIR or not _is_back_on_air(timeline, reading):
            found.append((rule, reading))
    return found


def if_new(
    timeline: Timeline, rule: Rule, reading: Reading, baselines: Baselines | None = None
) -> Criterion | None:
    """The criterion that an abnormal reading meets, unless it is usual for this patient."""
    if rule.organ == "lactate":  # nobody's is high for good
        is_new, baseline = True, None
    elif rule in TESTS:
        is_new, baseline = _against_earlier_results(timeline, rule, reading)
    else:
        is_new, baseline = _against_usual(
            timeline, rule, reading, {} if baselines is None else baselines
        )
    if not is_new:
        return None
    severity = rule.severity(reading.value)
    if rule.variable == MAP and not timeline.at(reading.time_ms, MAP):
        diastolic = timeline.latest(DBP)
        assert diastolic is not None
        return Criterion(diastolic, rule.organ, severity, mean_pressure=reading.value)
    return Criterion(reading, rule.organ, severity, baseline)


def borderline(timeline: Timeline) -> dict[str, float]:
    """The organs whose vital sign is within its margin of the limit, with its negative severity."""
    found: dict[str, float] = {}
    since_ms = (timeline.newest_ms or 0) - WINDOW_MS
    for rule in BEDSIDE:
        if not rule.is_score and (reading := _latest(timeline, rule.variable, since_ms)):
            severity = rule.severity(reading.value)
            if severity * abs(rule.step) > -rule.margin:
                found[rule.organ] = max(severity, found.get(rule.organ, severity))
    return {organ: severity for organ, severity in found.items() if severity <= 0}


def may_be_failing(values: Sequence[float]) -> bool:
    return reaches_limit(values, _ALL_LIMITS) or _may_be_low_mean(values)


def may_be_low_pressure(values: Sequence[float]) -> bool:
    return values[SBP] < _LOW_SBP or _may_be_low_mean(values)


def _may_be_low_mean(values: Sequence[float]) -> bool:
    return values[MAP] < _LOW_MAP or values[SBP] + 2 * values[DBP] < 3 * _LOW_MAP


def was_low_pressure(timeline: Timeline, since_ms: int, until_ms: int) -> bool:
    readings = ((rule, _latest(timeline, rule.variable, since_ms, until_ms)) for rule in PRESSURE)
    return any(reading and rule.is_abnormal(reading) for rule, reading in readings)


def _latest(
    timeline: Timeline, variable: int, since_ms: int, until_ms: int | None = None
) -> Reading | None:
    """As the timeline's, but mean pressure is derived where the newest set came without one."""
    sent = timeline.latest(variable, since_ms, until_ms)
    if variable != MAP or (sent and not timeline.has_since(DBP, sent.time_ms + _SAME_CUFF_MS)):
        return sent
    if (diastolic := timeline.latest(DBP, since_ms, until_ms)) is None:
        return sent
    if sent and diastolic.time_ms - sent.time_ms <= _SAME_CUFF_MS:
        return sent
    systolic = timeline.latest(SBP, since_ms, until_ms)
    if systolic is None or abs(systolic.time_ms - diastolic.time_ms) > 2 * _SAME_CUFF_MS:
        return sent
    return Reading(diastolic.time_ms, MAP, round((systolic.value + 2 * diastolic.value) / 3))


def _is_back_on_air(timeline: Timeline, given: Reading) -> bool:
    """Oxygen is charted in three ways, and the newest of them decides."""
    values = timeline.latest_values()
    if given.time_ms == timeline.newest_ms or not any(values[v] <= air for v, air in _AIR.items()):
        return False
    since_ms = given.time_ms + 1
    later = (timeline.latest(v, since_ms) for v in _AIR if timeline.has_since(v, since_ms))
    newest = max(filter(None, later), default=None)
    return newest is not None and newest.value <= _AIR[newest.variable]


def _against_usual(
    timeline: Timeline, rule: Rule, now: Reading, baselines: Baselines
) -> tuple[bool, Reading | None]:
    hour, known = now.time_ms // HOUR_MS, baselines.get(rule)
    if known is None or known[0] != hour:
        known = baselines[rule] = hour, _usual(timeline, rule, hour)
    if known[1] is None:
        return True, None
    usual, baseline = known[1]
    change = round((rule.severity(now.value) - usual) * abs(rule.step), 3)
    return change >= rule.margin or (rule.is_score and usual <= 0), baseline


def _usual(timeline: Timeline, rule: Rule, hour: int) -> _Usual | None:
    variable, samples = rule.variable, list[_Usual]()
    hour_ms = hour * HOUR_MS
    was_unseen = timeline.latest(HR, hour_ms - _SETTLED_MS, hour_ms - HOUR_MS) is None
    for hours_ago in _SAMPLED_HOURS_AGO:
        if hour - hours_ago < timeline.oldest_hour:
            break
        then_ms = (hour - hours_ago + 1) * HOUR_MS - 1
        if sample := _latest(timeline, variable, then_ms - DAY_MS, then_ms):
            # What an illness had done when the patient was last seen never got to settle.
            if not (was_unseen and _was_ill(timeline, sample.time_ms)):
                samples.append((rule.severity(sample.value), sample))
        elif variable in _AIR and timeline.latest(HR, then_ms - DAY_MS, then_ms):
            # Oxygen is often charted only while it is given, and not always in the same way.
            others = filter(None, (timeline.latest(v, then_ms - DAY_MS, then_ms) for v in _AIR))
            given = any(other.value > _AIR[other.variable] for other in others)
            samples.append((_LOW_FLOW_SEVERITY if given else 0, None))
    return sorted(samples, key=itemgetter(0))[(len(samples) - 1) // 2] if samples else None


def _was_ill(timeline: Timeline, time_ms: int) -> bool:
    for variable, limit in _ILL_FROM.items():
        reading = timeline.latest(variable, time_ms - WINDOW_MS, time_ms + _SAME_CUFF_MS)
        if reading and reading.value >= limit:
            return True
    return False


def _against_earlier_results(
    timeline: Timeline, rule: Rule, now: Reading
) -> tuple[bool, Reading | None]:
    results = timeline.newest_first(rule.variable, now.time_ms - _TEST_BASELINE_MS)
    earlier = [r for r in islice(results, _TEST_BASELINE_RESULTS) if r.time_ms < now.time_ms]
    best = min(earlier, key=lambda result: rule.severity(result.value), default=None)
    if best is None:
        return rule.organ != "kidney", None  # a lone high creatinine is more often chronic
    low, high = sorted((best.value, now.value))
    has_worsened = rule.severity(now.value) > rule.severity(best.value)
    has_worsened &= round(high - low * _TEST_CHANGE, 3) >= 0
    if rule.organ == "kidney":
        lately = [result for result in earlier if now.time_ms - result.time_ms <= _KIDNEY_RISE_MS]
        if lately and not has_worsened:
            best = min(lately, key=lambda result: result.value)
            has_worsened = round(now.value - best.value, 3) >= _KIDNEY_RISE
        return has_worsened and earlier[-1].value < _DIALYSIS_CREATININE, best
    if has_worsened:
        return True, best
    return now.time_ms - earlier[-1].time_ms < _SETTLED_MS, None
