"""The hospital's own numbers for a patient and a visit, from the names that alerts carry."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bridge.facts import Id

OID = re.compile(r"[0-2](\.\d+)+")
_URI = re.compile(r"[a-z][a-z0-9+.-]*:\S+")
_VISITLESS = re.compile(r".+@\d{8}T\d{4}")


class KnownIds(NamedTuple):
    """Those under which the bridge has met them, the most trusted first."""

    patient: Sequence[Id] = ()
    visit: Sequence[Id] = ()
    account: Id | None = None


def names_a_visit(encounter_id: str) -> bool:
    """False for the name that the bridge makes up for results that came with no visit."""
    return not _VISITLESS.fullmatch(encounter_id)


def id_in(name: str) -> Id:
    """Undoes the bridge's naming: `authority|number`, or a bare number."""
    authority, _, number = name.partition("|")
    if not number:
        return Id(name)
    is_universal = OID.fullmatch(authority) or _URI.fullmatch(authority)
    return Id(number, universal=authority) if is_universal else Id(number, authority)
