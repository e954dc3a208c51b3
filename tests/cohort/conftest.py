import pytest

from chart.clock import to_datetime
from chart.variables import VARIABLES
from cohort import read_cohort
from cohort.options import ReadOptions


@pytest.fixture
def read(tmp_path):
    """Read text as a cohort file."""

    def read(text, name="cohort.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_cohort(path, ReadOptions(**options))

    return read


@pytest.fixture
def listed():
    """A cohort's readings as (encounter, time, variable, value)."""

    def listed(cohort):
        return [
            (event.encounter_id, f"{to_datetime(event.time_ms):%F %H:%M}", VARIABLES[v].name, value)
            for event in cohort.measurements()
            for v, value in zip(event.variables, event.values, strict=True)
        ]

    return listed
