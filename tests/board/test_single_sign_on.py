"""Single sign-on in a browser, against a real OpenID provider on another site."""

import re

import pytest
from playwright.sync_api import expect
from pydantic import ValidationError

from scripts.servers import free_port
from stream.board.settings import BoardSettings
from tests.board.harness import ago, basic, write_users
from tests.board.openid_provider import CLIENT_ID, CLIENT_SECRET, PASSWORD
from tests.support.patients import SEPTIC, vitals
from tests.support.proxy import tls_proxy
from tests.support.waiting import wait_for

ROLES = """
[[grants]]
role = "answer"
groups = ["nurses-4b"]
wards = ["4b"]

[[grants]]
role = "administer"
groups = ["privacy"]
users = ["eve"]
"""


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "roles.toml").write_text(ROLES)
    return {
        "board_roles": tmp_path / "roles.toml",
        "board_oidc_issuer": f"http://127.0.0.1:{free_port()}/o",
        "board_oidc_client_id": CLIENT_ID,
        "board_oidc_client_secret": CLIENT_SECRET,
        "board_url": "http://localhost",
    }


def start_provider(cluster, settings):
    port = int(re.search(r":(\d+)/", settings["board_oidc_issuer"])[1])
    people = "ana=nurses-4b", "omar=privacy", "eve=catering"
    arguments = port, cluster.folder, f"{settings['board_url']}/signed-on", *people
    provider = cluster.start("-m", "tests.board.openid_provider", *arguments, port=port)
    wait_for(lambda: provider.get("/o/.well-known/openid-configuration")[0] == 200, 180)
    return provider


def log_in(page, name):
    expect(page).to_have_title("Hospital sign-in")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()


def test_people_sign_on_and_get_their_groups_roles(cluster, serve, open_page, settings, tmp_path):
    port, page = free_port(), open_page(ignore_https_errors=True, sites=2)
    with tls_proxy(port) as url:
        settings["board_url"] = url
        ward = serve(port=port, **settings)
        ward.feed(vitals("E1", ago(1), SEPTIC, ward="4B", bed="1", patient_id="MRN-1"))
        ward.feed(vitals("E2", ago(1), SEPTIC, ward="5C", bed="2"))
        page.goto(f"{url}/patient?id=E1")  # as from a page, and before the provider is up
        expect(page.get_by_role("alert")).to_contain_text("Single sign-on is not working")
        provider = start_provider(cluster, settings)
        page.get_by_role("link", name="hospital account").click()
        log_in(page, "ana")
        expect(page.get_by_role("heading", level=1)).to_have_text("Bed 1")
        ours = [c for c in page.context.cookies() if c["name"].startswith("sepsis")]
        assert [(c["name"], c["secure"], c["httpOnly"]) for c in ours] == [
            ("sepsis_board", True, True)
        ]
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#now .state")).to_contain_text(re.compile(r"Acknowledged\s+ana"))
        page.goto(url)
        expect(page.locator(".patient .bed a")).to_have_text(["Bed 1"])

        # The next person at this computer must not be let in as the last one.
        page.get_by_role("button", name="Sign out").click()
        page.goto(url)
        page.screenshot(path=tmp_path / "sign-in.png")
        page.get_by_role("link", name="hospital account").click()
        log_in(page, "eve")  # a namesake of an administrator in the file of users
        expect(page.get_by_role("alert")).to_contain_text("no role on this board")
        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="hospital account").click()
        log_in(page, "omar")
        expect(page.locator(".patient")).to_have_count(2)

        page.get_by_role("link", name="Access log").click()
        page.get_by_label("Patient or visit id").fill("MRN-1")
        page.keyboard.press("Enter")
        for done in ("ana opened", "ana answered for", "ana saw in a list", "omar saw in a list"):
            expect(page.locator("#entries")).to_contain_text(f"{done} MRN-1")
        page.screenshot(path=tmp_path / "access-log.png")

        provider.kill()  # those who are in stay in
        page.goto(url)
        expect(page.locator(".patient")).to_have_count(2)
        page.close()


def test_a_return_that_does_not_match_its_attempt_lets_nobody_in(
    cluster, serve, open_page, settings
):
    port = free_port()
    settings["board_url"] = url = f"http://localhost:{port}"
    start_provider(cluster, settings)
    ward, page = serve(port=port, **settings), open_page(sites=3)
    assert ward.request("/signed-on", state="unknown", code="unknown").status == 400
    for field in ("nonce", "verifier"):
        page.context.clear_cookies()
        page.goto(ward.url)  # by another of its names
        (attempt,) = page.context.cookies(f"{url}/signed-on")
        attempt["value"] = attempt["value"].replace(f"{field}=", f"{field}=other")
        page.context.add_cookies([attempt])
        log_in(page, "ana")
        expect(page.get_by_role("alert")).to_contain_text("Single sign-on is not working")
        assert "sepsis_board" not in [cookie["name"] for cookie in page.context.cookies()]


def test_passwords_still_work_beside_single_sign_on(serve, settings, tmp_path):
    ward = serve(board_users=write_users(tmp_path, "eve"), **settings)
    form = ward.text("/sign-in")
    assert "hospital account" in form
    assert "Password" in form
    assert ward.request("/api/patients", headers=basic("eve")).status == 200


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"board_roles": None}, "SEPSIS_BOARD_ROLES"),
        ({"board_url": ""}, "SEPSIS_BOARD_URL"),
        ({"board_url": "https://sepsis.example/board"}, "no path"),
        ({"board_oidc_issuer": "http://login.example"}, "https://"),
        ({"board_oidc_issuer": None, "board_oidc_client_id": None}, "needs SEPSIS_BOARD_USERS"),
    ],
)
def test_unsafe_or_partial_settings_are_refused(settings, change, cause):
    BoardSettings(**settings).check_bind("0.0.0.0")
    with pytest.raises(ValidationError, match=cause):
        BoardSettings(**settings | change)
