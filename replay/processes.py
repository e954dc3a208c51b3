"""Further processes that share a large replay, each with an engine of its own."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import torch

from cohort.cohort import Cohort
from replay.runner import Replayed, replay_together
from stream.engine.engine import Engine

# Each process loads PyTorch anew, at a cost of a second or two and about 600 MB.
WORTHWHILE_EVENTS = 300_000
DEFAULT_JOBS = 2
_QUEUED_EACH = 3

_engine: Engine  # of a process in the pool


def default_jobs(events: int, device: str) -> int:
    on_gpu = device != "cpu" and torch.cuda.is_available()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return 1 if on_gpu or events < WORTHWHILE_EVENTS else min(DEFAULT_JOBS, cores or 1)


@dataclass(frozen=True)
class Pool:
    processes: int
    open_engine: Callable[[], Engine]

    def share(
        self, parts: Iterable[Cohort], here: Callable[[Cohort], Replayed]
    ) -> Iterator[tuple[int, Replayed]]:
        """Each part's number and result. This process takes a part whenever the pool is busy."""
        pending: dict[int, Future[Replayed]] = {}
        context = get_context("spawn")  # polars' threads do not survive a fork
        with ProcessPoolExecutor(self.processes, context, _start, (self.open_engine,)) as pool:
            for number, part in enumerate(parts):
                for done in [n for n, future in pending.items() if future.done()]:
                    yield done, pending.pop(done).result()
                if len(pending) < _QUEUED_EACH * self.processes:
                    pending[number] = pool.submit(_replay, part)
                else:
                    yield number, here(part)
            for number, future in pending.items():
                yield number, future.result()


def _start(open_engine: Callable[[], Engine]) -> None:
    global _engine
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process answers Ctrl-C
    _engine = open_engine()


def _replay(part: Cohort) -> Replayed:
    return replay_together(part, _engine)
