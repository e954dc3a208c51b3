"""The receivers file: who can be paged, who is for which ward, and who is called next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, HttpUrl, model_validator

from alerts.site import fold_ward
from bridge.paging.receivers import Hl7System, Remote, Trial
from chart.clock import MINUTE_MS
from chart.codemap import Table, read_toml, validate

TRIAL = "(trial)"

_REMIND_MINUTES = 15
_SETTLE_SECONDS = 5
_MAX_DOUBLINGS = 2  # of the wait, once the top of a ladder is reached

_Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Rung(Table):
    after_minutes: Annotated[float, Field(gt=0, le=1440)]  # since the call before it
    add: _Names = Field(default_factory=list)


_Ladder = Annotated[list[Rung], Field(min_length=1)]


@dataclass(frozen=True)
class Routing:
    """Wards are given by their folded names."""

    receivers: Mapping[str, Remote | Trial] = field(default_factory=lambda: {TRIAL: Trial()})
    fallback: Sequence[str] = (TRIAL,)
    wards: Mapping[str, Sequence[str]] = field(default_factory=dict)
    always: Sequence[str] = ()
    ladder: Sequence[Rung] = (Rung(after_minutes=_REMIND_MINUTES),)
    ladders: Mapping[str, Sequence[Rung]] = field(default_factory=dict)
    settle_ms: int = _SETTLE_SECONDS * 1000

    def own(self, ward: str) -> Sequence[str]:
        return self.wards.get(ward, self.fallback)

    def for_ward(self, ward: str) -> list[str]:
        return [*self.own(ward), *self.always]

    def reminded(self, ward: str, reminder: int) -> list[str]:
        """Who gets the reminder with this number, counted from 1."""
        rungs = self.ladders.get(ward, self.ladder)[:reminder]
        return [*self.for_ward(ward), *(name for rung in rungs for name in rung.add)]

    def wait_ms(self, ward: str, reminder: int) -> int | None:
        """How long after the last call that reminder is due, if ever."""
        if not (ladder := self.ladders.get(ward, self.ladder)):
            return None
        rung = min(reminder, len(ladder))
        return round(ladder[rung - 1].after_minutes * MINUTE_MS) << min(
            reminder - rung, _MAX_DOUBLINGS
        )


class _File(Table):
    receivers: dict[
        Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")],
        Annotated[Remote, Field(discriminator="type")],
    ]
    fallback: _Names = Field(default_factory=list)
    wards: dict[str, Annotated[_Names, Field(min_length=1)]] = Field(default_factory=dict)
    always: _Names = Field(default_factory=list)
    board_url: HttpUrl | None = None
    ladder: _Ladder | None = None
    ladders: dict[str, _Ladder] = Field(default_factory=dict)
    remind_also: _Names = Field(default_factory=list)
    remind_minutes: Annotated[float, Field(ge=0, le=1440)] = _REMIND_MINUTES
    settle_seconds: Annotated[float, Field(ge=0, le=600)] = _SETTLE_SECONDS

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not self.fallback:
            raise ValueError('needs fallback = ["NAME"], above any table, for an unknown ward')
        if self.ladder and self.model_fields_set & {"remind_also", "remind_minutes"}:
            raise ValueError("ladder takes the place of remind_minutes and remind_also")
        added = [rung.add for each in (self.ladder or [], *self.ladders.values()) for rung in each]
        routed = [self.fallback, self.always, self.remind_also, *self.wards.values(), *added]
        if unknown := {name for names in routed for name in names} - self.receivers.keys():
            raise ValueError(f"there is no [receivers.{min(unknown)}]")
        for wards in (self.wards, self.ladders):
            if len(set(map(fold_ward, wards))) < len(wards):
                raise ValueError("two wards differ only in letter case or spacing")
        return self


def _linking_to(board_url: HttpUrl | None, receiver: Remote) -> Remote:
    if isinstance(receiver, Hl7System) or receiver.board_url:
        return receiver
    return receiver.model_copy(update={"board_url": board_url})


def read_routes(path: Path | None) -> Routing:
    if path is None:
        return Routing()
    file = validate(_File, read_toml(path), path)
    minutes = file.remind_minutes
    return Routing(
        {name: _linking_to(file.board_url, receiver) for name, receiver in file.receivers.items()},
        file.fallback,
        {fold_ward(ward): names for ward, names in file.wards.items()},
        file.always,
        file.ladder or ([Rung(after_minutes=minutes, add=file.remind_also)] if minutes else []),
        {fold_ward(ward): ladder for ward, ladder in file.ladders.items()},
        round(file.settle_seconds * 1000),
    )
