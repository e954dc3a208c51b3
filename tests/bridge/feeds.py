"""Builds HL7 messages and FHIR resources, and converts them as `bridge convert` does."""

import json
from datetime import UTC, datetime

import msgspec

from bridge.fhir.reader import read_resources
from bridge.hl7.reader import read_message
from bridge.identity.records import RecordCache
from bridge.identity.resolver import resolve
from bridge.site import Sender, Site
from chart.clock import to_ms
from chart.variables import VARIABLES
from tests.support.patients import run_engine

DAY = "20260310"
NOW = datetime(2026, 3, 10, 23, tzinfo=UTC)
HR, TEMP, LACTATE = "8867-4^Pulse^LN", "8310-5^Temperature^LN", "2524-7^Lactate^LN"


def at(clock):
    """An HL7 time on the tests' day."""
    return f"{DAY}{clock}00+0000"


def iso(clock):
    return f"2026-03-10T{clock[:2]}:{clock[2:]}:00Z"


def segment(name, **fields):
    """segment("PV1", f2="I") is PV1||I."""
    numbered = {int(key[1:]): str(value) for key, value in fields.items()}
    return "|".join([name, *(numbered.get(n, "") for n in range(1, max(numbered) + 1))])


def msh(kind, sent=None, charset="", version="2.5.1", sender="APP|FAC", control="C1"):
    sent = at("1200") if sent is None else sent
    return f"MSH|^~\\&|{sender}|SEPSIS||{sent}||{kind}|{control}|P|{version}||||||{charset}"


def pid(patient="P1^^^HOSP^MR", born="19500601", **more):
    return segment("PID", f3=patient, f5="Nightingale^Flo", f7=born, f8="F", f11="1 Elm St", **more)


def pv1(visit="V1^^^HOSP", setting="I", place="", **more):
    return segment("PV1", f2=setting, f3=place, f19=visit, **more)


def obx(code, value, unit="", status="F", time="", kind="NM", **more):
    return segment("OBX", f2=kind, f3=code, f5=value, f6=unit, f11=status, f14=time, **more)


def oru(*results, patient="P1^^^HOSP^MR", visit="V1^^^HOSP", time=None, order="F1", **header):
    obr = segment("OBR", f3=order, f7=at("1000") if time is None else time)
    return "\r".join([msh("ORU^R01", **header), pid(patient), pv1(visit, ""), obr, *results])


def adt(event, time, *more, patient="P1^^^HOSP^MR", born="19500601", **visit):
    time = at(time) if len(time) == 4 else time
    head = [msh(f"ADT^{event}", time), f"EVN|{event}|{time}", pid(patient, born)]
    return "\r".join([*head, *more, pv1(**visit)])


def concept(code, system=None):
    system = system or ("http://snomed.info/sct" if code.isdigit() else "http://loinc.org")
    return {"coding": [{"system": system, "code": code}]}


def observation(code="8867-4", value=80, unit="/min", **fields):
    resource = {
        "resourceType": "Observation",
        "status": "final",
        "code": concept(code),
        "subject": {"reference": "Patient/p1"},
        "encounter": {"reference": "Encounter/e1"},
        "effectiveDateTime": iso("1000"),
        "valueQuantity": None if value is None else {"value": value, "code": unit},
    }
    return {name: held for name, held in (resource | fields).items() if held is not None}


def encounter(name="e1", status="in-progress", setting="IMP", start="0800", end=None, **fields):
    period = {"start": iso(start)} | ({"end": iso(end)} if end else {})
    return {
        "resourceType": "Encounter",
        "id": name,
        "status": status,
        "class": {"code": setting},
        "subject": {"reference": "Patient/p1"},
        "period": period,
    } | fields


def bundle(*resources, kind="collection"):
    entries = [{"resource": r} if "resourceType" in r else r for r in resources]
    return {"resourceType": "Bundle", "type": kind, "entry": entries}


class Feed:
    """A bridge with no servers, and what the engine makes of its events."""

    def __init__(self, now=NOW, **site):
        self.site = Site(Sender(**site), {})
        self.events, self.issues = [], []
        self._records, self._now_ms = RecordCache(), to_ms(now)

    def send(self, *messages, method=""):
        for message in messages:
            if isinstance(message, dict):
                parsed = read_resources([("", message)], self.site, "", self._now_ms, method)
            else:
                raw = message.encode() if isinstance(message, str) else message
                parsed = read_message(raw, self.site, self._now_ms)
            self.events += json.loads(msgspec.json.encode(resolve(parsed, self._records)))
            self.issues += parsed.issues
        return self

    @property
    def reasons(self):
        return [issue.reason for issue in self.issues]

    @property
    def results(self):
        return [event for event in self.events if "observations" in event]

    @property
    def observations(self):
        return [seen for event in self.results for seen in event["observations"]]

    @property
    def values(self):
        return [(seen["code"], seen["value"]) for seen in self.observations if "value" in seen]

    def stays(self):
        """Each surviving encounter's standing and its charted (variable, value) pairs."""
        _, _, encounters = run_engine(self.events)
        return {
            name: (
                stay.state,
                [(VARIABLES[r.variable].name, r.value) for r in stay.chart.timeline.readings()],
            )
            for name, stay in encounters.items()
            if stay.state.status != "merged"
        }

    @property
    def charts(self):
        return {name: chart for name, (_, chart) in self.stays().items() if chart}

    @property
    def chart(self):
        (only,) = self.charts.values() or [[]]
        return only

    def state(self, name="HOSP|V1"):
        return self.stays()[name][0]


def send(*messages, **site):
    return Feed(**site).send(*messages)


def rxa(drug, clock="1000", end=None, amount="1", unit="g", status="CP", **more):
    times = {"f3": at(clock), "f4": at(end or clock)}
    return segment("RXA", f1=0, f2=1, **times, f5=drug, f6=amount, f7=unit, f20=status, **more)


def ras(*doses, route="IV", order="RX1", sent="2200"):
    head = [msh("RAS^O17", at(sent)), pid(), pv1(), segment("ORC", f1="RE", f2=order)]
    return "\r".join([*head, *doses, f"RXR|{route}"])


def orm(name, *more, control="NW", clock="1000", order="O1", kind="ORM^O01", sent=None, **obr):
    orc = segment("ORC", f1=control, f2=order, f9=at(clock))
    detail = [segment("OBR", f2=order, f4=name, **obr)] if name else []
    return "\r".join([msh(kind, at(sent or clock)), pid(), pv1(), orc, *detail, *more])


def record(kind, name="r1", **fields):
    """A FHIR resource about the tests' patient."""
    return {"resourceType": kind, "id": name, "subject": {"reference": "Patient/p1"}} | fields


def administration(drug, clock="1000", name="m1", route="47625008", dosage=None, **fields):
    stated = {"status": "completed", "medicationCodeableConcept": {"text": drug}}
    stated |= {"context": {"reference": "Encounter/e1"}}
    stated |= {} if "effectivePeriod" in fields else {"effectiveDateTime": iso(clock)}
    stated |= {"dosage": {"route": concept(route)} | (dosage or {})}
    return record("MedicationAdministration", name, **stated | fields)
