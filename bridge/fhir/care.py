"""Doses, cultures, code status and ventilation in FHIR resources."""

from msgspec.structs import replace

from bridge.care import (
    NOT_GIVEN,
    NOT_TAKEN,
    OTHER_ORDER,
    Administration,
    Amount,
    CareWriter,
    end_of,
)
from bridge.facts import OrderUpdate, ParsedMessage, ResultVersion, Retraction, Subject
from bridge.fhir.entries import Entries, Entry
from bridge.fhir.people import subject_of
from bridge.fhir.resources import (
    MAX_CODINGS,
    CareRecord,
    Dosage,
    Medication,
    MedicationAdministration,
    Period,
    Quantity,
    Reference,
    ResultResource,
    Specimen,
    codings_of,
)
from bridge.times import Clock
from chart.errors import ParseIssue, UnusableError
from chart.messages import Observation
from chart.orders import CULTURES, OrderedCare
from chart.reading import Interpreter
from chart.terminology import Coding

_STRUCK = frozenset({"entered-in-error", "not-done", "cancelled", "unsatisfactory"})
_RUNNING = frozenset({"active", "in-progress"})
_HALTED = frozenset({"stopped", "on-hold"})
_OVER = _HALTED | {"completed", "revoked", "inactive", "rejected"}
_ONLY_PROPOSED = frozenset({"proposal", "plan", "option"})
_NO_DRUG = ParseIssue(
    "lost", "no_drug", "the Medication is not in the document, and its reference has no display"
)


class CareReader:
    def __init__(
        self, entries: Entries, interpreter: Interpreter, clock: Clock, parsed: ParsedMessage
    ) -> None:
        self._entries, self._interpreter = entries, interpreter
        self._clock, self._parsed = clock, parsed
        self._cultures: set[object] = set()  # an order, its specimen and its results tell of one
        self._medications: dict[Entry, tuple[Coding, ...]] = {}
        self._specimens = {
            request: entry.content
            for entry in entries.all
            if isinstance(entry.content, Specimen)
            for reference in entry.content.request[:MAX_CODINGS]
            if (request := entries.find(reference, entry))
        }

    def administration(self, entry: Entry, dose: MedicationAdministration) -> None:
        dosage = dose.dosage or Dosage()
        drug = self._drug(entry, dose)
        route = dosage.route.texts if dosage.route else ()
        treatment = self._interpreter.treatment(drug, route) if drug else _NO_DRUG
        is_put = entry.method == "PUT"
        if isinstance(treatment, ParseIssue):
            self._parsed.issues.append(treatment._replace(where=entry.where))
            if dose.status in _STRUCK or (is_put and treatment.reason == "not_systemic"):
                self.retract(entry)
            return
        subject = self._subject(entry, dose.subject, dose.context or dose.encounter)
        writer = self._writer(entry, subject)
        is_infusion = treatment.variable not in ("Antibiotic", "Fluids")
        if dose.status in _STRUCK or (dose.status == "on-hold" and not is_infusion):
            writer.skip(NOT_GIVEN)
            if dose.status in _STRUCK:
                self.retract(entry)
            return
        if dose.status not in _RUNNING | _HALTED | {"completed"}:
            raise UnusableError("bad_status", "the status does not say that the dose was given")
        period = dose.effective_period or Period()
        if not (written := dose.effective_date_time or period.start or period.end):
            raise UnusableError("no_time", "the MedicationAdministration has no effective time")
        end_ms = None if dose.status in _RUNNING else self._clock.try_read(period.end)
        if dose.status in _HALTED and period.start:
            end_ms = end_ms or self._changed_ms(entry)
        given = Administration(
            self._clock.read(written), end_ms, dose.status in _HALTED, _amounts(dosage)
        )
        writer.administration(treatment, given)

    def _drug(self, entry: Entry, dose: MedicationAdministration) -> tuple[Coding, ...]:
        reference = dose.medication_reference
        found = self._entries.find(reference, entry)
        if found and found not in self._medications:
            self._medications[found] = self._medication(found)
        described = self._medications[found] if found else ()
        return (*described, *codings_of(dose.medication_codeable_concept), *_displayed(reference))

    def _medication(self, entry: Entry) -> tuple[Coding, ...]:
        if not isinstance(medication := entry.content, Medication):
            return ()
        parts: list[Coding] = []
        for ingredient in medication.ingredient[:MAX_CODINGS]:
            part = self._entries.find(ingredient.item_reference, entry)
            if part and isinstance(part.content, Medication):
                parts += codings_of(part.content.code)
            parts += codings_of(ingredient.item_codeable_concept)
            parts += _displayed(ingredient.item_reference)
        return (*codings_of(medication.code), *parts[:MAX_CODINGS], *codings_of(medication.form))

    def record(self, entry: Entry, record: CareRecord) -> None:
        """A ServiceRequest, a Procedure, a Consent or a Flag."""
        specimen = self._specimens.get(entry) or self._specimen_in(entry, record.specimen)
        source = specimen.type.texts if specimen and specimen.type else ()
        care = self._interpreter.order(record.codings, source)
        if care is None or record.is_refusal or record.intent in _ONLY_PROPOSED:
            self._parsed.issues.append(
                OTHER_ORDER._replace(item=str(*record.codings[:1]), where=entry.where)
            )
            return
        subject = self._subject(entry, record.subject or record.patient, record.encounter)
        if record.status in _STRUCK or (care.kind in CULTURES and record.status == "revoked"):
            self.retract(entry)
        elif care.kind in CULTURES:
            done = record.status == "completed" or entry.kind == "Procedure"
            taken = (specimen and specimen.collected) or (done and record.span.start)
            if taken:
                self._culture(entry, subject, care, taken)
            else:
                self._await_specimen(entry, subject, care)
        elif record.status in _RUNNING | _OVER and (
            care.kind != "Ventilated" or entry.kind == "Procedure"
        ):
            self._state(entry, subject, care, record)
        else:
            self._parsed.issues.append(OTHER_ORDER._replace(where=entry.where))

    def _state(self, entry: Entry, subject: Subject, care: OrderedCare, record: CareRecord) -> None:
        writer, span = self._writer(entry, subject), record.span
        start_ms = self._clock.read(span.start) if span.start else None
        if care.kind == "OtherCodeStatus":
            if record.status in _RUNNING:
                writer.end_state("ComfortCare", start_ms or self._changed_ms(entry))
            return
        end_ms = self._clock.try_read(span.end)
        if end_ms and self._clock.is_ahead(end_ms):
            end_ms = None
        if record.status in _OVER:
            end_ms = end_ms or max(self._changed_ms(entry), start_ms or 0)
        if start_ms or not end_ms:
            writer.begin(start_ms or self._changed_ms(entry), Observation(care.kind, 1.0))
        if end_ms:
            writer.end_state(care.kind, end_ms)

    def _await_specimen(self, entry: Entry, subject: Subject, care: OrderedCare) -> None:
        self._parsed.issues.append(NOT_TAKEN._replace(where=entry.where))
        if version := self._version(entry):
            time_ms = self._changed_ms(entry)
            self._parsed.facts.append(OrderUpdate(subject, time_ms, version.key, "placed", care))

    def specimen(self, entry: Entry, specimen: Specimen) -> None:
        """One taken for a culture, going by its type, its container or its request."""
        requests = specimen.request[:MAX_CODINGS]
        if not specimen.subject or any(self._entries.find(each, entry) for each in requests):
            return  # its request or its result tells of it
        bottles = (container.type for container in specimen.container[:MAX_CODINGS])
        named = [coding for each in requests for coding in _displayed(each)]
        named += [coding for each in (specimen.type, *bottles) for coding in codings_of(each)]
        care = self._interpreter.order(tuple(named), specimen.type.texts if specimen.type else ())
        if specimen.status in _STRUCK:
            if care:
                self.retract(entry)
        elif specimen.collected and care and care.kind in CULTURES:
            subject = self._subject(entry, specimen.subject, None)
            self._culture(entry, subject, care, specimen.collected)
        elif requests and (time_ms := self._clock.try_read(specimen.collected)):
            subject = self._subject(entry, specimen.subject, None)
            for request in requests:
                name = (request.reference or "").partition("/_history/")[0].rpartition("/")[2]
                key = self._entries.key("ServiceRequest", name)
                self._parsed.facts.append(OrderUpdate(subject, time_ms, key, "collected"))

    def result(self, entry: Entry, result: ResultResource) -> bool:
        """Whether it is a culture's result, which also shows that the culture was taken."""
        if result.value_quantity or result.component:  # most results, and never a culture
            return False
        listed = result.specimen if isinstance(result.specimen, list) else [result.specimen]
        specimen = self._specimen_in(entry, listed) if result.specimen else None
        source = specimen.type.texts if specimen and specimen.type else ()
        care = self._interpreter.order(codings_of(result.code), source)
        if care is None or care.kind not in CULTURES:
            return False
        taken = (specimen and specimen.collected) or result.effective
        if result.status in _STRUCK:
            self.retract(entry)
        elif taken and (result.subject or result.encounter):
            subject = self._subject(entry, result.subject, result.encounter)
            self._culture(entry, subject, care, taken)
        return True

    def retract(self, entry: Entry) -> None:
        """Strike out what was sent of a resource, if anything was."""
        if version := self._version(entry):
            for struck in (version, end_of(version)):
                fact = Retraction(
                    Subject(), self._parsed.received_ms, struck, entry.where, if_sent=True
                )
                self._parsed.facts.append(fact)

    def _culture(self, entry: Entry, subject: Subject, care: OrderedCare, taken: str) -> None:
        time_ms = self._clock.read(taken)
        if (key := (subject.patient or subject.visit, time_ms, care.kind)) not in self._cultures:
            self._cultures.add(key)
            self._writer(entry, subject).begin(time_ms, Observation(care.kind, 1.0, text=care.text))

    def _specimen_in(
        self, entry: Entry, references: list[Reference] | list[Reference | None]
    ) -> Specimen | None:
        found = (self._entries.find(each, entry) for each in references[:MAX_CODINGS])
        return next((e.content for e in found if e and isinstance(e.content, Specimen)), None)

    def _subject(
        self, entry: Entry, patient: Reference | None, encounter: Reference | None
    ) -> Subject:
        subject = subject_of(self._entries, entry, patient, encounter)
        if not (subject.patient or subject.visit):
            raise UnusableError("no_subject", f"the {entry.kind} names no Patient or Encounter")
        return subject

    def _writer(self, entry: Entry, subject: Subject) -> CareWriter:
        return CareWriter(self._parsed, subject, self._version(entry), entry.where)

    def _version(self, entry: Entry) -> ResultVersion | None:
        key = self._entries.key_of(entry)
        return ResultVersion(key, key, False, True, self._updated_ms(entry)) if key else None

    def _updated_ms(self, entry: Entry) -> int | None:
        meta = entry.content.meta if entry.content else None
        return self._clock.read_issue_time(meta.last_updated if meta else None)

    def _changed_ms(self, entry: Entry) -> int:
        return self._updated_ms(entry) or self._parsed.received_ms


def _displayed(reference: Reference | None) -> list[Coding]:
    return [Coding("", "", reference.display[:200])] if reference and reference.display else []


def _amounts(dosage: Dosage) -> tuple[Amount, ...]:
    amounts = [_amount(dosage.dose), _amount(dosage.rate_quantity)]
    ratio = dosage.rate_ratio
    if ratio and (top := _amount(ratio.numerator)) and ratio.denominator:
        per = _amount(replace(ratio.denominator, value=ratio.denominator.value or 1))
        if per and per.value > 0:
            units = tuple(f"{above}/{below}" for above in top.units for below in per.units)
            amounts.append(Amount(top.value / per.value, units))
    return tuple(filter(None, amounts))


def _amount(quantity: Quantity | None) -> Amount | None:
    if quantity is None or not isinstance(quantity.value, int | float):
        return None
    return Amount(quantity.value, quantity.units)
