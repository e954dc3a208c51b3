"""What holds for a patient in one place: the model's thresholds, as the site's policy has them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from alerts.episode import scale_name
from alerts.policy import Policy
from alerts.record import ScreenLevel
from alerts.screen import LEVELS_BY_SETTING
from alerts.site import SitePolicy
from chart.contribution import Outcome
from chart.events import DEFAULT_SETTING, CareSetting


@dataclass(frozen=True, slots=True)
class RiskScale:
    """What a risk means in one care setting, and where it alerts."""

    policy: Policy
    usual_risk: float
    outcome: Outcome
    inputs: frozenset[int]  # the variables that the setting's network reads


@dataclass(frozen=True, slots=True)
class Rules:
    setting: CareSetting
    scale: RiskScale
    levels: tuple[ScreenLevel, ...]  # of the screen
    scale_name: str
    silent: bool
    holds_outpatients: bool
    holds_treated: bool


class RuleBook:
    _MAX_REMEMBERED = 10_000  # a feed can name any number of wards

    def __init__(
        self, site: SitePolicy, scales: Mapping[CareSetting, RiskScale], model_name: str
    ) -> None:
        self.site = site
        self.scales = dict(scales)
        self._model_name = model_name
        self._remembered: dict[tuple[str | None, CareSetting | None], Rules] = {}

    def rules(self, ward: str | None, sent_setting: CareSetting | None) -> Rules:
        if (rules := self._remembered.get((ward, sent_setting))) is None:
            if len(self._remembered) >= self._MAX_REMEMBERED:
                self._remembered.clear()
            rules = self._remembered[ward, sent_setting] = self._work_out(ward, sent_setting)
        return rules

    def _work_out(self, ward: str | None, sent_setting: CareSetting | None) -> Rules:
        own = self.site.for_ward(ward)
        setting = own.setting or sent_setting or DEFAULT_SETTING
        scale = self.scales[setting]
        if own.threshold is not None:
            scale = replace(scale, policy=scale.policy.with_threshold(own.threshold))
        levels = LEVELS_BY_SETTING[setting] if own.screen is None else own.screen
        return Rules(
            setting,
            scale,
            levels,
            scale_name(self._model_name, setting),
            silent=bool(own.silent),
            # Feeds often class emergency patients as outpatients, as they are billed.
            holds_outpatients=self.site.holds_outpatients(ward) and setting == DEFAULT_SETTING,
            # With no shock level, not even a collapse could page through treatment.
            holds_treated=self.site.holds.treated and "shock" in levels,
        )
