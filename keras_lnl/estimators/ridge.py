"""Ridge regression whose every prediction is made as if its own row had been left out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from sklearn.utils import gen_batches

type Rows = np.ndarray | slice

# In units of a row's mean squared length. The smallest keeps 1 - leverage safe in float32.
_PENALTIES = np.logspace(-1.5, 4, 12)
_CHUNK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """`features @ weights + bias` predicts new rows.

    Attributes:
        level: The index of the penalty.
        held_out: The leave-one-out predictions for the rows that chose the penalty.
        predict_held_out: The same for any fitted rows whose targets are still unchanged.
    """

    level: int
    weights: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray
    predict_held_out: Callable[[Rows], np.ndarray]


class LeaveOneOutRidge:
    """One eigendecomposition, after which any targets and penalty cost two matrix products.

    Row i's held-out prediction is exactly `(fitted_i - h_i target_i) / (1 - h_i)`, where h is
    the diagonal of the hat matrix, intercept included. (Centred rows sum to zero, so without the
    intercept a wide regression would recover each target from the others.) The targets' mean is
    then replaced by that of all rows: left out of it, a row would be pushed away from its target.

    Args:
        features: Float32, shape `(N, F)`. They are overwritten, to halve the memory.
    """

    def __init__(self, features: np.ndarray) -> None:
        rows = len(features)
        self._mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        features -= self._mean
        values, self._vectors, self._rotated = _compute_principal_axes(features)
        self.penalties = max(values.sum() / rows, 1e-6) * _PENALTIES
        self._gains = (1 / (np.maximum(values, 0) + self.penalties[:, None])).astype(np.float32)
        self._leverages = np.empty((len(self.penalties), rows), np.float32)
        for chunk in gen_batches(rows, _CHUNK_ROWS):
            self._leverages[:, chunk] = self._gains @ np.square(self._rotated[chunk]).T
        # At each level of penalty, the mean weight of a row's own target in its fitted value.
        self.mean_leverages = self._leverages.mean(axis=1)

    def get_principal_components(self, count: int) -> np.ndarray:
        """The centred rows on their `count` axes of largest variance."""
        return np.ascontiguousarray(self._rotated[:, -count:])

    def fit(
        self, targets: np.ndarray, levels: range | None = None, sample: Rows = slice(None)
    ) -> RidgeFit:
        """Fits `(N, C)` targets with the penalty, of `levels`, that predicts `sample` best."""
        mean = targets.mean(axis=0)
        projected = np.zeros((len(mean), self._rotated.shape[1]), np.float32)
        for chunk in gen_batches(len(targets), _CHUNK_ROWS):
            projected += (targets[chunk] - mean).T @ self._rotated[chunk]

        def predict(level: int, rows: Rows, rotated: np.ndarray) -> np.ndarray:
            fitted = ((projected * self._gains[level]) @ rotated.T).T
            leverage = self._leverages[level][rows, None] + 1 / len(targets)
            own_weight = leverage - (1 - leverage) / max(len(targets) - 1, 1)
            return (fitted - own_weight * (targets[rows] - mean)) / (1 - leverage) + mean

        rotated, expected = self._rotated[sample], targets[sample]
        fits = ((each, predict(each, sample, rotated)) for each in levels or range(len(_PENALTIES)))
        level, held_out = min(fits, key=lambda fit: np.square(fit[1] - expected).mean())
        weights = self._vectors @ (projected * self._gains[level]).T
        return RidgeFit(
            level,
            weights,
            mean - self._mean @ weights,
            held_out,
            lambda rows: predict(level, rows, self._rotated[rows]),
        )


def _compute_principal_axes(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sum of squares along each axis, the axes as columns, and the rows in their terms."""
    rows, width = features.shape
    if rows < width:  # The rows span no more axes than this smaller matrix has.
        values, vectors = eigh(features @ features.T, driver="evd")
        lengths = np.sqrt(np.maximum(values, 1e-12))
        return values, features.T @ vectors / lengths, vectors * lengths
    values, vectors = eigh(features.T @ features, driver="evd")
    for chunk in gen_batches(rows, _CHUNK_ROWS):
        features[chunk] = features[chunk] @ vectors
    return values, vectors, features
