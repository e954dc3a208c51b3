"""Roles, the wall display and the access log."""

import json
import subprocess
import sys
from urllib.parse import urlencode

import pytest

from scripts.servers import free_port
from stream.board.access.roles import read_roles
from stream.board.access.sign_in import PATHS
from tests.board.harness import PASSWORD, ago, basic, text_of, write_users
from tests.support.patients import SEPTIC, WELL, movement, vitals
from tests.support.waiting import wait_for

ROLES = """
grants = [
  { role = "answer", users = ["nurse", "doctor"], wards = ["4b"] },
  { role = "view", users = ["doctor"] },
  { role = "view", users = ["student"], wards = ["4B"] },
  { role = "display", users = ["wall"], wards = ["4B"] },
  { role = "administer", users = ["sister"], wards = ["4B"] },
  { role = "administer", users = ["Officer"] },
]
"""
OURS = {"ward": "4B", "bed": "7", "patient_id": "MRN-OURS"}
THEIRS = {"ward": "Other ward", "bed": "OTHER-BED", "patient_id": "MRN-OTHER"}


@pytest.fixture
def files(tmp_path):
    (tmp_path / "roles.toml").write_text(ROLES)
    names = "nurse", "doctor", "student", "wall", "sister", "officer", "porter"
    return {"board_users": write_users(tmp_path, *names), "board_roles": tmp_path / "roles.toml"}


@pytest.fixture
def ward(cluster, serve, files):
    cluster.create_topics()
    ward = serve(**files)
    ward.feed(vitals("V-OURS", ago(1), SEPTIC, **OURS), vitals("V-OTHER", ago(1), SEPTIC, **THEIRS))
    return ward


def row(ward, encounter_id):
    return ward.patient(encounter_id, basic("officer"))["patient"]


def search(ward, name="officer", **query):
    entries = ward.request("/api/access-log", headers=basic(name), **query).json["entries"]
    return [
        (entry["user"], entry["action"], *(seen["encounter_id"] for seen in entry["patients"]))
        for entry in reversed(entries)
    ]


@pytest.mark.parametrize("name", ["nurse", "student", "wall", "sister", "porter"])
def test_a_user_of_one_ward_gets_nothing_of_another_from_any_route(ward, name):
    ward.feed(
        vitals("V-OTHER-OLD", ago(3), WELL, ward="4B"), vitals("V-OTHER-LOST", ago(1), SEPTIC)
    )
    ward.feed(movement("V-OTHER-OLD", ago(2), "merge", into="V-OTHER"))
    alert = row(ward, "V-OTHER")["alert"]
    ids = ["V-OTHER", "V-OTHER-OLD", "V-OTHER-LOST"]
    lists = [{}, {"ward": "other  WARD"}, {"ward": ""}, {"group": "alerting"}, {"offset": 1}]
    patients = [{"id": each} for each in ids] + [{"episode": alert["episode_id"]}]
    searches = [{"patient": "MRN-OTHER"}, {"patient": "V-OTHER"}, {"user": "officer"}]
    seen = {"episode_id": alert["episode_id"], "sequence": alert["sequence"]}
    answers = [{"encounter_id": e, "action": "treating"} | s for e in ids for s in (seen, {})]
    asked = {
        ("GET", "/"): lists,
        ("GET", "/wall"): lists,
        ("GET", "/api/patients"): lists,
        ("GET", "/patient"): patients,
        ("GET", "/api/patient"): patients,
        ("GET", "/access-log"): searches,
        ("GET", "/api/access-log"): searches,
        ("POST", "/actions"): [*map(urlencode, answers)],
        ("POST", "/api/actions"): [*map(json.dumps, answers)],
    }
    routes = {(m, p) for m, p in ward.routes if m != "HEAD" and p not in (*PATHS, "/static")}
    assert routes == set(asked), "a new route must be tried here"
    for (method, path), requests in asked.items():
        for request in requests:
            for headers in (basic(name), basic(name) | {"If-None-Match": '""'}):
                body, query = (request, {}) if method == "POST" else (None, request)
                reply = ward.request(path, body, headers, **query)
                said = reply.text + reply.headers.get("Location", "")
                for own_words in query.values():
                    said = said.replace(str(own_words), "") if own_words else said
                for secret in ("-OTHER", "OTHER-", "Other ward", alert["episode_id"]):
                    assert secret not in said, (path, request)
                assert reply.status < 500
    assert ward.patient("V-OTHER", basic("officer"))["actions"] == []
    assert row(ward, "V-OTHER-LOST")["alert_state"] == "unanswered"


def test_another_wards_patient_is_neither_counted_nor_told_from_a_missing_one(ward):
    view = ward.request("/api/patients", headers=basic("nurse")).json
    assert [each["encounter_id"] for each in view["patients"]] == ["V-OURS"]
    assert (view["total"], view["counts"]["unanswered"], list(view["wards"])) == (1, 1, ["4B"])
    for query in ("/api/patient?id=", "/patient?id=", "/patient?episode="):
        there, missing = (ward.request(query + i, None, basic("nurse")) for i in ("V-OTHER", "X"))
        assert (there.status, there.text) == (404, missing.text)
    assert "may not see this ward" in ward.text("/", headers=basic("nurse"), ward="Other ward")


def test_rights_follow_the_patient_and_the_file(ward, files):
    ward.feed(movement("V-OURS", ago(0.5), "update", ward="5C"))
    ward.feed(movement("V-OTHER", ago(0.5), "update", ward="4B"))
    assert list(ward.rows(headers=basic("nurse"))) == ["V-OTHER"]
    files["board_roles"].write_text(ROLES.replace('["4b"]', '["5c"]'))
    assert list(ward.rows(headers=basic("nurse"))) == ["V-OURS"]
    files["board_roles"].write_text(ROLES.replace("wards", "ward"))
    assert ward.request("/api/patients", headers=basic("nurse")).status == 403


def test_each_role_does_what_it_names_and_no_more(ward):
    ours, theirs = row(ward, "V-OURS"), row(ward, "V-OTHER")
    for name, statuses in {
        "porter": [403, 403, 403, 403, 403],
        "wall": [200, 403, 403, 403, 403],
        "student": [200, 200, 403, 403, 403],
        "nurse": [200, 200, 201, 409, 403],
        "doctor": [200, 200, 201, 403, 403],
        "officer": [200, 200, 201, 201, 200],
    }.items():
        replies = [
            ward.request("/wall", headers=basic(name)),
            ward.request("/patient", headers=basic(name), id="V-OURS"),
            ward.act(ours, "acknowledge", basic(name)),
            ward.act(theirs, "acknowledge", basic(name)),
            ward.request("/access-log", headers=basic(name)),
        ]
        assert [reply.status for reply in replies] == statuses, name
    forms = {
        n: ward.request("/", headers=basic(n)).text.count("/actions")
        for n in ("officer", "doctor", "student")
    }
    assert forms == {"officer": 2, "doctor": 1, "student": 0}
    assert "/actions" not in ward.request("/patient", headers=basic("student"), id="V-OURS").text


def test_the_wall_shows_beds_and_alerts_and_identifies_nobody(cluster, ward):
    ward.feed(
        movement("V-OURS", ago(2), "admit", age=83), vitals("V-BEDLESS", ago(1), WELL, ward="4B")
    )
    assert ward.request("/", headers=basic("wall")).headers["Location"] == "/wall"
    page = ward.request("/wall", headers=basic("wall")).text
    assert "7 ▲ Alert No bed No alert" in text_of(page)
    for secret in ("V-", "MRN", "83", "pulse", row(ward, "V-OURS")["alert"]["episode_id"]):
        assert secret not in page

    reply = ward.request("/sign-in", urlencode({"name": "wall", "password": PASSWORD}))
    redis = cluster.store.client
    (session,) = redis.scan_iter(f"{cluster.store.prefix}board:session:*", count=10_000)
    redis.expire(session, 600)
    ward.request("/wall", headers={"Cookie": reply.headers["Set-Cookie"].split(";")[0]})
    assert redis.ttl(session) > 3600


def test_views_and_answers_are_found_by_patient_and_by_user(cluster, ward):
    nurse, live = basic("nurse"), {"If-None-Match": '""'}
    for _ in range(3):  # as an open page does
        ward.request("/", headers=nurse | live)
    ours = ward.patient("V-OURS", nurse)["patient"]
    ward.request("/patient", headers=nurse, id="V-OURS")
    ward.request("/patient", headers=nurse | live, id="V-OURS")
    ward.act(ours, "snooze", nurse)
    ward.patient("V-OTHER", nurse)
    ward.request("/api/patients", headers=basic("doctor"))
    hers = [("nurse", action, "V-OURS") for action in ("list", "view", "view", "answer")]
    assert search(ward, user="NURSE") == [*hers, ("nurse", "refused", "V-OTHER")]
    for patient in ("MRN-OURS", "V-OURS"):
        assert search(ward, patient=patient) == [*hers, ("doctor", "list", "V-OURS")]
    assert search(ward, "sister", user="doctor") == [("doctor", "list", "V-OURS")]
    assert set(search(ward, user="officer")) == {("officer", "search")}

    wait_for(lambda: not cluster.store.client.xlen(f"{cluster.store.prefix}board:access"))
    command = [sys.executable, "-m", "stream.board", "access-log", "--patient", "MRN-OTHER"]
    printed = subprocess.run(command, env=cluster.env, capture_output=True, text=True).stdout
    assert sorted(json.loads(line)["action"] for line in printed.splitlines()) == [
        "list",
        "refused",
    ]


def test_a_very_long_list_is_logged_whole_and_a_search_past_its_limit_is_refused(
    cluster, ward, monkeypatch
):
    ids = {f"{n:060}" for n in range(600)}
    ward.feed(*(movement(each, ago(1), "admit", ward="4B") for each in ids))
    ward.rows(headers=basic("nurse"))
    wait_for(lambda: not cluster.store.client.xlen(f"{cluster.store.prefix}board:access"))
    entries = search(ward, user="nurse")
    assert max(map(len, entries)) < 300
    assert {each for entry in entries for each in entry[2:]} == ids | {"V-OURS"}
    monkeypatch.setattr("stream.board.pages.access_log._MAX_FOUND", 500)
    reply = ward.request("/api/access-log", headers=basic("officer"), user="nurse")
    assert (reply.status, "fewer days" in reply.json["error"]) == (400, True)


def test_what_is_seen_while_kafka_is_away_is_published_by_another_worker(cluster, serve, files):
    cut_off = serve(kafka=f"127.0.0.1:{free_port()}", **files)
    cut_off.feed(vitals("V-OURS", ago(1), SEPTIC, **OURS))
    assert cut_off.request("/patient", headers=basic("nurse"), id="V-OURS").status == 200
    assert cut_off.request("/api/access-log", headers=basic("officer"), user="nurse").status == 502
    cut_off.stop()
    ward = serve(**files)
    wait_for(lambda: not cluster.store.client.xlen(f"{cluster.store.prefix}board:access"))
    assert search(ward, user="nurse") == [("nurse", "view", "V-OURS")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no \\[\\[grants"),
        ('[[grants]]\nrole = "admin"\nusers = ["a"]', "grants.0.role"),
        ('[[grants]]\nrole = "view"', "needs users or groups"),
        ('[[grants]]\nrole = "view"\nusers = ["a"]\nward = ["4B"]', "ward: not a known key"),
        ('[[grants]]\nrole = "view"\nusers = ["a"]\nwards = []', "wards is empty"),
        ('[[grants]]\nrole = "view"\nusers = ["a"]\nwards = "4B"', "grants.0.wards"),
    ],
)
def test_a_wrong_file_of_roles_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "roles.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_roles(tmp_path / "roles.toml")
