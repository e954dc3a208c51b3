"""What the pages show and the JSON API gives. docs/board.md describes each field."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from alerts.answers import Answer
from alerts.care import ClockStep
from alerts.record import Alert, Contributor, HoldReason, ScreenLevel, Source, Treatment
from chart.contribution import Outcome
from chart.events import CareSetting, Comparator, Sex
from stream.engine.encounter import Status

AlertState = Literal[
    "none", "unanswered", "acknowledged", "treating", "snoozed", "not_sepsis", "lapsed", "held"
]
DataState = Literal["current", "thin", "stale", "no_data", "under_18", "loading"]
FeedState = Literal["live", "quiet", "rejected", "empty"]
NoAlertCause = Literal["not_sepsis", "isolated_sign"]
Trend = Literal["rising", "steady", "falling"]
Group = Literal["alerting", "held", "scored", "unknown"]


class Scale(Struct, frozen=True):
    """What a risk means where the patient is, and where it alerts."""

    setting: CareSetting
    outcome: Outcome
    usual_risk: float
    upper_threshold: float
    lower_threshold: float


class News2(Struct):
    total: int
    parts: dict[str, int | None]
    missing: list[str]


class Point(Struct, gc=False):
    time: datetime
    risk: float


class OpenAlert(Struct):
    episode_id: str
    sequence: int
    time: datetime  # of the newest reading behind it
    fired_at: datetime
    source: Source
    level: ScreenLevel | None
    criteria: list[Contributor]  # of the screen, if that is the source
    amended: bool  # a reading behind it has since been corrected or withdrawn
    escalated: bool
    held: HoldReason | None  # why the newest decision paged nobody
    action: Answer | None  # the newest, even if it has lapsed
    action_published: bool


class Row(Struct, weakref=True, eq=False):  # its drawing is kept for as long as it lives
    encounter_id: str
    patient_id: str | None
    ward: str | None
    bed: str | None
    age: float | None
    sex: Sex | None
    status: Status
    scale: Scale
    group: Group
    data: DataState
    missing_vitals: list[str]
    measured_at: datetime | None
    data_age_minutes: int | None
    risk: float | None  # None unless it is current
    last_risk: float | None
    trend: Trend | None
    recent_risks: list[Point]
    alert_state: AlertState
    alert: OpenAlert | None
    no_alert_because: NoAlertCause | None  # though the risk is over its threshold
    treatment: Answer | None  # marked before any alert
    given: list[Treatment]  # in the last day
    comfort_care_since: datetime | None
    reasons: list[Contributor]
    news2: News2 | None


class EngineStatus(Struct):
    """The usual risk and the thresholds are those of the ward or the patient asked for."""

    state: Literal["current", "behind", "starting"]
    behind_seconds: int | None
    simulated: bool
    model: str
    horizon_hours: int
    usual_risk: float
    upper_threshold: float
    lower_threshold: float
    stale_hours: float


class Counts(Struct):
    patients: int = 0
    alerting: int = 0
    unanswered: int = 0
    unknown: int = 0
    held: int = 0


class Feed(Struct):
    state: FeedState
    measured_at: datetime | None  # the newest reading of any of its patients
    rejected: int  # messages, since the last that was taken


class WardStatus(Struct):
    name: str | None  # None for all wards together, and empty for an unknown ward
    setting: CareSetting | None  # None for all wards together
    feed: Feed
    silent: bool = False  # the site's policy pages nobody there


class Unanswered(Struct):
    episode_id: str
    sequence: int
    encounter_id: str
    ward: str | None
    bed: str | None
    level: ScreenLevel | None


class WardView(Struct):
    engine: EngineStatus
    ward: WardStatus
    unanswered: list[Unanswered]  # newest first
    ward_statuses: dict[str, WardStatus]
    wards: dict[str, Counts]  # the empty name stands for an unknown ward
    counts: Counts
    total: int
    offset: int
    patients: list[Row]


class Bed(Struct):
    name: str | None
    alert_state: AlertState
    is_unknown: bool  # its risk is


class WallWard(Struct):
    status: WardStatus
    beds: list[Bed]


class WallView(Struct):
    """It holds nothing that identifies a patient, so no page that is drawn from it can."""

    engine: EngineStatus
    ward: WardStatus
    unanswered: list[Unanswered]  # each with its place for an episode's id, and no encounter's
    counts: Counts
    wards: list[WallWard]


class Measured(Struct, gc=False):
    time: datetime
    value: float
    comparator: Comparator | None
    text: str | None = None  # a drug or a specimen


class Series(Struct):
    variable: str
    label: str
    unit: str
    bedside: bool
    normal: tuple[float, float]
    readings: list[Measured]


class Amendment(Struct):
    variable: str
    was: Measured
    now: Measured | None  # None if it was withdrawn


class CareEvent(Struct):
    variable: str
    done: Measured


class ClockItem(Struct):
    step: ClockStep
    label: str
    done: Measured | None  # None while it is still due


class TreatmentClock(Struct):
    opened_at: datetime  # the time of the readings that opened the episode
    items: list[ClockItem]


class PatientView(Struct):
    engine: EngineStatus
    ward: WardStatus
    unanswered: list[Unanswered]  # on the patient's ward
    patient: Row
    merged: list[str]  # the encounters whose histories are part of this one
    risks: list[Point]
    alerts: list[Alert]
    actions: list[Answer]
    series: list[Series]
    amendments: list[Amendment]
    care: list[CareEvent]
    clock: TreatmentClock | None
