"""Reads model folders of format 1, which kept their constants in the code. Never edit these."""

from hashlib import sha256
from typing import Any

from torch import Tensor

_VITAL_SIGNS = 7  # its list of variables began with them
_FEATURES = {
    "derives_mean_pressure": False,
    "vital_expiry_hours": 36,
    "test_expiry_hours": 72,
    "fade_hours": 24,
    "quick_mean_hours": 3,
    "slow_mean_hours": 16,
    "extreme_hours": 12,
    "tally_hours": 16,
    "fresh_hours": 3,
    "newness_hours": 16 / 3,
    "scale": 1.5,
    "least_spread_share": 1 / 50,
}
_LAYERS: dict[str, dict[str, Any]] = {
    "streaming": {
        "pool_hours": 12,
        "gap_scales_hours": [1, 4, 16, 64],
        "no_data_logit": -2,
        "attention_total": 32,
        "attention_rest": 16,
        "least_knot_span": 0.05,
    },
    "bilstm": {"slowest_hours": 51_200, "steps": 100},
}


def from_format_1(
    old: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The same model in format 2: its one network and policy serve every setting."""
    names, architecture = old["variables"], old["architecture"]
    inputs = {"vital_signs": names[:_VITAL_SIGNS], "tests": names[_VITAL_SIGNS:]}
    kept = ("calibration", "usual_risk", "policy", "risk_deciles", "provenance")
    setting = {"network": 0, "outcome": "onset"} | {key: old[key] for key in kept}
    description = {
        "format": old["format"],
        "version": 2,
        "weights_sha256": old["weights_sha256"],
        "settings": dict.fromkeys(("emergency", "ward", "icu"), setting),
        "networks": [
            {
                "architecture": architecture,
                "features": inputs | _FEATURES,
                "layers": old["widths"] | _LAYERS.get(architecture, {}),
            }
        ],
    }
    return description, {f"0.{name}": tensor for name, tensor in tensors.items()}


def format_1_name(old: dict[str, Any], weights: bytes) -> str:
    calibration = {"slope": 1.0, "intercept": 0.0} | old["calibration"]
    text = "Calibration(slope={slope!r}, intercept={intercept!r})".format(**calibration)
    return f"{old['architecture']}-{sha256(weights + text.encode()).hexdigest()[:10]}"
