"""Notes who saw or answered for which patient. An entry is saved before anything is shown."""

import time
from collections.abc import Callable, Iterable
from typing import Protocol

from stream.board.access.roles import User
from stream.board.threads import ask
from stream.runtime.access_log import Access, AccessKind, Seen

_NOBODY = "(not signed in)"
_REPEAT_SECONDS = 3600
_PATIENTS_AN_ENTRY = 250  # well within the size of a Kafka record


class Identified(Protocol):
    @property
    def encounter_id(self) -> str: ...
    @property
    def patient_id(self) -> str | None: ...
    @property
    def ward(self) -> str | None: ...


class AccessLog:
    def __init__(self, save: Callable[[Access], None]) -> None:
        self._save = save
        self._noted: set[tuple[object, ...]] = set()
        self._noted_since = time.monotonic()

    async def note(
        self, user: User, action: AccessKind, patients: Iterable[Identified] = (), detail: str = ""
    ) -> None:
        seen = [Seen(each.encounter_id, each.patient_id, each.ward) for each in patients]
        for start in range(0, len(seen) or 1, _PATIENTS_AN_ENTRY):
            access = Access(
                action=action,
                user=user.identity.name or _NOBODY,
                subject=user.identity.subject,
                address=user.address,
                detail=detail,
                patients=seen[start : start + _PATIENTS_AN_ENTRY],
            )
            await ask(self._save, access)
        self._recently_noted().update(_key(user, action, each) for each in seen)

    async def note_new(self, user: User, action: AccessKind, shown: Iterable[Identified]) -> None:
        """For what is asked for again and again: each patient in it is noted once an hour."""
        noted = self._recently_noted()
        if new := [each for each in shown if _key(user, action, each) not in noted]:
            await self.note(user, action, new)

    def _recently_noted(self) -> set[tuple[object, ...]]:
        if time.monotonic() - self._noted_since > _REPEAT_SECONDS:
            self._noted, self._noted_since = set(), time.monotonic()
        return self._noted


def _key(user: User, action: AccessKind, patient: Identified) -> tuple[object, ...]:
    who = user.identity.name, user.identity.subject, user.address
    return *who, action, patient.encounter_id, patient.patient_id
