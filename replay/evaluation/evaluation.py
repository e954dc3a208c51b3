"""How each scored stay went: its scores, its alerts and its outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alerts.episode import count_pages
from alerts.isolated import discount
from alerts.policy import Policy
from chart.clock import HOUR_MS
from chart.events import ADULT_AGE
from cohort.bedside import bedside_scores, has_vital_signs
from cohort.cohort import Cohort
from cohort.labels.labelling import ON_ARRIVAL_HOURS
from model.measures import Outcomes
from replay.runner import Replayed
from stream.engine.rules import Rules

Figures = dict[str, Any]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

MODEL = "Model"
MAX_GAP_HOURS = 24  # a longer silence is taken for time away, not for time on the ward
RECENT_HOURS = 24
FIRST_SET_MINUTES = 15  # a set of vital signs is often charted a value at a time
USUAL_CUTOFFS = {"NEWS2": (5, 7), "MEWS": (5,), "SIRS": (2,), "qSOFA": (2,)}

_MOST_RISK = 1 - 1e-9


class SiteScore(NamedTuple):
    """The score that a site uses today. A higher one is worse."""

    column: str
    cutoff: float | None


class Rival(NamedTuple):
    """A score to compare with."""

    scores: NDArray[Any]  # as they stood at each event
    peaks: NDArray[Any]  # the highest from each event until the next
    known: Flags  # the events at which it says something
    fair: Flags  # the events at which the engine may alert when it is set against this score
    cutoffs: Sequence[float]


@dataclass(frozen=True)
class Evaluation:
    """Arrays have an item for each event or for each stay. Hours count from a stay's start.

    Where only diagnoses are known, "before onset" is any time of a septic stay.
    """

    cohort: Cohort
    replayed: Replayed
    site_score: SiteScore | None = None

    @classmethod
    def of_scored(
        cls, cohort: Cohort, replayed: Replayed, site_score: SiteScore | None = None
    ) -> "Evaluation":
        """Without the children, whom the engine does not score."""
        adult = (cohort.stays["age"] >= ADULT_AGE).fill_null(True).to_numpy()
        cohort = replace(cohort, history=None)  # which only the engine needs
        return cls(cohort, replayed, site_score).select(adult[cohort.events["stay"].to_numpy()])

    def select(self, events: Flags) -> "Evaluation":
        """These events, and the stays that have any."""
        if events.all():
            return self
        return replace(
            self, cohort=self.cohort.select_events(events), replayed=self.replayed.select(events)
        )

    def first_set(self) -> "Evaluation":
        """Every stay, up to the end of its first set of vital signs."""
        hours, start = self.outcomes.hours, self.first_hours(self._has_vital_signs)
        start = np.where(np.isfinite(start), start, hours[self.cohort.first_events[:-1]])
        first = self.select(hours <= start[self.outcomes.stay] + FIRST_SET_MINUTES / 60)
        if self.site_score and first is not self:
            events = first.cohort.events.with_columns(score_peak="score")
            return replace(first, cohort=replace(first.cohort, events=events))
        return first

    @property
    def labelled(self) -> bool:
        return self.cohort.outcome is not None

    @property
    def has_onsets(self) -> bool:
        return self.cohort.outcome == "onset"

    @cached_property
    def outcomes(self) -> Outcomes:
        """By time of arrival: a result cannot warn before it is known."""
        stays, stay = self.cohort.stays, self.cohort.events["stay"].to_numpy()
        arrival_ms = self.cohort.events["available_ms"].to_numpy()
        hours = _hours(arrival_ms - stays["start_ms"].to_numpy()[stay])
        if self.cohort.outcome == "diagnosis":
            return Outcomes.of_diagnoses(stay, hours, stays["sepsis"].to_numpy())
        onset_hours = _hours((stays["onset_ms"] - stays["start_ms"]).to_numpy())
        return Outcomes(stay, hours, np.nan_to_num(onset_hours, nan=np.inf))

    @cached_property
    def septic(self) -> Flags:
        return ~self.outcomes.controls

    @cached_property
    def on_arrival(self) -> Flags:
        """The septic stays whose labels say so, or else whose onset is in their first hours."""
        if "on_arrival" in self.cohort.stays:
            said = self.cohort.stays["on_arrival"].fill_null(False).to_numpy()
            return np.asarray(self.septic & said)
        return self.outcomes.onset_hours <= ON_ARRIVAL_HOURS

    @cached_property
    def risk(self) -> NDArray[np.float32]:
        """0 where the model had nothing to go on, so that such a stay counts as missed."""
        return np.nan_to_num(self.replayed.risk)

    @cached_property
    def paging_risk(self) -> NDArray[np.floating]:
        """What the engine sets against the threshold."""
        return np.where(self.replayed.isolated, discount(self.risk.astype(np.float64)), self.risk)

    @cached_property
    def ranked_risk(self) -> NDArray[np.floating]:
        return self.over_threshold(self.risk)

    def over_threshold(self, risk: NDArray[np.floating]) -> NDArray[np.floating]:
        """Settings have their own scales, so their risks are compared in this form."""
        uppers = self.per_event([policy.upper for policy in self.policies])
        return risk if np.ptp(uppers) == 0 else np.asarray(risk / uppers)

    @cached_property
    def rivals(self) -> dict[str, Rival]:
        known = self._has_vital_signs
        rivals = {
            name: Rival(scores, scores, known, known, USUAL_CUTOFFS[name])
            for name, scores in bedside_scores(self.cohort).items()
        }
        if own := self.site_score:
            scores, peaks = (self.cohort.events[n].to_numpy() for n in ("score", "score_peak"))
            scored = np.isfinite(self.first_hours(~np.isnan(peaks)))[self.outcomes.stay]
            cutoffs = () if own.cutoff is None else (own.cutoff,)
            rivals[f"Your {own.column}"] = Rival(scores, peaks, ~np.isnan(scores), scored, cutoffs)
        return rivals

    @cached_property
    def _has_vital_signs(self) -> Flags:
        return has_vital_signs(self.cohort)

    @cached_property
    def main_rules(self) -> Rules:
        """Those under which most events were scored."""
        return self.replayed.rules[int(np.bincount(self.replayed.rule_of).argmax())]

    @cached_property
    def policies(self) -> list[Policy]:
        return [rules.scale.policy for rules in self.replayed.rules]

    def per_event(self, by_rules: Sequence[Any]) -> NDArray[Any]:
        """Spread something that each of `replayed.rules` has over the events."""
        return np.asarray(by_rules)[self.replayed.rule_of]

    @cached_property
    def screened(self) -> Flags:
        """The events at which the screen's criteria were met."""
        return np.bincount(list(self.replayed.findings), minlength=len(self.risk)) > 0

    def reaching(self, policies: Sequence[Policy]) -> Flags:
        return np.asarray(self.paging_risk >= self.per_event([policy.upper for policy in policies]))

    @cached_property
    def could_alert(self) -> Flags:
        """False where the criteria were met, but a hold or a doubtful reading kept a page back."""
        return self.replayed.alerting | ~(self.reaching(self.policies) | self.screened)

    @cached_property
    def first_alert_hours(self) -> Floats:
        return self.first_hours(self.replayed.alerting)

    def pages_under(self, policies: Sequence[Policy]) -> Floats:
        """About how often each stay would be paged for, under a policy for each of the rules."""
        first_events, findings = self.cohort.first_events, self.replayed.findings
        times_ms = self.cohort.events["time_ms"].to_numpy()
        uppers = self.per_event([policy.upper for policy in policies])
        pages = np.zeros(len(self.cohort.stays))
        for stay in np.unique(self.outcomes.stay[self.reaching(policies) | self.screened]):
            start, end = first_events[stay : stay + 2].tolist()
            policy = policies[self.replayed.rule_of[start]]
            # After a transfer, risks keep their distance from the threshold.
            risks = self.paging_risk[start:end] * (policy.upper / uppers[start:end])
            risks = risks.clip(max=_MOST_RISK)
            found = [findings.get(event) for event in range(start, end)]
            pages[stay] = count_pages(policy, times_ms[start:end].tolist(), risks.tolist(), found)
        return pages

    @cached_property
    def lead_hours(self) -> Floats:
        return self.lead(self.first_alert_hours)

    @cached_property
    def caught(self) -> Flags:
        return ~np.isnan(self.lead_hours)

    @cached_property
    def falsely_alerted(self) -> Flags:
        return ~self.septic & np.isfinite(self.first_alert_hours)

    @cached_property
    def caught_recently(self) -> Flags:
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

    def first_hours(self, flags: Flags) -> Floats:
        """When each stay first has a flagged event; infinite if it has none."""
        first = np.full(len(self.cohort.stays), np.inf)
        np.minimum.at(first, self.outcomes.stay[flags], self.outcomes.hours[flags])
        return first

    def in_time(self, flags: Flags) -> Flags:
        """Which stays have a flagged event: a septic one before onset, a control at any time."""
        return np.asarray(self.first_hours(flags) < self.outcomes.onset_hours)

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
