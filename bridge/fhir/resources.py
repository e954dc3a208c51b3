"""The parts of FHIR R4 resources that the bridge reads. Names and addresses are not among them."""

from typing import Any

import msgspec
from msgspec import Struct, field

from chart import terminology
from chart.errors import UnusableError

MAX_CODINGS = 16


class _Element(Struct, rename="camel", gc=False):
    pass


class Coding(_Element):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class Concept(_Element):
    coding: list[Coding] = []
    text: str | None = None

    @property
    def codes(self) -> list[str]:
        return [coding.code for coding in self.coding[:MAX_CODINGS] if coding.code]

    @property
    def texts(self) -> tuple[str, ...]:
        """Its codes and names."""
        coded = (text for each in self.coding[:MAX_CODINGS] for text in (each.code, each.display))
        return tuple(text[:200] for text in (*coded, self.text) if text)


def codings_of(concept: Concept | None) -> tuple[terminology.Coding, ...]:
    """Its codings, and then its text as the name of one more. A text alone stands as a code."""
    if concept is None:
        return ()
    make, text = terminology.Coding, (concept.text or "")[:200]
    codings = [
        make((each.code or "").strip()[:200], (each.system or "")[:200], (each.display or "")[:200])
        for each in concept.coding[:MAX_CODINGS]
        if each.code or each.display
    ]
    if text and not (codings and text == codings[0].display):
        codings.append(make("" if any(each.code for each in codings) else text, "", text))
    return tuple(codings)


class Identifier(_Element):
    use: str | None = None
    type: Concept | None = None
    system: str | None = None
    value: str | None = None


class Reference(_Element):
    reference: str | None = None
    identifier: Identifier | None = None
    display: str | None = None


class Period(_Element):
    start: str | None = None
    end: str | None = None


class Quantity(_Element):
    value: float | str | None = None
    comparator: str | None = None
    unit: str | None = None
    code: str | None = None

    @property
    def units(self) -> tuple[str, ...]:
        return tuple(unit[:100] for unit in (self.code, self.unit) if unit)


class Meta(_Element):
    last_updated: str | None = None


class Resource(_Element):
    id: str | None = None
    meta: Meta | None = None
    identifier: list[Identifier] = []


class Component(_Element):
    code: Concept | None = None
    value_quantity: Quantity | None = None
    value_string: str | None = None
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_codeable_concept: Concept | None = None
    value_range: dict[str, Any] | None = None
    value_ratio: dict[str, Any] | None = None
    data_absent_reason: Concept | None = None


class Extension(_Element):
    url: str | None = None


class ResultResource(Component):
    """An Observation, or a DiagnosticReport: the two name their subject and time alike."""

    id: str | None = None
    meta: Meta | None = None
    identifier: list[Identifier] = []
    status: str | None = None
    category: list[Concept] = []
    subject: Reference | None = None
    focus: list[Reference] = []
    encounter: Reference | None = None
    extension: list[Extension] = []
    modifier_extension: list[Extension] = []
    body_site: Concept | None = None
    method: Concept | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    issued: str | None = None
    specimen: Reference | list[Reference] | None = None
    component: list[Component] = []
    has_member: list[Reference] = []
    result: list[Reference] = []

    @property
    def effective(self) -> str | None:
        period = self.effective_period
        span = (period.start or period.end) if period else None
        return self.effective_date_time or self.effective_instant or span


class Placement(_Element):
    location: Reference | None = None
    status: str | None = None
    physical_type: Concept | None = None
    period: Period | None = None


class Encounter(Resource):
    status: str | None = None
    patient_class: Coding | None = field(name="class", default=None)
    type: list[Concept] = []
    subject: Reference | None = None
    period: Period | None = None
    location: list[Placement] = []
    part_of: Reference | None = None


class Link(_Element):
    other: Reference | None = None
    type: str | None = None


class Patient(Resource):
    gender: str | None = None
    birth_date: str | None = None
    link: list[Link] = []


class Collection(_Element):
    collected_date_time: str | None = None
    collected_period: Period | None = None
    body_site: Concept | None = None


class Container(_Element):
    type: Concept | None = None


class Specimen(Resource):
    status: str | None = None
    type: Concept | None = None
    subject: Reference | None = None
    request: list[Reference] = []
    collection: Collection | None = None
    container: list[Container] = []

    @property
    def collected(self) -> str | None:
        collection = self.collection or Collection()
        return collection.collected_date_time or (collection.collected_period or Period()).start


class Ingredient(_Element):
    item_codeable_concept: Concept | None = None
    item_reference: Reference | None = None


class Medication(Resource):
    code: Concept | None = None
    form: Concept | None = None
    ingredient: list[Ingredient] = []


class Ratio(_Element):
    numerator: Quantity | None = None
    denominator: Quantity | None = None


class Dosage(_Element):
    route: Concept | None = None
    dose: Quantity | None = None
    rate_quantity: Quantity | None = None
    rate_ratio: Ratio | None = None


class MedicationAdministration(Resource):
    status: str | None = None
    medication_codeable_concept: Concept | None = None
    medication_reference: Reference | None = None
    subject: Reference | None = None
    context: Reference | None = None
    encounter: Reference | None = None  # its name after R4
    effective_date_time: str | None = None
    effective_period: Period | None = None
    dosage: Dosage | None = None


class Provision(_Element):
    type: str | None = None
    period: Period | None = None
    code: list[Concept] = []


class CareRecord(Resource):
    """A ServiceRequest, a Procedure, a Consent or a Flag. Each has its own names for one thing."""

    status: str | None = None
    intent: str | None = None
    do_not_perform: bool | None = None
    code: Concept | None = None
    order_detail: list[Concept] = []
    category: Concept | list[Concept] | None = None
    provision: Provision | None = None
    subject: Reference | None = None
    patient: Reference | None = None
    encounter: Reference | None = None
    specimen: list[Reference] = []
    occurrence_date_time: str | None = None
    occurrence_period: Period | None = None
    performed_date_time: str | None = None
    performed_period: Period | None = None
    period: Period | None = None
    authored_on: str | None = None
    date_time: str | None = None

    @property
    def codings(self) -> tuple[terminology.Coding, ...]:
        """What it is about. A Consent has no code, but a provision or else a category."""
        concepts = (
            [self.code, *self.order_detail] if self.code else (self.provision or Provision()).code
        )
        if not concepts and isinstance(self.category, list):
            concepts = self.category
        return tuple(coding for each in concepts[:MAX_CODINGS] for coding in codings_of(each))

    @property
    def is_refusal(self) -> bool:
        return bool(self.do_not_perform or (self.provision and self.provision.type == "deny"))

    @property
    def span(self) -> Period:
        stated = self.occurrence_period or self.performed_period or self.period
        period = stated or (self.provision and self.provision.period) or Period()
        instant = self.occurrence_date_time or self.performed_date_time
        return Period(period.start or instant or self.authored_on or self.date_time, period.end)


class Location(Resource):
    name: str | None = None
    physical_type: Concept | None = None
    part_of: Reference | None = None


Content = (
    ResultResource
    | Encounter
    | Patient
    | Specimen
    | Location
    | Medication
    | MedicationAdministration
    | CareRecord
)
KINDS: dict[str, type[Content]] = {
    "Observation": ResultResource,
    "DiagnosticReport": ResultResource,
    "Encounter": Encounter,
    "Patient": Patient,
    "Specimen": Specimen,
    "Location": Location,
    "Medication": Medication,
    "MedicationAdministration": MedicationAdministration,
    **dict.fromkeys(("ServiceRequest", "Procedure", "Consent", "Flag"), CareRecord),
}

_decode = msgspec.json.Decoder(float_hook=float).decode


def decode_json(payload: bytes) -> Any:
    try:
        return _decode(payload.removeprefix(b"\xef\xbb\xbf"))
    except RecursionError:
        raise UnusableError("too_deep", "the JSON is nested too deeply") from None
    except UnicodeError:
        raise UnusableError("bad_json", "the JSON is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise UnusableError("bad_json", f"not JSON: {error}") from None
