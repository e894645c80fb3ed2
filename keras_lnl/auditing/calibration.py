"""From regression scores to class probabilities, when the only labels at hand are noisy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from keras_lnl.auditing.annotations import Annotations

# What the two terms' weights come to on most data. They decide where the labels say little.
_TYPICAL_WEIGHTS = np.array([0.09, 1.0])
# Starting too soft would explain the noise away before the first calibration.
_INITIAL_WEIGHTS = 1.5 * _TYPICAL_WEIGHTS
_KNEE = 20.0


@dataclass(frozen=True, eq=False)
class Link:
    """`logits = weights[0] (s discriminant + offset) + weights[1] log squareplus(s scale) + bias`.

    A least-squares score s is a good probability near the boundary between classes, which the
    second term keeps, but it does not tell unlikely from impossible. The first term, linear
    discriminant analysis of the scores, does.
    """

    discriminant: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def from_scores(cls, scores: np.ndarray, targets: np.ndarray, last: Self | None) -> Self:
        """The terms for held-out `(N, C)` scores of soft targets, weighted as in `last`."""
        rows, classes = scores.shape
        sizes = targets.sum(axis=0, dtype=np.float64) + 1e-3
        centre = scores.mean(axis=0)
        centred = scores - centre
        means = centred.T @ targets / sizes  # A column per class.
        within = (centred.T @ centred - means * sizes @ means.T) / rows
        ridge = np.trace(within) / classes * (0.01 + classes / rows) + 1e-6 * centred.var() + 1e-12
        discriminant = np.linalg.solve(within + ridge * np.eye(classes), means)
        offset = np.log(sizes) - (discriminant * (means / 2 + centre[:, None])).sum(axis=0)
        # Ridge shrinks a rare class's scores most; this undoes half of that, in logarithms.
        contrast = np.maximum(np.diag(means), 0.1 * np.abs(np.diag(means)).mean() + 1e-6)
        scale = _KNEE / np.sqrt(contrast * contrast.mean())
        weights, bias = (last.weights, last.bias) if last else (_INITIAL_WEIGHTS, np.zeros(classes))
        parts = discriminant, offset, scale, weights, bias
        return cls(*(part.astype(np.float32) for part in parts))

    def compute_terms(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two `(N, C)` terms, unweighted."""
        # arcsinh(x / 2) = log squareplus(x).
        return (self.discriminant.T @ scores.T).T + self.offset, np.arcsinh(scores * self.scale / 2)

    def compute_logits(self, scores: np.ndarray) -> np.ndarray:
        linear, bent = self.compute_terms(scores)
        return self.weights[0] * linear + self.weights[1] * bent + self.bias


def calibrate(
    link: Link,
    scores: np.ndarray,
    annotations: Annotations,
    matrix: np.ndarray,
    *,
    precision: float,
) -> tuple[Link, np.ndarray]:
    """The weights, bias and amount of noise under which the given labels are most likely.

    Soft probabilities and noisy labels can stand in for each other, so alternating between the
    two crawls. Here they move together: the matrix is `I + amount (matrix - I)`. A Gaussian
    prior of this `precision` keeps the weights from falling far below their usual values, and
    one a tenth as strong from rising.
    """
    rows, classes = scores.shape
    identity = np.eye(classes)
    terms = link.compute_terms(scores)
    noiseless = annotations.compute_likelihood(identity)
    noise = annotations.compute_likelihood(matrix) - noiseless
    row_rates = 1 - np.diag(matrix)
    # One unit of each parameter moves the likelihood about equally, which L-BFGS needs.
    spreads = [term.std(axis=1).mean() / 3 + 1e-3 for term in terms]
    units = np.r_[spreads, np.sqrt(row_rates.mean()) + 1e-6, np.ones(classes)]

    def compute_loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights, (amount,), bias = np.split((scaled / units).astype(np.float32), [2, 3])
        probabilities = softmax(weights[0] * terms[0] + weights[1] * terms[1] + bias, axis=1)
        probabilities += 1e-20
        joint = probabilities * (noiseless + amount * noise)
        likelihood = joint.sum(axis=1, keepdims=True)
        error = probabilities - joint / likelihood
        drift = weights / _TYPICAL_WEIGHTS - 1
        pull = precision * drift * np.where(drift > 0, 0.1, 1)
        value = -np.log(likelihood).sum(dtype=np.float64) + (pull @ drift + bias @ bias) / 2
        gradient = np.r_[
            [(error * term).sum() for term in terms] + pull / _TYPICAL_WEIGHTS,
            -(probabilities * noise / likelihood).sum(),
            error.sum(axis=0) + bias,
        ]
        return value / rows, gradient / units / rows

    max_amount = max(1, min(2, 0.99 / (row_rates.max() + 1e-12)))
    result = minimize(
        compute_loss,
        np.r_[link.weights, 1, link.bias] * units,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None), (0, None), (0.3 * units[2], max_amount * units[2])]
        + [(None, None)] * classes,
        options={"maxiter": 15, "gtol": 1e-6},
    )
    weights, (amount,), bias = np.split((result.x / units).astype(np.float32), [2, 3])
    return replace(link, weights=weights, bias=bias), identity + amount * (matrix - identity)
