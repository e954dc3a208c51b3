"""The sepsis screen: published rules over a chart's latest values. See docs/screen.md."""

from alerts.screen.levels import (
    LEVELS_BY_SETTING,
    LOOK_BACK_MS,
    Finding,
    grave_organs,
    has_grave_value,
    screen,
    shock_given_infection,
    still_failing,
)
from alerts.screen.organs import Baselines, Criterion, Organ, borderline

__all__ = [
    "LEVELS_BY_SETTING",
    "LOOK_BACK_MS",
    "Baselines",
    "Criterion",
    "Finding",
    "Organ",
    "borderline",
    "grave_organs",
    "has_grave_value",
    "screen",
    "shock_given_infection",
    "still_failing",
]
