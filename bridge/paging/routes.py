"""The receivers file: who can be paged, and who is for which ward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from bridge.paging.receivers import Remote, Trial
from chart.clock import MINUTE_MS
from chart.codemap import Table, read_toml, validate

TRIAL = "(trial)"

_REMIND_MINUTES = 15
_SETTLE_SECONDS = 5

_Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


@dataclass(frozen=True)
class Routing:
    receivers: Mapping[str, Remote | Trial] = field(default_factory=lambda: {TRIAL: Trial()})
    fallback: Sequence[str] = (TRIAL,)
    wards: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by folded name
    always: Sequence[str] = ()
    remind_also: Sequence[str] = ()
    remind_ms: int = _REMIND_MINUTES * MINUTE_MS
    settle_ms: int = _SETTLE_SECONDS * 1000

    def for_ward(self, ward: str | None) -> list[str]:
        return [*self.wards.get(_fold(ward or ""), self.fallback), *self.always]


class _File(Table):
    receivers: dict[
        Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")],
        Annotated[Remote, Field(discriminator="type")],
    ]
    fallback: _Names = Field(default_factory=list)
    wards: dict[str, Annotated[_Names, Field(min_length=1)]] = Field(default_factory=dict)
    always: _Names = Field(default_factory=list)
    remind_also: _Names = Field(default_factory=list)
    remind_minutes: Annotated[float, Field(ge=0, le=1440)] = _REMIND_MINUTES
    settle_seconds: Annotated[float, Field(ge=0, le=600)] = _SETTLE_SECONDS

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not self.fallback:
            raise ValueError('needs fallback = ["NAME"], above any table, for an unknown ward')
        routed = [self.fallback, self.always, self.remind_also, *self.wards.values()]
        if unknown := {name for names in routed for name in names} - self.receivers.keys():
            raise ValueError(f"there is no [receivers.{min(unknown)}]")
        if len({_fold(ward) for ward in self.wards}) < len(self.wards):
            raise ValueError("two wards differ only in letter case or spacing")
        return self


def read_routes(path: Path | None) -> Routing:
    if path is None:
        return Routing()
    file = validate(_File, read_toml(path), path)
    return Routing(
        file.receivers,
        file.fallback,
        {_fold(ward): names for ward, names in file.wards.items()},
        file.always,
        file.remind_also,
        round(file.remind_minutes * MINUTE_MS),
        round(file.settle_seconds * 1000),
    )


def _fold(ward: str) -> str:
    return " ".join(ward.casefold().split())
