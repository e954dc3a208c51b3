"""The worker, the pager, receivers and a browser together. The board and the pager must agree."""

import signal
import time

import pytest
from playwright.sync_api import expect

from scripts.servers import Redis
from tests.board.harness import Client, ago, aside
from tests.bridge.services import Receiver, start_pager
from tests.support.cluster import Cluster
from tests.support.patients import at, movement, vitals
from tests.support.waiting import wait_for

RUNG_SECONDS = 0.6
FEBRILE = {"HR": 104, "Temp": 38.6, "Resp": 22, "SBP": 128, "DBP": 76, "O2Sat": 97}


@pytest.fixture
def cluster(server_addresses, tmp_path):
    """With a Redis of its own, which the test empties."""
    redis = Redis(tmp_path / "redis")
    redis.start()
    with Cluster(server_addresses[0], redis.url, tmp_path) as cluster:
        yield cluster
    redis.stop(signal.SIGKILL)


@pytest.fixture
def phones():
    made = {name: Receiver() for name in ("nurse", "charge", "outreach", "ward")}
    yield made
    for receiver in made.values():
        receiver.close()


def test_page_ladder_answer_escalation_transfer_and_retraction(cluster, phones, page, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("threshold = 0.99")  # only the screen pages
    worker = cluster.start_worker(SEPSIS_POLICY=str(policy))
    board, rung = Client(worker.port), f"after_minutes = {RUNG_SECONDS / 60}"
    start_pager(
        cluster,
        f"""fallback = "outreach"
        board_url = "{board.url}"
        settle_seconds = 0
        wards = {{ ED = "nurse", W7 = "ward" }}
        ladder = [{{ {rung} }}]
        ladders.ED = [{{ {rung}, add = "charge" }}, {{ {rung}, add = "outreach" }}]
        {"".join(receiver.table(name) for name, receiver in phones.items())}""",
    )

    def send(topic, *messages):
        aside(cluster.send, topic, messages)
        aside(cluster.wait_until_scored)

    def lactate(hour, value, result, **fields):
        observation = {"code": "Lactate", "value": value, "id": result, **fields}
        return {"encounter_id": "E1", "time": at(hour), "observations": [observation]}

    def kinds(name):
        return [each["kind"] for each in phones[name].taken]

    def calls():
        return sum(kind != "cleared" for name in phones for kind in kinds(name))

    def both_say_unanswered():
        expect(page.locator("#now .badge.alarm")).to_be_visible()
        before = calls()
        wait_for(lambda: calls() > before)

    def both_say(badge):
        expect(page.locator("#now .state")).to_contain_text(badge)
        time.sleep(1)  # for a call that was on its way
        before = calls()
        time.sleep(4 * RUNG_SECONDS + 0.7)  # longer than a ladder's longest wait
        assert calls() == before

    def empty_redis():
        cluster.store.client.flushall()
        wait_for(lambda: cluster.store.client.exists(f"{cluster.store.prefix}pager:state"))
        aside(cluster.wait_until_scored)
        wait_for(cluster.store.current_as_of_ms)
        page.reload()
        time.sleep(3)  # the pager holds late news until the worker is seen to have caught up

    first, second = ago(0.03), ago(0.02)
    send("encounters", movement("E1", ago(1), "admit", age=60, ward="ED", bed="3"))
    send("vitals", vitals("E1", first, FEBRILE))
    send("labs", lactate(first, 2.6, "L1"))
    raised = phones["nurse"].wait_for(1)[0]
    assert (raised["kind"], raised["source"]) == ("raised", "screen")
    page.goto(raised["url"])
    both_say_unanswered()

    phones["outreach"].wait_for(1)
    assert phones["charge"].requests[0].at < phones["outreach"].requests[0].at
    page.get_by_role("button", name="Acknowledge").click()
    both_say("Acknowledged")
    before = calls()
    empty_redis()
    both_say("Acknowledged")
    assert calls() == before

    send("labs", lactate(second, 5.8, "L2"))
    wait_for(lambda: "escalated" in kinds("nurse"))
    both_say_unanswered()

    send("encounters", movement("E1", ago(0), "update", ward="W7", bed="12"))
    assert "Now in W7 bed 12" in phones["ward"].wait_for(1)[0]["summary"]
    expect(page.get_by_role("heading", level=1)).to_have_text("Bed 12")
    both_say_unanswered()
    in_emergency = len(phones["nurse"].taken)

    withdrawn = {"status": "retracted"}
    send("labs", lactate(second, 5.8, "L2", **withdrawn), lactate(first, 2.6, "L1", **withdrawn))
    for name in ("nurse", "ward"):
        wait_for(lambda name=name: kinds(name)[-1] == "cleared")
        assert phones[name].taken[-1]["reason"] == "retracted"
    assert set(kinds("nurse")[in_emergency:]) == {"cleared"}
    both_say("No alert")
    expect(page.locator("#log")).to_contain_text("Lactate 5.8 mmol/L withdrawn")

    send("labs", lactate(ago(0), 4.9, "L3"))
    both_say_unanswered()
    in_emergency = len(phones["nurse"].taken)
    empty_redis()
    both_say_unanswered()
    assert len(phones["nurse"].taken) == in_emergency
    page.get_by_label("Why it is not sepsis").fill("A seizure")
    page.get_by_role("button", name="Not sepsis").click()
    both_say("No alert")
    assert phones["ward"].taken[-1]["reason"] == "not_sepsis"
