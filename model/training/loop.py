"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

Loss = Callable[[], Tensor]  # computes the loss of one batch

_WARM_UP = 0.05  # of the whole run


def optimise(
    network: nn.Module,
    losses: Callable[[], Sequence[Loss]],
    epochs: int,
    learning_rate: float,
    weight_decay: float,
    random: np.random.Generator,
) -> Iterator[int]:
    """Takes each epoch's losses in random order, and yields the number of epochs done."""
    parameters = list(network.parameters())
    optimiser = torch.optim.AdamW(
        parameters, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True
    )
    for epoch in range(epochs):
        batches = losses()
        for count, number in enumerate(random.permutation(len(batches))):
            done = (epoch + count / len(batches)) / epochs
            optimiser.param_groups[0]["lr"] = learning_rate * min(0.02 + done / _WARM_UP, 1 - done)
            optimiser.zero_grad()
            torch.autograd.backward(batches[number]())
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()
        yield epoch + 1
