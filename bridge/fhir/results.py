"""Observations as results, with what they inherit from their panel and their report."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from bridge.facts import ParsedMessage, Results, ResultVersion, Retraction, Subject
from bridge.fhir.entries import MAX_DEPTH, Entries, Entry
from bridge.fhir.people import subject_of
from bridge.fhir.resources import (
    MAX_CODINGS,
    Component,
    Reference,
    ResultResource,
    Specimen,
    codings_of,
)
from bridge.observations import observe, oxygen_finding, reconcile_results
from bridge.times import Clock
from chart import terminology as terms
from chart.clock import to_datetime
from chart.errors import ParseIssue, UnusableError
from chart.events import Status
from chart.meaning import Context, Meaning
from chart.messages import Observation
from chart.reading import Interpreter, is_blood_gas
from chart.specimens import named_specimen
from chart.terminology import Coding
from chart.variables import BY_NAME

_STATUSES: dict[str | None, Status] = {
    **dict.fromkeys(("final", "preliminary", "unknown", None), "final"),
    **dict.fromkeys(("amended", "corrected"), "corrected"),
    **dict.fromkeys(("cancelled", "entered-in-error"), "retracted"),
}
_LABORATORY = frozenset({"laboratory", "LAB", "BG", "CH", "HM"})
_NOT_PATIENTS = ("Device/", "Group/", "Location/")
_ISSUED_TIME = ParseIssue("noted", "issued_time", "a result with no time of its own took `issued`")
_ASSUMED_BLOOD = ParseIssue(
    "noted", "assumed_specimen", "its Specimen was not sent with it, so it was taken to be blood"
)

_Lineage = list[
    tuple[Entry, ResultResource]
]  # an Observation, then the panels and reports that hold it


class ResultReader:
    def __init__(
        self,
        entries: Entries,
        interpreter: Interpreter,
        clock: Clock,
        now_ms: int,
        parsed: ParsedMessage,
    ) -> None:
        self._entries, self._interpreter, self._clock = entries, interpreter, clock
        self._now_ms, self._parsed = now_ms, parsed
        self._groups: dict[tuple[Subject, int], Results] = {}
        self._results: list[Results] = []
        self._holders = {
            member: entry
            for entry in entries.all
            if isinstance(entry.content, ResultResource)
            for reference in (*entry.content.result, *entry.content.has_member)
            if (member := entries.find(reference, entry))
        }

    def read(self, entry: Entry, result: ResultResource) -> None:
        if entry.kind == "Observation":
            self._read_observation(self._lineage(entry))
        elif _STATUSES.get(result.status) == "retracted":
            for reference in result.result:
                if not self._entries.find(reference, entry):
                    self._retract_reference(reference, entry, result)

    def retract(self, entry: Entry, subject: Subject, time_ms: int | None = None) -> None:
        if version := self._version(entry, preliminary=False, replaces=True):
            self._groups.clear()  # what comes later in the document must follow it
            fact = Retraction(subject, time_ms or self._now_ms, version, entry.where)
            self._parsed.facts.append(fact)

    def finish(self) -> None:
        for results in self._results:
            reconcile_results(results, self._parsed.issues)

    def _retract_reference(
        self, reference: Reference, report: Entry, result: ResultResource
    ) -> None:
        _, is_observation, rest = (reference.reference or "").rpartition("Observation/")
        if is_observation and (resource_id := rest.partition("/")[0]):
            absent = Entry("Observation", None, report.where, resource_id)
            subject = subject_of(self._entries, report, result.subject, result.encounter)
            self.retract(absent, subject, self._clock.try_read(result.effective))

    def _lineage(self, entry: Entry) -> _Lineage:
        lineage: _Lineage = []
        member: Entry | None = entry
        while member and isinstance(member.content, ResultResource) and len(lineage) < MAX_DEPTH:
            lineage.append((member, member.content))
            member = self._holders.get(member) or member.container
        return lineage

    def _read_observation(self, lineage: _Lineage) -> None:
        (entry, result), issues = lineage[0], self._parsed.issues
        if result.status == "registered":
            detail = "the result is only registered"
            issues.append(ParseIssue("skipped", "no_result", detail, "", entry.where))
            return
        if (status := _STATUSES.get(result.status)) is None:
            raise UnusableError("bad_status", "Observation.status is not a known status")
        if any(_STATUSES.get(holder.status) == "retracted" for _, holder in lineage[1:]):
            status = "retracted"
        if result.modifier_extension and status != "retracted":
            self._withdraw_earlier(lineage)
            raise UnusableError("modifier_extension", "an extension may change what it means")
        specimen, parts = self._specimen(lineage), []
        context = self._context(lineage, specimen)
        if about_another := self._is_about_another(lineage):
            detail = "its focus is not the patient, as for a fetus or a device"
            issues.append(ParseIssue("skipped", "other_focus", detail, "", entry.where))
        else:
            parts = list(self._meanings(result, context, entry.where))
        if not parts and (result.code or about_another):
            self._withdraw_earlier(lineage)
            return
        version = self._version(
            entry, result.status == "preliminary", status != "final" or entry.method == "PUT"
        )
        if status == "retracted" and version:
            written = next((held.effective for _, held in lineage if held.effective), None)
            time_ms = self._clock.try_read(written) or self._clock.try_read(result.issued)
            self.retract(entry, self._subject(lineage), time_ms)
            return
        issued_ms = self._issued(lineage) if version or status != "final" else None
        version = version._replace(issued_ms=issued_ms) if version and issued_ms else version
        issued = None if issued_ms is None else to_datetime(issued_ms)
        seen = Observation(id=version and version.observation_id, status=status, issued=issued)
        found = []
        for meaning, part in parts:
            text, units = _value(part, meaning)
            found += observe(self._interpreter, meaning, text, units, seen, issues, entry.where)
        if found:
            results = self._group(self._subject(lineage), self._time(lineage, specimen), entry)
            results.observations += found
            results.versions += [version] if version else []
            if context.specimen_not_sent and not BY_NAME[parts[0][0].names[0]].bedside:
                issues.append(_ASSUMED_BLOOD._replace(where=entry.where))
        elif parts and result.status == "final":
            self._withdraw(entry, tuple(name for meaning, _ in parts for name in meaning.names))

    def _withdraw_earlier(self, lineage: _Lineage) -> None:
        """A later version may show that what was sent had been another measurement all along."""
        entry, result = lineage[0]
        statuses = {_STATUSES.get(held.status) for _, held in lineage}
        if entry.method == "PUT" or statuses & {"corrected", "retracted"}:
            self._withdraw(entry)
        elif meanings := self._interpreter.plain_meanings(codings_of(result.code)):
            self._withdraw(entry, meanings[0].names)

    def _withdraw(self, entry: Entry, preliminary_of: tuple[str, ...] = ()) -> None:
        if version := self._version(entry, preliminary=False, replaces=True):
            fact = Retraction(Subject(), self._now_ms, version, entry.where, True, preliminary_of)
            self._parsed.facts.append(fact)

    def _issued(self, lineage: _Lineage) -> int | None:
        """When this version was made. A correction often keeps the first version's `issued`."""
        for _, held in lineage:
            stated = (held.issued, held.meta.last_updated if held.meta else None)
            if times := [time for text in stated if (time := self._clock.read_issue_time(text))]:
                return max(times)
        return None

    def _group(self, subject: Subject, time_ms: int, entry: Entry) -> Results:
        if not (subject.patient or subject.visit):
            raise UnusableError("no_subject", "the Observation names no Patient and no Encounter")
        if (subject, time_ms) not in self._groups:
            results = self._groups[subject, time_ms] = Results(
                subject, time_ms, [], [], entry.where
            )
            self._results.append(results)
            self._parsed.facts.append(results)
        return self._groups[subject, time_ms]

    def _meanings(
        self, result: ResultResource, context: Context, where: str
    ) -> Iterator[tuple[Meaning, Component]]:
        # A panel's own code says nothing once its parts carry the values.
        heading = bool(result.component or result.has_member) and not _has_value(result)
        title: tuple[Coding, ...] = ()
        if heading:
            whole = self._interpreter.meaning(codings := codings_of(result.code), context)
            if isinstance(whole, ParseIssue) and whole.reason == "other_measurement":
                self._parsed.issues.append(whole._replace(where=where))  # so are all its parts
                return
            # Its name can rule out its parts too, as "pulmonary artery pressure" does.
            title = tuple(Coding("", "", each.display) for each in codings)
        for part in result.component if heading else [result, *result.component]:
            meaning = self._interpreter.meaning(codings_of(part.code) + title, context)
            if isinstance(meaning, ParseIssue) and part.value_codeable_concept:
                meaning = oxygen_finding(meaning, part.value_codeable_concept.codes)
            if isinstance(meaning, Meaning):
                yield meaning, part
            else:
                self._parsed.issues.append(meaning._replace(where=where))

    def _is_about_another(self, lineage: _Lineage) -> bool:
        foci: list[tuple[Entry, Reference]] = []
        for entry, held in lineage:
            if held.subject and (held.subject.reference or "").startswith(_NOT_PATIENTS):
                return True
            if held.extension and any((e.url or "").endswith("focusCode") for e in held.extension):
                return True
            foci += [(entry, focus) for focus in held.focus[:MAX_CODINGS]]
        if not foci:
            return False
        patient = set(self._subject(lineage).patient)
        named = (
            self._entries.named_by(focus, "Patient", entry, quiet=True) for entry, focus in foci
        )
        return any(patient.isdisjoint(ids) for ids in named)

    def _version(self, entry: Entry, preliminary: bool, replaces: bool) -> ResultVersion | None:
        key = self._entries.key_of(entry)
        return ResultVersion(key, key, preliminary, replaces) if key else None

    def _subject(self, lineage: _Lineage) -> Subject:
        patient = next((held.subject for _, held in lineage if held.subject), None)
        encounter = next((held.encounter for _, held in lineage if held.encounter), None)
        return subject_of(self._entries, lineage[0][0], patient, encounter)

    def _specimen(self, lineage: _Lineage) -> Specimen | None:
        for entry, held in lineage:
            listed = _specimens_of(held)
            found = self._entries.find(listed[0], entry) if len(listed) == 1 else None
            if found and isinstance(found.content, Specimen):
                return found.content
            if len(listed) == 1 and listed[0].reference:
                break  # its report's specimen may be another
        return None

    def _time(self, lineage: _Lineage, specimen: Specimen | None) -> int:
        drawn = specimen and specimen.collected
        stated = [text for text in (*(held.effective for _, held in lineage), drawn) if text]
        issued = [held.issued for _, held in lineage if held.issued]
        if not stated and not issued:
            raise UnusableError("no_time", "the Observation has no effective or issued time")
        # A bare date gives way to a time of that same day.
        written = (stated or issued)[0]
        written = next((t for t in stated + issued if t.startswith(f"{written}T")), written)
        if written not in stated:
            self._parsed.issues.append(_ISSUED_TIME)
        return self._clock.read(written)

    def _context(self, lineage: _Lineage, specimen: Specimen | None) -> Context:
        source = self._specimen_texts(lineage, specimen)
        site = next((held.body_site.texts for _, held in lineage if held.body_site), ())
        concepts = (each for _, held in lineage for each in held.category[:MAX_CODINGS])
        categories = {code for each in concepts for code in each.codes}
        method = lineage[0][1].method.texts if lineage[0][1].method else ()
        titles = [codings_of(held.code) for _, held in lineage[1:]]
        elsewhere = frozenset[str]().union(*map(self._interpreter.elsewhere, titles))
        if "vital-signs" in categories:
            return Context(False, source, site, method, None, elsewhere)
        codes = {code for _, held in lineage if held.code for code in held.code.codes}
        laboratory = self._interpreter.specimen(source) not in (None, "unknown") or bool(
            categories & _LABORATORY or codes & terms.BLOOD_GAS_PANELS
        )
        if not laboratory and codes & {*terms.SATURATIONS, terms.BODY_TEMPERATURE}:
            laboratory = is_blood_gas(self._measured[_moment(lineage)])
        panels = map(self._interpreter.named_specimen, titles)
        panel = next(filter(None, panels), None) or (named_specimen(site) if site else None)
        not_sent = not (specimen or self._interpreter.specimen(source)) and any(
            (each.reference or each.identifier) and not self._entries.find(each, entry)
            for entry, held in lineage
            for each in _specimens_of(held)
        )
        return Context(laboratory, source, site, method, panel, elsewhere, not_sent)

    def _specimen_texts(self, lineage: _Lineage, specimen: Specimen | None) -> tuple[str, ...]:
        """The specimen's type, and whatever else is recognised as saying what it is."""
        if not (references := [held.specimen for _, held in lineage if held.specimen]):
            return ()
        kind = specimen.type.texts if specimen and specimen.type else ()
        source = specimen and specimen.collection and specimen.collection.body_site
        named = next((each for each in references if isinstance(each, Reference)), Reference())
        # A reference's display is often only the sample's number.
        if not kind and named.display and not any(map(str.isdigit, named.display[:200])):
            kind = (named.display[:200],)
        hints = [source.texts if source else (), (named.display[:200],) if named.display else ()]
        known = (texts for texts in hints if self._interpreter.specimen(texts) != "unknown")
        return kind + tuple(text for texts in known for text in texts)

    @cached_property
    def _measured(self) -> dict[object, set[str]]:
        """What the document holds for each patient and time."""
        names: dict[object, set[str]] = defaultdict(set)
        for lineage in filter(None, map(self._lineage, self._entries.all)):
            result = lineage[0][1]
            codings = (codings_of(part.code) for part in (result, *result.component))
            names[_moment(lineage)] |= self._interpreter.names(tuple(codings))
        return names


def _specimens_of(result: ResultResource) -> list[Reference]:
    stated = result.specimen or []
    return stated[:MAX_CODINGS] if isinstance(stated, list) else [stated]


def _moment(lineage: _Lineage) -> tuple[str, str | None]:
    who = next((r for _, held in lineage if (r := held.subject or held.encounter)), Reference())
    time = next((held.effective for _, held in lineage if held.effective), None)
    return who.reference or repr(who.identifier), time


def _has_value(part: Component) -> bool:
    simple = part.value_quantity or part.value_string or part.value_codeable_concept
    return bool(simple) or part.value_integer is not None or part.value_boolean is not None


def _value(part: Component, meaning: Meaning) -> tuple[str, tuple[str, ...]]:
    """The value as text, and the spellings of its unit."""
    if part.data_absent_reason:
        return "", ()
    if (quantity := part.value_quantity) and quantity.value is not None:
        return f"{quantity.comparator or ''}{quantity.value}", quantity.units
    if concept := part.value_codeable_concept:
        if meaning.target.name == "ComfortCare":
            return " | ".join(concept.texts), ()
        texts = sorted(concept.texts, key=str.isdigit)  # a local number need not be on our scale
        known = (text for text in texts if terms.answer_key(text) in meaning.answers)
        return next(known, concept.text or "a concept"), ()
    if part.value_boolean is not None:
        return str(part.value_boolean), ()
    if meaning.coding.code in terms.FINDINGS and not _has_value(part):
        return meaning.coding.code, ()  # the finding is its own value
    if part.value_integer is not None:
        return str(part.value_integer), ()
    return part.value_string or ("a range" if part.value_range or part.value_ratio else ""), ()
