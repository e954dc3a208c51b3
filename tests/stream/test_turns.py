import json
import random
from collections import defaultdict

import pytest
from aiokafka import ConsumerRecord

from stream.worker.bookmarks import Bookmarks
from stream.worker.turns import TURN_RECORDS, Turns
from tests.support.patients import SEPTIC, WELL, vitals
from tests.support.verdict import assert_undisturbed
from tests.support.waiting import wait_for


def records_of(keys, topics=None):
    records, ends = [], defaultdict(int)
    for number, key in enumerate(keys):
        topic, value = topics[number] if topics else "vitals", b"{}"
        if ">" in key:
            key, into = key.split(">")
            topic, value = "encounters", json.dumps({"into": into}).encode()
        offset, ends[topic] = ends[topic], ends[topic] + 1
        fields = topic, 0, offset, number + 1, 0, key.encode(), value, None, 1, len(value), ()
        records.append(ConsumerRecord(*fields))
    return records


def keys_of(records):
    return [record.key.decode() for record in records]


def test_others_go_ahead_of_a_backlog_which_then_takes_turns():
    turns = Turns(Bookmarks({}), (), "encounters")
    records = records_of(["slow"] * 600 + ["new", "slow", "other"])
    assert keys_of(turns.of_the_quick(records[:601])) == ["new"]
    assert (turns.is_owed, turns.waiting, turns.oldest_waiting_ms) == (True, 600, 1)
    assert turns.of_the_slow() == records[:TURN_RECORDS]
    assert not turns.is_owed
    assert keys_of(turns.of_the_quick(records[601:])) == ["other"]


def test_a_new_patient_goes_ahead_of_the_beds_that_a_restart_must_load():
    beds = [f"bed {number}" for number in range(500)]
    turns = Turns(Bookmarks({}), beds, "encounters")
    assert keys_of(turns.of_the_quick(records_of([*beds, "new"]))) == ["new"]


@pytest.mark.parametrize("merge", ["slow>other", "other>slow"])
def test_a_merge_overtakes_nothing_of_either_side(merge):
    turns = Turns(Bookmarks({}), (), "encounters")
    *records, last = records_of(["slow"] * 300 + [merge, "other", "slow", "new"])
    assert turns.of_the_quick([*records, last]) == [last]
    assert [record for turn in iter(turns.of_the_slow, []) for record in turn] == records


def test_others_go_ahead_of_a_flood_of_merges_but_not_of_a_few():
    chain = records_of([f"{number}>{number + 1}" for number in range(99)] + ["new"])
    assert Turns(Bookmarks({}), (), "encounters").of_the_quick(chain) == chain[-1:]
    assert Turns(Bookmarks({}), (), "encounters").of_the_quick(chain[-9:]) == chain[-9:]


def test_nobody_waits_where_everyone_is_behind():
    records = records_of([f"bed {number}" for number in range(70)] * 300)
    assert Turns(Bookmarks({}), (), "encounters").of_the_quick(records) == records


@pytest.mark.parametrize("seed", range(12))
def test_each_record_is_stored_once_and_in_its_encounters_order_through_restarts(seed):
    noise = random.Random(seed)
    keys = noise.choices(["a", "b", *"cdefgh", "c>a"], [400, 300, *[10] * 6, 0.2], k=5000)
    records = records_of(keys, noise.choices(["vitals", "labs"], k=len(keys)))
    stored, done = dict.fromkeys(["vitals:0", "labs:0", "encounters:0"]), []
    while len(done) < len(records):
        bookmarks = Bookmarks(stored)
        turns, offsets = Turns(bookmarks, (), "encounters"), bookmarks.offsets
        unread = [r for r in records if r.offset >= (offsets[f"{r.topic}:0"] or 0)]
        while (unread or turns.has_waiting) and noise.random() > 0.1:
            if turns.is_owed or not unread:
                batch = turns.of_the_slow()
            else:
                size = noise.choice([5, 200, 1500])
                batch, unread = turns.of_the_quick(unread[:size]), unread[size:]
            half = len(batch) // 2
            for part in (batch[:half], batch[half:]):
                bookmarks.note_stored(bookmarks.after(part))
                stored, done = dict(bookmarks.stored), [*done, *part]
                if noise.random() < 0.03:
                    unread, turns = [], Turns(bookmarks, (), "")
                    break
    by_key = {"key": lambda record: record.key}
    assert sorted(done, **by_key) == sorted(records, **by_key)
    assert all(bookmark is None or bookmark.isdigit() for bookmark in stored.values())


def test_a_worker_killed_in_a_backlog_stores_each_event_once(cluster):
    messages = [vitals("slow", minute / 60, WELL) for minute in range(5000)]
    for number in range(20):
        messages.insert(250 * number + 100, vitals(f"new {number}", 0, SEPTIC))
    cluster.send("vitals", messages)
    worker = cluster.start_worker(wait=False)
    wait_for(lambda: cluster.store.states(["slow", "new 0"]), 120)
    worker.kill()
    cluster.start_worker(wait=False)
    assert_undisturbed(cluster, messages)
