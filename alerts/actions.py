"""A clinician's answer to an episode, as it is published on the actions topic."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

ActionKind = Literal["acknowledge", "treating", "snooze"]


class Action(Struct, kw_only=True):
    id: str
    action: ActionKind
    episode_id: str
    encounter_id: str
    sequence: int  # of the newest alert that the clinician saw; a later escalation is unanswered
    by: str
    time: datetime
    until: datetime | None = None  # when a snooze ends


encode_action = msgspec.json.Encoder().encode
decode_action = msgspec.json.Decoder(Action).decode
