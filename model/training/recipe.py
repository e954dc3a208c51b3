"""From labelled charts to a recurrent network: fit the teacher, let it label, teach the student."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from model.features import Features
from model.network import NetworkSpec, StreamingNetwork
from model.training import augmentation, teacher
from model.training.charts import Charts
from model.training.loop import Loss, optimise
from model.training.student import Labelled, any_feed, open_hours, predict

_Objective = Callable[[StreamingNetwork, Labelled, np.random.Generator], list[Loss]]

_LABELLINGS = 2
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_CONTROLS_A_CASE = 3  # in an epoch
_LOOKALIKE_CONTROLS_A_CASE = 5
_TAUGHT_STEPS = 120
_TAUGHT_HOURS_PAST_ONSET = 6


def stages(epochs: int) -> int:
    """How often `fit_network` calls `advance`."""
    return len(teacher.MEMBERS) + _LABELLINGS + epochs


def fit_network(
    charts: Charts,
    start: Features | StreamingNetwork,
    epochs: int,
    random: np.random.Generator,
    advance: Callable[[], None],
) -> StreamingNetwork:
    """Starts from nothing but the features, or learns what an existing network gets wrong."""
    base = start if isinstance(start, StreamingNetwork) else None
    features = start if isinstance(start, Features) else start.features
    network = StreamingNetwork(features, NetworkSpec()) if base is None else deepcopy(base)

    def known_so_far(charts: Charts) -> np.ndarray:
        return np.zeros(len(charts)) if base is None else predict(base, charts)

    charts = charts.keep(charts.outcomes.hours_to_onset > -_TAUGHT_HOURS_PAST_ONSET)
    charts = charts.keep(charts.steps(features))
    table, so_far = teacher.tabulate(charts, features), known_so_far(charts)
    members = []
    for member in teacher.MEMBERS:
        members.append(teacher.fit_member(member, charts, features, table, so_far, random))
        advance()
    del table

    def label(charts: Charts) -> Labelled:
        charts = charts.keep(charts.steps(features) & (charts.position < _TAUGHT_STEPS))
        table = teacher.tabulate(charts, features)
        targets = known_so_far(charts) + sum(member(table) for member in members)
        advance()
        return Labelled(charts, targets)

    controls = charts.outcomes.controls
    a_case = (~controls).sum() / controls.sum()
    copied = ~controls | (random.random(charts.stays) < _LOOKALIKE_CONTROLS_A_CASE * a_case)
    originals, _ = charts.take(np.flatnonzero(copied))
    real = label(charts)
    lookalikes = label(augmentation.lookalikes(originals, features, random))
    objectives: list[tuple[_Objective, Labelled, np.ndarray | float]] = [  # with each stay's chance
        (any_feed, real, np.where(controls, _CONTROLS_A_CASE * a_case, 1)),
        (open_hours, real, 0.5),
        (any_feed, lookalikes, 0.4),
    ]

    def losses() -> list[Loss]:
        return [
            loss
            for objective, stays, chances in objectives
            for loss in objective(network, stays.draw(chances, random), random)
        ]

    network.requires_grad_().train()
    for _ in optimise(network, losses, epochs, _LEARNING_RATE, _WEIGHT_DECAY, random):
        advance()
    return network.eval().requires_grad_(False)
