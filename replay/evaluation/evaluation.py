"""How each scored stay went: its scores, its alerts and its outcome."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alerts.episode import count_pages
from alerts.policy import Policy
from chart.clock import HOUR_MS
from cohort.bedside import bedside_scores
from cohort.cohort import Cohort
from model.measures import Outcomes
from replay.runner import Replayed

Figures = dict[str, Any]
Floats = NDArray[np.float64]

MODEL = "Model"
MAX_GAP_HOURS = 24  # a longer silence is taken for time away, not for time on the ward
RECENT_HOURS = 24


@dataclass(frozen=True)
class Evaluation:
    """Arrays have an item for each event or for each stay. Hours count from a stay's start."""

    cohort: Cohort
    replayed: Replayed

    @classmethod
    def of_scored(cls, cohort: Cohort, replayed: Replayed) -> "Evaluation":
        """Without the children, whom the engine does not score."""
        scored = ~np.isnan(replayed.risk)
        if scored.all():
            return cls(cohort, replayed)
        renumbered = (np.cumsum(scored) - 1)[replayed.alerts["event"].to_numpy()]
        return cls(
            cohort.select(scored[cohort.first_events[:-1]]),
            Replayed(
                replayed.risk[scored],
                replayed.alerting[scored],
                replayed.alerts.with_columns(event=renumbered),
                replayed.shares,
            ),
        )

    @cached_property
    def outcomes(self) -> Outcomes:
        """By time of arrival: a result cannot warn before it is known."""
        stays, stay = self.cohort.stays, self.cohort.events["stay"].to_numpy()
        arrival_ms = self.cohort.events["available_ms"].to_numpy()
        onset_hours = _hours((stays["onset_ms"] - stays["start_ms"]).to_numpy())
        return Outcomes(
            stay,
            _hours(arrival_ms - stays["start_ms"].to_numpy()[stay]),
            np.nan_to_num(onset_hours, nan=np.inf),
        )

    @cached_property
    def septic(self) -> NDArray[np.bool_]:
        return ~self.outcomes.controls

    @cached_property
    def scores(self) -> dict[str, NDArray[Any]]:
        return {MODEL: self.replayed.risk, **bedside_scores(self.cohort)}

    @cached_property
    def first_alert_hours(self) -> Floats:
        return self.first_hours(self.replayed.alerting)

    def pages_under(self, policy: Policy) -> Floats:
        """How often each stay would have been paged for."""
        first_events, risks = self.cohort.first_events, self.replayed.risk
        pages = np.zeros(len(self.cohort.stays))
        for stay in np.unique(self.outcomes.stay[risks >= np.float64(policy.upper)]):
            own = slice(first_events[stay], first_events[stay + 1])
            pages[stay] = count_pages(policy, self._times_ms[own].tolist(), risks[own].tolist())
        return pages

    @cached_property
    def _times_ms(self) -> NDArray[np.int64]:
        return self.cohort.events["time_ms"].to_numpy()

    @cached_property
    def lead_hours(self) -> Floats:
        return self.lead(self.first_alert_hours)

    @cached_property
    def caught(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.lead_hours)

    @cached_property
    def falsely_alerted(self) -> NDArray[np.bool_]:
        return ~self.septic & np.isfinite(self.first_alert_hours)

    @cached_property
    def caught_recently(self) -> NDArray[np.bool_]:
        """Whether an episode was open at any time in the last hours before onset."""
        ahead = self.outcomes.hours_to_onset
        # An episode that an event leaves open stays so until the stay's next event.
        next_ahead = np.append(ahead[1:], 0)
        next_ahead[self.cohort.first_events[1:] - 1] = 0
        open_then = self.replayed.alerting & (ahead > 0) & (next_ahead < RECENT_HOURS)
        return self.septic & np.isfinite(self.first_hours(open_then))

    @cached_property
    def days(self) -> Floats:
        """Each stay's time under observation, counted as at least an hour."""
        gaps = np.diff(self.outcomes.hours, prepend=0).clip(max=MAX_GAP_HOURS)
        gaps[self.cohort.first_events[:-1]] = 0
        return np.asarray(np.bincount(self.outcomes.stay, gaps).clip(min=1) / 24)

    @cached_property
    def pages(self) -> NDArray[np.intp]:
        return self.per_stay(self.alert_events("raised", "escalated"))

    def alert_events(self, *kinds: str) -> NDArray[np.int64]:
        return self.replayed.alerts.filter(pl.col("kind").is_in(kinds))["event"].to_numpy()

    def per_stay(self, events: NDArray[np.integer]) -> NDArray[np.intp]:
        return np.bincount(self.outcomes.stay[events], minlength=len(self.cohort.stays))

    def first_hours(self, flags: NDArray[np.bool_]) -> Floats:
        """When each stay first has a flagged event; infinite if it has none."""
        first = np.full(len(self.cohort.stays), np.inf)
        np.minimum.at(first, self.outcomes.stay[flags], self.outcomes.hours[flags])
        return first

    def lead(self, first_hours: Floats) -> Floats:
        """Hours from each stay's first alert to its onset; NaN unless that came before."""
        onset_hours = self.outcomes.onset_hours
        lead = np.full(len(onset_hours), np.nan)
        in_time = self.septic & (first_hours < onset_hours)
        lead[in_time] = onset_hours[in_time] - first_hours[in_time]
        return lead


def _hours(span_ms: NDArray[Any]) -> Floats:
    """On a binary grid finer than a millisecond, so that four hours apart is exactly 4."""
    return np.asarray(np.round(span_ms / HOUR_MS * 2**22) / 2**22)


def ratio(part: Any, whole: Any) -> Any:
    """Of numbers or of arrays; NaN where the whole is 0."""
    return np.asarray(part, float) / np.where(np.asarray(whole) == 0, np.nan, whole)


def median(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan
