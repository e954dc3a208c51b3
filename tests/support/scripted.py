"""An engine whose risks can be worked out by hand, for tests of the rules around the model."""

from alerts.policy import Policy
from alerts.site import SitePolicy
from chart.contribution import Contribution
from chart.variables import BY_NAME
from stream.engine.engine import Engine
from stream.engine.rules import RiskScale

PULSE, TEMPERATURE = BY_NAME["HR"].id, BY_NAME["Temp"].id
INPUTS = frozenset(BY_NAME[name].id for name in ("HR", "Temp", "Resp", "SBP", "DBP", "O2Sat"))
WARD = RiskScale(Policy(0.04, 0.028, escalation_factor=4), 0.009, "diagnosis", INPUTS)
ICU = RiskScale(Policy(0.02, 0.014), 0.004, "onset", INPUTS | {BY_NAME["Potassium"].id})


def scripted_risk(pulse, temperature, setting):
    """On a ward 4.8% at a pulse of 110 and 37 C. Each 10 beats or half degree doubles the odds."""
    odds = 0.05 * 2 ** ((pulse - 110) / 10 + 2 * (temperature - 37))
    if setting == "icu":
        return min(odds / 8, 0.1)
    return min(odds / (1 + odds), 0.6)


class ScriptedScorer:
    def __init__(self):
        self.reset()

    def queue(self, timeline, changed_from_ms, setting, age):
        pulse, temperature = timeline.latest(PULSE), timeline.latest(TEMPERATURE)
        values = pulse.value if pulse else 70, temperature.value if temperature else 37
        self.risks.append(scripted_risk(*values, setting))

    def run(self):
        risks, self.risks = self.risks, []
        return risks

    def explain(self, subjects):
        readings = [filter(None, map(s.timeline.latest, (PULSE, TEMPERATURE))) for s in subjects]
        return [[Contribution(reading, 0.5) for reading in own] for own in readings]

    def forget(self, timeline):
        pass

    def save(self, timeline):
        return None

    def cached_bytes(self):
        return 0

    def reset(self):
        self.risks = []


def scripted_engine(name="scripted", **site):
    scales = {"emergency": WARD, "ward": WARD, "icu": ICU}
    return Engine(ScriptedScorer(), scales, name, SitePolicy.model_validate(site))
