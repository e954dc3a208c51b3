"""Compares what workers stored and published with an undisturbed run of the same messages."""

from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from msgspec.structs import replace

from stream.store.format import encode
from tests.support.patients import as_event, run_engine


def distinct_alerts(cluster):
    """By encounter, in sequence, without the repeats that a consumer drops by id."""
    by_encounter = defaultdict(list)
    for alert in {alert["id"]: alert for alert in cluster.read("alerts")}.values():
        by_encounter[alert["encounter_id"]].append(alert)
    return {
        name: sorted(found, key=lambda a: a["sequence"]) for name, found in by_encounter.items()
    }


def assert_undisturbed(cluster, messages, reordered=()):
    """Each event is stored once and final risks agree; so do alerts, unless `reordered`."""
    cluster.wait_until_scored(600)
    _, alerts, encounters = run_engine(messages)
    assert alerts, "the messages must raise alerts for this comparison to mean anything"
    sent = defaultdict(list)
    for message in messages:
        sent[message["encounter_id"]].append(encode(as_event(message)))
    published = distinct_alerts(cluster)
    for name, events in sent.items():
        arrange = Counter if name in reordered else list
        _, state, entries, _ = cluster.store.load([name])[name]
        stored = [event for entry in entries for event in entry.events]
        assert all(event.received_ms for event in stored)
        assert arrange(encode(replace(e, received_ms=None)) for e in stored) == arrange(events)
        assert state.risk == pytest.approx(encounters[name].state.risk, rel=1e-3)
        out = published.get(name, [])
        assert [alert["sequence"] for alert in out] == list(range(1, state.alert_count + 1))
        for earlier, later in pairwise(out):
            assert (later["kind"] == "raised") == (earlier["kind"] == "cleared")
    comparable = [out for name, out in published.items() if name not in reordered]
    expected = {alert.id for alert in alerts if alert.encounter_id not in reordered}
    sent_out = {alert["id"]: alert for out in comparable for alert in out}
    extra = [alert for each, alert in sent_out.items() if each not in expected]
    missing = [alert for alert in alerts if alert.id in expected and alert.id not in sent_out]
    assert extra + missing == [], f"{len(extra)} extra, then missing: {extra[:4] + missing[:4]}"
    return sum(map(len, published.values()))
