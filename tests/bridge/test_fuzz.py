"""Damaged input is converted or refused: it never crashes, and never reaches the worker damaged."""

import copy
import io
import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.fhir.outcomes import operation_outcome
from bridge.hl7.ack import acknowledge
from bridge.hl7.message import split_messages
from bridge.hl7.mllp import Framer
from chart.errors import UnusableError
from tests.bridge.feeds import (
    HR,
    LACTATE,
    Feed,
    administration,
    adt,
    at,
    bundle,
    concept,
    encounter,
    iso,
    observation,
    obx,
    orm,
    oru,
    ras,
    record,
    rxa,
)
from tests.support.patients import as_event

ROUNDS = int(os.environ.get("SEPSIS_FUZZ_ROUNDS", 4000))

MESSAGES = [
    oru(obx(HR, 80, "/min"), obx(LACTATE, "<^2", "mmol/L", "P", kind="SN"), "SPM|1|||BLDA"),
    oru(obx("85354-9^^LN", "120/80", status="C"), obx("67775-7^^LN", "A^Alert"), visit=""),
    oru(*(obx(f"{code}^^LN", 4) for code in ("9267-6", "9268-4", "9270-0")), patient="P2^^^HOSP"),
    ras(rxa("1^Cefepime"), rxa("2^Dopamine", "0900", "0930", "5", "ug/kg/min", f21="U")),
    ras(rxa("3^Saline", amount="500", unit="mL"), rxa("1^Cefepime", status="RE")),
    orm("4^Urine culture", f7=at("0900")),
    orm("5^Comfort care", "TQ1|||||||202603100900|202603101000"),
    orm("", control="DC"),
    *(
        adt(
            event,
            "1100",
            f"MRG|P{n % 3}^^^HOSP||||V{n % 2}^^^HOSP",
            visit=visit,
            setting="IEO"[n % 3],
        )
        for n, event in enumerate(
            ["A01", "A02", "A03", "A04", "A06", "A08", "A11", "A13", "A31", "A40", "A42", "A45"]
        )
        for visit in ("V1^^^HOSP", "V2", "")
    ),
]
PIECES = [
    *"|^~\\&\r\n\x0b\x1c\x00/<-+.0 9PV",
    *("\\X", "\\Xff\\", '""', "MSH|", "\rPID|||", "\rOBR|", "1e99", "é", "٣", "x" * 300),
    *("00010101", "99991231235959-2359", "+9999", "202610250130", "18500101+2359"),
]
PLACE = {
    "location": {"reference": "#l"},
    "physicalType": concept("wa"),
    "period": {"start": iso("0900")},
}
RESOURCES = bundle(
    {
        "fullUrl": "https://ehr.example/Patient/p1",
        "resource": {
            "resourceType": "Patient",
            "birthDate": "1950",
            "identifier": [{"system": "urn:oid:1.2", "value": "P1", "type": concept("MR")}],
            "link": [{"type": "replaces", "other": {"reference": "Patient/p2"}}],
        },
    },
    encounter(setting="EMER", status="finished", end="0900", partOf={"reference": "Encounter/e2"}),
    encounter(
        "e2", location=[PLACE], contained=[{"resourceType": "Location", "id": "l", "name": "W"}]
    ),
    observation(id="o1", component=[{"code": concept("9267-6"), "valueInteger": 3}]),
    observation(id="o2", resourceType="DiagnosticReport", result=[{"reference": "Observation/o1"}]),
    administration(
        "Dopamine",
        medicationReference={"reference": "#m"},
        contained=[record("Medication", "m", ingredient=[{"itemReference": {"reference": "#m"}}])],
        dosage={
            "rateRatio": {
                "numerator": {"value": 5, "code": "ug/kg"},
                "denominator": {"value": 1, "code": "min"},
            }
        },
        effectivePeriod={"start": iso("0900"), "end": iso("1000")},
    ),
    record("ServiceRequest", status="active", code=concept("600-7"), authoredOn=iso("0900")),
    record(
        "Specimen",
        request=[{"reference": "ServiceRequest/r1"}],
        collection={"collectedDateTime": iso("1000")},
    ),
    record("Flag", status="inactive", code=concept("133918004"), period={"start": iso("0900")}),
    {"request": {"method": "DELETE", "url": "Observation/o1"}},
)
ODD_VALUES = [
    *(None, True, -1, 1e308, 10**30, [], {}, [None], [{}], "", " ", "#", "x" * 3000, "\0"),
    *("entered-in-error", "amended", "finished", "replaced-by", "Bundle", "Patient", "Encounter"),
    *(
        "Patient/p1",
        "Encounter/e1",
        "Patient?identifier=|",
        "0000-00-00",
        "8999-12-31T24:00:00-23:59",
    ),
]


def damage_text(text, chance):
    for _ in range(chance.randint(0, 4)):
        start = chance.randrange(len(text))
        text = (
            text[:start] + chance.choice(PIECES) + text[start + chance.choice((0, 0, 1, 3, 19)) :]
        )
    return text


def damage_tree(tree, chance):
    tree = copy.deepcopy(tree)
    for _ in range(chance.randint(1, 4)):
        node = tree
        while node:
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if node is not tree and (
                not isinstance(node[key], dict | list) or chance.random() < 0.15
            ):
                node[key] = copy.deepcopy(chance.choice(ODD_VALUES))
                break
            node = node[key] if isinstance(node[key], dict | list) else None
    return tree


@pytest.mark.parametrize("kind", ["hl7", "fhir"])
def test_damaged_messages_give_only_events_that_the_worker_takes(kind):
    chance, events = random.Random(kind), 0
    for _ in range(ROUNDS // 20):
        feed = Feed(time_zone=chance.choice(["Europe/London", None]))
        for _ in range(20):
            if kind == "fhir":
                feed.send(damage_tree(RESOURCES, chance), method=chance.choice(["", "PUT"]))
                continue
            raw = damage_text(chance.choice(MESSAGES), chance).encode(
                chance.choice(["utf-8", "cp864"]), "replace"
            )
            try:
                feed.send(raw)
            except UnusableError as error:
                assert "Nightingale" not in str(error)  # noqa: PT017
            answer = acknowledge(raw, "AE", feed.issues[-2:])
            assert answer.split(b"\r")[1].startswith(b"MSA|AE|")
            assert b"\x1c" not in answer
        json.dumps(operation_outcome(feed.issues))
        events += len([as_event(event) for event in feed.events])
    assert events > ROUNDS / 4


@given(st.data(), st.lists(st.sampled_from(MESSAGES), max_size=4), st.binary(max_size=6))
def test_frames_do_not_depend_on_how_the_stream_is_cut(data, messages, padding):
    padding = padding.replace(b"\x0b", b"")
    stream = b"".join(padding + b"\x0b" + message.encode() + b"\x1c\r" for message in messages)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=8)))
    framer, spans = Framer(10_000), zip([0, *cuts], [*cuts, None], strict=True)
    frames = [frame for start, end in spans for frame in framer.feed(stream[start:end])]
    assert [frame.content.decode() for frame in frames] == messages


def test_a_long_file_splits_into_the_messages_that_it_holds():
    messages = [message.encode() for message in MESSAGES] * 300
    assert [raw.strip() for raw in split_messages(io.BytesIO(b"\r\n".join(messages)))] == messages
