"""What each receiver is still owed about an episode. No I/O and no clock of its own."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from alerts.answers import Answer
from alerts.record import Alert
from bridge.paging.pages import Page, PageKind
from bridge.paging.routes import Routing
from chart.clock import MINUTE_MS, to_ms

FRESH_MS = 5 * MINUTE_MS

Place = tuple[str, str | None]  # ward and bed


class ReceiverQueue(Struct, array_like=True):
    """An episode's standing with one receiver."""

    queue: list[Page] = []
    tried: list[str] = []  # ids of the pages that may have reached it


class PagedEpisode(Struct, array_like=True):
    """Part of the stored format."""

    episode_id: str
    touched_ms: int
    alert: Alert | None = None  # the newest; an answer can be read before any
    answer: Answer | None = None
    treating: bool = False
    remind_ms: int | None = None
    lines: dict[str, ReceiverQueue] = {}
    began: datetime | None = None

    @property
    def is_open(self) -> bool:
        return self.alert is not None and self.alert.kind != "cleared"

    @property
    def is_answered(self) -> bool:
        """Whether someone has seen the newest alert. An escalation is unanswered anew."""
        return bool(self.alert and self.answer and self.answer.sequence >= self.alert.sequence)

    @property
    def has_work(self) -> bool:
        return self.remind_ms is not None or any(line.queue for line in self.lines.values())

    def take_alert(self, alert: Alert, routes: Routing, now_ms: int, backlog: bool) -> bool:
        """Returns False for a repeat, or an alert that a newer one has overtaken."""
        if self.alert and alert.sequence <= self.alert.sequence:
            return False
        self.alert, self.touched_ms, self.began = alert, now_ms, self.began or alert.time
        stale = now_ms - to_ms(alert.time) > FRESH_MS
        page = Page(alert.id, alert.kind, alert, now_ms, late=backlog or stale)
        if alert.kind == "cleared":
            self._queue(page, list(self.lines), routes)
        else:
            page.settles_ms = now_ms + routes.settle_ms if stale else None
            self._queue(page, routes.for_ward(alert.ward), routes)
        self._plan_reminder(routes, page.settles_ms or now_ms)
        return True

    def take_answer(self, action: Answer, routes: Routing, now_ms: int) -> None:
        self.treating |= action.action == "treating"
        known = self.answer
        if known is None or (action.sequence, action.time) > (known.sequence, known.time):
            self.answer, self.touched_ms = action, now_ms
        if self.answer is action and self.alert and self.is_open and self.is_answered:
            self._plan_reminder(routes, now_ms)
            self._queue(self._own_page("acknowledged", action.id, now_ms), list(self.lines), routes)
        elif self.treating and not self.is_answered:
            self.remind_ms = None

    def _plan_reminder(self, routes: Routing, from_ms: int) -> None:
        self.remind_ms = None
        if self.is_open and self.answer and self.is_answered:
            if self.answer.action == "snooze" and self.answer.until:
                self.remind_ms = to_ms(self.answer.until)
        elif self.is_open and routes.remind_ms and not self.treating:
            self.remind_ms = from_ms + routes.remind_ms

    def is_reminder_due(self, now_ms: int) -> bool:
        return self.remind_ms is not None and now_ms >= self.remind_ms

    def remind(self, routes: Routing, now_ms: int, place: Place | None = None) -> None:
        """Queue the reminder if it is due, for the patient's present place if that is known."""
        if self.alert is None or not self.is_reminder_due(now_ms):
            return
        cause = self.answer.id if self.answer and self.is_answered else ""
        self.remind_ms = None
        page = self._own_page("reminder", cause, now_ms)
        if place and place != (self.alert.ward, self.alert.bed):
            page.alert, page.moved = replace(self.alert, ward=place[0], bed=place[1]), True
        own = routes.for_ward(page.alert.ward)
        waiting = {name for name in self.lines if self._is_owed_a_call(name)}
        # A ward whose receivers are all down has not even had the page.
        unreached = waiting >= set(own) - set(routes.always)
        names = [*own, *routes.remind_also, *(routes.fallback if unreached else ())]
        self._queue(page, (name for name in names if name not in waiting), routes)

    def follow_routes(self, routes: Routing, now_ms: int) -> None:
        """Catch up with a change of receivers, such as the end of the silent trial."""
        self.lines = {name: line for name, line in self.lines.items() if name in routes.receivers}
        if self.alert and self.is_open and not self.lines:
            page = Page(self.alert.id, self.alert.kind, self.alert, now_ms, late=True)
            self._queue(page, routes.for_ward(self.alert.ward), routes)
            self._plan_reminder(routes, now_ms)

    def next_page(self, name: str, now_ms: int) -> Page | None:
        """The page that a receiver should get next, once those not worth sending are dropped."""
        line = self.lines[name]
        while line.queue and self._is_needless(line, now_ms):
            del line.queue[0]
        return line.queue[0] if line.queue else None

    def _is_needless(self, line: ReceiverQueue, now_ms: int) -> bool:
        page, *later = line.queue
        if not page.calls_someone:
            return not line.tried
        if page.kind == "reminder":
            answered_since = self.answer and to_ms(self.answer.time) >= page.queued_ms
            return bool(answered_since) or not self.alert or page.alert.id != self.alert.id
        if not page.late and now_ms - page.queued_ms <= FRESH_MS:
            return False
        overtaken = any(newer.kind in ("raised", "escalated") for newer in later)
        return overtaken or not self.is_open or self.is_answered

    def note_delivery(self, name: str, page: Page, routes: Routing, now_ms: int) -> None:
        line = self.lines[name]
        line.queue = [waiting for waiting in line.queue if waiting is not page]
        self.touched_ms = now_ms
        if self.remind_ms is not None and page.calls_someone and not self.is_answered:
            self.remind_ms = max(self.remind_ms, now_ms + routes.remind_ms)

    def _is_owed_a_call(self, name: str) -> bool:
        return any(page.calls_someone for page in self.lines[name].queue)

    def _own_page(self, kind: PageKind, cause: str, now_ms: int) -> Page:
        assert self.alert is not None
        page_id = xxh3_128_hexdigest(f"{kind} {self.alert.id} {cause}".encode())
        return Page(page_id, kind, self.alert, now_ms)

    def _queue(self, page: Page, names: Iterable[str], routes: Routing) -> None:
        page.began = self.began
        for name in dict.fromkeys(names):
            if page.kind in routes.receivers[name].takes:
                self.lines.setdefault(name, ReceiverQueue()).queue.append(page)
