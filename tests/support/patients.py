"""Simulated patients as messages, and the same messages through an engine with no servers."""

import json
from functools import cache

from chart.clock import HOUR_MS, now_ms, to_datetime
from chart.events import AdtEvent
from chart.messages import decode_adt_event, decode_measurements
from chart.variables import VARIABLES
from stream.demo.simulation import simulate_ward, simulated_patients
from stream.engine.loading import open_engine

START_MS = (now_ms() // HOUR_MS - 100) * HOUR_MS
WELL = {"HR": 74, "Temp": 36.8, "Resp": 15, "SBP": 124, "DBP": 72, "O2Sat": 98}
SEPTIC = {"HR": 132, "Temp": 39.6, "Resp": 32, "SBP": 84, "DBP": 45, "O2Sat": 90}


def ms(hour):
    return START_MS + round(hour * HOUR_MS)


def at(hour):
    return to_datetime(ms(hour)).isoformat()


def vitals(encounter_id, hour, values, **fields):
    observations = [{"code": code, "value": value} for code, value in values.items()]
    return {"encounter_id": encounter_id, "time": at(hour), "observations": observations, **fields}


def movement(encounter_id, hour, action, **fields):
    return {"encounter_id": encounter_id, "time": at(hour), "action": action, **fields}


def as_message(event):
    message = {"encounter_id": event.encounter_id, "time": to_datetime(event.time_ms).isoformat()}
    if isinstance(event, AdtEvent):
        return message | {"action": event.action, "age": event.age, "ward": event.ward}
    pairs = zip(event.variables, event.values, strict=True)
    return message | {"observations": [{"code": VARIABLES[v].name, "value": x} for v, x in pairs]}


def ward_messages(beds=24, hours=36, seed=0):
    """Observations only, so that one topic carries them and each encounter keeps its order."""
    arrivals = simulate_ward(simulated_patients(beds), START_MS, hours, seed)
    return [as_message(event) for _, event in arrivals if not isinstance(event, AdtEvent)]


def as_event(message):
    """A message may say at which hour it was `received`, which Kafka would say for it."""
    if not isinstance(message, dict):
        return message
    decode = decode_adt_event if "action" in message else decode_measurements
    event, problems = decode(json.dumps(message).encode())
    assert not problems
    if "received" in message:
        event.received_ms = ms(message["received"])
    return event


@cache
def shared_engine():
    return open_engine(device="cpu")


def run_engine(messages, batch=10_000, engine=None):
    """The risk after each message, the alerts, and the encounters."""
    engine = engine or shared_engine()
    engine.scorer.reset()
    events, encounters, risks, alerts = [*map(as_event, messages)], {}, [], []
    for start in range(0, len(events), batch):
        outcome = engine.process(events[start : start + batch], encounters)
        risks += outcome.risks
        alerts += outcome.alerts
    return risks, alerts, encounters
