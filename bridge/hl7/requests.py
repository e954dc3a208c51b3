"""What an order says of care: that a culture was taken, or that a code status began or ended."""

from bridge.care import NOT_TAKEN, OTHER_ORDER, CareWriter
from bridge.facts import Cancellation, OrderUpdate, ParsedMessage, ResultVersion, Subject
from bridge.hl7.message import Message, components, first, text_of
from bridge.hl7.orders import Order, read_codings, specimen_of
from bridge.times import Clock
from chart.errors import ParseIssue, UnusableError
from chart.messages import Observation
from chart.orders import CULTURES, OrderedCare

_NOT_BEGUN = frozenset({"SC", "HD"})  # ORC-5
_STILL_TO_COLLECT = frozenset("LPS")  # OBR-11
_NO_SPECIMEN_YET = frozenset("OS")  # OBR-25


class RequestReader:
    def __init__(
        self, order: Order, subject: Subject, message: Message, clock: Clock, parsed: ParsedMessage
    ) -> None:
        self._order, self._subject, self._clock, self._parsed = order, subject, clock, parsed
        self._interpreter, self._sent = message.sender.interpreter, first(message.header[7])
        orc, obr = order.orc, order.obr
        numbers = (first(orc[2]) or first(obr[2]), first(orc[3]) or first(obr[3]))
        self._keys = [f"care|{number[:100]}" for number in dict.fromkeys(numbers) if number]

    def read(self, is_result: bool) -> None:
        """A culture's result also shows that it was taken."""
        codings = read_codings(self._order.obr[4])
        care = self._interpreter.order(codings, specimen_of(self._order, self._interpreter))
        if not is_result and self._order.is_cancelled:
            self._cancel_results()
        try:
            if care and care.kind in CULTURES:
                self._culture(care)
            elif care and care.kind != "Ventilated":  # to order it is not to do it
                self._code_status(care, is_result)
            elif not codings and self._order.has_ended:  # it may be named by its number alone
                self._end_by_number()
            elif not is_result:
                self._parsed.issues.append(OTHER_ORDER._replace(item=str(*codings[:1])))
        except UnusableError as error:
            self._parsed.issues.append(ParseIssue("lost", error.reason, str(error), "", "OBR"))

    def _culture(self, care: OrderedCare) -> None:
        issued_ms = self._clock.read_issue_time(self._sent)
        key = self._keys[0] if self._keys else ""
        version = ResultVersion("", key, issued_ms=issued_ms, order=key) if key else None
        writer = CareWriter(self._parsed, self._subject, version, "OBR")
        if self._order.is_cancelled or first(self._order.obr[25]).upper() == "X":
            self._cancel()
        elif (time_ms := self._collected_ms()) and not self._clock.is_ahead(time_ms):
            writer.begin(time_ms, Observation(care.kind, 1.0, text=care.text))
        else:
            writer.skip(NOT_TAKEN)

    def _collected_ms(self) -> int | None:
        obr, spm = self._order.obr, self._order.spm
        received = first(spm[18]) or first(obr[14])
        # In an order that still awaits its specimen, OBR-7 is when it should be taken.
        awaited = (
            first(self._order.orc[5]).upper() in _NOT_BEGUN
            or first(obr[25]).upper() in _NO_SPECIMEN_YET
            or (first(obr[11]).upper() in _STILL_TO_COLLECT and "NW" in self._order.states)
        )
        written = first(spm[17]) or ("" if awaited and not received else first(obr[7])) or received
        return self._clock.read(written) if written else None

    def _code_status(self, care: OrderedCare, is_result: bool) -> None:
        writer = CareWriter(self._parsed, self._subject, None, "OBR")
        if is_result and self._order.results:  # a flowsheet under that title: its OBX say more
            return
        if self._order.has_ended:
            if care.kind == "ComfortCare":
                writer.end_state("ComfortCare", self._end_ms())
        elif care.kind == "OtherCodeStatus":
            writer.end_state("ComfortCare", self._start_ms())
        else:
            start_ms = self._start_ms()
            writer.begin(start_ms, Observation("ComfortCare", 1.0))
            if end_ms := self._stated_end_ms():
                writer.end_state("ComfortCare", end_ms)
            self._parsed.facts += [
                OrderUpdate(self._subject, start_ms, key, "placed", care) for key in self._keys
            ]

    def _end_by_number(self) -> None:
        if self._order.is_cancelled:
            self._cancel()
        end_ms = self._end_ms()
        self._parsed.facts += [OrderUpdate(self._subject, end_ms, k, "ended") for k in self._keys]

    def _cancel(self) -> None:
        issued_ms = self._clock.read_issue_time(self._sent)
        time_ms = issued_ms or self._parsed.received_ms
        self._parsed.facts += [
            Cancellation(self._subject, time_ms, key, None, issued_ms) for key in self._keys
        ]

    def _cancel_results(self) -> None:
        """A standing order is cancelled to stop further tests, so its final results stand."""
        if number := self._order.filler:
            issued_ms = self._clock.read_issue_time(self._sent)
            time_ms = issued_ms or self._parsed.received_ms
            self._parsed.facts.append(
                Cancellation(self._subject, time_ms, number, None, issued_ms, only_preliminary=True)
            )

    def _start_ms(self) -> int:
        orc, obr = self._order.orc, self._order.obr
        stated = (first(obr[7]), first(obr[6]), first(orc[15]), first(orc[9]), self._sent)
        return self._clock.read(self._timing(7, 4) or next(filter(None, stated), ""))

    def _stated_end_ms(self) -> int | None:
        end_ms = self._clock.try_read(self._timing(8, 5) or first(self._order.obr[8]))
        return end_ms if end_ms and not self._clock.is_ahead(end_ms) else None

    def _end_ms(self) -> int:
        """An order's times may be those of its placing, repeated. The message's then stands in."""
        orc, obr = self._order.orc, self._order.obr
        changed_ms = max(self._clock.try_read(first(orc[at])) or 0 for at in (9, 15))
        begun_ms = self._clock.try_read(self._timing(7, 4) or first(obr[7]) or first(obr[6])) or 0
        changed_ms = changed_ms if changed_ms > begun_ms else 0
        return self._stated_end_ms() or changed_ms or self._clock.read(self._sent)

    def _timing(self, field: int, component: int) -> str:
        """From TQ1, or before version 2.5 from ORC-7 or OBR-27."""
        older = self._order.orc[7] or self._order.obr[27]
        return first(self._order.tq1[field]) or text_of(components(older, component)[-1])
