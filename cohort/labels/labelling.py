"""Applies the definitions to a cohort, and says what the cohort lacks for them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass

from chart.clock import HOUR_MS
from chart.errors import UnusableError
from chart.routes import route_in
from chart.variables import BY_NAME, VARIABLES
from cohort.cohort import Cohort
from cohort.labels import ase, sepsis2, sepsis3
from cohort.labels.conventions import Site
from cohort.labels.record import Record, records
from cohort.options import Definition
from cohort.terminal import progress

ON_ARRIVAL_HOURS = 6  # an onset this soon after the start of a stay was present on arrival
ADULT_AGE = 18

_VERDICT = pl.Schema({"onset_ms": pl.Int64, "evidence": pl.String})
_CULTURES = ("BloodCulture", "Culture")
_PRESSORS = ("Vasopressor", "NorepinephrineRate", "EpinephrineRate", "DopamineRate")


class _Rule(NamedTuple):
    title: str
    judge: Callable[[Record], dict[str, object]]
    columns: Mapping[str, DataTypeClass]
    cultures: Sequence[str]  # one of which is needed
    inputs: dict[str, Sequence[str]]  # what it looks at -> the variables, any of which gives that


_ORGAN_INPUTS: dict[str, Sequence[str]] = {
    "ventilation": ["Ventilated"],
    "vasopressors": _PRESSORS,
    "platelets": ["Platelets"],
    "bilirubin": ["Bilirubin_total"],
    "creatinine": ["Creatinine"],
}
RULES: dict[Definition, _Rule] = {
    "sepsis3": _Rule(
        "Sepsis-3",
        sepsis3.judge,
        sepsis3.COLUMNS,
        _CULTURES,
        {
            "PaO2": ["PaO2"],
            "FiO2": ["FiO2"],
            "blood pressure": ["MAP", "DBP"],
            "coma score": ["GCS"],
            "urine output": ["UrineOutput"],
            **_ORGAN_INPUTS,
        },
    ),
    "ase": _Rule(
        "the Adult Sepsis Event",
        ase.judge,
        ase.COLUMNS,
        ["BloodCulture"],
        {"lactate": ["Lactate"], **_ORGAN_INPUTS},
    ),
    "sepsis2": _Rule(
        "Sepsis-2",
        sepsis2.judge,
        sepsis2.COLUMNS,
        _CULTURES,
        {
            "temperature": ["Temp"],
            "pulse": ["HR"],
            "breathing rate": ["Resp"],
            "white cells": ["WBC"],
        },
    ),
}


def can_label(cohort: Cohort, definition: Definition) -> bool:
    return not _essentials_lacking(_variables_in(cohort), RULES[definition])


def label(cohort: Cohort, definition: Definition, site: Site) -> Cohort:
    """The cohort with this definition's onsets and `evidence`, and the onsets of the others."""
    present, rule = _variables_in(cohort), RULES[definition]
    if lacking := _essentials_lacking(present, rule):
        raise UnusableError(
            "bad_label",
            f"{rule.title} cannot be applied: there is no {' and no '.join(lacking)} event. Add"
            " them as rows or columns, or map your own codes with --code or a site file",
        )
    usable = {name: each for name, each in RULES.items() if not _essentials_lacking(present, each)}
    verdicts: dict[Definition, list[dict[str, object]]] = {name: [] for name in usable}
    with progress("Labelling", len(cohort.stays)) as advance:
        for record in records(cohort, site):
            is_child = (age := record.facts["age"]) is not None and age < ADULT_AGE
            for name, each in usable.items():
                verdicts[name].append(
                    {"evidence": "not an adult"} if is_child else each.judge(record)
                )
            advance(1)

    evidence = pl.DataFrame(verdicts[definition], {**_VERDICT, **rule.columns})
    onset_ms = evidence["onset_ms"]
    onsets = [
        pl.Series(f"onset_ms {name}", [verdict.get("onset_ms") for verdict in own], pl.Int64)
        for name, own in verdicts.items()
    ]
    stays = cohort.stays.with_columns(
        onset_ms,
        *onsets,
        sepsis=onset_ms.is_not_null(),
        on_arrival=onset_ms - cohort.stays["start_ms"] <= ON_ARRIVAL_HOURS * HOUR_MS,
        suspected_ms=evidence["suspected_ms"].set(onset_ms.is_null(), None),
        evidence=evidence.drop("onset_ms").to_struct(),
    )
    notes = [*cohort.notes, *_notes(cohort, definition, present, stays["sepsis"])]
    if definition == "sepsis3" and (settings := site.conventions.sofa_in):
        notes.append(
            f"As the site file asks, SOFA is judged only in {' or '.join(settings)}, so sepsis"
            " elsewhere is missed, or found late."
        )
    return replace(cohort, stays=stays, outcome="onset", definition=definition, notes=notes)


def _variables_in(cohort: Cohort) -> set[str]:
    used = cohort.entries[np.flatnonzero(np.bincount(cohort.entry_of, minlength=1))]
    is_care = used["variable"].is_in([each.id for each in VARIABLES if each.care])
    return {
        VARIABLES[number].name for number in used.filter(~is_care | (used["value"] > 0))["variable"]
    }


def _essentials_lacking(present: set[str], rule: _Rule) -> list[str]:
    needs = (["Antibiotic"], rule.cultures)
    return [" or ".join(names) for names in needs if present.isdisjoint(names)]


def _notes(
    cohort: Cohort, definition: Definition, present: set[str], sepsis: pl.Series
) -> Iterator[str]:
    rule, stays = RULES[definition], cohort.stays
    yield f"By {rule.title}, {sepsis.sum():,} of {len(stays):,} stays have sepsis."
    if cohort.outcome:
        yield "These labels replace those in the files."
    if absent := [what for what, names in rule.inputs.items() if present.isdisjoint(names)]:
        yield (
            f"No stay has any {', '.join(absent)}. {rule.title[0].upper()}{rule.title[1:]} takes"
            " what is missing as normal, so some cases may be missed or found late."
        )
    if children := (stays["age"] < ADULT_AGE).sum():
        yield f"The definitions are for adults, so no child's stay ({children:,}) has an onset."
    if definition != "sepsis2" and "esrd" not in stays:
        yield "No stay is marked esrd, so end-stage renal disease may pass for an acute injury."
    if definition == "ase" and "disposition" not in stays:
        yield (
            "There is no disposition column, so a patient who died or was transferred before the"
            " fourth antimicrobial day is missed."
        )
    if definition == "ase" and _has_unnamed_doses(cohort):
        yield "Antibiotics with no name are taken as one drug, and with no route as injected."


def _has_unnamed_doses(cohort: Cohort) -> bool:
    texts = cohort.entries.filter(variable=BY_NAME["Antibiotic"].id, value=1)["text"]
    return any(text is None or route_in(text) is None for text in texts)
