"""Why a page that is due is recorded and not sent: the patient's care, or the site's policy."""

from alerts.record import HoldReason
from alerts.screen import Finding, shock_given_infection
from chart.clock import HOUR_MS
from chart.timeline import Reading
from stream.engine.moment import Moment

_TREATED_MS = 6 * HOUR_MS


def silence_of(moment: Moment) -> HoldReason | None:
    """Why nothing at all may page for this patient."""
    step, rules = moment.step, moment.rules
    if moment.care.comfort_care and step.situation.book.site.holds.comfort_care:
        return "comfort_care"
    if rules.silent:
        return "silent_ward"
    return "outpatient" if step.situation.outpatient and rules.holds_outpatients else None


def hold_of(moment: Moment) -> tuple[HoldReason | None, Finding | None]:
    """What keeps a page back now, and the finding that the decision is to cite."""
    finding = moment.evidence.finding
    if reason := silence_of(moment):
        return reason, finding
    is_treated = _is_treated(moment)
    if is_treated and not (finding and finding.level == "shock"):
        finding = shock_given_infection(moment.chart(), moment.rules.setting, finding) or finding
    level = finding.level if finding else None
    situation = moment.step.situation
    for exclusion in situation.book.site.exclusions.values():
        if exclusion.applies(situation.left_wards, moment.now_ms) and level not in exclusion.screen:
            return "excluded", finding
    return "treated" if is_treated and level != "shock" else None, finding


def _is_treated(moment: Moment) -> bool:
    def is_recent(done: Reading | None) -> bool:
        return done is not None and moment.now_ms - done.time_ms <= _TREATED_MS

    care = moment.care
    return (
        moment.rules.holds_treated and is_recent(care.antibiotic) and is_recent(care.blood_culture)
    )
