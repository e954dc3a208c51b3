"""95% intervals by resampling stays, since the events of one stay are not independent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from replay.evaluation.evaluation import Figures, Floats, ratio

RESAMPLES = 500
FEWEST_STAYS = 10  # a figure that rests on fewer has no interval, and is shown as "too few"
_AT_ONCE = 50
_SEED = 0


class Resampler:
    """Every figure is drawn from the same resamples, so their differences are paired."""

    def __init__(self, stays: int) -> None:
        random = np.random.default_rng(_SEED)
        self._weights = np.empty((RESAMPLES, stays), np.uint8)  # how often each stay is drawn
        for weights in self._weights:
            weights[:] = np.bincount(random.integers(stays, size=stays), minlength=stays)

    def sums(self, by_stay: sparse.sparray | NDArray[Any]) -> Floats:
        """For each resample, the sums of the columns of a table that has a row per stay."""
        table = sparse.csr_array(by_stay, dtype=np.float32)
        used = np.flatnonzero(np.diff(table.indptr))
        columns = table[used].T
        blocks = np.array_split(self._weights, RESAMPLES // _AT_ONCE)
        sums = [columns @ block[:, used].T.astype(np.float32, order="C") for block in blocks]
        return np.hstack(sums).T.astype(float)

    def figure(self, name: str, part: NDArray[Any], whole: NDArray[Any]) -> Figures:
        """A ratio of two sums over stays, and its interval."""
        return {name: ratio(part.sum(), whole.sum()), f"{name}_interval": self.ratio(part, whole)}

    def ratio(self, part: NDArray[Any], whole: NDArray[Any]) -> list[float] | None:
        if np.count_nonzero(whole) < FEWEST_STAYS:
            return None
        if part.dtype == whole.dtype == bool and part.sum() in (0, whole.sum()):
            # Every resample would agree, and claim a certainty that the stays do not give.
            bound = float(0.025 ** (1 / whole.sum()))
            return [bound, 1.0] if part.any() else [0.0, 1 - bound]
        return interval(ratio(*self.sums(np.column_stack([part, whole])).T))

    def median(self, values: Floats) -> list[float] | None:
        """Of a value that is NaN for the stays that have none."""
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        if len(order) < FEWEST_STAYS:
            return None
        counts = self._weights[:, order].cumsum(axis=1, dtype=np.int32)
        half = counts[:, -1:] / 2
        middle = values[order[[(counts >= half).argmax(axis=1), (counts > half).argmax(axis=1)]]]
        return interval(middle.mean(axis=0)[counts[:, -1] > 0])


def interval(resampled: Floats) -> list[float] | None:
    known = resampled[np.isfinite(resampled)]
    return np.quantile(known, [0.025, 0.975]).tolist() if len(known) else None
