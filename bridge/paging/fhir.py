"""An alert as FHIR R4: a RiskAssessment for the score, and a Flag for its episode."""

import re
from datetime import datetime
from typing import Any

from xxhash import xxh3_128_hexdigest

from alerts.record import Alert
from chart.clock import HOUR_MS, to_datetime, to_ms

_SEPSIS = {
    "coding": [{"system": "http://snomed.info/sct", "code": "91302008", "display": "Sepsis"}],
    "text": "Sepsis",
}
_CLINICAL = {
    "coding": [
        {"system": "http://terminology.hl7.org/CodeSystem/flag-category", "code": "clinical"}
    ]
}
_FLAG_DETAIL = "http://hl7.org/fhir/StructureDefinition/flag-detail"
_OID = re.compile(r"[0-2](\.\d+)+")
_URI = re.compile(r"[a-z][a-z0-9+.-]*:\S+")
_VISITLESS = re.compile(r".+@\d{8}T\d{4}")


def transaction(alert: Alert, began: datetime) -> dict[str, Any]:
    """Each resource is put under an id of ours, so that sending it twice changes nothing."""
    about = {"subject": _reference("Patient", alert.patient_id)}
    if not _VISITLESS.fullmatch(alert.encounter_id):
        about["encounter"] = _reference("Encounter", alert.encounter_id)
    over = alert.kind == "cleared"
    flag: dict[str, Any] = {
        "resourceType": "Flag",
        "id": _resource_id(alert.episode_id),
        "status": "inactive" if over else "active",
        "category": [_CLINICAL],
        "code": {"text": alert.summary or "Raised risk of sepsis"},
        "period": {"start": began, "end": max(began, alert.time)} if over else {"start": began},
        **about,
    }
    resources = [flag]
    if alert.risk is not None:
        assessment = _assessment(alert, alert.risk) | about
        detail = {"reference": f"RiskAssessment/{assessment['id']}"}
        flag["extension"] = [{"url": _FLAG_DETAIL, "valueReference": detail}]
        resources.insert(0, assessment)
    entries = [
        {
            "resource": each,
            "request": {"method": "PUT", "url": "{resourceType}/{id}".format(**each)},
        }
        for each in resources
    ]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


def _assessment(alert: Alert, risk: float) -> dict[str, Any]:
    end = to_datetime(to_ms(alert.time) + alert.horizon_hours * HOUR_MS)
    prediction = {
        "outcome": _SEPSIS,
        "probabilityDecimal": round(100 * risk, 2),  # R4 counts it in percent
        "whenPeriod": {"start": alert.time, "end": end},
    }
    assessment = {
        "resourceType": "RiskAssessment",
        "id": _resource_id(alert.id),
        "status": "final",
        "method": {"text": f"bedside-sepsis {alert.model}".strip()},
        "occurrenceDateTime": alert.time,
        "prediction": [prediction],
    }
    basis = [{"display": reason.text} for reason in alert.contributors if reason.text]
    return assessment | {"basis": basis} if basis else assessment


def _resource_id(own_id: str) -> str:
    return f"sepsis-{xxh3_128_hexdigest(own_id.encode())}"


def _reference(kind: str, name: str | None) -> dict[str, Any]:
    """Undoes the bridge's naming: `Patient/id`, `authority|number`, or a bare number."""
    if not name:
        return {"type": kind, "display": "Not identified by the feed"}
    if literal := re.fullmatch(rf"(?:[^|/]+/)?({kind}/[A-Za-z0-9.-]{{1,64}})", name):
        return {"reference": literal[1]}
    authority, _, number = name.partition("|")
    identifier: dict[str, Any] = {"value": number or name}
    if number and _OID.fullmatch(authority):
        identifier["system"] = f"urn:oid:{authority}"
    elif number and _URI.fullmatch(authority):
        identifier["system"] = authority
    elif number and authority:
        identifier["assigner"] = {"display": authority}
    return {"type": kind, "identifier": identifier}
