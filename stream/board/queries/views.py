"""What the pages show and the JSON API gives. docs/board.md describes each field."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from alerts.answers import Answer
from alerts.record import Alert, Contributor
from chart.events import Comparator, Sex
from stream.engine.encounter import Status

AlertState = Literal["none", "unanswered", "acknowledged", "treating", "snoozed"]
DataState = Literal["current", "thin", "stale", "no_data", "under_18", "loading"]
Trend = Literal["rising", "steady", "falling"]
Group = Literal["alerting", "scored", "unknown"]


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
    time: datetime
    escalated: bool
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
    reasons: list[Contributor]
    news2: News2 | None


class EngineStatus(Struct):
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


class WardView(Struct):
    engine: EngineStatus
    wards: dict[str, Counts]  # the empty name stands for an unknown ward
    counts: Counts
    total: int
    offset: int
    patients: list[Row]


class Measured(Struct, gc=False):
    time: datetime
    value: float
    comparator: Comparator | None


class Series(Struct):
    variable: str
    label: str
    unit: str
    bedside: bool
    normal: tuple[float, float]
    readings: list[Measured]


class PatientView(Struct):
    engine: EngineStatus
    patient: Row
    risks: list[Point]
    alerts: list[Alert]
    actions: list[Answer]
    series: list[Series]
