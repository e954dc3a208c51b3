"""From sending an event to receiving its alert: at a steady rate, and beside an odd patient."""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from benchmarks.live.probing import page_delays, percentiles
from benchmarks.live.rig import Rig, load
from benchmarks.live.seeding import seed
from benchmarks.live.workload import Stay, as_message, hourly_rows
from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS, now_ms, to_datetime
from chart.events import CareSetting, Detail
from stream.runtime.message import Message
from tests.support.cluster import Cluster
from tests.support.monitors import measured, monitor

_WARM_SECONDS = 10  # the broker's compiler needs it
_PROBES_A_SECOND = 50
_ODD_AT, _WATCHED_SECONDS = 0.3, 2.3


def latency(rig: Rig, stays: Sequence[Stay], rate: int = 2000, seconds: int = 20) -> dict:
    with rig.cluster() as cluster:
        cluster.start_worker()
        topic, total = cluster.settings.topic("vitals"), _WARM_SECONDS + seconds
        rows = islice(hourly_rows(stays, 5000), rate * total)
        timetable = [(number / rate, as_message(topic, row)) for number, row in enumerate(rows)]
        delays = page_delays(cluster, timetable, np.arange(0, total, 0.05))
    return {"events_per_s": rate} | percentiles(delays[20 * _WARM_SECONDS :])


def odd_patients(rig: Rig, setting: CareSetting) -> Iterator[dict]:
    """Each case's messages are sent at once. Other patients are timed for the two seconds after."""
    with rig.cluster() as cluster:
        seed(rig, cluster, ["long A", "long B"], 60, setting)
        cluster.start_worker()
        probes = np.arange(0, _WATCHED_SECONDS, 1 / _PROBES_A_SECOND)
        page_delays(cluster, [], np.arange(0, _WARM_SECONDS / 2, 1 / _PROBES_A_SECOND))
        for case, messages in _cases(cluster, setting):
            cluster.wait_until_scored()
            delays = page_delays(cluster, [(_ODD_AT, message) for message in messages], probes)
            yield {"case": case, "setting": setting} | percentiles(delays)


def _cases(cluster: Cluster, setting: CareSetting) -> Iterator[tuple[str, list[Message]]]:
    noise, now, topic = random.Random(0), now_ms(), cluster.settings.topic

    def sent(events: Sequence, to: str = "vitals") -> list[Message]:
        return [as_message(topic(to), event) for event in events]

    def merge(source: str, into: str) -> Message:
        body = {"encounter_id": source, "time": to_datetime(now).isoformat(), "action": "merge"}
        return Message(
            topic("encounters"), source.encode(), json.dumps(body | {"into": into}).encode()
        )

    yield "nobody odd", []
    rows = monitor("reversed", range(now, now - 697 * HOUR_MS, -HOUR_MS), noise)
    rows[0].setting = setting
    yield "697 hourly messages, newest first", sent(rows)
    yield "a reload of 60 days", sent(monitor("long A", [now], noise))
    labs = [
        measured("long A", now - 29 * DAY_MS + n * MINUTE_MS, {"Lactate": noise.uniform(0.6, 2)})
        for n in range(100)
    ]
    yield "100 labs 29 days late", sent(labs, "labs")
    (length,) = cluster.store.history_lengths(["long A"])
    (entries,) = cluster.store.history({"long A": range(length - 40_000, length)})
    times = [event.time_ms for entry in entries for event in entry.events]
    for name, chosen in {
        "of 28 days": noise.sample(times, 2000),
        "of the last": times[-2200:-200],
    }.items():
        fixes = [measured("long A", time_ms, {"HR": noise.gauss(78, 4)}) for time_ms in chosen]
        for fix in fixes:
            fix.details = [Detail(status="corrected")]
        yield f"2,000 corrections {name}", sent(fixes)
    yield "a merge of two stays of 60 days", [merge("long A", "long B")]
    for count in (100, 400):
        ids = [f"chain {count} {number}" for number in range(count + 1)]
        rows = [monitor(each, [now - n * HOUR_MS], noise)[0] for n, each in enumerate(ids[::-1])]
        for row in rows:
            row.setting = setting
        load(cluster, rows)
        yield f"a chain of {count} merges", [merge(*pair) for pair in pairwise(ids)]
