"""The ward and bed in an Encounter's list of locations."""

import re
from collections.abc import Sequence

from bridge.fhir.entries import Entries, Entry
from bridge.fhir.resources import Concept, Encounter, Location, Placement
from chart.errors import ParseIssue

_WARD, _ROOM, _BED = "ward", "room", "bed"
_KINDS = {"wa": _WARD, "ward": _WARD, "unit": _WARD, "ro": _ROOM, "room": _ROOM}
_KINDS |= {"bd": _BED, "bed": _BED}
_ORGANISATION = re.compile(
    r"\b(hospital|group|cent(er|re)|campus|health\w*|system|trust|infirmary|service area"
    r"|building|tower|pavilion)\b",
    re.IGNORECASE,
)
_UNIT = re.compile(r"\b(\w?[ic]cu|ed|emergency|ward|unit|\d+ ?[nsew]\w*)\b", re.IGNORECASE)
_ROOM_OR_BED = re.compile(r"\d+(-\w+)?|\d{3,}\w|(room|rm|bay|bed)\b.*", re.IGNORECASE)
_SPLIT_TEXT = ParseIssue(
    "noted", "location_text", "a location was split at its commas: see feed.location_parts"
)


def whereabouts(
    entries: Entries,
    entry: Entry,
    encounter: Encounter,
    parts: Sequence[str],
    issues: list[ParseIssue],
) -> tuple[str | None, str | None, str | None]:
    """The ward, the bed, and the time at which the patient got there.

    `parts` says what each part of a text such as "General, Main, 5W, 512, B" is.
    """
    reached = [p for p in encounter.location if p.status not in ("planned", "reserved")]
    current = [p for p in reached if p.status != "completed" and not (p.period and p.period.end)]
    names: dict[str | None, str] = {}
    since: dict[str | None, str] = {}
    untyped = []
    placements = sorted(current or reached[-1:], key=_start)
    for position, placement in enumerate(placements):
        own = _names(entries, entry, placement)
        names |= own
        for kind in own:
            since[kind] = _start(placement)
        if name := own.get(None):
            # Epic gives no kind for a department, and lists it before the place that it is in.
            is_unit = not _ORGANISATION.search(name) or bool(_UNIT.search(name))
            rank = is_unit, placement.status == "active", _start(placement), -position
            untyped.append((rank, name))
    for kind in (_ROOM, _BED):  # one that was taken before the move to this ward is in the last
        if "" < since.get(kind, "") < since.get(_WARD, since.get(None, "")):
            del names[kind]
    if untyped and _WARD not in names:
        names = _split(max(untyped)[1], parts, issues) | names
    elif _WARD not in names and "," in (whole := names.get(_BED) or names.get(_ROOM) or ""):
        names = _split(whole, parts, issues)
    room, bed = names.get(_ROOM), names.get(_BED)
    if room and bed:
        bed = bed.removeprefix(f"{room} /").strip()
        bed = bed if re.match(rf"{re.escape(room)}\W", bed) else f"{room}-{bed}"
    return names.get(_WARD), bed or room, max(map(_start, placements), default="") or None


def _start(placement: Placement) -> str:
    return (placement.period and placement.period.start) or ""


def _split(text: str, kinds: Sequence[str], issues: list[ParseIssue]) -> dict[str | None, str]:
    separator = r",|\^| - |/" if kinds else r",|\^"
    parts = [part.strip() for part in re.split(separator, text, maxsplit=8)]
    if not kinds and len(parts) > 1:
        # Cerner writes facility, building, unit, room and bed, as far as they are known.
        is_large = [bool(_ORGANISATION.search(part)) and not _UNIT.search(part) for part in parts]
        rooms = (at for at, part in enumerate(parts) if at and _ROOM_OR_BED.fullmatch(part))
        usual = 2 if is_large == [True, False] else 3
        room = 3 if len(parts) == 5 else next((at for at in rooms if not is_large[at - 1]), usual)
        kinds = [""] * (room - 1) + [_WARD, _ROOM, _BED]
        if room <= len(parts):
            issues.append(_SPLIT_TEXT)
    found: dict[str | None, str] = {k: part for k, part in zip(kinds, parts, strict=False) if part}
    return found if _WARD in found else {_WARD: text}


def _names(entries: Entries, entry: Entry, placement: Placement) -> dict[str | None, str]:
    """A place's name and those of the places that it is part of, by their kinds."""
    names: dict[str | None, str] = {}
    reference, concept = placement.location, placement.physical_type
    for _ in (_BED, _ROOM, _WARD):
        if reference is None:
            break
        found = entries.find(reference, entry)
        place = found.content if found and isinstance(found.content, Location) else Location()
        known = reference.identifier.value if reference.identifier else None
        name = (
            reference.display or place.name or known or (reference.reference or "").split("/")[-1]
        )
        if name:
            names.setdefault(_kind(concept or place.physical_type), name[:1000])
        reference, concept = place.part_of, None
    return names


def _kind(concept: Concept | None) -> str | None:
    texts = [text.lower() for text in concept.texts] if concept else []
    return next((_KINDS[text] for text in texts if text in _KINDS), "other" if texts else None)
