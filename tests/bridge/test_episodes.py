"""Who is owed which page, and when, on a clock of the test's own."""

import re
from datetime import UTC, datetime

import msgspec
import pytest

from alerts.answers import Answer
from alerts.record import Alert
from bridge.facts import Id
from bridge.paging.episodes import PagedEpisode
from bridge.paging.identifiers import KnownIds
from bridge.paging.notifier import retry_after_seconds
from bridge.paging.pages import Page
from bridge.paging.receivers import Delivery, Hl7System, Trial
from bridge.paging.routes import Routing, Rung, read_routes
from chart.clock import MINUTE_MS, to_datetime
from chart.codemap import SiteFileError
from stream.runtime.worker_view import Whereabouts
from tests.bridge.services import SECRETS, action, alert
from tests.support.cluster import ROOT

START_MS = 1_800_000_000_000
HOUR, DAY = 60, 24 * 60
ROUTING = Routing(
    dict.fromkeys(("icu", "ed", "w7", "charge", "outreach", "rest"), Trial()),
    ["rest"],
    {"icu": ["icu"], "ed": ["ed"], "w7": ["w7"]},
    ladders={"w7": [Rung(after_minutes=5, add="charge"), Rung(after_minutes=10, add="outreach")]},
)


def minute(number):
    return to_datetime(START_MS + number * MINUTE_MS).isoformat()


class Pager:
    def __init__(self, down=(), routing=ROUTING):
        self.routing = routing
        self.episode, self.minutes, self.down = PagedEpisode("e", START_MS), 0, set(down)
        self.patient, self.early, self.refusing = None, [], set()
        self.sent, self.pages = [], []

    @property
    def now_ms(self):
        return START_MS + self.minutes * MINUTE_MS

    @property
    def last_text(self):
        return self.pages[-1].text(to_datetime(self.now_ms))

    def alert(self, sequence, kind, backlog=False, age=0, **fields):
        message = alert("e", sequence, kind, time=minute(self.minutes - age), **fields)
        self.episode.take_alert(msgspec.convert(message, Alert), self.routing, self.now_ms, backlog)
        return self

    def answer(self, kind, sequence=1, age=0, **fields):
        message = action(kind, "e", sequence, time=minute(self.minutes - age), **fields)
        answer = msgspec.convert(message, Answer)
        if answer.episode_id:
            self.episode.take_answer(answer, self.now_ms)
        else:
            self.early.append(answer)
        return self

    def move(self, ward, bed="4", **fields):
        self.patient = Whereabouts("HOSP|V-e", ward, bed, open_episode_id="e", **fields)
        return self

    def run(self, minutes=0):
        for step in range(minutes + 1):
            self.minutes += bool(step)
            self.episode.review(self.routing, self.now_ms, self.patient, self.early)
            for name in sorted(self.episode.queues.keys() - self.down):
                while page := self.episode.next_page(name, self.now_ms):
                    self.episode.queues[name].tried.append(page.id)
                    self.episode.note_sent(name, page, self.now_ms, name in self.refusing)
                    self.sent.append(f"{self.minutes} {name} {page.kind}")
                    self.pages.append(page)
        return self


def raised(**fields):
    return Pager().alert(1, "raised", **fields).run()


def test_an_unanswered_page_is_repeated_ever_more_slowly_each_time_under_a_new_id():
    pager = raised().run(3 * HOUR)
    assert pager.sent == ["0 icu raised", *(f"{at} icu reminder" for at in (15, 45, 105, 165))]
    assert len({page.id for page in pager.pages}) == 5


def test_a_wards_ladder_adds_a_rung_with_each_reminder_until_someone_answers():
    pager = raised(ward="W7").run(40).answer("acknowledge").run(5 * HOUR)
    assert pager.sent == [
        "0 w7 raised",
        *("5 charge reminder", "5 w7 reminder"),
        *(f"{at} {name} reminder" for at in (15, 35) for name in ("charge", "outreach", "w7")),
    ]
    assert set(pager.alert(2, "cleared").run().sent[-3:]) == {
        f"{pager.minutes} {name} cleared" for name in ("charge", "outreach", "w7")
    }


def test_reminders_end_a_day_after_the_last_reading():
    assert raised().run(3 * DAY).sent[-1] == "1425 icu reminder"
    watched = raised().move("ICU", measured_ms=START_MS + DAY * MINUTE_MS).run(3 * DAY)
    assert watched.sent[-1] == "2865 icu reminder"


@pytest.mark.parametrize("kind", ["acknowledge", "treating"])
def test_an_answer_stops_the_reminders_until_it_lapses(kind):
    pager = raised().run(5).answer(kind).run(12 * HOUR + 15)
    assert pager.sent == ["0 icu raised", "725 icu reminder", "740 icu reminder"]


def test_a_snooze_ends_in_a_reminder():
    pager = raised().answer("snooze", until=minute(60)).run(70)
    assert pager.sent == ["0 icu raised", "60 icu reminder"]


def test_the_newest_answer_stands_in_whatever_order_they_are_read():
    pager = raised().run(5).answer("snooze", until=minute(30)).answer("treating", age=2).run(30)
    assert pager.sent == ["0 icu raised", "30 icu reminder"]
    assert pager.answer("acknowledge").run(5).answer("undo").run(1).sent[-1] == "40 icu reminder"


@pytest.mark.parametrize(
    "kinds", [["acknowledge"], ["snooze"], ["treating"], ["treating", "acknowledge"]]
)
def test_an_escalation_breaks_through_any_answer_and_is_reminded_of(kinds):
    pager = raised()
    for kind in kinds:
        pager.answer(kind, until=minute(60)).run(10 // len(kinds))
    sent = pager.alert(2, "escalated").run(20).sent
    assert sent == ["0 icu raised", "10 icu escalated", "25 icu reminder"]


def test_an_answer_to_an_older_alert_does_not_answer_the_newer():
    pager = raised().alert(2, "escalated").run().answer("acknowledge", 1).run(20)
    assert pager.sent[-1] == "15 icu reminder"


@pytest.mark.parametrize(
    ("hours_before", "fields", "sent"),
    [(2, {}, []), (2, {"level": "shock"}, ["0 icu raised"]), (13, {}, ["0 icu raised"])],
)
def test_treatment_marked_beforehand_spares_a_first_page(hours_before, fields, sent):
    pager = Pager().answer("treating", age=hours_before * HOUR, episode_id="")
    assert pager.alert(1, "raised", **fields).run(10).sent == sent
    assert pager.alert(2, "escalated").run().sent[-1] == "10 icu escalated"


def test_treatment_of_another_patient_spares_nothing():
    pager = Pager().answer("treating", episode_id="", encounter_id="another")
    assert pager.alert(1, "raised").run().sent == ["0 icu raised"]


def test_repeats_and_stragglers_are_dropped():
    pager = raised().alert(1, "raised").alert(3, "cleared").run().alert(2, "escalated").run(60)
    assert pager.sent == ["0 icu raised", "0 icu cleared"]


def test_pages_follow_a_transfer_and_the_end_reaches_all_who_were_told():
    pager = raised(ward=" Ed ").alert(2, "escalated", ward=None).run()
    assert pager.alert(3, "cleared").run().sent == [
        *("0 ed raised", "0 rest escalated"),
        *("0 ed cleared", "0 rest cleared"),
    ]


@pytest.mark.parametrize("down", [(), ["ed"]])
def test_a_page_that_has_not_gone_out_goes_to_where_the_patient_is_now(down):
    pager = Pager(down).alert(1, "raised", ward="ED")
    if down:
        pager.run(2)
    pager.move("W7", "12").run().down.clear()
    assert [entry.split()[1:] for entry in pager.run(1).sent] == [["w7", "raised"]]
    assert (pager.pages[0].alert.ward, pager.last_text[:25]) == ("W7", "Now in W7 bed 12. Earlier")


@pytest.mark.parametrize("answer", [None, "acknowledge", "treating"])
def test_a_ward_that_receives_an_alerting_patient_is_told_once(answer):
    pager = raised(ward="ED").run(20)
    if answer:
        pager.answer(answer).run()
    before = len(pager.sent)
    assert pager.move("ICU").run(5).move("icu", "9").run(5).sent[before:] == ["20 icu reminder"]
    assert pager.last_text.startswith("Reminder, still open. Now in ICU bed 4.")
    assert pager.run(10).sent[before + 1 :] == ([] if answer else ["35 icu reminder"])


def test_a_ward_is_told_again_after_a_long_absence_but_not_after_a_scan():
    pager = raised().answer("acknowledge").move("CT").run(30).move("ICU").run(HOUR)
    assert pager.sent == ["0 icu raised", "0 rest reminder"]
    assert pager.move("W7").run(3 * HOUR).move("ICU").run().sent[-1] == "270 icu reminder"


def test_one_receiver_for_all_wards_hears_of_a_move_but_not_of_a_ward_being_filled_in():
    pager = raised(ward=None).move("A").run(1)
    assert pager.sent == ["0 rest raised"]
    assert pager.move("B").run().sent[1:] == ["1 rest reminder"]


def test_a_wards_name_reaches_a_reminder_as_one_clean_line():
    text = raised().move("W\r\n\x1b[31m\u202e8", "1\u20282").run().last_text
    assert text.isprintable()
    assert "Now in W [31m 8 bed 1 2." in text


def test_a_retraction_withdraws_waiting_pages_and_tells_those_who_had_one():
    pager = Pager(down=["charge"]).alert(1, "raised", ward="W7").run(6)
    pager.alert(2, "cleared", reason="retracted").down.clear()
    assert pager.run(HOUR).sent == ["0 w7 raised", "5 w7 reminder", "6 w7 cleared"]
    assert Pager().alert(1, "raised").alert(2, "cleared", reason="retracted").run().sent == []


@pytest.mark.parametrize("reason", ["not_sepsis", "comfort_care", "silenced"])
def test_a_page_that_is_called_off_before_it_goes_out_is_not_sent(reason):
    assert Pager().alert(1, "raised").alert(2, "cleared", reason=reason).run().sent == []


def test_a_chart_gets_what_is_too_late_to_page_for_unless_withdrawn_or_days_old():
    def recorded(pager):
        pager.episode.review(ROUTING, pager.now_ms)
        kinds = []
        while page := pager.episode.next_page("icu", pager.now_ms, for_chart=True):
            pager.episode.queues["icu"].tried.append(page.id)
            pager.episode.note_sent("icu", page, pager.now_ms)
            kinds.append(page.kind)
        return kinds

    def late(age=HOUR):
        return Pager().alert(1, "raised", age=age).alert(2, "escalated", age=age)

    assert recorded(late().answer("acknowledge", 2)) == ["raised", "escalated"]
    assert recorded(late().alert(3, "cleared")) == ["raised", "escalated", "cleared"]
    assert recorded(late().alert(3, "cleared", reason="retracted")) == []
    assert recorded(late(3 * DAY).alert(3, "cleared", age=2 * DAY)) == []


def test_the_chart_of_a_new_ward_or_a_surviving_visit_gets_the_open_alert_once():
    ehr = Hl7System(type="hl7", host="127.0.0.1", port=1)
    routing = Routing({"ed": Trial(), "ehr": ehr}, ["ed"], {"w7": ["ehr"]})
    pager = Pager(routing=routing).alert(1, "raised", ward="ED").run().answer("acknowledge")
    assert pager.move("W7").run(5).sent == ["0 ed raised", "0 ehr raised"]
    pager.patient.encounter_id = "survivor"
    assert pager.run(5).sent[2:] == ["5 ehr raised"]
    assert pager.pages[2].alert.encounter_id == "survivor"
    assert pager.pages[2].alert.id != pager.pages[1].alert.id


def test_a_reminder_quotes_no_reading_once_one_has_been_changed():
    pager = raised(summary="Sepsis risk: temperature 39.6 C.").move("ICU", amended=True).run(15)
    assert pager.sent[-1] == "15 icu reminder"
    assert "39.6" not in pager.last_text
    assert "ICU bed 4" in pager.last_text


@pytest.mark.parametrize("lateness", [{"backlog": True}, {"age": 600}])
def test_late_news_pages_once_for_an_open_episode_and_never_for_a_closed_one(lateness):
    def late():
        return Pager().alert(1, "raised", **lateness).alert(2, "escalated", **lateness)

    assert late().run().sent == ["0 icu escalated"]
    assert late().alert(3, "cleared", **lateness).run(60).sent == []
    assert late().answer("acknowledge", 2).run(60).sent == []
    assert Pager().answer("acknowledge").alert(1, "raised", **lateness).run(60).sent == []


def test_old_values_page_as_old_or_not_at_all():
    assert raised(age=10 * HOUR).last_text.endswith("(As of 10 h ago.)")
    assert raised(age=10 * DAY).run(HOUR).sent == []


@pytest.mark.parametrize(("outage", "sent"), [(2, ["2 icu raised", "2 icu cleared"]), (10, [])])
def test_a_receiver_that_was_down_long_is_not_paged_for_what_is_over(outage, sent):
    pager = Pager(down=["icu"])
    pager.alert(1, "raised").alert(2, "cleared").run(outage).down.clear()
    assert pager.run().sent == sent


def test_the_fallback_is_reminded_when_a_ward_cannot_be_reached():
    pager = Pager(down=["icu"])
    pager.alert(1, "raised").run(30).down.clear()
    assert pager.run(10).sent == ["15 rest reminder", "30 icu raised"]


def test_the_fallback_is_called_at_once_when_a_ward_refuses_its_page():
    pager = Pager()
    pager.refusing = {"icu"}
    assert pager.alert(1, "raised").run(10).sent == [
        *("0 icu raised", "1 icu reminder", "1 rest reminder")
    ]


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
DUTY = '[receivers.a]\ntype = "pagerduty"\nrouting_key_env = "ROUTING_KEY"\n'
FHIR = '[receivers.a]\ntype = "fhir"\nurl = "https://ehr.invalid/r4/"\n'
HL7 = '[receivers.a]\ntype = "hl7"\nhost = "ehr.invalid"\nport = 2575\n'
OAUTH = '[receivers.a.oauth]\ntoken_url = "https://ehr.invalid/token"\nclient_id = "c"\n'
CLIENT_SECRET = 'client_secret_env = "FHIR_TOKEN"'


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name, secret in SECRETS.items():
        monkeypatch.setenv(name, secret)

    def read(text):
        (path := tmp_path / "receivers.toml").write_text(text)
        return read_routes(path)

    return read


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
        (f'fallback = "a"\nladders.W = [{{after_minutes = 5, add = "c"}}]\n{HOOK}', "receivers.c"),
        (f'fallback = "a"\nladder = [{{after_minutes = 0}}]\n{HOOK}', "after_minutes"),
        (f'fallback = "a"\nremind_minutes = 5\nladder = [{{after_minutes = 5}}]\n{HOOK}', "place"),
        (f'fallback = "a"\n{HL7}time_zone = "London"', "time_zone"),
        (f'fallback = "a"\n{HL7}codes.score = "1"', "codes.score"),
        (f'fallback = "a"\n{HL7.replace("ehr.", "mllp://ehr.")}', "host"),
        (f'fallback = "a"\n{HL7}ca_file = "pyproject.toml"', "PEM"),
        (f'fallback = "a"\n{FHIR}{OAUTH}', "one of client_secret_env"),
        (f'fallback = "a"\n{FHIR}{OAUTH}private_key_file = "README.md"\nkey_id = "k"', "RSA"),
        (f'fallback = "a"\n{FHIR}{OAUTH.replace("https", "http")}{CLIENT_SECRET}', "token_url"),
        (f'fallback = "a"\n{FHIR}token_env = "FHIR_TOKEN"\n{OAUTH}{CLIENT_SECRET}', "at most one"),
    ],
    ids=range(18),
)
def test_a_wrong_receivers_file_is_refused_with_its_cause(text, cause, read):
    with pytest.raises(SiteFileError) as refusal:
        read(text)
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_hl7_is_encrypted_unless_it_stays_on_this_machine_or_the_site_says_so(read):
    tables = (HL7, HL7.replace("ehr.invalid", "127.0.0.1"), f"{HL7}tls = false")
    contexts = [read(f'fallback = "a"\n{table}').receivers["a"].tls_context() for table in tables]
    assert (contexts[0].check_hostname, *contexts[1:]) == (True, None, None)


@pytest.mark.parametrize("page", ["paging.md", "ehr.md"])
def test_the_manuals_receivers_files_are_valid(page, read, monkeypatch):
    for name in ("ICU_SECRET", "OUTREACH_KEY", "EHR_SECRET"):
        monkeypatch.setenv(name, SECRETS["ROUTING_KEY"])
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    assert all(read(example).receivers for example in examples)


def test_the_keys_for_reminders_are_a_ladder_of_one_rung(read):
    also = HOOK.replace(".a]", ".b]")
    routing = read(f'fallback = "a"\nremind_minutes = 2\nremind_also = "b"\n{HOOK}{also}')
    assert (routing.wait_ms("", 1), routing.reminded("", 1)) == (2 * MINUTE_MS, ["a", "b"])
    assert read(f'fallback = "a"\nremind_minutes = 0\n{HOOK}').wait_ms("", 1) is None


def posted(routing, patient_ids=(), **fields):
    page = Page("p", "raised", msgspec.convert(alert(**fields), Alert), START_MS)
    (post,) = routing.receivers["a"].posts(
        Delivery(page, page.alert.time, (), KnownIds(patient_ids))
    )
    return msgspec.json.decode(post.body)


def test_a_page_links_to_the_patient_and_names_none_to_pagerduty(read):
    board = 'fallback = "a"\nboard_url = "https://board.invalid/"\n'
    assert posted(read(board + HOOK))["url"] == "https://board.invalid/patient?id=HOSP%7CV-e"
    (link,) = posted(read(board + DUTY))["links"]
    assert link["href"] == "https://board.invalid/patient?episode=e"
    assert posted(read(f'fallback = "a"\n{HOOK}'))["url"] is None


def test_the_screen_states_no_probability_and_a_diagnosis_no_window(read):
    def prediction(**fields):
        bundle = posted(read(f'fallback = "a"\n{FHIR}'), **fields)
        return bundle["entry"][0]["resource"]["prediction"][0].keys() - {"outcome"}

    screen = {"source": "screen", "level": "shock"}
    assert prediction(**screen) == {"qualitativeRisk"}
    assert prediction(outcome="diagnosis") == {"probabilityDecimal", "rationale"}
    assert prediction(outcome="onset") == {"probabilityDecimal", "whenPeriod"}
    assert "0.041" not in str(posted(read(f'fallback = "a"\n{DUTY}'), **screen))


@pytest.mark.parametrize(
    ("base", "is_literal"),
    [("", True), ("https://ehr.invalid/r4", True), ("https://other.invalid", False)],
)
def test_fhir_refers_to_a_patient_by_the_id_that_this_server_gave(read, base, is_literal):
    known = [Id("P-secret", "", "1.2.3"), Id("p1", "Patient", base, logical=True)]
    subject = posted(read(f'fallback = "a"\n{FHIR}'), known)["entry"][0]["resource"]["subject"]
    assert (subject == {"reference": "Patient/p1"}) == is_literal
