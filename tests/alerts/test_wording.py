import pytest

from alerts.record import Alert
from alerts.wording import MAX_SUMMARY_LENGTH, describe, summarise
from chart.clock import HOUR_MS, to_datetime
from chart.contribution import Contribution
from chart.timeline import Reading
from chart.variables import BY_NAME


def reading(name, value, hour=3, comparator=None):
    return Reading(hour * HOUR_MS, BY_NAME[name].id, value, 0, comparator)


RISING_PULSE = Contribution(reading("HR", 124), 0.4, "trend", reading("HR", 88, hour=0))
FEVER = Contribution(reading("Temp", 39.2), 0.3)


def alert(contributions=(), **fields):
    basics = {"id": "a", "episode_id": "e", "sequence": 1, "kind": "raised", "model": "m"}
    figures = {"time": to_datetime(0), "risk": 0.041, "threshold": 0.02, "usual_risk": 0.004}
    contributors = [*map(describe, contributions)]
    return Alert(**basics | figures | fields, encounter_id="E1", contributors=contributors)


@pytest.mark.parametrize(
    ("contribution", "text"),
    [
        (RISING_PULSE, "pulse 124, up from 88 in 3 h"),
        (FEVER, "temperature 39.2 C"),
        (Contribution(reading("FiO2", 0.55), 0.2), "inspired oxygen 55%"),
        (Contribution(reading("Lactate", 15, comparator=">"), 0.2), "lactate >15 mmol/L"),
        (Contribution(reading("Lactate", 1.1), 0.2, "ordered"), "lactate was ordered"),
        (Contribution(reading("Lactate", 2, comparator=">"), 0.2, "ordered"), "lactate >2 mmol/L"),
        (Contribution(reading("AVPU", 1), 0.2), "newly confused"),
        (Contribution(reading("TriageLevel", 2), 0.2), "triage level 2"),
    ],
)
def test_a_reason_reads_as_a_nurse_would_say_it(contribution, text):
    assert describe(contribution).text == text


def test_the_sentence_gives_risk_usual_rate_place_and_reasons():
    assert summarise(alert([RISING_PULSE, FEVER], ward="ED", bed="12", patient_id="P7")) == (
        "Sepsis risk 4.1% within 4 h (usual 0.4%), ED bed 12:"
        " pulse 124, up from 88 in 3 h; temperature 39.2 C."
    )


def test_the_sentence_fits_a_pager_whatever_the_place_is_called():
    summary = summarise(alert([RISING_PULSE] * 5, ward="A\r\nB\x00" * 50, bed="9" * 200))
    assert len(summary) <= MAX_SUMMARY_LENGTH
    assert summary.isprintable()
    assert "pulse 124" in summary


def test_a_clearing_says_why():
    summary = summarise(alert(kind="cleared", reason="discharged", risk=None, bed="4"))
    assert summary == "Sepsis alert cleared, bed 4: the patient was discharged."


def test_a_risk_of_diagnosis_names_no_hours():
    assert summarise(alert([FEVER], outcome="diagnosis")) == (
        "Sepsis risk 4.1% this stay (usual 0.4%): temperature 39.2 C."
    )


def test_a_screens_page_gives_its_criteria_and_no_probability():
    lactate = Contribution(reading("Lactate", 5.5), 0.5)
    page = alert([lactate, FEVER], source="screen", level="shock", ward="4B")
    assert summarise(page, 3 * HOUR_MS) == (
        "Septic shock screen met, 4B, as of 3 h ago: lactate 5.5 mmol/L; temperature 39.2 C."
    )
