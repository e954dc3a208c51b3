"""The RXA segments of a RAS message, as doses and infusions."""

import math
from dataclasses import dataclass, field

from bridge.care import NOT_GIVEN, Administration, Amount, CareWriter, end_of
from bridge.facts import Cancellation, ParsedMessage, ResultVersion, Subject
from bridge.hl7.message import ABSENT, Message, Segment, first
from bridge.hl7.orders import CANCELLED, coded_texts, read_codings, read_units
from bridge.times import Clock
from chart.errors import ParseIssue, UnusableError
from chart.terminology import Coding
from chart.vocabulary import any_of

# HL7's table 0322, and the words of medication records. In order: "not given" is not "given".
_STATUSES = {
    "not_given": any_of(
        "re na not refus* declin* held hold withheld missed omitted cancel* due pending scheduled"
    ),
    "stopped": any_of("stop* paus* discontinu*"),
    "given": any_of("cp pa given complete* administered partial* new_bag start* restart* rate"),
}
_NOTED_AS_NOT_GIVEN = any_of("not_(given|administered) refused declined held withheld omitted")
_TIME_UNITS = {"M": "min", "M1": "min", "H": "h", "H1": "h"}
_MAX_COMPONENTS = 16


@dataclass(slots=True)
class _Dose:
    orc: Segment
    rxa: Segment
    components: list[str]
    route: str  # as ordered, until an RXR after the RXA says how it was given


@dataclass(slots=True)
class _PharmacyOrder:
    orc: Segment
    components: list[str] = field(default_factory=list)
    route: str = ""
    awaiting_route: list[_Dose] = field(default_factory=list)


def _group(segments: list[Segment]) -> list[_Dose]:
    doses, order = [], _PharmacyOrder(ABSENT)
    for segment in segments:
        if segment[0] == "ORC":
            order = _PharmacyOrder(segment)
        elif segment[0] == "RXC" and len(order.components) < _MAX_COMPONENTS:
            order.components.append(segment[2])
        elif segment[0] == "RXA":
            doses.append(_Dose(order.orc, segment, order.components, order.route))
            order.awaiting_route.append(doses[-1])
        elif segment[0] == "RXR":
            order.route = segment[1] or order.route
            while order.awaiting_route:
                order.awaiting_route.pop().route = order.route
    return doses


class DoseReader:
    def __init__(
        self, subject: Subject, message: Message, clock: Clock, parsed: ParsedMessage
    ) -> None:
        self._subject, self._clock, self._parsed = subject, clock, parsed
        self._interpreter = message.sender.interpreter
        self._sent_ms = clock.read_issue_time(first(message.header[7]))

    def read(self, segments: list[Segment]) -> None:
        for number, dose in enumerate(_group(segments), start=1):
            where = f"RXA {number}"
            try:
                self._read_dose(dose, where)
            except UnusableError as error:
                self._parsed.issues.append(ParseIssue("lost", error.reason, str(error), "", where))

    def _read_dose(self, dose: _Dose, where: str) -> None:
        rxa = dose.rxa
        treatment = self._interpreter.treatment(_drug(dose), coded_texts(dose.route))
        if isinstance(treatment, ParseIssue):
            self._parsed.issues.append(treatment._replace(where=where))
            if treatment.reason != "not_systemic":
                return
        status = _status(dose)
        if not (written := first(rxa[3]) or first(rxa[4])):
            raise UnusableError("no_time", "RXA-3 must say when the dose was given")
        start_ms = self._clock.read(written)
        # Many senders count every dose of an order as 0 and 1, so its time is a part of its id.
        number = first(dose.orc[2]) or first(dose.orc[3])
        order = f"{number[:60]}|{first(rxa[5])[:60]}|{first(rxa[1])[:9]}|{first(rxa[2])[:9]}"
        version = ResultVersion("", f"{order}|{start_ms}", issued_ms=self._sent_ms, order=order)
        is_update = first(rxa[21]).upper() == "U"
        if is_update or status == "not_given":
            for struck in (version, end_of(version)):
                name, moved = struck.observation_id, is_update and struck is version
                self._parsed.facts.append(
                    Cancellation(self._subject, start_ms, order, name, self._sent_ms, moved)
                )
        writer = CareWriter(self._parsed, self._subject, version, where)
        if status == "not_given":
            writer.skip(NOT_GIVEN)
        elif not isinstance(treatment, ParseIssue):
            end_ms = self._clock.try_read(first(rxa[4]))
            if end_ms and self._clock.is_ahead(end_ms):  # it is only planned
                end_ms = None
            given = Administration(start_ms, end_ms, status == "stopped", _amounts(rxa))
            writer.administration(treatment, given)


def _drug(dose: _Dose) -> tuple[Coding, ...]:
    fields = (dose.rxa[5], *dose.components)
    form = [Coding("", "", text) for text in coded_texts(dose.rxa[8])]
    return (*(coding for each in fields for coding in read_codings(each)), *form)


def _status(dose: _Dose) -> str:
    rxa = dose.rxa
    struck = first(rxa[21]).upper() == "D" or first(dose.orc[1]).upper() in CANCELLED
    if struck or coded_texts(rxa[18]) or _NOTED_AS_NOT_GIVEN.search(rxa[9]):
        return "not_given"
    if not (stated := " ".join(coded_texts(rxa[20]))):
        return "given"
    if status := next((name for name, words in _STATUSES.items() if words.search(stated)), None):
        return status
    raise UnusableError("bad_status", "RXA-20 is not a known completion status")


def _amounts(rxa: Segment) -> tuple[Amount, ...]:
    try:
        value = float(first(rxa[6]))
    except ValueError:
        return ()
    if not math.isfinite(value) or value == 999:  # HL7's "amount unknown"
        return ()
    units = read_units(rxa[7])
    if per := _TIME_UNITS.get(first(rxa[12]).upper()):
        return Amount(value, units), Amount(value, tuple(f"{unit}/{per}" for unit in units))
    return (Amount(value, units),)
