"""The engine of a replay: a model and a site's policy, with what the command line changes."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from alerts.site import SitePolicy, read_site_policy
from chart.errors import UnusableError
from chart.events import CareSetting
from stream.engine.engine import Engine
from stream.engine.loading import open_engine


@dataclass(frozen=True)
class Trial:
    """Small enough to send to another process, which then opens the same engine."""

    model: Path | None
    device: str
    policy_file: Path | None
    thresholds: dict[CareSetting, float] = field(default_factory=dict)
    changes: dict[str, float] = field(default_factory=dict)  # other fields of every Policy

    def open(self) -> Engine:
        try:
            site, base = read_site_policy(self.policy_file), open_engine(self.model, self.device)
            thresholds = self.thresholds
            if thresholds and site.threshold:  # the command line overrules the file's top level
                thresholds = dict.fromkeys(base.scales, site.threshold) | thresholds
                site = SitePolicy(**site.model_dump(exclude_defaults=True, exclude={"threshold"}))
            scales = {}
            for setting, scale in base.scales.items():
                policy = scale.policy
                if setting in thresholds:
                    policy = policy.with_threshold(thresholds[setting])
                scales[setting] = replace(scale, policy=replace(policy, **self.changes))
        except ValueError as error:
            raise UnusableError("bad_option", str(error)) from None
        return Engine(base.scorer, scales, base.model_name, site)


def read_thresholds(given: list[str]) -> dict[CareSetting, float]:
    """From 0.03, which is for every setting, and from emergency=0.03, which overrules it."""
    settings: tuple[CareSetting, ...] = get_args(CareSetting)
    thresholds: dict[CareSetting, float] = {}
    for text in sorted(given, key=lambda text: "=" in text):
        name, _, number = text.rpartition("=")
        named = [setting for setting in settings if name.strip().lower() in ("", setting)]
        try:
            thresholds |= dict.fromkeys(named, float(number))
        except ValueError:
            named = []
        if not named:
            raise UnusableError(
                "bad_option",
                "--threshold takes a risk such as 0.03, or one for a setting, as in"
                f" emergency=0.03. The settings are {', '.join(settings)}",
            )
    return thresholds
