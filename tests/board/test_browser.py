import re
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from stream.board.access.users import hash_password, user_line
from tests.board.harness import CHROMIUM, ago, aside
from tests.support.patients import SEPTIC, WELL, vitals
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;"

expect.set_options(timeout=60_000)


@pytest.fixture
def browser(cluster):
    cluster.create_topics()
    assert CHROMIUM["executable_path"], "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or on a request to any other site."""
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        page, problems, sites = context.new_page(), [], set()
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("console", lambda m: "Security Policy" in m.text and problems.append(m.text))
        page.on("request", lambda request: sites.add(request.url.split("/")[2]))
        yield page
    assert problems == []
    assert len(sites) <= 1


def two_alerts(ward):
    ward.feed(*(vitals(name, ago(1), SEPTIC, bed=name) for name in "AB"))
    return list(ward.rows())


def test_a_patient_goes_from_quiet_to_alert_to_acknowledged(cluster, page, tmp_path):
    (tmp_path / "users").write_text(user_line("Ana", hash_password("a long password")))
    worker = cluster.start_worker(SEPSIS_BOARD_USERS=str(tmp_path / "users"))
    aside(
        cluster.send,
        "vitals",
        [vitals(f"E{n}", ago(3), WELL, ward="ED", bed=str(n)) for n in (1, 2)],
    )
    page.goto(f"http://127.0.0.1:{worker.port}/?ward=ED")
    page.get_by_label("Name").fill("Ana")
    page.get_by_label("Password").fill("a long password")
    page.keyboard.press("Enter")
    row = page.locator("#patient-E2")
    expect(row).to_contain_text("No alert")
    expect(page.get_by_role("heading", level=1)).to_have_text("ED")

    aside(cluster.send, "vitals", [vitals("E2", ago(hours), SEPTIC) for hours in (2, 1, 0)])
    aside(cluster.wait_until_scored)
    newest = aside(cluster.read, "alerts")[-1]
    expect(row.locator("[name=sequence]")).to_have_value(str(newest["sequence"]))
    expect(page.locator(".patient").first).to_contain_text("not acknowledged")
    expect(row.locator(".reasons")).to_contain_text(re.compile("Temperature|Pulse|Breathing"))
    expect(page).to_have_title("(1) Sepsis board")
    expect(page.locator("#announcer")).to_have_text("Sepsis alert: Bed 2")

    row.get_by_role("button", name="Acknowledge").click()
    expect(row.locator(".state")).to_contain_text(re.compile(r"Acknowledged\s+Ana"))
    expect(page).to_have_title("Sepsis board")
    action = wait_for(lambda: aside(cluster.read, "actions"))[0]
    assert (action["by"], action["episode_id"]) == ("Ana", newest["episode_id"])

    row.get_by_role("link").click()
    expect(page.locator("#log")).to_contain_text("Acknowledged by Ana")
    assert "E2" not in worker.log

    worker.popen.send_signal(signal.SIGSTOP)  # the socket stays open, and says nothing
    expect(page.get_by_text("Connection lost")).to_be_visible()
    worker.popen.send_signal(signal.SIGCONT)
    expect(page.get_by_text("Connection lost")).to_be_hidden()


def test_markup_stays_text(ward, page):
    page.goto(ward.url)
    ward.feed(vitals(MARKUP, ago(1), SEPTIC, bed=MARKUP, ward=MARKUP, patient_id=MARKUP))
    page.get_by_label("Your name").fill(MARKUP)
    page.get_by_role("button", name="Already treating").click()
    expect(page.locator("#notice")).to_contain_text(f"Bed {MARKUP}")
    expect(page.locator(".patient .state")).to_contain_text(MARKUP)
    for link in (None, "#wards a:last-child", ".patient a"):
        if link:
            page.locator(link).click()
        expect(page.get_by_text(f"Bed {MARKUP}", exact=True)).to_be_visible()
        assert page.locator("img").count() == 0
    expect(page.locator("#log")).to_contain_text(MARKUP)


def test_the_keyboard_keeps_its_patient_when_rows_move(ward, page):
    upper, lower = two_alerts(ward)
    page.goto(ward.url)
    page.locator(f"#patient-{lower} a").focus()
    for _ in range(3):
        page.keyboard.press("Tab")
    ward.feed(vitals(upper, ago(0.5), WELL))
    expect(page.locator(".patient").first).to_contain_text(f"Bed {lower}")
    page.keyboard.press("Enter")
    expect(page.locator(f"#patient-{lower}")).to_contain_text("Snoozed until")
    assert ward.rows()[upper]["alert_state"] == "unanswered"


def test_a_tap_is_not_given_to_a_patient_who_has_just_slid_under_it(ward, page):
    upper, lower = two_alerts(ward)
    page.goto(ward.url)
    page.evaluate("Date.now = ((now) => () => now)(Date.now())")  # however slow this machine is
    ward.feed(vitals(upper, ago(0.5), WELL))
    expect(page.locator(".patient").first).to_contain_text(f"Bed {lower}")
    page.get_by_role("button", name="Acknowledge").first.click()
    expect(page.locator("#notice")).to_contain_text("Check the bed")
    assert {row["alert_state"] for row in ward.rows().values()} == {"unanswered"}


@pytest.mark.parametrize("width", [390, 768, 1024, 1366])
def test_no_page_scrolls_sideways(ward, page, width):
    ward.feed(vitals("E1", ago(1), SEPTIC | {"Lactate": 4}, bed="B" * 60, ward="W" * 60))
    page.set_viewport_size({"width": width, "height": 900})
    for path in ("/", "/patient?id=E1"):
        page.goto(ward.url + path)
        expect(page.get_by_role("button", name="Acknowledge")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_long_list_of_wards_is_folded_and_stays_open_through_updates(ward, page):
    ward.feed(*(vitals(f"E{n}", ago(1), WELL, ward=f"W{n}") for n in range(11)))
    page.goto(ward.url)
    expect(page.locator("#wards")).to_be_hidden()
    page.get_by_text("Choose a ward").click()
    ward.feed(vitals("E11", ago(1), WELL, ward="W11"))
    expect(page.locator("#wards a").last).to_have_text("W11")
    expect(page.locator("#wards")).to_be_visible()


def test_times_are_in_the_browsers_zone(ward, page):
    (alert,) = ward.feed(vitals("E1", ago(1), SEPTIC)).alerts
    page.goto(ward.url)
    tokyo = f"{(alert.time.hour + 9) % 24:02}:{alert.time.minute:02}"
    expect(page.locator(".patient .state time")).to_contain_text(tokyo)


def test_an_alert_can_be_answered_without_javascript(ward, browser):
    ward.feed(vitals("E1", ago(1), SEPTIC))
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{ward.url}/patient?id=E1")
        page.get_by_label("Length of the snooze").select_option("30")
        page.get_by_role("button", name="Snooze for").click()
        expect(page.locator("#now")).to_contain_text("Snoozed until")
