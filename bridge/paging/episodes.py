"""What each receiver is still owed about an episode. No I/O and no clock of its own."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from alerts.answers import NO_EPISODE, Answer, answer_in_force
from alerts.episode import LAPSE_HOURS
from alerts.record import Alert
from alerts.site import fold_ward
from alerts.wording import place
from bridge.paging.pages import Page, PageKind, digest
from bridge.paging.receivers import is_chart
from bridge.paging.routes import Routing
from chart.clock import HOUR_MS, MINUTE_MS, to_ms
from stream.runtime.worker_view import Whereabouts

FRESH_MS = 5 * MINUTE_MS
_SHORT_TRIP_MS = 2 * HOUR_MS  # a ward is not told again of a patient who is back from a scan
# Endings after which even a fresh page is not sent.
_CALLED_OFF = ("retracted", "not_sepsis", "comfort_care", "silenced")


class ReceiverQueue(Struct, array_like=True):
    """What one receiver is owed, and has had. Stored by position: add fields at the end."""

    pages: list[Page] = []
    tried: list[str] = []  # ids of the pages that may have reached it
    refused: bool = False  # it turned its last call down for good

    @property
    def is_unreached(self) -> bool:
        return self.refused or any(page.calls_someone for page in self.pages)


class PagedEpisode(Struct):
    """Take in alerts and answers, then `review` before anything is sent. It is stored by name."""

    episode_id: str
    touched_ms: int
    alert: Alert | None = None  # the newest; an answer can be read before any
    began: datetime | None = None
    answers: list[Answer] = []
    answer: Answer | None = None  # the one that was in force at the last review
    queues: dict[str, ReceiverQueue] = {}  # by receiver
    patient: Whereabouts | None = None  # as of the last review
    ward: str = ""  # whose receivers were last given the alert; folded
    left_ms: dict[str, int] = {}  # when the patient left each ward that knows of the alert
    called_ms: int = 0  # when the wait for the next reminder began
    reminders: int = 0  # how far up the ladder it has gone

    @property
    def is_open(self) -> bool:
        return self.alert is not None and self.alert.kind != "cleared"

    def is_live(self, now_ms: int) -> bool:
        """Open, and not so long without a reading that the next one would end it."""
        if self.alert is None or not self.is_open:
            return False
        measured_ms = (self.patient and self.patient.measured_ms) or 0
        return now_ms - max(measured_ms, to_ms(self.alert.time)) < LAPSE_HOURS * HOUR_MS

    @property
    def encounter_ids(self) -> set[str]:
        named = (self.alert, self.patient, *self.answers)
        return {each.encounter_id for each in named if each}

    def waiting(self) -> list[Page]:
        return [page for queue in self.queues.values() for page in queue.pages]

    def take_alert(self, alert: Alert, routing: Routing, now_ms: int, backlog: bool) -> bool:
        """Returns False for a repeat, or an alert that a newer one has overtaken."""
        if self.alert and alert.sequence <= self.alert.sequence:
            return False
        self.alert, self.touched_ms, self.began = alert, now_ms, self.began or alert.time
        self.answer, self.patient = None, None
        self.answers = [answer for answer in self.answers if answer.sequence >= alert.sequence]
        stale = now_ms - to_ms(alert.time) > FRESH_MS
        page = Page(alert.id, alert.kind, alert, now_ms, late=backlog or stale)
        if alert.kind == "cleared":
            self._queue(page, list(self.queues), routing)
        else:
            page.settles_ms = now_ms + routing.settle_ms if stale else None
            self._call_first(page, routing)
        return True

    def take_answer(self, answer: Answer, now_ms: int) -> None:
        if all(known.id != answer.id for known in self.answers):
            self.answers.append(answer)
        if self.episode_id == NO_EPISODE:  # these are for every patient, so they pile up
            self.answers = [known for known in self.answers if now_ms < known.lapses_ms]
        self.touched_ms = now_ms

    def follow_routing(self, routing: Routing, now_ms: int) -> None:
        """Catch up with a change of receivers, such as the end of the silent trial."""
        self.queues = {name: q for name, q in self.queues.items() if name in routing.receivers}
        if self.alert and self.is_open and not self.queues:
            page = Page(self.alert.id, self.alert.kind, self.alert, now_ms, late=True)
            self._call_first(page, routing)

    def review(
        self,
        routing: Routing,
        now_ms: int,
        patient: Whereabouts | None = None,
        early_answers: Sequence[Answer] = (),
    ) -> None:
        """Queue whatever the answers, the patient's whereabouts and the time now call for."""
        self.patient = patient
        if self.alert is None or not self.is_live(now_ms):
            return
        encounter_id = patient.encounter_id if patient else self.alert.encounter_id
        answers = self.answers + [a for a in early_answers if a.encounter_id == encounter_id]
        was, level = self.answer, patient.level if patient else self.alert.level
        self.answer = answer_in_force(answers, self.alert.sequence, level, now_ms)
        if self.answer and self.answer != was:
            self._note_answer(self.answer, routing, now_ms)
        told = self._follow_patient(routing, now_ms)
        self._complete_charts(routing, now_ms)
        # Nobody could answer a reminder of an episode that the board does not have.
        if self.answer or told or (patient and patient.open_episode_id != self.episode_id):
            return
        if was:  # it has lapsed or been taken back, so the ladder is climbed from its foot
            self.reminders = 0
            self._remind(routing.for_ward(self.ward), routing, now_ms)
        elif self._is_reminder_due(routing, now_ms):
            self.reminders += 1
            self._remind(routing.reminded(self.ward, self.reminders), routing, now_ms)

    def _call_first(self, page: Page, routing: Routing) -> None:
        self.ward, self.left_ms = fold_ward(page.alert.ward or ""), {}
        self.called_ms, self.reminders = page.settles_ms or page.queued_ms, 0
        self._queue(page, routing.for_ward(self.ward), routing)

    def _note_answer(self, answer: Answer, routing: Routing, now_ms: int) -> None:
        if answer.episode_id == NO_EPISODE:  # a chart still gets its record
            self._withdraw_calls(n for n in self.queues if not is_chart(routing.receivers[n]))
        self._queue(self._own_page("acknowledged", answer.id, now_ms), list(self.queues), routing)

    def _follow_patient(self, routing: Routing, now_ms: int) -> bool:
        """Calls that are still waiting go with the patient. True if a new ward is being told."""
        assert self.alert is not None
        ward = fold_ward((self.patient and self.patient.ward) or self.ward)
        if ward == self.ward:
            return False
        old, new = routing.own(self.ward), routing.own(ward)
        # Learning the ward of a patient who had none is no news to those who were paged.
        names = [name for name in new if self.ward or name not in old]
        queued = (page for name in old if name in self.queues for page in self.queues[name].pages)
        unsent = next((p for p in queued if p.id == self.alert.id and not self.answer), None)
        self._withdraw_calls(self.queues.keys() - routing.for_ward(ward))
        left_ms = self.left_ms.get(ward)
        self.left_ms[self.ward], self.ward = now_ms, ward
        if not unsent and left_ms and now_ms - left_ms < _SHORT_TRIP_MS:
            return False
        arrival = self._own_page("reminder", f"{ward} {left_ms}", now_ms)
        arrival.arrival = True
        for name in names:
            queue = self.queues.get(name, ReceiverQueue())
            if unsent not in queue.pages:
                is_new = unsent is not None and unsent.id not in queue.tried
                self._queue(unsent if unsent and is_new else arrival, [name], routing)
        if names:
            self.called_ms, self.reminders = now_ms, 0
        return bool(names)

    def _complete_charts(self, routing: Routing, now_ms: int) -> None:
        """A chart takes no reminders, so a new ward's, or a surviving visit's, gets the alert."""
        assert self.alert is not None
        alert, patient = self.alert, self.patient
        if patient and patient.open_episode_id != self.episode_id:
            return
        if patient and (survivor := patient.encounter_id) != alert.encounter_id:
            alert = replace(alert, id=digest(f"{alert.id} {survivor}"), encounter_id=survivor)
        page = Page(alert.id, alert.kind, alert, now_ms)
        for name in routing.for_ward(self.ward):
            if is_chart(routing.receivers[name]) and self._belongs_on_record(page):
                queue = self.queues.get(name, ReceiverQueue())
                if page.id not in (*queue.tried, *(waiting.id for waiting in queue.pages)):
                    self._queue(page, [name], routing)

    def _is_reminder_due(self, routing: Routing, now_ms: int) -> bool:
        if not self.reminders and all(queue.refused for queue in self._own_queues(routing)):
            return True
        wait_ms = routing.wait_ms(self.ward, self.reminders + 1)
        return wait_ms is not None and now_ms >= self.called_ms + wait_ms

    def _remind(self, names: Sequence[str], routing: Routing, now_ms: int) -> None:
        # A ward whose receivers are all down has not even had the page.
        if all(queue.is_unreached for queue in self._own_queues(routing)):
            names = [*names, *routing.fallback]
        owed = {n for n, q in self.queues.items() if any(page.calls_someone for page in q.pages)}
        page, self.called_ms = self._own_page("reminder", str(now_ms), now_ms), now_ms
        self._queue(page, (name for name in names if name not in owed), routing)

    def _own_queues(self, routing: Routing) -> list[ReceiverQueue]:
        return [self.queues.get(name, ReceiverQueue()) for name in routing.own(self.ward)]

    def next_page(self, name: str, now_ms: int, for_chart: bool = False) -> Page | None:
        """The page that a receiver should get next, once those not worth sending are dropped."""
        queue = self.queues[name]
        while queue.pages and self._is_needless(queue, now_ms):
            if for_chart and self._belongs_on_record(queue.pages[0]):
                break
            del queue.pages[0]
        return self._as_things_stand(queue.pages[0]) if queue.pages else None

    def _belongs_on_record(self, page: Page) -> bool:
        """Unless it was withdrawn, or is only being read again because Redis was lost."""
        assert self.alert is not None
        is_recent = page.queued_ms - to_ms(page.alert.time) < LAPSE_HOURS * HOUR_MS
        return page.calls_someone and is_recent and self.alert.reason != "retracted"

    def _is_needless(self, queue: ReceiverQueue, now_ms: int) -> bool:
        assert self.alert is not None
        page, *later = queue.pages
        if not page.calls_someone:
            return not queue.tried
        if self.alert.reason in _CALLED_OFF:
            return True
        if page.kind != "reminder" and not page.late and now_ms - page.queued_ms <= FRESH_MS:
            return False
        is_answered = self.answer is not None and not page.arrival
        is_overtaken = any(newer.kind in ("raised", "escalated") for newer in later)
        is_outdated = page.kind == "reminder" and page.alert.id != self.alert.id
        return is_answered or is_overtaken or is_outdated or not self.is_live(now_ms)

    def _as_things_stand(self, page: Page) -> Page:
        alert, patient = page.alert, self.patient
        if patient is None or not page.calls_someone:
            return page
        if patient.amended:
            where = place(alert.ward, alert.bed)
            summary = f"Sepsis alert{where and ', '}{where}. A reading has since been changed."
            alert = replace(alert, summary=summary, contributors=[], risk=None)
        was_at = (fold_ward(alert.ward or ""), alert.bed)
        if patient.ward and (fold_ward(patient.ward), patient.bed) != was_at:
            return replace(
                page, alert=replace(alert, ward=patient.ward, bed=patient.bed), moved=True
            )
        return replace(page, alert=alert)

    def note_sent(self, name: str, page: Page, now_ms: int, refused: bool = False) -> None:
        queue, self.touched_ms = self.queues[name], now_ms
        queue.pages = [waiting for waiting in queue.pages if waiting.id != page.id]
        if page.calls_someone:
            queue.refused = refused
            if not self.reminders:  # the ward has its full time, however late the page came
                self.called_ms = max(self.called_ms, now_ms)

    def _own_page(self, kind: PageKind, cause: str, now_ms: int) -> Page:
        assert self.alert is not None
        return Page(digest(f"{kind} {self.alert.id} {cause}"), kind, self.alert, now_ms)

    def _queue(self, page: Page, names: Iterable[str], routing: Routing) -> None:
        page.began = self.began
        for name in dict.fromkeys(names):
            if page.kind in routing.receivers[name].takes:
                self.queues.setdefault(name, ReceiverQueue()).pages.append(page)

    def _withdraw_calls(self, names: Iterable[str]) -> None:
        for queue in (self.queues[name] for name in names):
            queue.pages = [page for page in queue.pages if not page.calls_someone]
