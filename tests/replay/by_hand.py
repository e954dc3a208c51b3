"""An engine whose results can be worked out by hand: risk is a thousandth of the newest pulse."""

from dataclasses import replace

from alerts.policy import Policy
from alerts.site import SitePolicy
from replay.evaluation.summary import summarise
from replay.report.page import render
from replay.runner import replay
from stream.engine.engine import Engine
from stream.engine.rules import RiskScale
from tests.support.scripted import PULSE, ScriptedScorer

CALM, HIGH, HIGHER = 60, 130, 290  # risks of 6%, 13% and 29%, where 10% raises an alert


class PulseScorer(ScriptedScorer):
    def queue(self, timeline, changed_from_ms, setting, age):
        pulse = timeline.latest(PULSE)
        self.risks.append(pulse.value / 1000 if pulse else 0.05)

    def explain(self, subjects):
        return [[] for _ in subjects]


def engine(outcome="onset", **site):
    """Intensive care raises at 20%, and its risk is always of an onset."""
    scale = RiskScale(Policy(0.1, 0.08, 1, 0), 0.01, outcome, frozenset([PULSE]))
    icu = replace(scale, policy=scale.policy.with_threshold(0.2), outcome="onset")
    scales = {"emergency": scale, "ward": scale, "icu": icu}
    return Engine(PulseScorer(), scales, "pulse", SitePolicy(**site))


def summary_of(cohort, outcome="onset", site_score=None, **site):
    own = engine(outcome, **site)
    summary = summarise(cohort, replay(cohort, own), own, False, site_score)
    assert "nan" not in render(summary).lower().split()
    return summary
