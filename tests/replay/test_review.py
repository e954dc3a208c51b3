"""The review of a live system, and the clinicians, on figures that can be worked out by hand."""

import json
from dataclasses import replace

import pytest

from alerts.answers import Choice, encode_answer
from alerts.record import encode_alert
from chart.clock import HOUR_MS, MINUTE_MS, to_datetime, to_ms
from chart.errors import UnusableError
from chart.events import AdtEvent, Measurements
from chart.variables import BY_NAME
from cohort import read_cohort
from cohort.exported import ExportFolder
from cohort.history import HistoryWriter
from cohort.options import ReadOptions
from cohort.times import ORIGIN_MS
from replay.evaluation.summary import summarise
from replay.report import wording
from replay.report.page import render
from replay.runner import replay
from tests.replay.by_hand import CALM, HIGH, engine, summary_of

SITE = {"wards": {"PACU": {"silent": True}}}


def event(stay, hour, name, value):
    time_ms, ward = ORIGIN_MS + hour * HOUR_MS, ("7B", "7b", "<i>8</i>", "PACU")[stay % 4]
    variables = bytes([BY_NAME[name].id])
    return Measurements(f"S{stay}", time_ms, variables, [value], ward=ward, received_ms=time_ms)


def write_alerts(path, events, **site):
    result = engine(**site).process(events, {})
    for position, alert in zip(result.deciding, result.alerts, strict=True):
        alert.emitted_at = to_datetime(events[position].received_ms)
    path.write_bytes(b"".join(encode_alert(alert) + b"\n" for alert in result.alerts))
    return result.alerts


def write_export(folder):
    """48 stays of a day. The first 24 page at hour 6; of those, S0 to S11 get a dose at hour 8.

    Those on 7B are answered after as many minutes as their number, and those on ward 8 are said
    not to be sepsis after an hour. The shadow has no silent ward.
    """
    events = []
    for stay in range(48):
        for hour in range(25):
            events.append(event(stay, hour, "HR", HIGH if stay < 24 and hour >= 6 else CALM))
            events += [event(stay, hour, "Antibiotic", 1)] * (stay < 12 and hour == 8)
    (shadow := (run := folder / "000001_2020-01-02") / "shadow-open").mkdir(parents=True)
    (folder / "export.json").write_text('{"version": 1}')
    history, answers = HistoryWriter(), []
    for sequence, each in enumerate(events):
        history.add(sequence, each)
    history.table().write_parquet(run / "history-00001.parquet")
    for alert in write_alerts(run / "alerts.jsonl", events, **SITE):
        stay = int(alert.encounter_id[1:])
        choice, minutes = Choice(action="acknowledge"), stay
        if stay % 4 == 2:
            reason = "Mrs Rare, bed 4" if stay == 2 else "<b>Pain</b>"
            choice, minutes = Choice(action="not_sepsis", reason=reason), 60
        time = to_datetime(to_ms(alert.emitted_at) + minutes * MINUTE_MS)
        answer = choice.answer(alert.id, alert.episode_id, alert.encounter_id, 1, "RN", time)
        answers += [encode_answer(answer) + b"\n"] * (0 if alert.held else 2)  # as of two days
    (run / "answers.jsonl").write_bytes(b"".join(answers))
    write_alerts(shadow / "alerts.jsonl", events)
    (shadow / "cursor.json").write_text(json.dumps({f"S{stay}": [] for stay in range(40)}))


def review_of(folder, **site):
    cohort, own = read_cohort(folder), engine(**site)
    return summarise(cohort, replay(cohort, own), own, False, export=ExportFolder.at(folder))


@pytest.fixture
def folder(tmp_path, no_doubts):
    write_export(tmp_path)
    return tmp_path


def test_a_review_worked_out_by_hand(folder):
    review = review_of(folder, **SITE)["review"]
    assert (review["pages"], review["held"], review["reproduced"]) == (18, {"silent_ward": 6}, 24)
    assert (review["answered"], review["answered_promptly"]) == (18, 8)
    wards = {ward["ward"]: ward for ward in review["wards"]}
    assert wards.keys() == {"7B", "<i>8</i>", "PACU"}
    assert (wards["7B"]["pages"], wards["7B"]["pages_per_patient_day"]) == (12, pytest.approx(0.5))
    assert wards["7B"]["median_minutes_to_answer"] == 10.5
    assert (wards["<i>8</i>"]["not_sepsis"], wards["PACU"]["held"]) == (6, 6)
    assert wards["<i>8</i>"]["median_minutes_to_answer"] is None  # six are too few
    assert [mark["episodes"] for mark in review["antibiotics"]["given_within"]] == [0, 9, 9]
    assert review["not_sepsis"]["reasons"] == {"<b>pain</b>": 5}
    shadow = review["shadows"]["open"]
    assert (shadow["stays"], shadow["paged_by_both"], shadow["shadow"]["pages"]) == (40, 18, 24)


def test_the_page_keeps_text_as_text_and_says_when_the_replay_differs(folder):
    page = render(review_of(folder))
    assert "The replay gives 18 of its 24 decisions, and 6 others" in page
    assert not any(text in page.lower() for text in ("<i>", "<b>", "rare"))


@pytest.mark.parametrize("name", ["export.json", "*/history-*", "*/alerts.jsonl"])
def test_a_damaged_export_is_named(folder, name):
    next(folder.glob(name)).write_text("{")
    with pytest.raises(UnusableError, match="damaged"):
        review_of(folder)


def test_a_month_has_the_stays_that_began_in_it(read_rows):
    hours = {"A": (0, 800), "B": (743, 750), "C": (744, 745)}
    rows = [{"encounter_id": n, "time": t, "HR": 80} for n in hours for t in hours[n]]
    assert list(read_rows(rows, month="2020-01").stays["encounter_id"]) == ["A", "B"]
    in_paris = read_rows(rows, month="2020-02", timezone="Europe/Paris")
    assert list(in_paris.stays["encounter_id"]) == ["B", "C"]


def test_a_month_of_an_export_has_whole_stays_with_their_merged_parts(tmp_path):
    history = HistoryWriter()
    hours = {0: 2, 1: 1500, 2: 2000}
    for stay, hour in hours.items():
        history.add(0, event(stay, hour, "HR", CALM))
    history.add(1, AdtEvent("S0", ORIGIN_MS + 1500 * HOUR_MS, "merge", into="S1"))
    (run := tmp_path / "000001_2020-04-01").mkdir()
    (tmp_path / "export.json").write_text('{"version": 1}')
    history.table().write_parquet(run / "history-00001.parquet")
    for month, stays, events in (("2020-01", ["S1"], 2), ("2020-03", ["S2"], 1)):
        cohort = read_cohort(tmp_path, ReadOptions(month=month))
        assert (list(cohort.stays["encounter_id"]), len(cohort.events)) == (stays, events)
    with pytest.raises(UnusableError, match="no stay began in 2020-06"):
        read_cohort(tmp_path, ReadOptions(month="2020-06"))


def test_the_clinicians_and_the_holds_worked_out_by_hand(read_rows, no_doubts):
    """All 20 are cultured and treated at hour 10. The pulse of 12 rises at hour 7, of 8 at 12."""
    rows = [
        {
            "encounter_id": f"S{stay}",
            "time": hour,
            "HR": HIGH if hour >= (7 if stay < 12 else 12) else CALM,
            **dict.fromkeys(("Antibiotic", "BloodCulture"), int(hour == 10)),
            "onset": 9,
        }
        for stay in range(20)
        for hour in range(15)
    ]
    summary = summary_of(read_rows(rows))
    clinicians, treatment = summary["clinicians"], summary["treatment"]
    assert (clinicians["alerted_first_share"], clinicians["median_hours_ahead"]) == (0.6, 3)
    assert wording.verdicts(summary)[-1][0] == "Ahead of the clinicians in 60% of septic stays."
    assert summary["held"] == {"treated": {"decisions": 8, "stays": 8}}
    assert (summary["pages"], summary["alerts"]["raised"]) == (12, 12)
    counts = [(own["before_any_dose"], own["within_a_day_of_a_dose"]) for own in treatment.values()]
    assert counts == [(12, 0), (12, 8)]


def test_each_definition_judges_the_same_alerts(cohort_of):
    cohort = cohort_of([([CALM] * 5 + [HIGH] * 5, 8)] * 12 + [([CALM] * 10, None)] * 12)
    onset_ms = cohort.stays["onset_ms"]
    others = {"onset_ms sepsis3": onset_ms, "onset_ms ase": onset_ms - 4 * HOUR_MS}
    cohort = replace(cohort, stays=cohort.stays.with_columns(**others), definition="sepsis3")
    definitions = summary_of(cohort)["definitions"]
    assert [own["caught_share"] for own in definitions.values()] == [1, 0]
    assert definitions["sepsis3"]["median_lead_hours"] == 3
