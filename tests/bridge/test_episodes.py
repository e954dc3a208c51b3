"""Who is owed which page, and when, on a clock of the test's own."""

from datetime import UTC, datetime

import msgspec
import pytest

from alerts.answers import Answer
from alerts.record import Alert
from bridge.paging.episodes import PagedEpisode
from bridge.paging.notifier import retry_after_seconds
from bridge.paging.receivers import Trial
from bridge.paging.routes import Routing, read_routes
from chart.clock import MINUTE_MS, to_datetime
from chart.codemap import SiteFileError
from tests.bridge.services import SECRETS, action, alert

START_MS = 1_800_000_000_000
ROUTES = Routing(
    dict.fromkeys(("icu", "ed", "rest"), Trial()), ["rest"], {"icu": ["icu"], "ed": ["ed"]}
)


def minute(number):
    return to_datetime(START_MS + number * MINUTE_MS).isoformat()


class Pager:
    def __init__(self):
        self.episode, self.minutes, self.down = PagedEpisode("e", START_MS), 0, set()
        self.sent, self.ids = [], []

    @property
    def now_ms(self):
        return START_MS + self.minutes * MINUTE_MS

    def alert(self, sequence, kind, backlog=False, age=0, **fields):
        message = alert("e", sequence, kind, time=minute(self.minutes - age), **fields)
        self.episode.take_alert(msgspec.convert(message, Alert), ROUTES, self.now_ms, backlog)
        return self

    def answer(self, kind, sequence=1, **fields):
        message = action(kind, "e", sequence, time=minute(self.minutes), **fields)
        self.episode.take_answer(msgspec.convert(message, Answer), ROUTES, self.now_ms)
        return self

    def run(self, minutes=0):
        for step in range(minutes + 1):
            self.minutes += bool(step)
            self.episode.remind(ROUTES, self.now_ms)
            for name in sorted(self.episode.lines.keys() - self.down):
                while page := self.episode.next_page(name, self.now_ms):
                    self.episode.lines[name].tried.append(page.id)
                    self.episode.note_delivery(name, page, ROUTES, self.now_ms)
                    self.sent.append(f"{self.minutes} {name} {page.kind}")
                    self.ids.append(page.id)
        return self


def raised():
    return Pager().alert(1, "raised").run()


def test_an_unanswered_page_gets_one_reminder_under_its_own_id():
    pager = raised().run(120)
    assert pager.sent == ["0 icu raised", "15 icu reminder"]
    assert len(set(pager.ids)) == 2


@pytest.mark.parametrize("kind", ["acknowledge", "treating"])
def test_an_answer_stops_the_reminder(kind):
    assert raised().run(5).answer(kind).run(120).sent == ["0 icu raised"]


def test_a_snooze_ends_in_a_reminder():
    pager = raised().answer("snooze", until=minute(60)).run(120)
    assert pager.sent == ["0 icu raised", "60 icu reminder"]


@pytest.mark.parametrize(
    ("kind", "later"),
    [("acknowledge", ["25 icu reminder"]), ("snooze", ["25 icu reminder"]), ("treating", [])],
)
def test_an_escalation_breaks_through_any_answer(kind, later):
    pager = raised().answer(kind, until=minute(60)).run(10).alert(2, "escalated").run(120)
    assert pager.sent == ["0 icu raised", "10 icu escalated", *later]


def test_an_answer_to_an_older_alert_does_not_answer_the_newer():
    pager = raised().alert(2, "escalated").run().answer("acknowledge", 1).run(20)
    assert pager.sent[-1] == "15 icu reminder"


def test_repeats_and_stragglers_are_dropped():
    pager = raised().alert(1, "raised").alert(3, "cleared").run().alert(2, "escalated").run(60)
    assert pager.sent == ["0 icu raised", "0 icu cleared"]


def test_pages_follow_a_transfer_and_the_end_reaches_all_who_were_told():
    pager = Pager().alert(1, "raised", ward=" Ed ").run().alert(2, "escalated", ward=None).run()
    assert pager.alert(3, "cleared").run().sent == [
        *("0 ed raised", "0 rest escalated"),
        *("0 ed cleared", "0 rest cleared"),
    ]


@pytest.mark.parametrize("lateness", [{"backlog": True}, {"age": 600}])
def test_late_news_pages_once_for_an_open_episode_and_never_for_a_closed_one(lateness):
    def late():
        return Pager().alert(1, "raised", **lateness).alert(2, "escalated", **lateness)

    assert late().run().sent == ["0 icu escalated"]
    assert late().alert(3, "cleared", **lateness).run(60).sent == []
    assert late().answer("acknowledge", 2).run(60).sent == []
    assert Pager().answer("acknowledge").alert(1, "raised", **lateness).run(60).sent == []


@pytest.mark.parametrize(("outage", "sent"), [(2, ["2 icu raised", "2 icu cleared"]), (10, [])])
def test_a_receiver_that_was_down_long_is_not_paged_for_what_is_over(outage, sent):
    pager = Pager()
    pager.down = {"icu"}
    pager.alert(1, "raised").alert(2, "cleared").run(outage).down.clear()
    assert pager.run().sent == sent


def test_the_fallback_is_reminded_when_a_ward_cannot_be_reached():
    pager = Pager()
    pager.down = {"icu"}
    pager.alert(1, "raised").run(30).down.clear()
    assert pager.run(30).sent == ["15 rest reminder", "30 icu raised"]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Tue, 10 Mar 2026 10:00:30 GMT", 30),
        ("99999", 600),
        ("soon", 0),
        ("", 0),
        ("-1", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after_seconds(header, datetime(2026, 3, 10, 10, tzinfo=UTC)) == seconds


HOOK = (
    '[receivers.a]\ntype = "webhook"\nurl = "https://pager.invalid"\nsecret_env = "HOOK_SECRET"\n'
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HOOK, "needs fallback"),
        (f'fallback = "b"\n{HOOK}', "no [receivers.b]"),
        (f'fallback = "a"\n{HOOK}[wards]\nICU = []', "wards.ICU"),
        (f'fallback = "a"\n{HOOK.replace("https", "http")}', "must be https"),
        (f'fallback = "a"\n{HOOK.replace("HOOK_SECRET", "hunter2")}', "environment variable"),
        (f'fallback = "a"\n{HOOK.replace("HOOK_SECRET", "FHIR_TOKEN")}', "base64"),
        ("fallback = ", "not TOML"),
    ],
    ids=range(7),
)
def test_a_wrong_receivers_file_is_refused_with_its_cause(text, cause, tmp_path, monkeypatch):
    for name, secret in SECRETS.items():
        monkeypatch.setenv(name, secret)
    (path := tmp_path / "receivers.toml").write_text(text)
    with pytest.raises(SiteFileError) as refusal:
        read_routes(path)
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
