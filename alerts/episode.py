"""An episode: one illness, from its first page to its end, whichever source sees it.

Times here are those of readings, so neither a movement nor a silent feed advances anything.
"""

from collections.abc import Sequence

from msgspec import Struct

from alerts.policy import Policy
from alerts.record import Alert, HoldReason, ScreenLevel, Source
from alerts.screen import Finding
from chart.clock import HOUR_MS, MINUTE_MS, to_ms
from chart.events import CareSetting
from chart.variables import VARIABLES

LAPSE_HOURS = 24  # with no vital signs
_DISMISSAL_MS = 24 * HOUR_MS
# Readings this soon after a page belong to the assessment that was paged, however they were cut
# into messages. Blood takes a little longer to draw.
SAME_SET_MS = 5 * MINUTE_MS
_SAME_DRAW_MS = 30 * MINUTE_MS
_DRIFT = 0.5  # of severity: a vital sign that was borderline crosses its limit by chance
_LEVELS = (None, "sepsis", "shock")
_CIRCULATION = ("pressure", "lactate")


class Evidence(Struct, frozen=True, gc=False):
    """What the two sources say after an event."""

    time_ms: int  # of the newest reading behind either
    risk: float
    risk_ms: int | None  # of the newest reading behind the risk; None if it is not to page
    finding: Finding | None
    vitals_ms: int | None  # if the event brought the newest pulse, pressure or breathing rate
    reaches: bool  # the risk is high enough to page

    @property
    def is_met(self) -> bool:
        return self.reaches or self.finding is not None


class Grounds(Struct, frozen=True, array_like=True, gc=False):
    """When a source was met, and where, since the rules differ by place."""

    time_ms: int
    ward: str | None
    setting: CareSetting


class Episode(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Where an encounter's latest episode stands. Part of the stored format."""

    open: bool = False
    held: HoldReason | None = None  # why its newest decision paged nobody
    unpaged: bool = False  # all of its decisions were held back
    # The newest page.
    paged_ms: int | None = None
    decided_ms: int | None = None
    sequence: int | None = None
    source: Source = "model"
    escalated: bool = False
    paged_late: bool = False  # its readings were hours old, so the pager may have dropped it
    amended: bool = False  # a reading from before it has since been corrected or retracted
    # The picture that the clinicians know of, which a further page must be worse than.
    paged_risk: float = 0.0
    scale: str | None = None  # the model and setting of that risk; None if from an older release
    level: ScreenLevel | None = None
    organs: dict[str, float | None] = {}  # with their severity, where it is known
    borderline: dict[str, float] = {}  # organs that were just short of failing, likewise
    # What it rests on, to be judged again if readings are withdrawn.
    raised_on: Grounds | None = None
    last_met: Grounds | None = None
    # Its end.
    low_since_ms: int | None = None
    recovered_ms: int | None = None
    dismissed_ms: int | None = None  # by an answer of "not sepsis"
    rearmed: bool = False  # a relapse is to page as if it were new
    void_until_ms: int | None = None  # readings up to then were another patient's, or stay's

    @property
    def is_alerting(self) -> bool:
        """Open, and somebody has been paged for it."""
        return self.open and not self.unpaged

    @property
    def urgency(self) -> tuple[int, float]:
        return _LEVELS.index(self.level), self.paged_risk

    def has_lapsed(self, time_ms: int, vitals_ms: int | None, hours: float = LAPSE_HOURS) -> bool:
        """Whether nothing has been seen of the patient for so long before a time."""
        since_ms = time_ms - hours * HOUR_MS
        return (vitals_ms or 0) < since_ms and (self.paged_ms or 0) < since_ms

    def is_known(self, time_ms: int, policy: Policy) -> bool:
        """Whether the clinicians have been told of this illness, so that only worse is news."""
        if self.rearmed:
            return False
        if self.dismissed_ms is not None:
            return time_ms - self.dismissed_ms < _DISMISSAL_MS
        if self.recovered_ms is not None:
            return time_ms - self.recovered_ms < policy.quiet_hours * HOUR_MS
        return self.open

    def reason_to_page(self, evidence: Evidence, policy: Policy) -> Source | None:
        if self.void_until_ms is not None and evidence.time_ms <= self.void_until_ms:
            return None
        is_new = not self.is_known(evidence.time_ms, policy)
        if evidence.finding and (is_new or self._is_worse(evidence.finding)):
            return "screen"
        if evidence.risk_ms is None or not evidence.reaches:
            return None
        is_news = is_new or self._has_climbed(evidence.risk_ms, evidence.risk, policy)
        return "model" if is_news else None

    def note_page(
        self, source: Source, evidence: Evidence, policy: Policy, held: HoldReason | None = None
    ) -> int:
        """Note a page, or one that was held back. Returns the time of its newest reading."""
        time_ms = evidence.finding.time_ms if evidence.finding and source == "screen" else None
        time_ms = time_ms or evidence.risk_ms or evidence.time_ms
        if not self.open or self.rearmed or (self.held and not held):
            self.paged_risk, self.level, self.organs = 0, None, {}
        if not (held and self.is_alerting):  # or else the page that went out is still the newest
            self.escalated = self.open if held else self.is_alerting
            self.source, self.amended, self.unpaged = source, False, held is not None
        self.open, self.rearmed, self.held, self.paged_ms = True, False, held, time_ms
        self.low_since_ms = self.recovered_ms = self.dismissed_ms = self.void_until_ms = None
        self.take_as_paged(evidence.risk, evidence.finding, policy)
        return time_ms

    def note_no_news(self, evidence: Evidence, policy: Policy) -> None:
        """Add to the known picture what only completes it."""
        if self.is_being_paged(evidence):
            self.take_as_paged(evidence.risk, evidence.finding, policy)
        elif self.open and evidence.finding:
            for organ, severity in evidence.finding.organs.items():
                if self.organs.get(organ) is None and not self._has_only_drifted(organ, severity):
                    self.organs[organ] = severity

    def is_being_paged(self, evidence: Evidence) -> bool:
        """Whether these readings belong to the assessment that the newest page was for."""
        return self.open and evidence.time_ms <= (self.paged_ms or 0) + SAME_SET_MS

    def take_as_paged(self, risk: float, finding: Finding | None, policy: Policy) -> None:
        self.paged_risk = max(self.paged_risk, risk, policy.upper)
        if finding:
            self.level = max(self.level, finding.level, key=_LEVELS.index)
            for organ, severity in finding.organs.items():
                self.organs[organ] = max(severity, self.organs.get(organ) or 0)

    def take_back(self, before: Finding | None, after: Finding | None) -> None:
        """Forget what a correction took from the screen, so that it pages if it comes true."""
        if before is None:
            return
        left = after.organs if after else {}
        for organ, severity in before.organs.items():
            if organ not in left:
                self.organs.pop(organ, None)
            elif left[organ] < severity:
                self.organs[organ] = left[organ]
        level = after.level if after else None
        if _LEVELS.index(level) < _LEVELS.index(before.level):
            self.level = level

    def note_gap(self, evidence: Evidence, vitals_ms: int | None, policy: Policy) -> None:
        """A patient who was better when last seen, long ago, may well have recovered unseen."""
        if self.open and self.low_since_ms is not None and vitals_ms is not None:
            gap_ms = evidence.time_ms - vitals_ms
            self.rearmed |= gap_ms >= max(policy.quiet_hours, policy.hold_hours) * HOUR_MS

    def note_caught_up(self) -> None:
        """A page on old readings, of a patient who has got better since, must hide nothing."""
        if self.paged_late:
            self.paged_late = False
            self.rearmed |= self.low_since_ms is not None or not self.open

    def has_stayed_low(self, evidence: Evidence, policy: Policy) -> bool:
        """Count toward recovery. Anything can stop the count; only vital signs advance it."""
        if evidence.finding or evidence.risk >= policy.lower:
            self.low_since_ms = None
            return False
        if evidence.vitals_ms is None:
            return False
        if self.low_since_ms is None:
            self.low_since_ms = evidence.vitals_ms
        return evidence.vitals_ms - self.low_since_ms >= policy.hold_hours * HOUR_MS

    def recover(self, time_ms: int) -> None:
        """Begin the quiet period, which a failing circulation always breaks."""
        self.recovered_ms = time_ms
        self.open = self.rearmed = False
        self.low_since_ms = self.dismissed_ms = None
        self.level = "sepsis" if self.level else None
        self.organs = {k: v for k, v in self.organs.items() if k not in _CIRCULATION}

    def dismiss(self, time_ms: int) -> None:
        self.end()
        self.dismissed_ms = time_ms

    def end(self) -> None:
        """End it with no quiet period."""
        self.open = self.rearmed = self.paged_late = self.unpaged = False
        self.low_since_ms = self.recovered_ms = self.dismissed_ms = self.held = None

    def adopt(self, alert: Alert) -> None:
        """Stand as if this alert had just been decided here."""
        time_ms = to_ms(alert.time)
        self.end()
        self.level, self.organs = alert.level, dict.fromkeys(alert.organs)
        if alert.reason == "recovered":
            self.recover(time_ms)
        elif alert.reason == "not_sepsis":
            self.paged_risk = max(self.paged_risk, alert.risk or 0)
            self.dismiss(time_ms)
        elif alert.reason is None:
            self.open, self.escalated, self.source = True, alert.kind == "escalated", alert.source
            self.paged_ms, self.amended = time_ms, False
            self.decided_ms, self.sequence = to_ms(alert.emitted_at or alert.time), alert.sequence
            self.paged_risk = max(alert.risk or 0, alert.threshold)
            self.scale = scale_name(alert.model, alert.setting) if alert.clock else None
            self.last_met = Grounds(time_ms, alert.ward, alert.setting)
            self.raised_on = self.raised_on if self.escalated else self.last_met

    def _is_worse(self, finding: Finding) -> bool:
        paged_ms = self.paged_ms or 0
        if finding.level == "shock" and self.level != "shock":
            return True
        for met in finding.criteria:
            if met.organ is None or self._has_only_drifted(met.organ, met.severity):
                continue
            is_test = not VARIABLES[met.reading.variable].bedside
            if self.level is None and (is_test or finding.time_ms > paged_ms + SAME_SET_MS):
                return True
            is_first_result = is_test and met.organ not in self.organs
            grace_ms = _SAME_DRAW_MS if is_first_result else SAME_SET_MS
            if met.reading.time_ms <= paged_ms + grace_ms:
                continue
            if met.organ not in self.organs:
                return True
            if (known := self.organs[met.organ]) is not None and met.severity >= known + 1:
                return True
        return False

    def _has_only_drifted(self, organ: str, severity: float) -> bool:
        return self.open and organ in self.borderline and severity < self.borderline[organ] + _DRIFT

    def _has_climbed(self, time_ms: int, risk: float, policy: Policy) -> bool:
        """A steep climb pages at once; a lesser one has to outlast the wait after a page."""
        since_ms = time_ms - (self.paged_ms or 0)
        factor = policy.escalation_factor
        if since_ms < policy.escalation_hours * HOUR_MS:
            factor *= factor
        climbed = risk * (1 - self.paged_risk) >= factor * self.paged_risk * (1 - risk)
        return climbed and since_ms > SAME_SET_MS


def scale_name(model_name: str, setting: CareSetting) -> str:
    """Risks can be compared only under one."""
    return f"{model_name} {setting}"


def count_pages(
    policy: Policy,
    times_ms: Sequence[int],
    risks: Sequence[float],
    findings: Sequence[Finding | None] | None = None,
) -> int:
    """How often one stay would be paged for, from its recorded risks and findings.

    It is an estimate: the engine also looks at the chart, for false readings and failing organs.
    """
    episode, pages, seen_ms = Episode(), 0, None
    for time_ms, risk, finding in zip(
        times_ms, risks, findings or [None] * len(risks), strict=True
    ):
        time_ms = time_ms if seen_ms is None else max(time_ms, seen_ms)
        if episode.open or finding or risk >= policy.upper:
            evidence = Evidence(time_ms, risk, time_ms, finding, time_ms, risk >= policy.upper)
            if episode.open and episode.has_lapsed(time_ms, seen_ms):
                episode.end()
            episode.note_gap(evidence, seen_ms, policy)
            if source := episode.reason_to_page(evidence, policy):
                episode.note_page(source, evidence, policy)
                pages += 1
            else:
                episode.note_no_news(evidence, policy)
            if episode.open and episode.has_stayed_low(evidence, policy):
                episode.recover(time_ms)
        seen_ms = time_ms
    return pages
