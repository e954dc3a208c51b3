"""Warnings for a cohort that will mislead, however good or bad the model is."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from chart.clock import HORIZON_HOURS, HOUR_MS
from chart.variables import BY_NAME, VARIABLES
from cohort.bedside import VITAL_SIGNS
from cohort.splits import is_test
from model.measures import WINDOW_HOURS
from replay.alert_table import IS_PAGE
from replay.evaluation.evaluation import Evaluation

_FEW_CASES = 100
_NOTABLE_SHARE = 0.1
_ENRICHED_SHARE = 0.25
_LONGEST_STAY_DAYS = 180
_PHYSIONET_ID = r"^p[01]\d{5}$"
_NHAMCS_ID = r"^20[012]\d-\d{5}$"
_LONGER = 1.5


def cautions(evaluation: Evaluation, shipped_model: bool) -> list[str]:
    found = list(_of_outcomes(evaluation) if evaluation.labelled else [])
    if shipped_model and evaluation.labelled:
        ids = evaluation.cohort.stays["encounter_id"]
        if ids.str.contains(_PHYSIONET_ID).all() and not all(map(is_test, ids)):
            found.insert(
                0,
                "These look like PhysioNet 2019 stays, on which the shipped model was trained, so"
                " the figures flatter it. Give --split test to keep only those it has not seen.",
            )
        if ids.str.contains(_NHAMCS_ID).all():
            found.insert(
                0,
                "These look like NHAMCS visits. The shipped model was trained on some of that"
                " survey's years, which the model card lists, and figures for those flatter it.",
            )
    if evaluation.cohort.events["setting"].has_nulls() and evaluation.main_rules.setting == "ward":
        found.append(
            "Where the cohort gives no care setting, stays were scored as on a ward. For an"
            " emergency department or intensive care, give --setting or a setting column."
        )
    held = evaluation.replayed.held.filter(IS_PAGE, held="silent_ward")
    if len(held) > _NOTABLE_SHARE * evaluation.pages.sum():
        found.append(
            f"The policy's silent wards held back pages ({len(held):,}), which catch nobody. To"
            " see what going live would bring, replay under a policy in which they are not silent."
        )
    return [*found, *_of_charts(evaluation)]


def _of_outcomes(evaluation: Evaluation) -> Iterator[str]:
    septic = evaluation.septic
    if septic.sum() < _FEW_CASES:
        yield (
            f"The number of septic stays, {septic.sum()}, is too small to decide on. Aim for"
            f" {_FEW_CASES} or more."
        )
    if not septic.any():
        return
    if septic.mean() > _ENRICHED_SHARE:
        yield (
            f"{septic.mean():.0%} of stays are septic. If cases were picked on purpose, the"
            " predictive value and the calibration will not hold on a ward."
        )
    yield from _of_onsets(evaluation) if evaluation.has_onsets else _of_diagnoses(evaluation)
    for name in [name for name in evaluation.rivals if name not in ("MEWS", "SIRS", "qSOFA")]:
        known = evaluation.rivals[name].known[evaluation.outcomes.judged]
        if len(known) and (unknown := 1 - known.mean()) > _NOTABLE_SHARE:
            cause = (
                "no recent vital sign"
                if name == "NEWS2"
                else f"no value of {name.removeprefix('Your ')}"
            )
            yield (
                f"{unknown:.0%} of events have {cause}. A score says nothing there, so it is"
                " compared with the engine only where it has something to go on."
            )


def _of_diagnoses(evaluation: Evaluation) -> Iterator[str]:
    septic, events = evaluation.septic, np.diff(evaluation.cohort.first_events)
    if not septic.all() and (longer := events[septic].mean() / events[~septic].mean()) > _LONGER:
        yield (
            f"Septic stays have {longer:.1f} times as many events as others, so more chances to"
            " alert, and an alert may have come after the diagnosis. The figures for the first set"
            " of vital signs have neither fault."
        )
    if evaluation.main_rules.scale.outcome == "onset":
        yield (
            f"The risk in this setting is of onset within {HORIZON_HOURS} hours, so diagnoses"
            " cannot show whether it is calibrated."
        )


def _of_onsets(evaluation: Evaluation) -> Iterator[str]:
    septic, outcomes = evaluation.septic, evaluation.outcomes
    if untimed := (evaluation.cohort.stays["sepsis"].to_numpy() & ~septic).sum():
        yield (
            f"Some stays ({untimed:,}) are marked as septic but have no onset, and count as"
            " controls. To judge by diagnoses instead, give --code onset=ignore."
        )
    onset_hours, first_events = outcomes.onset_hours[septic], evaluation.cohort.first_events
    first_hours, last_hours = (
        outcomes.hours[first_events[:-1]],
        outcomes.hours[first_events[1:] - 1],
    )
    if not septic.all():
        usual_end = np.quantile(last_hours[~septic], 0.95)
        if (late := (onset_hours > usual_end).mean()) > 2 * _NOTABLE_SHARE:
            yield (
                f"Controls' records end much earlier than cases': 95% are over by hour"
                f" {usual_end:.0f}, while {late:.0%} of onsets come later. Cases have longer in"
                " which to alert, which flatters the share caught, the lead time and the"
                f" predictive value. Rely on the figures for the first {WINDOW_HOURS} hours."
            )
    if (early := (onset_hours <= first_hours[septic]).mean()) > _NOTABLE_SHARE / 2:
        yield (
            f"In {early:.0%} of septic stays, onset is no later than the first observation. They"
            " count as missed, though nothing could have caught them."
        )
    if (cut := (onset_hours - last_hours[septic] > HORIZON_HOURS).mean()) > _NOTABLE_SHARE:
        yield (
            f"In {cut:.0%} of septic stays, the record ends over {HORIZON_HOURS} hours before"
            " onset. Check that onsets and observations are in the same time zone."
        )
    events, variables = evaluation.cohort.events, evaluation.cohort.entries["variable"].unique()
    has_labs = any(not VARIABLES[index].bedside for index in variables)
    if has_labs and events["available_ms"].equals(events["time_ms"], check_names=False):
        yield (
            "Labs count from the time in the file, since it has no available_at. If that is when"
            " they were drawn, real alerts would come later by the laboratory's turnaround."
        )


def _of_charts(evaluation: Evaluation) -> Iterator[str]:
    cohort = evaluation.cohort
    variable_of = cohort.entries["variable"].to_numpy()[cohort.entry_of]
    stay_starts = cohort.offsets[cohort.first_events[:-1]]
    lacking = [
        variable
        for variable in map(BY_NAME.__getitem__, VITAL_SIGNS)
        if np.logical_or.reduceat(variable_of == variable.id, stay_starts).mean() < 0.5
    ]
    if lacking:
        yield (
            f"Most stays have no {', no '.join(variable.label for variable in lacking)}. If the"
            f" file holds these under other names, map them as in --code NAME={lacking[0].name}."
        )
    days = (pl.col("end_ms") - pl.col("start_ms")) / (24 * HOUR_MS)
    if (long := cohort.stays.select((days > _LONGEST_STAY_DAYS).mean()).item()) > _NOTABLE_SHARE:
        yield (
            f"{long:.0%} of stays last over {_LONGEST_STAY_DAYS} days, so the id seems to name a"
            " patient and not a visit. Name a column of visit numbers with"
            " --column encounter_id=NAME, or cut records at their silences with --gap-days 2."
        )
