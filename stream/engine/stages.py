"""The second half of a batch: the stages through which an event moves its encounter's episode.

Each stage does one thing, in the order of `STAGES`. A page that is due may have to wait for one of
`WAITS`. That leaves the episode as it was, so the page is due again with the next event. A page
that a hold keeps back is recorded instead, and is owed when the hold ends.
"""

from collections.abc import Callable

from msgspec.structs import astuple, replace

from alerts.artefacts import MONITORED, lone_leap
from alerts.backlog import OLD_MS, is_too_old
from alerts.episode import LAPSE_HOURS, Evidence, Grounds
from alerts.isolated import discount, has_isolated_sign
from alerts.record import ClearReason, HoldReason, Source
from alerts.screen import Finding, borderline, screen, shock_given_infection, still_failing
from chart.clock import HOUR_MS, MINUTE_MS
from chart.events import NotSepsisEvent
from chart.timeline import Timeline
from stream.engine.holds import hold_of, silence_of
from stream.engine.moment import Moment
from stream.engine.rules import Rules

_ADMISSION_SILENCE_HOURS = 6  # after a shorter one, an admission is the same stay moving on
# How long a page may wait for the reading that bears out a leap. The wait costs more, and the leap
# is likelier to be true, in a patient who is known to be ill.
_PATIENCE_MS = 75 * MINUTE_MS
_PATIENCE_WHEN_ILL_MS = 20 * MINUTE_MS
_LAPSE_MS = LAPSE_HOURS * HOUR_MS
_RECENT_MS = 12 * HOUR_MS  # covers what `borderline` and `lone_leap` read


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
    if not (step.withdrawn and episode.open):
        return
    paged_ms = episode.paged_ms or 0
    episode.amended |= moment.withdrew_from(paged_ms)
    if episode.level and moment.withdrew_from(step.newest_ms or 0):
        past = moment.past(before=True)
        before, after = _finding_of(past, rules), step.finding
        if episode.level == "shock" and moment.care.antibiotic and moment.care.blood_culture:
            before = shock_given_infection(past, rules.setting, before) or before
            after = shock_given_infection(moment.chart(), rules.setting, after) or after
        episode.take_back(before, after)
    grounds = {*filter(None, (episode.raised_on, episode.last_met))}
    grounds = grounds or {Grounds(paged_ms, step.situation.ward, rules.setting)}
    # What is left may be the readings of an earlier illness, which bear nothing out.
    if moment.evidence.meets(moment.policy) and moment.evidence.time_ms >= paged_ms - _LAPSE_MS:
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
    if evidence.meets(moment.policy) and moment.received_ms - evidence.time_ms <= OLD_MS:
        episode.note_caught_up()


def silence(moment: Moment) -> None:
    """Where nothing may page, an earlier page must not go on calling people either."""
    reason = moment.state.episode.is_alerting and silence_of(moment)
    if reason and not moment.may_precede_last_alert:
        ending: ClearReason = "comfort_care" if reason == "comfort_care" else "silenced"
        _end(moment, ending, moment.evidence.time_ms)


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
        episode.borderline = borderline(moment.chart(_RECENT_MS))
    if evidence.meets(policy):
        episode.last_met = moment.grounds


def _is_owed(moment: Moment) -> bool:
    """Whether a page that was held back goes out as soon as nothing holds it."""
    return moment.state.episode.held is not None and moment.evidence.meets(moment.policy)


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
    leap = lone_leap(moment.chart(_RECENT_MS), patience_ms)
    finding = moment.evidence.finding
    return leap is not None and not any(
        met.organ == "neutropenia"
        or (met.reading.variable not in MONITORED and met.reading.time_ms > leap.before.time_ms)
        for met in (finding.criteria if finding else ())
        if met.organ
    )


def _is_another_stay(moment: Moment) -> bool:
    step, seen_ms = moment.step, moment.seen_ms
    if step.beginning != "admission":
        return True
    return seen_ms is not None and moment.state.episode.has_lapsed(step.time_ms, seen_ms)


def _finding_of(past: Timeline, rules: Rules) -> Finding | None:
    return screen(past, rules.setting, rules.levels, late=True)


def _risk_reaches(moment: Moment, past: Timeline, rules: Rules) -> bool:
    risk = moment.risk_of(past, rules)
    if rules.setting != "icu" and has_isolated_sign(past):
        risk = discount(risk)
    return risk >= rules.scale.policy.upper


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
    page,
    recover,
)
WAITS: tuple[Callable[[Moment], bool], ...] = (is_out_of_date, may_be_false_reading)
