import numpy as np
import polars as pl
import pytest

from chart.clock import HOUR_MS, to_datetime
from cohort import read_cohort
from cohort.options import ReadOptions
from cohort.times import ORIGIN_MS


@pytest.fixture
def read_rows(tmp_path):
    """Read dictionaries, whose times are in hours, as a wide cohort."""

    def read_rows(rows, **options):
        pl.DataFrame(rows, infer_schema_length=None).write_csv(tmp_path / "cohort.csv")
        return read_cohort(tmp_path / "cohort.csv", ReadOptions(time_format="hours", **options))

    return read_rows


@pytest.fixture
def cohort_of(read_rows, no_doubts):
    def cohort_of(stays, **columns):
        """Each stay is its hourly pulses, and its hour of onset or None."""
        rows = [
            {
                "encounter_id": f"S{n:04}",
                "time": hour + 1 / 3,
                "HR": pulse,
                "onset": onset and onset + 1 / 3,
            }
            | {name: values[n] for name, values in columns.items()}
            for n, (pulses, onset) in enumerate(stays)
            for hour, pulse in enumerate(pulses)
        ]
        return read_rows(rows, keep=tuple(columns))

    return cohort_of


@pytest.fixture(scope="session")
def ward(tmp_path_factory):
    """A long file of 60 simulated stays with late labs. Every third worsens; S59 is a child."""
    random, rows = np.random.default_rng(0), []
    for stay in range(60):
        start_ms = ORIGIN_MS + int(random.integers(3000)) * 60_000
        onset = to_datetime(start_ms + 20 * HOUR_MS) if stay % 3 == 0 else None
        facts = (9 if stay == 59 else 30 + stay, "FM"[stay % 2], f"<b>{stay % 2}</b>", onset)
        for hour in range(24):
            ill = min(1, max(0, hour - 8) / 8) if onset else 0
            time = to_datetime(start_ms + hour * HOUR_MS)
            vitals = {
                "HR": 75 + 60 * ill,
                "Temp": 36.8 + 2.8 * ill,
                "Resp": 15 + 18 * ill,
                "SBP": 125 - 42 * ill,
                "MAP": 88 - 32 * ill,
                "FiO2": 0.22 + 0.5 * ill,
            }
            for code, value in vitals.items():
                rows.append((f"S{stay}", time, None, code, value * random.normal(1, 0.005), *facts))
            if hour % 6 == 2:
                reported = to_datetime(start_ms + hour * HOUR_MS + 90 * 60_000)
                rows.append((f"S{stay}", time, reported, "Lactate", 1 + 5 * ill, *facts))
    names = ["encounter_id", "time", "available_at", "code", "value", "age", "sex", "ward", "onset"]
    path = tmp_path_factory.mktemp("ward") / "ward.parquet"
    pl.DataFrame(rows, names, orient="row", infer_schema_length=None).write_parquet(path)
    return path


@pytest.fixture
def no_doubts(monkeypatch):
    """The engine believes a pulse that leaps, so that an alert comes with the risk."""
    monkeypatch.setattr("stream.engine.stages.lone_leap", lambda *_: None)
