from alerts.care import treatment_clock
from chart.clock import HOUR_MS
from chart.timeline import Reading
from chart.variables import BY_NAME


def clock(*charted, opened=30):
    """The hour at which each step was done."""
    readings = [Reading(int(h * HOUR_MS), BY_NAME[name].id, *rest) for h, name, *rest in charted]
    entries = treatment_clock(readings, opened * HOUR_MS)
    return {entry.step: entry.done and entry.done.time_ms / HOUR_MS for entry in entries}


def test_everything_is_due_until_it_is_charted():
    due = {"lactate": None, "blood_culture": None, "antibiotic": None}
    assert clock((30, "HR", 120)) == due
    assert clock((20, "Lactate", 5), (2, "Antibiotic", 1), (31, "BloodCulture", 0)) == due


def test_what_stood_at_the_opening_counts_or_else_the_first_since():
    doses = [(hour, "Antibiotic", 1) for hour in (36, 12, 20)]
    cultures = [(hour, "BloodCulture", 1) for hour in (33, 31)]
    done = clock(*doses, *cultures, (29, "Lactate", 2))
    assert done == {"lactate": 29, "blood_culture": 31, "antibiotic": 20}


def test_a_high_lactate_asks_for_a_repeat():
    assert clock((31, "Lactate", 4))["repeat_lactate"] is None
    assert clock((31, "Lactate", 2, 0, ">"))["repeat_lactate"] is None
    assert clock((31, "Lactate", 4), (31, "Lactate", 4.2))["repeat_lactate"] is None
    assert clock((29, "Lactate", 4), (33, "Lactate", 3))["repeat_lactate"] == 33
    assert clock((29, "Lactate", 1), (33, "Lactate", 3))["repeat_lactate"] is None
