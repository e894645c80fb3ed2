"""Learns a kernel classifier and the label noise together, from fixed embeddings.

The true classes are hidden variables. Each round of expectation-maximisation

1. regresses their posterior on kernel features, leaving each row out,
2. turns those scores into probabilities and re-estimates the noise matrix, and
3. updates the posterior from the probabilities and the annotations, by Bayes' rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from keras_lnl.auditing.annotations import Annotations
from keras_lnl.auditing.calibration import Link, calibrate
from keras_lnl.auditing.hypothesis import HistoryRecorder, Hypothesis
from keras_lnl.auditing.near_misses import fit_near_misses
from keras_lnl.data.dataset import UNLABELLED
from keras_lnl.estimators.kernel_features import Directions, KernelFeatures, get_landmark_count
from keras_lnl.estimators.ridge import LeaveOneOutRidge, RidgeFit
from keras_lnl.utils.chunks import iterate_chunks, thin_rows

MIN_LANDMARKS = 500
# Many more rounds drift from the labelled classes towards mere clusters.
_ROUNDS = 6
# At first the scores are so weak that the likelihood cannot tell noise from uncertainty.
_UNCALIBRATED_ROUNDS = 2
# A row's label reaches its own held-out score through its neighbours' posteriors, the more so the
# higher the leverage.
_MAX_LEVERAGE = 0.06
# Of the prior on the link's weights, which need one only while the noise is free.
_NOISY_PRECISION, _NOISELESS_PRECISION = 30.0, 0.1
# Sharpened targets use the cluster structure of the embeddings.
_TARGET_EXPONENT = 2
# The posterior is mostly the last round's prediction. This amplifies the part due to the labels.
_OVER_RELAXATION = 0.8
# Counts more of people's near misses than their model identifies, and costs random noise little.
_SHARPENING = 1.3
# With fewer rows, or more classes, the link's C x C discriminant cannot be estimated.
_MIN_ROWS_PER_CLASS, _MIN_EXTRA_ROWS, MAX_CLASSES = 15, 40, 2000


def is_kernel_fit_feasible(row_count: int, class_count: int) -> bool:
    return class_count <= min((row_count - _MIN_EXTRA_ROWS) / _MIN_ROWS_PER_CLASS, MAX_CLASSES)


@dataclass(frozen=True, eq=False)
class KernelClassifier:
    """Embeddings to logits: kernel features, ridge scores, link."""

    features: KernelFeatures
    weights: np.ndarray
    bias: np.ndarray
    link: Link

    @property
    def directions(self) -> Directions:
        return self.features.directions

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        return self.link.compute_logits(self.features.project(embeddings, self.weights) + self.bias)


class KernelEM:
    """Fits float32 `(N, D)` embeddings. The rows in `sample` calibrate and score each fit.

    The fits share one array of targets, so each invalidates the held-out logits of the last.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        annotations: Annotations,
        sample: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._annotations, self._sample, self._sampled = annotations, sample, annotations[sample]
        self._history = HistoryRecorder(self._sampled)
        class_count = annotations.class_count
        landmark_count = get_landmark_count(class_count, MIN_LANDMARKS)
        self._features = KernelFeatures.fit(embeddings, landmark_count, rng)
        self._ridge = LeaveOneOutRidge(self._features(embeddings))
        self._targets = np.zeros((len(annotations), class_count), np.float32, order="F")
        self._levels: range | None = None

    def fit_noiseless(self) -> Hypothesis:
        """A regression on the given labels that assumes almost no noise."""
        self._history = HistoryRecorder(self._sampled)
        fit = self._fit_labels()
        class_count = self._annotations.class_count
        matrix = 0.999 * np.eye(class_count) + 0.001 / class_count
        link = Link.from_scores(fit.held_out, self._targets[self._sample], None)
        return self._explain("plain", fit, link, matrix, _NOISELESS_PRECISION)[0]

    def fit_noisy(self) -> Hypothesis:
        ridge, fit = self._ridge, self._fit_labels()
        matrix, sample_targets = self._initialize_targets(fit)
        lowest = max(0, min(fit.level - 1, int((ridge.mean_leverages > _MAX_LEVERAGE).sum())))
        link = None
        for index in range(_ROUNDS):
            # Cleaner targets need a smaller penalty. Small steps let the clusters form.
            levels = range(max(fit.level - 2, lowest), fit.level + 1)
            fit = ridge.fit(self._targets, levels, self._sample)
            link, relaxation = Link.from_scores(fit.held_out, sample_targets, link), 0.0
            if index < _UNCALIBRATED_ROUNDS:
                hypothesis, link = self._explain("warm-up", fit, link, matrix, None)
            else:
                hypothesis, link = self._explain("em", fit, link, matrix, _NOISY_PRECISION)
                damping = _MAX_LEVERAGE / max(ridge.mean_leverages[fit.level], _MAX_LEVERAGE)
                relaxation = _OVER_RELAXATION * float(damping)
            matrix = hypothesis.matrix
            if index < _ROUNDS - 1:
                sample_targets = self._update_targets(
                    hypothesis.compute_held_out_logits, matrix, relaxation
                )
        rows = thin_rows(self._sample, len(matrix), len(self._sample))
        rows = rows[self._annotations.labels[rows] != UNLABELLED]
        logits = hypothesis.compute_held_out_logits(rows)
        near_misses = fit_near_misses(logits, self._annotations.labels[rows], matrix)
        return replace(hypothesis, near_misses=near_misses)

    def _fit_labels(self) -> RidgeFit:
        self._targets[:] = 0
        self._targets[np.arange(len(self._targets)), self._annotations.current_labels] = 1
        fit = self._ridge.fit(self._targets, self._levels, self._sample)
        self._levels = range(fit.level, fit.level + 1)
        return fit

    def _initialize_targets(self, fit: RidgeFit) -> tuple[np.ndarray, np.ndarray]:
        """Starts from a matrix that counts nearly every disagreement as noise.

        Started from too little noise, the fit would keep two often-swapped classes blurred.
        """
        mean = fit.held_out.mean(axis=0)
        deviation = (fit.held_out - mean).std() + 1e-12
        predictions = softmax(9 * (fit.held_out - mean) / deviation, axis=1)
        matrix = self._sampled.estimate_matrix(predictions)
        return matrix, self._update_targets(
            lambda rows: 3 * (fit.predict_held_out(rows) - mean) / deviation, matrix, 0.0
        )

    def _update_targets(
        self, compute_logits: Callable[[slice], np.ndarray], matrix: np.ndarray, relaxation: float
    ) -> np.ndarray:
        """Overwrites the targets, and returns the sample's without their over-relaxation."""
        in_sample = np.zeros(len(self._targets), bool)
        in_sample[self._sample] = True
        sample_targets = []
        for rows in iterate_chunks(*self._targets.shape):
            probabilities = softmax(compute_logits(rows), axis=1)
            posterior = self._annotations[rows].compute_posterior(probabilities, matrix)
            targets = posterior**_TARGET_EXPONENT
            targets /= targets.sum(axis=1, keepdims=True)
            sample_targets.append(targets[in_sample[rows]])
            self._targets[rows] = targets + relaxation * (posterior - probabilities)
        return np.concatenate(sample_targets)

    def _explain(
        self, phase: str, fit: RidgeFit, link: Link, matrix: np.ndarray, precision: float | None
    ) -> tuple[Hypothesis, Link]:
        sampled = self._sampled
        if precision is not None:
            link, matrix = calibrate(link, fit.held_out, sampled, matrix, precision=precision)
        probabilities = softmax(link.compute_logits(fit.held_out), axis=1)
        for _ in range(2):
            matrix = sampled.estimate_matrix(sampled.compute_posterior(probabilities, matrix))
        self._history.record(phase, probabilities, matrix)
        hypothesis = Hypothesis(
            KernelClassifier(self._features, fit.weights, fit.bias, link),
            lambda rows: link.compute_logits(fit.predict_held_out(rows)),
            matrix,
            self._history.rows,
            _SHARPENING,
        )
        return hypothesis, link
