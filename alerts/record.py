"""An alert, as it is stored and, unless it was held back, published."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from chart.clock import HORIZON_HOURS
from chart.contribution import Basis, Outcome
from chart.events import DEFAULT_SETTING, CareSetting, Comparator

DEFAULT_POLICY = "default"  # the name of the policy where a site has no file

Kind = Literal["raised", "escalated", "cleared"]
Source = Literal["model", "screen"]
ScreenLevel = Literal["sepsis", "shock"]
ClearReason = Literal[
    "recovered",
    "discharged",
    "cancelled",
    "merged",
    "retracted",
    "under_18",
    "lapsed",
    "not_sepsis",
    "comfort_care",
    "silenced",
]
HoldReason = Literal["comfort_care", "silent_ward", "outpatient", "excluded", "treated"]


class Contributor(Struct, omit_defaults=True):
    variable: str
    value: float
    unit: str
    time: datetime
    share: float
    basis: Basis
    text: str
    comparator: Comparator | None = None
    earlier_value: float | None = None
    earlier_time: datetime | None = None


class Treatment(Struct, omit_defaults=True):
    """One kind of care that the patient has had."""

    variable: str
    time: datetime  # when it was last given
    text: str  # such as "antibiotic (ceftriaxone)"


class Alert(Struct, kw_only=True):
    id: str
    episode_id: str
    sequence: int  # counts an encounter's alerts from 1
    kind: Kind
    reason: ClearReason | None = None
    held: HoldReason | None = None  # why it paged nobody. Such an alert is never published
    source: Source = "model"
    level: ScreenLevel | None = None  # the screen's highest in this episode
    organs: list[str] = []  # those that this episode has seen failing
    encounter_id: str
    time: datetime  # of the newest reading behind it, or of the discharge or merge that ended it
    clock: datetime | None = None  # the encounter's newest event time when it was decided
    emitted_at: datetime | None = None  # set on the way out: the engine has no clock
    risk: float | None
    threshold: float
    usual_risk: float
    outcome: Outcome = "onset"
    horizon_hours: int = HORIZON_HOURS  # of an onset
    model: str
    policy: str = DEFAULT_POLICY
    patient_id: str | None = None
    ward: str | None = None
    bed: str | None = None
    setting: CareSetting = DEFAULT_SETTING
    contributors: list[Contributor] = []
    given: list[Treatment] = []  # in the day before a page
    summary: str = ""


encode_alert = msgspec.json.Encoder().encode
decode_alert = msgspec.json.Decoder(Alert).decode
