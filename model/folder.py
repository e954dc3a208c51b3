"""A model as it is stored: weights in safetensors, and all else in versioned JSON."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

import msgspec
import torch
from msgspec import Struct
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from chart.contribution import Outcome
from chart.events import CareSetting
from chart.variables import BY_NAME
from model import migration
from model.features import Features, FeatureSpec
from model.inputs import InputSpec
from model.monotone import LatestValues, MonotoneNetwork, MonotoneSpec
from model.network import NetworkSpec, StreamingNetwork
from model.paper.network import PaperNetwork, PaperSpec

Network = MonotoneNetwork | StreamingNetwork | PaperNetwork

SHIPPED = Path(__file__).parent / "shipped"
FORMAT = "bedside-sepsis-model"
VERSION = 2
# Each network, with the classes that describe its features and its layers.
ARCHITECTURES: dict[str, tuple[Any, Any, Any, Any]] = {
    "monotone": (MonotoneNetwork, LatestValues, InputSpec, MonotoneSpec),
    "streaming": (StreamingNetwork, Features, FeatureSpec, NetworkSpec),
    "bilstm": (PaperNetwork, Features, FeatureSpec, PaperSpec),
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

    def risk(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(logits * self.slope + self.intercept)


@dataclass(frozen=True, eq=False)
class SettingModel:
    """What serves one care setting. Settings may share a network."""

    network: Network
    outcome: Outcome
    calibration: Calibration
    usual_risk: float
    policy: dict[str, float]  # keyword arguments of the alert policy
    risk_deciles: list[float]
    provenance: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    settings: dict[CareSetting, SettingModel]  # every one of them

    @property
    def networks(self) -> list[Network]:
        return list(dict.fromkeys(part.network for part in self.settings.values()))

    @cached_property
    def name(self) -> str:
        """Changes with all that a risk depends on. Thresholds are no part of it."""
        description, weights = _describe(self)
        meanings = [
            (s["network"], s["outcome"], s["calibration"]) for s in description.settings.values()
        ]
        digest = sha256(weights + msgspec.json.encode([description.networks, meanings]))
        kinds = {network.architecture for network in description.networks}
        return f"{'bilstm' if 'bilstm' in kinds else 'streaming'}-{digest.hexdigest()[:10]}"

    def with_settings(self, changed: dict[CareSetting, SettingModel]) -> "Model":
        return Model(self.settings | changed)


class _NetworkEntry(Struct, forbid_unknown_fields=True):
    architecture: str
    features: dict[str, Any]
    layers: dict[str, Any]


class _Description(Struct, forbid_unknown_fields=True):
    format: str
    version: int
    weights_sha256: str
    settings: dict[CareSetting, dict[str, Any]]  # `network` is a place in `networks`
    networks: list[_NetworkEntry]


def save_model(model: Model, folder: Path) -> None:
    description, weights = _describe(model)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WEIGHTS).write_bytes(weights)
    (folder / _DESCRIPTION).write_bytes(
        msgspec.json.format(msgspec.json.encode(description)) + b"\n"
    )


def load_model(folder: Path | None = None) -> Model:
    """The model in a folder, or the shipped one."""
    folder = folder or SHIPPED
    try:
        return _read(json.loads((folder / _DESCRIPTION).read_bytes()), folder / _WEIGHTS)
    except OSError as error:
        cause = f"cannot read {Path(error.filename or '').name}: {error.strerror}"
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f"{_DESCRIPTION} is not JSON: {error}"
    except LookupError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        cause = str(error)
    raise ModelFolderError(f"{folder} is not a usable model folder: {cause}")


def _describe(model: Model) -> tuple[_Description, bytes]:
    networks = model.networks
    tensors = {
        f"{number}.{name}": tensor.cpu().clone(memory_format=torch.contiguous_format)
        for number, network in enumerate(networks)
        for name, tensor in network.state_dict().items()
    }
    names = {kind: name for name, (kind, *_) in ARCHITECTURES.items()}
    entries = [
        _NetworkEntry(names[type(n)], _fields(n.features.spec), _fields(n.spec)) for n in networks
    ]
    settings = {
        setting: vars(part) | {"network": networks.index(part.network)}
        for setting, part in model.settings.items()
    }
    weights = save(tensors)
    return _Description(FORMAT, VERSION, sha256(weights).hexdigest(), settings, entries), weights


def _fields(spec: Struct) -> dict[str, Any]:
    """As they will be once read back, so that 12 and 12.0 give one name."""
    fields: dict[str, Any] = msgspec.to_builtins(
        msgspec.convert(msgspec.to_builtins(spec), type(spec))
    )
    return fields


def _read(fields: Any, weights_file: Path) -> Model:
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(f"{_DESCRIPTION} was not written by model.train or replay.tune")
    if (version := fields["version"]) not in (1, VERSION):
        raise ValueError(f"it has format version {version}, and this release reads 1 and {VERSION}")
    weights = weights_file.read_bytes()
    if sha256(weights).hexdigest() != fields["weights_sha256"]:
        raise ValueError(f"{_WEIGHTS} is damaged, or belongs to another model")
    tensors = load(weights)
    if version == VERSION:
        return _build(fields, tensors)
    model = _build(*migration.from_format_1(fields, tensors))
    vars(model)["name"] = migration.format_1_name(fields, weights)  # stored histories hold it
    return model


def _build(fields: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    description = msgspec.convert(fields, _Description)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("some weights are not finite")
    networks = [_network(e, f"{n}.", tensors) for n, e in enumerate(description.networks)]
    return Model({s: _setting(description.settings[s], networks) for s in get_args(CareSetting)})


def _setting(fields: dict[str, Any], networks: list[Network]) -> SettingModel:
    policy = msgspec.convert(fields["policy"], dict[str, float])
    if not 0 < policy["lower"] <= policy["upper"] < 1:
        raise ValueError("its thresholds must satisfy 0 < lower <= upper < 1")
    if not 0 < fields["usual_risk"] < 1:
        raise ValueError("its usual risk must lie between 0 and 1")
    return SettingModel(
        networks[fields["network"]],
        msgspec.convert(fields["outcome"], Outcome),
        Calibration(**fields["calibration"]),
        fields["usual_risk"],
        policy,
        msgspec.convert(fields["risk_deciles"], list[float]),
        fields["provenance"],
    )


def _network(entry: _NetworkEntry, prefix: str, tensors: dict[str, Tensor]) -> Network:
    if entry.architecture not in ARCHITECTURES:
        raise ValueError(f"this release has no architecture {entry.architecture!r}")
    kind, features_kind, feature_spec, layer_spec = ARCHITECTURES[entry.architecture]
    spec = msgspec.convert(entry.features, feature_spec)
    if unknown := {*spec.vital_signs, *spec.tests} - BY_NAME.keys():
        raise ValueError(
            f"it reads variables that this release lacks: {', '.join(sorted(unknown))}"
        )
    features = features_kind(spec, **_under(f"{prefix}features.", tensors))
    network: Network = kind(features, msgspec.convert(entry.layers, layer_spec))
    network.load_state_dict(_under(prefix, tensors))
    return network.eval().requires_grad_(False)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
