"""Reads a request's fields, and says plainly what is wrong with one."""

import re
from typing import TypeVar, get_args

import msgspec
from aiohttp import web

from alerts.answers import MAX_NAME_LENGTH, MAX_REASON_LENGTH, MAX_SNOOZE_MINUTES, AnswerKind
from stream.board.access.archive import MAX_DAYS
from stream.board.queries.views import Group

_MUST_BE = {
    "offset": "a whole number, 0 or more",
    "limit": "a whole number, 1 or more",
    "group": f"one of {', '.join(get_args(Group))}",
    "id": "the encounter's id",
    "encounter_id": "the encounter's id",
    "episode_id": "the alert's episode_id",
    "sequence": "the alert's sequence, a whole number",
    "action": f"one of {', '.join(get_args(AnswerKind))}",
    "minutes": f"a whole number from 1 to {MAX_SNOOZE_MINUTES}",
    "reason": f"text of up to {MAX_REASON_LENGTH} characters",
    "by": f"a name of up to {MAX_NAME_LENGTH} characters",
    "days": f"a whole number from 1 to {MAX_DAYS}",
}
_FIELD = re.compile(r"(?:at `\$\.|field `)([^`]*)`$")  # as msgspec names it

_T = TypeVar("_T")


def read_fields(fields: object, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        text = f"{error}."
        if field := _FIELD.search(str(error)):
            must = _MUST_BE.get(field[1])
            text = f'"{field[1]}" must be {must}.' if must else f'There is no field "{field[1]}".'
        raise web.HTTPBadRequest(text=text) from None
