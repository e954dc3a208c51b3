"""What each user may do, and on which wards."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

from pydantic import Field, model_validator

from alerts.site import fold_ward
from chart.codemap import Table, read_toml, validate
from stream.board.access.users import fold_name
from stream.board.queries.wards import Wards, is_within

Role = Literal["display", "view", "answer", "administer"]  # each includes those before it

_ROLES = get_args(Role)


class Identity(NamedTuple):
    name: str  # empty where nobody signs in
    subject: str | None = None  # from an OpenID provider, as the groups are
    groups: tuple[str, ...] = ()


class Grant(Table):
    role: Role = Field(description="What they may do.")
    users: tuple[str, ...] = Field(default=(), description="Names in the file of users.")
    groups: tuple[str, ...] = Field(default=(), description="Groups at the OpenID provider.")
    wards: tuple[str, ...] | None = Field(default=None, description="Where. By default, all.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.users or self.groups):
            raise ValueError("it needs users or groups")
        if self.wards == ():
            raise ValueError("wards is empty; leave it out to grant every ward")
        return self

    def is_for(self, identity: Identity) -> bool:
        """A provider's user never gets the rights of a namesake in the file of users."""
        if identity.subject is not None:
            return not set(self.groups).isdisjoint(identity.groups)
        return fold_name(identity.name) in self._folded_users

    @cached_property
    def _folded_users(self) -> frozenset[str]:
        return frozenset(map(fold_name, self.users))


class Roles(Table):
    format: Literal[1] = Field(default=1, description="The version of this file's layout.")
    grants: tuple[Grant, ...] = Field(default=(), description="A user gets all that name them.")

    def of(self, identity: Identity) -> list[Grant]:
        return [grant for grant in self.grants if grant.is_for(identity)]


def read_roles(path: Path) -> Roles:
    """Raises ValueError, naming the file and each wrong key."""
    roles = validate(Roles, read_toml(path), path)
    if not roles.grants:
        raise ValueError(f"{path} has no [[grants]] table, so it would let nobody in")
    return roles


@dataclass(frozen=True)
class User:
    identity: Identity
    grants: Collection[Grant]
    address: str | None

    def wards(self, role: Role) -> Wards:
        """Where the user has this role. It is empty if that is nowhere."""
        enough = [g.wards for g in self.grants if _ROLES.index(g.role) >= _ROLES.index(role)]
        if None in enough:
            return None
        return frozenset(fold_ward(ward) for wards in enough for ward in wards or ())

    def has(self, role: Role) -> bool:
        return self.wards(role) != frozenset()

    def may(self, role: Role, ward: str | None) -> bool:
        return is_within(ward, self.wards(role))
