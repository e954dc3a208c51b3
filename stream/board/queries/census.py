"""Every open encounter at one moment, in the board's order. It reads no history."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from alerts.answers import Answer, AnswerKind
from chart.clock import to_ms
from stream.board.queries.views import AlertState, Counts, Group
from stream.engine.encounter import EncounterState
from stream.store.answers import Answers
from stream.store.format import Store, Stored

_STATE_AFTER: dict[AnswerKind, AlertState] = {
    "acknowledge": "acknowledged",
    "treating": "treating",
    "snooze": "snoozed",
}
_GROUP_ORDER: dict[Group, int] = {"alerting": 0, "scored": 1, "unknown": 2}


class Patient(NamedTuple):
    stored: Stored
    group: Group
    is_stale: bool
    alert_state: AlertState = "none"
    action: Answer | None = None
    action_published: bool = True


@dataclass(frozen=True)
class Census:
    now_ms: int
    current_as_of_ms: int | None
    ranked: dict[str | None, list[Patient]]  # by ward; under None, all of them
    everyone: Counts
    wards: dict[str, Counts]


def take_census(
    store: Store, answers: Answers, now_ms: int, stale_ms: float, ids: Sequence[str] | None = None
) -> Census:
    """Of all open encounters, or of the ones named, whether open or not."""
    current_as_of_ms = store.current_as_of_ms()
    states = store.states(store.open_encounters() if ids is None else ids)
    if ids is None:
        states = [state for state in states if state.state.status == "active"]
    actions = answers.of_episodes([s.state.episode_id for s in states if s.state.episode.open])
    unpublished = {action.id for action in answers.unpublished()} if actions else set()
    patients = [_assess(state, actions, unpublished, now_ms, stale_ms) for state in states]
    patients.sort(key=_rank)
    ranked: defaultdict[str | None, list[Patient]] = defaultdict(list, {None: patients})
    for patient in patients:
        ranked[patient.stored.state.ward or ""].append(patient)
    names = sorted((ward for ward in ranked if ward is not None), key=_as_people_sort)
    wards = {ward: _count(ranked[ward]) for ward in names}
    return Census(now_ms, current_as_of_ms, dict(ranked), _count(patients), wards)


def _as_people_sort(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name.casefold()), name


def _assess(
    stored: Stored,
    actions: dict[str, list[Answer]],
    unpublished: Collection[str],
    now_ms: int,
    stale_ms: float,
) -> Patient:
    state = stored.state
    is_stale = state.measured_ms is not None and now_ms - state.measured_ms > stale_ms
    if not state.episode.open:
        is_known = state.risk is not None and not is_stale
        return Patient(stored, "scored" if is_known else "unknown", is_stale)
    if not actions[state.episode_id]:
        return Patient(stored, "alerting", is_stale, "unanswered")
    action = actions[state.episode_id][-1]
    answered = _alert_state(state, action, now_ms)
    return Patient(stored, "alerting", is_stale, answered, action, action.id not in unpublished)


def _alert_state(state: EncounterState, action: Answer, now_ms: int) -> AlertState:
    has_expired = action.until is not None and to_ms(action.until) <= now_ms
    if has_expired or action.sequence < state.alert_count:
        return "unanswered"
    return _STATE_AFTER[action.action]


def _rank(patient: Patient) -> tuple[int, bool, float, str]:
    """Answering an alert does not move its row: the next patient would slide under the finger."""
    state = patient.stored.state
    group = _GROUP_ORDER[patient.group]
    return group, state.is_child, -(state.risk or 0), state.encounter_id


def _count(patients: Sequence[Patient]) -> Counts:
    groups = [patient.group for patient in patients]
    unanswered = [patient.alert_state for patient in patients].count("unanswered")
    return Counts(len(patients), groups.count("alerting"), unanswered, groups.count("unknown"))
