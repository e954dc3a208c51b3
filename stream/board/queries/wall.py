"""A ward as a wall may show it: beds and their alerts, with nothing that identifies a patient."""

from collections.abc import Iterable
from urllib.parse import quote

from msgspec.structs import replace

from stream.board.queries.census import Ward
from stream.board.queries.patients import as_people_sort
from stream.board.queries.views import Bed, EngineStatus, WallView, WallWard


def wall_view(engine: EngineStatus, whole: Ward, parts: Iterable[Ward]) -> WallView:
    unanswered = [
        replace(each, episode_id=quote(f"{each.ward}/{each.bed}"), encounter_id="")
        for each in whole.unanswered
    ]
    wards = [WallWard(ward.status, _beds(ward)) for ward in parts if ward.patients]
    return WallView(engine, whole.status, unanswered, whole.counts, wards)


def _beds(ward: Ward) -> list[Bed]:
    beds = [Bed(p.stored.state.bed, p.alert_state, p.group == "unknown") for p in ward.patients]
    return sorted(beds, key=lambda bed: (not bed.name, as_people_sort(bed.name or "")))
