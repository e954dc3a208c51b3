import numpy as np
import polars as pl
import pytest
import torch

from chart.clock import HOUR_MS
from cohort import read_cohort
from cohort.times import ORIGIN_MS
from model.folder import load_model


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def features():
    return load_model().settings["icu"].network.features


@pytest.fixture(scope="session")
def stays_file(tmp_path_factory):
    """500 simulated stays. One in four worsens before a late onset, and has the longer record."""
    random, parts = np.random.default_rng(0), []
    for stay in range(500):
        onset = int(random.integers(10, 30)) if stay % 4 == 0 else None
        hours = np.arange(onset + 4 if onset else random.integers(8, 34))
        ill = (1 - (onset - hours) / 9).clip(0, 1) if onset else 0 * hours
        start_ms = ORIGIN_MS + int(random.integers(3000)) * 60_000
        usual = {
            "HR": (75, 60, 4),
            "Temp": (36.8, 2.8, 0.2),
            "Resp": (15, 18, 1),
            "SBP": (125, -42, 6),
        }
        columns = {
            name: random.normal(well + change * ill, noise)
            for name, (well, change, noise) in usual.items()
        }
        columns |= {
            "encounter_id": f"S{stay}",
            "time": start_ms + hours * HOUR_MS,
            "onset": onset and start_ms + onset * HOUR_MS,
            "age": 9 if stay == 0 else 20 + stay % 70,
            "ward": "=1+1|<b>" if stay < 400 else "small" if stay < 410 else None,
        }
        parts.append(pl.DataFrame(columns))
    table = pl.concat(parts, how="vertical_relaxed")
    path = tmp_path_factory.mktemp("study") / "stays.parquet"
    table.with_columns(pl.col("time", "onset").cast(pl.Datetime("ms", "UTC"))).write_parquet(path)
    return path


@pytest.fixture(scope="session")
def cohort(stays_file):
    return read_cohort(stays_file)
