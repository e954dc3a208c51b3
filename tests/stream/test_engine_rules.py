"""Random hospital stories, with the rules of an episode checked after every step.

The checks read only what was sent, the alerts, and the stored fields that the board shows. They
share no code with the engine. Each is shown to fail when its rule is taken out.
"""

import random
from copy import deepcopy
from dataclasses import dataclass, field, replace

import msgspec
import pytest

from alerts.episode import Episode
from chart import chart
from chart.clock import HOUR_MS, to_ms
from chart.events import NotSepsisEvent
from stream.engine import holds, stages
from stream.engine.encounter import EncounterState
from stream.store.memory import MemoryStore
from stream.worker.processor import BatchProcessor
from tests.support import scripted
from tests.support.patients import WELL, as_event, movement, ms, vitals
from tests.support.scripted import scripted_engine, scripted_risk

STORIES, STEPS = 250, 40
SITE = {"wards": {"MICU": {"setting": "icu"}, "PACU": {"silent": True}}}

# In rising order. Each is a whole set, so that the newest one says all about the patient.
HOT = WELL | {"HR": 118, "Temp": 39.2, "Resp": 24, "Lactate": 1}
PICTURES = {
    "well": WELL | {"Lactate": 1},
    "febrile": WELL | {"HR": 104, "Temp": 37.9, "Resp": 22, "Lactate": 1},  # pages outside the ICU
    "hot": HOT,
    "failing": HOT | {"Lactate": 3},
    "shock": HOT | {"Lactate": 5, "SBP": 78, "DBP": 42},
}
CARE = {
    "culture": {"BloodCulture": 1},
    "antibiotic": {"Antibiotic": 1},
    "both": {"BloodCulture": 1, "Antibiotic": 1},
    "comfort": {"ComfortCare": 1},
    "full": {"ComfortCare": 0},
}
RANK = {name: rank for rank, name in enumerate(PICTURES)}


@dataclass
class Record:
    """What a person who read every message and alert would know of an encounter."""

    name: str
    ward: str = "4B"
    active: bool = True
    sets: dict[float, str] = field(default_factory=dict)  # by the hour at which they were taken
    stamps: dict[float, float] = field(default_factory=dict)  # what the message gave as that hour
    page: object = None  # the open episode's newest
    worst: int = 0  # the worst picture that the clinicians may have been told of
    dismissed: tuple[float, str] | None = None
    is_new_stay: bool = False
    care: dict[float, str] = field(default_factory=dict)  # by the hour at which it was given
    stay_began: float = 0
    held: object = None  # the newest decision, if it was held back and its episode is open

    def last(self, *kinds):
        hours = (h for h, kind in self.care.items() if kind in kinds and h >= self.stay_began)
        return max(hours, default=None)

    @property
    def is_silenced(self):
        return self.ward == "PACU" or self.care.get(self.last("comfort", "full")) == "comfort"

    def is_treated(self, now):
        hours = self.last("culture", "both"), self.last("antibiotic", "both")
        return all(hour is not None and ms(now) - ms(hour) <= 6 * HOUR_MS for hour in hours)

    @property
    def setting(self):
        return "icu" if self.ward == "MICU" else "ward"

    @property
    def newest(self):
        return max(self.sets, default=None)

    @property
    def retracted(self):
        return self.stamps.keys() - self.sets.keys()

    def is_low(self, picture):
        return picture == "well" or (picture == "febrile" and self.setting == "icu")


class Story:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.engine, self.encounters = scripted_engine(**SITE), {}
        self.now, self.events, self.alerts, self.broken = 10, [], [], set()
        self.records = [Record(name) for name in "ABC"]
        for record in self.records:
            self.send(record, movement(record.name, self.now, "admit", ward="4B", patient_id="P"))

    def tell(self):
        acts, weights = zip(*self.ACTS.items(), strict=True)
        for _ in range(STEPS):
            self.now += self.random.choice([0.75, 1, 1, 2, 3, 5])
            record = self.random.choice(self.records[:1] * 3 + self.records)
            self.random.choices(acts, weights)[0](self, record)
            self.check("silence", not (record.is_silenced and record.page))
        return self

    def check(self, rule, holds):
        if not holds:
            self.broken.add(rule)

    def send(self, record, message):
        """Returns the alerts that it had published, once the rules that always hold are checked."""
        event = as_event(message | {"received": self.now} if type(message) is dict else message)
        self.events.append(deepcopy(event))
        alerts = self.engine.process([event], self.encounters).alerts
        self.alerts += alerts
        for alert in alerts:
            self.check("received", to_ms(alert.time) <= ms(self.now))
            record.held = alert if alert.held and alert.kind != "cleared" else None
            if alert.held:
                self.check_held(record, alert)
            elif alert.kind != "cleared":
                self.check_page(record, alert)
                record.page, record.dismissed = alert, None
            elif alert.reason != "merged":
                self.check("order", record.page and record.page.episode_id == alert.episode_id)
                record.page = None
                if alert.reason == "recovered":
                    self.check_recovery(record)
                if alert.reason != "not_sepsis":
                    record.worst = 0
        if record.page and record.sets:
            record.worst = max(record.worst, RANK[record.sets[record.newest]])
        return [alert for alert in alerts if not alert.held]

    def check_held(self, record, alert):
        if alert.kind == "cleared":
            self.check("order", record.page is None or alert.reason == "merged")
        elif not record.is_silenced:
            self.check("treatment", record.is_treated(self.now) and alert.held == "treated")

    def is_held(self, record, picture):
        return record.is_silenced or (record.is_treated(self.now) and picture != "shock")

    def check_page(self, record, page):
        self.check("order", record.active and (page.kind == "raised") == (record.page is None))
        self.check("silence", not record.is_silenced)
        self.check("treatment", page.level == "shock" or not record.is_treated(self.now))
        self.check("place", (page.ward, page.setting) == (record.ward, record.setting))
        self.check("evidence", to_ms(page.time) in map(ms, record.sets))
        is_old = ms(self.now) - to_ms(page.time) >= HOUR_MS
        self.check("backlog", ("as of" in page.summary) == is_old)
        if page.level:
            record.worst = max(record.worst, RANK["shock" if page.level == "shock" else "failing"])

    def check_recovery(self, record):
        earlier = [hour for hour in record.sets if hour <= record.newest - 4]
        self.check("evidence", earlier and record.is_low(record.sets[record.newest]))

    def state(self, record):
        return self.encounters[record.name].state

    def chart(self, record, hour, picture, stamp=None):
        record.sets[hour], record.stamps[hour] = picture, stamp or hour
        return self.send(record, vitals(record.name, stamp or hour, PICTURES[picture]))

    def picture(self):
        return self.random.choices(list(PICTURES), [5, 2, 2, 1, 1])[0]

    def observe(self, record, stamp=None, picture=None):
        picture, before = picture or self.picture(), replace(record)
        silence = self.now - (record.newest or self.now)
        was_seen = max(record.stamps, default=self.now)  # a set that was retracted showed that, too
        alerts = self.chart(record, self.now, picture, stamp)
        kinds = [alert.reason or alert.kind for alert in alerts]
        paged = bool({"raised", "escalated"} & {*kinds})
        values = PICTURES[picture]
        risk = scripted_risk(values["HR"], values["Temp"], record.setting)
        self.check("received", self.state(record).risk == pytest.approx(risk))
        if not record.active or self.is_held(record, picture):
            record.is_new_stay, record.dismissed = False, None
            return
        if before.held and not record.is_low(picture):
            self.check("owed", paged)
        least = RANK["shock" if record.setting == "icu" else "failing"]
        if RANK[picture] >= least and RANK[picture] > before.worst:
            self.check("worse", paged)
        if not record.is_low(picture) and (self.now - was_seen > 24 or record.is_new_stay):
            self.check("lapse", "raised" in kinds)
        if before.dismissed and before.dismissed[1] == picture and silence < 24:
            self.check("answer", not paged or self.now - before.dismissed[0] >= 24)
        else:
            record.dismissed = None
        record.is_new_stay = False

    def observe_with_a_fast_clock(self, record):
        self.observe(record, stamp=self.now + 0.97)
        self.now += 0.75
        self.observe(record)

    def get_better(self, record):
        for _ in range(3):
            self.observe(record, picture="well")
            self.now += 2.5

    def return_after_a_silence(self, record):
        self.now += self.random.choice([7, 30, 240])
        self.observe(record)

    def send_a_late_set(self, record):
        self.chart(record, self.now - self.random.choice([0.37, 2.37, 9.37]), self.picture())
        record.is_new_stay, record.dismissed = False, None

    def send_a_backlog(self, record):
        self.observe(record)
        start, self.now = self.now, self.now + 12
        pictures = [self.picture()] * self.random.randint(1, 10)
        for hour, picture in enumerate((pictures + ["well"] * 12)[:12], 1):
            alerts = self.chart(record, start + hour, picture)
            self.check("backlog", all(alert.kind == "cleared" for alert in alerts))
        record.dismissed = None

    def send_no_evidence(self, record):
        message = self.random.choice(
            [
                movement(record.name, self.now, "update", bed=str(self.now)),
                vitals(record.name, self.now, {"GCS": 15}),
                vitals(record.name, self.now, {"Calcium": 9}),
            ]
        )
        alerts = self.send(record, message)
        self.check("evidence", all(alert.kind != "cleared" for alert in alerts))
        newest_ms = None if record.newest is None else ms(record.newest)
        self.check("evidence", self.state(record).measured_ms == newest_ms)

    def transfer(self, record):
        record.ward, record.dismissed = self.random.choice(["4B", "7", "MICU", "PACU"]), None
        was_open, before = record.page and not (record.held or record.is_silenced), replace(record)
        alerts = self.send(record, movement(record.name, self.now, "update", ward=record.ward))
        self.check("transfer", not (was_open and alerts))
        self.check_owed_at_once(before, alerts)

    def give_care(self, record):
        kind = self.random.choices(list(CARE), [1, 1, 3, 1, 3])[0]
        record.care = record.care | {self.now: kind}
        before = replace(record)
        self.check_owed_at_once(
            before, self.send(record, vitals(record.name, self.now, CARE[kind]))
        )

    def check_owed_at_once(self, record, alerts):
        """A move or an order may have ended a hold, and the newest set may still be current."""
        picture = record.sets.get(record.newest, "well")
        is_ill = not record.is_low(picture) and self.now - record.newest <= 4
        if record.held and is_ill and not self.is_held(record, picture):
            self.check("owed", any(alert.kind != "cleared" for alert in alerts))

    def retract(self, record):
        for hour in sorted(record.sets, reverse=True)[: self.random.choice([1, 2, 5])]:
            message = vitals(record.name, record.stamps[hour], PICTURES[record.sets.pop(hour)])
            for observation in message["observations"]:
                observation["status"] = "retracted"
            self.send(record, message)
            self.check("withdrawal", not record.page or {*record.sets.values()} - {"well"})
        record.dismissed = None

    def discharge_and_return(self, record):
        record.active = False
        stamp = self.now + self.random.choice([0, 0.9])
        self.send(record, movement(record.name, stamp, "discharge"))
        self.check("order", record.page is None)
        action, away = self.random.choice([("reopen", 0.25), ("admit", 5), ("admit", 90)])
        self.now += away
        record.active, record.worst, record.dismissed = True, 0, None
        record.stay_began = self.now if action == "admit" else record.stay_began
        place = {"ward": record.ward} if away > 24 else {}  # or else it is forgotten
        alerts = self.send(record, movement(record.name, self.now, action, **place))
        self.check("received", self.state(record).status == "active")
        if action == "admit":
            self.check("evidence", not alerts)
            record.is_new_stay = True

    def change_patient(self, record):
        record.stay_began = self.now
        self.send(record, movement(record.name, self.now, "update", patient_id=f"P{self.now}"))
        self.check("lapse", record.page is None)
        record.is_new_stay, record.worst, record.dismissed = True, 0, None

    def answer_not_sepsis(self, record):
        if page := record.page:
            answer = NotSepsisEvent(record.name, ms(self.now), page.episode_id, page.sequence)
            answer.received_ms = ms(self.now)
            alerts = self.send(record, answer)
            self.check("answer", [alert.reason for alert in alerts] == ["not_sepsis"])
            record.dismissed = record.sets and (record.newest, record.sets[record.newest])

    def merge(self, record):
        if len(self.records) == 1:
            return
        other = self.random.choice([other for other in self.records if other is not record])
        self.records.remove(other)
        for one in (other, record):
            self.now += 0.5
            self.send(one, movement(one.name, self.now, "update", ward=one.ward))
        newest = max(record.newest or 0, other.newest or 0)
        pages = [(one.page, newest - (one.newest or 0)) for one in (record, other) if one.page]
        record.sets, record.stamps = record.sets | other.sets, record.stamps | other.stamps
        record.care = record.care | other.care
        record.stay_began = max(record.stay_began, other.stay_began)
        is_plain = not (record.held or other.held or record.is_silenced or other.is_silenced)
        record.worst, record.dismissed = max(record.worst, other.worst), None
        record.page, record.is_new_stay = record.page or other.page, False
        alerts = self.send(record, movement(other.name, self.now, "merge", into=record.name))
        ended = {alert.episode_id for alert in alerts if alert.reason == "merged"}
        kept = [page for page, _ in pages if page.episode_id not in ended]
        state = self.state(record)
        self.check("merge", state.measured_ms == (ms(newest) if record.sets else None))
        if not is_plain:
            record.page = next((p for p in self.pages_of(state) if state.episode.is_alerting), None)
            return
        self.check("merge", len(kept) == min(len(pages), 1))
        if kept and all(alert.reason == "merged" for alert in alerts):
            record.page = kept[0]
            self.check("merge", state.episode.open and state.episode_id == kept[0].episode_id)
            self.check("merge", state.page_sequence == kept[0].sequence)
            if not record.retracted and any(p.level == "shock" and age <= 24 for p, age in pages):
                self.check("merge", state.episode.level == "shock")

    def pages_of(self, state):
        own = (alert for alert in reversed(self.alerts) if alert.episode_id == state.episode_id)
        return (alert for alert in own if not alert.held)

    ACTS = {  # noqa: RUF012
        observe: 14,
        observe_with_a_fast_clock: 1,
        get_better: 2,
        return_after_a_silence: 1,
        send_a_late_set: 1,
        send_a_backlog: 1,
        send_no_evidence: 3,
        transfer: 2,
        give_care: 3,
        retract: 2,
        discharge_and_return: 1,
        change_patient: 0.5,
        answer_not_sepsis: 1,
        merge: 1,
    }


@pytest.fixture(scope="module")
def stories():
    return [Story(seed).tell() for seed in range(STORIES)]


def test_every_rule_holds_after_every_step(stories):
    assert {seed: story.broken for seed, story in enumerate(stories) if story.broken} == {}
    ends = {alert.reason for story in stories for alert in story.alerts}
    assert ends >= {"recovered", "discharged", "merged", "retracted", "lapsed", "not_sepsis"}
    held = {alert.held for story in stories for alert in story.alerts}
    assert held == {None, "treated", "comfort_care", "silent_ward"}


@pytest.mark.parametrize("batch", [3, 1000])
def test_neither_batches_nor_restarts_change_an_alert(stories, batch):
    for story in stories[:60]:
        store, alerts = MemoryStore(), []
        for start in range(0, len(story.events), batch):
            restarted = BatchProcessor(scripted_engine(**SITE), store)
            result, _ = restarted.process(story.events[start : start + batch])
            alerts += [msgspec.structs.replace(a, emitted_at=None) for a in result.alerts]
        assert alerts == story.alerts


def without(name, part):
    return stages, name, tuple(other for other in getattr(stages, name) if other is not part)


SABOTAGE = {
    "worse": (Episode, "_is_worse", lambda *_: False),
    "evidence": (scripted, "WARD", replace(scripted.WARD, inputs=frozenset(range(40)))),
    "received": (chart, "CLOCK_SKEW_MS", 2 * HOUR_MS),
    "lapse": without("STAGES", stages.lapse),
    "withdrawal": without("STAGES", stages.withdraw),
    "backlog": without("WAITS", stages.is_out_of_date),
    "merge": (EncounterState, "absorb_episode", lambda *_: None),
    "place": (EncounterState, "_note_place", lambda state, *_: setattr(state, "ward", "4B")),
    "transfer": without("STAGES", stages.change_scale),
    "answer": without("STAGES", stages.dismiss),
    "treatment": (holds, "_is_treated", lambda _: False),
    "silence": without("STAGES", stages.silence),
    "owed": (stages, "_is_owed", lambda *_: False),
}


@pytest.mark.parametrize("rule", SABOTAGE)
def test_a_check_fails_when_its_rule_is_taken_out(rule, monkeypatch):
    monkeypatch.setattr(*SABOTAGE[rule])
    assert any(rule in Story(seed).tell().broken for seed in range(STORIES))
