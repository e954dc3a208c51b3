from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from chart.clock import HOUR_MS
from chart.errors import UnusableError
from chart.variables import BY_NAME, VARIABLES
from replay.study.runner import build_tasks
from replay.study.settings import Settings
from replay.study.tabular import aggregates, worst_parts
from replay.study.trial import Trial


@pytest.fixture(scope="module")
def tasks(cohort):
    return build_tasks(cohort, Settings())


def limits(task):
    """Each record's first and last hours, and its stay's onset, from the start of that stay."""
    charts = task.charts
    return charts.hours[charts.first_rows[:-1]], charts.hours[task.last_rows], charts.onset_hours


def test_case_1_takes_one_of_two_equal_halves_of_a_septic_stay(tasks):
    first, last, onset = limits(task := tasks[0])
    later, middle = task.labels, (onset - 4) / 2
    assert len(later) == 124  # all but the child
    assert 0.35 < later.mean() < 0.65
    assert (last[later] == onset[later] - 4).all()
    assert (first[later] > middle[later]).all()
    assert (first[~later] == 0).all()
    assert (last - first == np.ceil(middle) - 1).all()


def test_case_2_ends_four_hours_before_onset_and_controls_have_the_cases_lengths(tasks, cohort):
    _, last, onset = limits(task := tasks[1])
    cases = task.labels
    assert cases.sum() > 100
    assert (last[cases] == onset[cases] - 4).all()
    assert np.isinf(onset[~cases]).all()
    each = (~cases).sum() // cases.sum()
    assert sorted(task.span_hours[~cases]) == sorted(np.repeat(task.span_hours[cases], each))
    stays = task.records.stays
    followed = (stays["end_ms"] - stays["start_ms"]).to_numpy() / HOUR_MS - last
    assert followed[~cases].min() >= 4


def test_later_onsets_are_left_out_of_case_2_and_do_not_become_controls(cohort):
    task = build_tasks(cohort, Settings(onset_by_hours=20))[1]
    assert task.charts.onset_hours[task.labels].max() == 20
    assert np.isinf(task.charts.onset_hours[~task.labels]).all()


def test_a_result_that_arrives_after_the_cut_is_not_in_the_record(cohort):
    events = cohort.events.with_columns(pl.col("available_ms") + HOUR_MS // 2)
    task = build_tasks(replace(cohort, events=events), Settings())[1]
    _, last, onset = limits(task)
    assert (last[task.labels] == onset[task.labels] - 5).all()


def test_splits_are_80_10_10_and_no_stay_both_validates_and_tests(tasks):
    task = tasks[1]
    splits = [task.split(number) for number in range(5)]
    for split in splits:
        parts = [split.training, split.validation, split.test]
        assert sorted(np.concatenate(parts)) == list(range(len(task.labels)))
        shares = [len(part) / len(task.labels) for part in parts]
        assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
        assert all(0 < task.labels[part].mean() < 1 for part in parts)
    held_back = np.concatenate([part for s in splits for part in (s.validation, s.test)])
    assert len(set(held_back)) == len(held_back)


def test_deciles_come_from_the_training_records_alone(tasks):
    trial, charts = Trial(tasks[1], 0, Settings()), tasks[1].charts
    pulses = charts.values[np.isin(charts.stay, trial.split.training), 0]
    assert trial.features.knots[0, -2] == pytest.approx(np.quantile(pulses, 0.98))


def test_too_few_septic_stays_are_refused_with_the_counts(cohort):
    with pytest.raises(UnusableError, match=r"Case 1 has \d+ positive and \d+ negative"):
        build_tasks(cohort.take(np.arange(40)), Settings())


def test_aggregates_are_those_of_each_record(tasks):
    charts = tasks[1].charts
    table = aggregates(charts).reshape(charts.stays, 5, len(VARIABLES))
    own = charts.values[charts.stay == 7, 0].astype(float)
    assert table[7, :, 0] == pytest.approx([len(own), own.mean(), own.min(), own.max(), own.std()])
    assert table[7, :, BY_NAME["WBC"].id] == pytest.approx([0, *[np.nan] * 4], nan_ok=True)


def test_a_bedside_score_takes_the_worst_of_the_last_24_hours(tasks):
    task = tasks[1]
    record = int(task.span_hours.argmax())
    readings = task.records.readings().with_row_index().filter(stay=record, variable=0)
    assert len(readings) > 24

    def points(hours_back, pulse):
        values = task.records.entries[task.records.entry_of]
        pulses = np.full(len(readings), 70.0)
        pulses[-1 - hours_back] = pulse
        values = values.with_columns(values["value"].scatter(readings["index"], pulses))
        records = replace(task.records, entries=values, entry_of=np.arange(len(values)))
        return worst_parts(replace(task, records=records), "NEWS2")["pulse"][record]

    assert [points(23, 135), points(23, 45), points(24, 135)] == [3, 1, 0]
