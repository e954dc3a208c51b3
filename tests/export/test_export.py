"""A live run on real Kafka and Redis, exported and replayed."""

import json
import stat
from contextlib import nullcontext
from random import Random

import pytest

from alerts.answers import Choice, encode_answer
from alerts.record import decode_alert, encode_alert
from chart.clock import now_ms, to_datetime
from chart.errors import UnusableError
from cohort import read_cohort
from replay.runner import replay
from stream.export.writing import export
from stream.store.answers import AnswerStore
from stream.store.redis import RedisStore
from stream.worker.processor import BatchProcessor
from tests.support.patients import SEPTIC, WELL, as_event, movement, shared_engine, vitals

HOUR = 99.5  # a little before the present
ILL = SEPTIC | {"Lactate": 5.5}


def results(encounter_id, hour, values, status="final", **fields):
    message = vitals(encounter_id, hour, values, **fields)
    for seen in message["observations"]:
        seen |= {"id": f"{encounter_id} {hour} {seen['code']}", "status": status}
    return message


def run_export(cluster, out, *shadows):
    return export(cluster.settings, out, shadows, lambda *_: nullcontext(lambda _: None))[0]


def store_live(store, *messages):
    events = [as_event(message | {"received": HOUR}) for message in messages]
    BatchProcessor(shared_engine(), store).process(events)


def decisions(lines):
    """All but the risk, whose last digits depend on the batch, and what follows from that."""
    skipped = ("emitted_at", "risk", "contributors", "summary")
    return sorted(json.dumps({k: v for k, v in a.items() if k not in skipped}) for a in lines)


def test_a_live_run_exported_and_replayed_gives_the_same_alerts(cluster, tmp_path):
    policy, out, report = tmp_path / "policy.toml", tmp_path / "export", tmp_path / "report"
    policy.write_text('[wards.PACU]\nsilent = true\n[wards.MICU]\nsetting = "icu"\n')
    cluster.start_worker(SEPSIS_POLICY=str(policy))

    def live(*messages):
        topics = ("encounters" if "action" in message else "vitals" for message in messages)
        cluster.send_all(list(zip(topics, messages, strict=True)))
        cluster.wait_until_scored()
        assert cluster.start("-m", "stream.export", "--out", out).popen.wait(120) == 0

    names = ("corrected", "retracted", "moved", "silent", "ED", "dismissed", "treated", "well")
    care = vitals("treated", HOUR - 1, {"BloodCulture": 1, "Antibiotic": 1})
    care["observations"][1]["text"] = "ceftriaxone"
    live(
        *(movement(name, HOUR - 2, "admit", age=70, ward="7B") for name in names),
        *(results(name, HOUR, ILL) for name in ("corrected", "retracted", "moved", "dismissed")),
        vitals("silent", HOUR, ILL, ward="PACU"),
        vitals("ED", HOUR, ILL, ward="Emergency", setting="emergency"),
        vitals("well", HOUR, WELL),
        care,
        vitals("treated", HOUR, WELL | {"HR": 125, "Temp": 39.4, "Resp": 28, "Lactate": 2.6}),
    )
    page = next(a for a in cluster.read("alerts") if a["encounter_id"] == "dismissed")
    answer = Choice(action="not_sepsis", reason="Pancreatitis").answer(
        "a1", page["episode_id"], "dismissed", page["sequence"], "RN", to_datetime(now_ms())
    )
    AnswerStore(cluster.settings).keep([answer])
    cluster.send("actions", [json.loads(encode_answer(answer))])
    live(
        results("corrected", HOUR, WELL | {"Lactate": 1}, "corrected"),
        results("retracted", HOUR, ILL, "retracted"),
        movement("moved", HOUR + 0.1, "update", ward="MICU"),
        movement("silent", HOUR + 0.1, "update", ward="7B"),
        movement("ED", HOUR + 0.2, "merge", into="well"),
    )
    live(
        vitals("moved", HOUR + 0.3, ILL | {"Platelets": 30}),
        movement("well", HOUR + 0.4, "discharge"),
    )

    command = cluster.start("-m", "replay.run", out, "--policy", policy, "--out", report)
    assert command.popen.wait(180) == 0, command.log
    published = cluster.read("alerts")
    replayed = [*map(json.loads, (report / "alerts.jsonl").read_text().splitlines())]
    assert decisions(replayed) == decisions(published)
    risks = {alert["id"]: alert["risk"] or 0 for alert in published}
    assert {a["id"]: a["risk"] or 0 for a in replayed} == pytest.approx(risks, rel=1e-4)
    assert {"retracted", "not_sepsis", "discharged"} <= {alert["reason"] for alert in published}
    held = map(decode_alert, (report / "held.jsonl").read_text().splitlines())
    assert {alert.held for alert in held} == {"silent_ward", "treated"}

    review = json.loads((report / "summary.json").read_text())["review"]
    assert review["reproduced"] == review["decisions"] == review["replayed_decisions"]
    assert (review["answered"], review["not_sepsis"]["episodes"]) == (1, 1)
    assert stat.S_IMODE(out.stat().st_mode) == 0o700


def random_stay(random, name):
    """Three ids that may merge, with late and amended results, care, moves and discharges."""
    ids, sent = [f"{name}-{number}" for number in range(3)], []
    for step in range(40):
        own, hour, kind = (
            random.choice(ids),
            step / 2 - random.choice([0, 0, 0, 3]),
            random.random(),
        )
        if kind < 0.55 or not sent:
            values = random.choice([WELL, WELL, ILL, {"Lactate": random.uniform(1, 6)}])
            sent.append(random.choice([vitals, results])(own, hour, values))
            message = sent[-1]
        elif kind < 0.7:
            message, status = dict(random.choice(sent)), random.choice(["corrected", "retracted"])
            changes = [{"value": WELL.get(seen["code"], 1)} for seen in message["observations"]]
            message["observations"] = [
                seen | {"status": status} | (change if status == "corrected" else {})
                for seen, change in zip(message["observations"], changes, strict=True)
            ]
        elif kind < 0.8:
            care = [{"Antibiotic": 1, "BloodCulture": 1}, {"ComfortCare": random.choice([0, 1])}]
            message = vitals(own, hour, random.choice(care))
        elif kind < 0.95:
            action = random.choice(["admit", "update", "update", "discharge", "reopen"])
            setting = random.choice(["emergency", "ward", "icu"])
            message = movement(own, hour, action, ward=setting, setting=setting, age=70)
        else:
            message = movement(own, hour, "merge", into=random.choice(sorted({*ids} - {own})))
        yield as_event(message | {"received": step / 2 + random.choice([0, 0, -0.6])})


def test_random_stays_give_the_same_decisions_however_the_exports_fall(cluster, tmp_path):
    random, live = Random(0), []
    stays = [[*random_stay(random, number)] for number in range(30)]
    shared_engine().scorer.reset()
    processor = BatchProcessor(shared_engine(), cluster.store)
    for start in range(0, 40, 10):
        live += processor.process([e for own in stays for e in own[start : start + 10]])[0].alerts
        run_export(cluster, tmp_path / "export")
    replayed = replay(read_cohort(tmp_path / "export"), shared_engine())
    lines = [*replayed.alerts["json"], *replayed.held["json"]]
    assert {"merged", "retracted", "discharged"} <= {alert.reason for alert in live}
    assert decisions(map(json.loads, lines)) == decisions(json.loads(encode_alert(a)) for a in live)


def test_a_daily_export_adds_only_what_is_new_and_outlives_redis(cluster, tmp_path):
    out = tmp_path / "export"
    store_live(cluster.store, vitals("A", HOUR, ILL), vitals("B", HOUR, WELL))
    assert (run_export(cluster, out).events, run_export(cluster, out).events) == (2, 0)
    cluster.store.client.delete(*cluster.store.client.keys(f"{cluster.store.prefix}*:A"))
    store_live(cluster.store, vitals("B", HOUR + 0.1, WELL))
    assert run_export(cluster, out).events == 1
    assert read_cohort(out).events["stay"].to_list() == [0, 1, 1]


def test_a_run_that_fails_leaves_nothing_and_loses_nothing(cluster, tmp_path, monkeypatch):
    store_live(cluster.store, vitals("A", HOUR, ILL))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(AnswerStore, "of_episodes", lambda *_: 1 / 0)
        run_export(cluster, tmp_path / "export")
    assert run_export(cluster, tmp_path / "export").events == 1
    assert len(read_cohort(tmp_path / "export").events) == 1


def test_a_shadows_alerts_go_beside_the_live_ones(cluster, tmp_path):
    store_live(cluster.store, vitals("A", HOUR, WELL))
    with pytest.raises(UnusableError, match=r"no history under .*shadow:trial"):
        run_export(cluster, tmp_path / "export", "trial")
    shadow = RedisStore(cluster.settings.model_copy(update={"shadow": "trial"}))
    store_live(shadow, vitals("A", HOUR, ILL))
    assert run_export(cluster, tmp_path / "export", "trial").alerts == 0
    (alerts,) = (tmp_path / "export").glob("*/shadow-trial/alerts.jsonl")
    assert decode_alert(alerts.read_text()).kind == "raised"


def test_a_folder_of_something_else_is_refused(cluster, tmp_path):
    store_live(cluster.store, vitals("A", HOUR, WELL))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UnusableError, match="holds other files"):
        run_export(cluster, tmp_path)
