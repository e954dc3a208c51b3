"""The FHIR resources with which the endpoint answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from bridge.fhir.entries import DELETABLE
from bridge.fhir.resources import KINDS
from chart.errors import ParseIssue

MAX_ISSUES = 1000

_SEVERITIES = {"lost": "error", "noted": "warning", "skipped": "information"}
_ISSUE_TYPES = {
    "bad_json": "structure",
    "bad_field": "structure",
    "not_fhir": "structure",
    "too_deep": "too-costly",
    "too_large": "too-long",
    "too_slow": "timeout",
    "unavailable": "transient",
    "internal": "exception",
    "unauthorised": "login",
    "forbidden": "forbidden",
    "not_found": "not-found",
    "not_deletable": "not-supported",
    "no_resource": "required",
    "not_json": "not-supported",
    "no_subject": "required",
    "no_time": "required",
    "no_unit": "required",
    "unknown_unit": "code-invalid",
}


def operation_outcome(issues: Sequence[ParseIssue]) -> dict[str, Any]:
    gravest = sorted(issues, key=lambda issue: list(_SEVERITIES).index(issue.severity))
    listed = [_issue(issue) for issue in gravest[:MAX_ISSUES]]
    fine = {"severity": "information", "code": "informational", "diagnostics": "accepted"}
    return {"resourceType": "OperationOutcome", "issue": listed or [fine]}


def _issue(issue: ParseIssue) -> dict[str, Any]:
    usual = "value" if issue.severity == "lost" else "informational"
    fields: dict[str, Any] = {
        "severity": _SEVERITIES[issue.severity],
        "code": _ISSUE_TYPES.get(issue.reason, usual),
        "details": {"text": issue.reason},
        "diagnostics": f"{issue.item}: {issue.detail}" if issue.item else issue.detail,
    }
    return fields | {"expression": [issue.where]} if issue.where else fields


def bundle_response(kind: str, entries: int, issues: Sequence[ParseIssue]) -> dict[str, Any]:
    """The answer to a batch or a transaction: a status, and any outcome, for each entry."""
    by_entry = defaultdict(list)
    for issue in issues:
        by_entry[issue.where.partition("]")[0].removeprefix("Bundle.entry[")].append(issue)
    responses = []
    for position in range(entries):
        own = by_entry.get(str(position), [])
        lost = any(issue.severity == "lost" for issue in own)
        response: dict[str, Any] = {"status": "422 Unprocessable Entity" if lost else "200 OK"}
        if own:
            response["outcome"] = operation_outcome(own)
        responses.append({"response": response})
    bundle = {"resourceType": "Bundle", "type": f"{kind}-response"}
    return {**bundle, "entry": responses} if responses else bundle


def capability_statement() -> dict[str, Any]:
    def interactions(*codes: str) -> list[dict[str, str]]:
        return [{"code": code} for code in codes]

    resources = [
        {
            "type": kind,
            "interaction": interactions("create", "update")
            + interactions("delete") * (kind in DELETABLE),
        }
        for kind in KINDS
    ]
    rest = {"mode": "server", "resource": resources}
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": "2027-01-02",
        "kind": "instance",
        "implementation": {"description": "Takes results and visits for sepsis alerting"},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [{**rest, "interaction": interactions("batch", "transaction")}],
    }
