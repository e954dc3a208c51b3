"""Every open encounter at one moment, by ward, and whether each ward's feed is flowing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from alerts.site import SitePolicy, fold_ward
from chart.clock import HOUR_MS, to_datetime
from chart.events import DEFAULT_SETTING, CareSetting
from stream.board.queries.patients import Patient, as_people_sort
from stream.board.queries.views import Counts, Feed, FeedState, Unanswered, WardStatus
from stream.board.queries.wards import Wards, is_within
from stream.store.format import Rejection

# A ward may go from one round of observations to the next with nothing charted.
QUIET_HOURS: Mapping[CareSetting, float] = {"emergency": 2, "ward": 3, "icu": 2}
_REJECTIONS_THAT_COUNT = 2  # one bad message is not a broken feed
_MAX_UNANSWERED = 200


@dataclass(frozen=True)
class Ward:
    status: WardStatus
    patients: list[Patient]  # in the board's order

    @cached_property
    def counts(self) -> Counts:
        groups = Counter(patient.group for patient in self.patients)
        unanswered = sum(patient.alert_state == "unanswered" for patient in self.patients)
        return Counts(
            len(self.patients), groups["alerting"], unanswered, groups["unknown"], groups["held"]
        )

    @cached_property
    def unanswered(self) -> list[Unanswered]:
        waiting = [patient for patient in self.patients if patient.alert_state == "unanswered"]
        waiting.sort(key=lambda patient: -patient.fired_ms)
        return [
            Unanswered(
                s.episode_id, s.page_sequence, s.encounter_id, s.ward, s.bed, s.episode.level
            )
            for s in (patient.stored.state for patient in waiting[:_MAX_UNANSWERED])
        ]


class Census:
    def __init__(
        self,
        patients: list[Patient],
        rejections: Sequence[Rejection],
        site: SitePolicy,
        now_ms: int,
        current_as_of_ms: int | None,
        quiet_hours: float | None = None,
    ) -> None:
        self.now_ms, self.current_as_of_ms = now_ms, current_as_of_ms
        self._site, self._quiet_hours = site, quiet_hours
        on_ward: defaultdict[str, list[Patient]] = defaultdict(list)
        ward_of = {}
        for patient in patients:
            state = patient.stored.state
            ward_of[state.encounter_id] = ward = fold_ward(state.ward or "")
            on_ward[ward].append(patient)
        # A message that names no ward may be any ward's, if nothing at all has been taken since.
        self._rejected_ms: defaultdict[str | None, list[int]] = defaultdict(list)
        taken_ms = _taken_ms(patients)
        for each in rejections:
            named = fold_ward(each.ward) if each.ward else ward_of.get(each.encounter_id or "")
            if named is not None or each.time_ms > taken_ms:
                self._rejected_ms[named].append(each.time_ms)
        self._wards = {w: self._ward(w, on_ward[w]) for w in sorted(on_ward, key=as_people_sort)}
        self._patients, self._ward_of = patients, ward_of
        self._together: dict[Wards, Ward] = {}

    def wards(self, within: Wards) -> list[Ward]:
        return [ward for name, ward in self._wards.items() if is_within(name, within)]

    def ward(self, within: Wards, name: str | None) -> Ward:
        """By any spelling of its name. None stands for all those wards together."""
        if name is None:
            if within not in self._together:
                self._together[within] = self._all_of(within)
            return self._together[within]
        if not is_within(name, within):
            return Ward(WardStatus(name, None, _feed([], [], False)), [])
        return self._wards.get(fold_ward(name)) or self._ward(name, [])

    def _all_of(self, within: Wards) -> Ward:
        patients = self._patients
        if within is not None:
            patients = [p for p in patients if self._ward_of[p.stored.state.encounter_id] in within]
        rejected_ms = [
            time_ms
            for name, times in self._rejected_ms.items()
            if name is None or is_within(name, within)
            for time_ms in times
        ]
        is_quiet = all(ward.status.feed.state != "live" for ward in self.wards(within))
        return Ward(WardStatus(None, None, _feed(patients, rejected_ms, is_quiet)), patients)

    def _ward(self, name: str, patients: list[Patient]) -> Ward:
        spellings = Counter(" ".join((p.stored.state.ward or "").split()) for p in patients)
        settings = Counter(patient.scale.setting for patient in patients)
        name = min(spellings, key=lambda each: (-spellings[each], each), default=name)
        setting = self._site.setting_of(name) or min(
            settings, key=lambda each: (-settings[each], each), default=DEFAULT_SETTING
        )
        # With no reading at all, the silence counts from the first patient's last movement.
        heard_ms = _measured_ms(patients) or min(
            (patient.stored.state.clock_ms for patient in patients), default=self.now_ms
        )
        is_quiet = self.now_ms - heard_ms > (self._quiet_hours or QUIET_HOURS[setting]) * HOUR_MS
        rejected_ms = self._rejected_ms.get(fold_ward(name), []) + self._rejected_ms.get(None, [])
        feed, is_silent = _feed(patients, rejected_ms, is_quiet), self._site.for_ward(name).silent
        return Ward(WardStatus(name, setting, feed, bool(is_silent)), patients)


def _feed(patients: Sequence[Patient], rejected_ms: Sequence[int], is_quiet: bool) -> Feed:
    taken_ms, measured_ms = _taken_ms(patients), _measured_ms(patients)
    rejected = sum(time_ms > taken_ms for time_ms in rejected_ms)
    state: FeedState = "empty" if not patients else "quiet" if is_quiet else "live"
    if rejected >= _REJECTIONS_THAT_COUNT:
        state = "rejected"
    return Feed(state, to_datetime(measured_ms) if measured_ms else None, rejected)


def _measured_ms(patients: Sequence[Patient]) -> int:
    return max((patient.stored.state.measured_ms or 0 for patient in patients), default=0)


def _taken_ms(patients: Sequence[Patient]) -> int:
    return max((patient.stored.state.received_ms or 0 for patient in patients), default=0)
