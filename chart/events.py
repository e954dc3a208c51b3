"""Events as the engine takes them and as history stores them: checked and converted.

These classes are part of the stored format. A new field needs a default. Events are stored by
position, to stay compact, so theirs go at the end; a release that lacks one refuses the record.
"""

from typing import Literal

from msgspec import Struct

Status = Literal["final", "corrected", "retracted"]
Comparator = Literal["<", "<=", ">", ">="]
AdtAction = Literal["admit", "update", "discharge", "reopen", "cancel", "merge"]
CareSetting = Literal["emergency", "ward", "icu"]
Sex = Literal["female", "male", "other"]

DEFAULT_SETTING: CareSetting = "ward"  # unknown whereabouts get the sensitive behaviour
ADULT_AGE = 18  # younger patients are not scored
ANY_VARIABLE = 255  # in a retraction that names only a result's id


class Detail(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What an observation says beyond its value."""

    result: int = 0  # a 64-bit hash of the result's id; 0 where it has none
    status: Status = "final"
    comparator: Comparator | None = None
    issued_ms: int | None = None  # when this version of the result was released, if stated
    text: str | None = None  # a care event's drug or specimen


PLAIN = Detail()


class Measurements(Struct, tag=0, array_like=True, forbid_unknown_fields=True, gc=False):
    """Observations made at one time, as parallel columns."""

    encounter_id: str
    time_ms: int
    variables: bytes  # their ids
    values: list[float]  # NaN in a retraction that gives no value
    details: list[Detail] | None = None  # None where all are PLAIN
    patient_id: str | None = None
    ward: str | None = None
    bed: str | None = None
    setting: CareSetting | None = None
    received_ms: int | None = None  # None where it is not known


class AdtEvent(Struct, tag=1, array_like=True, forbid_unknown_fields=True, gc=False):
    """An admission, update, discharge, reopening, cancellation or merge."""

    encounter_id: str
    time_ms: int
    action: AdtAction
    age: float | None = None
    sex: Sex | None = None
    into: str | None = None
    patient_id: str | None = None
    ward: str | None = None
    bed: str | None = None
    setting: CareSetting | None = None
    received_ms: int | None = None  # None where it is not known
    outpatient: bool | None = None  # None where the message does not say


class NotSepsisEvent(Struct, tag=3, array_like=True, forbid_unknown_fields=True, gc=False):
    """A clinician's answer that an episode is not sepsis."""

    encounter_id: str
    time_ms: int
    episode_id: str
    sequence: int  # of the newest alert that the clinician saw
    received_ms: int | None = None


Event = Measurements | AdtEvent  # what a feed sends
InputEvent = Event | NotSepsisEvent
