"""A model as it is stored: weights in safetensors, and all else in versioned JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from chart.variables import VARIABLES
from model.features import DECILES, Features, variable_names
from model.network import StreamingNetwork, Widths
from model.paper.network import PaperNetwork, PaperWidths

Network = StreamingNetwork | PaperNetwork

SHIPPED = Path(__file__).parent / "shipped"
FORMAT = "bedside-sepsis-model"
VERSION = 1
ARCHITECTURES: dict[str, tuple[type[Network], Any]] = {  # each network, and the class of its widths
    "streaming": (StreamingNetwork, Widths),
    "bilstm": (PaperNetwork, PaperWidths),
}

_DESCRIPTION = "model.json"
_WEIGHTS = "weights.safetensors"


class ModelFolderError(ValueError):
    pass


@dataclass(frozen=True)
class Calibration:
    slope: float = 1.0
    intercept: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.slope < math.inf and math.isfinite(self.intercept)):
            raise ValueError("the calibration needs a positive slope and a finite intercept")


@dataclass(frozen=True, eq=False)
class Model:
    network: Network
    calibration: Calibration
    usual_risk: float
    policy: dict[str, float]  # keyword arguments of the alert policy
    risk_deciles: list[float]
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def architecture(self) -> str:
        return next(name for name, (kind, _) in ARCHITECTURES.items() if kind is type(self.network))

    @cached_property
    def name(self) -> str:
        digest = sha256(_weights(self.network) + repr(self.calibration).encode())
        return f"{self.architecture}-{digest.hexdigest()[:10]}"

    @cached_property
    def deciles(self) -> dict[str, list[float]]:
        """The training deciles of each variable that the network reads."""
        features = self.network.features
        return {
            variable.name: [round(edge, variable.decimals) for edge in knots[DECILES]]
            for variable, knots, known in zip(
                VARIABLES, features.knots.tolist(), features.known.tolist(), strict=False
            )
            if known
        }

    def risk(self, logits: Tensor) -> Tensor:
        """The calibrated probability of onset within four hours."""
        return torch.sigmoid(logits * self.calibration.slope + self.calibration.intercept)


def save_model(model: Model, folder: Path) -> None:
    weights = _weights(model.network)
    description = {
        "format": FORMAT,
        "version": VERSION,
        "architecture": model.architecture,
        "widths": asdict(model.network.widths),
        "weights_sha256": sha256(weights).hexdigest(),
        "calibration": asdict(model.calibration),
        "usual_risk": model.usual_risk,
        "policy": model.policy,
        "provenance": model.provenance,
        "risk_deciles": model.risk_deciles,
        "variables": variable_names(model.network.features),
        "deciles": model.deciles,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WEIGHTS).write_bytes(weights)
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


def load_model(folder: Path | None = None) -> Model:
    """The model in a folder, or the shipped one."""
    folder = folder or SHIPPED
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        _check_kind(description)
        return _build(description, (folder / _WEIGHTS).read_bytes())
    except OSError as error:
        cause = f"cannot read {Path(error.filename or '').name}: {error.strerror}"
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f"{_DESCRIPTION} is not JSON: {error}"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        cause = str(error)
    raise ModelFolderError(f"{folder} is not a usable model folder: {cause}")


def _check_kind(description: Any) -> None:
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise ValueError(f"{_DESCRIPTION} was not written by model.train or replay.tune")
    if description["version"] != VERSION:
        raise ValueError(
            f"it has format version {description['version']}, and this release reads {VERSION}"
        )
    if description["architecture"] not in ARCHITECTURES:
        raise ValueError(f"this release has no architecture {description['architecture']!r}")
    names = description["variables"]
    if names != [variable.name for variable in VARIABLES[: len(names)]]:
        raise ValueError("it was trained on variables that this release does not have")


def _build(description: dict[str, Any], weights: bytes) -> Model:
    if sha256(weights).hexdigest() != description["weights_sha256"]:
        raise ValueError(f"{_WEIGHTS} is damaged, or belongs to another model")
    tensors = load(weights)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("some weights are not finite")
    features = Features(tensors["features.knots"], tensors["features.known"])
    kind, widths = ARCHITECTURES[description["architecture"]]
    network = kind(features, widths(**description["widths"]))
    network.load_state_dict(tensors)
    policy = {name: float(value) for name, value in description["policy"].items()}
    if not 0 < policy["lower"] <= policy["upper"] < 1:
        raise ValueError("its thresholds must satisfy 0 < lower <= upper < 1")
    if not 0 < description["usual_risk"] < 1:
        raise ValueError("its usual risk must lie between 0 and 1")
    return Model(
        network.eval().requires_grad_(False),
        Calibration(**description["calibration"]),
        description["usual_risk"],
        policy,
        [float(edge) for edge in description["risk_deciles"]],
        description["provenance"],
    )


def _weights(network: Network) -> bytes:
    return save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()})
