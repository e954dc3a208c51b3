"""Makes a whole model from a labelled cohort: network, calibration and default policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from chart.errors import UnusableError
from model.folder import Network, SettingModel
from model.measures import Outcomes
from model.network import StreamingNetwork
from model.training import recipe
from model.training.calibrate import calibrate, require_enough, usual_and_deciles
from model.training.charts import Charts
from model.training.student import predict

CONTROLS_ALERTED = 0.11
LOWER_OF_UPPER = 0.7
HOLD_HOURS = 4.0
QUIET_HOURS = 6.0
_HELD_BACK = 0.2


@dataclass(frozen=True)
class Plan:
    architecture: Literal["streaming", "bilstm"] = "streaming"
    start_from: SettingModel | None = None
    epochs: int = 14
    seed: int = 0
    width: int = 512  # of the bilstm
    device: str = "cpu"  # for the bilstm

    @property
    def stages(self) -> int:
        """How often `fit_model` calls `advance`, at most."""
        if self.architecture == "streaming":
            return recipe.stages(self.epochs)
        from model.paper import training

        return training.EPOCHS


def fit_model(
    charts: Charts, plan: Plan, advance: Callable[[], None] = lambda: None
) -> SettingModel:
    torch.manual_seed(plan.seed)
    random = np.random.default_rng(plan.seed)
    fit = _fit_streaming if plan.architecture == "streaming" else _fit_bilstm
    network, logits, outcomes, held_back = fit(charts, plan, random, advance)
    calibration = calibrate(logits, outcomes, unseen=bool(held_back.all()))
    risks = calibration.risk(torch.from_numpy(logits)).numpy()
    usual_risk, risk_deciles = usual_and_deciles(risks, outcomes)
    unseen, rows = outcomes.of(held_back)
    upper = unseen.threshold(risks[rows], CONTROLS_ALERTED)
    policy = {
        "upper": upper,
        "lower": upper * LOWER_OF_UPPER,
        "hold_hours": HOLD_HOURS,
        "quiet_hours": QUIET_HOURS,
    }
    provenance = {
        "stays": charts.stays,
        "septic_stays": int((~charts.outcomes.controls).sum()),
        "seed": plan.seed,
    }
    return SettingModel(network, "onset", calibration, usual_risk, policy, risk_deciles, provenance)


# A network, its logits on some stays, their outcomes, and which of those stays it has not seen.
_Fitted = tuple[Network, np.ndarray, Outcomes, np.ndarray]


def _fit_streaming(
    charts: Charts, plan: Plan, random: np.random.Generator, advance: Callable[[], None]
) -> _Fitted:
    torch.set_num_threads(1)  # batches are small, and sums then come out the same on any core count
    base = plan.start_from.network if plan.start_from else None
    if base is not None and not isinstance(base, StreamingNetwork):
        raise UnusableError("bad_option", "only a streaming model can be trained further")
    require_enough(charts.outcomes)
    features = charts.fit_features() if base is None else base.features
    charts = charts.keep(charts.steps(features))
    require_enough(charts.outcomes)
    # The threshold needs only controls, and cases are too few to spare.
    held_back = _hold_back(charts.outcomes.controls & (charts.lengths > 0), random)
    seen, _ = charts.take(np.flatnonzero(~held_back))
    network = recipe.fit_network(seen, base or features, plan.epochs, random, advance)
    return network, predict(network, charts), charts.outcomes, held_back


def _fit_bilstm(
    charts: Charts, plan: Plan, random: np.random.Generator, advance: Callable[[], None]
) -> _Fitted:
    from model.paper import training

    if plan.start_from:
        raise UnusableError("bad_option", "only a streaming model can be trained further")
    outcomes = charts.outcomes
    require_enough(outcomes)
    cases = np.bincount(charts.stay, outcomes.judged & outcomes.positive, charts.stays) > 0
    held_back = _hold_back(cases, random) | _hold_back(~cases, random)
    seen, unseen = (charts.take(np.flatnonzero(mask))[0] for mask in (~held_back, held_back))
    network = training.fit(seen, seen.fit_features(), random, plan.width, plan.device, advance)
    return network, training.predict(network, unseen), unseen.outcomes, np.ones(unseen.stays, bool)


def _hold_back(among: np.ndarray, random: np.random.Generator) -> np.ndarray:
    chosen = random.permutation(np.flatnonzero(among))[: round(_HELD_BACK * among.sum())]
    return np.isin(np.arange(len(among)), chosen)
