"""The SOFA score (Vincent and others, 1996) at any time of a stay."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from chart.clock import DAY_MS, HOUR_MS
from cohort.labels.record import Numbers, Readings, Record, Times
from cohort.labels.support import UNNAMED, Spell, infusions, spells, ventilation

ORGANS = ("respiration", "coagulation", "liver", "cardiovascular", "cns", "renal")
WINDOW_MS = DAY_MS  # an organ scores its worst within this long
FIO2_VALID_HOURS = 4
ROOM_AIR = 0.21
LEAST_INFUSION_MS = HOUR_MS
LONGEST_URINE_GAP_MS = 26 * HOUR_MS  # a daily total is not charted on the minute

# The points for any dose of a drug, and those for a rate above each limit, in ug/kg/min.
_CATECHOLAMINES: dict[str, tuple[int, dict[float, int]]] = {
    "norepinephrine": (3, {0.1: 4}),
    "epinephrine": (3, {0.1: 4}),
    "dopamine": (2, {5: 3, 15: 4}),
    "dobutamine": (2, {}),
    UNNAMED: (2, {}),
}

Points = NDArray[np.int64]


class _Findings(NamedTuple):
    """Each counts from `since` until just before `until`."""

    since: Times
    until: Times
    points: Points

    def at(self, times: Times) -> Points:
        score = np.zeros(len(times), np.int64)
        for points in np.unique(self.points).tolist():
            own = self.points == points
            latest = np.searchsorted(self.since[own], times, side="right")
            reach = np.append(np.iinfo(np.int64).min, np.maximum.accumulate(self.until[own]))
            score[reach[latest] > times] = points
        return score


class Sofa:
    """With `carried`, a laboratory result also stands until the next one, however late that is."""

    def __init__(self, record: Record, carried: bool = False) -> None:
        def laboratory(name: str, points: Points) -> _Findings:
            times = record[name].times
            later = np.append(times, np.iinfo(np.int64).max)[np.searchsorted(times, times, "right")]
            until = np.maximum(times + WINDOW_MS, later) if carried else times + WINDOW_MS
            return _Findings(times, until, points)

        platelets, bilirubin, creatinine = "Platelets", "Bilirubin_total", "Creatinine"
        coma = record["GCS"]
        self._organs = [
            _joined(_respiration(record)),
            _joined(laboratory(platelets, _under(record[platelets].values, 150, 100, 50, 20))),
            _joined(laboratory(bilirubin, _from(record[bilirubin].values, 1.2, 2, 6, 12))),
            _joined(*_pressures(record), *_catecholamines(record)),
            _joined(_for_a_day(coma.times, _under(coma.values, 15, 13, 10, 6))),
            _joined(
                laboratory(creatinine, _from(record[creatinine].values, 1.2, 2, 3.5, 5)),
                _urine(record["UrineOutput"]),
            ),
        ]

    def at(self, times: ArrayLike) -> Points:
        """A row for each of ORGANS, and a column for each time. What is not measured scores 0."""
        return np.array([organ.at(np.asarray(times, np.int64)) for organ in self._organs])


def hourly(record: Record) -> pl.DataFrame:
    """The score and its parts at the end of each clock hour of a stay."""
    first, last = (-(-time // HOUR_MS) for time in (record.start_ms, record.end_ms))
    times = np.arange(first, last + 1) * HOUR_MS
    points = Sofa(record).at(times)
    scores = pl.DataFrame(
        {
            "hour_ends_ms": times,
            "sofa": points.sum(axis=0),
            **dict(zip(ORGANS, points, strict=True)),
        }
    )
    return scores.select(pl.lit(record.facts["encounter_id"]).alias("encounter_id"), pl.all())


def _under(values: Numbers, *limits: float) -> Points:
    return np.asarray((values[:, None] < limits).sum(axis=1))


def _from(values: Numbers, *limits: float) -> Points:
    return np.asarray((values[:, None] >= limits).sum(axis=1))


def _for_a_day(times: Times, points: Points) -> _Findings:
    return _Findings(times, times + WINDOW_MS, points)


def _joined(*parts: _Findings) -> _Findings:
    since, until, points = map(np.concatenate, zip(*parts, strict=True))
    order = np.flatnonzero(points)
    order = order[np.argsort(since[order])]
    return _Findings(since[order], until[order], points[order])


def _respiration(record: Record) -> _Findings:
    """A blood gas with no recent FiO2 is scored only if the patient is known to breathe air."""
    gases, valid_ms = record["PaO2"], FIO2_VALID_HOURS * HOUR_MS
    flow, given = (record[name].at(gases.times, valid_ms) for name in ("O2Flow", "OnOxygen"))
    air = np.where(np.fmax(flow, given) == 0, ROOM_AIR, np.nan)
    oxygen = record["FiO2"].at(gases.times, valid_ms)
    oxygen = np.where(np.isnan(oxygen), air, oxygen)
    supported = np.zeros(len(gases.times), bool)
    for start_ms, end_ms in ventilation(record):
        supported |= (start_ms <= gases.times) & (gases.times <= end_ms)
    points = _under(np.round(gases.values / oxygen, 6), 400, 300, 200, 100)
    return _for_a_day(gases.times, np.where(supported, points, np.minimum(points, 2)))


def _pressures(record: Record) -> list[_Findings]:
    mean, systolic = record["MAP"], record["SBP"]
    times = np.setdiff1d(systolic.times, mean.times)
    worked_out = (systolic.at(times, 0) + 2 * record["DBP"].at(times, 0)) / 3
    return [
        _for_a_day(mean.times, _under(mean.values, 70)),
        _for_a_day(times, _under(worked_out, 70)),
    ]


def _catecholamines(record: Record) -> list[_Findings]:
    found: list[tuple[Spell, int]] = []
    for drug, (running, rates) in infusions(record).items():
        if drug in _CATECHOLAMINES:
            least, by_rate = _CATECHOLAMINES[drug]
            found += [(spell, least) for spell in spells(running, record.end_ms)]
            for limit, points in by_rate.items():
                found += [(spell, points) for spell in spells(rates, record.end_ms, limit)]
    rows = [
        (start_ms, end_ms + WINDOW_MS, points)
        for (start_ms, end_ms), points in found
        if end_ms - start_ms >= LEAST_INFUSION_MS or end_ms >= record.end_ms
    ]
    return [_Findings(*np.array(rows, np.int64).reshape(-1, 3).T)]


def _urine(urine: Readings) -> _Findings:
    """Judged at each charting that ends a whole day of unbroken record."""
    times, passed = urine.times, np.cumsum(urine.values)
    now = np.searchsorted(times, times, side="right") - 1
    before = np.searchsorted(times, times - DAY_MS, side="right") - 1
    breaks = np.cumsum(np.diff(times, prepend=times[:1]) > LONGEST_URINE_GAP_MS)
    whole = (before >= 0) & (breaks[before] == breaks[now])
    now, before = now[whole], before[whole]
    a_day = (passed[now] - passed[before]) * DAY_MS / (times[now] - times[before])
    return _for_a_day(times[now], np.select([a_day < 200, a_day < 500], [4, 3], 0))
