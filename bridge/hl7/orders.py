"""An order's segments, and what they say of all its results: specimen, site and time."""

from dataclasses import dataclass, field
from functools import lru_cache

from bridge.hl7.message import ABSENT, Segment, components, first, text_of
from chart import terminology as terms
from chart.meaning import Context
from chart.reading import BLOOD_GAS, VITAL_SIGNS, Interpreter
from chart.terminology import Coding

CANCELLED = frozenset({"CA", "CR", "OC"})  # order controls
_ENDED = CANCELLED | {"DC", "DR", "OD", "HD", "OH", "HR", "RP", "RU", "RQ", "ER", "CM"}
_LABORATORY_SECTIONS = frozenset({"BG", "CH", "HM", "LAB"})
_NOT_A_PATIENT = frozenset("CQ")  # the roles of a calibrator and of a control


@dataclass(slots=True)
class Order:
    """An OBR segment, with the ORC, SPM and numbered OBX segments that belong to it."""

    orc: Segment
    obr: Segment
    spm: Segment
    results: list[tuple[int, Segment]] = field(default_factory=list)
    tq1: Segment = field(default_factory=lambda: ABSENT)

    @property
    def filler(self) -> str:
        """The number under which its results come."""
        obr, orc = self.obr, self.orc
        return (first(obr[3]) or first(orc[3]) or first(obr[2]) or first(orc[2]))[:100]

    @property
    def states(self) -> set[str]:
        """Its order control and its order status."""
        return {first(self.orc[1]).upper(), first(self.orc[5]).upper()}

    @property
    def is_cancelled(self) -> bool:
        return first(self.orc[1]).upper() in CANCELLED or first(self.orc[5]).upper() in CANCELLED

    @property
    def has_ended(self) -> bool:
        """Whether it was cancelled, discontinued, held, replaced or completed."""
        return not _ENDED.isdisjoint(self.states)


def inherit_from_headings(order: Order, interpreter: Interpreter) -> dict[int, frozenset[str]]:
    """Give each result the time and body site of its heading, where it has none of its own.

    Returns the variables that its headings rule out, by the result's number.
    A heading has no value, and its OBX-4 begins those of its results: 1.2.0 heads 1.2.1.4.
    """
    elsewhere: dict[int, frozenset[str]] = {}
    headings = [
        obx
        for _, obx in order.results
        if obx[4]
        and not obx[5]
        and (obx[14] or obx[20] or interpreter.elsewhere(read_codings(obx[3])))
    ]
    if not headings:
        return elsewhere
    by_path = {_path(obx): obx for obx in reversed(headings)}
    listed = set(map(id, headings))
    for number, obx in order.results:
        path = _path(obx)
        if id(obx) in listed:
            by_path[path] = obx  # a heading that repeats holds for what follows it
            continue
        for depth in range(len(path) - 1, 0, -1):
            if heading := by_path.get(path[:depth]):
                obx[14], obx[20] = obx[14] or heading[14], obx[20] or heading[20]
                if names := interpreter.elsewhere(read_codings(heading[3])):
                    elsewhere[number] = names.union(elsewhere.get(number, ()))
    return elsewhere


def _path(obx: Segment) -> tuple[str, ...]:
    parts = first(obx[4]).split(".", 8)
    while len(parts) > 1 and parts[-1] == "0":
        parts.pop()
    return tuple(parts)


def context_of(order: Order, interpreter: Interpreter) -> Context:
    specimen = specimen_of(order, interpreter)
    names = interpreter.names(tuple([read_codings(obx[3]) for _, obx in order.results]))
    laboratory = names.isdisjoint(VITAL_SIGNS) and bool(
        (specimen and interpreter.specimen(specimen) != "unknown")
        or names & BLOOD_GAS
        or first(order.obr[24]) in _LABORATORY_SECTIONS
        or first(order.obr[4]) in terms.BLOOD_GAS_PANELS
    )
    title = read_codings(order.obr[4])
    panel, elsewhere = interpreter.named_specimen(title), interpreter.elsewhere(title)
    return Context(laboratory, specimen, panel=panel, elsewhere=elsewhere)


def specimen_of(order: Order, interpreter: Interpreter) -> tuple[str, ...]:
    """The codes and names of an order's specimen, and of its source where that says more."""
    kind, source, role = order.spm[4], order.spm[8], order.spm[11]
    if order.obr[15] and not kind:
        # Its parts are a coded type, additives, free text, a site, two more, and a role.
        parts = [part.replace("&", "^") for part in components(order.obr[15], 7)]
        plain = "&" not in order.obr[15]  # many senders write it as one coded value
        kind, source, role = "^".join(parts[:2]) if plain else parts[0], parts[3], parts[6]
        kind = kind.strip("^") or parts[2]
    if role and first(role).upper() in _NOT_A_PATIENT:
        return ("control",)
    if not kind:
        for _, obx in order.results:
            if _asks_for_specimen(obx[3]):
                kind = obx[5]
                break
    if source and interpreter.specimen(coded_texts(source)) != "unknown":
        return coded_texts(kind) + coded_texts(source)
    return coded_texts(kind)


@lru_cache(maxsize=8192)
def _asks_for_specimen(field: str) -> bool:
    return any(terms.answer_key(text) in terms.SPECIMEN_QUESTIONS for text in coded_texts(field))


@lru_cache(maxsize=1024)
def coded_texts(field: str) -> tuple[str, ...]:
    """The codes and names in a coded field."""
    parts = components(field, 9)
    return tuple(text for at in (0, 1, 3, 4, 8) if (text := text_of(parts[at])))


@lru_cache(maxsize=8192)
def read_codings(field: str) -> tuple[Coding, ...]:
    parts = [text_of(part) for part in components(field, 6)]
    codings = tuple(Coding(parts[at], parts[at + 2], parts[at + 1]) for at in (0, 3) if parts[at])
    return codings or ((Coding(parts[1], "", parts[1]),) if parts[1] else ())


@lru_cache(maxsize=1024)
def read_units(field: str) -> tuple[str, ...]:
    code, name, system, other_code = map(text_of, components(field, 4))
    if code.endswith("10") and name[:1].isdigit():  # 10^9/L, sent without escaping its caret
        return (f"{code}^{name}{system if system.isdigit() else ''}",)
    return tuple(unit for unit in (code, other_code, name) if unit)
