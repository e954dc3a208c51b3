import numpy as np
import pytest
import yaml

from chart.scores import mews, news2, qsofa, sirs, total
from cohort import read_cohort
from cohort.bedside import bedside_scores

MEASURED = {
    "Pulse": "HR",
    "Heart rate": "HR",
    "Systolic BP": "SBP",
    "Systolic blood pressure": "SBP",
    "Temperature": "Temp",
    "Respiration rate": "Resp",
    "spO2": "O2Sat",
}
# Where a case only ticks a criterion: a variable, a value that misses it and one that meets it.
TICKED = {
    "Temp >": ("Temp", 38, 38.1),
    "Heart rate >": ("HR", 90, 91),
    "Respiratory rate >": ("Resp", 20, 21),
    "WBC >": ("WBC", 12, 12.1),
    "Altered Mentation": ("GCS", 15, 14),
    "Respiration Rate ≥": ("Resp", 21, 22),
    "Systolic Blood Pressure": ("SBP", 101, 100),
    "Supplemental oxygen": ("O2Flow", 0, 2),
    "Consciousness": ("AVPU", 0, 1),
    "Hypercapnic": ("hypercapnic", False, True),
}
RESPONSES = {"Alert": 0, "Voice": 2, "Pain": 3, "Unresponsive": 4}


def fields(section):
    return {key.partition("|")[2]: str(v) for group in section.values() for key, v in group.items()}


def chart_of(case):
    latest = {}
    for label, text in fields(case["input"]).items():
        if label in MEASURED:
            latest[MEASURED[label]] = float(text.partition(",")[0])
        elif label == "AVPU Observation":
            latest["AVPU"] = RESPONSES[text.split("|")[1]]
        for start, (name, missing, meeting) in TICKED.items():
            if label.startswith(start):
                latest[name] = missing if text.startswith("0") else meeting
    return latest


@pytest.mark.parametrize(
    ("name", "score", "count"),
    [
        ("NEWS2", lambda latest: news2(latest, latest["hypercapnic"]), 19),
        ("MEWS", mews, 7),
        ("SIRS", sirs, 6),
        ("qSOFA", qsofa, 4),
    ],
)
def test_the_published_cases(test_data, name, score, count):
    [path] = (test_data / "bedside-scores").glob(f"{name}*")
    cases = yaml.safe_load(path.read_text())["test_cases"]
    assert len(cases) == count
    for case in cases:
        points = {label.lower(): text for label, text in fields(case["expected_output"]).items()}
        # These cases use a later MEWS that adds urine output, which the original does not have.
        urine = sum(int(text[0]) for label, text in points.items() if label.startswith("urine"))
        assert total(score(chart_of(case))) == int(points["total score"]) - urine, case["id"]


@pytest.mark.parametrize(
    ("name", "values", "points"),
    [
        ("Resp", [8, 9, 11, 12, 20, 20.4, 20.5, 24, 25], [3, 1, 1, 0, 0, 0, 2, 2, 3]),
        ("HR", [40, 41, 50, 51, 90, 91, 110, 111, 130, 131], [3, 1, 1, 0, 0, 1, 1, 2, 2, 3]),
        ("SBP", [90, 91, 100, 101, 110, 111, 219, 220], [3, 2, 2, 1, 1, 0, 0, 3]),
        ("Temp", [35, 35.1, 36, 36.1, 38, 38.1, 39, 39.1], [3, 1, 1, 0, 0, 1, 1, 2]),
        ("O2Sat", [91, 92, 93, 94, 95, 96], [3, 2, 2, 1, 1, 0]),
        ("FiO2", [0.21, 0.22], [0, 2]),
        ("GCS", [15, 14], [0, 3]),
    ],
)
def test_news2_at_the_edges_of_its_bands(name, values, points):
    assert total(news2({name: values})).tolist() == points


def test_an_unmeasured_part_is_missing_and_not_normal():
    parts = news2({"HR": 80, "Temp": np.nan})
    assert [part for part, points in parts.items() if not np.isnan(points)] == ["pulse"]


def test_a_cohort_is_scored_from_the_newest_values_that_have_arrived(tmp_path):
    path = tmp_path / "cohort.csv"
    path.write_text(
        "encounter_id,time,available_at,HR,Resp\n"
        "A,2024-03-13 10:00,,135,\n"
        "A,2024-03-13 11:00,,,25\n"
        "A,2024-03-13 09:00,2024-03-13 12:00,70,\n"  # late, and older than the pulse of 135
        "A,2024-03-14 10:30,,,25\n"  # that pulse is now over a day old
        "B,2024-03-14 10:30,,70,\n"
    )
    assert bedside_scores(read_cohort(path))["NEWS2"].tolist() == [3, 6, 6, 3, 0]
