from datetime import UTC, datetime, timedelta

import pytest

from chart.clock import HOUR_MS, to_ms
from cohort import read_cohort
from cohort.options import ReadOptions

MIDNIGHT = datetime(2024, 3, 4, tzinfo=UTC)  # of hospital day 1


@pytest.fixture
def simulated(tmp_path):
    """A cohort of simulated stays, each a list of (hours since MIDNIGHT, code, value[, text]).

    Each has a normal pulse at hour 0. A last stay has a culture and a dose, so that the cohort
    can be labelled whatever the others hold.
    """

    def simulated(stays, facts=None, **options):
        facts = facts or {}
        other = [(1, "BloodCulture", 1), (2, "Antibiotic", 1)]
        lines = [",".join(["encounter_id,time,code,value,text_value", *facts])]
        for name, rows in {**stays, "Z": other}.items():
            for hours, code, value, *text in [(0, "HR", 70), *rows]:
                time = (MIDNIGHT + timedelta(hours=hours)).isoformat()
                cells = [name, time, code, value, *(text or [""]), *facts.values()]
                lines.append(",".join(map(str, cells)))
        (tmp_path / "cohort.csv").write_text("\n".join(lines))
        return read_cohort(tmp_path / "cohort.csv", ReadOptions(**options))

    return simulated


@pytest.fixture
def verdict(simulated):
    """One stay's evidence, with its onset in hours since MIDNIGHT."""

    def verdict(definition, rows, facts=None, **options):
        stay = simulated({"A": rows}, facts, definition=definition, **options).stays.row(
            0, named=True
        )
        onset = stay["onset_ms"] and (stay["onset_ms"] - to_ms(MIDNIGHT)) / HOUR_MS
        return stay["evidence"] | {"onset": onset, "on_arrival": stay["on_arrival"]}

    return verdict
