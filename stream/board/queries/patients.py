"""Where each patient stands, from stored state and answers alone. It reads no history."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from alerts.answers import NO_EPISODE, Answer, AnswerKind, answer_in_force
from alerts.episode import LAPSE_HOURS
from chart.clock import HOUR_MS
from chart.events import CareSetting
from stream.board.queries.views import AlertState, Group, Scale
from stream.engine.engine import Engine
from stream.store.answers import Answers
from stream.store.format import Stored

_STATE_AFTER: dict[AnswerKind, AlertState] = {
    "acknowledge": "acknowledged",
    "treating": "treating",
    "snooze": "snoozed",
    "not_sepsis": "not_sepsis",
}


class Patient(NamedTuple):
    stored: Stored
    scale: Scale
    group: Group
    is_stale: bool
    alert_state: AlertState = "none"
    answer: Answer | None = None  # the one in force, or else the last that was given
    is_published: bool = True

    @property
    def fired_ms(self) -> int:
        episode = self.stored.state.episode
        return episode.decided_ms or episode.paged_ms or 0


@lru_cache(maxsize=4096)
def scale_of(engine: Engine, ward: str | None, setting: CareSetting | None) -> Scale:
    rules = engine.rules(ward, setting)
    scale = rules.scale
    return Scale(
        rules.setting, scale.outcome, scale.usual_risk, scale.policy.upper, scale.policy.lower
    )


def assess(
    states: Sequence[Stored], answers: Answers, engine: Engine, now_ms: int, stale_ms: float
) -> list[Patient]:
    """In the board's order."""
    episode_ids = [stored.state.episode_id for stored in states if stored.state.episode.open]
    given = answers.of_episodes([NO_EPISODE, *episode_ids])
    early: dict[str, list[Answer]] = {}
    for answer in given[NO_EPISODE]:
        early.setdefault(answer.encounter_id, []).append(answer)
    unpublished = {answer.id for answer in answers.unpublished()}
    patients = [
        _assess(stored, engine, given, early, unpublished, now_ms, stale_ms) for stored in states
    ]
    return sorted(patients, key=_rank)


def _assess(
    stored: Stored,
    engine: Engine,
    given: Mapping[str, list[Answer]],
    early: Mapping[str, list[Answer]],
    unpublished: Collection[str],
    now_ms: int,
    stale_ms: float,
) -> Patient:
    state = stored.state
    scale = scale_of(engine, state.ward, state.sent_setting)
    silent_ms = 0 if state.measured_ms is None else now_ms - state.measured_ms
    is_stale, answers = silent_ms > stale_ms, early.get(state.encounter_id, [])
    alert_state: AlertState = "none"
    group: Group = "scored" if state.risk is not None and not is_stale else "unknown"
    if not state.episode.is_alerting:
        answer = answer_in_force(answers, state.alert_count + 1, None, now_ms) if answers else None
        if state.episode.open:
            group = alert_state = "held"
    else:
        group, own = "alerting", given[state.episode_id]
        answer = answer_in_force(own + answers, state.page_sequence, state.episode.level, now_ms)
        if answer is not None:
            alert_state = _STATE_AFTER[answer.action]
        else:
            answer = max(own, key=lambda each: each.time, default=None)
            # A visit that nobody closed must not ring twice a day for as long as it is kept.
            was_seen = answer and answer.action != "undo" and answer.sequence >= state.page_sequence
            is_over = was_seen and silent_ms >= LAPSE_HOURS * HOUR_MS
            alert_state = "lapsed" if is_over else "unanswered"
    is_published = answer is None or answer.id not in unpublished
    return Patient(stored, scale, group, is_stale, alert_state, answer, is_published)


def _rank(patient: Patient) -> tuple[int, bool, float, str, str, str]:
    """Alerts keep their order whatever their risks do, so that their buttons stay put."""
    state = patient.stored.state
    place = (as_people_sort(state.ward or ""), as_people_sort(state.bed or ""), state.encounter_id)
    if state.episode.open:
        tier = {"unanswered": 0, "held": 2, "lapsed": 3}.get(patient.alert_state, 1)
        return tier, state.episode.level != "shock", -patient.fired_ms, *place
    # Risks of different settings compare only as shares of their thresholds.
    nearness = (state.risk or 0) / patient.scale.upper_threshold
    return 4 if patient.group == "scored" else 5, state.is_child, -nearness, *place


@lru_cache(maxsize=16_384)
def as_people_sort(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name.casefold())
