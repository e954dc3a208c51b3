"""The alerts beside what the clinicians did: who was first, and what the holds spared them."""

from copy import copy

import numpy as np
import polars as pl

from chart.clock import DAY_MS, HOUR_MS
from chart.variables import BY_NAME
from cohort.cohort import Cohort
from replay.alert_table import IS_PAGE
from replay.evaluation.evaluation import USUAL_CUTOFFS, Evaluation, Figures, Flags, Floats, median
from replay.evaluation.resampling import Resampler
from replay.runner import replay
from stream.engine.engine import Engine

_SUSPICION = ("Antibiotic", "BloodCulture", "Culture")
_DEFAULT_HOLDS = ("treated", "comfort_care", "outpatient")


def done(cohort: Cohort, *names: str) -> pl.DataFrame:
    """The stay and `done_ms` of each such act of care, in order of time."""
    is_act = pl.col("variable").is_in([BY_NAME[name].id for name in names]) & (pl.col("value") > 0)
    positions = np.flatnonzero(
        cohort.entries.select(is_act).to_series().to_numpy()[cohort.entry_of]
    )
    rows = np.searchsorted(cohort.offsets, positions, side="right") - 1
    return cohort.events[rows].select("stay", done_ms="time_ms").sort("done_ms")


def beside_doses(pages: pl.DataFrame, cohort: Cohort) -> pl.DataFrame:
    """`pages`, which has stay and emitted_ms, with the hours since and until an antibiotic."""
    doses, pages = done(cohort, "Antibiotic"), pages.sort("emitted_ms")
    for name, strategy in (("since_dose", "backward"), ("until_dose", "forward")):
        pages = pages.join_asof(
            doses,
            left_on="emitted_ms",
            right_on="done_ms",
            by="stay",
            strategy=strategy,  # type: ignore[arg-type]
            check_sortedness=False,
        )
        apart = (pl.col("emitted_ms") - pl.col("done_ms")).abs() / HOUR_MS
        pages = pages.with_columns(apart.alias(name)).drop("done_ms")
    return pages


def first_suspicion_hours(evaluation: Evaluation) -> Floats:
    """When each stay's first culture was taken or antibiotic given; NaN if it has neither."""
    stays = evaluation.cohort.stays
    first = done(evaluation.cohort, *_SUSPICION).group_by("stay").first()
    first_ms = stays.join(first, on="stay", how="left", maintain_order="left")["done_ms"]
    return np.asarray(((first_ms - stays["start_ms"]) / HOUR_MS).to_numpy(), float)


def against_clinicians(evaluation: Evaluation, resampler: Resampler) -> Figures | None:
    """Of the septic stays with a culture or an antibiotic, those that were alerted before it."""
    acted = first_suspicion_hours(evaluation)
    if np.isnan(acted).all():
        return None
    cases = evaluation.septic & ~np.isnan(acted)
    news2 = evaluation.rivals["NEWS2"].scores >= USUAL_CUTOFFS["NEWS2"][0]
    news2_first = evaluation.first_hours(news2) < acted
    first = evaluation.first_alert_hours < acted
    # Before a patient's first reading, neither the engine nor a score has anything to go on.
    had_chance = evaluation.first_hours(evaluation.rivals["NEWS2"].known) < acted

    def among(own: Flags) -> Figures:
        ahead = np.where(own & first, acted - evaluation.first_alert_hours, np.nan)
        return {
            "septic_stays": own.sum(),
            "alerted_first": (own & first).sum(),
            "acted_by_first_vital_sign": (own & ~had_chance).sum(),
            **resampler.figure("alerted_first_share", own & first, own),
            **resampler.figure("news2_first_share", own & news2_first, own),
            "median_hours_ahead": median(ahead),
            "median_hours_ahead_interval": resampler.median(ahead),
        }

    if not evaluation.has_onsets:
        return among(cases)
    on_arrival = evaluation.on_arrival
    return among(cases) | {
        "on_arrival": among(cases & on_arrival),
        "later": among(cases & ~on_arrival),
    }


def holds(evaluation: Evaluation) -> Figures:
    """The pages that were held back, by reason."""
    held = evaluation.replayed.held.filter(IS_PAGE)
    held = held.with_columns(stay=evaluation.outcomes.stay[held["event"].to_numpy()])
    counts = held.group_by("held").agg(pl.len(), pl.col("stay").n_unique()).sort("held")
    return {reason: {"decisions": count, "stays": stays} for reason, count, stays in counts.rows()}


def around_treatment(evaluation: Evaluation, whole: Cohort, engine: Engine) -> Figures | None:
    """Pages before and after antibiotics, under the policy and without the default holds.

    `whole` is the cohort that was replayed. Only stays in which those held a page run again.
    """
    cohort, replayed = evaluation.cohort, evaluation.replayed
    held = replayed.held.filter(pl.col("held").is_in(_DEFAULT_HOLDS))["event"].to_numpy()
    if not len(held) and done(cohort, "Antibiotic").is_empty():
        return None
    again = np.unique(evaluation.outcomes.stay[held])
    sent = _pages(cohort, replayed.alerts)
    unheld = sent.filter(~pl.col("stay").is_in(again.tolist()))
    if len(again):
        engine = copy(engine)
        engine.site = engine.site.without_default_holds()
        part = whole.select(
            whole.stays["encounter_id"].is_in(cohort.stays["encounter_id"][again].implode())
        )
        pages = _pages(part, replay(part, engine).alerts)
        unheld = pl.concat(
            [unheld, pages.with_columns(stay=again[pages["stay"].to_numpy()].astype(np.uint32))]
        )

    def count(pages: pl.DataFrame) -> Figures:
        since = pl.col("since_dose") * HOUR_MS
        figures = beside_doses(pages, cohort).select(
            pages=pl.len(),
            before_any_dose=since.is_null().sum(),
            within_a_day_of_a_dose=(since <= DAY_MS).sum(),
            longer_after=(since > DAY_MS).sum(),
            stays_paged=pl.col("stay").n_unique(),
        )
        paged = pages["stay"].unique().to_numpy()
        return figures.row(0, named=True) | {"septic_stays_paged": evaluation.septic[paged].sum()}

    return {"holds_on": count(sent), "holds_off": count(unheld)}


def _pages(cohort: Cohort, alerts: pl.DataFrame) -> pl.DataFrame:
    pages = alerts.filter(IS_PAGE)
    return pages.select("emitted_ms", stay=cohort.events["stay"].gather(pages["event"]))
