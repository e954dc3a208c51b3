"""An alert as FHIR R4: a RiskAssessment for the score, and a Flag for its episode."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from alerts.record import Alert
from bridge.facts import Id
from bridge.paging.identifiers import OID, id_in, names_a_visit
from bridge.paging.pages import digest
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


def transaction(alert: Alert, began: datetime, own_ids: Sequence[Id] = ()) -> dict[str, Any]:
    """Each resource is put under an id of ours, so that sending it twice changes nothing.

    `own_ids` are those that the receiving server has for the patient and the visit.
    """
    about = {"subject": _reference("Patient", alert.patient_id, own_ids)}
    if names_a_visit(alert.encounter_id):
        about["encounter"] = _reference("Encounter", alert.encounter_id, own_ids)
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
    if prediction := _prediction(alert):
        assessment = _assessment(alert, prediction) | about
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


def _prediction(alert: Alert) -> dict[str, Any] | None:
    if alert.source == "screen":  # rules are met or not: they give no probability
        met = f"The screen's criteria for {alert.level} are met"
        is_met = alert.level and alert.kind != "cleared"
        return {"outcome": _SEPSIS, "qualitativeRisk": {"text": met}} if is_met else None
    if alert.risk is None:
        return None
    # R4 counts it in percent.
    prediction = {"outcome": _SEPSIS, "probabilityDecimal": round(100 * alert.risk, 2)}
    if alert.outcome == "diagnosis":
        return prediction | {"rationale": "The chance that sepsis is diagnosed in this stay"}
    end = to_datetime(to_ms(alert.time) + alert.horizon_hours * HOUR_MS)
    return prediction | {"whenPeriod": {"start": alert.time, "end": end}}


def _assessment(alert: Alert, prediction: dict[str, Any]) -> dict[str, Any]:
    method = "sepsis screen" if alert.source == "screen" else alert.model
    assessment = {
        "resourceType": "RiskAssessment",
        "id": _resource_id(alert.id),
        "status": "final",
        "method": {"text": f"bedside-sepsis {method}".strip()},
        "occurrenceDateTime": alert.time,
        "prediction": [prediction],
    }
    basis = [{"display": reason.text} for reason in alert.contributors if reason.text]
    return assessment | {"basis": basis} if basis else assessment


def _resource_id(own_id: str) -> str:
    return f"sepsis-{digest(own_id)}"


def _reference(kind: str, name: str | None, own_ids: Sequence[Id]) -> dict[str, Any]:
    if len(own := {str(known) for known in own_ids if known.namespace == kind}) == 1:
        return {"reference": own.pop()}
    if not name:
        return {"type": kind, "display": "Not identified by the feed"}
    if literal := re.fullmatch(rf"(?:[^|/]+/)?({kind}/[A-Za-z0-9.-]{{1,64}})", name):
        return {"reference": literal[1]}
    number, authority, universal, _ = id_in(name)
    identifier: dict[str, Any] = {"value": number}
    if universal:
        identifier["system"] = f"urn:oid:{universal}" if OID.fullmatch(universal) else universal
    elif authority:
        identifier["assigner"] = {"display": authority}
    return {"type": kind, "identifier": identifier}
