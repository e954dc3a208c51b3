"""Runs a streaming network over timelines, in batches, at a cost that does not grow with a stay.

A network step is an hour of chart. Each request starts from the newest saved state that its
change leaves valid, which is normally that of the last closed hour. Steps that do not depend on
each other share one pass, whichever encounters and events they come from.
"""

import math
from array import array
from collections.abc import Sequence

import numpy as np
import torch

from chart.clock import HOUR_MS
from chart.contribution import Contribution
from chart.timeline import Timeline
from chart.variables import VARIABLES
from model.explain import explain
from model.interface import SavedState, Subject
from model.monotone import MonotoneNetwork
from model.network import StreamingNetwork

RECENT_STATES = 4  # the open hour and three before it: a lab two hours late costs three steps
ANCHOR_STEPS = 24  # two older states are kept this far apart, for results that are later still
_ANCHORS = 2
_MAX_PLANNED_STEPS = 16_384  # bounds the memory that rebuilding many stays takes
_STEPS_A_PASS = 512  # keeps a pass within the processor's cache
_INITIAL_ROW = 0
_NO_LOGITS = np.empty(0, np.float32)

# A saved state: its hour, its row in the pool, its step counted from the start of the stay, and
# its level (the pass that computes it). Plain tuples, as one is made for every event.
_State = tuple[int, int, int, int]
_HOUR, _ROW, _STEP = range(3)


class SteppingRunner:
    def __init__(
        self,
        network: MonotoneNetwork | StreamingNetwork,
        device: torch.device,
        cache_bytes: int = 0,
    ) -> None:
        self._network = network.to(device).eval()
        self._device = device
        self._row_bytes = 4 * self._network.state_size
        rows = cache_bytes // self._row_bytes + 2 * _MAX_PLANNED_STEPS
        self._pool = torch.empty(rows, self._network.state_size, device=device)
        self._pool[_INITIAL_ROW] = self._network.initial_state()
        self.reset()

    def reset(self) -> None:
        self._states: dict[Timeline, list[_State]] = {}
        self._free_rows: list[int] = []
        self._used_rows = _INITIAL_ROW + 1
        self._done_level = 0
        self._logits = _NO_LOGITS
        self._clear_plan()

    def _clear_plan(self) -> None:
        self._steps: list[int] = []  # four numbers a step: level, from row, to row, gap in hours
        self._values = array("f")  # for each step: every variable's value, then the patient's age
        self._answers: list[int] = []  # for each request, where its last step ends in `_steps`
        self._retired_rows: list[int] = []  # planned steps may still read these

    def queue(self, timeline: Timeline, changed_from_ms: int | None, age: float | None) -> None:
        states = self._states.get(timeline)
        if states is None:
            states = self._states[timeline] = []
        newest_ms = timeline.newest_ms
        assert newest_ms is not None
        newest_hour = newest_ms // HOUR_MS
        changed_hour, years = newest_hour, math.nan if age is None else age
        if changed_from_ms is not None and changed_from_ms < newest_ms:
            changed_hour = changed_from_ms // HOUR_MS
        while states and states[-1][_HOUR] >= changed_hour:
            self._retired_rows.append(states.pop()[_ROW])
        if (states[-1][_HOUR] + 1 if states else timeline.oldest_hour) == newest_hour:
            self._plan(states, newest_hour, timeline.newest_hour(), years)
        else:
            for hour, values in timeline.hours(states[-1][_HOUR] + 1 if states else None):
                self._plan(states, hour, values, years)
        self._answers.append(len(self._steps))
        if len(self._steps) >= 4 * _MAX_PLANNED_STEPS:
            self._execute()

    def run(self) -> np.ndarray:
        self._execute()
        logits, self._logits = self._logits, _NO_LOGITS
        return logits

    def explain(self, subjects: Sequence[Subject]) -> list[list[Contribution]]:
        return explain(self._network, subjects)

    def forget(self, timeline: Timeline) -> None:
        self._retired_rows.extend(state[_ROW] for state in self._states.pop(timeline, ()))

    def save(self, timeline: Timeline) -> SavedState | None:
        if not (states := self._states.get(timeline)):
            return None
        hour, row, step, _ = states[-RECENT_STATES:][0]
        return SavedState(hour, step, self._pool[row].cpu().numpy().tobytes())

    def restore(self, timeline: Timeline, saved: SavedState) -> None:
        row = self._new_row()
        self._grow_pool()
        with torch.inference_mode():
            self._pool[row] = torch.frombuffer(bytearray(saved.values), dtype=torch.float32)
        self._states[timeline] = [(saved.hour, row, saved.step, 0)]

    def cached_bytes(self) -> int:
        rows = self._used_rows - len(self._free_rows) - len(self._retired_rows)
        return rows * self._row_bytes

    def _plan(self, states: list[_State], hour: int, values: "array[float]", age: float) -> None:
        row = self._free_rows.pop() if self._free_rows else self._new_row()
        last_hour, last_row, step, level = states[-1] if states else (hour, _INITIAL_ROW, 0, 0)
        level = (level if level > self._done_level else self._done_level) + 1
        self._steps += (level, last_row, row, hour - last_hour)
        self._values += values
        self._values.append(age)
        states.append((hour, row, step + 1, level))
        if len(states) > RECENT_STATES:
            if states[-RECENT_STATES - 1][_STEP] % ANCHOR_STEPS:
                self._retired_rows.append(states.pop(-RECENT_STATES - 1)[_ROW])
            elif len(states) > RECENT_STATES + _ANCHORS:
                self._retired_rows.append(states.pop(0)[_ROW])

    def _new_row(self) -> int:
        if self._free_rows:
            return self._free_rows.pop()
        self._used_rows += 1
        return self._used_rows - 1

    def _execute(self) -> None:
        if self._steps:
            steps = np.fromiter(self._steps, np.int64, len(self._steps)).reshape(-1, 4)
            order = np.argsort(steps[:, 0], kind="stable")
            values = np.frombuffer(self._values, np.float32).reshape(-1, len(VARIABLES) + 1)
            logits = np.empty(len(steps), np.float32)
            logits[order] = self._take_steps(steps[order], values[order]).cpu().numpy()
            answers = logits[np.array(self._answers) // 4 - 1]
            self._logits = np.concatenate([self._logits, answers])
            self._done_level = int(steps[order[-1], 0])
        self._free_rows += self._retired_rows
        self._clear_plan()

    @torch.inference_mode()
    def _take_steps(self, steps: np.ndarray, values: np.ndarray) -> torch.Tensor:
        self._grow_pool()
        _, from_rows, to_rows, gaps = torch.from_numpy(steps.T.copy()).to(self._device)
        hours = torch.from_numpy(values).to(self._device)
        ages = hours[:, -1]
        gaps = gaps.float()
        logits = []
        level_start = 0
        for level_end in [*(np.flatnonzero(np.diff(steps[:, 0])) + 1).tolist(), len(steps)]:
            for start in range(level_start, level_end, _STEPS_A_PASS):
                part = slice(start, min(start + _STEPS_A_PASS, level_end))
                state = self._pool.index_select(0, from_rows[part])
                state, logit = self._network.step(state, hours[part], gaps[part], ages[part])
                self._pool.index_copy_(0, to_rows[part], state)
                logits.append(logit)
            level_start = level_end
        return torch.cat(logits)

    def _grow_pool(self) -> None:
        if self._used_rows > len(self._pool):
            larger = self._pool.new_empty(self._used_rows * 3 // 2, self._pool.shape[1])
            larger[: len(self._pool)] = self._pool
            self._pool = larger
