"""The engine beside other scores at equal burden, and the verdict that follows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from replay.evaluation.evaluation import MODEL, Evaluation, Figures, Flags, Floats, Rival, ratio
from replay.evaluation.ranking import thin
from replay.evaluation.resampling import FEWEST_STAYS, Resampler

_CHANCE = 0.025  # of so one-sided a split, among the cases that only one of two scores catches
_NOT_IN_THE_VERDICT = ("MEWS", "SIRS", "qSOFA")


def equal_burden(evaluation: Evaluation, resampler: Resampler) -> Figures:
    """With onsets, inside the window in which controls are observed; else over whole stays."""
    outcomes = evaluation.outcomes
    if not (outcomes.cases.any() and outcomes.controls.any()):
        return {
            "cases": outcomes.cases.sum(),
            "caught_at_10_percent": None,
            "curves": {},
            "cutoffs": [],
        }
    margin = evaluation.over_threshold(evaluation.paging_risk)
    own = outcomes.peaks(margin)
    curves, cutoffs = {MODEL: _curve(own[outcomes.cases], own[outcomes.controls])}, []
    for name, rival in evaluation.rivals.items():
        contest = _Contest(evaluation, rival, margin, resampler)
        if contest.cases.any() and contest.controls.any():
            curves[name] = _curve(contest.peaks[contest.cases], contest.peaks[contest.controls])
            if name == "NEWS2":  # the curves are drawn together, so on the same stays
                curves[MODEL] = _curve(
                    contest.model[contest.cases], contest.model[contest.controls]
                )
            nearest = contest.nearest_cutoff()
            cutoffs += [
                {
                    "score": name,
                    "cutoff": cutoff,
                    "nearest": cutoff == nearest,
                    **contest.at(cutoff),
                }
                for cutoff in sorted({*rival.cutoffs, nearest})
            ]
    return {
        "cases": outcomes.cases.sum(),
        "caught_at_10_percent": outcomes.caught(evaluation.ranked_risk),
        "curves": curves,
        "cutoffs": cutoffs,
    }


def verdict(evaluation: Evaluation, cutoffs: list[Figures]) -> list[Figures]:
    """Of the rows of `equal_burden`, those for NEWS2 and for a site's own score as it is used."""
    rows = []
    for name, rival in evaluation.rivals.items():
        own = (
            row
            for row in cutoffs
            if row["score"] == name
            and (row["cutoff"] == rival.cutoffs[0] if rival.cutoffs else row["nearest"])
        )
        if name not in _NOT_IN_THE_VERDICT:
            rows.append(next(own, {"score": name, "result": "too_few"}))
    return rows


class _Contest:
    """One score against the engine, on the stays and events that the score could judge."""

    def __init__(
        self,
        evaluation: Evaluation,
        rival: Rival,
        margin: NDArray[np.floating],
        resampler: Resampler,
    ) -> None:
        outcomes, self._resampler = evaluation.outcomes, resampler
        self.peaks = outcomes.peaks(rival.peaks, rival.fair)
        self.model = outcomes.peaks(margin, rival.fair)
        self._screened = outcomes.peaks(evaluation.screened, rival.fair) > 0
        self._alerted = outcomes.peaks(evaluation.replayed.alerting, rival.fair) > 0
        # A case with no event before onset stays in, as one that neither could catch.
        fair = np.isfinite(self.model) | ~np.isfinite(outcomes.peaks(margin))
        self.cases, self.controls = outcomes.cases & fair, outcomes.controls & fair

    def nearest_cutoff(self) -> float:
        """The one that alerts on about as many controls as the engine does now."""
        peaks = np.sort(self.peaks[self.controls])
        levels = np.unique(peaks[np.isfinite(peaks)])
        levels = levels[1:] if len(levels) > 1 else np.append(levels, 0)[:1] + 1
        reached = len(peaks) - np.searchsorted(peaks, levels)
        nearest = float(levels[np.abs(reached - self._alerted[self.controls].sum()).argmin()])
        return int(nearest) if nearest.is_integer() else nearest

    def at(self, cutoff: float) -> Figures:
        cases, figure = self.cases, self._resampler.figure
        reached = self.peaks >= cutoff
        allowed = (reached & self.controls).sum()
        model = self._within(self.model, allowed)
        with_screen = (self._screened & self.controls).sum() <= allowed
        engine = (
            self._within(np.where(self._screened, np.inf, self.model), allowed)
            if with_screen
            else model
        )
        gained = (engine & cases).astype(int) - (reached & cases)
        wins, losses = (gained > 0).sum(), (gained < 0).sum()
        if min(cases.sum(), self.controls.sum()) < FEWEST_STAYS:
            result = "too_few"
        elif wins == losses or bdtr(min(wins, losses), wins + losses, 0.5) > _CHANCE:
            result = "unclear"
        else:
            result = "better" if wins > losses else "worse"
        return {
            "cases": cases.sum(),
            "controls_alerted_share": ratio(allowed, self.controls.sum()),
            **figure("caught_share", reached & cases, cases),
            **figure("model_caught_share", model & cases, cases),
            **figure("engine_caught_share", engine & cases, cases),
            "with_screen": with_screen,  # false where the screen alone alerts on more controls
            **figure("gain", gained, cases),
            "result": result,
        }

    def _within(self, peaks: Floats, allowed: int) -> Flags:
        """The stays over the lowest threshold that at most so many controls pass."""
        ranked = np.append(np.sort(peaks[self.controls])[::-1], -np.inf)
        return np.asarray(peaks > ranked[allowed])


def _curve(case_peaks: NDArray[Any], control_peaks: NDArray[Any]) -> Figures:
    levels = np.unique(np.append(case_peaks, control_peaks))[::-1]
    levels = levels[np.isfinite(levels)]
    caught, alerted = (
        1 - np.searchsorted(np.sort(peaks), levels) / len(peaks)
        for peaks in (case_peaks, control_peaks)
    )
    shown = thin(caught + alerted)
    return {"controls_alerted_share": alerted[shown], "caught_share": caught[shown]}
