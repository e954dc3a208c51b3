import ssl
import subprocess
import sys
import urllib.request
from urllib.parse import urlencode

import pytest
import trustme
from pydantic import ValidationError

from scripts.servers import Redis
from stream.board.access.passwords import MAX_FAILURES
from stream.board.access.users import UserFile, is_password, read_users
from stream.board.settings import BoardSettings
from tests.board.harness import Client, ago, basic
from tests.support.patients import SEPTIC, vitals
from tests.support.waiting import wait_for

PASSWORD = "correct hörse: battery"


def manage(*arguments, password=""):
    command = [sys.executable, "-m", "stream.board", *map(str, arguments)]
    return subprocess.run(command, input=password, capture_output=True, text=True)


@pytest.fixture
def users(tmp_path):
    assert manage("add-user", tmp_path / "users", "Zoë Ng", password=PASSWORD).returncode == 0
    return tmp_path / "users"


def sign_in(ward, password=PASSWORD, **query):
    return ward.request("/sign-in", urlencode({"name": "Zoë Ng", "password": password}), **query)


def cookie_of(reply):
    return {"Cookie": reply.headers["Set-Cookie"].split(";")[0]}


def test_foreign_hosts_and_origins_are_refused(ward):
    ward.feed(vitals("E1", ago(1), SEPTIC))
    row = ward.rows()["E1"]
    for headers in [
        {"Host": "board.example"},
        {"Host": "localhost.example"},
        {"Host": "board.example@localhost"},
        {"Host": "192.0.2.1"},
        {"Origin": "http://board.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"},
    ]:
        assert ward.request("/", headers=headers).status == 403, headers
        assert ward.request("/api/patients", headers=headers).status == 403, headers
        assert ward.act(row, "acknowledge", headers).status == 403, headers
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert ward.act(row, "acknowledge", link).status == 403
    assert ward.rows()["E1"]["alert_state"] == "unanswered"
    for headers in (link, {"Origin": ward.url}, {"Host": "LOCALHOST:80"}, {"Host": "[::1]:80"}):
        assert ward.request("/", headers=headers).status == 200, headers


def test_pages_are_not_cached_framed_or_allowed_to_load_from_elsewhere(ward):
    headers = ward.request("/").headers
    assert headers["Cache-Control"] == "no-store"
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_with_users_nothing_is_shown_without_a_password(cluster, serve, users):
    cluster.create_topics()
    ward = serve(board_users=users, board_hosts="Board.example")
    ward.feed(vitals("E1", ago(1), SEPTIC))
    right = basic("Zoë Ng", PASSWORD)
    row = ward.patient("E1", right | {"Host": "board.example:443"})["patient"]
    wrong = [basic("Zoë Ng", "x"), basic("x", PASSWORD), {"Authorization": "Basic é"}]
    for headers in [{}, {"Cookie": "sepsis_board=made-up"}, *wrong]:
        assert ward.request("/api/patients", headers=headers).status == 401
        assert ward.act(row, "acknowledge", headers).status == 401
    for path in ("/", "/patient?id=E1", "/static/../"):
        reply = ward.request(path)
        assert reply.status != 200
        assert "E1" not in reply.text
    assert ward.act(row, "treating", right, by="someone else").json["action"]["by"] == "Zoë Ng"


def test_a_sign_in_holds_on_every_worker_until_signing_out(serve, users):
    ward, other = serve(board_users=users), serve(board_users=users)
    assert sign_in(ward, "wrong").status == 401
    reply = sign_in(ward, next="/patient?id=E1")
    assert reply.headers["Location"] == "/patient?id=E1"
    assert "HttpOnly" in reply.headers["Set-Cookie"]
    assert "Zoë Ng" in other.request("/", headers=cookie_of(reply)).text
    other.request("/sign-out", "", cookie_of(reply))
    assert ward.request("/api/patients", headers=cookie_of(reply)).status == 401
    assert sign_in(ward, next="//board.example/x").headers["Location"] == "/"


@pytest.mark.parametrize("change", ["add-user", "remove-user"])
def test_a_changed_password_or_removed_user_is_shut_out_at_once(serve, users, change):
    ward = serve(board_users=users)
    proofs = [cookie_of(sign_in(ward)), basic("Zoë Ng", PASSWORD)]
    assert [ward.request("/api/patients", headers=h).status for h in proofs] == [200, 200]
    manage(change, users, "Zoë Ng", password="another password")
    assert [ward.request("/api/patients", headers=h).status for h in proofs] == [401, 401]


def test_guessing_is_cut_short_and_signs_nobody_out(serve, users):
    ward = serve(board_users=users)
    session = cookie_of(sign_in(ward))
    statuses = [sign_in(ward, f"guess {n}").status for n in range(MAX_FAILURES + 1)]
    assert statuses == [401] * MAX_FAILURES + [429]
    assert sign_in(ward).status == 429
    assert ward.request("/", headers=session).status == 200


def test_the_board_can_be_served_over_tls(serve, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "board.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    url = f"https://127.0.0.1:{serve(board_cert_file=pem).port}/"
    with urllib.request.urlopen(url, context=trust) as page:
        assert b"Sepsis board" in page.read()


def test_a_worker_refuses_to_open_the_board_to_a_network_without_users(cluster):
    command = ("-m", "faust", "-A", "stream.app", "worker", "--web-bind", "0.0.0.0")
    worker = cluster.start(*command)
    assert worker.popen.wait(120) == 2
    assert "SEPSIS_BOARD_USERS" in worker.log
    with pytest.raises(ValidationError, match="needs SEPSIS_BOARD_USERS"):
        BoardSettings(board_hosts="board.example")


def test_probes_need_no_password_and_take_any_host(cluster, users):
    worker = cluster.start_worker(SEPSIS_BOARD_USERS=str(users))
    client = Client(worker.port)
    for path in ("/healthz", "/readyz", "/metrics"):
        assert client.request(path, headers={"Host": "worker-1.example"}).status == 200
    assert client.request("/api/patient", headers=basic("Zoë Ng", "secret"), id="E77").status == 401
    assert not any(word in worker.log for word in ("secret", "E77", "Ng"))


def test_the_first_password_is_saved_privately_once_and_never_printed(tmp_path):
    file, saved = tmp_path / "users", tmp_path / "users.first-password"
    result = manage("first-user", file)
    password = saved.read_text().strip()
    assert is_password(password, read_users(file)["nurse"])
    assert password not in result.stdout + result.stderr + file.read_text()
    assert {path.stat().st_mode & 0o777 for path in (file, saved)} == {0o600}
    assert manage("first-user", file).returncode == 0
    assert saved.read_text().strip() == password


def test_a_weak_password_or_unusable_name_changes_nothing(users):
    before = users.read_text()
    assert "at least 10" in manage("add-user", users, "ana", password="short").stderr
    assert "no colon" in manage("add-user", users, "a:b", password=PASSWORD).stderr
    assert users.read_text() == before


def test_a_file_of_plain_passwords_is_refused_without_quoting_it(tmp_path):
    (tmp_path / "users").write_text("# staff\n\nana:hunter2\n")
    with pytest.raises(ValueError, match="line 3") as refusal:
        UserFile(tmp_path / "users")
    assert "hunter2" not in str(refusal.value)


def test_a_lockout_keeps_the_form_and_so_the_link_whatever_the_letter_case(serve, users):
    ward = serve(board_users=users)
    assert ward.request("/api/patients", headers=basic("ZOË  ng", PASSWORD)).status == 200
    for name in ("zoë ng", "ZOË NG", "Zoë ng", "zoë Ng", "zOë ng"):
        ward.request("/sign-in", urlencode({"name": name, "password": "wrong"}))
    reply = sign_in(ward, next="/patient?id=E1")
    assert (reply.status, "Too many wrong passwords" in reply.text) == (429, True)
    assert 'action="/sign-in?next=%2Fpatient%3Fid%3DE1"' in reply.text
    assert 'value="Zoë Ng"' in reply.text


def test_adding_a_user_again_says_that_the_password_is_replaced(users):
    assert "password is replaced" in manage("add-user", users, "zoë ng", password="x" * 10).stdout
    assert list(read_users(users)) == ["Zoë Ng"]


def test_signing_out_works_while_redis_is_away(serve, users, tmp_path):
    redis = Redis(tmp_path / "redis")
    redis.start()
    try:
        ward, other = (serve(board_users=users, redis=redis.url) for _ in range(2))
        session = cookie_of(sign_in(ward))
        redis.stop()
        reply = ward.request("/sign-out", "", session)
        assert reply.headers["Location"] == "/sign-in"
        assert "Max-Age=0" in reply.headers["Set-Cookie"]
        assert ward.request("/api/patients", headers=session).status == 401
        redis.start()
        wait_for(lambda: other.request("/api/patients", headers=session).status == 401)
    finally:
        redis.stop()
