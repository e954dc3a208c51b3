"""A document's resources, laid side by side, and the references between them."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

import msgspec

from bridge.facts import Id
from bridge.fhir.resources import KINDS, Content, Encounter, Identifier, Patient, Reference
from bridge.hl7.subjects import MAX_IDS, PRIVATE_NUMBERS, RECORD_NUMBERS
from bridge.site import Sender
from chart.errors import ParseIssue, UnusableError
from chart.messages import MAX_TEXT_LENGTH

MAX_ENTRIES = 50_000
MAX_DEPTH = 8
MAX_REFERENCE_LENGTH = 1000
_ONLY_DESCRIBE = ("Patient", "Location", "Medication", "DiagnosticReport")
DELETABLE = tuple(kind for kind in KINDS if kind not in _ONLY_DESCRIBE)
NOT_DELETABLE = "only a visit, a result or a record of care can be deleted, and only by its id"

_NO_RESOURCE = "the bridge fetches nothing: have the Subscription send full resources"
_RESTFUL = re.compile(r"(?:(.+)/)?([A-Z][A-Za-z]+)/([^/?]+)")
_TYPE_NAME = re.compile(r"[A-Z][a-z][A-Za-z]+")
_PRIVATE_SYSTEMS = ("/us-ssn", "2.16.840.1.113883.4.1", "2.16.840.1.113883.4.3.")
_LEADING = RECORD_NUMBERS | {"VN"}


@dataclass(slots=True, eq=False)
class Entry:
    kind: str
    content: Content | None  # None for a deletion
    where: str
    id: str | None
    url: str | None = None
    base: str = ""
    method: str = ""
    container: "Entry | None" = None
    ids: tuple[Id, ...] | None = None  # once read


class Entries:
    """Indexes every resource before any is read, so that their order does not matter."""

    def __init__(self, sender: Sender, sender_name: str, issues: list[ParseIssue]) -> None:
        self.all: list[Entry] = []
        self._sender, self._issues = sender, issues
        self._scope = f"{sender_name}/" if sender_name else ""
        self._index: dict[object, Entry] = {}
        self._count = 0

    def add(
        self,
        resource: Any,
        where: str,
        method: str = "",
        url: str | None = None,
        container: Entry | None = None,
        depth: int = 0,
    ) -> None:
        self._count += 1
        if self._count > MAX_ENTRIES:
            raise _too_many()
        kind = resource.get("resourceType") if isinstance(resource, dict) else None
        if depth > MAX_DEPTH:
            self._lose("too_deep", f"resources may be nested {MAX_DEPTH} deep at most", where)
        elif not isinstance(kind, str):
            self._lose("not_fhir", "not a FHIR resource: it has no resourceType", where)
        elif kind == "Bundle":
            self._add_bundle(resource.get("entry") or [], where, depth)
        elif kind not in KINDS and not _TYPE_NAME.fullmatch(kind):
            self._lose("not_fhir", "the resourceType is misspelt", where)
        elif kind not in KINDS:
            self._skip(kind, where)
            if depth == 0 and _announces_events(resource):
                self._lose("no_resource", _NO_RESOURCE, where)
        else:
            try:
                content = msgspec.convert(resource, KINDS[kind])
            except msgspec.ValidationError as error:
                self._lose("bad_field", f"{kind}: {error}", where)
                return
            entry = Entry(kind, content, where, content.id, url, "", method, container)
            self._register(entry)
            contained = resource.get("contained")
            for inner in contained if isinstance(contained, list) else ():
                self.add(inner, where, method, container=entry, depth=depth + 1)

    def add_deletion(self, url: str, where: str) -> None:
        found = _parse(url)
        if found and found[2] in DELETABLE:
            self.all.append(Entry(found[2], None, where, found[3], base=found[1] or ""))
        elif _is_of_another_type(url):
            self._skip("DELETE", where)
        else:
            self._lose("not_deletable", NOT_DELETABLE, where)

    def _add_bundle(self, items: Any, where: str, depth: int) -> None:
        items = items if isinstance(items, list) else [None]
        if len(items) > MAX_ENTRIES:
            raise _too_many()
        for position, item in enumerate(items):
            place = f"{where}.entry[{position}]"
            if not isinstance(item, dict):
                self.add(None, place)
                continue
            request = item.get("request")
            request = request if isinstance(request, dict) else {}
            method, url = str(request.get("method", "")).upper(), item.get("fullUrl")
            if method == "DELETE":
                self.add_deletion(str(request.get("url", "")), place)
            elif "resource" in item:
                url = url if isinstance(url, str) else None
                self.add(item["resource"], place, method, url, depth=depth + 1)
                if len(items) == 1 and _announces_events(item["resource"]):
                    self._lose("no_resource", _NO_RESOURCE, place)
            elif _is_of_another_type(str(url or request.get("url"))):
                self._skip("an id", place)
            else:
                self._lose("no_resource", _NO_RESOURCE, place)

    def _register(self, entry: Entry) -> None:
        self.all.append(entry)
        if entry.container:
            entry.base = entry.container.base
            self._index[entry.container, f"#{entry.id}"] = entry
            return
        if entry.url:
            self._index[entry.url] = entry
            if found := _parse(entry.url):
                entry.base, entry.id = found[1] or "", entry.id or found[3]
            entry.id = entry.id or entry.url.removeprefix("urn:uuid:")
        if entry.id:
            self._index[f"{entry.kind}/{entry.id}"] = entry

    def _skip(self, what: str, where: str) -> None:
        detail = "resources of this type are not read"
        self._issues.append(ParseIssue("skipped", "other_resource", detail, what[:60], where))

    def _lose(self, reason: str, detail: str, where: str) -> None:
        self._issues.append(ParseIssue("lost", reason, detail, "", where))

    def find(self, reference: Reference | None, source: Entry) -> Entry | None:
        """The resource of this document that a reference points at."""
        if reference is None or not (target := reference.reference):
            return None
        if target.startswith("#"):
            return self._index.get((source.container or source, target))
        target = target.partition("/_history/")[0]
        return self._index.get(f"{source.base}/{target}") or self._index.get(target)

    def ids(self, entry: Entry) -> tuple[Id, ...]:
        """A Patient's or an Encounter's business identifiers, best first, then its resource id."""
        if entry.ids is None:
            entry.ids = self._read_ids(entry)
        return entry.ids

    def _read_ids(self, entry: Entry) -> tuple[Id, ...]:
        listed = entry.content.identifier[:MAX_IDS] if entry.content else []
        ranked = sorted(
            listed, key=lambda each: (_LEADING.isdisjoint(_types(each)), each.use == "old")
        )
        ids = [found for each in ranked if "AN" not in _types(each) and (found := self._id(each))]
        if entry.id and not entry.container:
            ids.append(self.logical(entry.kind, entry.id, entry.base))
        return tuple(ids)

    def account(self, encounter: Encounter) -> Id | None:
        accounts = (self._id(each) for each in encounter.identifier if "AN" in _types(each))
        return next(accounts, None)

    def logical(self, kind: str, resource_id: str, base: str) -> Id:
        return Id(resource_id[:MAX_REFERENCE_LENGTH], self._scope + kind, base, logical=True)

    def key(self, kind: str, name: str) -> str:
        """The id under which a resource's observations are sent, and can be amended."""
        return str(self.logical(kind, name, ""))[-MAX_TEXT_LENGTH:]

    def key_of(self, entry: Entry) -> str | None:
        owner = entry.container
        if entry.id and (owner is None or owner.id):
            return self.key(entry.kind, f"{owner.id}#{entry.id}" if owner else entry.id)
        if entry.content and (listed := entry.content.identifier) and listed[0].value:
            return self.key(entry.kind, f"{listed[0].system}|{listed[0].value}")
        return None

    def named_by(
        self, reference: Reference | None, kind: str, source: Entry, quiet: bool = False
    ) -> tuple[Id, ...]:
        """The ids of what a reference points at, whether or not it is in this document."""
        if reference is None:
            return ()
        stated = reference.identifier and self._id(reference.identifier)
        ids = (stated,) if stated else ()
        target = reference.reference or ""
        if entry := self.find(reference, source):
            if isinstance(entry.content, Patient | Encounter) and entry.kind == kind:
                return (*self.ids(entry), *ids)
        elif target.startswith(f"{kind}?") and len(target) <= MAX_REFERENCE_LENGTH:
            query = parse_qs(target.partition("?")[2]).get("identifier", [""])[0]
            system, _, value = query.rpartition("|")
            if searched := self._id(Identifier(system=system, value=value)):
                return (searched, *ids)
        elif (found := _parse(target)) and found[2] == kind:
            return (*ids, self.logical(kind, found[3], found[1] or source.base))
        if target and not (ids or quiet):
            detail = f"a reference leads to no {kind}"
            self._issues.append(
                ParseIssue("noted", "unresolved_reference", detail, "", source.where)
            )
        return ids

    def _id(self, identifier: Identifier) -> Id | None:
        system, value = identifier.system or "", (identifier.value or "").strip()
        private = system.endswith(_PRIVATE_SYSTEMS[:2]) or _PRIVATE_SYSTEMS[2] in system
        if not value or private or not PRIVATE_NUMBERS.isdisjoint(_types(identifier)):
            return None
        return self._sender.identify(value[:MAX_REFERENCE_LENGTH], system[:MAX_REFERENCE_LENGTH])


def _is_of_another_type(url: str) -> bool:
    return (found := _parse(url)) is not None and found[2] not in KINDS


def _announces_events(resource: Any) -> bool:
    """Whether it is the status of a Subscription's notification, and no handshake or heartbeat."""
    if not isinstance(resource, dict):
        return False
    listed = resource.get("parameter")  # R4 has no SubscriptionStatus, and sends Parameters
    parameters = (p for p in listed if isinstance(p, dict)) if isinstance(listed, list) else ()
    return "event-notification" in [resource.get("type"), *(p.get("valueCode") for p in parameters)]


def _too_many() -> UnusableError:
    return UnusableError("too_large", f"a document may hold {MAX_ENTRIES} resources at most")


def _types(identifier: Identifier) -> list[str]:
    return identifier.type.codes if identifier.type else []


def _parse(url: str) -> re.Match[str] | None:
    """The base, type and id in a resource's URL."""
    if len(url) > MAX_REFERENCE_LENGTH:
        return None
    return _RESTFUL.fullmatch(url.partition("/_history/")[0])
