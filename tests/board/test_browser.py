import re
import signal
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from chart.clock import MINUTE_MS, now_ms
from tests.board.harness import PASSWORD, ago, aside, write_users
from tests.support.patients import SEPTIC, WELL, vitals
from tests.support.proxy import tls_proxy
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;"
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
# Playwright keeps every tab visible, so this does to one what a browser does in the background.
IN_THE_BACKGROUND = """
Object.defineProperty(document, "visibilityState", { value: "hidden" });
Object.defineProperty(document, "hidden", { value: true });
for (const name of ["setTimeout", "setInterval"]) {
  const real = window[name];
  window[name] = (call, ms) => real(call, Math.max(ms, 3600_000));
}
window.requestAnimationFrame = () => 0;
window.heard = { tones: 0, notifications: [] };
const start = OscillatorNode.prototype.start;
OscillatorNode.prototype.start = function (at) { heard.tones += 1; start.call(this, at); };
window.Notification = class extends Notification {
  static permission = "granted";
  constructor(title, options) { super(title, options); heard.notifications.push(options.body); }
};
"""


def alerting(ward, *beds):
    for bed in beds:
        ward.feed(vitals(bed, ago(1), SEPTIC, bed=bed, ward="4B"))


def is_in_view(locator):
    box = locator.bounding_box()
    return 0 <= box["y"] <= locator.page.viewport_size["height"] - box["height"]


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def sign_in(page, name, password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def test_signing_in_and_answering_through_a_tls_proxy(cluster, open_page, tmp_path):
    users = write_users(tmp_path, "Ana", "Bo")
    worker = cluster.start_worker(SEPSIS_BOARD_USERS=str(users))
    aside(cluster.send, "vitals", [vitals("E2", ago(1), WELL, ward="ED", bed="2")])
    page = open_page(ignore_https_errors=True)
    with tls_proxy(worker.port) as url:
        page.goto(f"{url}/?ward=ed")
        sign_in(page, "ana", "a wrong password")
        expect(page.get_by_role("alert")).to_contain_text("do not match")
        expect(page.get_by_label("Name")).to_have_value("ana")
        sign_in(page, "ana")
        row = page.locator("#patient-E2")
        expect(row).to_contain_text("No alert")
        expect(page.get_by_role("heading", level=1)).to_have_text("ED")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]

        aside(cluster.send, "vitals", [vitals("E2", ago(0), SEPTIC)])
        expect(page).to_have_title("(1) ED · Sepsis board")
        expect(page.locator("#connection")).to_have_text("● Live")
        page.screenshot(path=tmp_path / "proxy.png")

        second = page.context.new_page()
        second.goto(f"{url}/sign-in")
        sign_in(second, "Bo")
        expect(page.locator("#who")).to_contain_text("Bo")
        second.close()
        row.get_by_role("button", name="Acknowledge").click()
        expect(row.locator(".state")).to_contain_text(re.compile(r"Acknowledged\s+Bo"))
        assert wait_for(lambda: aside(cluster.read, "actions"))[0]["by"] == "Bo"
        assert "E2" not in worker.log

        worker.popen.send_signal(signal.SIGSTOP)  # the socket stays open, and says nothing
        expect(page.get_by_text("Connection lost")).to_be_visible()
        expect(page.locator("#connection")).to_contain_text("Not live")
        worker.popen.send_signal(signal.SIGCONT)
        expect(page.get_by_text("Connection lost")).to_be_hidden()
        page.close()


def test_a_new_alert_and_a_stopped_engine_cannot_be_missed_on_a_phone(ward, open_page, tmp_path):
    alerting(ward, "1", "2", "3")
    for row in ward.rows().values():
        ward.act(row, "snooze", by="Ana")
    ward.feed(*(vitals(f"W{n}", ago(1), WELL, bed=str(n), ward="4B") for n in range(5, 20)))
    page = open_page(**PHONE)
    page.goto(f"{ward.url}/?ward=4B")
    page.locator(".patient").last.scroll_into_view_if_needed()
    alerting(ward, "4")
    expect(page.locator("#alarm")).to_contain_text(re.compile(r"1 unanswered\s+4B bed 4"))
    expect(page.locator(".patient").first).to_contain_text("Bed 4")
    assert is_in_view(page.locator("#alarm"))

    ward.store.note_current({"all": now_ms() - MINUTE_MS})  # as when Kafka stops
    expect(page.locator("#connection")).to_contain_text("Not live")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    assert is_in_view(page.locator("#behind"))
    page.screenshot(path=tmp_path / "phone-behind.png")

    ward.feed(vitals("W5", ago(0.5), WELL))
    expect(page.locator("#connection")).to_have_text("● Live")
    page.evaluate("scrollTo(0, 0)")
    page.screenshot(path=tmp_path / "phone-ward.png")
    for row in page.locator(".patient:has(.badge)").all():
        badge, risk = row.locator(".badge").bounding_box(), row.locator(".risk").bounding_box()
        assert badge["x"] + badge["width"] <= risk["x"]


def test_a_background_tab_sounds_notifies_and_changes_its_icon(ward, open_page):
    alerting(ward, "1")
    ward.act(ward.rows()["1"], "acknowledge")
    page = open_page(permissions=["notifications"])
    page.add_init_script(IN_THE_BACKGROUND)
    page.goto(f"{ward.url}/patient?id=1")
    page.locator("#alarms").dispatch_event("click")
    wait_for(lambda: page.evaluate("heard.tones") == 3)
    alerting(ward, "2")
    wait_for(lambda: page.evaluate("heard") == {"tones": 6, "notifications": ["4B bed 2"]})
    assert page.title() == "(1) Bed 1, 4B · Sepsis board"
    assert page.evaluate("document.querySelector('#icon').href").endswith("icon-alert.svg")


@pytest.mark.parametrize("device", [PHONE, {}], ids=["phone", "desktop"])
def test_two_quick_taps_give_one_answer_and_nothing_moves_between_them(ward, open_page, device):
    alerting(ward, "1", "2")
    page = open_page(**device)
    page.goto(ward.url)
    page.evaluate("Date.now = ((now) => () => now)(Date.now())")  # however slow this machine is
    button = page.locator("#patient-2").get_by_role("button", name="Acknowledge")
    spot, tap = middle(button), page.touchscreen.tap if device else page.mouse.click
    tap(*spot)
    expect(page.locator("#alarm")).to_contain_text("1 unanswered")
    assert middle(button) == spot
    tap(*spot)
    page.wait_for_timeout(500)
    assert [answer["action"] for answer in ward.patient("2")["actions"]] == ["acknowledge"]
    assert ward.patient("1")["actions"] == []


def test_a_tap_is_not_given_to_a_patient_who_has_just_slid_under_it(ward, page):
    alerting(ward, "1")
    page.goto(ward.url)
    page.evaluate("Date.now = ((now) => () => now)(Date.now())")
    spot = middle(page.get_by_role("button", name="Acknowledge"))
    alerting(ward, "2")
    expect(page.locator(".patient").first).to_contain_text("Bed 2")
    page.mouse.click(*spot)
    expect(page.locator("#notice")).to_contain_text("Check the bed")
    assert {row["alert_state"] for row in ward.rows().values()} == {"unanswered"}


def test_the_keyboard_keeps_its_patient_when_rows_move(ward, page):
    alerting(ward, "1", "2")
    page.goto(ward.url)
    page.locator("#patient-2").get_by_role("button", name="Snooze").focus()
    ward.act(ward.rows()["2"], "acknowledge")
    expect(page.locator(".patient").first).to_contain_text("Bed 1")
    page.keyboard.press("Enter")
    expect(page.locator("#patient-2")).to_contain_text("Snoozed until")
    assert ward.rows()["1"]["alert_state"] == "unanswered"


def test_charts_across_midnight_are_readable_on_a_phone_and_give_values(ward, open_page, tmp_path):
    ward.feed(*(vitals("E1", ago(h), WELL | {"HR": 60 + h}, bed="4") for h in range(40, 1, -2)))
    (alert,) = ward.feed(vitals("E1", ago(0.5), SEPTIC | {"FiO2": 0.6, "AVPU": 1})).alerts
    page = open_page(**PHONE)
    page.goto(f"{ward.url}/patient?id=E1")
    chart = page.locator("#series-HR .touchable")
    chart.scroll_into_view_if_needed()
    labels = [each.bounding_box() for each in chart.locator("text[datetime]:visible").all()]
    assert len(labels) >= 2
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(labels))
    chart.tap(position={"x": 1, "y": 30})
    expect(page.locator("#readout")).to_contain_text("100 at")
    chart.tap(position={"x": chart.bounding_box()["width"] - 1, "y": 30})
    in_tokyo = f"{(alert.time.hour + 9) % 24:02}:{alert.time.minute:02}"
    expect(page.locator("#readout")).to_have_text(re.compile(f"132 at .*{in_tokyo}"))
    page.screenshot(path=tmp_path / "phone-patient.png", full_page=True)


def test_markup_stays_text_and_a_typed_name_is_there_in_a_new_tab(ward, page):
    ward.feed(vitals(MARKUP, ago(1), SEPTIC, bed=MARKUP, ward=MARKUP, patient_id=MARKUP))
    page.goto(ward.url)
    page.get_by_label("Your name").fill(MARKUP)
    page.get_by_role("button", name="Already treating").click()
    expect(page.locator("#notice")).to_contain_text(f"Bed {MARKUP}")
    for link in (None, "#wards a:last-child", ".patient .bed a"):
        if link:
            page.locator(link).click()
        expect(page.get_by_text(f"Bed {MARKUP}", exact=True)).to_be_visible()
        assert page.locator("img").count() == 0
    page.get_by_label("Why it is not sepsis").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#log")).to_contain_text(f"(not signed in): {MARKUP}")
    tab = page.context.new_page()
    tab.goto(ward.url)
    expect(tab.get_by_label("Your name")).to_have_value(MARKUP)


def test_no_page_scrolls_sideways(ward, page):
    ward.feed(vitals("E1", ago(1), SEPTIC | {"Lactate": 4}, bed="B" * 60, ward="W" * 60))
    for path in ("/", "/patient?id=E1"):
        page.goto(ward.url + path)
        for width in (390, 768, 1024, 1366):
            page.set_viewport_size({"width": width, "height": 900})
            expect(page.get_by_role("button", name="Acknowledge")).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_long_list_of_wards_is_folded_and_stays_open_through_updates(ward, page):
    ward.feed(*(vitals(f"E{n}", ago(1), WELL, ward=f"W{n}") for n in range(11)))
    page.goto(ward.url)
    expect(page.locator("#wards")).to_be_hidden()
    page.get_by_text("Choose a ward").click()
    ward.feed(vitals("E11", ago(1), WELL, ward="W11"))
    expect(page.locator("#wards a").last).to_contain_text("W11")
    expect(page.locator("#wards")).to_be_visible()


def test_an_alert_can_be_snoozed_for_three_hours_without_javascript(ward, open_page):
    alerting(ward, "1")
    page = open_page(java_script_enabled=False)
    page.goto(f"{ward.url}/patient?id=1")
    page.get_by_label("Length of the snooze").select_option("3 h")
    page.get_by_role("button", name="Snooze for").click()
    expect(page.locator("#now")).to_contain_text("Snoozed until")
