"""The parts of FHIR R4 resources that the bridge reads. Names and addresses are not among them."""

from typing import Any

import msgspec
from msgspec import Struct, field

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
    body_site: Concept | None = None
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
    body_site: Concept | None = None


class Specimen(Resource):
    type: Concept | None = None
    collection: Collection | None = None


class Location(Resource):
    name: str | None = None
    physical_type: Concept | None = None
    part_of: Reference | None = None


Content = ResultResource | Encounter | Patient | Specimen | Location
KINDS: dict[str, type[Content]] = {
    "Observation": ResultResource,
    "DiagnosticReport": ResultResource,
    "Encounter": Encounter,
    "Patient": Patient,
    "Specimen": Specimen,
    "Location": Location,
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
