"""Doses, infusions and orders as care events. HL7 and FHIR share this."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from bridge.facts import ParsedMessage, Results, ResultVersion, Subject
from chart.clock import MINUTE_MS
from chart.drugs import Treatment
from chart.errors import ParseIssue, UnusableError
from chart.messages import Observation
from chart.variables import BY_NAME

NOT_GIVEN = ParseIssue("skipped", "not_given", "the dose was held, refused or entered in error")
NOT_TAKEN = ParseIssue(
    "skipped", "not_collected", "a culture counts once its specimen has a collection time"
)
OTHER_ORDER = ParseIssue(
    "skipped", "other_order", "only cultures and code status are read from orders: see [codes]"
)
_BOLUS = ParseIssue("skipped", "bolus", "one push of a vasopressor is not an infusion")
_NO_VOLUME = ParseIssue("skipped", "no_volume", "a fluid counts as a volume of 100 mL or more")
_NO_RATE = ParseIssue("skipped", "no_dose_rate", "a dose rate is kept only per kilogram")
_LONGEST_PUSH_MS = 5 * MINUTE_MS
_LEAST_FLUID_ML = 100  # less is a flush, or carries another drug
_PER_TIME = re.compile(r"(/|per )\s*(min|h|s\b|d\b|day)", re.IGNORECASE)


class Amount(NamedTuple):
    value: float
    units: tuple[str, ...]  # its spellings, best first

    @property
    def is_rate(self) -> bool:
        return any(map(_PER_TIME.search, self.units))

    def of(self, name: str) -> float | None:
        """As a value of this variable, if it can be one."""
        variable = BY_NAME[name]
        unit = next(filter(variable.takes, self.units), None)
        try:
            return variable.convert(self.value, unit) if unit else None
        except UnusableError:
            return None


class Administration(NamedTuple):
    """A dose, or a stretch of an infusion."""

    start_ms: int
    end_ms: int | None  # None until it is over
    stopped: bool
    amounts: tuple[Amount, ...]  # its dose and its rate, as far as they are stated


class CareWriter:
    """Writes the events of one dose or order, so that a later version can amend them."""

    def __init__(
        self, parsed: ParsedMessage, subject: Subject, version: ResultVersion | None, where: str
    ) -> None:
        self._parsed, self._subject, self._version, self._where = parsed, subject, version, where

    def administration(self, treatment: Treatment, given: Administration) -> None:
        if treatment.variable not in ("Antibiotic", "Fluids"):
            self._infusion(treatment, given)
        elif any(amount.value == 0 for amount in given.amounts):
            self.skip(NOT_GIVEN)
        elif treatment.variable == "Antibiotic":
            self.begin(given.start_ms, Observation("Antibiotic", 1.0, text=treatment.text))
        elif (volume := _first(given.amounts, "Fluids") or 0) >= _LEAST_FLUID_ML:
            self.begin(given.start_ms, Observation("Fluids", volume, "mL", text=treatment.text))
        else:
            self.skip(_NO_VOLUME)

    def _infusion(self, treatment: Treatment, given: Administration) -> None:
        start_ms, end_ms = given.start_ms, given.end_ms or given.start_ms
        rates = [amount for amount in given.amounts if amount.is_rate]
        at_zero = any(amount.value == 0 for amount in rates or given.amounts)
        if at_zero or (given.stopped and end_ms <= start_ms):
            self.begin(start_ms, *_switch(treatment, 0.0, 0.0))
        elif treatment.may_be_bolus and not rates and end_ms - start_ms <= _LONGEST_PUSH_MS:
            self.skip(_BOLUS)
        else:
            rate = _first(given.amounts, treatment.rate) if treatment.rate else None
            if treatment.rate and rate is None:
                self.skip(_NO_RATE)
            self.begin(start_ms, *_switch(treatment, 1.0, rate))
            if end_ms > start_ms:
                self.end(end_ms, *_switch(treatment, 0.0, 0.0))

    def begin(self, time_ms: int, *observations: Observation) -> None:
        self._write(time_ms, observations, self._version)

    def end(self, time_ms: int, *observations: Observation) -> None:
        self._write(time_ms, observations, self._version and end_of(self._version))

    def end_state(self, name: str, time_ms: int) -> None:
        self._write(time_ms, (ending(name),), None)

    def skip(self, issue: ParseIssue) -> None:
        self._parsed.issues.append(issue._replace(where=self._where))

    def _write(
        self, time_ms: int, observations: tuple[Observation, ...], version: ResultVersion | None
    ) -> None:
        if observations:
            named = [replace(seen, id=version and version.observation_id) for seen in observations]
            versions = [version] if version else []
            self._parsed.facts.append(Results(self._subject, time_ms, named, versions, self._where))


def ending(name: str) -> Observation:
    """As a correction, since the end of an order often repeats the time of its start."""
    return Observation(name, 0.0, status="corrected")


def end_of(version: ResultVersion) -> ResultVersion:
    """The end of an infusion is a result of its own, since it has its own time."""
    key = version.key and f"{version.key}#end"
    return version._replace(key=key, observation_id=f"{version.observation_id[-200:]}#end")


def _first(amounts: tuple[Amount, ...], name: str) -> float | None:
    return next((value for each in amounts if (value := each.of(name)) is not None), None)


def _switch(treatment: Treatment, running: float, rate: float | None) -> list[Observation]:
    found = []
    if treatment.variable:
        found.append(Observation(treatment.variable, running, text=treatment.text))
    if treatment.rate and rate is not None:
        found.append(Observation(treatment.rate, rate, BY_NAME[treatment.rate].unit))
    return found
