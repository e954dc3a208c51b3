import numpy as np
import polars as pl
import pytest

from chart.clock import HOUR_MS, to_datetime
from cohort.times import ORIGIN_MS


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
