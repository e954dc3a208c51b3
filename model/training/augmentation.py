"""Copies of charts as poorer feeds would have sent them."""

from dataclasses import replace

import numpy as np

from chart.variables import BY_NAME, VARIABLES
from model.features import Features
from model.inputs import VITAL_SIGNS
from model.training.charts import Charts

# How far an artefact may lie from the true value, downwards and upwards, for each vital sign.
_SPIKES = np.array([(-60, 190), (-55, 0), (-7, 5.5), (-85, 140), (-55, 120), (-45, 110), (-12, 60)])
_VITAL_IDS = np.array([BY_NAME[name].id for name in VITAL_SIGNS])
_POSSIBLE = np.array([variable.possible for variable in VARIABLES])


def as_from_any_feed(charts: Charts, random: np.random.Generator) -> Charts:
    """Most stays nearly as they are; some as a ward would chart them, and some with gaps."""

    def some(share: float | np.ndarray) -> np.ndarray:
        return np.asarray(random.random(charts.stays) < share)

    ward = some(0.08)
    on_rounds = some(np.where(ward, 0.8, 0.05))
    poor = vitals_only(charts, ward)
    poor = thinned(poor, np.where(on_rounds, random.integers(2, 5, charts.stays), 1))
    poor = patchy(poor, (some(0.15) * random.uniform(0, 0.3, charts.stays))[charts.stay], random)
    return spiked(poor, np.full(charts.stays, 0.01), random)


def vitals_only(charts: Charts, stays: np.ndarray) -> Charts:
    """Without anything else, in the stays that a mask marks."""
    lost = stays[charts.stay, None] & ~np.isin(np.arange(len(VARIABLES)), _VITAL_IDS)
    return replace(charts, values=np.where(lost, np.nan, charts.values))


def thinned(charts: Charts, interval_hours: np.ndarray) -> Charts:
    """Vital signs only on each stay's rounds, which chart the newest values since the last."""
    interval = interval_hours[charts.stay]
    since_first = charts.clock_hour - charts.clock_hour[charts.first_rows[charts.stay]]
    on_round = since_first % interval == 0
    values = charts.values.copy()
    for variable in _VITAL_IDS.tolist():
        values[:, variable] = np.where(on_round, charts.latest(variable, interval - 1), np.nan)
    return replace(charts, values=values)


def patchy(charts: Charts, lost_share: np.ndarray, random: np.random.Generator) -> Charts:
    """With a share of each row's readings missing."""
    lost = random.random(charts.values.shape, np.float32) < lost_share[:, None]
    return replace(charts, values=np.where(lost, np.nan, charts.values))


def spiked(charts: Charts, share: np.ndarray, random: np.random.Generator) -> Charts:
    """With one false vital sign in a share of each stay's hours."""
    rows = np.flatnonzero(random.random(len(charts)) < share[charts.stay])
    signs = random.integers(len(VITAL_SIGNS), size=len(rows))
    variables, reach = _VITAL_IDS[signs], _SPIKES[signs, random.integers(2, size=len(rows))]
    values = charts.values.copy()
    false = values[rows, variables] + reach * random.uniform(0.3, 1, len(rows))
    values[rows, variables] = false.clip(*_POSSIBLE[variables].T)
    return replace(charts, values=values)


def lookalikes(charts: Charts, features: Features, random: np.random.Generator) -> Charts:
    """Other patients with the same courses: each variable shifted, and now and then absent."""
    spread = np.zeros(len(VARIABLES), np.float32)
    spread[features.ids] = features.spread
    shift = random.standard_normal((charts.stays, len(spread)), np.float32) * spread * 0.5
    shift[random.random(shift.shape) < 0.06] = np.nan
    values = (charts.values + shift[charts.stay]).clip(*_POSSIBLE.T.astype(np.float32))
    return replace(charts, values=values, onset_hours=np.full(charts.stays, np.nan))  # unknown
