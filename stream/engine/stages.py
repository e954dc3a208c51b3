"""The second half of a batch: the stages through which an event moves its encounter's episode.

Each stage does one thing, in the order of `STAGES`. A page that is due may have to wait for one of
`WAITS`. That leaves the episode as it was, so the page is due again with the next event. A page
that a hold keeps back is recorded instead, and is owed when the hold ends.
"""

from collections.abc import Callable, Iterable

from msgspec.structs import astuple, replace

from alerts.artefacts import MONITORED, lone_leap
from alerts.backlog import OLD_MS, is_too_old
from alerts.episode import LAPSE_HOURS, Evidence, Grounds
from alerts.isolated import has_isolated_sign, reaches
from alerts.record import ClearReason, HoldReason, Source
from alerts.screen import (
    Finding,
    borderline,
    grave_organs,
    has_grave_value,
    screen,
    shock_given_infection,
    still_failing,
)
from alerts.sets import is_normal, is_unfinished
from chart.clock import HOUR_MS, MINUTE_MS
from chart.events import Measurements, NotSepsisEvent
from chart.timeline import Timeline
from chart.variables import BY_NAME
from stream.engine.holds import hold_of, silence_of
from stream.engine.moment import Moment
from stream.engine.rules import Rules

_ADMISSION_SILENCE_HOURS = 6  # after a shorter one, an admission is the same stay moving on
# How long a page may wait for the reading that bears out a leap. The wait costs more, and the leap
# is likelier to be true, in a patient who is known to be ill.
_PATIENCE_MS = 75 * MINUTE_MS
_PATIENCE_WHEN_ILL_MS = 20 * MINUTE_MS
_LAPSE_MS = LAPSE_HOURS * HOUR_MS
_CIRCULATION_AND_BREATHING = [BY_NAME[name].id for name in ("HR", "SBP", "Resp")]


def decide(moment: Moment) -> None:
    state, bar = moment.state, moment.step.situation.bar
    state.isolated = moment.step.isolated
    if moment.step.beginning and _is_another_stay(moment):
        state.stay_began_ms = moment.step.time_ms
    if state.clock_ms < state.decided_until_ms:
        state.episode.open &= bar != "merged"
    elif bar in ("discharged", "cancelled", "merged"):
        _end(moment, bar, moment.step.time_ms)
    elif bar or (state.score is None and moment.step.withdrawn):
        _end(moment, bar or "retracted", moment.evidence.time_ms)
    elif state.score is None:  # its alert outlived its chart, as when Redis is lost
        lapse(moment)
    else:
        for stage in STAGES:
            stage(moment)


def lapse(moment: Moment) -> None:
    """An old episode must not hide a new illness."""
    episode, step, seen_ms = moment.state.episode, moment.step, moment.seen_ms
    if moment.may_precede_last_alert:
        return
    if step.beginning in ("patient", "readmission"):
        moment.state.backlog_since_ms = None  # what was waiting to page is not of this stay
    if step.beginning == "patient" or (
        step.beginning == "admission"
        and episode.open
        and episode.has_lapsed(step.time_ms, seen_ms, _ADMISSION_SILENCE_HOURS)
    ):
        _end(moment, "lapsed", moment.evidence.time_ms)
        episode.void_until_ms = step.time_ms - 1 if step.changed_from_ms else step.newest_ms
    elif step.beginning == "readmission" or episode.has_lapsed(moment.evidence.time_ms, seen_ms):
        _end(moment, "lapsed", moment.evidence.time_ms)


def change_scale(moment: Moment) -> None:
    """Under another setting or model, the same illness must not look like a worse one."""
    episode, rules = moment.state.episode, moment.rules
    if episode.scale == rules.scale_name:
        return
    if episode.is_known(moment.evidence.time_ms, moment.policy):
        if past := moment.past(before=True):  # or else what was paged is all that is known
            episode.paged_risk = 0
            risk, finding = moment.risk_of(past, rules), _finding_of(past, rules)
            episode.take_as_paged(risk, finding, moment.policy)
        if episode.scale is None and episode.level and "pressure" in episode.organs:
            episode.level = "shock"  # or the same low pressure, taken again, would page as that
    episode.scale = rules.scale_name


def withdraw(moment: Moment) -> None:
    """An alert goes with the readings that it rested on, unless others bear it out."""
    episode, step, rules = moment.state.episode, moment.step, moment.rules
    if not step.withdrawn:
        return
    if not episode.open:  # nor does a recovery outlast the readings that showed it
        if episode.recovered_ms is not None and moment.withdrew_from(episode.recovered_ms):
            episode.rearmed |= moment.evidence.is_met
        return
    paged_ms = episode.paged_ms or 0
    if moment.withdrew_from(paged_ms):
        episode.amended = True
        was, left = (moment.risk_of(moment.past(b, paged_ms), rules) for b in (True, False))
        if left < was:
            episode.paged_risk = min(episode.paged_risk, max(left, moment.policy.upper))
    if episode.level and moment.withdrew_from(max(step.newest_ms or 0, paged_ms)):
        _take_back_findings(moment)
    grounds = {*filter(None, (episode.raised_on, episode.last_met))}
    grounds = grounds or {Grounds(paged_ms, step.situation.ward, rules.setting)}
    # What is left may be the readings of an earlier illness, which bear nothing out.
    if moment.evidence.is_met and moment.evidence.time_ms >= paged_ms - _LAPSE_MS:
        return

    def is_supported(before: bool) -> bool:
        for time_ms, ward, setting in map(astuple, grounds):
            past, then = moment.past(before, time_ms), step.situation.book.rules(ward, setting)
            if _finding_of(past, then) and (past.newest_ms or 0) >= time_ms - _LAPSE_MS:
                return True
            is_current = (past.newest_of(then.scale.inputs) or 0) >= time_ms - _LAPSE_MS
            if is_current and _risk_reaches(moment, past, then):
                return True
        return False

    touched = any(moment.withdrew_from(each.time_ms) for each in grounds)
    if touched and not is_supported(before=False) and is_supported(before=True):
        _end(moment, "retracted", moment.evidence.time_ms)


def _take_back_findings(moment: Moment) -> None:
    episode, rules = moment.state.episode, moment.rules
    past, chart = moment.past(before=True), moment.chart()
    before = _finding_of(past, rules) or grave_organs(past)
    after = moment.step.finding or grave_organs(chart)
    if episode.level == "shock" and moment.care.antibiotic and moment.care.blood_culture:
        before = shock_given_infection(past, rules.setting, before) or before
        after = shock_given_infection(chart, rules.setting, after) or after
    episode.take_back(before, after)


def dismiss(moment: Moment) -> None:
    """An answer of "not sepsis" ends the episode, unless a page has gone out since it was given."""
    state, event, evidence = moment.state, moment.step.event, moment.evidence
    if (
        isinstance(event, NotSepsisEvent)
        and state.episode.open
        and event.episode_id == state.episode_id
        and event.sequence >= state.page_sequence
    ):
        state.episode.take_as_paged(evidence.risk, evidence.finding, moment.policy)
        moment.send_clearing(evidence.time_ms, "not_sepsis")
        state.episode.dismiss(evidence.time_ms)


def rearm(moment: Moment) -> None:
    episode, evidence = moment.state.episode, moment.evidence
    episode.note_gap(evidence, moment.seen_ms, moment.policy)
    if evidence.is_met and moment.received_ms - evidence.time_ms <= OLD_MS:
        episode.note_caught_up()


def silence(moment: Moment) -> None:
    """Where nothing may page, an earlier page must not go on calling people either."""
    reason = moment.state.episode.is_alerting and silence_of(moment)
    if reason and not moment.may_precede_last_alert:
        ending: ClearReason = "comfort_care" if reason == "comfort_care" else "silenced"
        _end(moment, ending, moment.evidence.time_ms)


def heed_grave_organs(moment: Moment) -> None:
    """In an open episode, an organ that gives way is news though the fever is down, or untaken."""
    episode, evidence, event = moment.state.episode, moment.evidence, moment.step.event
    if evidence.finding or not episode.open:
        return
    if moment.rules.setting == "icu" or "sepsis" not in moment.rules.levels:
        return
    if type(event) is Measurements and not has_grave_value(event.variables, event.values):
        return
    finding = grave_organs(moment.chart())
    if finding is None or episode.has_lapsed(finding.time_ms, moment.seen_ms):
        return
    evidence = replace(evidence, time_ms=max(evidence.time_ms, finding.time_ms), finding=finding)
    is_news = episode.reason_to_page(evidence, moment.policy) == "screen"
    if episode.held or (is_news and _has_failed_since_page(moment, finding)):
        moment.evidence = evidence


def _has_failed_since_page(moment: Moment, finding: Finding) -> bool:
    """A page by the model names no organs, so the chart says which were failing by then."""
    then = grave_organs(moment.past(before=True, until_ms=moment.state.episode.paged_ms))
    known = then.organs if then else {}
    return any(name not in known or now >= known[name] + 1 for name, now in finding.organs.items())


def page(moment: Moment) -> None:
    episode, evidence, policy = moment.state.episode, moment.evidence, moment.policy
    source, held = episode.reason_to_page(evidence, policy), None
    if source or _is_owed(moment):
        held, finding = hold_of(moment)
        if held is None and finding is not evidence.finding:
            source, evidence = "screen", replace(evidence, finding=finding)
        elif held is None and source is None:
            source = "screen" if finding else "model"
    if source is None:
        episode.held = held or episode.held
        episode.note_no_news(evidence, policy)
    elif any(wait(moment) for wait in WAITS):
        return
    else:
        _send_page(moment, source, evidence, held)
    if episode.is_being_paged(evidence):
        episode.borderline = borderline(moment.chart())
    if evidence.is_met:
        episode.last_met = moment.grounds


def _is_owed(moment: Moment) -> bool:
    """Whether a page that was held back goes out as soon as nothing holds it."""
    return moment.state.episode.held is not None and moment.evidence.is_met


def _send_page(moment: Moment, source: Source, evidence: Evidence, held: HoldReason | None) -> None:
    episode = moment.state.episode
    is_worse = episode.open if held else episode.is_alerting
    if not episode.open:
        moment.begin_episode()
        episode.raised_on = moment.grounds
    time_ms = episode.note_page(source, evidence, moment.policy, held)
    moment.send_page("escalated" if is_worse else "raised", time_ms, source, evidence.finding)
    if held is None or episode.unpaged:
        episode.sequence, episode.decided_ms = moment.state.alert_count, moment.received_ms
        episode.paged_late = moment.received_ms - time_ms > OLD_MS


def recover(moment: Moment) -> None:
    episode, evidence = moment.state.episode, moment.evidence
    if not (episode.open or episode.dismissed_ms is not None):
        return
    if not episode.has_stayed_low(evidence, moment.policy):
        return
    if still_failing(moment.chart(), episode.organs, moment.rules.levels):
        episode.low_since_ms = None
    elif _is_half_a_set(moment, _CIRCULATION_AND_BREATHING):
        return
    elif episode.open:
        moment.send_clearing(evidence.time_ms, "recovered")
        episode.recover(evidence.time_ms)
    else:  # what was not sepsis is over, so what comes next is new
        episode.end()


def is_out_of_date(moment: Moment) -> bool:
    time_ms, changed_from_ms = moment.evidence.time_ms, moment.step.changed_from_ms
    just_arrived = changed_from_ms is not None and changed_from_ms <= time_ms
    now_ms = moment.now_ms
    return is_too_old(moment.state.backlog_since_ms, now_ms - time_ms, now_ms, just_arrived)


def may_be_false_reading(moment: Moment) -> bool:
    patience_ms = _PATIENCE_WHEN_ILL_MS if moment.state.episode.open else _PATIENCE_MS
    leap = lone_leap(moment.chart(), patience_ms)
    finding = moment.evidence.finding
    return leap is not None and not any(
        met.organ == "neutropenia"
        or (met.reading.variable not in MONITORED and met.reading.time_ms > leap.before.time_ms)
        for met in (finding.criteria if finding else ())
        if met.organ
    )


def may_be_getting_better(moment: Moment) -> bool:
    """A set that has begun well must not page for the old values that it is about to replace."""
    event, rules = moment.step.event, moment.rules
    if not (
        type(event) is Measurements
        and MONITORED.issuperset(event.variables)
        and is_normal(moment.chart(), moment.step.changed_from_ms or 0)
        and _is_half_a_set(moment, MONITORED)
    ):
        return False
    past = moment.past(before=True)
    return _finding_of(past, rules) is not None or _risk_reaches(moment, past, rules)


def _is_half_a_set(moment: Moment, variables: Iterable[int]) -> bool:
    """Intensive care charts each vital sign at a pace of its own, and so has no sets."""
    vitals_ms = moment.state.vitals_ms
    if vitals_ms is None or vitals_ms != moment.step.changed_from_ms:
        return False
    return moment.rules.setting != "icu" and is_unfinished(moment.chart(), vitals_ms, variables)


def _is_another_stay(moment: Moment) -> bool:
    step, seen_ms = moment.step, moment.seen_ms
    if step.beginning != "admission":
        return True
    return seen_ms is not None and moment.state.episode.has_lapsed(step.time_ms, seen_ms)


def _finding_of(past: Timeline, rules: Rules) -> Finding | None:
    return screen(past, rules.setting, rules.levels, late=True)


def _risk_reaches(moment: Moment, past: Timeline, rules: Rules) -> bool:
    is_isolated = rules.setting != "icu" and has_isolated_sign(past)
    return reaches(moment.risk_of(past, rules), is_isolated, rules.scale.policy.upper)


def _end(moment: Moment, reason: ClearReason, time_ms: int) -> None:
    if moment.state.episode.open:
        moment.send_clearing(time_ms, reason)
    moment.state.episode.end()


STAGES: tuple[Callable[[Moment], None], ...] = (
    lapse,
    change_scale,
    withdraw,
    dismiss,
    silence,
    rearm,
    heed_grave_organs,
    page,
    recover,
)
WAITS: tuple[Callable[[Moment], bool], ...] = (
    is_out_of_date,
    may_be_false_reading,
    may_be_getting_better,
)
