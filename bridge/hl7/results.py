"""The OBX segments of one patient, as results."""

from bridge.facts import Cancellation, ParsedMessage, Results, ResultVersion, Retraction, Subject
from bridge.hl7.message import Message, Segment, components, first, text_of
from bridge.hl7.orders import (
    Order,
    coded_texts,
    context_of,
    inherit_from_headings,
    read_codings,
    read_units,
)
from bridge.observations import observe, oxygen_finding, reconcile_results
from bridge.times import Clock
from chart import terminology as terms
from chart.clock import to_datetime
from chart.errors import ParseIssue, UnusableError
from chart.events import Status
from chart.meaning import Meaning
from chart.messages import Observation
from chart.variables import BY_NAME

_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("F", "P", "R", "S", "B", "V", ""), "final"),
    **dict.fromkeys(("C", "A"), "corrected"),
    **dict.fromkeys(("D", "W"), "retracted"),
}
_PRELIMINARY = frozenset("PRS")
_AMENDING = frozenset("CADW")
_NEVER_READ = frozenset({"no_code", "unmapped_code", "ignored_code"})
_WITHOUT_VALUE = frozenset("XIUNO")
_UNTRUSTED_FLAGS = frozenset({"INV", "NAV", "QUES", "CAL", "TEST", "DEMO"})
_NOT_MEASURED = frozenset({"ED", "RP", "NA", "MA"})
_CODED = frozenset({"CE", "CWE", "CNE"})
_MESSAGE_TIME = ParseIssue("noted", "message_time", "a result with no time of its own took MSH-7")


class OrderReader:
    def __init__(
        self, order: Order, subject: Subject, message: Message, clock: Clock, parsed: ParsedMessage
    ) -> None:
        self._order, self._subject, self._clock, self._parsed = order, subject, clock, parsed
        self._interpreter, self._sent = message.sender.interpreter, first(message.header[7])
        obr = order.obr
        self._filler = order.filler
        self._time, self._status = first(obr[7]) or first(order.spm[17]), first(obr[25]).upper()
        self._by_time: dict[int, Results] = {}
        self._reported_ms = clock.read_issue_time(first(obr[22]))

    def read(self) -> None:
        order, issues = self._order, self._parsed.issues
        if self._filler and (self._status == "X" or order.is_cancelled):
            issued_ms, _ = self._issue_time("")
            time_ms = self._clock.try_read(self._time) or issued_ms or self._parsed.received_ms
            self._cancel(time_ms, self._filler, None, issued_ms)
        elsewhere = inherit_from_headings(order, self._interpreter)
        left_out = []
        context = context_of(order, self._interpreter)
        for number, obx in order.results:
            own = context
            if obx[20] or obx[17]:
                own = own._replace(body_site=coded_texts(obx[20]), method=coded_texts(obx[17]))
            if number in elsewhere:
                own = own._replace(elsewhere=own.elsewhere | elsewhere[number])
            meaning = self._interpreter.meaning(read_codings(obx[3]), own)
            if isinstance(meaning, ParseIssue) and obx[2] in _CODED:
                meaning = oxygen_finding(meaning, coded_texts(obx[5]))
            if isinstance(meaning, Meaning):
                self._read_result(obx, meaning, f"OBX {number}")
                continue
            is_lost = meaning.severity == "lost"
            issues.append(meaning._replace(where=f"OBX {number}") if is_lost else meaning)
            if self._filler and meaning.reason not in _NEVER_READ:
                left_out.append(obx)
        if left_out:
            kept = {seen.id for results in self._by_time.values() for seen in results.observations}
            for obx in left_out:
                self._withdraw(obx, kept)
        for results in self._by_time.values():
            reconcile_results(results, issues)
            if results.observations:
                self._parsed.facts.append(results)

    def _read_result(self, obx: Segment, meaning: Meaning, where: str) -> None:
        issues, letter = self._parsed.issues, first(obx[11]).upper()
        letter = letter or self._status.replace("A", "P")
        if objection := _objection(obx, letter):
            issues.append(objection._replace(item=str(meaning.coding), where=where))
            # From a monitor, X means only that there is no reading just now.
            if letter not in ("X", "N") or meaning.coding.system.lower() in terms.MDC_SYSTEMS:
                return
        if not (written := first(obx[14]) or self._time):
            issues.append(_MESSAGE_TIME)
        try:
            time_ms = self._clock.read(written or self._sent)
        except UnusableError as error:
            issues.append(ParseIssue("lost", error.reason, str(error), "", where))
            return
        result_id, lasting = _identify(self._filler, meaning, first(obx[4]), time_ms)
        order_id = self._filler if lasting else f"{self._filler}|{time_ms}"
        issued_ms, is_stated = self._issue_time(obx[19])
        if letter in ("X", "N"):
            if result_id:
                self._cancel(time_ms, order_id, result_id, issued_ms, letter == "N")
            return
        result = Observation(id=result_id, status=_STATUSES[letter])
        # A resend may have a new MSH-7, so that stands in only for an amendment's issue time.
        if issued_ms and (result.status != "final" or (is_stated and result_id)):
            result.issued = to_datetime(issued_ms)
        value, units = _value(obx, meaning), read_units(obx[6])
        if not (found := observe(self._interpreter, meaning, value, units, result, issues, where)):
            if letter == "F" and lasting:  # such as "cancelled", in place of a preliminary value
                self._cancel(time_ms, order_id, result_id, issued_ms, only_preliminary=True)
            return
        if (results := self._by_time.get(time_ms)) is None:
            results = self._by_time[time_ms] = Results(self._subject, time_ms, [], [], where)
        results.observations += found
        if result_id and (lasting or letter == "P"):
            preliminary = letter in _PRELIMINARY
            version = ResultVersion("", result_id, preliminary, False, issued_ms, order_id)
            results.versions.append(version)

    def _withdraw(self, obx: Segment, kept: set[str | None]) -> None:
        """A later version may show that what was sent had been another measurement all along."""
        letter = first(obx[11]).upper() or self._status
        amends = letter in _AMENDING or self._status == "C"
        meanings = self._interpreter.plain_meanings(read_codings(obx[3]))
        if not (meanings and (amends or letter == "F")):
            return
        time_ms = self._clock.try_read(first(obx[14]) or self._time) or self._parsed.received_ms
        for meaning in meanings:
            result_id, lasting = _identify(self._filler, meaning, first(obx[4]), time_ms)
            if not result_id or result_id in kept:
                continue
            if lasting:
                issued_ms, _ = self._issue_time(obx[19])
                fact = Cancellation(self._subject, time_ms, self._filler, result_id, issued_ms)
                fact.only_preliminary = not amends
                # First, so that a blood result of this message under the same id outlasts it.
                self._parsed.facts.insert(0, fact)
            elif amends:
                version = ResultVersion("", result_id)
                self._parsed.facts.append(Retraction(self._subject, time_ms, version))

    def _issue_time(self, analysed: str) -> tuple[int | None, bool]:
        """The later of OBR-22 and OBX-19, and whether there is one; or else MSH-7."""
        read, stated_ms = self._clock.read_issue_time, self._reported_ms
        if analysed and (analysed_ms := read(first(analysed))):
            stated_ms = max(analysed_ms, stated_ms or 0)
        return stated_ms or read(self._sent), stated_ms is not None

    def _cancel(
        self,
        time_ms: int,
        order: str,
        result: str | None,
        issued_ms: int | None,
        only_preliminary: bool = False,
    ) -> None:
        self._parsed.facts.append(
            Cancellation(
                self._subject, time_ms, order, result, issued_ms, only_preliminary=only_preliminary
            )
        )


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
    result_id = f"{filler}|{code.code[:80]}|{sub_id[:40]}"
    # A monitor, or a standing order for observations, uses one order number for all its readings.
    return (result_id, True) if filler and not repeats else (f"{result_id}|{time_ms}", False)


def _value(obx: Segment, meaning: Meaning) -> str:
    value = obx[5].strip("~")
    if meaning.target.name == "ComfortCare":
        return " | ".join(text for each in value.split("~")[:8] for text in coded_texts(each))
    if "^" not in value or "~" in value:
        return text_of(value)
    parts = [text_of(part) for part in components(value, 4)]
    # A local code beside a word, as in 1^Alert or 1^Walk in, need not be on our scale.
    texts = (
        sorted(coded_texts(value), key=str.isdigit) if meaning.answers and obx[2] != "SN" else []
    )
    if answer := next((text for text in texts if terms.answer_key(text) in meaning.answers), None):
        return answer
    if obx[2] in _CODED:
        return parts[0] or parts[1]
    if obx[2] == "SN" or not parts[0].strip("<>="):
        return " ".join(part for part in parts if part)
    return value
