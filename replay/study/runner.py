"""Runs every method on every split, keeping each result so that an interrupted study resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl
from scipy.stats import rankdata

import model
from cohort.cohort import Cohort
from cohort.splits import fold_of
from replay.study.interpretation import TRACED
from replay.study.methods import FIXED, METHODS, PAPER, Method
from replay.study.settings import Settings
from replay.study.tasks import Task, case1, case2, eligible
from replay.study.trial import Findings, Trial


@dataclass(frozen=True)
class Result:
    """A task's test records, from all its splits together."""

    task: Task
    records: np.ndarray
    scores: dict[str, np.ndarray]  # by method
    lacking: dict[str, list[str]]  # the parts of a bedside score that no record has
    traced: pl.DataFrame

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.task.labels[self.records])


def build_tasks(cohort: Cohort, settings: Settings) -> list[Task]:
    cohort = eligible(cohort)
    if settings.most_septic_stays:
        septic = cohort.stays["onset_ms"].is_not_null().to_numpy()
        draws = np.array([fold_of(name, 1 << 20) for name in cohort.stays["encounter_id"]])
        order = np.argsort(draws, kind="stable")
        spared = order[septic[order]][settings.most_septic_stays :]
        cohort = cohort.take(np.setdiff1d(order, spared))
    random = np.random.default_rng(settings.seed)
    return [
        case1(cohort, random),
        case2(cohort, random, settings.onset_by_hours, settings.controls_each),
    ]


def run_task(task: Task, settings: Settings, kept: Path, done: Callable[[str], None]) -> Result:
    """`done` is given the name of each method as it ends."""
    folder = kept / _fingerprint(task, settings)
    folder.mkdir(parents=True, exist_ok=True)
    trials = [Trial(task, number, settings) for number in range(settings.splits)]
    found: dict[str, list[Findings]] = {}
    for position, (name, method) in enumerate(METHODS.items()):
        found[name] = [_resume(folder / f"{position}-{t.number}.npz", method, t) for t in trials]
        done(name)
    return Result(
        task,
        np.concatenate([trial.split.test for trial in trials]),
        {name: _pool(parts, name not in FIXED) for name, parts in found.items()},
        {name: list(map(str, parts[0].get("lacking", ()))) for name, parts in found.items()},
        pl.concat(pl.DataFrame({name: part[name] for name in TRACED}) for part in found[PAPER]),
    )


def _resume(path: Path, method: Method, trial: Trial) -> Findings:
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):  # not begun, or cut short
        findings = method(trial)
    np.savez(path, allow_pickle=False, **findings)
    return findings


def _pool(parts: Sequence[Findings], fitted: bool) -> np.ndarray:
    """Each split's model has a scale of its own, so its scores go in as ranks."""
    scores = [part["scores"] for part in parts]
    return np.concatenate([(rankdata(own) - 0.5) / len(own) if fitted else own for own in scores])


def _fingerprint(task: Task, settings: Settings) -> str:
    """Results are reused only for the same records, settings and code."""
    digest = sha256(repr(replace(settings, splits=0)).encode())
    digest.update(task.records.readings().hash_rows().to_numpy().tobytes())
    digest.update(task.labels.tobytes() + task.split(0).test.tobytes())
    for package in (Path(__file__).parent, Path(model.__file__).parent):
        for source in sorted(package.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
