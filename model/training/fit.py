"""Makes one setting's model from labelled charts: network, calibration and default policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch

from chart.errors import UnusableError
from chart.events import CareSetting
from cohort.cohort import Cohort
from model.folder import Model, Network, SettingModel
from model.measures import Outcomes
from model.monotone import MonotoneNetwork
from model.network import StreamingNetwork
from model.training import monotone, recipe, student
from model.training.calibrate import calibrate, foreseeable_cases, require_enough, usual_and_deciles
from model.training.charts import Charts

# The share of stays without sepsis that reach the threshold. An emergency visit is short, and
# there are many more of them; fewer than this are paged, since an isolated sign needs more.
CONTROLS_ALERTED: dict[CareSetting, float] = {"emergency": 0.057, "ward": 0.11, "icu": 0.11}
LOWER_OF_UPPER = 0.7
HOLD_HOURS = 4.0
QUIET_HOURS = 6.0
_HELD_BACK = 0.2

Advance = Callable[[float], None]  # is told what further share of the work is done


@dataclass(frozen=True)
class Plan:
    setting: CareSetting
    architecture: Literal["streaming", "bilstm"] = "streaming"
    start_from: Network | None = None
    epochs: int = 14
    seed: int = 0
    width: int = 512  # of the bilstm
    device: str = "cpu"  # for the bilstm


def fit_model(charts: Charts, plan: Plan, advance: Advance = lambda _: None) -> SettingModel:
    torch.manual_seed(plan.seed)
    random = np.random.default_rng(plan.seed)
    fit = _choose_recipe(charts, plan)
    require_enough(charts.outcomes)
    if fit is not _fit_bilstm:
        torch.set_num_threads(1)  # batches are small, and sums then agree on any number of cores
    network, logits, outcomes, unseen = fit(charts, plan, random, advance)
    calibration = calibrate(logits, outcomes, unseen=fit is _fit_bilstm)
    risks = calibration.risk(torch.from_numpy(logits)).numpy()
    usual_risk, deciles = usual_and_deciles(risks, outcomes)
    judges, rows = outcomes.of(unseen)
    policy = default_policy(judges.threshold(risks[rows], CONTROLS_ALERTED[plan.setting]))
    septic_stays = int((~charts.outcomes.controls).sum())
    provenance = {"stays": charts.stays, "septic_stays": septic_stays, "seed": plan.seed}
    return SettingModel(
        network, outcomes.outcome, calibration, usual_risk, policy, deciles, provenance
    )


def settings_to_fit(
    charts: Charts, cohort: Cohort, tell: Callable[[str], None]
) -> dict[CareSetting, Charts]:
    """The charts of each setting that has enough stays. `tell` hears of those that have not."""
    found = {setting: charts.in_setting(cohort, setting) for setting in get_args(CareSetting)}
    largest = max(found.values(), key=lambda own: foreseeable_cases(own.outcomes) + bool(own.stays))
    require_enough(largest.outcomes)
    enough = {}
    for setting, own in found.items():
        try:
            if own.stays:
                require_enough(own.outcomes)
                enough[setting] = own
        except UnusableError as error:
            tell(f"The {setting} model is left as it was: {error}.")
    return enough


def starting_network(model: Model, setting: CareSetting, charts: Charts) -> Network:
    """The setting's own, unless that needs onsets which the charts lack: then the ward's."""
    own = model.settings[setting].network
    can_learn = charts.outcome == "onset" or isinstance(own, MonotoneNetwork)
    return own if can_learn else model.settings["ward"].network


def default_policy(upper: float) -> dict[str, float]:
    lower = upper * LOWER_OF_UPPER
    return {"upper": upper, "lower": lower, "hold_hours": HOLD_HOURS, "quiet_hours": QUIET_HOURS}


# A network, its logits on some stays, their outcomes, and the stays that may set its threshold.
_Fitted = tuple[Network, np.ndarray, Outcomes, np.ndarray]
_Recipe = Callable[[Charts, Plan, np.random.Generator, Advance], _Fitted]


def _choose_recipe(charts: Charts, plan: Plan) -> _Recipe:
    base, has_onsets = plan.start_from, charts.outcome == "onset"
    if plan.architecture == "streaming":
        if isinstance(base, MonotoneNetwork):
            return _fit_monotone
        if base is None:
            return _fit_recurrent if has_onsets and plan.setting == "icu" else _fit_monotone
    if base is not None and not (
        plan.architecture == "streaming" and isinstance(base, StreamingNetwork)
    ):
        raise UnusableError("bad_option", "only a streaming model can be trained further")
    if not has_onsets:
        raise UnusableError(
            "no_onsets",
            "this network learns from onsets, and the cohort has only diagnoses: give onsets, or"
            " leave out --start-from and --architecture",
        )
    return _fit_bilstm if base is None else _fit_recurrent


def _fit_monotone(
    charts: Charts, plan: Plan, random: np.random.Generator, advance: Advance
) -> _Fitted:
    base = plan.start_from if isinstance(plan.start_from, MonotoneNetwork) else None
    network = monotone.fit_network(
        charts, base, plan.epochs, random, lambda: advance(1 / plan.epochs)
    )
    # It fits its controls hardly better than other ones, so none are held back.
    return network, monotone.predict(network, charts), charts.outcomes, np.ones(charts.stays, bool)


def _fit_recurrent(
    charts: Charts, plan: Plan, random: np.random.Generator, advance: Advance
) -> _Fitted:
    base = plan.start_from if isinstance(plan.start_from, StreamingNetwork) else None
    features = charts.fit_features() if base is None else base.features
    charts = charts.keep(charts.steps(features))
    require_enough(charts.outcomes)
    # The threshold needs only controls, and cases are too few to spare.
    held_back = _hold_back(charts.outcomes.controls & (charts.lengths > 0), random)
    seen, _ = charts.take(np.flatnonzero(~held_back))
    stage = 1 / recipe.stages(plan.epochs)
    network = recipe.fit_network(
        seen, base or features, plan.epochs, random, lambda: advance(stage)
    )
    return network, student.predict(network, charts), charts.outcomes, held_back


def _fit_bilstm(
    charts: Charts, plan: Plan, random: np.random.Generator, advance: Advance
) -> _Fitted:
    from model.paper import training

    outcomes = charts.outcomes
    cases = np.bincount(charts.stay, outcomes.judged & outcomes.positive, charts.stays) > 0
    held_back = _hold_back(cases, random) | _hold_back(~cases, random)
    seen, unseen = (charts.take(np.flatnonzero(mask))[0] for mask in (~held_back, held_back))
    features, stage = seen.fit_features(), 1 / training.EPOCHS
    network = training.fit(seen, features, random, plan.width, plan.device, lambda: advance(stage))
    return network, training.predict(network, unseen), unseen.outcomes, np.ones(unseen.stays, bool)


def _hold_back(among: np.ndarray, random: np.random.Generator) -> np.ndarray:
    chosen = random.permutation(np.flatnonzero(among))[: round(_HELD_BACK * among.sum())]
    return np.isin(np.arange(len(among)), chosen)
