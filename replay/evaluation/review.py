"""The review of a live system, from its export: what it sent, and what came of that."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import polars as pl

from alerts.answers import NO_EPISODE, decode_answer
from alerts.record import decode_alert
from alerts.site import group_spellings
from chart.clock import DAY_MS, HOUR_MS, MINUTE_MS, to_datetime, to_ms
from chart.errors import UnusableError
from cohort import exported
from cohort.cohort import Cohort
from cohort.exported import ExportFolder
from replay.alert_table import IS_PAGE, alert_table
from replay.evaluation.evaluation import MAX_GAP_HOURS, Evaluation, Figures
from replay.evaluation.resampling import FEWEST_STAYS
from replay.evaluation.treatment import beside_doses, done

PROMPT_MINUTES = 15
DOSE_HOURS = (1, 3, 24)
FEWEST_ALIKE = 3  # a reason is free text, and a rarer one might tell who the patient was
_MOST_REASONS = 10
_SAME_DECISION = ("encounter_id", "sequence", "kind", "source", "held", "clock_ms")

_T = TypeVar("_T")


def review(folder: ExportFolder, evaluation: Evaluation, whole: Cohort) -> Figures:
    """Of the stays in `evaluation`. `whole` still has the history, which knows of merged ids."""
    cohort = evaluation.cohort
    ids = cohort.stays.select("stay", stay_id="encounter_id")
    if whole.history is None:
        ids = ids.rename({"stay_id": "encounter_id"})
    else:
        sent = whole.history.select("stay", "encounter_id").unique()
        sent = sent.select("encounter_id", stay_id=whole.stays["encounter_id"].gather(sent["stay"]))
        ids = ids.join(sent, on="stay_id").drop("stay_id")
    live = _alerts(folder.files(exported.ALERTS)).join(ids, on="encounter_id")
    answers = _answers(folder.files(exported.ANSWERS))
    pages = _with_answers(live.filter(IS_PAGE & pl.col("held").is_null()), answers)
    episodes = pages.sort("emitted_ms").unique("episode_id", keep="first", maintain_order=True)
    dismissals = answers.filter(action="not_sepsis").unique("episode_id", keep="last")
    episodes = episodes.join(dismissals["episode_id", "reason"], on="episode_id", how="left")
    held = live.filter(IS_PAGE).drop_nulls("held")
    replayed = pl.concat([evaluation.replayed.alerts, evaluation.replayed.held])
    return {
        "from": f"{to_datetime(cohort.stays['start_ms'].to_numpy().min()):%F}",
        "to": f"{to_datetime(cohort.stays['end_ms'].to_numpy().max()):%F}",
        "decisions": len(live),
        "replayed_decisions": len(replayed),
        "reproduced": len(live.join(replayed, on=_SAME_DECISION, how="semi", nulls_equal=True)),
        "episodes": len(episodes),
        "held": dict(held["held"].value_counts().sort("held").rows()),
        **_answering(pages),
        "wards": _wards(cohort, pages, held, episodes),
        "antibiotics": _antibiotics(episodes, cohort),
        "not_sepsis": _not_sepsis(episodes, evaluation),
        "shadows": {
            name: _against_shadow(folder, name, live, ids, evaluation) for name in folder.shadows()
        },
    }


def _lines(files: Iterable[Path], decode: Callable[[bytes], _T]) -> list[_T]:
    decoded: list[_T] = []
    for file in files:
        try:
            decoded += map(decode, file.read_bytes().splitlines())
        except (msgspec.DecodeError, ValueError):
            raise UnusableError("bad_file", f"{file} is damaged") from None
    return decoded


def _alerts(files: Iterable[Path]) -> pl.DataFrame:
    """Each once. After Redis was lost, one may have been exported again."""
    return alert_table({a.id: a for a in reversed(_lines(files, decode_alert))}.values())


def _answers(files: Iterable[Path]) -> pl.DataFrame:
    rows = {
        (a.encounter_id, a.episode_id, a.action, a.reason, a.sequence, to_ms(a.time))
        for a in _lines(files, decode_answer)
    }
    texts = dict.fromkeys(("encounter_id", "episode_id", "action", "reason"), pl.String)
    schema = texts | dict.fromkeys(("seen", "answered_ms"), pl.Int64)
    return pl.DataFrame(list(rows), schema, orient="row").sort("answered_ms")


def _with_answers(pages: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """With the `minutes` to the first answer to each page, or to a later page of its episode."""
    answers = answers.filter(pl.col("action") != "undo")
    pages = pages.with_row_index("page")
    beforehand = answers.filter(episode_id=NO_EPISODE).rename({"seen": "sequence"})
    fitting = [
        pages.join(answers, on="episode_id").filter(pl.col("seen") >= pl.col("sequence")),
        pages.join(beforehand, on=["encounter_id", "sequence"]),
    ]
    minutes = ((pl.col("answered_ms") - pl.col("emitted_ms")) / MINUTE_MS).clip(0).alias("minutes")
    first = pl.concat(each.select("page", minutes) for each in fitting).group_by("page").min()
    return pages.join(first, on="page", how="left")


def _quantile(values: pl.Series, share: float) -> float | None:
    return values.quantile(share, "linear") if values.count() >= FEWEST_STAYS else None


def _answering(pages: pl.DataFrame) -> Figures:
    minutes = pages["minutes"]
    return {
        "pages": len(pages),
        "answered": minutes.count(),
        "answered_promptly": (minutes <= PROMPT_MINUTES).sum(),
        "median_minutes_to_answer": _quantile(minutes, 0.5),
        "ninetieth_minutes_to_answer": _quantile(minutes, 0.9),
    }


def _wards(
    cohort: Cohort, pages: pl.DataFrame, held: pl.DataFrame, episodes: pl.DataFrame
) -> list[Figures]:
    """The busiest first. A page counts where the patient was when it was decided."""
    gap = (pl.col("time_ms").shift(-1) - pl.col("time_ms")).over("stay")
    time_spent = cohort.events.sort("stay", "time_ms").select(
        "stay", pl.col("ward").cast(pl.String), days=gap.clip(0, MAX_GAP_HOURS * HOUR_MS) / DAY_MS
    )
    time_spent = time_spent.group_by("stay", "ward").sum()
    tables = [
        each.with_columns(pl.col("ward").fill_null(""))
        for each in (time_spent, pages, held, episodes)
    ]
    wards = []
    for names in group_spellings(name for each in tables for name in each["ward"].unique()):
        spent, paged, kept, opened = (each.filter(pl.col("ward").is_in(names)) for each in tables)
        stays, days = spent["stay"].n_unique(), float(spent["days"].sum())
        wards.append(
            {
                "ward": names[0] or None,
                "stays": stays,
                "patient_days": days,
                "pages_per_patient_day": len(paged) / days
                if days and stays >= FEWEST_STAYS
                else None,
                "held": len(kept),
                "not_sepsis": opened["reason"].count(),
                **_answering(paged),
            }
        )
    return sorted(wards, key=lambda ward: -ward["pages"])


def _antibiotics(episodes: pl.DataFrame, cohort: Cohort) -> Figures | None:
    """From an episode's first page, for patients who had had no dose in the day before it."""
    if done(cohort, "Antibiotic").is_empty():
        return None
    untreated = beside_doses(episodes, cohort).filter(
        ~(pl.col("since_dose") <= 24).fill_null(False)
    )
    hours = untreated["until_dose"]
    return {
        "already_treated": len(episodes) - len(untreated),
        "untreated": len(untreated),
        "given_within": [{"hours": h, "episodes": (hours <= h).sum()} for h in DOSE_HOURS],
        "median_hours": _quantile(hours.filter(hours <= DOSE_HOURS[-1]), 0.5),
    }


def _not_sepsis(episodes: pl.DataFrame, evaluation: Evaluation) -> Figures:
    dismissed = episodes.drop_nulls("reason")
    reasons = dismissed["reason"].str.to_lowercase().str.strip_chars(" .").value_counts()
    common = reasons.filter(pl.col("count") >= FEWEST_ALIKE).sort(
        "count", "reason", descending=[True, False]
    )
    septic = evaluation.septic[dismissed["stay"].to_numpy()]
    return {
        "episodes": len(dismissed),
        "by_source": dict(dismissed["source"].value_counts().sort("source").rows()),
        "in_septic_stays": septic.sum() if evaluation.labelled else None,
        "reasons": dict(common.head(_MOST_REASONS).rows()),
    }


def _against_shadow(
    folder: ExportFolder, name: str, live: pl.DataFrame, ids: pl.DataFrame, evaluation: Evaluation
) -> Figures:
    """On the stays that both scored, and by event time, since a shadow may have run behind."""
    place = exported.SHADOW + name
    cursors = _lines(folder.files(f"{place}/{exported.CURSOR}"), json.loads)
    ids = ids.filter(pl.col("encounter_id").is_in(list({each for c in cursors for each in c})))
    shadow = _alerts(folder.files(f"{place}/{exported.ALERTS}")).join(ids, on="encounter_id")
    stays = evaluation.cohort.stays
    shared = stays["stay"].is_in(ids["stay"].implode()).to_numpy()
    figures: Figures = {"stays": shared.sum()}
    first_ms = {}
    for side, alerts in (
        ("live", live.join(ids, on="encounter_id", how="semi")),
        ("shadow", shadow),
    ):
        pages = alerts.filter(IS_PAGE & pl.col("held").is_null())
        first_ms[side] = own = np.full(len(stays), np.inf)
        np.minimum.at(own, pages["stay"].to_numpy(), pages["clock_ms"].to_numpy())
        in_time = own < stays["onset_ms"].cast(pl.Float64).fill_null(np.inf).to_numpy()
        figures[side] = {
            "pages": len(pages),
            "held": len(alerts.filter(IS_PAGE)) - len(pages),
            "stays_paged": np.isfinite(own).sum(),
        }
        if evaluation.labelled:
            figures[side]["caught"] = (in_time & evaluation.septic).sum()
            figures[side]["controls_alerted"] = (in_time & ~evaluation.septic).sum()
    both = np.isfinite(first_ms["live"]) & np.isfinite(first_ms["shadow"])
    earlier = pl.Series((first_ms["live"][both] - first_ms["shadow"][both]) / HOUR_MS)
    return figures | {
        "septic_stays": (shared & evaluation.septic).sum() if evaluation.labelled else None,
        "paged_by_both": both.sum(),
        "median_hours_earlier": _quantile(earlier, 0.5),
    }
