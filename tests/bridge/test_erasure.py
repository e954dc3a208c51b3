"""Erasing a patient from every service, and what a rebuilt or restored Redis then holds."""

import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from bridge.erasure.finding import Name, Names
from bridge.identity.records import Patient, Visit
from scripts.servers import Redis
from stream.runtime.erasures import Erasure, Erasures, fingerprint
from stream.runtime.worker_view import StoredStay
from stream.store.redis import RedisStore
from tests.bridge.feeds import adt, obx, oru
from tests.bridge.services import action, send_hl7, start_bridge, start_pager
from tests.support.hl7 import SEPTIC
from tests.support.waiting import wait_for


def names(*texts):
    return {Name("patient" if text[0] == "P" else "encounter", text) for text in texts}


def test_a_patient_is_found_through_merges_and_nobody_else_through_a_reused_id():
    stays = [
        StoredStay("emergency", merged_into="ward"),
        StoredStay("ward", patient_id="P1", merged_ids=("expired",)),
        StoredStay("reused", patient_id="P2", other_patient_ids=("P1",)),
        StoredStay("theirs", patient_id="P2"),
        StoredStay("anonymous"),
    ]
    patients = [Patient("P0", [], merged_into="P1")]
    known = Names(stays, patients, [Visit("last year", [], 0, 0, patient="P0")])
    whole = names("P0", "P1", "emergency", "ward", "expired", "reused", "last year")
    for given in ("P0", "P1", "ward", "last year"):
        assert known.of_the_same_patient(names(given)) == whole
    assert known.of_the_same_patient(names("anonymous")) == names("anonymous")


@pytest.mark.parametrize(
    ("record", "is_covered"),
    [(("V", None, 100), True), (("other", "P", 9), True), (("V", "P", 101), False)],
)
def test_an_erasure_covers_only_what_was_sent_before_it(record, is_covered):
    erasure = Erasure(until_ms=100, encounters=[fingerprint("V")], patients=[fingerprint("P")])
    later = Erasure(until_ms=200, encounters=[fingerprint("someone else")], patients=[])
    assert Erasures([erasure, later]).covers(*record) == is_covered


def now(less_minutes=0):
    return f"{datetime.now(UTC) - timedelta(minutes=less_minutes):%Y%m%d%H%M%S%z}"


def fall_ill(cluster, bridge, who):
    """In emergency, then on a ward under another number; with an answer and a rejected message."""
    ids = {"patient": f"P{who}^^^HOSP^MR", "visit": f"E{who}^^^HOSP"}
    lactate = obx("2524-7^^LN", 1.1, "mmol/L", status="P")
    sent = [adt("A04", now(30), setting="E", **ids), oru(lactate, time=now(20), order=who, **ids)]
    ids["visit"] = f"V{who}^^^HOSP"
    sent += [adt("A01", now(10), **ids), oru(*SEPTIC, time=now(), order=f"2{who}", **ids)]
    for message in sent:
        assert send_hl7(bridge, message) == ["AA"]
        cluster.wait_until_scored()
    alert = next(each for each in cluster.read("alerts") if who in each["encounter_id"])
    about = {name: alert[name] for name in ("episode_id", "encounter_id")}
    early = about | {"id": f"early-{alert['id']}", "episode_id": ""}
    cluster.send("actions", [action("treating", **early), action(id=alert["id"], **about)])
    cluster.send("vitals", [{"encounter_id": alert["encounter_id"], "time": "yesterday"}])
    cluster.wait_until_scored()


def holders(client, text):
    """The kinds of key whose name or content has the text."""
    read = {
        b"string": client.get,
        b"hash": client.hgetall,
        b"set": client.smembers,
        b"list": lambda key: client.lrange(key, 0, -1),
        b"zset": lambda key: client.zrange(key, 0, -1),
        b"stream": client.xrange,
        b"none": repr,
    }
    found = (key for key in client.scan_iter() if text in repr((key, read[client.type(key)](key))))
    return {":".join(key.decode().split(":")[1:3]).split(":HOSP")[0] for key in found}


def restore(redis, backup):
    """As docs/operations.md says."""
    redis.stop()
    shutil.rmtree(redis.folder / "appendonlydir")
    shutil.copy(backup, redis.folder / "dump.rdb")
    Redis(redis.folder, ["--appendonly", "no"]).start()
    switch = ["redis-cli", "-u", redis.url, "config", "set", "appendonly", "yes"]
    wait_for(lambda: subprocess.run(switch, capture_output=True).stdout == b"OK\n")


def erase(cluster, *arguments):
    command = cluster.start("-m", "bridge", "erase", "--yes", *arguments)
    return command.popen.wait(180), command.log


def test_an_erased_patient_is_gone_for_good_and_the_others_are_whole(fragile, tmp_path):
    (cluster, redis), backup = fragile, tmp_path / "backup.rdb"
    client = cluster.store.client
    client.config_set("repl-diskless-sync-delay", 0)
    shadow = RedisStore(cluster.settings.model_copy(update={"shadow": "trial"}))
    live = cluster.start_worker(wait=False)
    cluster.start_worker(wait=False, SEPSIS_SHADOW="trial")
    bridge, pager = start_bridge(cluster), start_pager(cluster)
    live.wait_until_ready()

    def settle():
        cluster.wait_until_scored()
        ends = cluster.end_offsets()
        wait_for(lambda: shadow.offsets(ends) == ends)

    def stay_of(who):
        (stay,) = cluster.store.load([f"HOSP|V{who}"]).values()
        return stay.event_count, stay.state.episode_id, stay.state.episode.open

    def check_only_the_others_remain():
        settle()
        wait_for(lambda: "pager:state" in holders(client, "LATER"))
        wait_for(lambda: not holders(client, "GONE"))
        assert holders(client, "KEPT") >= {"shadow:trial", "encounter", "board:actions"}
        assert [stay_of("KEPT"), stay_of("LATER")] == others
        listed = live.get("/api/patients")[1]
        assert ("GONE" in listed, "KEPT" in listed) == (False, True)

    for who in ("GONE", "KEPT"):
        fall_ill(cluster, bridge, who)
    settle()
    everywhere = {"encounter", "history", "open", "rejections", "board:actions", "shadow:trial"}
    everywhere |= {f"pager:{name}" for name in ("state", "call", "trial")}
    everywhere |= {f"bridge:{name}" for name in ("patient", "visit", "issue", "visitindex")}
    wait_for(lambda: holders(client, "GONE") >= everywhere)
    subprocess.run(["redis-cli", "-u", redis.url, "--rdb", backup], check=True)
    fall_ill(cluster, bridge, "LATER")
    others = [stay_of("KEPT"), stay_of("LATER")]

    status, said = erase(cluster, "PGONE")
    assert (status, "It has patient 'HOSP|PGONE'" in said) == (1, True)
    status, said = erase(cluster, "HOSP|PGONE")
    assert (status, "OPEN ALERT" in said, "'HOSP|EGONE': merged" in said) == (0, True, True)
    assert not holders(client, "GONE")
    assert "GONE" not in str(cluster.read("erasures"))
    check_only_the_others_remain()

    restore(redis, backup)
    check_only_the_others_remain()
    assert "bridge:patient" in holders(client, "KEPT")

    client.flushall()
    check_only_the_others_remain()
    assert sum("GONE" in each["message"] for each in cluster.read("rejected")) == 1
    assert [each["kind"] for each in cluster.read("alerts")] == ["raised"] * 3

    # What comes afterwards is new, and a patient who is still ill is paged for.
    ids = {"patient": "PGONE^^^HOSP^MR", "visit": "VGONE^^^HOSP"}
    assert send_hl7(bridge, oru(*SEPTIC, time=now(), **ids)) == ["AA"]
    wait_for(lambda: "pager:trial" in holders(client, "GONE"))
    assert stay_of("GONE")[0] == 2  # the patient's age, and these vital signs
    assert "GONE" not in live.log + bridge.log + pager.log


def test_a_service_that_is_stopped_is_named_and_does_its_part_when_it_starts(cluster):
    bridge = start_bridge(cluster)
    assert send_hl7(bridge, adt("A01", now())) == ["AA"]
    bridge.kill()
    status, said = erase(cluster, "--encounter", "HOSP|V1", "--wait", 0)
    assert (status, "yet to do it: the bridge." in said) == (1, True)
    pattern = f"{cluster.store.prefix}bridge:[pv]*"
    assert cluster.store.client.keys(pattern)
    start_bridge(cluster)
    wait_for(lambda: not cluster.store.client.keys(pattern))
