"""Makes a classifier's probabilities near uniform on images of no class.

`probabilities = gate * softmax(logits) + (1 - gate) / C`, so the predicted class never changes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from keras_lnl.auditing.hypothesis import Classifier
from keras_lnl.estimators.kernel_features import (
    Directions,
    compute_kernel,
    get_landmark_count,
    refine_landmarks,
)
from keras_lnl.utils.chunks import thin_rows

# Keeps the order of the classes in float32.
MIN_GATE = 0.02
_MIN_ROWS, _MIN_WIDTH, _MAX_ROWS, _MIN_LANDMARKS = 40, 128, 6000, 256
_CALIBRATION_STEP = 4
# This fraction of new real images gets a gate value under 0.5, and the median one these log-odds.
_GATED_FRACTION, _MEDIAN_LOG_ODDS = 0.03, 9
_KERNEL_RIDGE = 0.01
_MIN_FOREIGN_ROWS, _FOREIGN_PENALTY = 10, 0.03


@dataclass(frozen=True, eq=False)
class GatedClassifier:
    """The gate is the product of two logistic terms of the unit embedding `u`.

    The first is of `gain * familiarity + probabilities @ class_biases`. Familiarity is
    `|kernel(u, landmarks) @ whitening|^2`: one minus a Gaussian process's variance, given the
    landmarks. The second is linear in `u`, and rejects the foreign images seen in training.
    """

    classifier: Classifier
    landmarks: np.ndarray
    whitening: np.ndarray
    gain: float
    class_biases: np.ndarray
    member_weights: np.ndarray
    member_bias: float

    @classmethod
    def fit(
        cls,
        classifier: Classifier,
        embeddings: np.ndarray,
        classes: np.ndarray,
        members: np.ndarray,
        foreign: np.ndarray,
    ) -> Self | None:
        """None if there are too few rows, or too few dimensions for an image to be unfamiliar.

        Args:
            classes: Each member's column in the classifier's logits.
            members: The rows that belong to a class, without copies.
            foreign: The rows that do not.
        """
        if len(members) < _MIN_ROWS or embeddings.shape[1] < _MIN_WIDTH:
            return None
        class_count = classifier.compute_logits(embeddings[:1]).shape[1]
        landmark_count = get_landmark_count(class_count, _MIN_LANDMARKS)
        rows, ranks = _interleave_classes(members, classes[members])
        rows = rows[: max(_MAX_ROWS, 5 * landmark_count)]
        unit = normalize(embeddings[rows])
        is_held_out = ranks[: len(rows)] % _CALIBRATION_STEP == 1
        if is_held_out.sum() < _MIN_ROWS // _CALIBRATION_STEP:
            return None
        fitted = unit[~is_held_out]
        landmarks = refine_landmarks(fitted[:landmark_count], fitted)
        identity = np.eye(len(landmarks))
        factor = cholesky(compute_kernel(landmarks, landmarks) + _KERNEL_RIDGE * identity)
        whitening = solve_triangular(factor, identity).astype(np.float32)

        familiarity = _compute_familiarity(unit[is_held_out], landmarks, whitening)
        offsets, residuals = _centre_classes(familiarity, classes[rows[is_held_out]], class_count)
        threshold, median = np.quantile(residuals, [_GATED_FRACTION, 0.5], method="weibull")
        if median - threshold < 1e-3:
            return None
        gain = float(_MEDIAN_LOG_ODDS / (median - threshold))
        class_biases = (-gain * (threshold + offsets)).astype(np.float32)
        sampled = embeddings[thin_rows(foreign, 1, len(rows) * len(foreign) // len(members))]
        return cls(
            classifier, landmarks, whitening, gain, class_biases, *_fit_member_odds(unit, sampled)
        )

    @property
    def directions(self) -> Directions:
        return self.classifier.directions

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        probabilities = softmax(self.classifier.compute_logits(embeddings), axis=1)
        unit = normalize(embeddings)
        familiarity = _compute_familiarity(unit, self.landmarks, self.whitening)
        gate = expit(self.gain * familiarity + probabilities @ self.class_biases)
        gate *= expit(unit @ self.member_weights + self.member_bias)
        gate = np.maximum(gate, MIN_GATE)[:, None]
        return np.log(gate * probabilities + (1 - gate) / probabilities.shape[1] + 1e-30)


def _interleave_classes(rows: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A random row of each class, then a second of each, and so on, with those ranks."""
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), classes))
    ranks = np.arange(len(rows)) - np.searchsorted(classes[order], classes[order])
    by_rank = np.argsort(ranks, kind="stable")
    return rows[order[by_rank]], ranks[by_rank]


def _compute_familiarity(
    unit: np.ndarray, landmarks: np.ndarray, whitening: np.ndarray
) -> np.ndarray:
    return np.square(compute_kernel(unit, landmarks) @ whitening).sum(axis=1)


def _centre_classes(
    values: np.ndarray, classes: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean, shrunk by empirical Bayes, and each row's leave-one-out residual.

    A small or varied class is less familiar than the others, and must not be gated for that.
    """
    deviations = values - values.mean()
    sizes, sums = (np.bincount(classes, weights, class_count) for weights in (None, deviations))
    means = sums / sizes.clip(1)
    squares = np.square(deviations - means[classes]).sum() + deviations.var()
    within = squares / (len(values) - np.count_nonzero(sizes) + 1)
    prior_rows = (within + 1e-12) / (means[sizes > 0].var() + 1e-12)
    others = (sums[classes] - deviations) / (sizes[classes] - 1 + prior_rows)
    return values.mean() + sums / (sizes + prior_rows), deviations - others


def _fit_member_odds(members: np.ndarray, foreign: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights and bias of the log-odds that a unit embedding is a member."""
    if len(foreign) < _MIN_FOREIGN_ROWS:
        return np.zeros(members.shape[1], np.float32), 20.0
    unit = np.r_[members, normalize(foreign)]
    model = LogisticRegression(alpha=_FOREIGN_PENALTY, tol=1e-3)
    model.fit(unit, np.arange(len(unit)) < len(members))
    # The penalty flattens the log-odds, which would cost real images their confidence.
    return 2 * model.coef_[0].astype(np.float32), 2 * float(model.intercept_[0])
