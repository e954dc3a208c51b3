"""Every method of the study. All the networks are trained alike, by one loop."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from model.features import Features
from model.network import NetworkSpec, StreamingNetwork
from model.paper.network import PaperNetwork, PaperSpec
from model.paper.training import Examples, Score, evaluate, histories, learn
from replay.study import networks, tabular
from replay.study.interpretation import trace_records
from replay.study.trial import Findings, Trial

Method = Callable[[Trial], Findings]

PAPER = "Paper's network"
OURS = "Streaming network"


def _whole_history(kind: Callable[[Features, PaperSpec], nn.Module], trial: Trial) -> Findings:
    task, width, device = trial.task, trial.settings.width, torch.device(trial.settings.device)
    torch.manual_seed(trial.seed)
    network = kind(trial.features, PaperSpec(width, width)).to(device)

    def score(records: np.ndarray) -> Tensor:
        logits: Tensor = network(histories(task.charts, task.last_rows[records]).to(device))
        return logits

    findings = _train_and_test(network, score, trial, width)
    if type(network) is PaperNetwork:
        findings |= trace_records(network, task, trial.split.test)
    return findings


def _streaming(trial: Trial) -> Findings:
    charts, device = trial.task.charts, torch.device(trial.settings.device)
    torch.manual_seed(trial.seed)
    table, gap_hours = charts.read(trial.features.cpu()).to(device), charts.gap_hours.to(device)
    network = StreamingNetwork(trial.features, NetworkSpec()).to(device)

    def score(records: np.ndarray) -> Tensor:
        rows, _ = charts.padded(records)
        logits: Tensor = network(table[rows], gap_hours[rows])
        return logits[charts.lengths[records] - 1, np.arange(len(records))]

    return _train_and_test(network, score, trial, network.spec.hour)


def _train_and_test(network: nn.Module, score: Score, trial: Trial, width: int) -> Findings:
    lengths, split = trial.task.charts.lengths, trial.split
    examples = Examples(trial.task.labels, lengths, split.training, split.validation)
    learn(network, score, examples, np.random.default_rng(trial.seed), width, trial.settings.epochs)
    return {"scores": evaluate(network, score, lengths, split.test)}


FIXED: dict[str, Method] = {
    "Record length": tabular.record_length,
    "MEWS": partial(tabular.bedside, "MEWS"),
    "NEWS": partial(tabular.bedside, "NEWS2"),
    "SIRS": partial(tabular.bedside, "SIRS"),
    "qSOFA": partial(tabular.bedside, "qSOFA"),
}
FITTED: dict[str, Method] = {
    "Logistic regression": tabular.logistic_regression,
    "Random forest": tabular.random_forest,
    "LightGBM": tabular.boosted_trees,
    "GRU": partial(_whole_history, networks.Gru),
    "LSTM": partial(_whole_history, networks.Lstm),
    "RETAIN": partial(_whole_history, networks.Retain),
    "Dipole": partial(_whole_history, networks.Dipole),
    PAPER: partial(_whole_history, PaperNetwork),
    OURS: _streaming,
}
ABLATIONS: dict[str, Method] = {
    "Without event embeddings": partial(_whole_history, networks.WithoutEmbeddings),
    "Without time encodings": partial(_whole_history, networks.WithoutTime),
    "Without max pooling": partial(_whole_history, networks.WithoutPooling),
}
METHODS = FIXED | FITTED | ABLATIONS
