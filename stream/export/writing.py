"""Copies what is new in the store to an export folder. A run is there whole or not at all."""

import fcntl
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

import msgspec
from msgspec import Struct

from alerts.answers import NO_EPISODE, encode_answer
from alerts.record import encode_alert
from chart.clock import now_ms, to_datetime
from chart.errors import UnusableError
from cohort import exported
from cohort.exported import ExportFolder
from cohort.history import HistoryWriter
from stream.engine.encounter import MergeEvent
from stream.runtime.settings import Settings
from stream.store.answers import AnswerStore
from stream.store.format import Entry
from stream.store.redis import RedisStore

_ROWS_A_FILE = 500_000
_ENCOUNTERS_AT_ONCE = 50

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


class _Position(Struct, array_like=True):
    """How far an encounter has been exported."""

    events: int = 0
    episode_ids: set[str] = set()  # whose answers may yet come


@dataclass
class Counts:
    events: int = 0
    alerts: int = 0
    gaps: int = 0  # stays of which some events had expired


def export(
    settings: Settings, out: Path, shadows: Sequence[str], progress: Progress
) -> list[Counts]:
    """What was added for the workers themselves, and then for each shadow."""
    if out.exists() and not ExportFolder.at(out) and any(out.iterdir()):
        raise UnusableError("bad_option", f"{out} holds other files; name a new or empty folder")
    if not all(re.fullmatch(r"[\w.-]+", name) for name in shadows):
        raise UnusableError("bad_option", "--shadow takes the name that SEPSIS_SHADOW gave it")
    stores = {Path(): RedisStore(settings)}
    for name in shadows:
        stores[Path(exported.SHADOW + name)] = RedisStore(
            settings.model_copy(update={"shadow": name})
        )
    listed = {}
    for place, store in stores.items():
        store.check()
        listed[place] = store.encounter_ids()
        if not listed[place]:
            raise UnusableError(
                "no_value",
                f"Redis holds no history under {store.prefix}. Check SEPSIS_REDIS,"
                " SEPSIS_NAMESPACE and the name of any shadow",
            )
    with _new_run(out, settings.key_prefix) as run:
        parts = {
            place: _Part(store, ExportFolder(out), run, place) for place, store in stores.items()
        }
        with progress("Exporting", sum(map(len, listed.values()))) as advance:
            for place, part in parts.items():
                part.write(listed[place], advance)
        parts[Path()].write_answers(AnswerStore(settings))
    return [part.counts for part in parts.values()]


@contextmanager
def _new_run(out: Path, key_prefix: str) -> Iterator[Path]:
    out.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files hold patient data
    marker, described = out / exported.MARKER, {"version": exported.VERSION, "source": key_prefix}
    if not marker.exists():
        marker.write_text(json.dumps(described) + "\n")
    with marker.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UnusableError("busy", f"another export is writing to {out}") from None
        if json.load(file) != described:
            raise UnusableError("bad_option", f"{out} is the export of another namespace or shadow")
        unfinished = out / ".unfinished"
        rmtree(unfinished, ignore_errors=True)
        yield unfinished
        earlier = [int(run.parent.name[:6]) for run in ExportFolder(out).files(exported.CURSOR)]
        unfinished.rename(out / f"{max(earlier, default=0) + 1:06}_{to_datetime(now_ms()):%F}")


class _Part:
    """One store's share of a run. A shadow reads the same events, so only its alerts are kept."""

    def __init__(self, store: RedisStore, folder: ExportFolder, run: Path, place: Path) -> None:
        self.counts = Counts()
        self._store, self._path, self._is_shadow = store, run / place, place != Path()
        cursors = folder.files(str(place / exported.CURSOR))
        try:
            self._earlier = msgspec.json.decode(
                cursors[-1].read_bytes() if cursors else b"{}", type=dict[str, _Position]
            )
        except msgspec.DecodeError:
            raise UnusableError("bad_file", f"{cursors[-1]} is damaged") from None
        self._positions: dict[str, _Position] = {}
        self._history, self._files = HistoryWriter(), 0

    def write(self, ids: list[str], advance: Callable[[int], None]) -> None:
        self._path.mkdir(parents=True)
        known = {*ids, *self._earlier}
        with (self._path / exported.ALERTS).open("wb") as alerts:
            for start in range(0, len(ids), _ENCOUNTERS_AT_ONCE):
                own = ids[start : start + _ENCOUNTERS_AT_ONCE]
                for stored in self._store.states(own):
                    for entry in self._new_entries(stored.state.encounter_id, stored.event_count):
                        alerts.writelines(encode_alert(alert) + b"\n" for alert in entry.alerts)
                        self._add(entry, known)
                    if len(self._history) >= _ROWS_A_FILE:
                        self._flush()
                advance(len(own))
        self._flush()
        (self._path / exported.CURSOR).write_bytes(msgspec.json.encode(self._positions))

    def write_answers(self, answers: AnswerStore) -> None:
        """All that the exported episodes have so far. A reader takes each once, by its id."""
        episode_ids = [each for own in self._positions.values() for each in own.episode_ids]
        with (self._path / exported.ANSWERS).open("wb") as file:
            for own in answers.of_episodes([NO_EPISODE, *episode_ids]).values():
                file.writelines(encode_answer(answer) + b"\n" for answer in own)

    def _new_entries(self, encounter_id: str, event_count: int) -> list[Entry]:
        position = self._earlier.get(encounter_id, _Position())
        if event_count < position.events:  # Redis was emptied, or the id is in use again
            position = _Position()
        self._positions[encounter_id] = position
        if event_count == position.events:
            return []
        (entries,) = self._store.history({encounter_id: range(position.events, event_count)})
        self.counts.gaps += not entries or entries[0].first > position.events
        position.events = event_count
        position.episode_ids.update(a.episode_id for entry in entries for a in entry.alerts)
        return entries

    def _add(self, entry: Entry, known_ids: set[str]) -> None:
        self.counts.events += len(entry.events)
        self.counts.alerts += len(entry.alerts)
        for sequence, event in enumerate(() if self._is_shadow else entry.events, entry.first):
            if isinstance(event, MergeEvent):
                merged_id = event.source.encounter_id
                self._history.add_merge(sequence, event.time_ms, event.encounter_id, merged_id)
                for copied in () if merged_id in known_ids else event.measurements:
                    self._history.add(sequence, copied)
            else:
                self._history.add(sequence, event)

    def _flush(self) -> None:
        if len(self._history):
            self._files += 1
            name = f"{exported.HISTORY}-{self._files:05}.parquet"
            self._history.table().write_parquet(self._path / name)
            self._history = HistoryWriter()
