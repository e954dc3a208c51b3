"""Every id under which one patient is known, to the workers or to the bridge."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from bridge.identity.records import Patient, Visit
from stream.runtime.worker_view import StoredStay


class Name(NamedTuple):
    kind: Literal["patient", "encounter"]
    id: str


class Names:
    """A patient leads to their encounters, and a merge leads both ways.

    An encounter does not lead to its patient: it may have passed from one patient to another.
    """

    def __init__(
        self, stays: Sequence[StoredStay], patients: Sequence[Patient], visits: Sequence[Visit]
    ) -> None:
        self._leads_to: defaultdict[Name, set[Name]] = defaultdict(set)
        self._owners: dict[str, str] = {}  # by encounter: its patient now
        for patient in patients:
            self._note(Name("patient", patient.patient_id), patient.merged_into)
        for visit in visits:
            self._note(Name("encounter", visit.encounter_id), visit.merged_into, visit.patient)
        for stay in stays:
            name = Name("encounter", stay.encounter_id)
            self._note(name, stay.merged_into, *stay.other_patient_ids, stay.patient_id)
            for merged_id in stay.merged_ids:  # its history may outlive its state
                self._note(Name("encounter", merged_id), stay.encounter_id)

    def _note(self, name: Name, merged_into: str | None, *patient_ids: str | None) -> None:
        links = self._leads_to[name]
        if merged_into:
            links.add(survivor := Name(name.kind, merged_into))
            self._leads_to[survivor].add(name)
        for patient_id in filter(None, patient_ids):
            self._leads_to[Name("patient", patient_id)].add(name)
            self._owners[name.id] = patient_id

    def is_known(self, name: Name) -> bool:
        return name in self._leads_to

    def resembling(self, name: Name) -> list[Name]:
        """Those of its number, under any authority and of either kind."""
        number = _number(name)
        return sorted(known for known in self._leads_to if _number(known) == number)

    def of_the_same_patient(self, given: Iterable[Name]) -> set[Name]:
        found = set(given)
        named = (self._owners.get(name.id) for name in found if name.kind == "encounter")
        newest = found = found | {Name("patient", owner) for owner in named if owner}
        while newest := {led for name in newest for led in self._leads_to.get(name, ())} - found:
            found = found | newest
        return found


def _number(name: Name) -> str:
    return name.id.replace("/", "|").rpartition("|")[2].strip().casefold()
