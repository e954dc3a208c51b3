"""Builds an engine from a model folder."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import get_args

import structlog
import torch

from alerts.policy import Policy
from chart.events import CareSetting
from chart.timeline import Timeline
from model.folder import Model, load_model
from model.interface import Scorer, Subject
from model.scorer import StreamingScorer
from stream.engine.engine import Engine
from stream.engine.rules import RiskScale

log = structlog.get_logger(__name__)


def open_engine(
    model_folder: Path | None = None,
    device: str = "auto",
    policy_overrides: Mapping[str, float] | None = None,
) -> Engine:
    """Raises ValueError, with the cause, for a folder, device or policy that cannot be used."""
    return build_engine(load_model(model_folder), device, policy_overrides)


def build_engine(
    model: Model,
    device: str = "auto",
    policy_overrides: Mapping[str, float] | None = None,
    cache_bytes: int = 0,
) -> Engine:
    scales = {}
    for setting, part in model.settings.items():
        if unknown := part.policy.keys() - {field.name for field in fields(Policy)}:
            raise ValueError(f"the model's policy has unknown keys: {', '.join(sorted(unknown))}")
        policy = Policy(**{**part.policy, **(policy_overrides or {})})
        inputs = frozenset(part.network.features.read_ids)
        scales[setting] = RiskScale(policy, part.usual_risk, part.outcome, inputs)
    # A pass is too small to gain from threads, and they spin against other workers' cores.
    torch.set_num_threads(1)
    return Engine(_open_scorer(model, device, cache_bytes), scales, model.name)


def probe(scorer: Scorer) -> None:
    """Score and explain a made-up chart, to show that the scorer itself works."""
    timeline = Timeline()
    timeline.insert(0, 0, 80)
    for setting in get_args(CareSetting):
        scorer.queue(timeline, 0, setting, None)
        scorer.run()
        scorer.explain([Subject(timeline, setting, None)])
    scorer.forget(timeline)


def _open_scorer(model: Model, device: str, cache_bytes: int) -> Scorer:
    if device != "cpu" and torch.cuda.is_available():
        try:
            scorer = StreamingScorer(model, torch.device("cuda"), cache_bytes)
            probe(scorer)
        except RuntimeError as error:
            if device == "cuda":
                raise ValueError(f"CUDA does not work here: {error}") from error
            log.warning("cuda_failed_using_cpu", error=str(error))
        else:
            return scorer
    elif device == "cuda":
        raise ValueError("the device is set to cuda, but PyTorch finds no GPU; use auto or cpu")
    return StreamingScorer(model, torch.device("cpu"), cache_bytes)
