"""An alert, or a current risk, as an HL7 v2.5.1 ORU^R01 with an OBX for each row of a flowsheet."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import Field

from alerts.record import Alert
from bridge.facts import Id
from bridge.hl7.message import escape
from bridge.paging.identifiers import OID, KnownIds, id_in, names_a_visit
from bridge.paging.pages import digest
from chart.clock import HORIZON_HOURS
from chart.codemap import Table
from chart.contribution import Outcome
from chart.events import CareSetting

RowName = Literal["state", "risk", "risk_of", "screen", "reasons", "summary", "cleared_because"]

_LABELS: dict[RowName, str] = {
    "state": "Sepsis alert state",
    "risk": "Sepsis risk",
    "risk_of": "Sepsis risk is of",
    "screen": "Sepsis screen level",
    "reasons": "Sepsis alert reasons",
    "summary": "Sepsis alert summary",
    "cleared_because": "Sepsis alert cleared because",
}
_CONTROL_ID_LENGTH = 20  # the most that MSH-10 may have
# Any other ending is not dated by a reading, so the risk was not measured at its time.
_ENDED_BY_A_READING = (None, "recovered", "retracted")
_UNNAMED = "^^^^^^U"  # PID-5 is required, and names are not kept

_Text = Annotated[str, Field(max_length=180)]


class Row(NamedTuple):
    name: RowName
    kind: Literal["NM", "ST", "TX"]
    lines: Sequence[str]
    unit: str = ""
    flag: str = ""


class Report(NamedTuple):
    id: str  # the same whenever it is sent again
    encounter_id: str
    patient_id: str | None
    ward: str | None
    bed: str | None
    setting: CareSetting
    time: datetime
    rows: list[Row]

    @property
    def control_id(self) -> str:
        return digest(self.id)[:_CONTROL_ID_LENGTH]


class Dialect(Table):
    """What the receiving system expects. Each of these may hold HL7's own ^ between components."""

    sending_application: _Text = "BEDSIDE-SEPSIS"
    sending_facility: _Text = ""
    receiving_application: _Text = ""
    receiving_facility: _Text = ""
    processing_id: Literal["P", "T", "D"] = "P"
    time_zone: ZoneInfo | None = None  # many systems take every time for their own local time
    codes: dict[RowName, Annotated[_Text, Field(min_length=1)]] = Field(default_factory=dict)


def risk_rows(risk: float, outcome: Outcome, horizon_hours: int = HORIZON_HOURS) -> list[Row]:
    meaning = "a diagnosis in this stay"
    if outcome == "onset":
        meaning = f"onset within {horizon_hours} h"
    return [Row("risk", "NM", [f"{100 * risk:.1f}"], "%^^UCUM"), Row("risk_of", "ST", [meaning])]


def report_of(alert: Alert, summary: str) -> Report:
    is_open = alert.kind != "cleared"
    rows = [Row("state", "ST", [alert.kind], flag="A" if is_open else "N")]
    if alert.source == "screen":  # rules are met or not: they give no probability
        rows += [Row("screen", "ST", [alert.level])] if is_open and alert.level else []
    elif alert.risk is not None and alert.reason in _ENDED_BY_A_READING:
        rows += risk_rows(alert.risk, alert.outcome, alert.horizon_hours)
    if reasons := [each.text for each in alert.contributors if each.text]:
        rows.append(Row("reasons", "TX", reasons))
    if alert.reason:
        rows.append(Row("cleared_because", "ST", [alert.reason]))
    rows.append(Row("summary", "TX", [summary]))
    place = (alert.ward, alert.bed, alert.setting)
    return Report(alert.id, alert.encounter_id, alert.patient_id, *place, alert.time, rows)


def encode_oru(report: Report, known: KnownIds, dialect: Dialect, now: datetime) -> bytes:
    zone = dialect.time_zone or UTC
    sent, observed = (f"{time.astimezone(zone):%Y%m%d%H%M%S%z}" for time in (now, report.time))
    visit = report.encounter_id if names_a_visit(report.encounter_id) else None
    header = {
        2: "^~\\&",
        3: _components(dialect.sending_application),
        4: _components(dialect.sending_facility),
        5: _components(dialect.receiving_application),
        6: _components(dialect.receiving_facility),
        7: sent,
        9: "ORU^R01^ORU_R01",
        10: report.control_id,
        11: dialect.processing_id,
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    patient = {1: "1", 3: _identifier(report.patient_id, known.patient), 5: _UNNAMED}
    stay = {
        1: "1",
        2: "E" if report.setting == "emergency" else "U",  # a ward may be no inpatient one
        3: f"{_text(report.ward or '')}^^{_text(report.bed or '')}".rstrip("^"),
        19: _identifier(visit, known.visit),
    }
    order = {1: "1", 3: report.control_id, 4: "SEPSIS^Sepsis surveillance^L", 7: observed, 25: "F"}
    segments = [
        _segment("MSH", {number - 1: field for number, field in header.items()}),  # | is MSH-1
        _segment("PID", patient | ({18: _cx(known.account)} if known.account else {})),
        _segment("PV1", stay),
        _segment("OBR", order),
    ]
    for number, row in enumerate(report.rows, start=1):
        code = dialect.codes.get(row.name, f"SEPSIS_{row.name.upper()}^{_LABELS[row.name]}^L")
        value = "~".join(map(_text, row.lines))
        fields = {1: str(number), 2: row.kind, 3: _components(code), 5: value, 6: row.unit}
        segments.append(_segment("OBX", fields | {8: row.flag, 11: "F", 14: observed}))
    return "".join(segments).encode(errors="replace")


def _segment(name: str, fields: dict[int, str]) -> str:
    return "|".join([name, *(fields.get(n, "") for n in range(1, max(fields) + 1))]) + "\r"


def _text(text: str) -> str:
    """A line break would end the segment, and other control characters the frame."""
    return escape("".join(letter if letter.isprintable() else " " for letter in text))


def _components(text: str) -> str:
    return "^".join(map(_text, text.split("^")))


def _identifier(name: str | None, known: Sequence[Id]) -> str:
    """Only the most trusted number: the others may be national ones, which were not asked for."""
    if numbered := [each for each in known if not each.logical]:
        return _cx(numbered[0])
    return _cx(id_in(name)) if name else ""


def _cx(known: Id) -> str:
    authority = _text(known.namespace)
    if universal := known.universal:
        kind = "ISO" if OID.fullmatch(universal) else "URI" if ":" in universal else "L"
        authority += f"&{_text(universal)}&{kind}"
    return f"{_text(known.number)}^^^{authority}".rstrip("^")
