"""The OBX segments of one patient, as results."""

from dataclasses import dataclass, field
from functools import lru_cache

from bridge.facts import ParsedMessage, Results, ResultVersion, Subject
from bridge.hl7.message import Message, Segment, components, first, text_of
from bridge.observations import observe, oxygen_finding, reconcile_results
from bridge.times import Clock
from chart import terminology as terms
from chart.errors import ParseIssue, UnusableError
from chart.events import Status
from chart.meaning import Context, Meaning
from chart.messages import Observation
from chart.reading import BLOOD_GAS, VITAL_SIGNS, Interpreter
from chart.terminology import Coding
from chart.variables import BY_NAME

_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("F", "P", "R", "S", "B", "V", ""), "final"),
    **dict.fromkeys(("C", "A"), "corrected"),
    **dict.fromkeys(("D", "W"), "retracted"),
}
_PRELIMINARY = frozenset("PRS")
_WITHOUT_VALUE = frozenset("XIUNO")
_UNTRUSTED_FLAGS = frozenset({"INV", "NAV", "QUES", "CAL", "TEST", "DEMO"})
_LABORATORY_SECTIONS = frozenset({"BG", "CH", "HM", "LAB"})
_NOT_A_PATIENT = frozenset("CQ")  # the roles of a calibrator and of a control
_NOT_MEASURED = frozenset({"ED", "RP", "NA", "MA"})
_CODED = frozenset({"CE", "CWE", "CNE"})
_MESSAGE_TIME = ParseIssue("noted", "message_time", "a result with no time of its own took MSH-7")


@dataclass(slots=True)
class Order:
    """An OBR segment, with the ORC, SPM and numbered OBX segments that belong to it."""

    orc: Segment
    obr: Segment
    spm: Segment
    results: list[tuple[int, Segment]] = field(default_factory=list)


def read_order(
    order: Order, subject: Subject, message: Message, clock: Clock, parsed: ParsedMessage
) -> None:
    interpreter, issues = message.sender.interpreter, parsed.issues
    context = _context(order, message)
    filler = first(order.obr[3]) or first(order.orc[3]) or first(order.obr[2])
    by_time: dict[int, Results] = {}
    for number, obx in order.results:
        own = context._replace(body_site=_texts(obx[20])) if obx[20] else context
        meaning = interpreter.meaning(_codings(obx[3]), own)
        if isinstance(meaning, ParseIssue) and obx[2] in _CODED:
            meaning = oxygen_finding(meaning, _texts(obx[5]))
        if isinstance(meaning, ParseIssue):
            lost = meaning.severity == "lost"
            issues.append(meaning._replace(where=f"OBX {number}") if lost else meaning)
            continue
        where = f"OBX {number}"
        letter = (first(obx[11]) or first(order.obr[25]).replace("A", "P")).upper()
        if objection := _objection(obx, letter):
            issues.append(objection._replace(item=str(meaning.coding), where=where))
            continue
        written = first(obx[14]) or first(order.obr[7]) or first(order.spm[17])
        if not written:
            issues.append(_MESSAGE_TIME)
        try:
            time_ms = clock.read(written or first(message.header[7]))
        except UnusableError as error:
            issues.append(ParseIssue("lost", error.reason, str(error), "", where))
            continue
        result_id, lasting = _identify(filler, meaning, first(obx[4]), time_ms)
        result = Observation(id=result_id, status=_STATUSES[letter])
        value, units = _value(obx, meaning), _units(obx[6])
        found = observe(interpreter, meaning, value, units, result, issues, where)
        if not found:
            continue
        if time_ms not in by_time:
            by_time[time_ms] = Results(subject, time_ms, [], [], where)
        by_time[time_ms].observations += found
        if result_id and lasting and letter != "R":
            version = ResultVersion("", result_id, letter in _PRELIMINARY)
            by_time[time_ms].versions.append(version)
    for results in by_time.values():
        reconcile_results(results, issues)
        if results.observations:
            parsed.facts.append(results)


def _objection(obx: Segment, letter: str) -> ParseIssue | None:
    if letter in _WITHOUT_VALUE:
        return ParseIssue("skipped", "no_result", f"status {letter} carries no new value")
    if letter not in _STATUSES:
        return ParseIssue("lost", "bad_status", "OBX-11 is not a known result status")
    if _STATUSES[letter] == "retracted":
        return None
    if obx[8] and not _UNTRUSTED_FLAGS.isdisjoint(map(first, obx[8].upper().split("~"))):
        return ParseIssue(
            "skipped", "flagged", "OBX-8 marks the value as invalid, doubtful or a test"
        )
    if obx[2] in _NOT_MEASURED:
        return ParseIssue("skipped", "bad_value", "the value is a document, a link or a waveform")
    return None


def _identify(filler: str, meaning: Meaning, sub_id: str, time_ms: int) -> tuple[str | None, bool]:
    """A result's id within its encounter, and whether it holds whatever time the result has."""
    code = meaning.coding
    repeats = BY_NAME[meaning.names[0]].bedside or code.system.lower() in terms.MDC_SYSTEMS
    if repeats and not filler:
        return None, False  # so that a deleted reading can be entered anew at the same time
    result_id = f"{filler[:100]}|{code.code[:80]}|{sub_id[:40]}"
    # A monitor, or a standing order for observations, uses one order number for all its readings.
    return (result_id, True) if filler and not repeats else (f"{result_id}|{time_ms}", False)


def _context(order: Order, message: Message) -> Context:
    specimen = _specimen(order, message.sender.interpreter)
    names = message.sender.interpreter.names(_codings(obx[3]) for _, obx in order.results)
    laboratory = names.isdisjoint(VITAL_SIGNS) and bool(
        (specimen and message.sender.interpreter.specimen(specimen) != "unknown")
        or names & BLOOD_GAS
        or first(order.obr[24]) in _LABORATORY_SECTIONS
        or first(order.obr[4]) in terms.BLOOD_GAS_PANELS
    )
    return Context(laboratory, specimen)


def _specimen(order: Order, interpreter: Interpreter) -> tuple[str, ...]:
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
        stated = (obx[5] for _, obx in order.results if terms.SPECIMEN_SOURCE in obx[3])
        kind = next(stated, "")
    if source and interpreter.specimen(_texts(source)) != "unknown":
        return _texts(kind) + _texts(source)
    return _texts(kind)


@lru_cache(maxsize=1024)
def _texts(field: str) -> tuple[str, ...]:
    """The codes and names in a coded field."""
    parts = components(field, 9)
    return tuple(text for at in (0, 1, 3, 4, 8) if (text := text_of(parts[at])))


@lru_cache(maxsize=8192)
def _codings(field: str) -> tuple[Coding, ...]:
    parts = [text_of(part) for part in components(field, 6)]
    codings = tuple(Coding(parts[at], parts[at + 2], parts[at + 1]) for at in (0, 3) if parts[at])
    return codings or ((Coding(parts[1]),) if parts[1] else ())


@lru_cache(maxsize=1024)
def _units(field: str) -> tuple[str, ...]:
    code, name, _, other_code = map(text_of, components(field, 4))
    if code.endswith("10") and name[:1].isdigit():  # 10^9/L, sent without escaping its caret
        return (f"{code}^{name}",)
    return tuple(unit for unit in (code, other_code, name) if unit)


def _value(obx: Segment, meaning: Meaning) -> str:
    value = obx[5].strip("~")
    if "^" not in value or "~" in value:
        return text_of(value)
    parts = [text_of(part) for part in components(value, 4)]
    # A local code beside a word, as in 1^Alert or 1^Walk in, need not be on our scale.
    texts = sorted(_texts(value), key=str.isdigit) if meaning.answers and obx[2] != "SN" else []
    if answer := next((text for text in texts if terms.answer_key(text) in meaning.answers), None):
        return answer
    if obx[2] in _CODED:
        return parts[0] or parts[1]
    if obx[2] == "SN" or not parts[0].strip("<>="):
        return " ".join(part for part in parts if part)
    return value
