"""Whom the PID, PV1 and MRG segments name."""

from collections.abc import Mapping
from functools import lru_cache

from bridge.facts import Id, Subject
from bridge.hl7.message import ABSENT, Segment, components, first, text_of
from bridge.site import Sender, class_in_ward
from bridge.times import parse_birth
from chart.events import Sex

RECORD_NUMBERS = frozenset({"MR", "MRN"})
# These must not reach Kafka, and are too often filled with a placeholder to link records by.
PRIVATE_NUMBERS = frozenset({"SS", "SSN", "USSSA", "DL", "PPN"})
MAX_IDS = 16

_SEXES: dict[str, Sex] = {"F": "female", "M": "male", "O": "other", "A": "other", "X": "other"}


@lru_cache(maxsize=16384)  # a patient's messages repeat their ids
def read_ids(field: str, sender: Sender) -> tuple[Id, ...]:
    """The ids in a CX field, medical record numbers first."""
    ids: list[Id] = []
    records = 0
    for repetition in field.split("~")[:MAX_IDS]:
        number, _, _, authority, kind = f"{repetition}^^^^".split("^", 5)[:5]
        namespace, _, universal = authority.partition("&")
        number, namespace, kind = text_of(number), text_of(namespace), kind.strip().upper()
        if not number or kind in PRIVATE_NUMBERS or namespace in PRIVATE_NUMBERS:
            continue
        found = sender.identify(number, namespace, universal and first(universal))
        if kind in RECORD_NUMBERS:
            ids.insert(records, found)
            records += 1
        else:
            ids.append(found)
    return tuple(ids)


@lru_cache(maxsize=4096)
def _component(field: str, number: int) -> str:
    return first(components(field, number)[-1])


def read_subject(segments: Mapping[str, Segment], sender: Sender, facility: str) -> Subject:
    """`segments` are those of one patient and visit, by name."""
    pid, pv1 = segments.get("PID", ABSENT), segments.get("PV1", ABSENT)
    ward, room, bed, patient_class = [
        _component(segments.get(name, ABSENT)[field], part)
        for name, field, part in sender.positions
    ]
    return Subject(
        read_ids(pid[3], sender) or read_ids(pid[2], sender),
        read_ids(pv1[19], sender)[:1],
        next(iter(read_ids(pid[18], sender)), None),
        parse_birth(pid[7].strip()),
        _SEXES.get(pid[8].strip()[:1].upper()),
        class_in_ward(sender.patient_class((patient_class,)), ward),
        ward or None,
        f"{room}-{bed}" if room and bed else room or bed or None,
        facility,
    )
