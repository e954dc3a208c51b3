"""A small simulated site, charted at irregular times."""

import numpy as np
import polars as pl

from chart.clock import HOUR_MS, to_datetime
from cohort.times import ORIGIN_MS

# Its sepsis shows most in the coma score and in magnesium, as that of no shipped model does.
_LEVELS = {
    "HR": (80, 12, 10),
    "Temp": (36.9, 0.4, 0.3),
    "Resp": (16, 2, 2),
    "SBP": (122, -6, 12),
    "GCS": (14, -4, 0.5),
    "Magnesium": (2, 1.5, 0.2),
}


def write_irregular_cohort(path, stays, seed=0, septic_every=5):
    random, rows = np.random.default_rng(seed), []
    for stay in range(stays):
        start_ms = ORIGIN_MS + int(random.integers(10**9))
        onset = random.uniform(10, 30) if stay % septic_every == 0 else None
        onset_time = onset and to_datetime(start_ms + int(onset * HOUR_MS))
        hours = np.cumsum([0, *random.choice([0.05, 0.1, 1, 2.5, 4], 24)])
        for hour in hours[hours < (onset or 30) + 2]:
            ill = np.clip((hour - onset + 10) / 6, 0, 1) if onset else 0
            time = to_datetime(start_ms + int(hour * HOUR_MS))
            for code, (well, change, noise) in _LEVELS.items():
                if random.random() < 0.8:
                    value = random.normal(well + ill * change, noise)
                    rows.append((f"S{stay}", time, code, value, 9 if stay == 1 else 60, onset_time))
        if onset:
            rows.append((f"S{stay}", time, "Antibiotic", 1, 60, onset_time))  # never an input
    names = ["encounter_id", "time", "code", "value", "age", "onset"]
    pl.DataFrame(rows, names, orient="row", infer_schema_length=None).write_parquet(path)
    return path
